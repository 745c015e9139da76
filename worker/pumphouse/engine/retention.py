"""Retention: deletes old jobs and idempotency keys, a small transaction at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from pumphouse.engine import dependencies, history, queues, stats, tags, workers
from pumphouse.engine.ids import remember_pruned
from pumphouse.model.durations import microseconds
from pumphouse.model.queues import DEFAULT_RETAIN, Limits
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

T = TypeVar("T")

_BATCH = 1_000
_MOST_PASSED_OVER = 50_000
_KEY_LIFETIME = microseconds(7 * 86_400)


class Place(NamedTuple):
    state: StoredState
    queue: str


_TAGS = Place(StoredState.SUCCEEDED, "")  # No queue has this name.


def prune(
    store: Store, now: int | None = None, resume_after: dict[Place, int] | None = None
) -> Iterator[int]:
    """Yields the size of each batch once it has committed, so the caller can pause or stop.

    A caller that has checked the store's clock gives that time as `now`. One that prunes repeatedly
    keeps `resume_after` between calls, so that no call has to rescan all of the old jobs that must
    be kept.
    """
    places = {} if resume_after is None else resume_after

    def transact(operation: Callable[[Session], T], mode: Mode = Mode.WRITE_NO_FLUSH) -> T:
        def at_checked_time(session: Session) -> T:
            session.now = min(session.now, now or session.now)
            return operation(session)

        return store.transact(at_checked_time, mode, bypass_pool=True)

    def keys() -> Iterator[int]:
        count = _BATCH
        while count == _BATCH:
            yield (count := transact(_prune_keys_and_workers))

    def orphaned_tags() -> Iterator[int]:
        while True:
            count, end = transact(partial(tags.sweep, after=places.pop(_TAGS, 0)))
            if end:
                places[_TAGS] = end
            if not count:
                return
            yield count

    def jobs(place: Place, retain: int) -> Iterator[int]:
        passed_over = 0
        while passed_over < _MOST_PASSED_OVER:
            after = places.get(place, 0)
            count, end = transact(partial(_prune_jobs, place=place, retain=retain, after=after))
            yield count
            if count < _BATCH:
                if end is None:
                    places.pop(place, None)
                    return
                passed_over, places[place] = passed_over + _BATCH - count, end

    # The queues take turns, because the caller may stop before a busy one is finished.
    turns = deque(
        [
            keys(),
            orphaned_tags(),
            *(jobs(*each) for each in transact(_retentions, Mode.READ)),
        ]
    )
    while turns:
        if (count := next(turn := turns.popleft(), None)) is not None:
            yield count
            turns.append(turn)


def _retentions(session: Session) -> list[tuple[Place, int]]:
    """Each state and queue that has something to prune, and for how long it is retained."""
    limits = {each.name: each.limits for each in queues.all_settings(session)}
    found = []
    for state in (StoredState.SUCCEEDED, StoredState.CANCELLED, StoredState.FAILED):
        for queue in stats.queue_names_in(session, state):
            own = limits.get(queue, Limits())
            retain = own.retain_failed if state is StoredState.FAILED else own.retain
            if retain is None and state is StoredState.FAILED:
                continue
            age = microseconds(DEFAULT_RETAIN if retain is None else retain)
            if session.run(_sql.any_old, state=state, queue=queue, before=session.now - age):
                found.append((Place(state, queue), age))
    return found


def _prune_jobs(session: Session, place: Place, retain: int, after: int) -> tuple[int, int | None]:
    """Prune among the next batch of jobs that ended later than `after`.

    Returns how many were deleted, and when the last of the batch ended, or None if none follow.
    """
    limit = min(session.now, session.unseen_children_since()) - retain
    where = {**place._asdict(), "after": after, "count": _BATCH}
    [(count, end)] = session.run(_sql.next_batch, **where, before=limit)
    ids = session.column(_sql.lock_old, **where, end=end) if count else []
    end = end if count == _BATCH else None
    while dependencies.has_too_many(session, ids):
        ids, end = ids[: len(ids) // 2], after
    if ids:
        session.run(_sql.start_key_expiry, ids=ids, lifetime=_KEY_LIFETIME)
        remember_pruned(session, ids)
        session.wake(*history.forget(session, ids))
    return len(ids), end


def _prune_keys_and_workers(session: Session) -> int:
    workers.forget_dead(session)
    if ids := session.column(_sql.expired_keys, count=_BATCH):
        session.run(_sql.remove_keys, ids=ids)
    return len(ids)
