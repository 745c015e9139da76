"""Records how attempts ended. A write under a lease's old token changes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from pumphouse.engine import expiry, history, reports, reviews, steps, suspects
from pumphouse.engine.history import Ending
from pumphouse.engine.transaction import pump_transaction
from pumphouse.errors import LeaseLost
from pumphouse.model import retries
from pumphouse.model.attempts import FAILURES, Outcome, Recorded, Verdict
from pumphouse.model.claims import SUSPECT_AFTER
from pumphouse.model.durations import MICROSECONDS, microseconds
from pumphouse.model.retries import DEFAULT_POLICY, Policy
from pumphouse.model.states import StoredState
from pumphouse.model.step_records import NEVER
from pumphouse.stores import caller_connection
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Steps

_sql = Statements(__file__)

_ERROR = Verdict.ERROR  # This is the common case, and an enum lookup costs as much as a call.
_PUT_OFF = (Verdict.SNOOZED, Verdict.SUSPENDED, Verdict.HANDED_BACK)
_ENDLESS = (Verdict.SNOOZED.value, Verdict.SUSPENDED.value)
_SPEND_NO_ATTEMPT = (*_PUT_OFF, Verdict.UNSERVED, Verdict.SPENT)
_NO_WAIT = (
    "The job asked to be suspended, as the answer 425 does, but this run has no sleep or wait that"
    " is still open."
)


class _Leased(Struct, gc=False):
    id: int
    token: int
    queue: str
    kind: str
    attempt: int
    max_attempts: int | None
    retry_delay: int | None
    leases_lost: int | None
    cancel_requested: int | None
    committed: int | None
    has_result: int
    created_at: int
    run_at: int
    concurrency_key: str | None
    must_suspend: int | None


class Settled(NamedTuple):
    busy: list[Outcome]  # Another transaction has the row locked: try these again.
    stale: list[Outcome]  # The lease had ended, so this call recorded nothing.
    due: dict[str, float]  # For each queue, the seconds until a job put back here is due.
    to_review: set[str]
    recorded: dict[tuple[int, int], Recorded]  # This and the next are keyed by job id and token.
    # An earlier call, whose answer was lost, stored these of the stale outcomes.
    stored_before: dict[tuple[int, int], Verdict]

    def verdict_of(self, job_id: int, token: int) -> Verdict | None:
        """How the store has the attempt, or None if another worker took the job back first."""
        recorded = self.recorded.get((job_id, token))
        return recorded.verdict if recorded else self.stored_before.get((job_id, token))


@pump_transaction(Mode.WRITE)
def settle(
    session: Session, outcomes: Sequence[Outcome], policies: Mapping[str, Policy]
) -> Settled:
    ids = [outcome.id for outcome in outcomes]
    rows = {row[:2]: _Leased(*row) for row in session.run(_sql.lock_leased, ids=ids)}
    missing = [outcome for outcome in outcomes if (outcome.id, outcome.token) not in rows]
    held = set(session.run(_sql.leases, ids=[o.id for o in missing])) if missing else set()
    endings, put_back, attempts, freed, progress = [], [], [], [], []
    expired = []
    due: dict[str, float] = {}
    recorded = {}
    spared = _spared(session, rows, outcomes, policies)
    fronts = _fronts(session, outcomes)
    suspended = {(each.id, each.token) for each in outcomes if each.verdict is Verdict.SUSPENDED}
    wake_times = steps.wake_times(
        session,
        [key for key, job in rows.items() if key in suspended or job.must_suspend == job.token],
    )
    for outcome in outcomes:
        if (job := rows.pop((outcome.id, outcome.token), None)) is None:
            continue
        if outcome.progress is not None:
            progress.append((job.id, outcome.progress))
        wakes_at = None
        if job.must_suspend == job.token and not job.committed:  # See remote_waits.py.
            outcome.verdict, outcome.result, outcome.error = Verdict.SUSPENDED, None, None
            wakes_at = wake_times.get(job.id, session.now)
        elif outcome.verdict is Verdict.SUSPENDED and not (wakes_at := wake_times.get(job.id)):
            outcome.verdict, outcome.error = _ERROR, _NO_WAIT
        verdict = Verdict.SUCCEEDED if job.committed else outcome.verdict
        recorded[job.id, job.token] = Recorded(job.queue, job.kind, verdict)
        if outcome.has_expired:
            expired.append(job.id)
            continue
        policy = policies.get(job.kind, DEFAULT_POLICY)
        # The pump only estimates the store's clock, so the start could seem to follow the end.
        started_at = outcome.started_at and min(outcome.started_at, session.now)
        spends_attempt = verdict not in _SPEND_NO_ATTEMPT
        is_failure = spends_attempt and verdict is not Verdict.SUCCEEDED
        if is_failure or (started_at and verdict in _PUT_OFF):
            attempts.append(
                {
                    "id": job.id,
                    "outcome": verdict.value,
                    "error": outcome.error if is_failure else None,
                    "started_at": started_at,
                    "wait_cause": outcome.cause,
                }
            )
        elif verdict is Verdict.SPENT:
            session.run(_sql.uncount_attempt, id=job.id)
        spends_attempt = spends_attempt and job.id not in spared
        if (state := _final_state(job, verdict, policies, spends_attempt)) is not None:
            result = outcome.result.decode() if outcome.result else None
            error = _why_result_is_lost(job, outcome) if job.committed else outcome.error
            endings.append(Ending(job.id, state, started_at, outcome.cause, result, error))
            continue
        wait = _wait(job, outcome, policy, session.now, wakes_at)
        if wakes_at != NEVER:
            due[job.queue] = min(wait, due.get(job.queue, wait))
        if job.concurrency_key:
            freed.append((job.queue, None, job.concurrency_key))
        run_at, handed_back_at = session.now + (delay := microseconds(wait)), None
        if wakes_at:
            run_at, delay = wakes_at, wakes_at - session.now
        elif not wait and verdict is Verdict.HANDED_BACK:
            # The job keeps its place in the queue. If it has run, a new wait begins now.
            run_at = max(job.run_at, fronts[job.id]) if started_at else job.run_at
            handed_back_at = session.now if started_at and run_at < session.now else None
        elif verdict is Verdict.UNSERVED:
            handed_back_at = job.run_at  # No handler has started, so the same wait goes on.
        put_back.append(
            {
                "id": job.id,
                "run_at": run_at,
                "handed_back_at": handed_back_at,
                "delay": None if wakes_at == NEVER else delay or 1,
                "suspended_by": wakes_at and job.token,
                "attempt": job.attempt - (not spends_attempt),
                "leases_lost": None if verdict is _ERROR else _leases_lost(job, verdict, policies),
                "unserved": int(verdict is Verdict.UNSERVED),
                "never_expires": None if outcome.is_unused else 1,
                "error": outcome.error,
                "traceparent": outcome.traceparent,
            }
        )
    store_progress(session, progress)
    session.run_many(_sql.keep_attempt, attempts)
    snoozed = [{"id": each["id"]} for each in attempts if each["outcome"] in _ENDLESS]
    session.run_many(_sql.forget_old_snoozes, snoozed)
    session.run_many(_sql.put_back, put_back)
    to_review = history.end(session, endings) | reviews.add_keys(session, freed)
    if expired:
        session.run(_sql.uncount_claims, ids=expired)
        to_review |= expiry.cancel(session, expired)
    session.wake(*due)
    others = {each.queue for each in recorded.values()} - due.keys()
    for (queue,) in session.run_many(_sql.capped, [{"queue": name} for name in others]):
        session.wake(queue)
    busy = [outcome for outcome in missing if (outcome.id, outcome.token) in held]
    stale = [outcome for outcome in missing if (outcome.id, outcome.token) not in held]
    return Settled(busy, stale, due, to_review, recorded, _stored_before(session, stale))


def _stored_before(session: Session, stale: Sequence[Outcome]) -> dict[tuple[int, int], Verdict]:
    """A run's record does not keep its token, so its start identifies it."""
    rows, found = defaultdict(list), {}
    if ids := [outcome.id for outcome in stale if outcome.started_at]:
        for statement in (_sql.stored_attempts, _sql.stored_successes):
            for job_id, *row in session.run(statement, ids=ids):
                rows[job_id].append(row)
    for outcome in stale:
        for started_at, finished_at, name, error in rows[outcome.id]:
            is_same_run = started_at == min(outcome.started_at or 0, finished_at)
            is_same_end = name == outcome.verdict.value and error in (None, outcome.error)
            if is_same_run and (is_same_end or name == Verdict.SUCCEEDED.value):
                found[outcome.id, outcome.token] = Verdict(name)
    return found


