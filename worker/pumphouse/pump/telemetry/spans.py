"""The spans of a pump, made from times that were noted earlier so that no job waits for them."""

import threading
import time
from typing import Any

from msgspec import Struct
from opentelemetry.trace import (
    INVALID_SPAN_CONTEXT,
    Link,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    Tracer,
)

from pumphouse.model.attempts import Lease, Verdict
from pumphouse.model.claims import CONTINUES_TRACE, Claimed
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.jobs import Cause
from pumphouse.model.waits import Segment
from pumphouse.model.workers import HintState
from pumphouse.pump.core import Poll
from pumphouse.telemetry import semconv, trace_context
from pumphouse.telemetry.histograms import Series

# Traces are capped, since an HTTP handler can pass its context from job to job without end.
MOST_JOBS_A_TRACE = 50
_REMEMBERED_TRACES = 2_000


class PollRecord(Struct, gc=False):
    """One poll and its answer. The times are on time.monotonic."""

    poll: Poll
    answered_at: float
    taken: int
    store_seconds: float | None
    hints: HintState
    hint: tuple[float, str] | None  # This is the time and queue of the hint that caused it.
    error: str | None = None
    is_paid_for: bool = False
    claim_span: SpanContext | None = None


class Observed(Struct, gc=False):
    """The poll and metric series that all the jobs of a lease share."""

    record: PollRecord
    pickups: Series
    success: tuple[str, str]  # This is the key of their successes in the metric of attempts.
    durations: dict[str, Series]  # These are the durations of successes, by kind.


class JobSpan(Struct, eq=False, gc=False):
    """Stands in for a job's `process` span, which is made only when something first uses it."""

    spans: "Spans"
    job: Claimed
    lease: Lease
    started_at: int
    observed: Observed
    cause: Cause
    segments: list[Segment]
    process: Span | None = None
    pickup: Span | None = None
    times: tuple[int, int] = (0, 0)  # `pickup` starts and ends at these times.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.spans.open(self), name)

    @property
    def traceparent(self) -> str | None:
        return trace_context.as_traceparent(self.spans.open(self).get_span_context())

    @property
    def tracestate(self) -> str | None:
        return trace_context.as_tracestate(self.spans.open(self).get_span_context())

    @property
    def wait(self) -> float:
        return (self.started_at - self.job.run_at) / MICROSECONDS


Span.register(JobSpan)


def _wall(monotonic: float) -> int:
    return time.time_ns() - int((time.monotonic() - monotonic) * 1e9)


