"""The sandbox's claim, which takes one job at a time and can take it before it is due."""

import secrets
import time

from pumphouse.engine import reports, roll_up, unblock
from pumphouse.engine.transaction import transaction
from pumphouse.model.attempts import Lease, Run
from pumphouse.model.claims import Claimed
from pumphouse.model.counter import Counter
from pumphouse.model.durations import MICROSECONDS, microseconds
from pumphouse.model.jobs import WAKE_SOURCES, WakeSource
from pumphouse.model.tallies import Report
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)


@transaction(Mode.READ)
def newest_id(session: Session) -> int:
    return session.column(_sql.newest_id)[0] or 0


@transaction(Mode.WRITE)
def claim(
    session: Session,
    worker: str,
    after_id: int,
    queue: str | None,
    delayed: bool,
    kind: str | None = None,
) -> Run | None:
    queues = set(session.column(_sql.queues_to_review))
    while queues:
        queues |= unblock.review_batch.within(session, queues.pop()).more
    only_due = None if delayed else True
    found = session.run(_sql.next_job, after_id=after_id, queue=queue, kind=kind, only_due=only_due)
    if not found:
        return None
    its_queue, *columns = found[0]
    job, token = Claimed(*columns), secrets.randbits(62) + 1
    until, source = session.now + microseconds(3600), WAKE_SOURCES.index(WakeSource.TIMER)
    session.run(_sql.start, id=job.id, token=token, until=until, worker=worker, wake_source=source)
    now = time.monotonic()
    lease = Lease(its_queue, token, WakeSource.TIMER, False, now, session.now / MICROSECONDS - now)
    return Run(job, lease, session.now)


@transaction(Mode.WRITE_NO_FLUSH)
def add_to_figures(session: Session, counter: Counter) -> None:
    reports.add(session, reports.encoded(Report(list(counter.entries()))))
    roll_up.merge_under_lock.within(session, session.now, at_once=True)
