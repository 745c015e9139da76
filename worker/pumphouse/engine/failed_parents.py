"""Carries a failure down a chain to a job with `on_failure`, and says why a child is cancelled.

A trigger sees to the failed job's own children. The jobs between it and a hook further down would
stay blocked, so `unblock` looks for such a hook when one gets stuck, and the other way round when a
job with a hook is new.
"""

from collections import defaultdict
from collections.abc import Collection

from pumphouse.engine import dependencies, reviews
from pumphouse.engine.history import Ending
from pumphouse.engine.reviews import Subject
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements
from pumphouse.util.humanize import error_summary

_sql = Statements(__file__)

# A search goes at most this many links up or down, and reads at most this many dependencies.
_MOST_LINKS, _MOST_ROWS = 1_000, 50_000
_BECAUSE = "Cancelled, because a job that it depends on"


def holding_up_hooks(session: Session, stuck: list[int]) -> set[int]:
    """Those of these children of failed jobs that have a hook, or a descendant that has one."""
    level = _followers(session, stuck)
    has_hook, parents_of, room = dict(level), defaultdict(list), _MOST_ROWS
    for _ in range(_MOST_LINKS):
        if not (room and (ids := [job for job in level if not level[job]])):
            break
        rows = dependencies.children_of(session, ids, room)
        room -= len(rows)
        for parent, child, _ in rows:
            parents_of[child].append(parent)
        level = _followers(session, {child for _, child, _ in rows} - has_hook.keys())
        has_hook |= level
    found = {job for job in has_hook if has_hook[job]}
    unvisited = list(found)
    while unvisited:
        unvisited += (parents := set(parents_of[unvisited.pop()]) - found)
        found |= parents
    return found.intersection(stuck)


def review_stuck_ancestors(session: Session, new: list[int]) -> set[str]:
    """Review the children of failed jobs that are above those of these jobs which have a hook.

    Returns the queues that now have reviews.
    """
    return reviews.add(session, dict.fromkeys(_stuck_ancestors(session, new), session.now))


def may_be_cancelled(session: Session, blocked: list[int]) -> bool:
    """Whether a review of these jobs has an unsuccessful ending to pass on. This only reads."""
    rows = session.run(_sql.unmet_parents, ids=blocked, count=_MOST_ROWS) if blocked else []
    if not (parents := sorted({parent for parent, _, _ in rows})):
        return False
    return bool(session.run(_sql.unsuccessful, ids=parents) or _stuck_ancestors(session, blocked))


def _stuck_ancestors(session: Session, new: list[int]) -> list[tuple[str, Subject]]:
    level = [job for job, has_hook in _followers(session, new).items() if has_hook]
    seen, room = set(level), _MOST_ROWS
    stuck: list[tuple[str, Subject]] = []
    for _ in range(_MOST_LINKS):
        if not (
            room and level and (rows := session.run(_sql.unmet_parents, ids=level, count=room))
        ):
            break
        room -= len(rows)
        parents = {parent for parent, _, _ in rows}
        # History is read, because another queue's batch may be copying the ending right now.
        ended = set(session.column(_sql.unsuccessful, ids=sorted(parents)))
        stuck += [(queue, Subject(child)) for parent, child, queue in rows if parent in ended]
        above = _followers(session, parents - seen)
        level = [job for job, has_hook in above.items() if not has_hook]
        seen |= parents
    return stuck


def cancellations(session: Session, children: list[int]) -> list[Ending]:
    """Each error names a parent. Its second line is passed down, and says how it all began."""
    if not children:
        return []
    parent_of: dict[int, int] = dict(session.run(_sql.worst_parents, ids=children))
    errors = {
        each: f"{_BECAUSE} was cancelled or deleted: job {each}." for each in parent_of.values()
    }
    for parent, kind, state, error in session.run(_sql.endings, ids=sorted(errors)):
        name, verb = f"job {parent} ({kind})", "was cancelled"
        if state == StoredState.FAILED:
            verb = "failed"
        if (error or "").startswith(_BECAUSE):
            origin = error.partition("\n")[2]
        else:
            origin = f"It began when {name} {verb}" + (
                f": {error_summary(error)}" if error else "."
            )
        errors[parent] = f"{_BECAUSE} {verb}: {name}.\n{origin}".strip()
    return [Ending(each, StoredState.CANCELLED, error=errors[parent_of[each]]) for each in children]


def _followers(session: Session, ids: Collection[int]) -> dict[int, int]:
    return dict(session.run(_sql.followers, ids=sorted(ids))) if ids else {}
