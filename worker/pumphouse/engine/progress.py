"""Stores progress for a caller that has only a lease's token, and no heartbeat to carry it."""

from pumphouse.engine import settle
from pumphouse.engine.transaction import transaction
from pumphouse.errors import LeaseLost
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)


# The wait is short, because the lock may be held by the caller's own open transaction.
@transaction(Mode.WRITE_NO_FLUSH, timeout=2)
def report(session: Session, job_id: int, token: int, text: str) -> bool:
    """Returns whether the job has been asked to stop."""
    if not (rows := session.run(_sql.lock_leased, id=job_id, token=token)):
        raise LeaseLost(f"Job {job_id} no longer belongs to this attempt: stop working on it.")
    settle.store_progress(session, [(job_id, text)])
    return bool(rows[0][0])
