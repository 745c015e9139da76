"""Reads jobs: by id and by filter."""

from msgspec import Raw

from pumphouse.engine import filtering
from pumphouse.engine.transaction import transaction
from pumphouse.errors import JobNotFound
from pumphouse.model import payloads, tags, trace_headers, validation
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.filters import JobFilter
from pumphouse.model.jobs import WAKE_SOURCES, JobRecord, LostResult, State, cause_of
from pumphouse.model.step_records import NEVER
from pumphouse.model.validation import optional_moment
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)


def _record(row: Row, is_raw: bool = False) -> JobRecord:
    (job_id, kind, queue, state, attempt, args, result, error, progress, precedence) = row[:10]
    (max_attempts, timeout, created_at, run_at, claimed_at, started_at, finished_at) = row[10:17]
    (worker, wake_source, cause, idempotency, coalesce, ordering, concurrency) = row[17:24]
    traceparent, cancel_requested, unserved, tracestate = row[24:28]
    tag_text, on_failure, on_parent_failure, expires_at, scheduled_for, hook_id = row[28:34]
    result_lost = error is not None and state == State.SUCCEEDED
    if is_raw:
        args, result = args and Raw(args), None if result in (None, "null") else Raw(result)
    elif args is not None:
        args, result = (
            payloads.decode(args),
            LostResult() if result_lost else payloads.decode(result),
        )
    return JobRecord(
        id=job_id,
        kind=kind,
        queue=queue,
        state=State(state),
        attempt=attempt,
        args=args,
        result=result,
        result_lost=result_lost,
        error=error,
        progress=Raw(progress) if is_raw and progress else payloads.decode(progress),
        priority=-precedence,
        max_attempts=max_attempts,
        timeout=timeout and timeout / MICROSECONDS,
        created_at=validation.moment(created_at),
        run_at=None if run_at == NEVER else validation.moment(run_at),
        # A job that has stopped absorbing duplicates has this time, but no worker yet.
        claimed_at=optional_moment(claimed_at if worker else None),
        started_at=optional_moment(started_at),
        finished_at=optional_moment(finished_at),
        worker=worker,
        wake_source=None if wake_source is None else WAKE_SOURCES[wake_source],
        wait_cause=cause_of(cause),
        idempotency_key=idempotency,
        coalesce_key=coalesce,
        ordering_key=ordering,
        concurrency_key=concurrency,
        traceparent=traceparent,
        tracestate=trace_headers.tracestate(tracestate),
        cancel_requested=bool(cancel_requested),
        unserved=bool(unserved) and state != State.RUNNING,
        tags=tags.decode(tag_text),
        on_failure=on_failure or None,
        hook_id=hook_id,
        on_parent_failure=on_parent_failure,
        expires_at=optional_moment(expires_at),
        scheduled_for=optional_moment(scheduled_for),
    )


def deleted(session: Session, job_id: int) -> JobRecord:
    """Stands for a job of which nothing is left."""
    error = "The job was deleted before its outcome could be passed on."
    times = (session.now, session.now, None, None, session.now)
    start = (job_id, "", "", State.CANCELLED, 0, None, None, error, None, 0, None, None)
    return _record((*start, *times, *[None] * 17))


@transaction(Mode.POINT_READ)
def get(session: Session, job_id: int) -> JobRecord | None:
    """One job, read with statements that the database can prepare once."""
    for statement in (_sql.live, _sql.ended):
        if rows := session.run(statement, id=job_id, full=1):
            return _record(rows[0])
    # The two reads share no snapshot, so the job may have been retried between them.
    return get_many.within(session, [job_id]).get(job_id)


@transaction(Mode.READ)
def get_many(
    session: Session, ids: list[int], with_payloads: bool = True, is_raw: bool = False
) -> dict[int, JobRecord]:
    """Jobs in the order given. Raw args and results stay JSON text, so no number is rounded."""
    shape = {"full" if with_payloads else "brief": 1}
    # Live jobs are read first, so that even without a snapshot one that ends meanwhile is found.
    rows = {row[0]: row for row in session.run(_sql.live, ids=ids, **shape)}
    if missing := [job_id for job_id in ids if job_id not in rows]:
        rows |= {row[0]: row for row in session.run(_sql.ended, ids=missing, **shape)}
    return {job_id: _record(rows[job_id], is_raw) for job_id in ids if job_id in rows}


@transaction(Mode.READ)
def live_ids(session: Session, ids: list[int]) -> set[int]:
    """Those of the jobs that exist and have not ended."""
    return set(session.column(_sql.live_ids, ids=ids))


@transaction(Mode.POINT_READ)
def ended(session: Session, ids: list[int]) -> dict[int, JobRecord | None]:
    """The records of the jobs that have ended, and None for each id that does not exist."""
    gone = list(set(ids) - live_ids.within(session, ids))
    rows = session.run(_sql.ended, ids=gone, full=1) if gone else ()
    found = {row[0]: _record(row) for row in rows}
    if missing := [job_id for job_id in gone if job_id not in found]:
        found |= get_many.within(session, missing)  # They may have been retried meanwhile.
    return {i: found.get(i) for i in gone if i not in found or found[i].state.ended}


@transaction(Mode.READ)
def find(
    session: Session,
    where: JobFilter,
    count: int,
    oldest_first: bool = False,
    among: tuple[State, ...] = tuple(State),
    within: list[int] | None = None,
) -> list[int]:
    """The ids of matching jobs. `among` holds the states that count when the filter names none."""
    if within is None and not oldest_first:
        return filtering.newest(session, where, count, among=among)[0]
    ids = []
    for table in filtering.by_table(session, where, among, oldest_first):
        ids += table.find(count) if within is None else table.among(within, count)
    return sorted(set(ids), reverse=not oldest_first)[:count]


@transaction(Mode.READ)
def matching(
    session: Session, where: JobFilter, count: int, with_payloads: bool
) -> list[JobRecord]:
    return list(
        get_many.within(session, find.within(session, where, count), with_payloads).values()
    )


@transaction(Mode.READ)
def parents(session: Session, job_id: int, with_payloads: bool = True) -> list[JobRecord] | None:
    """The jobs that this job depends on, or None if it does not exist."""
    if not get_many.within(session, [job_id], with_payloads=False):
        return None
    found = get_many.within(session, ids := parent_ids(session, job_id), with_payloads)
    if missing := [parent for parent in ids if parent not in found]:
        raise JobNotFound(
            f"Job {job_id} depends on job {missing[0]}, which has been deleted or pruned, so its"
            " parents cannot all be returned."
        )
    return [found[parent] for parent in ids]


def parent_ids(session: Session, job_id: int) -> list[int]:
    return sorted(session.column(_sql.parents, id=job_id))
