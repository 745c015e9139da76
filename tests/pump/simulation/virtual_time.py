"""Processes, event loops and threads that share one real thread and a virtual clock.

Every callback, timer and thread switch is an event in one queue, so a run is deterministic.
"""

import asyncio
import heapq
import itertools
import math
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from greenlet import getcurrent, greenlet

from pumphouse.model.attempts import Run
from pumphouse.pump import heartbeat, reporter
from pumphouse.util.threads import DaemonThreadPool, resolve

EPOCH = 1_800_000_000  # The store's clock when a run begins.


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self.process = None  # The process that is running. None stands for the database server.
        self._events, self._order = [], itertools.count()

    def at(self, when, action, *arguments):
        heapq.heappush(self._events, (when, next(self._order), action, arguments))

    def step(self):
        self.now, _, action, arguments = heapq.heappop(self._events)
        action(*arguments)

    def run_ready(self):
        """Run what is due already, without moving the clock."""
        while self._events and self._events[0][0] <= self.now:
            self.step()

    @contextmanager
    def running(self, process):
        previous, self.process = self.process, process
        try:
            yield
        finally:
            self.process = previous

    def read_clock(self):
        return self.process.clock() if self.process else EPOCH + self.now

    @contextmanager
    def installed(self):
        """Give Pumphouse's modules this scheduler's clocks and threads."""
        clock = self.read_clock
        virtual_time = SimpleNamespace(
            monotonic=clock,
            monotonic_ns=lambda: round(clock() * 1e6) * 1000,
            time=clock,
            time_ns=lambda: round(clock() * 1e6) * 1000,
            sleep=lambda seconds: seconds and self.process.sleep(seconds),
        )
        virtual_threading = SimpleNamespace(
            Event=lambda: Event(self.process),
            Lock=lambda: Lock(self.process),
            Thread=lambda _, target, name, args=(), daemon=True: SimpleNamespace(
                start=lambda: self.process.start_thread(lambda: target(*args))
            ),
        )
        assert heartbeat.threading is reporter.threading is threading
        with ExitStack() as stack:
            for name, module in list(sys.modules.items()):
                if name.startswith("pumphouse.") and getattr(module, "time", None) is time:
                    stack.enter_context(patch.object(module, "time", virtual_time))
            for module in (heartbeat, reporter):
                stack.enter_context(patch.object(module, "threading", virtual_threading))
            stack.enter_context(
                patch.object(DaemonThreadPool, "run", lambda _, *call: self.process.call(*call))
            )
            # A set of runs is otherwise ordered by address, which differs from run to run.
            stack.enter_context(patch.object(Run, "__hash__", lambda run: run.job.id))
            yield


class Process:
    """An event loop and some threads, with a clock of their own that may be wrong."""

    def __init__(self, scheduler, clock_offset, clock_rate, on_unhandled):
        self.scheduler = scheduler
        self.loop = EventLoop(self, on_unhandled)
        self.frozen_until = 0.0  # It is infinite once the process has died.
        self.loop_blocked_until = 0.0  # The threads go on meanwhile.
        self.is_closed = False
        self._offset, self._rate = clock_offset, clock_rate
        self._threads = set()

    def clock(self):
        return self._offset + self._rate * self.scheduler.now

    def later(self, seconds, action, on_loop=False):
        when = self.scheduler.now + max(seconds, 0) / self._rate
        self.scheduler.at(when, self._run, action, on_loop)

    def _run(self, action, on_loop):
        scheduler = self.scheduler
        awake_at = max(self.frozen_until, self.loop_blocked_until if on_loop else 0)
        if awake_at <= scheduler.now:
            scheduler.process = self
            asyncio._set_running_loop(self.loop if on_loop else None)
            try:
                action()
            finally:
                scheduler.process = None
                asyncio._set_running_loop(None)
        elif awake_at < math.inf:
            scheduler.at(awake_at, self._run, action, on_loop)
        elif on_loop:
            self.loop.never_run.append(action)

    def start_thread(self, target):
        def run():
            target()
            self._threads.remove(thread)

        self._threads.add(thread := greenlet(run, self.loop.main_thread))
        self.later(0, thread.switch)

    def call(self, function, *arguments):
        """Stands in for `DaemonThreadPool.run`."""
        future = self.loop.create_future()

        def run():
            if future.cancelled():
                return
            try:
                ending = function(*arguments), None
            except Exception as error:
                ending = None, error
            self.loop.call_soon(resolve, future, *ending)

        self.start_thread(run)
        return future

    def sleep(self, seconds):
        """Block the calling thread."""
        self.later(seconds, getcurrent().switch)
        self.loop.main_thread.switch()

    def close(self):
        """End its tasks and threads, which would complain if they were garbage collected."""
        self.is_closed, self.frozen_until, self.loop_blocked_until = True, 0.0, 0.0
        for action in self.loop.never_run:
            self.later(0, action, on_loop=True)
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.scheduler.run_ready()
        self.frozen_until = math.inf
        with self.scheduler.running(self):
            for thread in list(self._threads):
                thread.throw()


class Event:
    """Stands in for `threading.Event`, for one waiting thread."""

    def __init__(self, process):
        self._process = process
        self._is_set = False
        self._wake = None

    def set(self):
        self._is_set = True
        if self._wake:
            self._process.later(0, self._wake)

    def is_set(self):
        return self._is_set

    def clear(self):
        self._is_set = False

    def wait(self, timeout):
        thread = getcurrent()

        def wake():
            if self._wake is wake:
                self._wake = None
                thread.switch()

        if not self._is_set:
            self._wake = wake
            self._process.later(timeout, wake)
            self._process.loop.main_thread.switch()
        return self._is_set


class Lock:
    """Stands in for `threading.Lock`."""

    def __init__(self, process):
        self._process = process
        self._is_held = False

    def __enter__(self):
        while self._is_held:
            self._process.sleep(0.01)
        self._is_held = True

    def __exit__(self, *exception):
        self._is_held = False


class EventLoop(asyncio.AbstractEventLoop):
    """Enough of an event loop for tasks, futures and timers."""

    def __init__(self, process, on_unhandled):
        self.main_thread = getcurrent()
        self.tasks = []  # In the order of their creation, which `asyncio.all_tasks` does not keep.
        self.never_run = []  # Callbacks that fell due after the process had died.
        self._process = process
        self._on_unhandled = on_unhandled

    def time(self):
        return self._process.clock()

    def call_later(self, delay, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        self._process.later(delay, lambda: handle.cancelled() or handle._run(), on_loop=True)
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self.time(), callback, *arguments, context=context)

    def call_soon(self, callback, *arguments, context=None):
        return self.call_later(0, callback, *arguments, context=context)

    call_soon_threadsafe = call_soon

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        self.tasks.append(asyncio.Task(coroutine, loop=self, **options))
        return self.tasks[-1]

    def call_exception_handler(self, context):
        if not self._process.is_closed:
            self._on_unhandled(context)

    # A PythonRunner hooks into these, for handlers that exit or call on threads. None here does.

    def get_task_factory(self):
        return None

    def set_task_factory(self, factory):
        pass

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False
