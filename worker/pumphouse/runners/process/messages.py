"""The messages between a worker and its child processes. Log records cross as they are."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import structs

from pumphouse.job import Ended, Snooze, Waiting
from pumphouse.model.attempts import Lease, Outcome, Run, Verdict
from pumphouse.model.claims import Claimed
from pumphouse.model.jobs import WakeSource
from pumphouse.runners.failures import namesake
from pumphouse.runners.process.app_import import AppOrigin
from pumphouse.stores import Location

# The worker sends these.


class ChildLimits(NamedTuple):
    """A child is replaced after the job with which it reaches one of these."""

    jobs: int | None = None
    memory: int | None = None  # This is resident memory, in bytes.


class Setup(NamedTuple):
    """The first message, with all that a child needs to run jobs as its worker would."""

    app: AppOrigin
    location: Location  # Its login, if it has one, is a `WorkersLogin`.
    worker_name: str
    log_level: int
    start_tracing: Callable[[], object] | None
    limits: ChildLimits


# A class takes longer to pickle than a short job takes to run, so the message that starts a job
# is a plain tuple, and so is a `Returned` on its way.
Start = tuple[tuple[Any, ...], str, int, str | None, str | None]


def start_of(run: Run) -> Start:
    lease = run.lease
    return structs.astuple(run.job), lease.queue, lease.token, run.traceparent, run.tracestate


def run_of(start: Start) -> Run:
    """The child's copy of the run. Of its lease, a handler needs only the queue and the token."""
    job, queue, token, *_ = start
    return Run(Claimed(*job), Lease(queue, token, WakeSource.TIMER, False, 0, 0))


class Stop(NamedTuple):
    """Asks the child to stop its job, which is its last. It comes by a socket of its own."""

    outcome: Outcome


class Exit(NamedTuple):
    """Asks an idle child to leave the app's lifespan and exit."""


# The child sends these.


class Ready(NamedTuple):
    """The child has imported the app and entered its lifespan."""


class StartupFailed(NamedTuple):
    reason: str


class LeftWork(NamedTuple):
    """A job has ended, and threads or tasks that it started are still running."""


class Spent(NamedTuple):
    """The child has reached one of its limits, and is to be given no further job."""


class Progress(NamedTuple):
    job_id: int
    text: str


class Returned(NamedTuple):
    result: bytes | None
    was_stopped: bool  # This is the child's answer to `Run.was_stopped`.


class Raised(NamedTuple):
    """An error as text, because the worker may be unable to import or unpickle the original."""

    class_name: tuple[str, str]  # This is the module and the qualified name.
    stored_text: str | None
    logged_text: str
    verdict: Verdict
    delay: float
    was_stopped: bool

    def as_error(self) -> Ended:
        """A stand-in whose class has the original's name, which spans and metrics report."""
        if self.verdict is Verdict.SNOOZED:
            return Snooze(self.delay)
        if self.verdict is Verdict.SUSPENDED:
            return Waiting()
        error = namesake(Ended, *self.class_name)(self.stored_text)
        error.verdict, error.delay, error.loggable = self.verdict, self.delay, self.logged_text
        return error
