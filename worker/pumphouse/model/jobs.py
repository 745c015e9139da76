"""What callers hand in to make a job, and what they read back."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NoReturn, Protocol, TypedDict

from msgspec import Struct

from pumphouse.errors import JobNotFound, PumphouseError
from pumphouse.model.durations import Duration
from pumphouse.model.step_records import StepRecord

DEFAULT_QUEUE = "default"


class State(StrEnum):
    BLOCKED = "blocked"
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELLED)

    def __repr__(self) -> str:
        return repr(self.value)


class Action(StrEnum):
    """What a user can do to a stored job."""

    CANCEL = "cancel"
    RETRY = "retry"
    DELETE = "delete"

    @property
    def goes_oldest_first(self) -> bool:
        """Whether the action changes the oldest of several jobs first.

        The first job of an ordering key is retried first but cancelled last, so that no later job
        of that key starts in between.
        """
        return self is Action.RETRY


class WakeSource(StrEnum):
    """What made a pump poll. Stores keep the position in this list, so add only at the end."""

    HINT = "hint"
    TIMER = "timer"
    DUE = "due"
    REFILL = "refill"


class Cause(StrEnum):
    """Why a due job waited."""

    NONE = "none"  # It started promptly.
    NO_HINT = "no_hint"  # Only the timer found it.
    POOL_FULL = "pool_full"
    LIMITED = "limited"  # A max_running, a rate or a pause held it back.
    SLOW_CLAIM = "slow_claim"
    NO_WORKER = "no_worker"  # It was due before the pump that ran it had started.
    UNAVAILABLE = "unavailable"  # The store or the application was down.
    LATE_HINT = "late_hint"  # The enqueue committed late.
    WORKER_STALLED = "worker_stalled"  # The pump's process or event loop was not running.
    BLOCKED = "blocked"  # Its key or its parents had yet to let it through.


WAKE_SOURCES = tuple(WakeSource)

# Stores keep these numbers, so none may change. Release 0.1.0 uses them as indexes into a tuple of
# the first eight causes. Each later cause therefore counts from the end, to its nearest relative.
CAUSE_CODES = {
    Cause.NONE: 0,
    Cause.NO_HINT: 1,
    Cause.POOL_FULL: 2,
    Cause.LIMITED: 3,
    Cause.SLOW_CLAIM: 4,
    Cause.NO_WORKER: 5,
    Cause.UNAVAILABLE: 6,
    Cause.LATE_HINT: 7,
    Cause.WORKER_STALLED: -1,
    Cause.BLOCKED: -5,
}
_CAUSES: dict[int | None, Cause] = {code: cause for cause, code in CAUSE_CODES.items()}


def cause_of(code: int | None) -> Cause | None:
    """The cause that a store keeps as `code`, or None if only a later release knows it."""
    return _CAUSES.get(code)


class HasKind(Protocol):
    """A `Handler`, where it stands for its kind."""

    @property
    def kind(self) -> str: ...


OnParentFailure = Literal["block", "cancel"]
OnDuplicate = Literal["keep", "replace"]


class JobOptions(TypedDict, total=False):
    """The options of `enqueue`, which are the fields of `NewJob` after `args`."""

    queue: str
    priority: int
    delay: Duration | None
    run_at: datetime | None
    max_attempts: int | None
    timeout: Duration | None
    retry_delay: Duration | None
    idempotency_key: str | None
    coalesce_key: str | None
    ordering_key: str | None
    concurrency_key: str | None
    depends_on: "Sequence[int | NewJob]"
    after_any_outcome: bool
    on_parent_failure: OnParentFailure | None
    on_duplicate: OnDuplicate
    on_failure: str | HasKind | None
    expires: Duration | datetime | None
    tags: Mapping[str, str] | None


class NewJob(Struct, eq=False):
    """A job to enqueue. `depends_on` takes ids, and other jobs of the same `enqueue_many`."""

    kind: str
    args: Any = {}
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    delay: Duration | None = None
    run_at: datetime | None = None
    max_attempts: int | None = None
    timeout: Duration | None = None
    retry_delay: Duration | None = None
    idempotency_key: str | None = None
    coalesce_key: str | None = None
    ordering_key: str | None = None
    concurrency_key: str | None = None
    depends_on: "Sequence[int | NewJob]" = ()
    after_any_outcome: bool = False
    on_parent_failure: OnParentFailure | None = None
    on_duplicate: OnDuplicate = "keep"
    on_failure: str | HasKind | None = None
    expires: Duration | datetime | None = None
    # This is None or any mapping, but an `on_enqueue` hook is always given a dict to add to.
    tags: dict[str, str] | Any = None


class LostResult:
    """Stands for the result of a job that succeeded without storing one. Using it raises."""

    def __bool__(self) -> NoReturn:
        raise PumphouseError("This job's result was lost: its record's `error` says why.")

    def __repr__(self) -> str:
        return "<lost result>"


class JobRecord(Struct, frozen=True, kw_only=True):
    """A job as the store has it. Times are on the store's clock, in UTC."""

    id: int
    kind: str
    queue: str
    state: State
    attempt: int
    args: Any
    result: Any
    result_lost: bool  # It succeeded, but `result` is a `LostResult`, and `error` says why.
    error: str | None
    progress: Any
    priority: int
    max_attempts: int | None  # With None, the handler's number or the default applies.
    timeout: float | None
    created_at: datetime
    # This is when its current, last or next attempt is due, or None in a wait that has no timer.
    run_at: datetime | None
    claimed_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    worker: str | None
    wake_source: WakeSource | None
    wait_cause: Cause | None
    idempotency_key: str | None
    coalesce_key: str | None
    ordering_key: str | None
    concurrency_key: str | None
    traceparent: str | None
    tracestate: str | None
    cancel_requested: bool
    unserved: bool  # The last worker that claimed it had no handler for its kind.
    tags: dict[str, str]
    on_failure: str | None  # This is the job's own option. Its handler may declare one too.
    hook_id: int | None  # This is the job that `on_failure` enqueued when this one ended.
    on_parent_failure: OnParentFailure | None
    expires_at: datetime | None
    scheduled_for: datetime | None  # This is the tick, if a schedule made the job.


class Attempt(Struct, frozen=True, kw_only=True):
    """One run of a job. One that spent no attempt has the same number as the next."""

    number: int
    # running, succeeded, error, timeout, lost, cancelled, snoozed, suspended or handed_back
    outcome: str
    worker: str | None
    due_at: datetime
    claimed_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    wake_source: WakeSource | None
    wait_cause: Cause | None
    error: str | None


class JobDetails(Struct, frozen=True, kw_only=True):
    """A job with its attempts and relatives."""

    job: JobRecord
    attempts: list[Attempt]
    parents: list[int]
    children: list[int]  # Only the first thousand are listed.
    waiting_for: str | None  # This sentence says why the job is not running yet.
    waiting_cause: Cause | None  # This is `none` if the job is not yet due, or is about to start.
    steps: list[StepRecord] = []
    is_suspended: bool = False  # It sleeps, or waits for a signal or its children.


def not_found(job_id: int) -> JobNotFound:
    return JobNotFound(f"There is no job {job_id}: it never existed, or has been pruned.")
