"""Makes the `send` span. It is apart from producer.py because it imports OpenTelemetry."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanContext, SpanKind, StatusCode, Tracer, TracerProvider

from pumphouse.model.inserts import InsertSet
from pumphouse.telemetry import semconv, setup, trace_context
from pumphouse.telemetry.budget import Budget
from pumphouse.telemetry.current_job import carry_running_jobs_trace

_budget = cache(Budget)


def send_span(inserts: InsertSet) -> AbstractContextManager[object] | None:
    """Start the span, or return None and let the jobs carry the caller's trace context."""
    parent = trace.get_current_span().get_span_context()
    if not (inserts.traceparent or parent.is_valid):
        carry_running_jobs_trace(inserts)
    if given := inserts.traceparent:
        parent = trace_context.parse(given, inserts.tracestate)
    elif parent.is_valid:
        _carry(inserts, parent)
    if (tracer := _tracer(trace.get_tracer_provider())) is None:
        return None
    budget, now = _budget(), time.monotonic()
    if not parent.is_valid:
        wanted = budget.routine.take(1, now)
    else:
        wanted = parent.trace_flags.sampled and budget.continued.take(1, now)
    if not (wanted or budget.sampler_decides):
        return None
    attributes: dict[str, str | int] = {**semconv.SEND}
    queues = {options.queue for options in inserts.options}
    kinds = {options.kind for options in inserts.options}
    name = "send"
    if len(queues) == 1:
        attributes[semconv.QUEUE] = queue = queues.pop()
        name = f"send {queue}"
    if len(kinds) == 1:
        attributes[semconv.KIND] = kinds.pop()
    if len(inserts.args) > 1:
        attributes[semconv.BATCH_SIZE] = len(inserts.args)
    parent_context = trace_context.under(parent) if given else None
    span = tracer.start_span(name, parent_context, SpanKind.PRODUCER, attributes)
    _carry(inserts, span.get_span_context())
    return as_current_span(span)


def _carry(inserts: InsertSet, span: SpanContext) -> None:
    inserts.set_trace(trace_context.as_traceparent(span), trace_context.as_tracestate(span))


@cache
def _tracer(provider: TracerProvider) -> Tracer | None:
    if not isinstance(provider, trace.ProxyTracerProvider):
        return provider.get_tracer(semconv.SCOPE)
    # This provider is not made global: that can be done only once, and the application may do it.
    own = setup.telemetry().start_tracing(None)
    return own.get_tracer(semconv.SCOPE) if own else None


@contextmanager
def as_current_span(span: Span) -> Iterator[None]:
    token = context.attach(trace.set_span_in_context(span))
    try:
        yield
    except BaseException as error:
        span.set_attribute(semconv.ERROR_TYPE, semconv.error_type(error))
        span.set_status(StatusCode.ERROR)
        raise
    finally:
        context.detach(token)
        span.end()
