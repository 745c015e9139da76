"""The pool of child processes that run `process=True` handlers, one job at a time each."""

import asyncio
import contextvars
import logging
import os
import time
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Self

from pumphouse.app import App
from pumphouse.errors import ConfigurationError
from pumphouse.model.attempts import Run, Verdict
from pumphouse.runners.base import Host, Start
from pumphouse.runners.failures import Expired, ProcessEnded
from pumphouse.runners.process.app_import import origin_of
from pumphouse.runners.process.child import Child
from pumphouse.runners.process.logins import LoginServer
from pumphouse.runners.process.messages import ChildLimits, Returned, Setup, StartupFailed
from pumphouse.telemetry import setup

_EXIT_SECONDS = 2.0  # An idle child has this long to leave its lifespan before it is killed.
_IDLE_SECONDS = 60.0
_UNTIMED_WAIT_SECONDS = 300.0  # A longer wait for a child counts towards a timeout.
# Children start a few at a time, because the first ones often finish a burst of short jobs.
_MAX_STARTING = min(os.cpu_count() or 1, 4)


class ProcessPool:
    """Keeps one child ready, and starts more while jobs wait for one."""

    def __init__(self, app: App, host: Host, limits: ChildLimits) -> None:
        if os.name != "posix":
            raise ConfigurationError("process=True needs Linux or macOS: remove it, or use WSL.")
        origin, logins = origin_of(app), host.store.logins
        self._login_server = LoginServer(logins) if logins.source else None
        login = self._login_server.source if self._login_server else None
        self._inherited = [login.descriptor] if login else []
        self._setup = Setup(
            app=origin,
            location=replace(host.store.location, login=login),
            worker_name=host.name,
            log_level=logging.getLogger().getEffectiveLevel(),
            start_tracing=setup.for_children() if setup.is_wanted() else None,
            limits=limits,
        )
        self._host = host
        self._handlers = app.handlers
        self._spared: deque[int] = deque(maxlen=1000)  # These jobs have had their one free restart.
        self._children: dict[Child, asyncio.Task[None]] = {}  # Each task runs `Child.serve`.
        self._idle: deque[Child] = deque()  # The child that has been idle longest is first.
        self._waiters: deque[asyncio.Future[Child]] = deque()
        self._starting = 0
        self._closed = False

    async def __aenter__(self) -> Self:
        """Wait for the first child, so that an app that it cannot import stops the worker now."""
        self._stop_idle_children()
        try:
            self._release(await self._acquire())
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, ProcessEnded):
                raise ConfigurationError(str(error).partition("\n")[0]) from None
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._closed = True
        self._idle_timer.cancel()
        try:
            await self._stop_children()
        finally:
            if self._login_server:
                self._login_server.close()

    async def _stop_children(self) -> None:
        for child in self._children:
            if child in self._idle or child.is_spent:
                child.ask_to_exit()
            else:
                child.kill()
        if tasks := list(self._children.values()):
            try:
                await asyncio.wait(tasks, timeout=_EXIT_SECONDS)
            finally:
                for child in self._children:
                    child.kill()
            await asyncio.wait(tasks)

    async def reserve(self, run: Run) -> Start:
        """The gate of a `process=True` kind. What it returns must be called."""
        handler = self._handlers[run.job.kind]
        max_attempts = run.job.max_attempts or handler.policy.max_attempts
        can_be_spared = max_attempts > 1 and run.job.id not in self._spared
        run.timed_from = time.monotonic() + _UNTIMED_WAIT_SECONDS
        try:
            while (child := await self._acquire(run)).has_leftovers and not can_be_spared:
                _retire(child)
        except ProcessEnded as error:
            return partial(_fail, error)
        if time.monotonic() >= run.start_by:
            self._release(child)
            raise Expired
        run.timed_from, run.grace = time.monotonic(), handler.grace
        return partial(self._run_in, child)

    async def _run_in(self, child: Child, run: Run) -> bytes | None:
        try:
            reply = await child.run(run)
        finally:
            if not child.is_spent:
                self._release(child)
            else:
                _retire(child)
                if not self._idle and not self._starting:
                    self._start_child()
        if isinstance(reply, Returned):
            return reply.result
        if reply is not None:
            raise reply.as_error()
        error = ProcessEnded(f"The handler's process {child.describe_exit()}.")
        if child.has_leftovers and not run.interrupted:
            # The death may be an earlier job's fault. A start in a clean child will tell.
            error.verdict = Verdict.HANDED_BACK
            self._spared.append(run.job.id)
        raise error

    async def _acquire(self, run: Run | None = None) -> Child:
        while self._idle:
            if (child := self._idle.pop()).is_alive:
                return child
        if run:
            run.was_gated = True
        waiter: asyncio.Future[Child] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._grow()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            elif not waiter.cancelled() and not waiter.exception():
                self._release(waiter.result())
            raise

    def _release(self, child: Child) -> None:
        if waiter := self._next_waiter():
            waiter.set_result(child)
        else:
            child.idle_since = time.monotonic()
            self._idle.append(child)

    def _next_waiter(self) -> asyncio.Future[Child] | None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                return waiter
        return None

    def _grow(self) -> None:
        while not self._closed and self._starting < min(len(self._waiters), _MAX_STARTING):
            self._start_child()

    def _start_child(self) -> None:
        if self._closed:
            return
        try:
            child = Child(self._host, self._inherited)
        except OSError as error:
            return self._fail_next_waiter(f"{error.strerror}.")
        self._starting += 1
        # These get empty contexts, or they would keep the trace of the job that started the child.
        child.started.add_done_callback(
            lambda _: self._on_started(child), context=contextvars.Context()
        )
        task = asyncio.create_task(child.serve(self._setup), context=contextvars.Context())
        task.add_done_callback(lambda _: self._children.pop(child))
        self._children[child] = task

    def _on_started(self, child: Child) -> None:
        self._starting -= 1
        match child.started.result():
            case None:
                self._fail_next_waiter(f"It {child.describe_exit()}.")
            case StartupFailed(reason):
                self._fail_next_waiter(reason)
            case _:
                self._release(child)
        self._grow()

    def _fail_next_waiter(self, reason: str) -> None:
        if waiter := self._next_waiter():
            waiter.set_exception(ProcessEnded(f"A process=True handler cannot start. {reason}"))

    def _stop_idle_children(self) -> None:
        loop, idle = asyncio.get_running_loop(), self._idle
        self._idle_timer = loop.call_later(_IDLE_SECONDS / 4, self._stop_idle_children)
        while len(idle) > 1 and time.monotonic() - idle[0].idle_since > _IDLE_SECONDS:
            _retire(idle.popleft())


async def _fail(error: ProcessEnded, run: Run) -> None:
    raise error


def _retire(child: Child) -> None:
    child.ask_to_exit()
    asyncio.get_running_loop().call_later(_EXIT_SECONDS, child.kill)
