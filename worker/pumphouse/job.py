"""The job as its handler sees it."""

import threading
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, overload

from msgspec import UNSET, Struct, field

from pumphouse.client.async_client import AsyncClient
from pumphouse.client.client import Client
from pumphouse.client.journal import Awaiting, Blocking, Journal, finish
from pumphouse.engine import settle
from pumphouse.errors import InvalidInput, PumphouseError, StepError
from pumphouse.model import payloads, tags, validation
from pumphouse.model.attempts import Run, Verdict
from pumphouse.model.claims import Claimed
from pumphouse.model.durations import Duration, seconds
from pumphouse.model.jobs import JobRecord, NewJob

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Args = TypeVar("Args", default=Any)
else:
    from typing import TypeVar

    Args = TypeVar("Args")

T = TypeVar("T")

MAX_PROGRESS_BYTES = 4096

_now = partial(datetime.now, UTC)
_opening_journal = threading.Lock()


class Ended(PumphouseError):
    """Raised to end an attempt with a given verdict. The message is stored as the job's error."""

    verdict = Verdict.ERROR
    delay = 0.0
    loggable: str | None = None  # This text is safe to log, because it quotes no args.
    label: str | None = None  # This names the error where its class would say too little.


class Fail(Ended):
    """Raise this in a handler to fail the job for good, whatever attempts it has left."""

    verdict = Verdict.FATAL


class Snooze(Ended):
    """Raise this in a handler to run the job again later, without spending an attempt."""

    verdict = Verdict.SNOOZED

    def __init__(self, delay: Duration) -> None:
        self.delay = seconds(delay, "delay")
        super().__init__(self.delay)


class Waiting(Snooze):
    """A runner raises this to suspend its job, until one of the waits of this run ends."""

    verdict = Verdict.SUSPENDED

    def __init__(self) -> None:
        super().__init__(0)


class Retry(Ended):
    """Raise this in a handler to spend an attempt, and choose the wait before the next one.

    On the last attempt the job fails. If it is raised `from` an error, that error is stored.
    """

    def __init__(self, after: Duration | None = None) -> None:
        if after is not None:  # A delay of zero would stand for the usual backoff.
            self.delay = max(seconds(after, "after"), 1e-6)
        super().__init__(after)

    def __str__(self) -> str:
        wait = f" after {round(self.delay, 3):g} s" if self.delay else ""
        return f"The handler asked for a retry{wait}."


class JobTimeout(Ended):
    """Raised at a job's timeout in a plain `process=True` handler, and in any handler's middleware.

    It is no TimeoutError, since network libraries catch those and try again.
    """

    verdict = Verdict.TIMEOUT


class WorkerContext(Struct):
    """What all of a worker's jobs share."""

    on_progress: Callable[[], None]
    client: AsyncClient
    resources: Any
    awaiting: Awaiting


