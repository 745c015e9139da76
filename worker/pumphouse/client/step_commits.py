"""Group commit for steps: those that end while others are committing share the next commit."""

import asyncio
from collections import deque
from contextlib import suppress
from contextvars import Context
from typing import NamedTuple

from pumphouse.engine import steps
from pumphouse.errors import PumphouseError
from pumphouse.model.jobs import WakeSource
from pumphouse.model.step_records import NewStep
from pumphouse.stores import Store
from pumphouse.telemetry.current_job import RUN

_MOST_STEPS, _MOST_BYTES_EACH = 1_000, 16 * 1024
# While jobs stream into a worker that has slots to spare, a short wait between commits costs it no
# throughput, and saves most of them. A few jobs, or a full pool, never wait.
_LINGER, _FEWEST_JOBS_TO_LINGER = 0.004, 3


class _Caller(NamedTuple):
    step: NewStep
    recorded: asyncio.Future[bool]
    found_free_slot: bool  # A hint started its job, and not another job's end.


class StepCommits:
    def __init__(self, store: Store) -> None:
        self._store = store
        # A plain handler may run an event loop of its own.
        self._waiting: dict[asyncio.AbstractEventLoop, deque[_Caller]] = {}
        self._writers: set[asyncio.Task[None]] = set()

    async def record(self, step: NewStep) -> bool:
        """True once the step is durable. If False, it is for `steps.record` to try, or say why."""
        if len(step.result) > _MOST_BYTES_EACH:
            return not await steps.record_many_async(self._store, [step])
        loop, run = asyncio.get_running_loop(), RUN.get()
        if loop not in self._waiting:
            self._waiting[loop] = deque()
            # The task is made directly, since it is no part of the job that happens to start it.
            self._writers.add(asyncio.Task(self._write(loop), context=Context()))
        is_hinted = run is not None and run.lease.wake_source is WakeSource.HINT
        self._waiting[loop].append(caller := _Caller(step, loop.create_future(), is_hinted))
        return await caller.recorded

    async def _write(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting, jobs = self._waiting[loop], set[int]()
        batch: list[_Caller] = []
        try:
            while batch := [waiting.popleft() for _ in range(min(len(waiting), _MOST_STEPS))]:
                failed = set(range(len(batch)))
                with suppress(PumphouseError):
                    new = [each.step for each in batch]
                    failed = set(await steps.record_many_async(self._store, new))
                for position, each in enumerate(batch):
                    if not each.recorded.done():
                        each.recorded.set_result(position not in failed)
                is_streaming = any(e.found_free_slot and e.step.job_id not in jobs for e in batch)
                jobs = {each.step.job_id for each in batch}
                # Even with no linger, the jobs that have just gone on can add their next steps.
                lingers = is_streaming and len(jobs) >= _FEWEST_JOBS_TO_LINGER
                await asyncio.sleep(_LINGER if lingers else 0)
        finally:
            del self._waiting[loop]
            self._writers.discard(asyncio.current_task())
            for each in (*batch, *waiting):
                if not each.recorded.done():
                    each.recorded.set_result(False)
