"""Carries out the core's decisions: hints and timers become claims, and claims become runs."""

import asyncio
import contextvars
import math
import random
import time
from collections.abc import Callable
from typing import Protocol

from pumphouse.engine.settle import Settled
from pumphouse.model import claims
from pumphouse.model.attempts import Lease, Run
from pumphouse.model.claims import Claim, ClaimRequest
from pumphouse.model.durations import MICROSECONDS, microseconds
from pumphouse.model.hints import Hint, Topic
from pumphouse.model.jobs import WakeSource
from pumphouse.model.waits import PROMPT
from pumphouse.model.workers import HintState, PumpState
from pumphouse.pump.completer import Completer, queues_freed_by
from pumphouse.pump.core import Core, Found, Poll
from pumphouse.pump.executor import Executor
from pumphouse.pump.heartbeat import Heartbeat
from pumphouse.pump.hint_health import HintHealth
from pumphouse.pump.instruments import Instruments
from pumphouse.pump.isolation import Isolation
from pumphouse.pump.obstacles import Obstacles
from pumphouse.pump.reviewer import Reviewer
from pumphouse.pump.settings import Settings
from pumphouse.pump.state import StateTracker
from pumphouse.pump.store_health import StoreHealth, is_unreachable
from pumphouse.pump.tasks import TaskWatcher
from pumphouse.pump.wait_cause import WaitCauses
from pumphouse.stores import Store
from pumphouse.stores.claim_channel import ClaimChannel
from pumphouse.util.threads import task_starter

_MOST_UNSTORED = 2_000  # Claims pause above this many unstored outcomes, which a crash would lose.
_MOST_UNSEEN_CLAIMS = 100
# A pod on trial gets this head start on its group's other pods, which might win every race.
_HEAD_START, _HEAD_START_LASTS = 0.05, 2.0


class Parts(Protocol):
    """What the dispatcher uses of its pump."""

    name: str
    store: Store
    digests: dict[str, str]
    settings: Settings
    held: set[Run]
    unseen_claims: dict[int, float]
    core: Core
    obstacles: Obstacles
    wait_causes: WaitCauses
    state: StateTracker
    channel: ClaimChannel
    executor: Executor
    isolation: Isolation
    completer: Completer
    reviewer: Reviewer
    heartbeat: Heartbeat
    store_health: StoreHealth
    hint_health: HintHealth
    instruments: Instruments
    tasks: TaskWatcher


