"""Runs an app's handlers: async ones on the event loop, plain ones on threads."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import Context
from functools import partial
from typing import Any, Protocol

import msgspec

from pumphouse.app import App, Handler
from pumphouse.client.journal import Awaiting
from pumphouse.errors import ConfigurationError, StepError
from pumphouse.job import UNREAD, HostedJob, Job, Waiting, WorkerContext
from pumphouse.model.attempts import Run
from pumphouse.model.declarations import Declarations
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.retries import Policy
from pumphouse.runners import containment, executors
from pumphouse.runners.base import Gate, Host, Start
from pumphouse.runners.batches import Batcher
from pumphouse.runners.failures import (
    NotDelivered,
    ProcessEnded,
    UnknownKind,
    disarmed,
    encoded_result,
    failure,
    outline,
    stop_error,
)
from pumphouse.runners.middleware import (
    Call,
    Plain,
    is_async,
    is_bare_generator,
    uses_loop,
    wrap_handler,
)
from pumphouse.runners.sentinel.watch import Sentinel
from pumphouse.telemetry.current_job import RUN
from pumphouse.util.threads import BlockingCall, DaemonThreadPool, running_loop

log = logging.getLogger("pumphouse.jobs")


class ThreadRunner(Protocol):
    def run(self, function: Callable[..., Any], /, *args: object) -> asyncio.Future[Any]: ...

    def close(self) -> None: ...


class Children(Protocol):
    async def reserve(self, run: Run) -> Start: ...


class _PreparedHandler(msgspec.Struct):
    decode: Callable[[str], Any]
    call: Call
    max_attempts: int
    timeout: float | None
    batcher: Batcher | None
    needs_loop: bool


class PythonRunner:
    def __init__(
        self,
        app: App,
        *,
        threads: ThreadRunner | None = None,
        children: Callable[[App, Host], AbstractAsyncContextManager[Children]] | None = None,
        sentinel: Callable[[Host, Mapping[str, Policy]], Sentinel] | None = None,
        call_plain: Callable[[Plain, Job[Any]], Any] | None = None,
    ) -> None:
        """A worker passes `children` and `sentinel`. Without them, process=True has no effect.

        `call_plain` calls each plain handler, inside all of its middleware.
        """
        app.load()
        self._app = app
        self._threads = threads or DaemonThreadPool("pumphouse-handler")
        self._context: WorkerContext | None = None
        self._prepared: dict[str, _PreparedHandler] = {}
        self._call_plain = call_plain
        self._children = children
        self._pool: Children | None = None
        self._opening_pool = asyncio.Lock()
        self.has_async_lifespan = False
        self.gates: dict[str, Gate] = {}
        self._make_sentinel = sentinel
        self._sentinel: Sentinel | None = None
        # Only a sentinel that may end the process has anything to do for jobs without a timeout.
        self._untimed_sentinel: Sentinel | None = None
        self.policies = {kind: handler.policy for kind, handler in app.handlers.items()}

    @property
    def queues(self) -> Sequence[str]:
        return self._app.queues

    @property
    def declarations(self) -> Declarations:
        return self._app.declarations

    @asynccontextmanager
    async def serving(self, host: Host) -> AsyncIterator[None]:
        app, loop = self._app, asyncio.get_running_loop()
        self.policies.update((kind, each.policy) for kind, each in app.handlers.items())
        self._host, self._pool = host, None
        prepared = {kind: self._prepare(each) for kind, each in app.handlers.items()}
        apart = [kind for kind in prepared if self._children and app.handlers[kind].process]
        self._prepared = {kind: each for kind, each in prepared.items() if kind not in apart}
        async with AsyncExitStack() as stack:
            self._stack = stack
            stack.callback(self._threads.close)
            client = app.client_on(host.store)
            stack.push_async_callback(client.close)
            stack.enter_context(app.using(client))
            resources = await self._enter_lifespan()
            self._context = WorkerContext(
                host.progress_changed, client, resources, Awaiting(client.store)
            )
            stack.enter_context(containment.containing_exits(loop))
            stack.enter_context(executors.tracking_calls(loop, app.call_on_shared_thread))
            if self._make_sentinel:
                self._sentinel = self._make_sentinel(host, self.policies)
                stack.callback(self._sentinel.close)
                self._untimed_sentinel = self._sentinel if self._sentinel.ends_process else None
            if self._untimed_sentinel and self._prepared:
                self._untimed_sentinel.start()
            self._new_context = containment.context_copier()
            for kind in apart:
                await self._run_in_children(kind)
            yield

    async def run(self, run: Run) -> bytes | None:
        claimed = run.job
        if (prepared := self._prepared.get(claimed.kind)) is None:
            try:
                prepared = await self._find_and_prepare(claimed.kind)
            except asyncio.CancelledError:
                raise NotDelivered from None
            if self._children and claimed.max_attempts is None:
                # The pump claimed the job without knowing its policy, and its next claim will.
                raise NotDelivered
        job, call = self._job_of(run, prepared), prepared.call
        timeout = claimed.timeout / MICROSECONDS if claimed.timeout else prepared.timeout
        if batcher := prepared.batcher:
            run.is_batched = True
            batcher.on_the_way.add(run)
        elif timeout and self._sentinel:
            run.watch = self._sentinel.watch(run, timeout)
        elif claimed.attempt > 1 and self._untimed_sentinel:
            # Marking every step would slow short async jobs, so their first attempts go unmarked.
            run.watch = self._untimed_sentinel.watch(run)
        try:
            if (result := await (run.watch.steps(call(job)) if run.watch else call(job))) is None:
                return None
        except StepError as error:
            raise failure("A step was refused", f": {error}") from None
        finally:
            if run.journal:
                await run.journal.close()
            if batcher:
                batcher.on_the_way.discard(run)
            if run.interrupted:
                await containment.wait_for_abandoned_calls(run)
            if run.watch:
                run.watch.end()
            # However the handler has treated its suspension, the wait is not over.
            if run.journal and run.journal.is_suspended and not run.is_orphaned:
                raise Waiting from None
        return encoded_result(result)

    def needs_no_loop(self, kind: str) -> bool:
        """Whether `run` may be stepped with no loop running. It then calls the handler at once."""
        return (prepared := self._prepared.get(kind)) is not None and not prepared.needs_loop

    def _job_of(self, run: Run, prepared: _PreparedHandler) -> Job[Any]:
        claimed = run.job
        try:
            args = prepared.decode(claimed.args)
        except (ValueError, msgspec.DecodeError) as error:
            raise failure("The args do not fit the handler's annotation", f": {error}") from None
        return HostedJob(
            claimed.id,
            claimed.kind,
            run.lease.queue,
            claimed.attempt,
            args,
            claimed.max_attempts or prepared.max_attempts,
            run,
            self._context,
            UNREAD,
            UNREAD,
            UNREAD,
        )

    def _prepare(
        self, handler: Handler[Any, Any], stand_in: Plain | None = None
    ) -> _PreparedHandler:
        function, batcher, app = stand_in or handler.function, None, self._app
        if handler.batching:
            # The sentinel does not watch a batch, since it could not tell which job to blame.
            on_thread = self._on_unwatched_thread
            call = wrap_handler(function, app.batch_middleware, on_thread, is_checked=False)
            batcher = Batcher(
                call, not is_async(function), handler.batching, self._host, self._copy_context
            )
            function = batcher.join
        elif self._call_plain and not is_async(function):
            function = partial(self._call_plain, function)
        return _PreparedHandler(
            handler.args_type.decode,
            wrap_handler(function, app.middleware, self._on_thread),
            handler.policy.max_attempts,
            handler.policy.timeout,
            batcher,
            is_async(function) or any(map(uses_loop, app.middleware)),
        )

    def _copy_context(self) -> Context:
        return self._new_context()

    async def _enter_lifespan(self) -> Any:
        if (lifespan := self._app.lifespan) is None:
            return None
        if is_bare_generator(lifespan):
            raise ConfigurationError("The lifespan is a bare generator: add @asynccontextmanager.")
        context = lifespan(self._app)
        if isinstance(context, AbstractAsyncContextManager):
            self.has_async_lifespan = True
            return await self._stack.enter_async_context(context)
        return self._stack.enter_context(context)

    async def _run_in_children(self, kind: str) -> None:
        assert self._children
        async with self._opening_pool:
            self._pool = self._pool or await self._stack.enter_async_context(
                self._children(self._app, self._host)
            )
        gate = self._pool.reserve
        self.gates[kind] = partial(self._reserve, gate) if self._app.middleware else gate

    async def _reserve(self, gate: Gate, run: Run) -> Start:
        return partial(self._showing_a_death, await gate(run))

    async def _showing_a_death(self, start: Start, run: Run) -> bytes | None:
        """A child's middleware dies with it, so it is run again here, around the error alone."""
        try:
            return await start(run)
        except ProcessEnded as ended:
            error = stop_error(run) if run.interrupted else ended
        is_shown = False

        def fail(job: Job[Any]) -> None:
            nonlocal is_shown
            is_shown = True
            raise error

        async def fail_on_loop(job: Job[Any]) -> None:
            fail(job)

        handler = self._app.handlers[run.job.kind]
        prepared = self._prepare(handler, fail_on_loop if is_async(handler.function) else fail)
        try:
            await prepared.call(self._job_of(run, prepared))
        except Exception as refusal:
            # It may have met its own lock or row. A Snooze for that would undo the attempt.
            if is_shown:
                raise
            log.warning("Middleware was not told of the child's end: %s", outline(refusal))
        raise error

    async def _find_and_prepare(self, kind: str) -> _PreparedHandler:
        if (handler := await self._threads.run(self._app.find, kind)) is None:
            raise UnknownKind(f'This worker has no handler for the kind "{kind}".')
        self.policies[kind] = handler.policy
        if handler.process and self._children:
            await self._run_in_children(kind)
            raise NotDelivered  # The next claim of the job passes through its gate.
        prepared = self._prepared[kind] = self._prepare(handler)
        if self._untimed_sentinel:
            self._untimed_sentinel.start()
        return prepared

    async def _on_thread(self, function: Plain, job: Job[Any]) -> Any:
        if self._call_plain and not running_loop():
            if (result := _call_plain(function, job)) is None or not inspect.isawaitable(result):
                return result
            await asyncio.sleep(0)  # This asks whoever steps the run for a loop.
            return await result
        if self._untimed_sentinel and (run := RUN.get()) and not run.watch:
            run.watch = self._untimed_sentinel.watch(run)
        return await self._on_unwatched_thread(function, job)

    async def _on_unwatched_thread(self, function: Plain, job: Job[Any]) -> Any:
        call = BlockingCall(_call_plain, function, job)
        try:
            result = await self._threads.run(call)
        except asyncio.CancelledError:
            run, task = RUN.get(), asyncio.current_task()
            assert run and task
            containment.abandon(run, call)
            await containment.wait_for_abandoned_calls(run)
            if inspect.iscoroutine(call.result):
                call.result.close()
                raise
            if not (run.interrupted and call.has_ended):
                raise
            task.uncancel()  # The cancellation never reached the handler.
            if call.error:
                raise call.error from call.error.__cause__
            return call.result
        # An async handler inside a plain decorator runs here too, and returns a coroutine.
        return await result if result is not None and inspect.isawaitable(result) else result


def _call_plain(function: Plain, job: Job[Any]) -> Any:
    run = RUN.get()
    try:
        return run.watch.call(function, job) if run and run.watch else function(job)
    except (KeyboardInterrupt, GeneratorExit) as error:
        # The event loop would take these for Ctrl-C and for the closing of a coroutine.
        raise disarmed(error) from None
