"""The permits of concurrency keys, under a queue's `rate_per_key`.

A job gets its key's slot only together with a permit, so the jobs that the rate holds back are not
in the index that claims read. A permit counts as spent when its job is claimed, and until then the
key gets no other. So workers that were busy or away find no saved-up burst.

Only a batch of reviews writes `key_permit`, under its queue's lock. It reads the time of a claim
from the job itself, which holds for the workers of any release. A claim only reports the next
`due_at`. A key's row goes once it holds nothing back.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec

from pumphouse.engine.reviews import Batch, Subject, lock_name
from pumphouse.engine.transaction import pump_transaction
from pumphouse.model.claims import FIRST_PERMIT_CHECK, RATE_SLACK
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

_LONGEST_CHECK = 60 * MICROSECONDS
_PAGE, _PAGES = 1_000, 10


class _Key(NamedTuple):
    next_permit: int
    job_ids: list[
        int
    ]  # These jobs hold the permits from `next_permit` on, and are not all claimed.


class Permits:
    """The permits of a batch's keys. Creating it adds the keys that are due to the batch."""

    def __init__(self, batch: Batch, interval: int) -> None:
        self._batch, self._interval = batch, interval
        self.most_at_once = RATE_SLACK // interval + 1
        session, queue = batch.session, batch.queue
        reviewed = {each.concurrency_key for each in batch.opened_at if each.concurrency_key}
        rows = session.run(_sql.due, queue=queue, count=batch.row_limit // 2)
        for key, due_at, *_ in rows:
            batch.include(Subject(None, None, key), due_at)
        others = reviewed - {key for key, *_ in rows}
        rows += session.run_many(_sql.of_key, [{"queue": queue, "key": key} for key in others])
        stored = {key: _Key(at, msgspec.json.decode(ids)) for key, _, at, ids in rows}
        self._due_at = {key: due_at for key, due_at, *_ in rows}
        self._stored = stored
        self._keys = dict.fromkeys(reviewed, _Key(session.now, [])) | self._after_claims(stored)

    def _after_claims(self, stored: Mapping[str, _Key]) -> dict[str, _Key]:
        """Spend the permits of each key that has no job left in the queue."""
        session, found = self._batch.session, {}
        jobs: dict[int, list[int]] = {}
        ids = {job_id for key in stored.values() for job_id in key.job_ids}
        for statement in (_sql.live_claims, _sql.ended_claims):
            if missing := list(ids - jobs.keys()):
                jobs |= {job_id: rest for job_id, *rest in session.run(statement, ids=missing)}
        deleted = [StoredState.CANCELLED, session.now]  # Such a job may have started just now.
        for name, (next_permit, job_ids) in stored.items():
            if next_permit > session.now + self._interval + _LONGEST_CHECK:
                next_permit = session.now  # It was computed while the clock was ahead.
            held = [jobs.get(job_id, deleted) for job_id in job_ids]
            if all(state != StoredState.READY for state, _ in held):
                job_ids = []
                if claims := [min(at, session.now + _LONGEST_CHECK) for _, at in held if at]:
                    next_permit = max(next_permit, max(claims) - RATE_SLACK)
                    next_permit += len(claims) * self._interval
            found[name] = _Key(next_permit, job_ids)
        return found

    def next_permit(self, key: str) -> int:
        return self._keys[key].next_permit

    def _first_usable(self, key: str) -> int:
        return max(self._keys[key].next_permit, self._batch.session.now - RATE_SLACK)

    def available(self, key: str) -> int:
        late = self._batch.session.now - self._first_usable(key)
        return 0 if self._keys[key].job_ids else max(0, late // self._interval + 1)

    def save(self, admitted: Iterable[tuple[int, str]], displaced: Collection[int]) -> None:
        """`admitted` has the id and key of each job that has been given a permit."""
        batch, now = self._batch, self._batch.session.now
        granted: dict[str, list[int]] = {}
        for job_id, key in admitted:
            granted.setdefault(key, []).append(job_id)
        added, changed, removed = [], [], []
        for key, (next_permit, job_ids) in self._keys.items():
            if Subject(None, None, key) in batch.unreached:
                continue
            job_ids = [each for each in job_ids if each not in displaced] + granted.get(key, [])
            if key in granted:
                next_permit = self._first_usable(key)
                due_at = min(next_permit + len(job_ids) * self._interval, now + FIRST_PERMIT_CHECK)
            elif job_ids and self._due_at[key] > now:
                due_at = self._due_at[key]
            elif job_ids:
                # The workers are busy, so checks back off. A claim that late leaves a review.
                shortest = min(self._interval, FIRST_PERMIT_CHECK)
                due_at = now + min(max(now - next_permit, shortest), _LONGEST_CHECK)
            else:
                due_at = next_permit
            place = {"queue": batch.queue, "key": key}
            row = place | {"next_permit": next_permit, "due_at": due_at, "ids": str(job_ids)}
            if due_at <= now and not job_ids:
                removed += [place] * (key in self._stored)
            elif key not in self._stored:
                added.append(row)
            elif (self._stored[key], self._due_at[key]) != ((next_permit, job_ids), due_at):
                changed.append(row)
        for statement, rows in ((_sql.add, added), (_sql.update, changed), (_sql.remove, removed)):
            batch.session.run_many(statement, rows)
        if added or changed or removed:  # Only a claim tells a pump when the next key is due.
            batch.session.wake(batch.queue)


def forget(session: Session, queue: str) -> None:
    """The caller holds the queue's lock."""
    session.run(_sql.forget, queue=queue)


def outlook(session: Session, queue: str, count: int) -> tuple[int, int | None]:
    """How many of up to `count` keys have a job whose permit has come, and when the next may."""
    rows = session.run(_sql.outlook, queue=queue, count=count)
    times = [due_at for due_at, has_waiting in rows if has_waiting]
    unread = [rows[-1][0]] if len(rows) == count else []
    later = [at for at in times if at > session.now]
    return len(times) - len(later), min(later + unread, default=None)


def review_stranded(store: Store, resume_after: dict[str, str]) -> None:
    """Make the keys due that have waiting jobs and no permit on its way, a part at a time.

    Release 0.1.0 removes such a key's review and admits nothing. `resume_after` is kept up to date
    with the last key that was read in each queue.
    """
    for queue, interval in _queues(store):
        for _ in range(_PAGES):
            if not (last := _make_due(store, queue, interval, resume_after.pop(queue, ""))):
                break
            resume_after[queue] = last


@pump_transaction(Mode.READ)
def _queues(session: Session) -> list[Row]:
    return session.run(_sql.queues)


@pump_transaction(Mode.WRITE_NO_FLUSH)
def _make_due(session: Session, queue: str, interval: int, after: str) -> str | None:
    """Returns the last key that it read."""
    if not session.lock_unless_held(lock_name(queue)):
        return after
    rows = session.run(_sql.keys_after, queue=queue, after=after, count=_PAGE)
    row = {"queue": queue, "next_permit": session.now, "due_at": session.now, "ids": "[]"}
    latest = session.now + interval + 2 * _LONGEST_CHECK  # The clock was ahead for a later one.
    missing = [row | {"key": key} for key, waits, due_at in rows if waits and due_at is None]
    too_late = [row | {"key": key} for key, _, due_at in rows if due_at and due_at > latest]
    session.run_many(_sql.add, missing)
    session.run_many(_sql.update, too_late)
    if missing or too_late:
        session.wake(queue)
    return rows[-1][0] if rows else None
