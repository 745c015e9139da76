"""Stops handlers when a drain or a lease ends, and deals with those that will not stop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from pumphouse.model.attempts import Run, Verdict
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.workers import PumpState
from pumphouse.pump.executor import GRACE, is_exclusive, outcome_of
from pumphouse.pump.pump import Pump
from pumphouse.runners.failures import froze_worker
from pumphouse.util.threads import wait_until

log = logging.getLogger("pumphouse.pump")

_STUCK_SECONDS = 60.0  # A handler that has been told to stop may go on for this long.
_CROWDED_SECONDS = 15.0  # The limit is this instead when stuck handlers fill half of the slots.
_BLOCKED_PAST_TIMEOUT_SECONDS = 5.0


class Watchdog:
    def __init__(
        self,
        pump: Pump,
        drain: Callable[[], Awaitable[None]],
        recycle: Callable[[], object] | None,
    ) -> None:
        """`drain` drains the worker, and `recycle` replaces its process."""
        self.beat_at = time.monotonic()  # This is when the event loop last ran the watchdog.
        self._pump = pump
        self._drain = drain
        self._recycle = recycle
        self._replacing_since: float | None = None
        self._has_stopped_handlers = False

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(0.5, self._pump.settings.lease / 20))
            now = self.beat_at = time.monotonic()
            self._stop_expiring(now)
            await self._deal_with_stuck(now)

    def _stop_expiring(self, now: float) -> None:
        """Stop jobs whose leases are ending, if another worker could rerun or overtake them."""
        heartbeat, executor = self._pump.heartbeat, self._pump.executor
        reason = "The store could not be reached to renew the lease."
        for run in heartbeat.expiring(now):
            can_start_again = executor.max_attempts_of(run) > 1
            # A job with no key or limit goes on if the store is locked or down for every worker.
            if is_exclusive(run) or (can_start_again and heartbeat.is_cut_off(run)):
                verdict = Verdict.HANDED_BACK if can_start_again else Verdict.LOST
                executor.interrupt(run, verdict, reason)

    def _stuck_for(self, seconds: float, now: float) -> list[Run]:
        stuck = list(self._pump.executor.stuck.items())
        return [
            run
            for run, since in stuck
            if now - since > seconds and not (run.is_remote or run.awaits_batch)
        ]

    @property
    def needs_restart(self) -> bool:
        """Whether a handler will not stop, in a process that the worker cannot replace."""
        return not self._recycle and bool(self._stuck_for(_STUCK_SECONDS, time.monotonic()))

    async def _deal_with_stuck(self, now: float) -> None:
        pump, executor = self._pump, self._pump.executor
        if PumpState.DRAINING in pump.state:
            return
        stuck = [run for run in self._stuck_for(_CROWDED_SECONDS, now) if run in executor.busy]
        if 2 * len(stuck) < pump.concurrency:
            stuck = [run for run in self._stuck_for(_STUCK_SECONDS, now) if run in executor.busy]
        if self._recycle:
            return await self._replace_when_free(self._recycle, stuck, now)
        if stuck:
            log.error(
                "%d handlers will not stop. Their slots are used again, and their jobs count as"
                " running until they end. Give them process=True, so that a timeout ends them.",
                len(stuck),
            )
            for run in stuck:
                executor.free_slot(run)

    async def _replace_when_free(
        self, recycle: Callable[[], object], stuck: list[Run], now: float
    ) -> None:
        pump, executor = self._pump, self._pump.executor
        others, patience = executor.busy - executor.stuck.keys(), pump.settings.drain_timeout
        once = [run for run in others if executor.max_attempts_of(run) == 1] if stuck else []
        # A restart would fail a long job with one attempt, so the worker works on until that ends.
        if not stuck or any(now - run.lease.claimed_at > patience for run in once):
            self._replacing_since = None
            return pump.resume(PumpState.REPLACING)
        if self._replacing_since is None:
            log.error("%d handlers will not stop, so the worker drains and restarts.", len(stuck))
            self._replacing_since = now
            pump.hold(PumpState.REPLACING)
        if not (others or pump.claiming) or (now - self._replacing_since > patience and not once):
            self.stop_handlers()
            await self._drain()
            recycle()

    async def end_handlers(self, timeout: float) -> None:
        """For a drain: let the handlers finish for `timeout` seconds, and stop the rest."""
        executor = self._pump.executor
        busy, trial = executor.busy, self._pump.trial

        def is_done() -> bool:
            return (
                not busy or self._has_stopped_handlers or bool(trial and trial.has_only_hung_jobs)
            )

        await wait_until(is_done, timeout)
        if busy:
            log.warning("Stopping %d jobs that did not finish in time.", len(busy))
        self.stop_handlers()
        await wait_until(lambda: not busy, GRACE)
        # A job with one attempt and no key or limit can fail now, as nothing would overlap it.
        for run in [run for run in self._pump.held if run.interrupted and not is_exclusive(run)]:
            is_cancelled = executor.outcome_if_stopped(run).verdict is Verdict.CANCELLED
            if executor.max_attempts_of(run) == 1 and not (is_cancelled or run.is_remote):
                executor.give_up(run)

    def stop_handlers(self) -> None:
        self._has_stopped_handlers = True
        self._pump.executor.hand_back(list(self._pump.executor.busy))

    def check_event_loop(self) -> None:
        """Restart the worker if a handler blocks the loop past its timeout. Runs off the loop."""
        executor, now = self._pump.executor, time.monotonic()
        if self._recycle is None or now - self.beat_at < _BLOCKED_PAST_TIMEOUT_SECONDS:
            return
        culprit = executor.on_the_loop()
        if culprit is None or not (timeout := executor.timeout_of(culprit)):
            return
        ran = now + culprit.lease.clock_offset - (culprit.started_at or 0) / MICROSECONDS
        if ran < timeout + _BLOCKED_PAST_TIMEOUT_SECONDS:
            return
        log.error("Job %d blocks the event loop past its timeout: restarting.", culprit.job.id)
        error = froze_worker(timeout, executor.max_attempts_of(culprit))
        culprit.outcome = outcome_of(culprit, Verdict.FATAL, error)
        if executor.on_failure:
            executor.on_failure(culprit, culprit.outcome, None)
        self._recycle()
