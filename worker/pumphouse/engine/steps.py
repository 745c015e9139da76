"""Records a job's steps, sleeps and waits. Each call is fenced by the token of the job's lease.

A wait that has not ended is marked with that token, and the run then ends as SUSPENDED. The job
is put back as a scheduled one, due when the first of those waits is. Whatever ends a wait earlier
locks the job after it has written, and settling reads the waits after it has locked the job. So
one of the two always sees the other.
"""

import time
from collections.abc import Sequence
from functools import partial

from pumphouse.engine.transaction import transaction
from pumphouse.errors import LeaseLost
from pumphouse.model import step_records
from pumphouse.model.step_records import NEVER, Entry, NewStep, StepKind
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row, Steps

_sql = Statements(__file__)


def lost(job_id: int) -> LeaseLost:
    return LeaseLost(f"Job {job_id} no longer belongs to this attempt, so it can record no step.")


def fence(session: Session, job_id: int, token: int) -> None:
    """Keep the lease from ending before this transaction does, and mark the job as having steps."""
    if not (rows := session.run(_sql.fence, id=job_id, token=token)):
        raise lost(job_id)
    if rows[0][0] is None:
        session.run(_sql.mark, id=job_id, token=token)


def entry(session: Session, job_id: int, kind: StepKind, name: str) -> Entry | None:
    rows = session.run(_sql.entry, id=job_id, kind=kind, name=name)
    return Entry(rows[0][0] is not None, *rows[0][1:]) if rows else None


def check_limits(session: Session, job_id: int, name: str, more: int = 0, size: int = 0) -> None:
    [(count, total)] = session.run(_sql.totals, id=job_id)
    step_records.check_limits(name, (count or 0) + more, int(total or 0) + size)


@transaction(Mode.POINT_READ)
def ended(session: Session, job_id: int) -> dict[tuple[int, str], str | None]:
    """The result of all that the job has done or waited for, by kind and name."""
    return {(kind, name): result for kind, name, result in session.run(_sql.ended, id=job_id)}


@transaction(Mode.READ)
def read(session: Session, job_id: int, token: int, name: str) -> Entry | None:
    if not session.run(_sql.is_leased, id=job_id, token=token):
        raise lost(job_id)
    return entry(session, job_id, StepKind.STEP, name)


@transaction(Mode.WRITE)
def record(
    session: Session, job_id: int, token: int, name: str, result: str, duration: int = 0
) -> Entry:
    """Returns the record that stands, which is the first of that name."""
    fence(session, job_id, token)
    session.lock(f"steps:{job_id}")
    if found := entry(session, job_id, StepKind.STEP, name):
        return found
    check_limits(session, job_id, name, 1, len(result.encode()))
    session.run(_sql.record, **_values(NewStep(job_id, token, name, result, duration)))
    return Entry(True, result)


def _values(step: NewStep) -> dict[str, object]:
    return {**step._asdict(), "size": len(step.result.encode())}


def record_many(store: Store, steps: Sequence[NewStep]) -> list[int]:
    """Record steps in one commit, for a caller that keeps to the limits itself.

    Returns the positions of those that it passed over, for which `record` has the answer.
    """
    if store.records_steps:
        return store.record_steps(steps)
    return store.transact(partial(_record_many, steps=steps), Mode.WRITE)


async def record_many_async(store: Store, steps: Sequence[NewStep]) -> list[int]:
    if store.records_steps:
        return await store.record_steps_async(steps)
    return await store.threads.run(record_many, store, steps)


def _record_many(session: Session, steps: Sequence[NewStep]) -> list[int]:
    rows = session.run(_sql.lock_many, ids=[step.job_id for step in steps])
    marks = {(job_id, token): stepped for job_id, token, stepped in rows}
    session.run_many(_sql.mark, [{"id": i, "token": t} for (i, t), m in marks.items() if not m])
    session.run_many(_sql.record, [_values(step) for step in steps if step[:2] in marks])
    return [n for n, step in enumerate(steps) if step[:2] not in marks]


@transaction(Mode.WRITE_NO_FLUSH)
def mark_apart(session: Session, job_id: int, token: int) -> bool:
    """Mark the job ahead of `record_on`, where that would keep its lease from being renewed."""
    is_free = any(row[1] == token for row in session.run(_sql.lock_many, ids=[job_id]))
    if is_free:
        session.run(_sql.mark, id=job_id, token=token)
    return is_free


def record_on(store: Store, step: NewStep, is_marked: bool) -> Steps[None]:
    """Record a step in its handler's own transaction."""
    values = {**_values(step), "id": step.job_id, "now": time.time_ns() // 1000}
    for statement in (_sql.record,) if is_marked else (_sql.mark, _sql.record):
        yield store.dialect.bind(statement, values)
    if not (yield store.dialect.bind(_sql.fence, values)):
        raise lost(step.job_id)


@transaction(Mode.WRITE)
def sleep(session: Session, job_id: int, token: int, name: str, length: int) -> Entry:
    return _wait(session, job_id, token, StepKind.SLEEP, name, length)


@transaction(Mode.WRITE)
def wait(session: Session, job_id: int, token: int, name: str, timeout: int | None) -> Entry:
    return _wait(session, job_id, token, StepKind.SIGNAL, name, timeout)


def _wait(
    session: Session, job_id: int, token: int, kind: StepKind, name: str, length: int | None
) -> Entry:
    fence(session, job_id, token)
    key = {"id": job_id, "kind": kind, "name": name}
    if entry(session, job_id, kind, name) is None:
        check_limits(session, job_id, name, more=1)
        session.run(_sql.open, **key, due_at=None if length is None else session.now + length)
    session.run(_sql.wait, **key, token=token)
    found = entry(session, job_id, kind, name)
    assert found
    return found


def wake_times(session: Session, leases: Sequence[Row]) -> dict[int, int]:
    """When each job that is being suspended is due, unless its run has waited for nothing."""
    times: dict[int, int] = {}
    keys = [{"id": job_id, "token": token} for job_id, token in leases]
    for job_id, ended_at, due_at in session.run_many(_sql.awaited, keys):
        due = session.now if ended_at else max(session.now, due_at or NEVER)
        times[job_id] = min(due, times.get(job_id, due))
    return times


def resume(session: Session, kind: StepKind, waits: Sequence[Row]) -> None:
    """Make each job due if it is suspended on the wait of that name, which the caller has ended."""
    locked = session.run_many(_sql.lock_to_resume, [{"id": job_id} for job_id, _ in waits])
    session.run_many(_sql.resume, [{"id": i, "kind": kind, "name": name} for i, name in waits])
    session.wake(*(queue for (queue,) in locked))


def end_sleeps(session: Session, ids: list[int]) -> None:
    """End the sleeps on which these jobs are suspended, and so make them due."""
    sleeps = session.run_many(_sql.sleeps, [{"id": each} for each in ids])
    session.run_many(_sql.end_sleep, [{"id": job_id, "name": name} for job_id, name in sleeps])
    resume(session, StepKind.SLEEP, sleeps)


def forget(session: Session, ids: list[int]) -> bool:
    """Returns False if the jobs have no steps. One look-up finds that for a whole batch."""
    if not (ids and session.run(_sql.any_between, first=min(ids), last=max(ids))):
        return False
    session.run(_sql.forget, ids=ids)
    return True
