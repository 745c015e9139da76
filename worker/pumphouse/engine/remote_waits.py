"""The waits of a handler in another program, which may not stop when it is told to.

A wait that has not ended marks the job, so that any outcome of this run suspends it.
"""

from pumphouse.engine import children, steps
from pumphouse.engine.transaction import transaction
from pumphouse.model.inserts import InsertSet
from pumphouse.model.step_records import Entry
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)


@transaction(Mode.WRITE)
def sleep(session: Session, job_id: int, token: int, name: str, length: int) -> Entry:
    if not (entry := steps.sleep.within(session, job_id, token, name, length)).has_ended:
        session.run(_sql.must_suspend, id=job_id, token=token)
    return entry


@transaction(Mode.WRITE)
def wait(session: Session, job_id: int, token: int, name: str, timeout: int | None) -> Entry:
    if not (entry := steps.wait.within(session, job_id, token, name, timeout)).has_ended:
        session.run(_sql.must_suspend, id=job_id, token=token)
    return entry


@transaction(Mode.WRITE)
def run_children(
    session: Session, job_id: int, token: int, name: str, jobs: InsertSet
) -> list[str] | None:
    if (records := children.run.within(session, job_id, token, name, jobs)) is None:
        session.run(_sql.must_suspend, id=job_id, token=token)
    return records
