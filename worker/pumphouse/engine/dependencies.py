"""Keeps each row of `dependency` in step with its parent, a bounded number of rows at a time."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby, islice
from operator import itemgetter

from pumphouse.engine import reviews
from pumphouse.engine.reviews import Batch, Subject
from pumphouse.model.states import StoredState
from pumphouse.model.validation import MAX_ID
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

_CHILDREN = 1_000  # A transaction that ends jobs notifies at most this many children itself.
_MOST_ROWS = 50_000  # Jobs that have more rows than this between them are not changed together.


def has_too_many(session: Session, ids: list[int]) -> bool:
    """Whether these jobs must be split up, to be retried or deleted well within a timeout."""
    return len(ids) > 1 and max(session.run(_sql.count, ids=ids, count=_MOST_ROWS)[0]) >= _MOST_ROWS


def children_of(session: Session, parents: list[int], count: int) -> list[Row]:
    """The parent, id and queue of the first `count` children of them all."""
    return session.run(_sql.children, ids=sorted(parents), count=count) if parents else []


def notify_children(session: Session, parents: list[int]) -> set[str]:
    """Copy the parents' final states to their children's rows.

    A deleted parent counts as cancelled. A large fan-out is left to `notify_more_children`. Returns
    the queues that now have reviews.
    """
    rows = children_of(session, parents, _CHILDREN + 1)
    if len(rows) > _CHILDREN:
        firsts = _children(session, [Subject(parent_id=each) for each in parents], 1)
        subjects = [(queue, Subject(child, parent_id=p)) for p, child, queue in firsts]
    else:
        subjects = [(queue, subject) for _, queue, subject in _notify(session, rows)]
    return reviews.add(session, dict.fromkeys(subjects, session.now))


def notify_more_children(batch: Batch) -> set[str]:
    """Notify each reviewed parent's next children, and add those of this queue to the batch.

    Returns the other queues that now have reviews.
    """
    if not (subjects := [each for each in batch.opened_at if each.parent_id]):
        return set()
    session, share = batch.session, max(1, batch.row_limit // len(subjects))
    opened_at = {each.parent_id: batch.opened_at[each] for each in subjects}
    rows = _children(session, [each for each in subjects if each.last_job_id], 1)
    ranges = _children(session, [each for each in subjects if not each.last_job_id], share + 1)
    left = []
    for parent, found in groupby(ranges, itemgetter(0)):
        rows += islice(found, share)
        left += [(parent, q, Subject(child, parent_id=parent)) for _, child, q in islice(found, 1)]
    elsewhere = {}
    for parent, queue, subject in left + _notify(session, rows):
        if queue != batch.queue:
            elsewhere[queue, subject] = opened_at[parent]
        elif batch.include(subject, opened_at[parent]).parent_id:
            (batch.locked if subject.last_job_id else batch.unfinished).add(subject)
    return reviews.add(session, elsewhere)


def watch_parents(batch: Batch, children: list[int]) -> set[int]:
    """Mark a share of each child's new parents as watched, or copy the states that they ended in.

    The caller has locked the children. The parents are locked here, so one that is ending either
    has committed and is found in history, or will see the mark and notify its children itself.
    Returns the children that it did something for.
    """
    session, share = batch.session, max(1, batch.row_limit // len(children))
    pairs = session.run_many(_sql.new_parents, [{"id": c, "count": share} for c in children])
    parents = {parent for parent, _ in pairs}
    if live := session.run(_sql.lock_live_parents, ids=sorted(parents)):
        session.run(_sql.watch_parents, ids=[parent for parent, _, _ in live])
        # A claim skips these rows while they are locked, so their queues need another hint.
        claimable = (StoredState.READY, StoredState.SCHEDULED)
        session.wake(*(queue for _, state, queue in live if state in claimable))
    others = parents.difference(parent for parent, _, _ in live)
    ended = session.run(_sql.lock_ended_parents, ids=sorted(others)) if others else []
    ended_at = {row[0]: row[1] for row in ended}
    others -= ended_at.keys()
    locked = set(session.column(_sql.existing, ids=sorted(others))) if others else set()
    free = [(parent, child) for parent, child in pairs if parent not in locked]
    session.run_many(_sql.copy_outcomes, [each | {"is_watched": 1} for each in _grouped(free)])
    for parent, child in free:
        if parent in ended_at:
            batch.opened_at[Subject(child)] = max(batch.opened_at[Subject(child)], ended_at[parent])
    return {child for _, child in free}


def _children(session: Session, subjects: list[Subject], count: int) -> list[Row]:
    """The parent, id and queue of each subject's first `count` children, sorted."""
    ranges = [
        {"parent": each.parent_id, "first": each.job_id or 0, "last": each.last_job_id or MAX_ID}
        for each in subjects
    ]
    return sorted(set(session.run_many(_sql.next_children, [r | {"count": count} for r in ranges])))


def _notify(session: Session, rows: list[Row]) -> list[tuple[int, str, Subject]]:
    """Returns each row's parent, its queue, and what to review: the child, or the row if locked."""
    pairs = set(session.run_many(_sql.lock_dependencies, _grouped(row[:2] for row in rows)))
    session.run_many(_sql.copy_outcomes, [each | {"is_watched": 0} for each in _grouped(pairs)])
    return [
        (p, queue, Subject(c) if (p, c) in pairs else Subject(c, parent_id=p, last_job_id=c))
        for p, c, queue in rows
    ]


def _grouped(pairs: Iterable[Row]) -> list[dict[str, object]]:
    """Pairs of a parent and a child, as few parameter sets for {dependency_pairs}."""
    by_parent, by_child = defaultdict(list), defaultdict(list)
    for parent, child in pairs:
        by_parent[parent].append(child)
        by_child[child].append(parent)
    if len(by_parent) <= len(by_child):
        return [{"parents": [each], "children": ids} for each, ids in by_parent.items()]
    return [{"parents": ids, "children": [each]} for each, ids in by_child.items()]
