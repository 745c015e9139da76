"""A pump inside the caller's process: how it starts, drains and stops, and whether it is well."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Literal, NamedTuple, Self

from pumphouse.app import App
from pumphouse.errors import ConfigurationError, PumphouseError, StoreUnavailable
from pumphouse.model import validation
from pumphouse.model.declarations import Declarations
from pumphouse.model.durations import Duration, positive_seconds, seconds
from pumphouse.model.problems import PumpProblem, Reason
from pumphouse.model.retries import Policy
from pumphouse.model.trials.record import Revision
from pumphouse.model.workers import PumpState
from pumphouse.pump import stragglers
from pumphouse.pump.executor import GRACE
from pumphouse.pump.instruments import Instruments, guarded
from pumphouse.pump.pump import Pump
from pumphouse.pump.settings import (
    DEFAULT_CONCURRENCY,
    Settings,
    batch_slots_for,
    child_limits,
    weights,
)
from pumphouse.pump.until_empty import wait_until_empty
from pumphouse.pump.watchdog import Watchdog
from pumphouse.runners.base import Host, Runner
from pumphouse.runners.process.pool import ProcessPool
from pumphouse.runners.python import PythonRunner
from pumphouse.runners.sentinel.watch import Sentinel
from pumphouse.stores import Location, Password, Store, migrations, store_for
from pumphouse.telemetry import setup
from pumphouse.util.threads import DaemonThreadPool, require_real_threads, wait_until

log = logging.getLogger("pumphouse.pump")

_STORING_SECONDS = 2.5  # A drain has this long to store outcomes, even when its time is up.
_REPORTING_SECONDS = 10.0  # A drain may spend this much of its time on reporting its figures.
STOPPING_SECONDS = GRACE + _STORING_SECONDS + 0.5  # Stopping may take this beyond the timeout.
WEDGED_SECONDS = 120.0  # An event loop that is blocked for longer fails liveness.
_FIRST_TRY_SECONDS = 20.0  # Entering waits this long for the store, as a migration can be slow.


class Health(NamedTuple):
    live: bool
    ready: bool
    detail: str


class Worker:
    """Use it as `async with Worker(app, url):`. Leaving the block drains it."""

    def __init__(
        self,
        app: App | Runner,
        url: str | Location | Store | None = None,
        *,
        queues: Iterable[str] | Mapping[str, int] | None = None,
        dispatch: Literal["weighted", "strict"] = "weighted",
        concurrency: int | None = None,
        poll_interval: Duration = 1.0,
        lease: Duration = 30.0,
        drain_timeout: Duration = 25.0,
        max_jobs_per_child: int | None = None,
        max_child_memory: int | str | None = None,
        schema: str | None = None,
        listen_url: str | None = None,
        password: Password | None = None,
        migrate: bool = True,
        declarations: Declarations | None = None,
        revision: Revision | None = None,
        instruments: Instruments | None = None,
        recycle: Callable[[], object] | None = None,
    ) -> None:
        """`recycle` replaces the process. It is called, on any thread, when the pump has failed or
        a handler will not stop. It must call `abandon` as the last thing that the process does.
        """
        require_real_threads()
        if isinstance(app, App):
            url, schema = url or app.url, schema or app.schema
            if password is None and not isinstance(url, Store):
                password = app.password
        elif not hasattr(app, "serving"):
            raise ConfigurationError(
                f"A worker takes an App, not a {type(app).__name__}: write Worker(app, url)."
            )
        children = partial(ProcessPool, limits=child_limits(max_jobs_per_child, max_child_memory))
        self._runner: Runner = (
            PythonRunner(app, children=children, sentinel=self._sentinel_for)
            if isinstance(app, App)
            else app
        )
        if dispatch not in ("weighted", "strict"):
            raise ConfigurationError(f"dispatch {dispatch!r} is unknown: use weighted or strict.")
        batch_slots = batch_slots_for(app) if concurrency is None and isinstance(app, App) else 0
        concurrency = DEFAULT_CONCURRENCY if concurrency is None else concurrency
        self.settings = Settings(
            queues=weights(self._runner.queues if queues is None else queues),
            strict=dispatch == "strict",
            concurrency=validation.integer(concurrency, "concurrency", most=100_000),
            poll_interval=positive_seconds(poll_interval, "poll_interval"),
            lease=positive_seconds(lease, "lease"),
            drain_timeout=seconds(drain_timeout, "drain_timeout"),
            migrate=migrate,
            revision=revision,
            batch_slots=batch_slots,
        )
        if self.settings.lease < 0.3:
            raise ConfigurationError(f"lease {lease!r} is too short to renew: give 0.3 s or more.")
        self._owns_store = not isinstance(url, Store)
        self.store = store_for(url, schema=schema, listen_url=listen_url, password=password)
        self._declarations = [each for each in (self._runner.declarations, declarations) if each]
        self._instruments = instruments
        self._recycle = recycle and guarded(recycle, "recycle")
        self._app = app if isinstance(app, App) else None
        self._pump: Pump | None = None
        self._watchdog: Watchdog | None = None
        self._stack = AsyncExitStack()
        self._draining: asyncio.Task[None] | None = None
        self._is_hurried = False

    def _sentinel_for(self, host: Host, policies: Mapping[str, Policy]) -> Sentinel:
        return Sentinel(
            host, self._app, policies, self.settings.lease, ends_process=bool(self._recycle)
        )

    @property
    def pump(self) -> Pump:
        if self._pump is None:
            raise PumphouseError("The worker has not started: use `async with Worker(...)`.")
        return self._pump

    async def __aenter__(self) -> Self:
        """Raises for a fault that waiting cannot mend. A store that is down is waited out."""
        async with AsyncExitStack() as stack:
            if self._owns_store:
                stack.callback(self.store.close)
            pump = self._pump = Pump(
                self.store, self._runner, self.settings, self._declarations, self._on_failed
            )
            watchdog = self._watchdog = Watchdog(pump, self.drain, self._recycle)
            self._draining, self._is_hurried = None, False
            stack.push_async_callback(asyncio.sleep, 0)  # This lets the listener's task end.
            stack.callback(pump.close)
            if not self._recycle:  # The process may go on, and its handlers with it.
                stack.callback(stragglers.keep, pump)
            await stack.enter_async_context(self._runner.serving(pump))
            require_real_threads()  # Loading the app or its lifespan may have patched them.
            # The instruments come after the app's lifespan, which may set OpenTelemetry up.
            pump.start(self._instruments or _instruments_for(pump))
            stack.push_async_callback(pump.instruments.close)
            stack.push_async_callback(self._stop)
            pump.tasks.keep_running("watchdog", watchdog.run)
            pump.heartbeat.start(watchdog.check_event_loop)
            first_try = pump.loop.create_future()
            pump.tasks.run_once("start-up", self._open(first_try))
            await asyncio.wait([first_try], timeout=_FIRST_TRY_SECONDS)
            if not first_try.cancel():
                first_try.result()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def _open(self, first_try: asyncio.Future[None]) -> None:
        pump, threads, backoff = self.pump, DaemonThreadPool("pumphouse-migrate"), 0.05
        # SQLite's own `verify` would migrate, so the base class's is used.
        migrate = partial(migrations.migrate, self.store, waits_for_indexes=False)
        prepare = migrate if self.settings.migrate else self.store.verify
        while True:
            try:
                if self._app:
                    await threads.run(self._app.prepare, self.store, self.settings.concurrency)
                await threads.run(prepare)
                # The first claim must obey the declared limits.
                await pump.maintenance.declare()
                break
            except Exception as error:
                if not first_try.done() and not isinstance(error, StoreUnavailable):
                    return first_try.set_exception(error)
                pump.store_health.on_error(error)
                if not first_try.done():
                    first_try.set_result(None)
            finally:
                threads.close()
            await asyncio.sleep(backoff := min(2 * backoff, 1))
        pump.begin_claiming()
        if not first_try.done():
            first_try.set_result(None)

    def health(self) -> Health:
        """This is cheap, and safe from any thread."""
        if (pump := self._pump) is None or self._watchdog is None:
            return Health(True, False, PumpState.STARTING.value)
        if (blocked := time.monotonic() - self._watchdog.beat_at) > WEDGED_SECONDS:
            return Health(False, False, f"the event loop has been blocked for {blocked:.0f} s")
        if self._watchdog.needs_restart:
            return Health(False, False, "a handler will not stop")
        state = pump.state.current
        return Health(state is not PumpState.FAILED, state.is_ready, state.value)

    def problem(self) -> PumpProblem | None:
        """Why the worker is not ready, with no secret in it. This is safe from any thread."""
        if (pump := self._pump) is None:
            return None
        if not (health := self.health()).live:
            return PumpProblem(Reason.PUMP_FAILED, f"The worker is stuck: {health.detail}.")
        if PumpState.OUTDATED in pump.state:
            message = "The store has been migrated beyond this release: upgrade Pumphouse."
            return PumpProblem(Reason.STORE_SCHEMA_MISMATCH, message)
        if problem := pump.store_health.problem:
            return problem
        if PumpState.LEASES_UNAVAILABLE in pump.state:
            message = "Leases cannot be renewed: the database may have no connection to spare."
            return PumpProblem(Reason.STORE_REFUSED, message)
        if PumpState.APPLICATION_UNAVAILABLE in pump.state and not pump.problem:
            message = "The application is not listening."
            return PumpProblem(Reason.APPLICATION_NOT_LISTENING, message)
        if pump.state.current is PumpState.ON_TRIAL:
            message = "The new revision is on trial, until its jobs go as well as the old pods' do."
            return PumpProblem(Reason.ON_TRIAL, message)
        return pump.problem

    def _on_failed(self) -> None:
        if PumpState.FAILED not in self.pump.state:
            self.pump.state.enter(PumpState.FAILED)
            if recycle := self._recycle:
                self._begin_drain().add_done_callback(lambda _: recycle())

    async def until_empty(self) -> None:
        """Wait until no job of the worker's queues is due or running, here or on any worker."""
        await wait_until_empty(self.pump)

    # Stopping

    async def drain(self) -> None:
        """Stop claiming, let jobs finish within the drain timeout, and hand the rest back."""
        await asyncio.shield(self._begin_drain())

    def _begin_drain(self) -> asyncio.Task[None]:
        if self._draining is None:
            self.pump.state.enter(PumpState.DRAINING)
            self._draining = asyncio.create_task(self._drain())
        return self._draining

    def hurry(self) -> None:
        """Cut a drain short, by stopping the jobs that it is waiting for."""
        self._is_hurried = True
        if self._watchdog:
            self._watchdog.stop_handlers()

    def abandon(self) -> None:
        """Settle the jobs that remain, without the event loop. The process must end next."""
        if pump := self._pump:
            stragglers.settle_at_exit(pump, self.store, list(pump.held))
            if pump.reporter.has_counts:
                pump.reporter.flush()

    async def _drain(self) -> None:
        pump, deadline = self.pump, time.monotonic() + self.settings.drain_timeout
        if busy := pump.executor.busy:
            log.info(
                "Draining: %d jobs have %g s to finish.", len(busy), self.settings.drain_timeout
            )
        pump.maintenance.nudge()
        if self._watchdog:
            await self._watchdog.end_handlers(self.settings.drain_timeout)

        def unsettled() -> int:  # A job whose handler will not stop has no outcome yet.
            return sum(run.outcome is not None for run in pump.held)

        await wait_until(
            lambda: not (unsettled() or pump.claiming or pump.reviewer.is_busy),
            _STORING_SECONDS,
        )
        await wait_until(lambda: not unsettled() or self._is_hurried, deadline - time.monotonic())
        if count := unsettled():
            log.warning("%d jobs could not be settled, and will run again if they may.", count)
        left = deadline + GRACE + _STORING_SECONDS - time.monotonic()
        most = _REPORTING_SECONDS if pump.store_health.error is None else 0.25
        await pump.maintenance.flush_figures(min(max(left, 0.1), most))

    async def _stop(self) -> None:
        pump = self.pump
        try:
            await self.drain()
        finally:
            self.hurry()
            await pump.tasks.stop(pump.claiming, self._draining)
        if pump.store_health.error is None and PumpState.STARTING not in pump.state:
            with suppress(PumphouseError, TimeoutError):
                async with asyncio.timeout(0.5):
                    await pump.maintenance.leave()


def _instruments_for(pump: Pump) -> Instruments | None:
    if not setup.is_wanted():
        return None
    from pumphouse.pump.telemetry.recorder import Recorder

    return Recorder(pump)
