"""Cancels, retries, deletes and watches jobs."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from pumphouse.engine import (
    children,
    dependencies,
    history,
    job_actions,
    keys,
    search,
    steps,
    unblock,
)
from pumphouse.engine.transaction import transaction
from pumphouse.errors import StoreUnavailable
from pumphouse.model.actions import Origin
from pumphouse.model.filters import JobFilter
from pumphouse.model.jobs import Action, State
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

T = TypeVar("T")

_SEARCH_BATCH = 100_000  # This is large, since each search may sort every job in a state.
_CHANGE_BATCH = 1_000
_LONGEST_LOCK_POLL = 0.11  # SQLite's busy handler sleeps for a tenth of a second at most.
_UNBLOCK_BATCHES = 100  # A longer chain of released jobs is left to the pumps.

# The states that each action applies to when a filter names none.
DEFAULT_STATES = {
    Action.CANCEL: (State.BLOCKED, State.PENDING, State.RUNNING),
    Action.RETRY: (State.FAILED,),
    Action.DELETE: tuple(State),
}
# A job's story has these words in place of the action's own.
_VERBS: dict[tuple[Action, int], str] = {
    (Action.CANCEL, StoredState.RUNNING): "ask_to_stop",
    (Action.RETRY, StoredState.SCHEDULED): "run_now",
    (Action.RETRY, StoredState.BLOCKED): "run_now",
}


class _Locked(NamedTuple):
    id: int
    state: int  # This is a StoredState.
    queue: str


class _Changed(NamedTuple):
    ids: list[int]
    to_review: set[str]


def apply(store: Store, action: Action, ids: list[int], where: JobFilter | None = None) -> int:
    """Apply the action to those of the jobs that match `where`. Returns how many it changed."""
    total = 0
    while ids:
        count, changed = _change(store, action, ids, where)
        release_what_follows(store, changed.to_review)
        total, ids = total + len(changed.ids), ids[count:]
    return total


def release_what_follows(store: Store, queues: set[str]) -> None:
    def release() -> None:
        with suppress(StoreUnavailable):  # The change has committed, and pumps will do the rest.
            unblock.unblock(store, queues, _UNBLOCK_BATCHES)

    # Inside a caller's transaction, a review would keep its queue's lock and other jobs' rows.
    if queues:
        store.after_commit(release)


def matching_ids(store: Store, action: Action, where: JobFilter) -> Iterator[list[int]]:
    """The jobs that match, in the order in which the action must take them."""
    where, states = where.copy(), DEFAULT_STATES[action]
    oldest_first = action.goes_oldest_first
    # An oldest-first pass needs an upper id, or it would chase new jobs for ever.
    if oldest_first and (newest := search.find(store, where, 1, False, states)):
        where["before_id"] = newest[0] + 1
    while ids := search.find(store, where, _SEARCH_BATCH, oldest_first, states):
        yield ids
        where["after_id" if oldest_first else "before_id"] = ids[-1]


def apply_to_matching(
    store: Store, action: Action, where: JobFilter, progress: Callable[[int], object] | None
) -> int:
    """Apply the action a batch at a time, and tell `progress` the running total."""
    total = 0
    batches = (
        ids[start : start + _CHANGE_BATCH]
        for ids in matching_ids(store, action, where)
        for start in range(0, len(ids), _CHANGE_BATCH)
    )
    for batch in taking_turns(store, batches):
        total += apply(store, action, batch, where)
        if progress:
            progress(total)
    return total


def taking_turns(store: Store, batches: Iterable[T]) -> Iterator[T]:
    """Lets other writers in between batches, if the database has only one at a time.

    They poll for its lock, less often the longer they have waited, and would miss a shorter gap.
    """
    took = 0.0
    for batch in batches:
        if took and store.has_one_writer:
            time.sleep(min(took, _LONGEST_LOCK_POLL))
        began = time.monotonic()
        yield batch
        took = time.monotonic() - began


@transaction(Mode.WRITE)
def _change(
    session: Session, action: Action, ids: list[int], where: JobFilter | None
) -> tuple[int, _Changed]:
    """Takes as many of the first jobs as one transaction can, and says how many that was."""
    jobs = lock(session, ids := first_few(session, action, ids))
    if where is not None:  # A job may have stopped matching since it was found.
        states = DEFAULT_STATES[action]
        matching = set(search.find.within(session, where, len(ids), False, states, ids))
        jobs = [job for job in jobs if job.id in matching]
    return len(ids), change_locked(session, action, jobs, job_actions.this_program(), where is None)


def restart(store: Store, job_id: int) -> bool:
    """Forget the job's steps and signals, cancel its children, and retry it."""
    changed = forget_and_retry(store, job_id, job_actions.this_program())
    release_what_follows(store, changed.to_review)
    return bool(changed.ids)


@transaction(Mode.WRITE)
def forget_and_retry(session: Session, job_id: int, origin: Origin) -> _Changed:
    jobs = lock(session, [job_id])
    if not jobs or jobs[0].state in (StoredState.RUNNING, StoredState.SUCCEEDED):
        return _Changed([], set())
    session.wake(*(to_review := history.cancel_children(session, [job_id])))
    had_steps = steps.forget(session, [job_id])
    session.run(_sql.unsuspend, id=job_id)
    changed = _retry(session, jobs)
    session.wake(*changed.to_review)
    job_actions.add(session, ids := [job_id] if had_steps else changed.ids, "restart", origin)
    return _Changed(ids, to_review | changed.to_review)


