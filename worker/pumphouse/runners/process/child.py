"""One child process, as its worker sees it.

A child is a new interpreter, because a fork would inherit locks that other threads hold. It leads
a process group, so that killing it also kills whatever its handler started.
"""

import asyncio
import contextvars
import io
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from pumphouse.model.attempts import Run
from pumphouse.runners.base import Host
from pumphouse.runners.process.channel import WorkerChannel, encode
from pumphouse.runners.process.messages import (
    Exit,
    LeftWork,
    Progress,
    Raised,
    Ready,
    Returned,
    Setup,
    Spent,
    StartupFailed,
    Stop,
    start_of,
)
from pumphouse.util.threads import wait_until

_EXIT_SECONDS = 1.0  # Once an interrupted handler has ended, its child has this long to exit.
_LAST_MESSAGES_SECONDS = 0.1

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:];"
    " from pumphouse.runners.process.child_main import main; main()"
)


class Child:
    def __init__(self, host: Host, inherited: Sequence[int]) -> None:
        """Start the process, which also inherits these descriptors. It waits for `serve`."""
        self.idle_since = 0.0
        self.has_leftovers = False  # This is set if an earlier job left threads or tasks running.
        self.is_spent = False  # It has reached a limit, or has ended.
        # The result is None if the child dies as it starts.
        self.started: asyncio.Future[Ready | StartupFailed | None]
        self.started = asyncio.get_running_loop().create_future()
        self._replied: asyncio.Future[Any] = self.started
        self._reply: Any = None  # This outlasts a cancellation of `_replied`.
        self._host = host
        self._channel = WorkerChannel(self._on_message)
        self._run: Run | None = None
        self._job_context = contextvars.Context()
        self._socket, child_socket = socket.socketpair()
        self._stopper, child_stopper = socket.socketpair()
        # Nothing is written to the lifeline. The child sees it close, however this process ends.
        child_lifeline, self._lifeline = map(io.FileIO, os.pipe(), "rw")
        with child_socket, child_stopper, child_lifeline, ExitStack() as on_error:
            on_error.callback(self._socket.close)
            on_error.callback(self._stopper.close)
            on_error.callback(self._lifeline.close)
            own = [each.fileno() for each in (child_socket, child_stopper, child_lifeline)]
            self._process = _launch(own, inherited)
            on_error.pop_all()

    async def serve(self, setup: Setup) -> None:
        """Handle the child's messages for as long as it lives. Cancelling this kills it."""
        try:
            await self._channel.open(self._socket)
            with ExitStack() as stack:
                stack.callback(self._channel.close)
                stack.callback(asyncio.create_task(self._close_channel_on_exit()).cancel)
                self._channel.send(setup)
                await self._channel.closed
        finally:
            await self._kill_and_wait()
            if not self._replied.done():
                self._replied.set_result(None)

    async def run(self, run: Run) -> Returned | Raised | None:
        """Return None if the child died or was killed. When cancelled, end only once it has."""
        self._run, self._job_context, self._reply = run, contextvars.copy_context(), None
        replied: asyncio.Future[Returned | Raised | None]
        replied = self._replied = asyncio.get_running_loop().create_future()
        self._channel.send(start_of(run))
        try:
            return await replied
        except asyncio.CancelledError:
            try:
                await self._stop(run)
            finally:
                # Even if the handler has stopped, processes that it started may still be running.
                await self._kill_and_wait()
            reply: Returned | Raised | None = self._reply
            if not run.interrupted or (reply and reply.was_stopped):
                raise
            if reply and (task := asyncio.current_task()):
                task.uncancel()
            return reply
        finally:
            self._run, self._job_context = None, contextvars.Context()

    async def _stop(self, run: Run) -> None:
        if not run.interrupted:  # The event loop is closing.
            return

        def is_over() -> bool:
            return self._lifeline.closed or time.monotonic() >= run.kill_at

        with suppress(OSError):
            self._stopper.send(encode(Stop(run.interrupted)))
        await wait_until(lambda: self._reply is not None or is_over(), run.grace)
        if self._reply is not None:
            # The lifespan and the exit handlers may have something to send, such as this error.
            self.ask_to_exit()
            await wait_until(is_over, _EXIT_SECONDS)

    @property
    def is_alive(self) -> bool:
        return not self._lifeline.closed and self._process.poll() is None

    def ask_to_exit(self) -> None:
        self._channel.send(Exit())

    def kill(self) -> None:
        # Once the child has been reaped, its id may belong to another process.
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def describe_exit(self) -> str:
        if (code := self._process.returncode) >= 0:
            return f"exited with status {code}"
        hint = ", perhaps for want of memory" if code == -signal.SIGKILL else ""
        return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"

    def _on_message(self, message: object) -> None:
        if type(message) is tuple:
            message = Returned(*message)
        if isinstance(message, logging.LogRecord):
            if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                self._job_context.run(logger.handle, message)
        elif isinstance(message, Progress):
            if self._run and self._run.job.id == message.job_id:
                self._run.progress = message.text
                self._host.progress_changed()
        elif isinstance(message, LeftWork):
            self.has_leftovers = True
        elif isinstance(message, Spent):
            self.is_spent = True
        else:
            self._reply = message
            if not self._replied.done():
                self._replied.set_result(message)

    async def _close_channel_on_exit(self) -> None:
        """The socket stays open after the child's exit if a process that it forked still has it."""
        while self._process.poll() is None:
            await asyncio.sleep(1)
        self._lifeline.close()
        await asyncio.sleep(_LAST_MESSAGES_SECONDS)
        self._channel.close()

    async def _kill_and_wait(self) -> None:
        self.kill()
        self.is_spent = True
        self._lifeline.close()
        self._stopper.close()
        while self._process.poll() is None:
            await asyncio.sleep(0.002)


def _launch(own: Sequence[int], inherited: Sequence[int]) -> subprocess.Popen[bytes]:
    # multiprocessing.Process cannot do this. It refuses to start from a daemonic process, makes the
    # app's own set_start_method raise, runs the main script again even if that only imports the
    # handlers, and does not run a package's __main__.py that defines them.
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, *map(str, own), *map(str, sys.path)],
        stdin=subprocess.DEVNULL,
        pass_fds=(*own, *inherited),
        start_new_session=True,
    )
