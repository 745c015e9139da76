"""A pump's slow work: schedules, expired leases and jobs, its report, pruning and the hint probe.

Every pump does all of it, and the store's locks share it out, so there is no leader to lose.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from pumphouse.engine import expiry, leases, schedules, settle, waiting, workers
from pumphouse.model.attempts import Run
from pumphouse.model.declarations import Declarations
from pumphouse.model.retries import Policy
from pumphouse.model.workers import HintState, PumpState, WorkerReport
from pumphouse.pump.chores import CHORE_SECONDS, Chores
from pumphouse.pump.hint_health import HintHealth
from pumphouse.pump.instruments import Instruments
from pumphouse.pump.reporter import Reporter
from pumphouse.pump.reviewer import Reviewer
from pumphouse.pump.settings import Settings
from pumphouse.pump.state import StateTracker
from pumphouse.pump.store_health import StoreHealth
from pumphouse.pump.wait_cause import WaitCauses
from pumphouse.stores import Store
from pumphouse.util.threads import DaemonThreadPool

log = logging.getLogger("pumphouse.pump")

T = TypeVar("T")

_SHORTEST_GAP = 0.02
_EXPIRY_GAP = 0.25  # Most jobs start before they expire, so a pump does not wake for each.


class Parts(Protocol):
    """What maintenance uses of its pump."""

    store: Store
    name: str
    settings: Settings
    policies: Mapping[str, Policy]
    instruments: Instruments
    hint_health: HintHealth
    store_health: StoreHealth
    state: StateTracker
    wait_causes: WaitCauses
    reporter: Reporter
    reviewer: Reviewer
    held: set[Run]
    unseen_claims: dict[int, float]

    def report(self) -> WorkerReport: ...


class Maintenance:
    def __init__(
        self,
        pump: Parts,
        declarations: Sequence[Declarations],
        on_put_back: Callable[[settle.Settled], None],
    ) -> None:
        self._on_put_back = on_put_back
        self._pump = pump
        self._queues = tuple(pump.settings.queues)
        self._owners = tuple(each.owner for each in declarations)
        self._threads = DaemonThreadPool("pumphouse-maintenance")
        self._nudged = asyncio.Event()
        self._reported: tuple[float, object] = (-math.inf, None)
        self._chores_at = time.monotonic() + min(1, pump.settings.poll_interval)
        self._chores = Chores(pump.store, pump.name, declarations, self._threads)
        self._doing_chores: asyncio.Task[None] | None = None
        self._said: set[str] = set()
        self._has_left = False
        self.is_behind = True  # There may be ticks to fire or expired jobs to cancel right now.
        # This is when a write first went through after an expired lease was seen.
        self._writable_at: float | None = None

    def nudge(self) -> None:
        self._nudged.set()

    def trusted_now(self) -> int:
        return self._chores.trusted_now

    async def _call(self, operation: Callable[..., T], *args: object) -> T:
        return await self._threads.run(operation, self._pump.store, *args)

    async def _check_in(self, report: WorkerReport | None, probe: bool) -> workers.Survey:
        def unless_left() -> WorkerReport | None:
            return None if self._has_left else report

        check_in = partial(
            workers.check_in,
            owners=self._owners,
            report=unless_left if report else None,
            name=self._pump.name,
            probe=probe,
        )
        return await self._call(check_in, self._queues, self._own_tokens())

    async def declare(self) -> None:
        await self._check_in(self._pump.report(), probe=False)
        await self._chores.declare(is_starting=True)
        found = await self._call(waiting.before_joining, self._queues, self._pump.name)
        self._pump.wait_causes.on_joined(found)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.error("%s", message)

    async def run(self) -> None:
        try:
            while True:
                self._nudged.clear()
                try:
                    pause = await self._pass()
                except Exception as error:
                    self._pump.store_health.on_error(error)
                    await asyncio.sleep(min(self._period(), 0.25))  # `nudge` cannot cut this short.
                    pause = min(self._period(), 0.75)
                await asyncio.sleep(_SHORTEST_GAP)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause - _SHORTEST_GAP):
                        await self._nudged.wait()
        finally:
            if self._doing_chores:
                self._doing_chores.cancel()
            self._threads.close()

    async def flush_figures(self, timeout: float) -> None:
        if self._pump.reporter.has_counts:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._threads.run(self._pump.reporter.flush)

    async def leave(self) -> None:
        await self._hand_back_unseen()
        self._has_left = True
        await self._call(workers.leave, self._pump.name)
        await self._threads.run(self._pump.reporter.flush)
        self._threads.close()

    def _period(self) -> float:
        settings = self._pump.settings
        polls = 3 if self._pump.hint_health.state is HintState.FLOWING else 1
        return min(polls * min(settings.poll_interval, 1), settings.lease / 3)

    def _own_tokens(self) -> list[int]:
        """This pump's lease tokens. After a failover, its name may be on jobs that it has ended."""
        return list({run.lease.token for run in self._pump.held})

    async def _pass(self) -> float:
        """Do one round of maintenance, and return the seconds until the next."""
        pump, now = self._pump, time.monotonic()
        report, probe = pump.report(), pump.hint_health.probe_to_send(now)
        reported_at, summary = self._reported
        is_news = now - reported_at >= workers.REPORT_SECONDS or summary != _summary(report)
        survey = await self._check_in(report if is_news else None, probe)
        pump.state.set(PumpState.OUTDATED, survey.is_too_old)  # A restore can undo an upgrade.
        if survey.is_too_old:
            await self._threads.run(pump.store.is_current)  # This raises, and says why.
        pump.store_health.on_answer()
        pump.hint_health.on_surveyed(survey.hints_are_on, probe, time.monotonic())
        if is_news:
            self._reported = (now, _summary(report))
        await self._hand_back_unseen()
        are_chores_due = self._chores.on_store_time(survey.now, now) or now >= self._chores_at
        if are_chores_due and (self._doing_chores is None or self._doing_chores.done()):
            self._chores_at = now + CHORE_SECONDS
            self._doing_chores = asyncio.create_task(self._do_chores())
        pause = self._period()
        if survey.may_strand_keys:
            await self._chores.review_stranded_keys()
            pause = min(pause, 1)
        if survey.has_expired_lease:
            pause = min(pause, await self._reap())
        else:
            self._writable_at = None
        has_fired = is_behind = False
        if (tick_in := survey.next_tick_in) is not None:
            if has_fired := tick_in <= 0:
                for problem in await self._call(schedules.enqueue_due, self._owners):
                    self._say_once(problem)
            pause = min(pause, tick_in + 0.001)
        if (expiry_in := survey.next_expiry_in) is not None:
            began = time.monotonic()
            is_behind = expiry_in <= 0 and await self._cancel_expired()
            # Batches with no rest between them would keep every other writer out of SQLite.
            rest = 2 * (time.monotonic() - began) if self._pump.store.has_one_writer else 0
            pause = min(pause, rest if is_behind else max(expiry_in, _EXPIRY_GAP))
        self.is_behind = has_fired or is_behind
        return pause

    async def _cancel_expired(self) -> bool:
        """Cancel one batch, and return whether there may be more."""
        count, to_review = await self._call(expiry.cancel_expired)
        self._pump.reviewer.review(to_review)
        return count == expiry.BATCH

    async def _reap(self) -> float:
        pump = self._pump
        # Every lease looks expired after an outage, or after a long lock that raised no error. So
        # reaping waits until the other pumps have had time to reconnect and to renew.
        if self._writable_at is None:
            await self._check_in(pump.report(), probe=False)
            self._writable_at = time.monotonic()
        grace = min(pump.settings.lease, 3)
        reap_at = max(
            (pump.store_health.reachable_since or math.inf) + grace,
            self._writable_at + grace / 2,
            self._chores.clock_jumped_at + pump.settings.lease,  # A jump ends every lease early.
        )
        if (early := reap_at - time.monotonic()) > 0:
            return early
        own = self._own_tokens()
        count, settled = await self._call(leases.reap, self._queues, pump.policies, own)
        if not count:
            return math.inf
        log.warning("Took back %d jobs whose workers were lost.", count)
        pump.instruments.leases_reaped(count)
        pump.reporter.on_reported_elsewhere()
        self._on_put_back(settled)
        return 0

    async def _hand_back_unseen(self) -> None:
        """Hand back the jobs of unanswered claims, which may have committed or may yet commit."""
        if not (tokens := list(self._pump.unseen_claims)):
            return
        now = time.monotonic()
        self._on_put_back(await self._call(leases.hand_back_unseen, self._queues, tokens))
        for token in tokens:
            if self._pump.unseen_claims.get(token, math.inf) < now:
                del self._pump.unseen_claims[token]

    async def _do_chores(self) -> None:
        pump = self._pump
        try:
            if PumpState.DRAINING not in pump.state:
                await self._chores.declare(is_starting=False)
            reachable_for = time.monotonic() - (pump.store_health.reachable_since or math.inf)
            instruments = pump.instruments
            await self._chores.run(
                instruments.queues_scanned, instruments.scans_queues, reachable_for
            )
        except Exception as error:
            self._chores_at = time.monotonic() + 1  # A quick retry keeps history from piling up.
            pump.instruments.queues_scanned([])
            pump.store_health.on_error(error)


def _summary(report: WorkerReport) -> object:
    return report.state, report.hints