class Dispatcher:
    def __init__(self, pump: Parts, on_claim_failures: Callable[[int], None]) -> None:
        """`on_claim_failures` is told how many claims in a row have not reached the store."""
        self.claiming: asyncio.Task[None] | None = None
        # During a trial, this takes some runs aside, and returns the rest.
        self.screen: Callable[[list[Run]], list[Run]] | None = None
        self._context = contextvars.copy_context()  # Claims start from this context.
        self._pump = pump
        self._on_claim_failures = on_claim_failures
        self.claim_failures = 0
        self._loop = asyncio.get_running_loop()
        self._start_task = task_starter(self._loop)
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._random_bits = random.Random().getrandbits  # An app's random.seed cannot reach this.
        self._lease = microseconds(pump.settings.lease)
        self._clock_offset = time.time() - time.monotonic()
        self._at_cap: set[str] = set()
        self._is_behind = self._cancel_hinted = self._closed = False

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()

    # Events

    def on_hint(self, hint: Hint) -> None:
        pump, topic, gate = self._pump, hint.topic, None
        if topic is Topic.WORK:
            pump.wait_causes.on_hint(hint.text, time.monotonic())
            gate = pump.core.on_hint(hint.text)
        elif topic is Topic.CONNECTED:  # A poll like the timer's finds whatever was missed.
            pump.core.on_hint("", WakeSource.TIMER)
        elif topic is Topic.CHANGED:
            pump.wait_causes.on_hint("", time.monotonic())
            gate = pump.core.on_hint("")
        elif topic is Topic.TRIAL and hint.text in pump.digests and pump.state.current.is_ready:
            pump.core.join_after(_HEAD_START, time.monotonic() + _HEAD_START_LASTS)
        pump.instruments.hint(hint, gate)
        self.advance()
        if topic is Topic.CANCEL:
            # The cancelled job may be in a claim whose answer has not arrived yet.
            self._cancel_hinted = self.claiming is not None
            if not {run.job.id for run in pump.held}.isdisjoint(hint.ids):
                pump.heartbeat.nudge()

    def on_slot_freed(self) -> None:
        # The next claim must not inherit the context of the job that is ending.
        self._loop.call_soon(self.advance, context=self._context)

    def on_stored(self, runs: list[Run], settled: Settled | None) -> None:
        """The store has these runs' outcomes. `settled` is None if they were plain successes."""
        pump, now = self._pump, time.monotonic()
        pump.held.difference_update(runs)
        freed = {run.lease.queue for run in runs} if settled else queues_freed_by(runs, now)
        if self._at_cap:  # Even a job that started before the limit was set frees a slot.
            freed |= self._at_cap.intersection(run.lease.queue for run in runs)
        for queue in freed:
            pump.core.on_settled(queue)
        if self._is_behind:
            self._check_unstored()
        if settled:
            self.on_put_back(settled)
        else:
            self.advance()

    def on_put_back(self, settled: Settled) -> None:
        now = time.monotonic()
        for queue, wait in settled.due.items():
            self._pump.core.on_due(queue, now + wait)
        self._pump.reviewer.review(settled.to_review)
        self.advance()

    def on_unblocked(self, queues: set[str]) -> None:
        for queue in queues:
            self._pump.core.on_hint(queue, WakeSource.REFILL)
        self.advance()

    def _on_timer(self) -> None:
        self._timer_at = math.inf
        self.advance()

    # Claiming

    def advance(self) -> None:
        """Send a claim if the core wants one, and set the timer for its next decision."""
        if self._closed:
            return
        pump, now = self._pump, time.monotonic()
        core = pump.core
        try:
            if freed := pump.executor.freed:
                core.on_slots_freed(freed)
                pump.obstacles.on_slots_freed(now)
                pump.executor.freed = 0
                self._check_unstored()
                if pump.isolation.running:
                    pump.isolation.forget_ended()
            if poll := core.next_poll(now):
                task = self._start_task(self._claim(poll))
                self.claiming = None if task.done() else task
            if (wake_at := core.wake_at(now)) < self._timer_at:
                if self._timer:
                    self._timer.cancel()
                # The delay is rounded up, since uvloop counts milliseconds and would fire early.
                delay = math.ceil((wake_at - now) * 1000) / 1000
                self._timer, self._timer_at = self._loop.call_later(delay, self._on_timer), wake_at
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self.close()
        self._pump.tasks.on_fatal("dispatcher", error)

    def _check_unstored(self) -> None:
        pump = self._pump
        unstored = len(pump.held) - len(pump.executor.busy)
        if (is_behind := unstored > _MOST_UNSTORED or pump.completer.is_heavy) != self._is_behind:
            self._is_behind = is_behind
            pump.state.set(PumpState.STORING_OUTCOMES, is_behind)

    async def _claim(self, poll: Poll) -> None:
        pump, token = self._pump, self._random_bits(62) + 1
        pump.heartbeat.unread_claim = (token, poll.sent_at)
        pump.obstacles.on_sent(poll.sent_at)
        try:
            claim = await pump.channel.claim(
                ClaimRequest(
                    poll.wants, token, self._lease, pump.name, poll.source, pump.executor.once_kinds
                )
            )
        except asyncio.CancelledError:
            self._on_unanswered(poll, token)
            raise
        except Exception as error:
            self._on_unanswered(poll, token)
            pump.instruments.polled(poll, None, error)
            pump.store_health.on_error(error)
            if is_unreachable(error):
                self.claim_failures += 1
                self._on_claim_failures(self.claim_failures)
        else:
            self.claiming = pump.heartbeat.unread_claim = None
            try:
                self._accept(poll, token, claim)
            except Exception as error:
                self._fail(error)
            self.advance()

    def _on_unanswered(self, poll: Poll, token: int) -> None:
        pump, now = self._pump, time.monotonic()
        self.claiming = pump.heartbeat.unread_claim = None
        is_reachable = pump.store_health.reachable_since is not None
        if is_reachable or len(pump.unseen_claims) < _MOST_UNSEEN_CLAIMS:
            pump.unseen_claims[token] = now + pump.settings.lease
        pump.core.on_claim_failed(poll, now)
        pump.obstacles.on_failed(now)
        self._loop.call_soon(self.advance)

    def _after_lock_wait(self, poll: Poll, claim: Claim) -> float:
        """When the claim got the write lock, if it had to wait while hints flowed. Otherwise 0."""
        locked_at = claim.began_at / MICROSECONDS - self._clock_offset
        is_hinted = self._pump.hint_health.state is HintState.FLOWING
        return locked_at if is_hinted and locked_at - poll.sent_at >= PROMPT else 0

    def _accept(self, poll: Poll, token: int, claim: Claim) -> None:
        pump, now = self._pump, time.monotonic()
        # Each round trip bounds the store's clock against ours. The estimate moves only when it
        # must, so it is as good as the fastest trip, and a slow one does not skew it.
        least = claim.ended_at / MICROSECONDS - now
        most = claim.began_at / MICROSECONDS - poll.sent_at
        offset = self._clock_offset = min(max(self._clock_offset, least), most)
        pump.instruments.polled(poll, claim, None)
        locked_at = pump.store.has_one_writer and self._after_lock_wait(poll, claim)
        runs: list[Run] = []
        found = []
        for want, (jobs, flags, next_due, dead_rows) in zip(poll.wants, claim.queues, strict=True):
            queue, last = want.queue, None
            if jobs:
                committed_at = pump.wait_causes.on_write_lock(queue, locked_at) if locked_at else 0
                history = pump.wait_causes.history(queue, poll.sent_at)
                capped = bool(flags & claims.HAS_MAX_RUNNING)
                lease = Lease(queue, token, poll.source, capped, poll.sent_at, offset, now, history)
                lease.committed_at = committed_at
                in_time_order = jobs[0].precedence == jobs[-1].precedence
                lease.due_spread = jobs[-1].run_at - jobs[0].run_at if in_time_order else math.inf
                lease.far_below_limit = bool(flags & claims.FAR_BELOW_LIMIT)
                runs += (leased := [Run(job, lease) for job in jobs])
                pump.instruments.leased(leased)
                if not jobs[-1].flags & claims.OUT_OF_PLACE:
                    last = (jobs[-1].precedence, jobs[-1].run_at, jobs[-1].id)
            # The wait counts from the answer's arrival, since a poll that is early is wasted.
            due = None if next_due is None else now + (next_due - claim.ended_at) / MICROSECONDS
            found.append(Found(len(jobs), flags, last, due, dead_rows))
            if flags & claims.HAS_MAX_RUNNING and flags & claims.LIMITED:
                self._at_cap.add(queue)
            elif jobs:
                self._at_cap.discard(queue)
            if flags & claims.NEEDS_REVIEW:
                pump.reviewer.review([queue])
        pump.obstacles.on_answered(len(runs) >= pump.core.free_slots, now)
        self._start(runs, poll.sent_at, now)
        pump.core.on_claimed(poll, found, now)  # Jobs start first, so this does not delay them.
        pump.wait_causes.on_claimed(poll, found, now)
        pump.store_health.on_answer()
        if self.claim_failures:
            self.claim_failures = 0
            self._on_claim_failures(0)
        if self._cancel_hinted:
            self._cancel_hinted = False
            pump.heartbeat.nudge()

    def _start(self, runs: list[Run], sent_at: float, now: float) -> None:
        pump = self._pump
        pump.held.update(runs)
        is_draining = pump.core.is_held and PumpState.DRAINING in pump.state
        if is_draining or pump.heartbeat.is_too_late(sent_at, now):
            pump.executor.hand_back(runs)
        else:
            self.start(self.screen(runs) if self.screen else runs)

    def start(self, runs: list[Run]) -> None:
        pump = self._pump
        if suspects := [run for run in runs if run.job.flags & claims.SUSPECT]:
            pump.isolation.add(suspects)
            pump.executor.start([run for run in runs if not run.job.flags & claims.SUSPECT])
        else:
            pump.executor.start(runs)