@pump_transaction(Mode.WRITE)
def settle_without_pump(
    session: Session, outcomes: Sequence[Outcome], policies: Mapping[str, Policy]
) -> Settled:
    """As `settle`, for a caller that leaves it to other pumps to unblock the jobs that follow."""
    settled = settle.within(session, outcomes, policies)
    session.wake(*settled.to_review)
    count(session, outcomes, settled)
    return settled


def count(session: Session, outcomes: Sequence[Outcome], settled: Settled) -> None:
    """Add attempts to the figures, for a caller that is not the pump which ran them."""
    reports.add_outcomes(
        session,
        [
            (recorded.queue, recorded.kind, recorded.verdict)
            for outcome in outcomes
            if (recorded := settled.recorded.get((outcome.id, outcome.token)))
            # Such a caller delays a job that it hands back only if the handler may still run.
            if outcome.started_at or outcome.delay or outcome.verdict in FAILURES
            if recorded.verdict is not Verdict.UNSERVED
        ],
    )


def store_progress(session: Session, texts: Iterable[tuple[int, str]]) -> None:
    """Each pair is a job's id and its progress. The caller has locked the rows."""
    session.run_many(_sql.keep_progress, [{"id": job_id, "text": text} for job_id, text in texts])


def _fronts(session: Session, outcomes: Sequence[Outcome]) -> dict[int, int]:
    """For each run that is handed back, the latest `run_at` that no waiting job is ahead of."""
    ids = [o.id for o in outcomes if o.verdict is Verdict.HANDED_BACK and o.started_at]
    heads = session.run(_sql.heads, ids=ids) if ids else []
    return {job_id: min(head - 1, session.now) if head else session.now for job_id, head in heads}