class Spans:
    def __init__(self, tracer: Tracer, worker: str, sampler_decides: bool) -> None:
        self._tracer = tracer
        self._worker = worker
        self._sampler_decides = sampler_decides
        self._lock = threading.RLock()  # A handler's thread may be the first to use its span.
        self._jobs_in_trace: dict[int, int] = {}

    def open(self, span: JobSpan) -> Span:
        with self._lock:
            if span.process is None:
                span.process = self._start(span)
            return span.process

    def _start(self, span: JobSpan) -> Span:
        job, lease = span.job, span.lease
        producer = trace_context.parse(job.traceparent, job.tracestate)
        continues = bool(job.flags & CONTINUES_TRACE) and self._has_room(producer)
        links = [Link(producer)] if producer.is_valid and not continues else []
        common: dict[str, str | int] = {
            semconv.QUEUE: lease.queue,
            semconv.JOB_ID: str(job.id),
            semconv.KIND: job.kind,
            semconv.ATTEMPT: job.attempt,
        }
        due_at, started_at = span.times = _times(span)
        span.pickup = self._tracer.start_span(
            f"pickup {lease.queue}",
            trace_context.under(producer if continues else INVALID_SPAN_CONTEXT),
            attributes={**semconv.SYSTEM, **common, **_explanation(span)},
            links=links,
            start_time=due_at,
        )
        if job.extras_text and (previous := job.extras.previous_run):
            links = [*links, Link(trace_context.parse(previous))]
        return self._tracer.start_span(
            f"process {lease.queue}",
            trace_context.under(producer if continues else span.pickup.get_span_context()),
            SpanKind.CONSUMER,
            {**semconv.PROCESS, **common, semconv.WORKER: self._worker},
            links,
            started_at,
        )

    def _has_room(self, producer: SpanContext) -> bool:
        if not producer.trace_flags.sampled:  # An unsampled trace cannot hold a traced job.
            return producer.is_valid and self._sampler_decides
        counts = self._jobs_in_trace
        count = counts[producer.trace_id] = counts.pop(producer.trace_id, 0) + 1
        if len(counts) > _REMEMBERED_TRACES:
            del counts[next(iter(counts))]
        return count <= MOST_JOBS_A_TRACE

    def end_pickup(self, span: JobSpan) -> SpanContext | None:
        """Returns the span's context if it was sampled."""
        self.open(span)
        if (pickup := span.pickup) is None or not pickup.is_recording():
            return None
        if (claim := self.poll(span.observed.record)).trace_flags.sampled:
            pickup.add_link(claim)
        self._waterfall(pickup.get_span_context(), span.segments, *span.times)
        pickup.end(span.times[1])
        return pickup.get_span_context()

    def _waterfall(
        self, pickup: SpanContext, segments: list[Segment], start: int, started_at: int
    ) -> None:
        """Makes the children of `pickup`, which follow one another and cover it."""
        parent = trace_context.under(pickup)
        for count, (phase, seconds) in enumerate(segments, 1):
            end = min(start + round(seconds * 1e9), started_at)
            end = started_at if count == len(segments) else end
            self._tracer.start_span(phase.span_name, parent, start_time=start).end(end)
            start = end

    def end_process(
        self, span: JobSpan, at: float, verdict: Verdict, failure: str | None, stack: str | None
    ) -> None:
        process = self.open(span)
        process.set_attribute(semconv.OUTCOME, verdict.value)
        if failure:
            _fail(process, failure)
            if stack:
                details = {"exception.type": failure, "exception.stacktrace": stack}
                process.add_event("exception", details, _wall(at))
        process.end(_wall(at))

    def poll(self, record: PollRecord) -> SpanContext:
        """Makes the trace of `hint`, `poll` and `claim`, once. Returns the claim's context."""
        if record.claim_span is not None:
            return record.claim_span
        poll, start_span = record.poll, self._tracer.start_span
        sent_at, answered_at = _wall(poll.sent_at), _wall(record.answered_at)
        parent = trace_context.under(INVALID_SPAN_CONTEXT)
        common = {**semconv.SYSTEM, semconv.WORKER: self._worker}
        if record.hint:
            heard_at, queue = record.hint
            about = common | {semconv.QUEUE: queue} if queue else common
            hint = start_span("hint", parent, attributes=about, start_time=_wall(heard_at))
            hint.end(sent_at)
            parent = trace_context.under(hint.get_span_context())
        about_poll: dict[str, str | int] = {
            **common,
            semconv.WAKE_SOURCE: poll.source.value,
            semconv.FREE_SLOTS: poll.slots,
            semconv.OUTCOME: poll_outcome(record),
        }
        polling = start_span("poll", parent, attributes=about_poll, start_time=sent_at)
        about_claim: dict[str, str | float] = {**semconv.CLAIM, semconv.BATCH_SIZE: record.taken}
        if len(poll.wants) == 1:
            about_claim[semconv.QUEUE] = poll.wants[0].queue
        if record.store_seconds is not None:
            about_claim["pumphouse.claim.store_duration"] = record.store_seconds
        parent = trace_context.under(polling.get_span_context())
        claim = start_span("claim", parent, SpanKind.CLIENT, about_claim, start_time=sent_at)
        for each in (claim, polling):
            if record.error:
                _fail(each, record.error)
            each.end(answered_at)
        record.claim_span = claim.get_span_context()
        return record.claim_span


def poll_outcome(record: PollRecord) -> str:
    return "claimed" if record.taken else "error" if record.error else "empty"


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute(semconv.ERROR_TYPE, error_type)
    span.set_status(StatusCode.ERROR, error_type)


def _times(span: JobSpan) -> tuple[int, int]:
    """The job's due and start times on this host's clock, with the gap that the store measured."""
    started_at = _wall(span.started_at / MICROSECONDS - span.lease.clock_offset)
    return max(1, started_at - (span.started_at - span.job.run_at) * 1000), started_at


def _explanation(span: JobSpan) -> dict[str, str | float]:
    """These attributes say why the job waited, even if the linked trace was not kept."""
    record = span.observed.record
    return {
        semconv.WAKE_SOURCE: span.lease.wake_source.value,
        semconv.WAIT_CAUSE: span.cause.value,
        semconv.HINT_STATE: record.hints.value,
        semconv.FREE_SLOTS: record.poll.slots,
        "pumphouse.claim.duration": record.answered_at - record.poll.sent_at,
    }
