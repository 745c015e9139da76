"""pumphouse demo"""

import asyncio
import logging
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import click
from opentelemetry.sdk.trace import ReadableSpan

from pumphouse.cli import options
from pumphouse.cli.output import Status, styled
from pumphouse.cli.process.config import Plan
from pumphouse.client.async_client import AsyncClient
from pumphouse.demo import measure, render, scratch_store, tasks, traces
from pumphouse.demo.measure import Round
from pumphouse.doctor.hints import round_trip
from pumphouse.errors import PumphouseError
from pumphouse.model.stats import Stats
from pumphouse.model.workers import HintState
from pumphouse.pump.worker import Worker
from pumphouse.spec import load_file
from pumphouse.util.humanize import format_duration, plain

_MANIFEST = Path(tasks.__file__).with_name("workergroup.yaml")
_SECONDS_WITH_HINTS, _SECONDS_WITHOUT = 2.5, 5.0
_DIM = "bright_black"
_SPAN_COLOURS = {"send": "blue", "pickup": "yellow", "process": "green"}


@click.command()
@options.option("--url", "URL", "Use a scratch schema in this PostgreSQL.")
@options.listen_url
def demo(url: str | None, listen_url: str | None) -> int:
    """Run a WorkerGroup, and measure pickup with hints, with hints cut, and with hints restored.

    It needs no server and no input, and leaves nothing behind.
    """
    # SIGTERM acts as Ctrl-C, so that the scratch store is still removed.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    logging.getLogger("pumphouse.hints").setLevel(logging.ERROR)  # Hints are cut on purpose.
    kept = traces.record_spans()
    with scratch_store.scratch_client(url, listen_url) as client:
        inspector = client.inspector
        # The demo ends its listener's session. Behind a pooler other clients share that session,
        # so it stops here unless a probe shows that the listener's connection is direct.
        if (found := next(round_trip(inspector))).fix:
            raise PumphouseError(f"{found.message} {found.fix}")
        _introduce(inspector.describe() if url else "a temporary SQLite file")
        worker = _worker(client)
        rounds = asyncio.run(_measure(worker, client, on_postgres=bool(url)))
        stats = client.blocking.stats()
    is_sound = _sum_up(rounds, worker.settings.poll_interval)
    _show_figures(stats)
    _show_trace(kept.get_finished_spans(), rounds[-1])
    print()
    if url:
        print(f"The scratch schema {inspector.schema} has been removed.")
    else:
        print("Next, on your own database:  pumphouse demo --url postgresql://…")
    return 0 if is_sound else Status.FAILED


def _worker(client: AsyncClient) -> Worker:
    """The worker that `pumphouse worker -f` would make from the demo's manifest."""
    plan = Plan(
        app=None,
        http=None,
        group=load_file(_MANIFEST),
        in_pod=False,
        url=None,
        schema=None,
        listen_url=None,
        settings={},
        api_port=None,
    )
    return plan.worker(plan.handlers(), client, recycle=lambda: None)


def _introduce(place: str) -> None:
    print(styled("Pumphouse demo.", bold=True), "Every figure below is measured now, here.")
    print(f"This process runs a WorkerGroup on {plain(place)}:\n")
    for line in _MANIFEST.read_text(encoding="utf-8").splitlines():
        print("  " + styled(line, _DIM))
    print(f"\n{styled('Pickup', bold=True)}, from calling enqueue() to the handler's first line.")
    print(f"Each round has {measure.JOBS} jobs, enqueued at random moments.\n")
    print(styled(f"{'':16}{render.axis()}{'median':>9}{'slowest':>10}", bold=True))


