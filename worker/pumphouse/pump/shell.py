"""The asyncio shell around the core: hints and timers become claims, and claims become runs."""

import asyncio
import contextvars
import logging
import math
import os
import random
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from pumphouse.declarations import Declarations
from pumphouse.durations import MICROSECONDS, microseconds
from pumphouse.handlers.contract import Lease, Run, Runner
from pumphouse.jobs import WakeSource
from pumphouse.pump.contact import Contact
from pumphouse.pump.core import Core, Found, Poll
from pumphouse.pump.hearing import Hearing
from pumphouse.pump.instruments import Instruments
from pumphouse.pump.keeper import Keeper
from pumphouse.pump.settings import Settings
from pumphouse.pump.settler import Settler, queues_freed_by
from pumphouse.pump.slots import Slots, is_exclusive, outcome_of
from pumphouse.pump.suspects import Suspects
from pumphouse.pump.upkeep import Upkeep
from pumphouse.stores import Hint, HintSource, Store, Subscription, Topic, claims
from pumphouse.stores.claims import Claim, ClaimRequest, Verdict
from pumphouse.stores.portable.settling import Settled
from pumphouse.threads import task_starter
from pumphouse.workers import HintState, WorkerReport

log = logging.getLogger("pumphouse.pump")

# Reasons to hold the core, beside those that a runner gives.
STARTING, DRAINING, SETTLING = "starting", "draining", "settling"

_MOST_UNSETTLED = 2_000  # A crash runs these again, so claims wait when there are more.