def _knows_limit(job: _Leased, policies: Mapping[str, Policy]) -> bool:
    return job.max_attempts is not None or job.kind in policies


def _max_attempts(job: _Leased, policies: Mapping[str, Policy]) -> int:
    return job.max_attempts or policies.get(job.kind, DEFAULT_POLICY).max_attempts


def _spared(
    session: Session,
    rows: Mapping[tuple[int, ...], _Leased],
    outcomes: Sequence[Outcome],
    policies: Mapping[str, Policy],
) -> set[int]:
    """The jobs whose lost lease spends no attempt. A job with a single attempt is never spared."""
    lost = {}
    for outcome in outcomes:
        if outcome.verdict is Verdict.LOST and (job := rows.get((outcome.id, outcome.token))):
            most = _max_attempts(job, policies)
            # If this worker lacks the handler, a first attempt counts, as it may be the only one.
            if most > 1 and (_knows_limit(job, policies) or job.attempt > 1):
                lost[job.id] = job.attempt >= most
    return suspects.spared(session, lost)


def _final_state(
    job: _Leased, verdict: Verdict, policies: Mapping[str, Policy], spends_attempt: bool
) -> StoredState | None:
    if verdict is _ERROR and not job.cancel_requested:
        return StoredState.FAILED if job.attempt >= _max_attempts(job, policies) else None
    if verdict is Verdict.SUCCEEDED:
        return StoredState.SUCCEEDED
    # FATAL outranks a cancellation, so that the failed job keeps its ordering key blocked.
    if verdict is Verdict.FATAL:
        return StoredState.FAILED
    if job.cancel_requested or verdict is Verdict.CANCELLED:
        return StoredState.CANCELLED
    if verdict is Verdict.LOST and not _knows_limit(job, policies):
        return None  # The worker that serves the job next decides whether it may start again.
    spent = spends_attempt and job.attempt >= _max_attempts(job, policies)
    return StoredState.FAILED if spent or verdict is Verdict.SPENT else None


def _why_result_is_lost(job: _Leased, outcome: Outcome) -> str | None:
    """The error to store for a job that called `job.complete`, if its result never arrived."""
    if job.has_result or outcome.verdict is Verdict.SUCCEEDED:
        return None
    return (
        "The result was lost: the handler committed its success, and then did not return. Give the"
        f" result to job.complete, to store it in the same commit.\n{outcome.error or ''}"
    ).strip()


def _wait(job: _Leased, outcome: Outcome, policy: Policy, now: int, wakes_at: int | None) -> float:
    if wakes_at:
        return (wakes_at - now) / MICROSECONDS
    match outcome.verdict:
        case Verdict.SNOOZED | Verdict.HANDED_BACK:
            return outcome.delay
        case Verdict.ERROR if outcome.delay:
            return outcome.delay
        case Verdict.UNSERVED:
            return retries.unserved_pause((now - job.created_at) / MICROSECONDS)
        case Verdict.LOST:  # A lost job has already waited for a whole lease.
            return 0
    first = job.retry_delay / MICROSECONDS if job.retry_delay else policy.retry_delay
    return retries.backoff(job.attempt, first, policy.retry_factor)


def _leases_lost(job: _Leased, verdict: Verdict, policies: Mapping[str, Policy]) -> int | None:
    if verdict is not Verdict.LOST:
        # An attempt that ran to its end shows that the job does not kill its worker.
        return job.leases_lost if verdict in (Verdict.HANDED_BACK, Verdict.UNSERVED) else None
    # With one attempt left a job is a suspect at once, so another job's crash cannot spend it.
    on_its_last = job.attempt + 1 >= _max_attempts(job, policies)
    return max((job.leases_lost or 0) + 1, SUSPECT_AFTER * on_its_last)


def record_success_on(
    store: Store, connection: object, job_id: int, token: int, result: str | None
) -> None:
    """Mark the job in its handler's own transaction. Once that commits, it can only succeed."""
    caller_connection.run_on(store, connection, _success_steps(store, job_id, token, result))


async def record_success_on_async(
    store: Store, connection: object, job_id: int, token: int, result: str | None
) -> None:
    success = _success_steps(store, job_id, token, result)
    await caller_connection.run_on_async(store, connection, success)


def _success_steps(store: Store, job_id: int, token: int, result: str | None) -> Steps[None]:
    lease = {"id": job_id, "token": token}
    yield store.dialect.bind(_sql.commit_success, {**lease, "result": result})
    if not (yield store.dialect.bind(_sql.is_committed, lease)):
        raise LeaseLost(f"Job {job_id} no longer belongs to this attempt: roll the work back.")
