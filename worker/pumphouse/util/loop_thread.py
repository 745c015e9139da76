"""Runs blocking calls on an event loop's own thread, while the loop is stopped."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from pumphouse.util.threads import resolve


class LoopThread:
    """A call may use `asyncio.run`, and whatever is tied to this thread, such as a connection."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._calls: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()

    def run(self, function: Callable[..., Any], /, *args: object) -> asyncio.Future[Any]:
        call = partial(contextvars.copy_context().run, function, *args)
        self._calls.append((call, future := self.loop.create_future()))
        self.loop.stop()
        return future

    def close(self) -> None: ...

    def run_loop(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        task = self.loop.create_task(coroutine)
        task.add_done_callback(lambda _: self.loop.stop())
        while not task.done():
            self._run_until_stopped()
            while self._calls:
                call, future = self._calls.popleft()
                resolve(future, *self._outcome_of(call))
        self.loop.call_soon(self.loop.stop)  # This uses up the task's own stop, if it is queued.
        self._run_until_stopped()
        return task.result()

    def _run_until_stopped(self) -> None:
        self.loop.run_forever()

    def _outcome_of(self, call: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        try:
            return call(), None
        except BaseException as error:
            return None, error
