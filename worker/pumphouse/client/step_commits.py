"""Group commit for steps: those that end while others are committing share the next commit."""

import asyncio
from collections import deque
from contextlib import suppress
from contextvars import Context

from pumphouse.engine import steps
from pumphouse.errors import PumphouseError
from pumphouse.model.step_records import NewStep
from pumphouse.stores import Store

_MOST_STEPS, _MOST_BYTES_EACH = 1_000, 16 * 1024

_Waiting = deque[tuple[NewStep, asyncio.Future[bool]]]


class StepCommits:
    def __init__(self, store: Store) -> None:
        self._store = store
        # A plain handler may run an event loop of its own.
        self._waiting: dict[asyncio.AbstractEventLoop, _Waiting] = {}
        self._writers: set[asyncio.Task[None]] = set()

    async def record(self, step: NewStep) -> bool:
        """True once the step is durable. If False, it is for `steps.record` to try, or say why."""
        if len(step.result) > _MOST_BYTES_EACH:
            return not await steps.record_many_async(self._store, [step])
        loop = asyncio.get_running_loop()
        if (waiting := self._waiting.get(loop)) is None:
            waiting = self._waiting[loop] = deque()
            # The task is made directly, since it is no part of the job that happens to start it.
            self._writers.add(asyncio.Task(self._write(loop, waiting), context=Context()))
        recorded: asyncio.Future[bool] = loop.create_future()
        waiting.append((step, recorded))
        return await recorded

    async def _write(self, loop: asyncio.AbstractEventLoop, waiting: _Waiting) -> None:
        batch: list[tuple[NewStep, asyncio.Future[bool]]] = []
        try:
            while batch := [waiting.popleft() for _ in range(min(len(waiting), _MOST_STEPS))]:
                with suppress(PumphouseError):
                    passed_over = await steps.record_many_async(self._store, [s for s, _ in batch])
                    for position, (_, recorded) in enumerate(batch):
                        if not recorded.done():
                            recorded.set_result(position not in passed_over)
                _give_up(batch)
                await asyncio.sleep(0)  # The jobs that have just gone on may have their next steps.
        finally:
            del self._waiting[loop]
            self._writers.discard(asyncio.current_task())
            _give_up([*batch, *waiting])


def _give_up(batch: list[tuple[NewStep, asyncio.Future[bool]]]) -> None:
    for _, recorded in batch:
        if not recorded.done():
            recorded.set_result(False)