async def _measure(worker: Worker, client: AsyncClient, on_postgres: bool) -> list[Round]:
    def is_hearing() -> bool:
        return worker.pump.hint_health.state is HintState.FLOWING

    cut = scratch_store.listener_disconnected if on_postgres else scratch_store.hints_switched_off
    async with worker:
        await measure.until(is_hearing, "the listener")
        first = await _round(client, "Hints on", "green", _SECONDS_WITH_HINTS, "")
        async with cut(client):
            how = "listener ended whenever it returns" if on_postgres else "switched off"
            second = await _round(client, "Hints cut", "yellow", _SECONDS_WITHOUT, how)
        restored_at = time.perf_counter()
        await asyncio.sleep(0.05)  # The pump may not have noticed the last disconnection yet.
        await measure.until(is_hearing, "hints to come back")
        took = format_duration(time.perf_counter() - restored_at)
        how = f"it was back by itself within {took}" if on_postgres else "switched on"
        third = await _round(client, "Hints restored", "green", _SECONDS_WITH_HINTS, how)
    return [first, second, third]


async def _round(client: AsyncClient, name: str, colour: str, seconds: float, how: str) -> Round:
    def line(pickups: list[float]) -> str:
        figures = (
            f"{format_duration(median(pickups)):>9}{format_duration(max(pickups)):>10}"
            if pickups
            else ""
        )
        return f"{name:16}{styled(render.histogram(pickups), colour)}{figures}"

    def redraw(pickups: list[float]) -> None:
        if sys.stdout.isatty():
            print(line(pickups), end="\r", flush=True)

    result = await measure.run(client, seconds, redraw)
    woken = ", ".join(f"{count} by {source}" for source, count in result.woken_by.most_common())
    print(line(list(result.pickups.values())))
    print(styled(f"  {how}{'; ' if how else ''}woken: {woken}", _DIM), flush=True)
    return result


def _sum_up(rounds: list[Round], poll_interval: float) -> bool:
    on, cut, restored = (list(each.pickups.values()) for each in rounds)
    total, succeeded = len(rounds) * measure.JOBS, sum(each.succeeded for each in rounds)
    is_sound = total == succeeded == len(tasks.starts)
    verdict = "Nothing was lost or run twice" if is_sound else "Something went wrong"
    print(
        f"\nHints made the median pickup {median(cut) / median(on + restored):,.0f} times as fast."
    )
    print(
        f"Without them the slowest job waited {format_duration(max(cut))}; pollInterval is", end=" "
    )
    print(f"{poll_interval:g}s.")
    print(styled(f"{verdict}:", "green" if is_sound else "red", bold=True), end=" ")
    print(f"{total} enqueued, {len(tasks.starts)} started, {succeeded} succeeded.")
    return is_sound


def _show_figures(stats: Stats) -> None:
    print(f"\n{styled('What the store counted', bold=True)}, as `pumphouse stats` shows it:")
    slowest = format_duration(stats.pickup_max or 0)
    print(f"  {stats.started} starts, {stats.failed} failures, and waits of up to {slowest}.")
    for lost in stats.causes[:1]:
        seconds = format_duration(lost.seconds)
        print(f"  The most time, {seconds} over {lost.waits} waits, was lost to {lost.cause}.")


def _show_trace(spans: Sequence[ReadableSpan], last: Round) -> None:
    middle = median(last.pickups.values())
    typical_first = sorted(last.pickups, key=lambda job: abs(last.pickups[job] - middle))
    if (found := traces.first_traced(spans, typical_first)) is None:
        print("\nNo trace is shown, because the OTEL_* variables kept the jobs from being traced.")
        return
    job, bars = found
    print(
        f"\n{styled('Where the time went', bold=True)}: the OpenTelemetry spans of job {job},",
        end="",
    )
    print(" a typical one.\n")
    print(styled(f"{'':21}{'':{render.BAR_WIDTH}}{'at':>9}{'took':>10}", bold=True))
    for bar, picture in zip(bars, render.waterfall(bars), strict=True):
        drawn = styled(picture, _SPAN_COLOURS.get(bar.name.split()[0], "cyan"))
        times = f"{bar.start * 1000:6.2f} ms{(bar.end - bar.start) * 1000:7.2f} ms"
        print(f"{'  ' * bar.depth + bar.name:21}{drawn}{times}")
    print(styled("  send is the enqueue with its commit; pickup runs from due to started.", _DIM))
    print(styled("  The spans under pickup are the pump's own trace, which it links to.", _DIM))
