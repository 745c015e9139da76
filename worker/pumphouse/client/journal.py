"""One run's steps and waits: what `job.step` and its relatives do. This is not public.

Each is written once, as a coroutine. Its blocking twin gives it a `Blocking`, whose methods never
yield, and so finishes it in one `send`.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from pumphouse.client.client import Client
from pumphouse.client.step_commits import StepCommits
from pumphouse.engine import children, steps
from pumphouse.errors import LeaseLost, StepError, StoreUnavailable, Suspended, WaitTimeout
from pumphouse.model import inserts, payloads, step_records, step_results, validation
from pumphouse.model.attempts import Run, Verdict
from pumphouse.model.durations import MICROSECONDS, Duration, microseconds, seconds
from pumphouse.model.jobs import JobRecord, NewJob
from pumphouse.model.step_records import NewStep, StepKind
from pumphouse.stores import Store, caller_connection
from pumphouse.stores.steps import Steps
from pumphouse.telemetry.producer import sending
from pumphouse.telemetry.stepping import stepping
from pumphouse.util.threads import running_loop

T = TypeVar("T")

_QUIET_SECONDS = 0.01  # Where calls have overlapped, a branch has this long to begin its next step.
_PATIENCE_SECONDS = 30  # An outage, or a caller's lock, that is shorter than this costs no attempt.

_INSIDE: ContextVar[str | None] = ContextVar("pumphouse_step", default=None)


class Blocking:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def call(self, function: Callable[..., T], *args: object) -> T:
        return function(self.store, *args)

    async def work(self, name: str, function: Callable[[], Any], on_this_thread: bool) -> Any:
        if inspect.iscoroutine(value := function()):
            value.close()
            raise StepError(f'The step "{name}" has an async function: use job.step_async.')
        return value

    async def record(self, step: NewStep) -> bool:
        return not steps.record_many(self.store, [step])

    async def run_on(self, connection: object, operation: Steps[None]) -> None:
        caller_connection.run_on(self.store, connection, operation)

    async def pause(self, length: float) -> None:
        time.sleep(length)

    @property
    def blocks_others(self) -> bool:
        return running_loop() is not None


class Awaiting(Blocking):
    blocks_others = False

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._commits = StepCommits(store)

    async def call(self, function: Callable[..., T], *args: object) -> T:
        return await self.store.threads.run(function, self.store, *args)

    async def work(self, name: str, function: Callable[[], Any], on_this_thread: bool) -> Any:
        is_inline = on_this_thread or inspect.iscoroutinefunction(function)
        value = function() if is_inline else await asyncio.to_thread(function)
        return await value if inspect.isawaitable(value) else value

    async def record(self, step: NewStep) -> bool:
        return await self._commits.record(step)

    async def run_on(self, connection: object, operation: Steps[None]) -> None:
        await caller_connection.run_on_async(self.store, connection, operation)

    async def pause(self, length: float) -> None:
        await asyncio.sleep(length)


def finish(call: Coroutine[Any, Any, T]) -> T:
    """The result of a call that was given a `Blocking`."""
    try:
        call.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("A blocking call has yielded.")


class Journal:
    """Any thread or task of the run may call it, and several at once."""

    def __init__(self, run: Run, client: Client) -> None:
        self.is_suspended = False
        self._run = run
        self._client = client
        self._lease = run.job.id, run.lease.token
        self._is_marked = bool(run.job.extras.stepped)
        # A job that has never recorded anything has nothing to read.
        self._ended: dict[tuple[int, str], str | None] | None = None if self._is_marked else {}
        self._count = self._size = 0
        self._lock = threading.Lock()
        self._names: set[str] = set()
        self._in_flight = self._calls = 0
        self._has_overlapped = self._is_closed = self._is_lost = False

    async def step(
        self, how: Blocking, name: str, function: Callable[..., Any], args: Any, connection: object
    ) -> Any:
        with self._using(name):
            wanted = step_results.result_type(name, function)
            if (text := (await self._read(how)).get((StepKind.STEP, name))) is not None:
                return step_results.decoded(name, text, wanted)
            self._add(name, 1, 0)
            with stepping("step", name):
                began, outer = time.monotonic(), _INSIDE.set(name)
                try:
                    value = await how.work(name, partial(function, *args), connection is not None)
                except BaseException:
                    self._add(name, -1, 0)
                    self._names.discard(name)  # The handler may try the step again.
                    raise
                finally:
                    _INSIDE.reset(outer)
                duration = int((time.monotonic() - began) * MICROSECONDS)
                text = step_results.encoded(name, value, wanted)
                value = step_results.decoded(name, text, wanted)
                self._add(name, 0, len(text.encode()))
                step = NewStep(*self._lease, name, text, duration)
                await (
                    self._record(how, step)
                    if connection is None
                    else self._join(how, step, connection)
                )
                return value

    async def sleep(self, how: Blocking, name: str, duration: Duration) -> None:
        length = microseconds(seconds(duration, "duration"))
        await self._wait(how, StepKind.SLEEP, name, steps.sleep, length)

    async def wait_for_signal(self, how: Blocking, name: str, timeout: Duration | None) -> Any:
        length = None if timeout is None else microseconds(seconds(timeout, "timeout"))
        if (text := await self._wait(how, StepKind.SIGNAL, name, steps.wait, length)) is None:
            raise WaitTimeout(f'The signal "{name}" did not come in time.')
        return payloads.decode(text)

    async def run_children(
        self, how: Blocking, name: str, jobs: Iterable[NewJob]
    ) -> list[JobRecord]:
        with self._using(name, is_wait=True):
            run, is_new = self._run, (StepKind.CHILDREN, name) not in await self._read(how)
            new = inserts.of_jobs(
                jobs if is_new else (), run.traceparent, run.tracestate, self._client.on_enqueue
            )
            with stepping("children", name), sending(new) if new.args else nullcontext():
                texts = await self._ask(how, children.run, *self._lease, name, new)
            if texts is not None:
                self._add(name, is_new, sum(map(len, texts)))
                return [children.decoded(text) for text in texts]
        raise await self._suspension(how)

    async def close(self) -> None:
        """Refuse further calls, and let those in flight record their work unless told to stop."""
        self._is_closed = True
        try:
            while self._in_flight and not self._run.interrupted:
                # A child process may step its run with no loop, and a bare yield asks for one.
                await asyncio.sleep(0.002 if running_loop() else 0)
        except asyncio.CancelledError:
            if not self._run.interrupted:
                raise

    @contextmanager
    def _using(self, name: str, is_wait: bool = False) -> Iterator[None]:
        validation.name(name, "A step's name", validation.MAX_KEY)
        if is_wait and (outer := _INSIDE.get()):
            raise StepError(f'"{name}" waits inside the step "{outer}": move it out of that step.')
        # Another worker may have the job by now, so a step begun here could run twice.
        if self._is_lost or ((stop := self._run.interrupted) and stop.verdict is Verdict.LOST):
            raise steps.lost(self._run.job.id)
        with self._lock:
            # What follows a swallowed suspension must not run as if the wait had ended.
            if self.is_suspended or (self._is_closed and not _INSIDE.get()):
                raise Suspended
            if name in self._names:
                raise StepError(
                    f'The name "{name}" is used twice in one run: give each step its own, as with'
                    f' f"{name}-{{number}}" in a loop.'
                )
            self._names.add(name)
            self._has_overlapped |= self._in_flight > 0
            self._in_flight += 1
            self._calls += 1
        try:
            yield
        except LeaseLost:
            self._is_lost = True
            raise
        finally:
            with self._lock:
                self._in_flight -= 1

    def _add(self, name: str, count: int, size: int) -> None:
        with self._lock:
            if count >= 0:
                step_records.check_limits(name, self._count + count, self._size + size)
            self._count += count
            self._size += size

    async def _read(self, how: Blocking) -> dict[tuple[int, str], str | None]:
        if self._ended is None:
            ended = await self._ask(how, steps.ended, self._run.job.id)
            with self._lock:
                if self._ended is None:
                    self._ended, self._count = ended, len(ended)
                    self._size = sum(len(text.encode()) for text in ended.values() if text)
        return self._ended

    async def _record(self, how: Blocking, step: NewStep) -> None:
        try:
            is_recorded = await how.record(step)
        except StoreUnavailable:
            is_recorded = False
        if not is_recorded:
            await self._ask(how, steps.record, *step)
        self._is_marked = True

    async def _ask(self, how: Blocking, function: Callable[..., T], *args: object) -> T:
        """Make a call that is safe to repeat, until the store answers."""
        deadline, gap = time.monotonic() + _PATIENCE_SECONDS, 0.02
        while True:
            try:
                return await how.call(function, *args)
            except StoreUnavailable:
                if self._run.interrupted or time.monotonic() > deadline:
                    raise
            await how.pause(gap := min(2 * gap, 1))

    async def _join(self, how: Blocking, step: NewStep, connection: object) -> None:
        if not (self._is_marked or how.store.has_one_writer):
            self._is_marked = await how.call(steps.mark_apart, *self._lease)
        await how.run_on(connection, steps.record_on(how.store, step, self._is_marked))

    async def _wait(
        self, how: Blocking, kind: StepKind, name: str, wait: Callable[..., Any], length: int | None
    ) -> str | None:
        with self._using(name, is_wait=True):
            if (kind, name) in (ended := await self._read(how)):
                return ended[kind, name]
            with stepping(kind.name.lower(), name):
                entry: step_records.Entry = await self._ask(how, wait, *self._lease, name, length)
            if entry.has_ended:
                self._add(name, 1, len((entry.result or "").encode()))
                return entry.result
        raise await self._suspension(how)

    async def _suspension(self, how: Blocking) -> Suspended:
        """Other branches first get as far as they can, since this wait may be for what they do."""
        seen = None
        while not (how.blocks_others or self._is_closed or self._run.interrupted):
            with self._lock:
                if not self._in_flight and (seen == self._calls or not self._has_overlapped):
                    break
                seen = None if self._in_flight else self._calls
            await how.pause(_QUIET_SECONDS)
        self.is_suspended |= not self._is_closed
        return Suspended()
