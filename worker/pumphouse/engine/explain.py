"""A job in full: its attempts, its relatives, and why it is not running yet."""

from pumphouse.engine import keys, queues, search, step_details, suspects, waiting
from pumphouse.engine.transaction import transaction
from pumphouse.model import validation
from pumphouse.model.holdups import Holdup, holdup, key_rate
from pumphouse.model.jobs import (
    WAKE_SOURCES,
    Attempt,
    Cause,
    JobDetails,
    JobRecord,
    State,
    cause_of,
)
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row
from pumphouse.util import humanize

_sql = Statements(__file__)

_MOST_CHILDREN = 1_000


@transaction(Mode.READ)
def details(session: Session, job_id: int, with_payloads: bool = True) -> JobDetails | None:
    if (job := search.get_many.within(session, [job_id], with_payloads).get(job_id)) is None:
        return None
    attempts = [_attempt(row) for row in reversed(session.run(_sql.attempts, id=job_id))]
    if job.state in (State.RUNNING, State.SUCCEEDED) and job.claimed_at and job.run_at:
        attempts.append(
            Attempt(
                number=job.attempt,
                outcome=job.state.value,
                worker=job.worker,
                due_at=job.run_at,
                claimed_at=job.claimed_at,
                started_at=job.started_at,
                finished_at=job.finished_at,
                wake_source=job.wake_source,
                wait_cause=job.wait_cause,
                error=None,
            )
        )
    steps, awaited = step_details.records(session, job_id, with_payloads)
    is_later = job.state is State.PENDING and (
        job.run_at is None or job.run_at > validation.moment(session.now)
    )
    if is_suspended := is_later and bool(awaited):
        found: Holdup | None = Holdup(Cause.NONE, step_details.sentence(job, awaited))
    else:
        found = _holdup(session, job) if job.state in ("blocked", "pending") else None
    return JobDetails(
        job=job,
        attempts=attempts,
        parents=search.parent_ids(session, job_id),
        children=session.column(_sql.children, id=job_id, count=_MOST_CHILDREN),
        waiting_for=found.reason if found else None,
        waiting_cause=found.cause if found else None,
        steps=steps,
        is_suspended=is_suspended,
    )


def _attempt(row: Row) -> Attempt:
    number, outcome, worker, due, claimed, started, finished, wake_source, cause, error = row
    return Attempt(
        number=number,
        outcome="error" if outcome == "fatal" else outcome,
        worker=worker,
        due_at=validation.moment(due),
        claimed_at=validation.moment(claimed),
        started_at=validation.optional_moment(started),
        finished_at=validation.optional_moment(finished),
        wake_source=WAKE_SOURCES[wake_source],
        wait_cause=None if started is None else cause_of(cause),
        error=error,
    )


def _holdup(session: Session, job: JobRecord) -> Holdup:
    if job.state is State.BLOCKED and (blocker := _blocker(session, job)):
        return Holdup(Cause.BLOCKED, blocker)
    if job.state is State.BLOCKED and job.concurrency_key:
        rate = queues.settings(session, job.queue).limits.rate_per_key
        if rate:
            return key_rate(job.concurrency_key, rate)
    if job.unserved:
        return waiting.no_handler(job.kind)
    if job.run_at is None:
        return Holdup(Cause.NONE, "It has no time at which it is due.")
    if (waited := (validation.moment(session.now) - job.run_at).total_seconds()) >= 0:
        found = holdup(waiting.situations(session, [job.queue])[job.queue], waited)
    else:
        what = f"Attempt {job.attempt + 1}" if job.attempt else "It"
        found = Holdup(Cause.NONE, f"{what} is due at {job.run_at:%Y-%m-%d %H:%M:%S} UTC.")
    is_up_to_workers = found.cause in (Cause.NONE, Cause.POOL_FULL, Cause.NO_HINT)
    if is_up_to_workers and (suspect := suspects.records.within(session, [job.id]).get(job.id)):
        return Holdup(
            Cause.NO_WORKER,
            "It is suspected of killing workers, so it waits for a worker that has not just started"
            " another suspect and runs no job with max_attempts=1. Any worker will take it within"
            f" {humanize.format_duration(suspect.longest_wait())} of its last lost lease.",
        )
    return found


def _blocker(session: Session, job: JobRecord) -> str | None:
    if unmet := session.run(_sql.unmet_parents, id=job.id):
        more = f" and {len(unmet) - 1} more" if len(unmet) > 1 else ""
        if failed := [parent for parent, state in unmet if state == StoredState.FAILED]:
            return f"It depends on job {failed[0]}, which failed: retry or cancel that job."
        return f"It depends on job {unmet[0][0]}{more}, not finished yet."
    if job.ordering_key:
        [(ahead,)] = session.run(_sql.first_of_key, queue=job.queue, key=job.ordering_key)
        if ahead != job.id:
            text = f'It is behind job {ahead} of the ordering key "{job.ordering_key}"'
            failed_head = not search.live_ids.within(session, [ahead])
            return text + (", which failed: retry or cancel that job." if failed_head else ".")
    cap = queues.settings(session, job.queue).limits.max_running_per_key
    if (key := job.concurrency_key) and cap and keys.is_full(session, job.queue, key, cap):
        return f'The concurrency key "{key}" is at its limit of {cap}.'
    return None