def first_few(session: Session, action: Action, ids: list[int]) -> list[int]:
    """A cancellation leaves a large family to reviews. The others change all of its rows."""
    while action is not Action.CANCEL and dependencies.has_too_many(session, ids):
        ids = ids[: len(ids) // 2]
    return ids


def lock(session: Session, ids: list[int]) -> list[_Locked]:
    # Live jobs are locked first, so one that ends meanwhile is found in history.
    return [
        _Locked(*row)
        for statement in (_sql.lock_live, _sql.lock_ended)
        for row in session.run(statement, ids=ids)
    ]


def change_locked(
    session: Session, action: Action, jobs: list[_Locked], origin: Origin, by_id: bool = False
) -> _Changed:
    """A retry ends a sleep only `by_id`, so that no filter cuts sleeps short by accident."""
    if by_id and action is Action.RETRY:
        steps.end_sleeps(session, _ids_in(jobs, StoredState.SCHEDULED))
    changed = _ACTIONS[action](session, jobs)
    session.wake(*changed.to_review)
    if action is not Action.DELETE:
        ids, by_verb = set(changed.ids), defaultdict(list)
        for job in jobs:
            if job.id in ids:
                by_verb[_VERBS.get((action, job.state), action.value)].append(job.id)
        for verb, alike in by_verb.items():
            job_actions.add(session, alike, verb, origin)
    return changed


def _ids_in(jobs: Iterable[_Locked], *states: StoredState) -> list[int]:
    return [job.id for job in jobs if job.state in states]


def _cancel(session: Session, jobs: list[_Locked]) -> _Changed:
    """Ask running jobs to stop, and cancel the rest. Cancelling a failed job frees its key."""
    live = [(job.id, job.state) for job in jobs if not StoredState(job.state).has_ended]
    to_review = history.cancel(session, live)
    if failed := _ids_in(jobs, StoredState.FAILED):
        session.run(_sql.give_up, ids=failed)
        to_review |= keys.free_turns(session, failed)
        to_review |= dependencies.notify_children(session, failed)
        to_review |= history.cancel_children(session, failed)
    return _Changed([job_id for job_id, _ in live] + failed, to_review)


def _retry(session: Session, jobs: list[_Locked]) -> _Changed:
    """A failed or cancelled job gets new attempts. One that waits for a later time is due now.

    A suspended job is left alone, since it would only find that it still has to wait.
    """
    delayed: list[int] = []
    if waiting := _ids_in(jobs, StoredState.SCHEDULED, StoredState.BLOCKED):
        delayed = session.column(_sql.delayed, ids=waiting)
        session.run(_sql.bring_forward, ids=delayed)
    to_review = set()
    if revived := _ids_in(jobs, StoredState.FAILED, StoredState.CANCELLED):
        for statement in (
            _sql.revive,
            _sql.restore_tags,
            _sql.remove_from_history,
            _sql.reopen,
            _sql.review,
        ):
            session.run(statement, ids=revived)
        children.wait_again(session, revived)
        to_review = set(session.column(_sql.queues_to_review, ids=revived))
        if to_review:
            session.run(_sql.renew_parents, ids=revived)
    changed = {*delayed, *revived}
    session.wake(*(job.queue for job in jobs if job.id in changed))
    return _Changed(delayed + revived, to_review)


def _delete(session: Session, jobs: list[_Locked]) -> _Changed:
    """Running jobs are left alone. The others are removed, with their idempotency keys."""
    waiting = [(job.id, job.state) for job in jobs if StoredState(job.state).is_waiting]
    to_review = history.cancel(session, waiting)
    to_review |= history.cancel_children(session, _ids_in(jobs, StoredState.FAILED))
    if gone := [job.id for job in jobs if job.state != StoredState.RUNNING]:
        session.run(_sql.keep_successes, ids=_ids_in(jobs, StoredState.SUCCEEDED))
        session.run(_sql.forget_keys, ids=gone)
        to_review |= history.forget(session, gone)
        to_review |= dependencies.notify_children(session, gone)
    return _Changed(gone, to_review)


_ACTIONS = {Action.CANCEL: _cancel, Action.RETRY: _retry, Action.DELETE: _delete}


@transaction(Mode.WRITE_NO_FLUSH)
def watch(session: Session, ids: list[int]) -> list[int]:
    """Ask for a hint when these jobs end. Returns the ids marked, since locked rows are skipped."""
    jobs = [_Locked(*row) for row in session.run(_sql.lock_to_watch, ids=ids)]
    if marked := [job.id for job in jobs]:
        session.run(_sql.watch, ids=marked)
        # A claim skips these rows while they are locked, so their queues need another hint.
        claimable = (StoredState.READY, StoredState.SCHEDULED)
        session.wake(*(job.queue for job in jobs if job.state in claimable))
    return marked
