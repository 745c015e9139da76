"""Builds the parts of a pump, and connects them to each other."""

import asyncio
import contextvars
import logging
import os
import random
import secrets
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata

from pumphouse.engine.settle import Settled
from pumphouse.model.attempts import Run, Verdict
from pumphouse.model.declarations import Declarations
from pumphouse.model.problems import PumpProblem
from pumphouse.model.retries import Policy
from pumphouse.model.workers import HintState, PumpState, WorkerReport
from pumphouse.pump.completer import Completer
from pumphouse.pump.core import Core
from pumphouse.pump.dispatcher import Dispatcher
from pumphouse.pump.executor import LEASE_LOST, Executor
from pumphouse.pump.heartbeat import Heartbeat
from pumphouse.pump.hint_health import HintHealth
from pumphouse.pump.instruments import GuardedInstruments, Instruments
from pumphouse.pump.isolation import Isolation
from pumphouse.pump.listener import Listener
from pumphouse.pump.maintenance import Maintenance
from pumphouse.pump.obstacles import TICK, Obstacles
from pumphouse.pump.reporter import Reporter
from pumphouse.pump.reviewer import Reviewer
from pumphouse.pump.settings import Settings
from pumphouse.pump.state import StateTracker
from pumphouse.pump.store_health import StoreHealth
from pumphouse.pump.tasks import TaskWatcher
from pumphouse.pump.trial import TrialPod
from pumphouse.pump.wait_cause import WaitCauses
from pumphouse.runners.base import Runner
from pumphouse.stores import Store

log = logging.getLogger("pumphouse.pump")

_FAILURES_TO_GIVE_UP = 2  # One failure may be only a broken connection, not a shortage.


def _version() -> str:
    """What the worker runs. A change of it is marked in the figures."""
    release = "Pumphouse"
    with suppress(metadata.PackageNotFoundError):
        release += f" {metadata.version('pumphouse')}"
    revision = os.environ.get("PUMPHOUSE_REVISION", "")[:64]
    return f"{revision} on {release}" if revision else release


