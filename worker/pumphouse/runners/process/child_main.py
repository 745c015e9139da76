"""The program of a child process: import the app again, then run the jobs that the worker sends."""

import asyncio
import fcntl
import logging
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import Context
from logging.handlers import QueueHandler
from types import NoneType
from typing import Any, NamedTuple

from opentelemetry import context

from pumphouse.app import App
from pumphouse.errors import PumphouseError
from pumphouse.job import Ended
from pumphouse.model.attempts import Run
from pumphouse.runners import executors
from pumphouse.runners.containment import context_copier
from pumphouse.runners.failures import describe, outline
from pumphouse.runners.process.app_import import import_app
from pumphouse.runners.process.channel import ChildChannel
from pumphouse.runners.process.logins import WorkersLogin
from pumphouse.runners.process.main_thread import MainThread
from pumphouse.runners.process.messages import (
    LeftWork,
    Progress,
    Raised,
    Ready,
    Setup,
    Spent,
    StartupFailed,
    run_of,
)
from pumphouse.runners.python import PythonRunner
from pumphouse.stores import open_store
from pumphouse.telemetry import trace_context
from pumphouse.telemetry.current_job import RUN

log = logging.getLogger("pumphouse.jobs")

_PROGRESS_INTERVAL_SECONDS = 0.05
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)


def main() -> None:
    channel_descriptor, stopper, lifeline = map(int, sys.argv[1:4])
    for descriptor in (channel_descriptor, stopper, lifeline):
        os.set_inheritable(descriptor, False)
    _die_with_worker(lifeline)
    _ignore_sigterm()
    channel = ChildChannel(channel_descriptor)
    setup: Setup = channel.receive()
    if isinstance(login := setup.location.login, WorkersLogin):
        os.set_inheritable(login.descriptor, False)
    try:
        app = import_app(setup.app)
        if setup.start_tracing:
            setup.start_tracing()
        # This has no effect if the app set up its own log handlers as it was imported.
        logging.basicConfig(
            format="%(message)s", level=setup.log_level, handlers=[_LogForwarder(channel)]
        )
        # With a factory the loop is not made the thread's own, which a plain handler may want.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            # The callback that calls sys.exit may belong to an earlier job than the running one.
            main_thread = MainThread(runner.get_loop(), _log_exit)
            host = _ChildHost(setup, channel, ChildChannel(stopper), main_thread)
            main_thread.run_loop(host.serve(app))
    except Exception as error:
        reason = str(error) if isinstance(error, PumphouseError) else describe(error)
        channel.send(StartupFailed(reason or type(error).__name__))


def _log_exit(error: BaseException) -> None:
    log.error("A callback raised %s", outline(error))


def _die_with_worker(lifeline: int) -> None:
    """Kill this process group when the worker's end of the lifeline pipe closes."""
    if sys.platform == "linux":
        # The kernel sends this signal itself, so it works even while C code holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def kill_on_close() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=kill_on_close, name="pumphouse-lifeline", daemon=True).start()


def _ignore_sigterm() -> None:
    """A service manager may signal every process at once, but jobs must outlast the drain."""
    # With SIG_IGN, the programs that a handler starts would ignore the signal too.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def _running_work(loop: asyncio.AbstractEventLoop) -> set[object]:
    """The tasks, calls and threads, except Pumphouse's own and a pool's idle threads."""
    work: set[object] = {*asyncio.all_tasks(loop), *executors.unfinished.copy()}
    threads = [each for each in threading.enumerate() if not each.name.startswith("pumphouse-")]
    if len(threads) > 1:  # One is the main thread.
        frames = sys._current_frames()  # noqa: SLF001
        for thread in threads:
            frame = frames.get(thread.ident or 0)
            is_idle = frame and frame.f_globals.get("__name__") == "concurrent.futures.thread"
            if not (is_idle or thread is threading.main_thread()):
                work.add(thread)
    return work


def _resident_bytes() -> int:
    if sys.platform == "linux":  # Its peak would count the worker's memory from before the exec.
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class _LogForwarder(QueueHandler):
    """Sends log records to the worker, which writes them in its format and with the job's trace."""

    def __init__(self, channel: ChildChannel) -> None:
        logging.Handler.__init__(self)
        self._channel = channel
        self._pid = os.getpid()

    def enqueue(self, record: logging.LogRecord) -> None:
        if os.getpid() != self._pid:
            # A process that the handler forked shares the socket, and could corrupt a message.
            return print(record.msg, file=sys.stderr)
        for name, value in vars(record).items():
            # A value given as `extra` may be impossible to pickle, so it crosses as text.
            if type(value) not in (str, int, float, bool, NoneType):
                setattr(record, name, str(value))
        self._channel.send(logging.makeLogRecord(vars(record)))


class _Attempt(NamedTuple):
    run: Run
    steps: Coroutine[Any, Any, None]
    context: Context


