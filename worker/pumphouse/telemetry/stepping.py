"""Puts a step in a span, and loads OpenTelemetry only if the process traces."""

from contextlib import AbstractContextManager, nullcontext

from pumphouse.telemetry import environment

_UNTRACED = nullcontext()


def stepping(
    kind: str, name: str, traceparent: str | None = None, microseconds_ago: int = 0
) -> AbstractContextManager[object]:
    """The last two are for a step that another program has run, and that is only recorded here."""
    if not environment.has_tracer_provider():
        return _UNTRACED
    from pumphouse.telemetry.step_span import step_span

    return step_span(kind, name, traceparent, microseconds_ago) or _UNTRACED
