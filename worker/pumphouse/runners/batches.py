"""Gathers the running jobs of a batch handler's kind, and calls the handler once for them all.

To its pump and its middleware each job is an ordinary one, whose handler waits for its batch.
"""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any

from msgspec import structs

from pumphouse.app import Batching
from pumphouse.job import Job
from pumphouse.model.attempts import Run
from pumphouse.runners import containment
from pumphouse.runners.base import Host
from pumphouse.runners.failures import disarmed, failure
from pumphouse.telemetry.current_job import RUN
from pumphouse.util.threads import BlockingCall

_CHECK_SECONDS = 0.02  # A batch that is gathering asks this often whether more jobs can come.


class _Batch(BlockingCall):
    """To a job that is told to stop, its batch is like a call on a thread: it has to wait."""

    def __init__(self, start_by: float) -> None:
        self.start_by = start_by
        self.members: dict[Run, tuple[Job[Any], asyncio.Future[None]]] = {}
        self.results: dict[Run, Any] = {}
        self.tracebacks: dict[int, TracebackType | None] = {}
        self.run: Run | None = None  # This stands for the whole batch, once it has started.

    @property
    def is_running(self) -> bool:  # type: ignore[override]
        calls = self.run.abandoned_calls if self.run else ()
        return bool(self.run and self.run.task) or any(call.is_running for call in calls)


class Batcher:
    def __init__(
        self,
        call: Callable[[Any], Awaitable[Any]],
        is_plain: bool,
        batching: Batching,
        host: Host,
        new_context: Callable[[], contextvars.Context],
    ) -> None:
        self.on_the_way: set[Run] = set()  # These runs have started, and have not joined a batch.
        self._call = call
        self._is_plain = is_plain
        self._batching = batching
        self._host = host
        self._new_context = new_context
        self._loop = asyncio.get_running_loop()
        self._gathering: _Batch | None = None
        self._running = 0
        self._next_check: asyncio.Handle | None = None
        self._checks_soon = False

    async def join(self, job: Job[Any]) -> Any:
        run, now = RUN.get(), time.monotonic()
        assert run
        self.on_the_way.discard(run)
        batch = self._gathering = self._gathering or _Batch(now + self._batching.max_wait)
        batch.start_by = min(batch.start_by, run.start_by - _CHECK_SECONDS)  # It may expire then.
        batch.members[run] = job, (ended := self._loop.create_future())
        self._host.on_batched(run)
        run.timed_from = batch.start_by  # The wait for a batch does not count towards a timeout.
        if len(batch.members) == self._batching.max_size:
            self._start(batch)
        else:
            self._check_soon()
        try:
            await ended
        except asyncio.CancelledError:
            if batch.run is None:
                del batch.members[run]
                raise
            await self._wait_when_stopped(batch, run)
            # As on any thread, work that has not heard of the interruption keeps its outcome.
            if not (self._is_plain and run.interrupted and run in batch.results):
                raise
            if task := asyncio.current_task():
                task.uncancel()
        if run not in batch.results:  # The batch's task was cancelled before it could answer.
            raise asyncio.CancelledError
        if isinstance(result := batch.results[run], BaseException):
            # Jobs may share an error, whose traceback would grow each time that it was raised.
            traceback = batch.tracebacks.setdefault(id(result), result.__traceback__)
            raise result.with_traceback(traceback)
        return result

    async def _wait_when_stopped(self, batch: _Batch, run: Run) -> None:
        """The handler is stopped only once none of its jobs needs it."""
        assert batch.run
        run.awaits_batch = True
        if all(each.awaits_batch for each in batch.members) and batch.run.task:
            for each in batch.members:
                each.awaits_batch = False
            batch.run.interrupted = run.interrupted
            batch.run.task.cancel()
        containment.abandon(run, batch)
        await containment.wait_for_abandoned_calls(run)

    def _check_soon(self) -> None:
        """The check comes after the other jobs of the same claim have had their turn to join."""
        if not self._checks_soon:
            self._checks_soon = True
            if self._next_check:
                self._next_check.cancel()
            self._next_check = self._loop.call_soon(self._check)

    def _check(self) -> None:
        self._checks_soon = False
        if (batch := self._gathering) is None or not batch.members:
            self._gathering = None
        elif (left := batch.start_by - time.monotonic()) > 0 and self._can_grow(batch):
            self._next_check = self._loop.call_later(min(left, _CHECK_SECONDS), self._check)
        else:
            self._start(batch)

    def _can_grow(self, batch: _Batch) -> bool:
        if self.on_the_way:
            return True
        # A batch that is running will free its jobs' slots, and their places under a limit.
        lease = next(reversed(batch.members)).lease
        is_near_limit = lease.capped and not lease.far_below_limit
        has_room = self._host.has_free_slot and not is_near_limit
        return self._host.is_claiming and (has_room or self._running > 0)

    def _start(self, batch: _Batch) -> None:
        self._gathering, now = None, time.monotonic()
        self._running += 1
        for run in batch.members:
            run.timed_from = now
        # The batch belongs to no one job's trace or context, but its log needs a job to name.
        first = next(iter(batch.members))
        batch.run = Run(structs.replace(first.job, flags=0), first.lease)
        (context := self._new_context()).run(RUN.set, batch.run)
        batch.run.task = asyncio.Task(self._execute(batch, batch.run), context=context)
        batch.run.task.add_done_callback(lambda _: self._on_ended(batch))

    async def _execute(self, batch: _Batch, run: Run) -> None:
        jobs = [job for job, _ in batch.members.values()]
        try:
            results = _one_for_each(await self._call(jobs), len(batch.members))
        except asyncio.CancelledError as error:
            if run.interrupted:
                return await containment.wait_for_abandoned_calls(run)
            results = [error] * len(batch.members)
        except BaseException as error:
            if self._loop.is_closed() or containment.may_be_ctrl_c(error):
                raise
            is_ordinary = isinstance(error, Exception)
            results = [error if is_ordinary else disarmed(error)] * len(batch.members)
        batch.results = dict(zip(batch.members, results, strict=True))

    def _on_ended(self, batch: _Batch) -> None:
        assert batch.run
        batch.run.task = None
        self._running -= 1
        for _, ended in batch.members.values():
            if not ended.done():
                ended.set_result(None)


def _one_for_each(returned: object, count: int) -> list[Any]:
    if returned is None:
        return [None] * count
    if isinstance(returned, list) and len(returned) == count:
        return returned
    what = f"a list of {len(returned)}" if isinstance(returned, list) else type(returned).__name__
    # The jobs fail for good, because a retry would only repeat work that is done.
    raise failure(
        f"The batch handler was given {count} jobs and returned {what}: return nothing, or a list"
        " with a result or an exception for each job, in order",
        ".",
    )