class _ChildHost:
    """The `Host` of the child's runner, which takes its jobs from the worker and not a store."""

    concurrency = 1
    is_claiming = has_free_slot = False

    def __init__(
        self, setup: Setup, channel: ChildChannel, stopper: ChildChannel, main_thread: MainThread
    ) -> None:
        self.store = open_store(setup.location)
        self.name = setup.worker_name
        self._limits = setup.limits
        self._channel = channel
        self._stopper = stopper
        self._main_thread = main_thread
        self._loop = main_thread.loop
        self._jobs = 0
        self._work: set[object] = set()
        self._run: Run | None = None
        self._has_new_progress = threading.Event()

    def on_batched(self, run: Run) -> None: ...

    def hold(self, reason: str) -> None: ...

    def resume(self, reason: str) -> None: ...

    def progress_changed(self) -> None:
        self._has_new_progress.set()

    def _forward_progress(self) -> None:
        while self._has_new_progress.wait():
            self._has_new_progress.clear()
            if (run := self._run) and run.progress is not None:
                self._channel.send(Progress(run.job.id, run.progress))
            time.sleep(_PROGRESS_INTERVAL_SECONDS)

    async def serve(self, app: App) -> None:
        main_thread = self._main_thread
        runner = PythonRunner(app, threads=main_thread, call_plain=main_thread.call_interruptibly)
        for work in (self._forward_progress, self._stop_when_told):
            threading.Thread(None, work, "pumphouse-child", daemon=True).start()
        with self.store:
            async with runner.serving(self):
                if runner.has_async_lifespan:
                    main_thread.keep_loop_running()
                self._runner, self._new_context = runner, context_copier()
                # A timer that is armed already is the app's, such as a profiler's.
                self._free_timers = [each for each in _TIMERS if not any(signal.getitimer(each))]
                self._channel.send(Ready())
                while attempt := await self._next_for_loop():
                    main_thread.keep_loop_running()  # The job may leave work on the loop.
                    run, steps, job_context = attempt
                    run.task = asyncio.Task(steps, context=job_context)
                    await asyncio.wait([run.task])

    async def _next_for_loop(self) -> _Attempt | None:
        readable = asyncio.Event()
        self._loop.add_reader(self._channel.descriptor, readable.set)
        await readable.wait()
        self._loop.remove_reader(self._channel.descriptor)
        if (attempt := self._receive()) and self._runner.needs_no_loop(attempt.run.job.kind):
            attempt = await self._main_thread.run(self._run_without_loop, attempt)
        return attempt

    def _run_without_loop(self, attempt: _Attempt | None) -> _Attempt | None:
        """Run plain jobs until one needs the loop, whose turns cost more than a short job does."""
        while attempt and self._runner.needs_no_loop(attempt.run.job.kind):
            try:
                attempt.context.run(attempt.steps.send, None)
            except StopIteration:
                attempt = self._receive()
            else:  # The handler has returned a coroutine, so a task takes the remaining steps.
                break
        return attempt

    def _receive(self) -> _Attempt | None:
        if type(start := self._channel.receive()) is not tuple:
            return None  # The worker has sent Exit, or has gone.
        run = self._run = run_of(start)
        return _Attempt(run, self._execute(run, *start[-2:]), self._new_context())

    def _stop_when_told(self) -> None:
        """This has a thread of its own, because the handler may be blocking the loop."""
        if stop := self._stopper.receive():
            while not (run := self._run):  # The message may have overtaken its job's Start.
                time.sleep(0.005)
            run.interrupted = stop.outcome
            self._main_thread.interrupt(run)

    async def _execute(self, run: Run, traceparent: str | None, tracestate: str | None) -> None:
        RUN.set(run)
        if traceparent:
            context.attach(trace_context.under(trace_context.parse(traceparent, tracestate)))
        reply: tuple[object, ...]
        # Unless the loop runs between jobs, nothing has started since the last one ended.
        is_stale = not self._jobs or self._main_thread.lends_loop
        work_before = _running_work(self._loop) if is_stale else self._work
        try:
            reply = await self._runner.run(run), run.was_stopped(None)
        except BaseException as error:
            ended = error if isinstance(error, Ended) else Ended()
            reply = Raised(
                (type(error).__module__, type(error).__qualname__),
                *(describe(error), outline(error), ended.verdict, ended.delay),
                run.was_stopped(error),
            )
        self._run = None
        for timer in self._free_timers:  # An alarm that is left armed would kill the next job.
            signal.setitimer(timer, 0)
        self._work = _running_work(self._loop)
        if self._work - work_before:
            self._channel.send(LeftWork())
        if run.progress is not None:
            self._channel.send(Progress(run.job.id, run.progress))
        # The worker may kill this process at any time, which would lose buffered output.
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if self._is_spent():
            self._channel.send(Spent())
        self._channel.send(reply)

    def _is_spent(self) -> bool:
        self._jobs += 1
        if self._limits.memory and (used := _resident_bytes()) > self._limits.memory:
            log.info("A child process uses %d MiB, over its limit, and is replaced.", used >> 20)
            return True
        return self._jobs == self._limits.jobs
