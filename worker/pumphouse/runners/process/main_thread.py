"""Runs a child's plain handlers on its main thread, where a signal can interrupt them."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from types import FrameType
from typing import Any

from pumphouse.job import JobTimeout
from pumphouse.model.attempts import Run, Verdict
from pumphouse.runners.failures import stop_error
from pumphouse.util.loop_thread import LoopThread

# Handlers are free to use SIGALRM, and on Linux both of the user's signals.
_SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGUSR2)
_CHECK_SECONDS = 0.01
# C code may start its wait again after each signal, so a stream of them would keep it there.
_RESEND_SECONDS = 0.5
# Unless it has timed out, a handler that watches `job.cancelled` has this long to leave by itself.
_NOTICE_SECONDS = 0.2

# Libraries tidy up after a Ctrl-C where they do not after other errors. psycopg, for one, cancels
# its query, and would otherwise leave the connection useless to the handler's `finally`.
_LIKE_CTRL_C: dict[type, type] = {
    base: type(base.__name__, (base, KeyboardInterrupt), {"__module__": base.__module__})
    for base in (JobTimeout, asyncio.CancelledError)
}


class MainThread(LoopThread):
    def __init__(
        self, loop: asyncio.AbstractEventLoop, on_exit: Callable[[BaseException], object]
    ) -> None:
        """`on_exit` is called when one of the loop's callbacks calls sys.exit."""
        super().__init__(loop)
        self._on_exit = on_exit
        self._lent: SimpleQueue[None] | None = None
        self._given_back: SimpleQueue[None] = SimpleQueue()
        self._is_in_call = self._is_in_handler = self._has_raised = self._is_wanted_back = False
        self._stopping: Run | None = None
        self._signal_at = 0.0
        signal.signal(_SIGNAL, self._on_signal)

    @property
    def lends_loop(self) -> bool:
        return self._lent is not None

    def keep_loop_running(self) -> None:
        """From now on, have another thread run the loop during each call."""
        if self._lent is None:
            lent = self._lent = SimpleQueue()
            threading.Thread(None, self._borrow, "pumphouse-loop", [lent], daemon=True).start()

    def _run_until_stopped(self) -> None:
        try:
            self.loop.run_forever()
        except (SystemExit, KeyboardInterrupt) as error:
            self._on_exit(error)

    def _outcome_of(self, call: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        self._is_in_call = True
        if self._lent:
            self._lent.put(None)
        outcome = super()._outcome_of(call)
        if self._lent:
            self.loop.call_soon_threadsafe(self._give_back)
            self._given_back.get()
        self._is_in_call = False
        return outcome

    def _borrow(self, lent: SimpleQueue[None]) -> None:
        while True:
            lent.get()
            while not self._is_wanted_back:
                self._run_until_stopped()
            self._is_wanted_back = False
            self._given_back.put(None)

    def _give_back(self) -> None:
        self._is_wanted_back = True
        self.loop.stop()

    def call_interruptibly(self, function: Callable[..., Any], *args: object) -> Any:
        """Only a handler is called this way, so its middleware can clean up undisturbed."""
        try:
            try:
                self._is_in_handler = True
                return function(*args)
            finally:
                self._is_in_handler = False
        except KeyboardInterrupt as error:
            if self._stopping and type(error) in _LIKE_CTRL_C.values():
                raise stop_error(self._stopping).with_traceback(error.__traceback__) from None
            raise

    def interrupt(self, run: Run) -> None:
        """Stop an interrupted run, wherever it has got to. This takes over the calling thread."""
        assert run.interrupted
        self._stopping, has_cancelled = run, False
        notice = 0 if run.interrupted.verdict is Verdict.TIMEOUT else _NOTICE_SECONDS
        self._signal_at = time.monotonic() + notice
        while not self._has_raised:
            if self._is_in_handler and time.monotonic() >= self._signal_at:
                self._signal_at = time.monotonic() + _RESEND_SECONDS
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            elif run.task and not (self._is_in_call or has_cancelled):
                has_cancelled = True
                self.loop.call_soon_threadsafe(_cancel, run)
            time.sleep(_CHECK_SECONDS)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        run = self._stopping
        if run and self._is_in_handler and not (self._has_raised or _is_logging(frame)):
            self._has_raised = run.saw_cancelled = True
            error = stop_error(run)
            raise _LIKE_CTRL_C[type(error)](*error.args)
        self._signal_at = 0  # This was the wrong moment, so try again soon.


def _cancel(run: Run) -> None:
    if run.task and not run.saw_cancelled:  # If it has seen, its middleware may be cleaning up.
        run.task.cancel()


def _is_logging(frame: FrameType | None) -> bool:
    """`logging` would swallow the error, and might leave half of a record on the channel."""
    while frame and frame.f_globals.get("__name__") != "logging":
        frame = frame.f_back
    return frame is not None
