"""Lets blocked jobs through.

A job passes three gates in turn: its parents, its ordering key's turn, and a slot of its
concurrency key. Whatever may open a gate appends a row to `review`, in its own transaction.
`review_batch` reads those rows once they have committed, under a lock for each queue, so it misses
no event. It changes a bounded number of rows, and waits for none: a review that needs a locked row
is kept for a later batch.

On PostgreSQL a success usually opens the next gate itself: see postgres/routines/4_release.sql.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pumphouse.engine import dependencies, failed_parents, history, keys
from pumphouse.engine.reviews import Batch, Subject, lock_name
from pumphouse.engine.transaction import pump_transaction
from pumphouse.model.states import DEPENDENCY_NEW, DEPENDENCY_WATCHING, StoredState
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

BATCH = 1_000


class Reviewed(NamedTuple):
    more: set[str]  # These queues have reviews that a batch can act on now.
    is_held_up: bool = False  # This queue has reviews that wait for another transaction.
    has_released: bool = False  # The batch let some job of this queue through.


class _Blocked(NamedTuple):
    id: int
    state: int
    run_at: int
    ordering_key: str | None
    concurrency_key: str | None
    after_any_outcome: int
    least_outcome: int | None  # This and the next are the extremes of `dependency.outcome`.
    greatest_outcome: int | None

    @property
    def must_be_cancelled(self) -> bool:
        return self.greatest_outcome == StoredState.CANCELLED and not self.after_any_outcome

    @property
    def parents_done(self) -> bool:
        return self.least_outcome is None or (
            self.least_outcome >= StoredState.SUCCEEDED
            and (self.greatest_outcome == StoredState.SUCCEEDED or bool(self.after_any_outcome))
        )


def unblock(store: Store, queues: Iterable[str], batches: int) -> set[str]:
    """Work through the reviews of these queues, and of any that this affects.

    Stops after `batches` transactions, and returns the queues that still have reviews.
    """
    waiting, held_up = dict.fromkeys(queues), set[str]()
    for _ in range(batches):
        if not waiting:
            break
        del waiting[queue := next(iter(waiting))]
        reviewed = review_batch(store, queue)
        waiting.update(dict.fromkeys(reviewed.more))
        held_up = held_up | {queue} if reviewed.is_held_up else held_up - {queue}
    return held_up.union(waiting)


@pump_transaction(Mode.WRITE_NO_FLUSH)
def review_batch(session: Session, queue: str, size: int = BATCH) -> Reviewed:
    """Act on about `size` of the queue's reviews."""
    if not session.lock_unless_held(lock_name(queue)):
        return Reviewed(set(), is_held_up=True)
    batch = Batch(session, queue, size)
    more = dependencies.notify_more_children(batch)
    jobs, new = _reviewed_jobs(batch)
    stuck = [job.id for job in jobs if job.greatest_outcome == StoredState.FAILED]
    cancelled = [job.id for job in jobs if job.must_be_cancelled]
    cancelled += failed_parents.holding_up_hooks(session, stuck)
    more |= history.end(session, failed_parents.cancellations(session, cancelled))
    more |= failed_parents.review_stuck_ancestors(session, new)
    free = [job for job in jobs if job.parents_done]
    passed = {job: batch.opened_at[Subject(job.id)] for job in free if not job.ordering_key}
    new_holders, former_holders = _give_turns(batch, [job for job in jobs if job.ordering_key])
    more |= keys.free_turns(session, former_holders)
    _let_through(batch, passed := passed | new_holders)
    if has_released := keys.admit(batch) or bool(passed):
        session.wake(queue)
    if batch.close():
        more.add(queue)
    session.wake(*more - {queue})
    return Reviewed(more, bool(batch.locked), has_released)


@pump_transaction(Mode.WRITE_NO_FLUSH)
def put_off_oldest(session: Session, queue: str) -> None:
    """Send the queue's oldest review to the back, so that one which fails holds up no other."""
    if session.lock_unless_held(lock_name(queue)):
        batch = Batch(session, queue, 1)
        batch.unfinished.update(batch.opened_at)
        batch.close()


def _lock_blocked(batch: Batch, subject_of: dict[int, Subject]) -> list[_Blocked]:
    """Lock those of the jobs that are blocked, and keep the subjects of any that are held."""
    session = batch.session
    rows = session.run(_sql.lock_blocked, ids=list(subject_of)) if subject_of else []
    jobs = list(map(_Blocked._make, rows))
    if others := list(subject_of.keys() - {job.id for job in jobs}):
        batch.locked.update(subject_of[i] for i in session.column(_sql.still_blocked, ids=others))
    for job in jobs:
        # A key's review may also name a job, and be kept only for that job while it is locked.
        if job.state == StoredState.AWAITING_KEY_SLOT:
            key = Subject(None, None, job.concurrency_key)
            batch.include(key, batch.opened_at[subject_of[job.id]])
    return [job for job in jobs if job.state == StoredState.BLOCKED]


def _reviewed_jobs(batch: Batch) -> tuple[list[_Blocked], list[int]]:
    """Returns the blocked jobs, and the ids of those that have just begun to wait for parents."""
    subject_of = {e.job_id: e for e in batch.opened_at if e.job_id and not e.parent_id}
    jobs = {job.id: job for job in _lock_blocked(batch, subject_of)}
    if new := [job.id for job in jobs.values() if job.least_outcome == DEPENDENCY_NEW]:
        served = dependencies.watch_parents(batch, new)
        for job in _lock_blocked(batch, {each: subject_of[each] for each in new}):
            jobs[job.id] = job
            if job.least_outcome == DEPENDENCY_NEW:
                (batch.unfinished if job.id in served else batch.locked).add(subject_of[job.id])
    return list(jobs.values()), [i for i in new if jobs[i].least_outcome == DEPENDENCY_WATCHING]


def _give_turns(batch: Batch, reviewed: list[_Blocked]) -> tuple[dict[_Blocked, int], list[int]]:
    """Returns the jobs that may go on and since when, and the holders that must give way.

    Only a job whose parents are done may hold a turn. Otherwise it could be waiting for a parent
    that is behind it in the same key.
    """
    for job in reviewed:
        batch.include(Subject(None, job.ordering_key), batch.opened_at[Subject(job.id)])
    subjects = {each.ordering_key: each for each in batch.opened_at if each.ordering_key}
    turns = keys.turns(batch.session, batch.queue, list(subjects))
    holder_of = {turn.key: turn.holder for turn in turns if turn.holder}
    subject_of = {i: subjects[turn.key] for turn in turns if (i := turn.holder or turn.first)}
    jobs = _lock_blocked(batch, subject_of)
    passed = {job: batch.opened_at[subject_of[job.id]] for job in jobs if job.parents_done}
    keys.take_turns(batch.session, [j.id for j in passed if j.ordering_key not in holder_of])
    # A holder is blocked again only if it failed and was then retried by hand.
    return passed, [j.id for j in jobs if j.ordering_key in holder_of and not j.parents_done]


def _let_through(batch: Batch, passed: dict[_Blocked, int]) -> None:
    """Each job is due from when its last gate opened, so its wait for a pump counts as pickup."""
    ids_by_time = defaultdict(list)
    for job, opened_at in passed.items():
        ids_by_time[opened_at if opened_at > job.run_at else 0].append(job.id)
        if job.concurrency_key:
            batch.include(Subject(None, None, job.concurrency_key), opened_at)
    batch.session.run_many(_sql.unblock, [{"ids": v, "at": at} for at, v in ids_by_time.items()])
