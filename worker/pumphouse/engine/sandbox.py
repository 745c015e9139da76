"""The sandbox's claim, which takes one job at a time and can take it before it is due."""

import secrets
import time
from collections.abc import Mapping

import msgspec

from pumphouse.engine import expiry, reports, roll_up, unblock
from pumphouse.engine.transaction import transaction
from pumphouse.model.attempts import Lease, Run
from pumphouse.model.claims import Claimed
from pumphouse.model.counter import Counter
from pumphouse.model.durations import MICROSECONDS, microseconds
from pumphouse.model.jobs import WAKE_SOURCES, WakeSource
from pumphouse.model.retries import DEFAULT_POLICY, Policy
from pumphouse.model.tallies import Report
from pumphouse.model.validation import MAX_ID
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

_END_OF_TIME = 2**62


@transaction(Mode.READ)
def newest_id(session: Session) -> int:
    return session.column(_sql.newest_id)[0] or 0


@transaction(Mode.WRITE)
def claim(
    session: Session,
    policies: Mapping[str, Policy],
    worker: str,
    after_id: int,
    queue: str | None,
    delayed: bool,
    kind: str | None = None,
) -> Run | None:
    only_due = None if delayed else True
    where = {"after_id": after_id, "queue": queue}
    for statement in (_sql.promote_rated, _sql.review_rated):
        session.run(statement, after_id=after_id)
    while True:
        queues = set(session.column(_sql.queues_to_review))
        while queues:
            queues |= unblock.review_batch.within(session, queues.pop()).more
        rows = session.run(_sql.next_job, **where, kind=kind, only_due=only_due)
        job = _claimed(rows[0]) if rows else None
        # Time skips to the next job's start. If no job at all is left to run, it goes on for ever.
        is_over = delayed and not (job or queue or kind)
        then = _END_OF_TIME if is_over else max(session.now, job.run_at if job else 0)
        expired = session.column(_sql.first_expired, **where, until=then)
        if job and not expired:
            expires_at = job.expires_at(policies.get(job.kind, DEFAULT_POLICY).expires)
            expired = [job.id] if expires_at is not None and expires_at <= then else []
        if not expired:
            break
        expiry.cancel(session, expired)
    if job is None:
        return None
    if job.extras.stepped and (early := job.run_at - session.now) > 0:  # Its waits age too.
        session.run(_sql.move_steps, after_id=job.id - 1, last_id=job.id, length=early)
    its_queue, token = rows[0][0], secrets.randbits(62) + 1
    until, source = session.now + microseconds(3600), WAKE_SOURCES.index(WakeSource.TIMER)
    session.run(_sql.start, id=job.id, token=token, until=until, worker=worker, wake_source=source)
    now = time.monotonic()
    lease = Lease(its_queue, token, WakeSource.TIMER, False, now, session.now / MICROSECONDS - now)
    return Run(job, lease, session.now)


def coming_times(session: Session, after_id: int) -> list[int]:
    """When a job is next due, when one next expires, and when a key next has a permit."""
    return [each for each in session.column(_sql.coming_times, after_id=after_id) if each]


def move_back(session: Session, after_id: int, length: int) -> None:
    for statement in (_sql.move_jobs, _sql.move_history, _sql.move_attempts, _sql.move_permits):
        session.run(statement, after_id=after_id, length=length)
    session.run(_sql.move_steps, after_id=after_id, last_id=MAX_ID, length=length)


def _claimed(row: Row) -> Claimed:
    fields: Row = (*row[1:11], msgspec.json.encode(row[11:]).decode())
    return Claimed(*fields)


@transaction(Mode.WRITE_NO_FLUSH)
def add_to_figures(session: Session, counter: Counter) -> None:
    reports.add(session, reports.encoded(Report(list(counter.entries()))))
    roll_up.merge_under_lock.within(session, session.now, at_once=True)
