"""One attempt at a job: the lease under which it runs, and how it ended."""

import asyncio
import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, cast

from msgspec import Struct

from pumphouse.model import trace_headers
from pumphouse.model.claims import CONTINUES_TRACE, Claimed
from pumphouse.model.jobs import WakeSource
from pumphouse.model.waits import PROMPT_SPLIT, Split
from pumphouse.util.threads import BlockingCall, running_loop


class Verdict(Enum):
    """How an attempt ended."""

    SUCCEEDED = "succeeded"
    ERROR = "error"
    FATAL = "fatal"  # No retry could help.
    TIMEOUT = "timeout"
    LOST = "lost"  # Its lease ran out.
    CANCELLED = "cancelled"
    # These four spend no attempt.
    SUSPENDED = "suspended"  # It sleeps, or waits for a signal or its children.
    SNOOZED = "snoozed"
    HANDED_BACK = "handed_back"
    UNSERVED = "unserved"
    # The job was not started, because its handler allows no further attempt.
    SPENT = "spent"


FAILURES = (Verdict.ERROR, Verdict.FATAL, Verdict.TIMEOUT, Verdict.LOST)
FAILURE_NAMES = tuple(verdict.value for verdict in FAILURES)


class Outcome(Struct, gc=False):
    id: int
    token: int
    verdict: Verdict
    started_at: int | None = None
    cause: int = 0  # This says why the job waited, as one of jobs.CAUSE_CODES.
    result: bytes | None = None
    error: str | None = None
    delay: float = 0  # The job is due after this many seconds. For an ERROR, 0 means a backoff.
    progress: str | None = None  # This is the last progress, if it is not stored yet.
    has_expired: bool = False  # The job is HANDED_BACK because it may no longer start.
    traceparent: str | None = None  # This is the span of a traced run that did not succeed.

    @property
    def is_unused(self) -> bool:
        """Whether the job goes back to its queue without a handler having seen it."""
        is_unstarted = self.verdict is Verdict.HANDED_BACK and not self.started_at
        return is_unstarted or self.verdict is Verdict.UNSERVED


class Recorded(Struct, gc=False):
    """An outcome as the store took it."""

    queue: str
    kind: str
    verdict: Verdict  # This is a success if the handler had committed one, whatever came after.


class Lease(Struct, gc=False):
    """What the jobs that one claim took from one queue have in common."""

    queue: str
    token: int
    wake_source: WakeSource
    capped: bool  # The queue has a max_running.
    claimed_at: float  # This is on time.monotonic, as are the pump's other times.
    clock_offset: float  # Adding this to time.monotonic() gives the store's clock, in seconds.
    answered_at: float = 0
    history: Any = None  # This is the queue's `wait_cause.History`, which explains each job's wait.
    due_spread: float = 0  # The jobs fell due within this many microseconds of each other.
    # This split serves each of the jobs that starts before `split_until`, on the store's clock.
    split: Split = PROMPT_SPLIT
    split_until: int = 0
    far_below_limit: bool = False  # The queue was far from its max_running.
    committed_at: float = 0  # The claim had to wait for the jobs' own commit, which came then.


class Run(Struct, eq=False):
    """One attempt, from its claim until its outcome has been stored."""

    job: Claimed
    lease: Lease
    started_at: int | None = None  # This is on the store's clock, in microseconds.
    split: Split = PROMPT_SPLIT  # This says why the job waited. It is set as the job starts.
    task: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle | None = None
    timed_from: float = 0  # A runner sets this if the timeout counts from later than the start.
    renewed_at: float | None = None
    interrupted: Outcome | None = None  # This is the outcome if the handler stops when told to.
    saw_cancelled: bool = False  # The handler has found `job.cancelled` true.
    abandoned_calls: Sequence[BlockingCall] = ()  # No task awaits these calls on threads any more.
    is_orphaned: bool = False  # Its event loop is closing, and will not wait for those calls.
    is_remote: bool = False  # The work is in another program, so replacing this one cannot stop it.
    outcome: Outcome | None = None  # This is set once the attempt has ended.
    progress: str | None = None  # This is the handler's latest progress, until it is stored.
    watch: Any = None  # This tells the sentinel which thread is in the handler.
    observed: Any = None  # This and the next are for the pump's instruments.
    trace: Any = None
    began_at: float = 0  # This is `started_at` on time.monotonic.
    run_time: float = 0.0  # This is in microseconds, and is set when the handler ends.
    was_gated: bool = False  # It waited for a child process before it started.
    start_by: float = math.inf  # The job expires then, on time.monotonic.
    is_counted: bool = False  # Its start is in the pump's figures.
    grace: float = 0  # Its child process has this many seconds to stop when told to.
    kill_at: float = math.inf  # This is when that time is up.
    awaits_batch: bool = False  # It was told to stop, but other jobs still need its batch.
    is_batched: bool = False  # Its handler takes a batch of jobs.
    journal: Any = None  # This is set by its first step or wait.

    def was_stopped(self, error: BaseException | None) -> bool:
        """Whether the handler ended because it was interrupted. Only the run's own task may ask.

        A handler that has heard of the interruption may have returned early, so it counts as
        stopped. A runner calls `Task.uncancel` when it knows that the work came to its own end.
        """
        task = asyncio.current_task() if running_loop() else None
        was_cancelled = isinstance(error, asyncio.CancelledError) or bool(
            task and task.cancelling()
        )
        return self.interrupted is not None and (self.saw_cancelled or was_cancelled)

    @property
    def traceparent(self) -> str | None:
        """The context of the run's `process` span, or the producer's if the pump does not trace."""
        if self.trace is not None:
            return cast(str | None, self.trace.traceparent)
        continues = self.job.flags & CONTINUES_TRACE
        return trace_headers.traceparent(self.job.traceparent) if continues else None

    @property
    def tracestate(self) -> str | None:
        """The state that goes with `traceparent`, if there is one."""
        state = self.job.tracestate if self.trace is None else self.trace.tracestate
        return trace_headers.tracestate(state) if state else None
