"""Runs a worker as a whole process, beside its status port and enqueue API."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NoReturn

from pumphouse.cli.output import Status, note
from pumphouse.cli.process import termination_log
from pumphouse.cli.process.config import Plan
from pumphouse.cli.process.signals import SignalHandler, run_loop
from pumphouse.client.async_client import AsyncClient
from pumphouse.errors import ConfigurationError, PumphouseError
from pumphouse.model.workers import PumpState
from pumphouse.pump.worker import STOPPING_SECONDS, Worker
from pumphouse.telemetry import environment, logs, setup
from pumphouse.telemetry.last_scrape import Scrapers
from pumphouse.util import ports

log = logging.getLogger("pumphouse.worker")

_LIFESPAN_SECONDS = 5.0  # The application has this long to clean up after its last job.
_SCRAPE_SECONDS = 11.0  # A last scrape is waited for until this long after the drain's time is up.


def run(
    signals: SignalHandler,
    make_plan: Callable[[], Plan],
    status_port: int | None,
    watched: list[str],
) -> NoReturn:
    """Run until stopped. With `watched` paths, a failed start waits for an edit and tries again."""
    process = _Process(signals)
    if watched:
        # Cached bytecode is checked by mtime in whole seconds, so it could hide a quick edit.
        sys.dont_write_bytecode = True
        _watch(watched, process.reload)
    try:
        process.run(make_plan(), status_port)
        status = 0
    except PumphouseError as error:
        note(str(error))
        termination_log.write(error)
        status = Status.BAD_INPUT if isinstance(error, ValueError) else Status.FAILED
    except BaseException as error:  # The app's lifespan raised, or code outside a job exited.
        traceback.print_exc()
        termination_log.write(error)
        status = Status.FAILED
    if status and watched and not signals.count:
        signals.on_signal = signals.end
        note("Waiting for a file to change.")
        process.wait_for_reload()
    signals.end(status)


class _Process:
    _client: AsyncClient
    _worker: Worker
    _until_empty: bool

    def __init__(self, signals: SignalHandler) -> None:
        self._signals = signals
        self._main: asyncio.Task[None] | None = None
        self._draining, self._drained = threading.Event(), threading.Event()
        self._reloading = threading.Event()
        self._wake = asyncio.Event()
        self._stray_exit: BaseException | None = None
        self._starting = self._started = self._stopping = self._stopped = False
        self._scrapers: Scrapers | None = None
        self._leave_by = 0.0

    def run(self, plan: Plan, status_port: int | None) -> None:
        handlers, self._until_empty = plan.handlers(), plan.until_empty
        self._signals.reclaim_signals()
        # This follows the import, since an application may set up logging and tracing itself.
        logs.configure()
        name = plan.group.name if plan.group else "pumphouse-worker"
        telemetry = setup.configure(name, prometheus=status_port is not None)
        self._signals.flush = telemetry.shutdown
        self._client = plan.client(handlers)
        self._worker = plan.worker(handlers, self._client, self._recycle)
        self._signals.last_act = self._worker.abandon
        run_loop(self._serve(plan.enqueue_port, status_port, telemetry), self._on_stray_exit)
        if self._stray_exit:
            raise self._stray_exit
        self._stopped = True
        self._wait_for_last_scrape()

    def _wait_for_last_scrape(self) -> None:
        signals = self._signals
        is_hurried = signals.count > 1 or signals.restart_wanted
        # A job whose handler would not stop is handed back only at the exit, which must not wait.
        if self._scrapers and self._started and not (is_hurried or self._worker.pump.held):
            signals.on_signal = signals.end
            self._scrapers.wait(self._leave_by - time.monotonic())

    def _on_stray_exit(self, error: BaseException) -> None:
        """A callback, or a task that is not a job's, has called sys.exit(). The jobs may finish."""
        self._stray_exit = error
        self._stop()

    async def _serve(
        self, api_port: int | None, status_port: int | None, telemetry: setup.Telemetry
    ) -> None:
        worker = self._worker
        self._main = asyncio.current_task()
        self._signals.on_signal = self._stop
        if self._reloading.is_set():
            return
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._client.close)
            # The API comes up first, since a pod's application starts once the status port answers.
            if api_port:
                from pumphouse.server import api

                await stack.enter_async_context(api.serving(self._client, api_port))
            if status_port:
                from pumphouse.server import drain_socket, probes
                from pumphouse.telemetry.metrics import work_done

                self._scrapers = Scrapers(work_done, environment.is_scraped())
                listener = ports.on_every_interface(status_port, "the status port")
                drain_socket.serve(status_port, self._drain)
                view = probes.Status(
                    worker.health,
                    telemetry.metrics_page,
                    self._draining,
                    self._drained,
                    worker.problem,
                    self._scrapers.scrape,
                )
                probes.serve(listener, view)
            await self._work(stack)

    async def _work(self, stack: AsyncExitStack) -> None:
        worker = self._worker
        # The same task must enter and leave the application's lifespan, for any task group in it.
        try:
            if not self._draining.is_set():
                self._starting = True
                await stack.enter_async_context(worker)
                self._started = True
        except asyncio.CancelledError:
            pass
        finally:
            self._starting = False
        if self._started:
            queues = ", ".join(worker.settings.queues)
            log.info("Serving %s, %d jobs at a time.", queues, worker.settings.concurrency)
            if self._until_empty:
                worker.pump.tasks.run_once("until empty", self._stop_when_empty())
            await self._wake.wait()
            await worker.drain()
        log.info("Drained.")
        self._drained.set()
        while not self._stopping:
            self._wake.clear()
            await self._wake.wait()

    async def _stop_when_empty(self) -> None:
        with suppress(PumphouseError):  # A pump that has failed restarts the process.
            await self._worker.until_empty()
            # A drain has another cause, such as a restart for a handler that will not stop.
            if PumpState.DRAINING not in self._worker.pump.state:
                log.info("No job is due or running.")
                self._stop()

    def _on_drain_requested(self) -> None:
        self._wake.set()
        if self._starting and self._main:
            self._starting = False
            self._main.cancel()
        elif self._started and self._signals.count > 1:
            self._worker.hurry()

    # The rest is called from other threads, or from a signal handler.

    def _begin_drain(self) -> None:
        self._draining.set()
        if self._main:
            self._main.get_loop().call_soon_threadsafe(self._on_drain_requested)

    def _drain(self) -> None:
        self._begin_drain()
        self._drained.wait()

    def _stop(self) -> None:
        self._stopping = True
        patience = 0 if self._signals.count > 1 else self._worker.settings.drain_timeout
        self._leave_by = time.monotonic() + patience + _SCRAPE_SECONDS
        self._signals.after(patience + STOPPING_SECONDS, self._on_stop_overdue)
        self._begin_drain()

    def _on_stop_overdue(self) -> None:
        if self._stopped:
            return
        if self._drained.is_set():
            log.warning("The application's lifespan is slow to end.")
            self._signals.after(_LIFESPAN_SECONDS, self._signals.end)
        else:
            log.error("The event loop is blocked: handing the jobs back without it.")
            self._signals.end()

    def _recycle(self) -> None:
        self._signals.restart_wanted = not self._draining.is_set() or self._reloading.is_set()
        self._signals.end()

    def reload(self) -> None:
        self._signals.restart_wanted = True
        self._reloading.set()
        if self._main:
            self._stop()

    def wait_for_reload(self) -> None:
        self._reloading.wait()


def _watch(paths: list[str], on_change: Callable[[], None]) -> None:
    """Watch the Python files under the directories among `paths`, and the files among them."""
    try:
        import watchfiles
    except ImportError:
        raise ConfigurationError(
            '--reload needs watchfiles: pip install "pumphouse[reload]".'
        ) from None

    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    named = [Path(path).absolute() for path in paths]
    is_source = watchfiles.PythonFilter()
    changes = watchfiles.watch(
        *{path if path.is_dir() else path.parent for path in named},  # Editors replace files.
        watch_filter=lambda change, path: is_source(change, path) or Path(path) in named,
        rust_timeout=100,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    early = next(changes)  # Watching begins with this call, which must precede the app's import.

    def wait() -> None:
        changed = early or next(filter(None, changes))
        log.info("%s has changed: reloading.", min(path for _, path in changed))
        on_change()

    threading.Thread(target=wait, name="pumphouse-reload", daemon=True).start()
