"""Records a pump's metrics and spans. `started` and `ended` run for every job."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from functools import cache
from itertools import islice

from opentelemetry.metrics import MeterProvider, get_meter_provider

from pumphouse.model.attempts import FAILURES, Outcome, Run, Verdict
from pumphouse.model.claims import Claim
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.hints import Hint, Topic
from pumphouse.model.jobs import Cause, WakeSource
from pumphouse.model.queues import QueueRecord
from pumphouse.model.waits import PROMPT_SPLIT, Split
from pumphouse.pump.core import Gate, Poll
from pumphouse.pump.instruments import Instruments
from pumphouse.pump.pump import Pump
from pumphouse.pump.telemetry.sampler import Tracing
from pumphouse.pump.telemetry.spans import JobSpan, Observed, PollRecord, poll_outcome
from pumphouse.telemetry import environment, metrics, semconv, setup
from pumphouse.telemetry.histograms import Series
from pumphouse.telemetry.mirror import Mirror

MOST_PROCESS_SERIES = 200  # Producers choose kinds, so nothing else bounds them.
OTHER = "_OTHER"

_SEEDED_QUEUES = 20
_COUNT_DELAYS_AFTER = 0.1
# A run may turn out to have no handler, or to be refused. So its wait is counted when it ends, or
# once it has lasted this long.
_SURELY_STARTED = 0.5
_IGNORED = (Gate.NOT_SERVED, Gate.FULL, Gate.HELD)
_SUCCEEDED = Verdict.SUCCEEDED


class Recorder(Instruments):
    enabled = True

    def __init__(self, pump: Pump) -> None:
        self._pump = pump
        traces = environment.has_tracer_provider() and environment.sampler() != "always_off"
        self._tracing = Tracing(pump.name) if traces else None
        self._mirrors: Sequence[Mirror] = ()
        provider = get_meter_provider()
        if environment.has_meter_provider() and provider is not setup.telemetry().meter_provider:
            self._mirrors = _join(provider)
        self.scans_queues = environment.has_meter_provider()
        self._queues: Sequence[QueueRecord] = ()
        self._durations: dict[str, dict[str, Series]] = {name: {} for name in pump.settings.queues}
        # This holds the hint that caused the current poll, and the one that causes the next.
        self._hints: deque[tuple[float, str]] = deque(maxlen=2)
        self._has_connected = False
        # These waits are not yet in the metrics. The jobs that share a split are of one queue.
        self._delays: dict[Split, tuple[str, list[float]]] = {}
        self._uncounted: dict[Run, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        _seed(list(islice(pump.settings.queues, _SEEDED_QUEUES)))
        metrics.PUMPS.append(self._read)

    async def close(self) -> None:
        self._count_running(age=0)
        self._count_delays()
        for each in (self._tracing, *self._mirrors):
            if each:
                each.flush()
        metrics.PUMPS.remove(self._read)
        # A process that multiprocessing forked ends without running its exit handlers.
        if not (own := setup.telemetry()).has_owner:
            await asyncio.to_thread(own.flush)

    def _read(self) -> metrics.PumpSnapshot:
        """This runs on the thread that collects the metrics."""
        pump = self._pump
        busy = len(pump.executor.busy)
        return metrics.PumpSnapshot(
            pump.state.current, pump.hint_health.state, busy, pump.concurrency, self._queues
        )

    def hint(self, hint: Hint, gate: Gate | None) -> None:
        if hint.topic is Topic.CONNECTED:
            metrics.RECONNECTS.counts[()] += self._has_connected
            self._has_connected = True
        if gate is None and hint.topic is not Topic.MALFORMED:
            return
        metrics.HINTS.counts[()] += 1
        if gate is Gate.ACCEPTED or gate is Gate.HELD:
            self._hints.append((time.monotonic(), hint.text))
        if gate is Gate.COALESCED:
            metrics.COALESCED.counts[()] += 1
        elif gate is not Gate.ACCEPTED:
            metrics.IGNORED.counts[gate or Topic.MALFORMED,] += 1

    def polled(self, poll: Poll, claim: Claim | None, error: Exception | None) -> None:
        now, hint = time.monotonic(), None
        if poll.source is WakeSource.HINT:
            for each in self._hints:
                if each[0] <= poll.sent_at:
                    hint = each
        taken = sum([len(each.jobs) for each in claim.queues]) if claim else 0
        failure = semconv.error_type(error) if error else None
        hints = self._pump.hint_health.state
        in_store = (claim.ended_at - claim.began_at) / MICROSECONDS if claim else None
        record = self._record = PollRecord(poll, now, taken, in_store, hints, hint, failure)
        metrics.POLLS.counts[poll.source, poll_outcome(record)] += 1
        metrics.CLAIM[()].record(now - poll.sent_at)
        if taken:
            metrics.BATCH[()].record(taken)
        elif self._tracing:
            self._tracing.polled(record)

    def leased(self, runs: Sequence[Run]) -> None:
        lease, jobs = runs[0].lease, len(runs)
        queue = lease.queue
        metrics.ACQUIRED.counts[queue,] += jobs
        pickups = metrics.PICKUP[queue, lease.wake_source]
        observed = Observed(self._record, pickups, (queue, "succeeded"), self._durations[queue])
        for run in runs:
            run.observed = observed

    def prepare_context(self) -> None:
        if self._tracing:
            self._tracing.prepare_context()

    def started(self, run: Run) -> None:
        observed: Observed = run.observed
        wait = ((run.started_at or 0) - run.job.run_at) / MICROSECONDS
        self._uncounted[run] = wait
        if self._timer is None:
            self._timer = self._pump.loop.call_later(_SURELY_STARTED, self._count_running)
        if self._tracing:
            self._tracing.started(run, wait, observed.record.answered_at)

    def _count_running(self, age: float = _SURELY_STARTED) -> None:
        now, self._timer = time.monotonic(), None
        for run in [run for run in self._uncounted if now - run.began_at >= age]:
            self._count_wait(run, self._uncounted.pop(run))
        if self._uncounted:
            self._timer = self._pump.loop.call_later(_SURELY_STARTED, self._count_running)

    def _count_wait(self, run: Run, wait: float) -> None:
        run.observed.pickups.record(wait)
        if (split := run.split) is not PROMPT_SPLIT:
            if not self._delays:
                self._pump.loop.call_later(_COUNT_DELAYS_AFTER, self._count_delays)
            if (delays := self._delays.get(split)) is None:
                delays = self._delays[split] = (run.lease.queue, [])
            delays[1].append(wait)

    def _count_delays(self) -> None:
        """In a backlog many jobs share each split, so their waits are counted together."""
        for split, (queue, waits) in self._delays.items():
            metrics.DELAYED.counts[queue, split.cause] += len(waits)
            for cause, share in split.shares:
                metrics.LOST_TIME.counts[queue, cause] += share * sum(waits)
        self._delays.clear()

    def ended(self, run: Run, outcome: Outcome, error: BaseException | None) -> None:
        now, lease, kind = time.monotonic(), run.lease, run.job.kind
        observed: Observed = run.observed
        verdict, failure = outcome.verdict, None
        wait = self._uncounted.pop(run, None)
        if wait is not None and (verdict is _SUCCEEDED or not outcome.is_unused):
            self._count_wait(run, wait)
        if verdict is _SUCCEEDED:
            metrics.ATTEMPTS.counts[observed.success] += 1
            if (series := observed.durations.get(kind)) is None:
                series = _process_series(lease.queue, kind, "")
                if len(observed.durations) < MOST_PROCESS_SERIES:
                    observed.durations[kind] = series
        else:
            metrics.ATTEMPTS.counts[lease.queue, verdict.value] += 1
            if verdict in FAILURES:
                failure = verdict.value if error is None else semconv.error_type(error)
            series = _process_series(lease.queue, kind, failure or "")
        took = now + lease.clock_offset - (run.started_at or 0) / MICROSECONDS
        series.record(took if took > 0 else 0.0)
        if self._tracing and (failure or type(run.trace) is JobSpan):
            self._tracing.ended(run, now, verdict, failure, error)
            if verdict is not _SUCCEEDED and type(run.trace) is JobSpan:
                outcome.traceparent = run.traceparent

    def stalled(self, seconds: float) -> None:
        metrics.STALL[()].record(seconds)

    def leases_lost(self, count: int) -> None:
        metrics.LOST.counts[()] += count

    def leases_reaped(self, count: int) -> None:
        metrics.REAPED.counts[()] += count

    def queues_scanned(self, queues: Sequence[QueueRecord]) -> None:
        worst_first = sorted(queues, key=lambda queue: (-queue.oldest_wait, -queue.running))
        self._queues = worst_first[: metrics.MAX_REPORTED_QUEUES]


def _process_series(queue: str, kind: str, failure: str) -> Series:
    key = (queue, kind, failure)
    if len(metrics.PROCESS) >= MOST_PROCESS_SERIES and key not in metrics.PROCESS:
        key = (queue, OTHER, failure and OTHER)
    return metrics.PROCESS[key]


@cache
def _join(provider: MeterProvider) -> list[Mirror]:
    """Report to the application's own provider."""
    metrics.publish(provider)
    return [Mirror(each, provider.get_meter(semconv.SCOPE)) for each in metrics.HISTOGRAMS]


def _seed(queues: Sequence[str]) -> None:
    """Start series at zero: Prometheus sees no increase in one that is born with its first job."""
    for tally in (metrics.HINTS, metrics.COALESCED, metrics.RECONNECTS, metrics.LOST):
        tally.counts[()] += 0
    metrics.REAPED.counts[()] += 0
    metrics.STALL[()]
    for gate in _IGNORED:
        metrics.IGNORED.counts[gate,] += 0
    for source in WakeSource:
        for outcome in ("claimed", "empty", "error"):
            metrics.POLLS.counts[source, outcome] += 0
    for queue in queues:
        metrics.ACQUIRED.counts[queue,] += 0
        for source in WakeSource:
            metrics.PICKUP[queue, source]
        for cause in set(Cause) - {Cause.NONE}:
            metrics.DELAYED.counts[queue, cause] += 0
            metrics.LOST_TIME.counts[queue, cause] += 0.0
        for verdict in Verdict:
            metrics.ATTEMPTS.counts[queue, verdict.value] += 0