class Pump:
    """A pump lives on one event loop. `Worker` starts and stops it."""

    def __init__(
        self,
        store: Store,
        runner: Runner,
        settings: Settings,
        declarations: Sequence[Declarations],
        on_failed: Callable[[], None],
    ) -> None:
        """`on_failed` is called if a part of the pump fails for good."""
        self.store = store
        self.settings = settings
        self.concurrency = settings.concurrency
        # The operator finds busy pods by this name. A host name can be shared by several pods.
        self.host = (os.environ.get("PUMPHOUSE_POD_NAME") or socket.gethostname())[:64]
        self.name = f"{self.host}:{os.getpid()}:{secrets.token_hex(3)}"
        self.policies: Mapping[str, Policy] = {} if runner.policies is None else runner.policies
        self.loop = asyncio.get_running_loop()
        self.held: set[Run] = set()  # A run is held from its claim until its outcome is stored.
        # This maps the token of each unanswered claim to when the search for its jobs ends.
        self.unseen_claims: dict[int, float] = {}
        self.problem: PumpProblem | None = None  # A part sets this to say why the pump is unready.
        self._began_at = time.monotonic()
        self._version = _version()
        self._kinds = None if runner.policies is None else sorted(runner.policies)
        self.digests = {each.owner: each.digest for each in declarations}

        self.instruments = Instruments()
        self.tasks = TaskWatcher(on_failed)
        self.store_health = StoreHealth(self._on_store_health)
        self.hint_health = HintHealth(bool(store.hint_reach), self._on_hint_state)
        self.channel = store.claim_channel()
        self.core = Core(
            settings.queues,
            settings.concurrency,
            settings.poll_interval,
            self._began_at,
            settings.strict,
            contention_delay=min(random.uniform(0.004, 0.012), settings.poll_interval / 4),
        )
        self.obstacles = Obstacles(self._began_at, self._on_stall)
        self.wait_causes = WaitCauses(
            settings.queues, settings.poll_interval, self.obstacles, self._began_at
        )
        self._ticker: asyncio.TimerHandle | None = None
        self.dispatcher = Dispatcher(self, self._share_connections)
        self.state = StateTracker(self.core, self.obstacles, self.dispatcher.advance)
        on_error = self.store_health.on_error
        self.reviewer = Reviewer(store, self._on_unblocked, on_error)
        self.completer = Completer(
            store,
            self.channel,
            self.policies,
            self._on_stored,
            self.reviewer.review,
            self._on_unblocked,
            on_error,
        )
        self.executor = Executor(
            runner,
            self.policies,
            self.instruments,
            self.completer.add,
            self.dispatcher.on_slot_freed,
            settings.batch_slots,
        )
        self.isolation = Isolation(
            store, settings.lease, self.executor, self.held, self.state, on_error
        )
        self.maintenance = Maintenance(self, declarations, self.dispatcher.on_put_back)
        self.reporter = Reporter(
            store, self.name, self.held, runner.policies, self.maintenance.trusted_now
        )
        self.heartbeat = Heartbeat(
            store,
            settings,
            self.held,
            self._on_leases_checked,
            on_error,
            self._on_heartbeat_failures,
            self.tasks.on_crash,
        )
        self._listener = Listener(
            store, self.hint_health, self.dispatcher, self.heartbeat, self.maintenance
        )
        self.trial = settings.revision and TrialPod(self, settings.revision)

    def start(self, instruments: Instruments | None) -> None:
        """Start the parts that can run before the store is ready."""
        if instruments:
            self.instruments = self.executor.instruments = GuardedInstruments(instruments)
        for_jobs = contextvars.copy_context()  # The app's lifespan may have added to it.
        for_jobs.run(self.instruments.prepare_context)
        for_jobs.run(self.executor.adopt_context)
        loops = {"unblocking": self.reviewer.run, "isolation": self.isolation.run}
        for name, loop in (self.completer.loops() | loops).items():
            self.tasks.keep_running(name, loop)

    def begin_claiming(self) -> None:
        """Start the parts that need the store to be ready."""
        self.store_health.on_answer()
        self._tick()
        self._listener.open()
        self.instruments.hint_state(self.hint_health.state)
        self.state.leave(PumpState.STARTING)
        self.tasks.keep_running("maintenance", self.maintenance.run)
        self.reporter.start()
        if self.trial:
            self.tasks.keep_running("trial", self.trial.run)

    def close(self) -> None:
        for part in (self.dispatcher, self.store_health, self.heartbeat, self.completer):
            part.close()
        self.reporter.close()
        self.reviewer.close()
        self.executor.failure_log.flush()
        self.channel.close()
        self._listener.close()
        if self._ticker:
            self._ticker.cancel()

    def _tick(self) -> None:
        self.obstacles.on_tick(time.monotonic())
        self._ticker = self.loop.call_later(TICK, self._tick)

    @property
    def claiming(self) -> asyncio.Task[None] | None:
        """The claim that is under way, if any."""
        return self.dispatcher.claiming

    def report(self) -> WorkerReport:
        return WorkerReport(
            name=self.name,
            host=self.host,
            owners=list(self.digests),
            queues=list(self.settings.queues),
            kinds=self._kinds,
            concurrency=self.concurrency + self.settings.batch_slots,
            running=len(self.executor.busy),
            poll_interval=self.settings.poll_interval,
            state=self.state.current,
            hints=self.hint_health.state,
            uptime=time.monotonic() - self._began_at,
            lease=self.settings.lease,
            version=self._version,
            digests=self.digests,
            revision=self.settings.revision and self.settings.revision.name,
        )

    # What the runner may ask for

    @property
    def is_claiming(self) -> bool:
        return not self.core.is_held

    @property
    def has_free_slot(self) -> bool:
        return self.executor.slots_in_use < self.concurrency

    def on_batched(self, run: Run) -> None:
        self.executor.on_batched(run)

    def hold(self, state: PumpState) -> None:
        self.state.enter(state)

    def resume(self, state: PumpState) -> None:
        self.state.leave(state)

    def progress_changed(self) -> None:
        self.heartbeat.nudge()

    # Events that concern more than one part

    def _on_store_health(self, is_answering: bool) -> None:
        self.state.set(PumpState.STORE_UNAVAILABLE, not is_answering)
        if is_answering:
            self.maintenance.nudge()
        if PumpState.STARTING not in self.state:
            self.heartbeat.probe()

    def _on_heartbeat_failures(self, count: int) -> None:
        self.state.set(PumpState.LEASES_UNAVAILABLE, count > 0)
        self._share_connections(count, for_leases=True)

    def _share_connections(self, failures: int, for_leases: bool = False) -> None:
        """When connections run out, leases come first, then claims and outcomes, then hints."""
        if failures >= _FAILURES_TO_GIVE_UP:
            # Another client may take the place that the listener frees. The channel's connections
            # are therefore handed over open, so a pump that could claim a job can also renew it.
            if not self._listener.give_up_connection() and for_leases:
                self.channel.give_up_connection()
        elif not (self.dispatcher.claim_failures or PumpState.LEASES_UNAVAILABLE in self.state):
            self._listener.open()

    def _on_stall(self, seconds: float) -> None:
        self.instruments.stalled(seconds)

    def _on_hint_state(self, state: HintState) -> None:
        self.instruments.hint_state(state)
        self.maintenance.nudge()

    def _on_unblocked(self, queues: set[str]) -> None:
        if self.hint_health.state is not HintState.FLOWING:  # Otherwise a hint is on its way.
            self.dispatcher.on_unblocked(queues)

    def _on_stored(self, runs: list[Run], settled: Settled | None) -> None:
        self.dispatcher.on_stored(runs, settled)
        self.reporter.on_stored(runs, settled)
        if settled:
            lost = [
                e for e in settled.stale if not (e.is_unused or settled.verdict_of(e.id, e.token))
            ]
            self._count_lost([e.id for e in lost if e.verdict is not Verdict.LOST])

    def _on_leases_checked(self, lost: list[Run], cancelled: list[Run]) -> None:
        lost = [run for run in lost if not (run.outcome or run.interrupted)]
        self._count_lost([run.job.id for run in lost])
        for run in lost:
            self.executor.interrupt(run, Verdict.LOST, LEASE_LOST)
        for run in cancelled:
            self.executor.interrupt(run, Verdict.CANCELLED, "Cancelled while running.")

    def _count_lost(self, ids: list[int]) -> None:
        if ids:
            log.warning("Lost the leases of %d jobs, among them job %d.", len(ids), ids[0])
            self.instruments.leases_lost(len(ids))
