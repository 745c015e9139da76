"""What a pump needs from whatever runs its jobs."""

import asyncio
import traceback
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from types import FrameType
from typing import Any, Protocol, cast

from msgspec import Struct

from pumphouse import checks, payloads
from pumphouse.declarations import Declarations
from pumphouse.durations import Duration, seconds
from pumphouse.errors import PumphouseError
from pumphouse.jobs import Cause, WakeSource
from pumphouse.retries import Policy
from pumphouse.stores import Store
from pumphouse.stores.claims import CONTINUES_TRACE, Claimed, Outcome, Verdict


class Lease(Struct, gc=False):
    """What the jobs that one claim took from one queue have in common."""

    queue: str
    token: int
    wake_source: WakeSource
    cause: Cause
    capped: bool  # The queue has a max_running.
    claimed_at: float  # On time.monotonic, as are the pump's other times.
    clock_offset: float  # Add to time.monotonic() for the store's clock, in seconds.
    roomy: bool = False  # The queue was far from its max_running.


class Run(Struct, eq=False):
    """One attempt, from its claim until its outcome has been stored."""

    job: Claimed
    lease: Lease
    started_at: int | None = None  # On the store's clock, in microseconds.
    task: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle | None = None
    renewed_at: float | None = None
    interrupted: Outcome | None = None  # Once set, it stands whatever the handler goes on to do.
    outcome: Outcome | None = None  # On its way to the store.
    progress: str | None = None  # Not yet stored.
    observed: Any = None  # This and the next are for the pump's instruments.
    trace: Any = None

    @property
    def traceparent(self) -> str | None:
        """Of its `process` span. A pump that does not trace passes the producer's on."""
        if self.trace is not None:
            return cast(str | None, self.trace.traceparent)
        continues = self.job.flags & CONTINUES_TRACE
        return checks.traceparent(self.job.traceparent) if continues else None


class Host(Protocol):
    """What a runner may ask of its pump."""

    store: Store
    name: str
    concurrency: int

    def hold(self, reason: str) -> None:
        """Claim nothing until `resume`, because the application is down. It shows in readiness."""

    def resume(self, reason: str) -> None: ...

    def progress_changed(self) -> None:
        """A run has new progress to store. Any thread may call this."""


class Runner(Protocol):
    @property
    def queues(self) -> Sequence[str]:
        """What to serve when the worker is told nothing else."""

    @property
    def policies(self) -> Mapping[str, Policy] | None:
        """For each kind that it knows, or None if it cannot tell which those are."""

    @property
    def declarations(self) -> Declarations | None: ...

    def serving(self, host: Host) -> AbstractAsyncContextManager[object]:
        """Entered before the first claim, and left after the last job."""

    async def run(self, run: Run) -> bytes | None:
        """Return the result as JSON, or raise. When cancelled, end only once the work has."""


class Ended(PumphouseError):
    """Raised to end an attempt with a given verdict. The message is stored as the job's error."""

    verdict = Verdict.ERROR
    delay = 0.0
    loggable: str | None = None  # What `outline` says of it, if not the usual.


class Fail(Ended):
    """Raise this in a handler to fail the job for good, whatever attempts it has left."""

    verdict = Verdict.FATAL


class Snooze(Ended):
    """Raise this in a handler to run the job again later, without spending an attempt."""

    verdict = Verdict.SNOOZED

    def __init__(self, delay: Duration) -> None:
        self.delay = seconds(delay, "delay")
        super().__init__(self.delay)


class UnknownKind(Ended):
    verdict = Verdict.UNSERVED


class NotDelivered(Ended):
    """The application never saw the job."""

    verdict = Verdict.HANDED_BACK


def failure(own_words: str, detail: str) -> Fail:
    """A Fail of Pumphouse's own. Its `detail` may quote the args, so is stored but not logged."""
    error = Fail(own_words + detail)
    error.loggable = own_words
    return error


def _is_own(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("pumphouse.")


def stack_of(error: BaseException) -> str:
    """Where in the application it was raised, without its message."""
    places = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_qualname}'
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _is_own(frame)
    ]
    return "\n".join(places[-50:])


def outline(error: BaseException) -> str:
    """What to log for an attempt that raised: no text of the application's, which may hold args."""
    if isinstance(error, Ended) and (error.loggable or not isinstance(error, Fail)):
        return error.loggable or str(error).partition("\n")[0]
    return f"{type(error).__name__}\n{stack_of(error)}".rstrip()


def describe(error: BaseException) -> str | None:
    """What to store for an attempt that raised. This never fails, whatever the error holds."""
    try:
        if isinstance(error, Snooze | NotDelivered):
            return None
        if isinstance(error, Ended) and error.__cause__ is None:
            return payloads.error_text(str(error) or type(error).__name__)
        # The frames that lead to the handler say nothing, and are most of the cost of a failure.
        first = error.__traceback__
        while first and first.tb_next and _is_own(first.tb_frame):
            first = first.tb_next
        told = traceback.TracebackException(type(error), error, first, compact=True)
        # The summary comes first, since lists and logs show only one line.
        summary = next(told.format_exception_only()).strip().partition("\n")[0][:300]
        return payloads.error_text(f"{summary}\n\n{''.join(told.format())}")
    except BaseException:
        return payloads.error_text(f"{type(error).__name__}, which could not be described")