class Pump:
    """Lives on one event loop. `Worker` starts and stops it."""

    def __init__(
        self,
        store: Store,
        runner: Runner,
        settings: Settings,
        declarations: Sequence[Declarations],
        on_keeper_tick: Callable[[], None],
    ) -> None:
        self.store = store
        self.settings = settings
        self.concurrency = settings.concurrency
        self.instruments = instruments = Instruments()
        # The operator tells busy pods by this, and several pods can have one host name.
        self.host = (os.environ.get("PUMPHOUSE_POD_NAME") or socket.gethostname())[:64]
        self.name = f"{self.host}:{os.getpid()}:{secrets.token_hex(3)}"
        self.policies = runner.policies or {}
        self.loop = asyncio.get_running_loop()
        self.began_at = self.beat_at = time.monotonic()
        self.contact = Contact(lambda: self.upkeep.nudge())
        self.held: set[Run] = set()  # From the claim until the outcome is stored.
        self.core = Core(
            settings.queues,
            settings.concurrency,
            settings.poll_interval,
            self.began_at,
            settings.strict,
            min(random.uniform(0.004, 0.012), settings.poll_interval / 4),
        )
        self.core.hold(STARTING)
        self.hearing = Hearing(isinstance(store, HintSource), self._on_hint_state)
        self.line = store.line()
        self.settler = Settler(
            store,
            self.line,
            self.policies,
            self._on_settled,
            self._on_released,
            self.contact.on_error,
        )
        self.slots = Slots(runner, self.policies, instruments, self.settler.add, self._on_freed)
        self.upkeep = Upkeep(self, declarations)
        self.keeper = Keeper(
            store,
            settings,
            self.held,
            self._from_keeper(self._on_leases_checked),
            self._from_keeper(self.contact.on_error),
            on_keeper_tick,
        )
        self.claiming: asyncio.Task[None] | None = None
        self._kinds = None if runner.policies is None else sorted(runner.policies)
        self._owners = [each.owner for each in declarations]
        self._subscription: Subscription | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._context = contextvars.copy_context()
        self._start_task = task_starter(self.loop)
        self._random_bits = random.Random().getrandbits  # Out of reach of an app's random.seed.
        self._lease = microseconds(settings.lease)
        self._clock_offset = time.time() - time.monotonic()
        self._at_cap: set[str] = set()
        self._suspects = Suspects(self.core, self.slots, self.held)
        self._cancel_hinted = self._closed = False

    def observe(self, instruments: Instruments) -> None:
        self.instruments = self.slots.instruments = instruments
        self._context = contextvars.copy_context()  # With whatever the app's lifespan has set.

    def listen(self) -> None:
        if isinstance(self.store, HintSource):
            self._subscription = self.store.subscribe(self._on_hint)
        self.instruments.hint_state(self.hearing.state)

    def close(self) -> None:
        self._closed = True
        self.contact.close()
        self.keeper.stop()
        self.line.close()
        if self._subscription:
            self._subscription.close()
        if self._timer:
            self._timer.cancel()

    def report(self) -> WorkerReport:
        holds = self.core.holds - {SETTLING, STARTING}
        return WorkerReport(
            name=self.name,
            host=self.host,
            owners=self._owners,
            queues=list(self.settings.queues),
            kinds=self._kinds,
            concurrency=self.concurrency,
            running=len(self.slots.busy),
            poll_interval=self.settings.poll_interval,
            state=DRAINING if DRAINING in holds else min(holds, default="running"),
            hints=self.hearing.state,
            uptime=time.monotonic() - self.began_at,
        )

    # For the runner

    def hold(self, reason: str) -> None:
        self.core.hold(reason)

    def resume(self, reason: str) -> None:
        self.core.resume(reason, time.monotonic(), was_outage=reason != STARTING)
        self._advance()

    def progress_changed(self) -> None:
        self.keeper.nudge()

    # Claiming

    def _on_hint(self, hint: Hint) -> None:
        topic, gate = hint.topic, None
        if topic is Topic.WORK:
            gate = self.core.on_hint(hint.text)
        elif topic is Topic.CONNECTED:  # Whatever was missed is found by a poll like the timer's.
            self.core.on_hint("", WakeSource.TIMER)
        elif topic is Topic.CHANGED:
            gate = self.core.on_hint("")
        self.instruments.hint(hint, gate)
        self._advance()
        self.hearing.on_hint(hint, time.monotonic())
        if topic in (Topic.SCHEDULES, Topic.CONNECTED, Topic.CHANGED):
            self.upkeep.nudge()
        if topic in (Topic.CONNECTED, Topic.CHANGED):
            self.keeper.nudge()
        elif topic is Topic.CANCEL:
            # The job may be in the answer that is on its way.
            self._cancel_hinted = self.claiming is not None
            if not {run.job.id for run in self.held}.isdisjoint(hint.ids):
                self.keeper.nudge()

    def _on_hint_state(self, state: HintState) -> None:
        self.instruments.hint_state(state)
        self.upkeep.nudge()

    def _on_freed(self) -> None:
        # Not in the ending job's context, which the next claim and its jobs would inherit.
        self.loop.call_soon(self._advance, context=self._context)

    def _on_timer(self) -> None:
        self._timer_at = math.inf
        self._advance()

    def _advance(self) -> None:
        if self._closed:
            return
        core, now = self.core, time.monotonic()
        if freed := self.slots.freed:
            core.on_slots_freed(freed, now)
            self.slots.freed = 0
            if self._is_behind():
                core.hold(SETTLING)
        self._suspects.tend(now, DRAINING in core.holds, self.claiming is not None)
        if poll := core.next_poll(now):
            task = self._start_task(self._claim(poll))
            self.claiming = None if task.done() else task
        if (wake_at := core.wake_at(now)) < self._timer_at:
            if self._timer:
                self._timer.cancel()
            # Rounded up, since uvloop's timers count milliseconds and would fire early.
            delay = math.ceil((wake_at - now) * 1000) / 1000
            self._timer, self._timer_at = self.loop.call_later(delay, self._on_timer), wake_at

    def _is_behind(self) -> bool:
        return len(self.held) - len(self.slots.busy) > _MOST_UNSETTLED or self.settler.is_heavy

    async def _claim(self, poll: Poll) -> None:
        token = self._random_bits(62) + 1
        self.keeper.unread_claim = (token, poll.sent_at)
        try:
            claim = await self.line.claim(
                ClaimRequest(poll.wants, token, self._lease, self.name, poll.source)
            )
        except Exception as error:
            self.claiming = self.keeper.unread_claim = None
            now = time.monotonic()
            if self.contact.reachable_since is not None or len(self.upkeep.unseen_claims) < 100:
                self.upkeep.unseen_claims[token] = now + self.settings.lease
            self.core.on_claim_failed(poll, now)
            self.instruments.polled(poll, None, error)
            self.contact.on_error(error)
            self.loop.call_soon(self._advance)
        else:
            self.claiming = self.keeper.unread_claim = None
            self._accept(poll, token, claim)
            self._advance()

    def _accept(self, poll: Poll, token: int, claim: Claim) -> None:
        now = time.monotonic()
        # Each round trip bounds the store's clock against ours. The estimate moves only when it
        # must, so it is as good as the fastest trip, and a slow one does not skew it.
        least, most = (
            claim.ended_at / MICROSECONDS - now,
            claim.began_at / MICROSECONDS - poll.sent_at,
        )
        offset = self._clock_offset = min(max(self._clock_offset, least), most)
        self.instruments.polled(poll, claim, None)
        runs: list[Run] = []
        found = []
        for want, (jobs, flags, next_due) in zip(poll.wants, claim.queues, strict=True):
            last = None
            if jobs:
                due_at = jobs[0].run_at / MICROSECONDS - offset
                cause = self.core.cause(poll, want.queue, due_at, now)
                capped = bool(flags & claims.CAPPED)
                lease = Lease(want.queue, token, poll.source, cause, capped, poll.sent_at, offset)
                lease.roomy = bool(flags & claims.ROOMY)
                runs += (leased := [Run(job, lease) for job in jobs])
                self.instruments.leased(leased)
                last = (jobs[-1].precedence, jobs[-1].run_at, jobs[-1].id)
            # From the answer's arrival, which errs on the late side: too early would be wasted.
            due = None if next_due is None else now + (next_due - claim.ended_at) / MICROSECONDS
            found.append(Found(len(jobs), flags, last, due))
            if flags & claims.CAPPED and flags & claims.LIMITED:
                self._at_cap.add(want.queue)
            elif jobs:
                self._at_cap.discard(want.queue)
            if flags & claims.REVIEW:
                self.settler.review([want.queue])
        self.held.update(runs)
        if DRAINING in self.core.holds or self.keeper.is_too_late(poll.sent_at, now):
            self.slots.hand_back(runs)
        elif suspects := [run for run in runs if run.job.flags & claims.SUSPECT]:
            self._suspects.set_aside(suspects)
            self.slots.start([run for run in runs if not run.job.flags & claims.SUSPECT])
        else:
            self.slots.start(runs)
        self.core.on_claimed(poll, found, now)  # Only now, so that no job waits for it.
        self.contact.on_answer()
        if self._cancel_hinted:
            self._cancel_hinted = False
            self.keeper.nudge()

    # What comes back from the settler, the keeper and the upkeep

    def _on_settled(self, runs: list[Run], settled: Settled | None) -> None:
        self.held.difference_update(runs)
        now = time.monotonic()
        freed = {run.lease.queue for run in runs} if settled else queues_freed_by(runs, now)
        if self._at_cap:  # Even a job that started before the limit was set frees a slot.
            freed |= self._at_cap.intersection(run.lease.queue for run in runs)
        for queue in freed:
            self.core.on_settled(queue)
        if SETTLING in self.core.holds and not self._is_behind():
            self.core.resume(SETTLING, now)
        if settled:
            self.on_recovered(settled)
            if lost := [each for each in settled.stale if each.verdict is not Verdict.LOST]:
                self._count_lost([each.id for each in lost])
        else:
            self._advance()

    def on_recovered(self, settled: Settled) -> None:
        now = time.monotonic()
        for queue, wait in settled.due.items():
            self.core.on_due(queue, now + wait)
        self.settler.review(settled.to_review)
        self._advance()

    def _on_released(self, queues: set[str]) -> None:
        if self.hearing.state is not HintState.FLOWING:
            for queue in queues:
                self.core.on_hint(queue, WakeSource.REFILL)
            self._advance()

    def _from_keeper(self, callback: Callable[..., None]) -> Callable[..., None]:
        def hop(*args: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(callback, *args)

        return hop

    def _on_leases_checked(self, lost: list[Run], cancelled: list[Run]) -> None:
        if lost := [run for run in lost if not (run.outcome or run.interrupted)]:
            self._count_lost([run.job.id for run in lost])
        for run in lost:
            self.slots.interrupt(run, outcome_of(run, Verdict.LOST, "The lease was lost."))
        for run in cancelled:
            self.slots.interrupt(
                run, outcome_of(run, Verdict.CANCELLED, "Cancelled while running.")
            )

    def stop_expiring(self, now: float) -> None:
        # Other jobs run on through an outage. These must not overlap with whatever replaces them.
        reason = "The store could not be reached to renew the lease."
        for run in filter(is_exclusive, self.keeper.expiring(now)):
            self.slots.interrupt(run, outcome_of(run, Verdict.LOST, reason))

    def _count_lost(self, ids: list[int]) -> None:
        log.warning("Lost the leases of %d jobs, among them job %d.", len(ids), ids[0])
        self.instruments.leases_lost(len(ids))
