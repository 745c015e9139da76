"""The turns of ordering keys, and the slots of concurrency keys."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from pumphouse.engine import reviews
from pumphouse.engine.permits import Permits
from pumphouse.engine.reviews import Batch, Subject
from pumphouse.model.validation import MAX_INT
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_SHARE = 250  # One batch gives at most this many slots to a key.


class Turn(NamedTuple):
    key: str
    holder: int | None
    first: int | None  # If there is no holder, this is the key's first job.


class _Waiting(NamedTuple):
    precedence: int
    id: int
    key: str


def turns(session: Session, queue: str, keys: list[str]) -> list[Turn]:
    look = partial(session.run_many, _sql.turn, [{"queue": queue, "key": key} for key in keys])
    rows = look()
    # A read that skips locked rows can miss a transaction's first job, and then find its second
    # because it has just committed. So the read is repeated until two agree.
    while session.store.passes_over_locks and (again := look()) != rows:
        rows = again
    return [Turn(key, *row) for key, row in zip(keys, rows, strict=True)]


def take_turns(session: Session, ids: list[int]) -> None:
    if ids:
        session.run(_sql.take_turns, ids=ids)


def give_up_turns(session: Session, ended: list[int]) -> None:
    session.run(_sql.give_up_turns, ids=ended)


def free_turns(session: Session, ids: list[int]) -> set[str]:
    """Take their ordering keys' turns from these jobs, so that the next jobs can have them."""
    if not (held := session.run(_sql.turns_held, ids=ids) if ids else []):
        return set()
    session.run(_sql.remove_turns, ids=ids)
    return reviews.add_keys(session, [(queue, key, None) for queue, key in held])


def admit(batch: Batch) -> bool:
    """Give the free slots of the reviewed keys to waiting jobs. Returns whether any got one."""
    session, queue = batch.session, batch.queue
    cap, interval = next(iter(session.run(_sql.key_limits, queue=queue)), (None, None))
    permits = Permits(batch, interval) if interval else None
    subjects = {each.concurrency_key: each for each in batch.opened_at if each.concurrency_key}
    if not subjects:
        return False
    share = min(cap or _SHARE, permits.most_at_once if permits else _SHARE, _SHARE, batch.row_limit)
    waiting = _waiting(batch, subjects, share)
    rooms, displaced = dict.fromkeys(waiting, share + 1), set[int]()
    if cap or permits:
        rooms, displaced = _make_room(batch, waiting, cap or MAX_INT, permits)
    wanted = {key: min(rooms[key], share, len(jobs)) for key, jobs in waiting.items()}
    chosen = [job for key, jobs in waiting.items() for job in jobs[: wanted[key]]]
    if chosen and len(session.run(_sql.lock_waiting, ids=[j.id for j in chosen])) < len(chosen):
        # A job that another transaction holds does not keep its key's slot from the next.
        parameters = [{"queue": queue, "key": k, "count": n} for k, n in wanted.items() if n]
        chosen = [_Waiting(*row) for row in session.run_many(_sql.lock_next_waiting, parameters)]
    ids_by_time = defaultdict(list)
    for job in chosen:
        opened_at = batch.opened_at[subjects[job.key]]
        ids_by_time[max(opened_at, permits.next_permit(job.key) if permits else 0)].append(job.id)
    session.run_many(_sql.admit, [{"ids": ids, "at": at} for at, ids in ids_by_time.items()])
    if permits:
        permits.save([(job.id, job.key) for job in chosen], displaced)

    taken, admitted, firsts = Counter(job.key for job in chosen), set(chosen), []
    for key, jobs in waiting.items():
        if taken[key] < wanted[key]:
            batch.locked.add(subjects[key])
        elif first := next((job for job in jobs if job not in admitted), None):
            if taken[key] < rooms[key]:
                batch.unfinished.add(subjects[key])
            elif session.store.hands_keys_on and not permits:
                firsts.append({"queue": queue, **first._asdict()})
    if overtaken := session.run_many(_sql.admitted_after, firsts):
        _mark_overtaken(batch, {job_id: subjects[key] for job_id, key in overtaken})
    return bool(chosen)


def _make_room(
    batch: Batch, waiting: dict[str, list[_Waiting]], cap: int, permits: Permits | None
) -> tuple[dict[str, int], set[int]]:
    """Returns each key's free slots, and the jobs that more urgent ones of their keys displaced.

    Only a job that has not started is displaced. It takes its place among the `waiting`, and leaves
    its permit with its slot.
    """
    session, rooms, rivals = batch.session, {}, {}
    counts = session.run_many(_sql.count_admitted, _for_keys(batch.queue, waiting))
    for (key, jobs), (count, least_urgent) in zip(waiting.items(), counts, strict=True):
        rooms[key] = min(cap - count, permits.available(key) if permits else cap)
        if least_urgent is not None and count <= cap:
            rivals[key] = [job for job in jobs[rooms[key] :] if job.precedence < least_urgent]
    parameters = [{"queue": batch.queue, "key": k, "count": len(v)} for k, v in rivals.items() if v]
    holders = map(_Waiting._make, session.run_many(_sql.lock_least_urgent, parameters))
    displaced = []
    for holder in sorted(holders, reverse=True):
        if rivals[holder.key].pop(0).precedence < holder.precedence:
            displaced.append(holder.id)
            insort(waiting[holder.key], holder)
            rooms[holder.key] += 1
    if displaced:
        session.run(_sql.displace, ids=displaced)
    return {key: max(0, room) for key, room in rooms.items()}, set(displaced)


def _mark_overtaken(batch: Batch, subject_of: dict[int, Subject]) -> None:
    """Mark jobs that hold a slot while a job that sorts before them waits for it.

    A store that hands keys on looks for a job's successor only after that job's own place, so that
    it passes over no dead rows. It leaves a job with this mark to the engine.
    """
    session = batch.session
    if marked := session.column(_sql.lock_holders, ids=list(subject_of)):
        session.run(_sql.mark_overtaken, ids=marked)
        session.wake(batch.queue)  # A claim skips these rows while they are locked.
    batch.locked.update(subject_of[each] for each in subject_of.keys() - marked)


def _for_keys(queue: str, keys: Iterable[str]) -> list[dict[str, object]]:
    return [{"queue": queue, "key": key} for key in keys]


def _waiting(batch: Batch, subjects: dict[str, Subject], share: int) -> dict[str, list[_Waiting]]:
    """Each key's share of waiting jobs and one more, for as many keys as the batch has rows for."""
    limit = batch.row_limit + share + 1
    parameters = [each | {"count": share + 1} for each in _for_keys(batch.queue, subjects)]
    rows = batch.session.run_many(_sql.next_waiting, parameters, most=limit)
    found = defaultdict(list)
    for job in map(_Waiting._make, rows):
        found[job.key].append(job)
    if len(rows) >= limit:
        cut_short, _ = found.popitem()
        batch.unreached.update(list(subjects.values())[list(subjects).index(cut_short) :])
    return found


def is_full(session: Session, queue: str, key: str, cap: int) -> bool:
    """Whether other jobs have all the slots of the concurrency key."""
    return bool(session.column(_sql.count_admitted, queue=queue, key=key)[0] >= cap)


def reassign_slots(session: Session, queue: str) -> None:
    """After a per-key limit has changed, reassign the slots of keyed jobs that are not running.

    The caller holds the queue's lock. The jobs are locked in index order rather than by id, since
    sorting a whole backlog would cost more than the rare deadlock does.
    """
    session.run(_sql.withdraw_admissions, queue=queue)
    session.run(_sql.review_capped, queue=queue)
