"""A real `Worker` in a simulated process, with a runner whose jobs do as the scenario says."""

import asyncio
import contextvars
import math
import random
from contextlib import nullcontext

import msgspec

from pumphouse import Worker
from pumphouse.model.hints import Hint, Topic
from pumphouse.model.retries import Policy
from pumphouse.pump.instruments import Instruments
from tests.pump.simulation.store import RemoteStore
from tests.pump.simulation.virtual_time import Process

_RESTART_SECONDS = 0.3
_JOB_STATE = contextvars.ContextVar("job state", default=None)


class Injected(Exception):
    """A failure that the scenario asked for."""


class SimulatedWorker:
    """One life of one of the scenario's workers. It is also that worker's runner."""

    policies = {"job": Policy(retry_delay=0.2, retry_factor=1.2), "once": Policy(max_attempts=1)}  # noqa: RUF012
    declarations = None
    gates = ()

    def __init__(self, world, plan):
        self.plan, self.queues = plan, plan.queues
        self._world, self._scheduler, self._invariants = world, world.scheduler, world.invariants
        self.process = Process(
            world.scheduler, plan.clock_offset, plan.clock_rate, world.invariants.on_unhandled
        )
        self.store = RemoteStore(world, self)
        self.running = 0
        self.had_trouble = False  # A call to the database has been slow or has failed.
        self.cut_off_until = 0.0  # Until then it alone cannot reach the database.
        self.excused_until = world.scheduler.now  # Until then, it could not be expected to claim.
        self.is_serving = False  # It has started, and has not died or been told to stop.
        self._told_to_stop = asyncio.Event()
        self.worker = Worker(
            self,
            self.store,
            queues=plan.queues,
            dispatch=plan.dispatch,
            concurrency=plan.concurrency,
            poll_interval=plan.poll_interval,
            lease=plan.lease,
            drain_timeout=plan.drain_timeout,
            instruments=FailingInstruments(world.scenario) if world.scenario.hook_trouble else None,
            recycle=self._exit,
        )
        self._main = self.process.loop.create_task(self._serve())

    async def _serve(self):
        async with self.worker:
            self.excuse(0)
            self.is_serving = not self._told_to_stop.is_set()
            await self._told_to_stop.wait()
        self._exit()

    def _exit(self):
        self.process.start_thread(lambda: (self.worker.abandon(), self.crash()))

    def excuse(self, seconds):
        self.excused_until = max(self.excused_until, self._scheduler.now + seconds)

    @property
    def should_claim(self):
        is_draining = self.is_serving and self.worker.health().detail == "draining"
        return self.is_serving and not is_draining and self.running < self.plan.concurrency

    def on_hint(self, hint):
        if not (deliver := self.store.deliver):
            return
        # Timers that are due fire now, so that their claims are not blamed on `hint`.
        deliver(Hint(Topic.MALFORMED))
        before = self.worker.pump.claiming
        deliver(hint)
        if hint.topic is Topic.WORK and hint.text not in ("", *self.queues):
            self._invariants.check(
                self.worker.pump.claiming is before, "a hint for another queue caused a claim"
            )

    # Faults

    def crash(self, seconds=_RESTART_SECONDS):
        if self.process.frozen_until < math.inf and not self.process.is_closed:
            self.process.frozen_until, self.is_serving = math.inf, False
            self._scheduler.at(self._scheduler.now + seconds, self._world.restart, self)

    def pause(self, seconds):
        self.process.frozen_until = max(self.process.frozen_until, self._scheduler.now + seconds)
        self.excuse(seconds)

    def block_loop(self, seconds):
        self.process.loop_blocked_until = self._scheduler.now + seconds
        self.excuse(seconds)

    def cut_off(self, seconds):
        self.cut_off_until = max(self.cut_off_until, self._scheduler.now + seconds)

    def cancel_task(self, choice):
        """Cancel one of the pump's own tasks, as a careless handler might."""

        def cancel():
            tasks = [task for task in self.process.loop.tasks if not task.done()]
            tasks = [task for task in tasks if task.get_name().startswith("pumphouse ")]
            tasks = [task for task in tasks if "start-up" not in task.get_name()]
            if tasks and self.is_serving:
                tasks[round(1000 * choice) % len(tasks)].cancel()

        self.process.loop.call_soon(cancel)

    def deploy(self, _):
        self.is_serving = False
        self.process.loop.call_soon(self._told_to_stop.set)

    # The runner

    def serving(self, host):
        return nullcontext()

    async def run(self, run):
        self.running += 1
        self._invariants.check(self.running <= self.plan.concurrency, "a pump exceeded its slots")
        self._invariants.check(_JOB_STATE.get() is None, "one job's state reached another")
        _JOB_STATE.set(run.job.id)
        self._invariants.on_start(self, run)
        try:
            await self.work(run)
            return msgspec.json.encode(run.lease.token)
        finally:
            self._invariants.on_end(run)
            if self.running == self.plan.concurrency:
                self.excuse(0)
            self.running -= 1

    async def work(self, run):
        job, attempt = self._world.jobs[run.job.id], run.job.attempt
        if job.timeout and attempt == 1:
            await self._ignore_cancellation(job.hangs_for)
        await asyncio.sleep(job.seconds)
        if job.kills_worker:
            self.crash()
            await asyncio.Event().wait()
        if attempt <= job.failures:
            raise SystemExit if job.exits else Injected

    async def _ignore_cancellation(self, seconds):
        until = self._scheduler.now + seconds
        while self._scheduler.now < until:
            try:
                await asyncio.sleep(0.25)
            except asyncio.CancelledError:
                if self.process.is_closed:
                    raise


class FailingInstruments(Instruments):
    """Each of its hooks raises now and then."""

    enabled = scans_queues = True

    def __init__(self, scenario):
        chance = random.Random(f"hooks {scenario.seed}")

        def hook(*_):
            if chance.random() < scenario.hook_trouble:
                raise Injected

        for name, member in vars(Instruments).items():
            if callable(member) and not asyncio.iscoroutinefunction(member):
                setattr(self, name, hook)