class Job(Struct, Generic[Args], eq=False):
    """A running job.

    To test a handler, build one yourself with the first five fields, and any others by name.
    """

    id: int
    kind: str
    queue: str
    attempt: int  # The first attempt is 1.
    args: Args
    max_attempts: int = 1
    _run: Run | None = None
    _context: WorkerContext | None = None
    tags: dict[str, str] = {}
    created_at: datetime = field(default_factory=_now)
    run_at: datetime = field(default_factory=_now)  # This attempt fell due then.
    scheduled_for: datetime | None = None  # This is the tick, if a schedule made the job.

    def __repr__(self) -> str:
        """The args are left out, since they must not reach a log."""
        return f"<Job {self.id} {self.kind!r} in {self.queue!r}, attempt {self.attempt}>"

    def _hosted(self) -> tuple[Run, WorkerContext]:
        if self._run is None or self._context is None:
            raise PumphouseError("This Job was built by hand: run it with pumphouse.testing.")
        return self._run, self._context

    @property
    def cancelled(self) -> bool:
        """True once the job is cancelled, has timed out, is handed back or has lost its lease.

        A handler that has found this true is taken to have stopped early, whatever it returns.
        """
        if self._run is None or self._run.interrupted is None:
            return False
        self._run.saw_cancelled = True
        return True

    @property
    def resources(self) -> Any:
        """What the app's lifespan yielded."""
        return self._hosted()[1].resources

    @property
    def client(self) -> Client:
        """A client of the worker's store, to enqueue more work or read `parents(job.id)`."""
        return self.async_client.blocking

    @property
    def async_client(self) -> AsyncClient:
        return self._hosted()[1].client

    def progress(self, value: object) -> None:
        """Show any small JSON value in the job's record. This does not block."""
        text = progress_text(value)
        if self._run and self._context:
            self._run.progress = text
            self._context.on_progress()

    def complete(self, connection: object, *, result: object = UNSET) -> None:
        """Record the job's success in the caller's transaction, so that both commit or neither.

        A `result` is stored with it, in place of whatever the handler returns. Raises LeaseLost if
        the job may be running elsewhere: let that roll the transaction back.
        """
        store, text = self.client.store, _result_text(result)
        settle.record_success_on(store, connection, self.id, self._token, text)

    async def complete_async(self, connection: object, *, result: object = UNSET) -> None:
        store, text = self.client.store, _result_text(result)
        await settle.record_success_on_async(store, connection, self.id, self._token, text)

    def step(
        self, name: str, function: Callable[..., T], /, *args: Any, connection: object = None
    ) -> T:
        """Call the function and record its result, unless one is recorded under that name.

        With `connection`, the record commits with the caller's own writes.
        """
        result: T = finish(self._journal.step(self._blocking, name, function, args, connection))
        return result

    @overload
    async def step_async(
        self,
        name: str,
        function: Callable[..., Awaitable[T]],
        /,
        *args: Any,
        connection: object = None,
    ) -> T: ...

    @overload
    async def step_async(
        self, name: str, function: Callable[..., T], /, *args: Any, connection: object = None
    ) -> T: ...

    async def step_async(
        self, name: str, function: Callable[..., Any], /, *args: Any, connection: object = None
    ) -> Any:
        """A plain function is called on a thread, unless there is a `connection`."""
        return await self._journal.step(self._awaiting, name, function, args, connection)

    def sleep(self, name: str, duration: Duration) -> None:
        """Suspend the job until that long after the first call of this name."""
        finish(self._journal.sleep(self._blocking, name, duration))

    async def sleep_async(self, name: str, duration: Duration) -> None:
        await self._journal.sleep(self._awaiting, name, duration)

    def wait_for_signal(self, name: str, timeout: Duration | None = None) -> Any:
        """Suspend the job until `client.signal`, and return its value. Raises WaitTimeout."""
        return finish(self._journal.wait_for_signal(self._blocking, name, timeout))

    async def wait_for_signal_async(self, name: str, timeout: Duration | None = None) -> Any:
        return await self._journal.wait_for_signal(self._awaiting, name, timeout)

    def run_children(self, name: str, jobs: Iterable[NewJob]) -> list[JobRecord]:
        """Enqueue the jobs once, be suspended until all have ended, and return their records."""
        return finish(self._journal.run_children(self._blocking, name, jobs))

    async def run_children_async(self, name: str, jobs: Iterable[NewJob]) -> list[JobRecord]:
        return await self._journal.run_children(self._awaiting, name, jobs)

    @property
    def _journal(self) -> Journal:
        run, _ = self._hosted()
        if run.journal is None:
            if run.is_batched:
                raise StepError(
                    "A batch handler cannot use steps, sleep or wait, since its jobs share one"
                    " call: use @app.handler."
                )
            with _opening_journal:
                run.journal = run.journal or Journal(run, self.client)
        journal: Journal = run.journal
        return journal

    @property
    def _blocking(self) -> Blocking:
        return Blocking(self.client.store)

    @property
    def _awaiting(self) -> Awaiting:
        return self._hosted()[1].awaiting

    @property
    def _token(self) -> int:
        return self._hosted()[0].lease.token


UNREAD: Any = None


class HostedJob(Job[Any]):
    """A worker's job. It is given UNREAD for these fields, and decodes them only when asked."""

    @property  # type: ignore[misc]
    def tags(self) -> dict[str, str]:  # type: ignore[override]
        return tags.decode(self._claimed.extras.tags)

    @property  # type: ignore[misc]
    def created_at(self) -> datetime:  # type: ignore[override]
        return validation.moment(self._claimed.extras.created_at)

    @property  # type: ignore[misc]
    def run_at(self) -> datetime:  # type: ignore[override]
        return validation.moment(self._claimed.run_at)

    @property  # type: ignore[misc]
    def scheduled_for(self) -> datetime | None:  # type: ignore[override]
        return validation.optional_moment(self._claimed.extras.scheduled_for)

    @property
    def _claimed(self) -> Claimed:
        assert self._run
        return self._run.job


def progress_text(value: object) -> str:
    text = payloads.encode(value, "progress")
    if len(text) > MAX_PROGRESS_BYTES:
        raise InvalidInput(f"progress is {len(text):,} bytes of JSON: the limit is 4 KiB.")
    return text.decode()


def _result_text(result: object) -> str | None:
    return None if result is UNSET else payloads.encode(result, "results").decode()
