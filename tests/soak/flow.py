"""A job that uses every sort of step, and tells a StepLedger. The simulation runs it too."""

import asyncio
from contextlib import suppress

from pumphouse import JobNotFound, NewJob
from tests.soak.step_ledger import Event

_CHILDREN = 3
_CLOCK_SLACK = 0.02  # The store's clock times a sleep, and may drift from the ledger's.


class Flow:
    def __init__(self, note, clock, shared=lambda moment: moment):
        """`shared` turns a worker's time.monotonic into the time on `clock`, which all share."""
        self._note, self._clock, self._shared = note, clock, shared

    async def run(self, job):
        serial, work_seconds, sleep_seconds, signal_delay, fails_once = job.args
        # The delay makes the signal land before the wait, during the suspension, or after it.
        await job.step_async("ask", self._ask, job, serial, signal_delay)
        await asyncio.gather(*(self._step(job, serial, n, work_seconds) for n in (0, 1)))
        if fails_once and job.attempt == 1:
            raise RuntimeError("The first attempt of this job always fails.")
        before = await job.step_async("note the time", self._now)
        await job.sleep_async("nap", sleep_seconds)
        self._note(serial, Event.WOKE, 0, self._clock() - before - sleep_seconds + _CLOCK_SLACK)
        self._note(serial, Event.HEARD, 0, await job.wait_for_signal_async("go"))
        children = [NewJob("flow.child", [serial, n], queue=job.queue) for n in range(_CHILDREN)]
        for place, child in enumerate(await job.run_children_async("children", children)):
            self._note(serial, Event.CHILD_ENDED, place, child.id)
        await self._step(job, serial, 2, 0)

    async def _now(self) -> float:
        return self._clock()

    async def _ask(self, job, serial, delay) -> None:
        await job.async_client.enqueue(
            "flow.signal", [serial, job.id], queue=job.queue, delay=delay
        )

    async def _step(self, job, serial, number, seconds):
        lease = job._run.lease

        async def work() -> float:
            self._note(serial, Event.CALLED, number, self._shared(lease.claimed_at))
            await asyncio.sleep(seconds)
            return self._shared(lease.answered_at)

        self._note(serial, Event.RETURNED, number, await job.step_async(f"work {number}", work))

    async def send_signal(self, job):
        serial, job_id = job.args
        with suppress(JobNotFound):  # A repeat may come after its job has been pruned.
            for value in (self._clock(), -1):
                if await job.async_client.signal(job_id, "go", value):
                    self._note(serial, Event.SIGNALLED, 0, value)

    async def child(self, job):
        serial, place = job.args
        self._note(serial, Event.CHILD_RAN, place, job.id)
