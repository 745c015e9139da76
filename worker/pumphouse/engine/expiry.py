"""Cancels the jobs that have not started by their expiry time.

This is not what keeps such a job from starting. Claims pass over it, and a pump looks at the time
once more before it calls the handler.
"""

from collections.abc import Collection

from pumphouse.engine import history
from pumphouse.engine.history import Ending
from pumphouse.engine.transaction import pump_transaction
from pumphouse.model.claims import EXPIRED
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

BATCH = 1_000


@pump_transaction(Mode.WRITE)
def cancel_expired(session: Session) -> tuple[int, set[str]]:
    """Deal with a batch from any queues. Returns its size, and the queues that now have reviews."""
    rows = session.run(_sql.lock_expired, count=BATCH)
    # A worker of release 0.1.0 does not mark a job that it has started and then put back.
    claimed = [job_id for job_id, claimed_at in rows if claimed_at]
    if started := set(session.column(_sql.started, ids=claimed) if claimed else ()):
        session.run(_sql.spare, ids=list(started))
        session.wake("")
    return len(rows), cancel(session, [job_id for job_id, _ in rows if job_id not in started])


def cancel(session: Session, ids: list[int]) -> set[str]:
    """The caller has locked the rows. Returns the queues that now have reviews."""
    queues = history.end(session, [Ending(i, StoredState.CANCELLED, error=EXPIRED) for i in ids])
    session.wake(*queues)
    return queues


def next_in(session: Session, queues: Collection[str], count: int) -> int | None:
    """When a job of these queues next expires, if that is among the first `count` of all."""
    return next((at for queue, at in session.run(_sql.first, count=count) if queue in queues), None)
