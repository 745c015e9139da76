"""Makes the span of a step. It is apart from stepping.py because it imports OpenTelemetry."""

import re
import time
from contextlib import AbstractContextManager
from functools import cache

from opentelemetry import trace

from pumphouse.telemetry import semconv, trace_context
from pumphouse.telemetry.budget import Budget
from pumphouse.telemetry.send_span import as_current_span

# Collectors make metrics from the names of spans, and a step's name may hold an id.
MOST_NAMES = 200
_WORD_WITH_A_DIGIT = re.compile(r"[^\W_]*\d[^\W_]*")

_names: set[str] = set()
_budget = cache(Budget)


def step_span(
    kind: str, name: str, traceparent: str | None, microseconds_ago: int
) -> AbstractContextManager[object] | None:
    """Start the span, or return None if its job is not traced or the budget is spent."""
    under = trace_context.under(trace_context.parse(traceparent)) if traceparent else None
    parent, budget = trace.get_current_span(under).get_span_context(), _budget()
    if not (parent.trace_flags.sampled and budget.continued.take(1, time.monotonic())):
        return None
    span = trace.get_tracer(semconv.SCOPE).start_span(
        _span_name(kind, name),
        under,
        attributes={semconv.STEP: name},
        start_time=time.time_ns() - 1000 * microseconds_ago,
    )
    return as_current_span(span)


def _span_name(kind: str, name: str) -> str:
    masked = f"{kind} {_WORD_WITH_A_DIGIT.sub('#', name)}"
    if len(_names) < MOST_NAMES:
        _names.add(masked)
    return masked if masked in _names else kind
