"""How a long-running command handles signals, restarts itself, and exits within a time limit."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_FLUSH_SECONDS = 3.0
_LAST_ACT_SECONDS = 2.0


class SignalHandler:
    """Counts SIGTERM and SIGINT, and calls `on_signal`, which at first just ends the process."""

    def __init__(self) -> None:
        self.count = 0
        self.restart_wanted = False
        self.on_signal: Callable[[], object] = lambda: self._exit_or_restart(0)
        self.flush: Callable[[], object] = lambda: None
        # This is called last of all, after the exit handlers and the flush of output.
        self.last_act: Callable[[], object] = lambda: None
        self._leaving = threading.RLock()
        # A restart uses these. They are saved now, since the application may change them.
        self._directory, self._environment = os.getcwd(), dict(os.environ)
        self._pid = os.getpid()
        self.reclaim_signals()
        _mask(block=False)

    def _receive(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:  # A process that a job forked dies of the signal as usual.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self.count += 1
        self.on_signal()

    def reclaim_signals(self) -> None:
        """Install our handlers, in place of any that the application's imports have installed."""
        for number in _SIGNALS:
            signal.signal(number, self._receive)

    def after(self, seconds: float, action: Callable[[], object]) -> threading.Timer:
        timer = threading.Timer(seconds, action)
        timer.daemon = True
        timer.start()
        return timer

    def end(self, status: int = 0) -> NoReturn:
        """Exit or restart, from any thread, without waiting for other threads or for tasks."""
        self.on_signal = lambda: None
        self.after(_FLUSH_SECONDS, lambda: self._leave(status))
        try:
            self.flush()
            atexit._run_exitfuncs()
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
        finally:
            self._leave(status)

    def _leave(self, status: int) -> NoReturn:
        self.after(_LAST_ACT_SECONDS, lambda: self._exit_or_restart(status))
        with self._leaving:
            try:
                self.last_act()
            finally:
                self._exit_or_restart(status)

    def _exit_or_restart(self, status: int) -> NoReturn:
        if self.restart_wanted:
            _mask(block=True)  # A signal stays pending until the new program can handle it.
            if not self.count:
                with suppress(OSError):
                    os.chdir(self._directory)
                    os.execve(sys.executable, sys.orig_argv, self._environment)
                status = 1
        os._exit(status)


def run_loop(
    main: Coroutine[Any, Any, None], on_exit: Callable[[BaseException], object] | None = None
) -> None:
    """Unlike asyncio.run, this does not wait for the tasks and threads that are left over.

    With `on_exit`, a sys.exit() in a callback or another task calls that, and the loop goes on.
    """
    import asyncio  # It is slow to import, and the signal handlers must come first.

    from pumphouse.util.threads import run_past_exits

    try:
        import uvloop
    except ImportError:
        loop = asyncio.new_event_loop()
    else:
        loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    if on_exit:
        run_past_exits(loop, main, on_exit)
    else:
        loop.run_until_complete(main)


def _mask(block: bool) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if block else signal.SIG_UNBLOCK, _SIGNALS)
