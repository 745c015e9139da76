"""Every use of a private name or an undocumented behaviour of OpenTelemetry's API and SDK.

CI tests their newest releases, since any release may break this file. Importing it imports neither.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.sdk import metrics as sdk
    from opentelemetry.sdk.metrics import Exemplar, export
    from opentelemetry.sdk.metrics.view import Aggregation
    from opentelemetry.sdk.resources import Resource
    from prometheus_client import CollectorRegistry


def is_placeholder(provider: "MeterProvider") -> bool:
    """Whether this is one of the API's own meter providers, which record nothing.

    The API does not export the class of the proxy that it returns until a provider is set.
    """
    return type(provider).__module__.startswith("opentelemetry.metrics")


def preferred_temporality(
    exporter: "export.MetricExporter",
) -> "dict[type, export.AggregationTemporality]":
    """The exporter's choice of delta or cumulative values, for each class of instrument."""
    return exporter._preferred_temporality or {}


def preferred_aggregation(exporter: "export.MetricExporter") -> "dict[type, Aggregation]":
    return exporter._preferred_aggregation or {}


def new_instance() -> "Resource":
    from uuid import uuid4

    from opentelemetry.sdk.resources import Resource

    return Resource({"service.instance.id": str(uuid4())})


def renew_instance_after_fork(provider: "sdk.MeterProvider") -> None:
    """Give a forked child series of its own, on the older SDKs that do not."""

    def renew() -> None:
        provider._sdk_config.resource = provider._sdk_config.resource.merge(new_instance())

    if hasattr(os, "register_at_fork") and not hasattr(provider, "_update_resource"):
        os.register_at_fork(after_in_child=renew)


def prometheus_reader(registry: "CollectorRegistry") -> "export.MetricReader":
    """A reader that reports to `registry` alone, since the global one is the application's."""
    from inspect import signature

    from opentelemetry.exporter.prometheus import PrometheusMetricReader

    known = signature(PrometheusMetricReader).parameters
    wanted: dict[str, Any] = {"scope_info_enabled": False, "registry": registry}
    reader: Any = PrometheusMetricReader(**{name: wanted[name] for name in wanted.keys() & known})
    if "registry" not in known:  # Older releases join the global registry, and leave at shutdown.
        reader.shutdown()
        reader.shutdown = lambda *_, **__: None
        registry.register(reader._collector)
    return cast("export.MetricReader", reader)


def histogram_point(
    attributes: Mapping[str, str],
    start_ns: int,
    end_ns: int,
    bounds: Sequence[float],
    counts: Sequence[int],
    total: float,
    exemplars: "Sequence[Exemplar]",
) -> "export.HistogramDataPoint":
    """A point without a minimum and maximum, which OTLP allows but the SDK's annotations do not."""
    from opentelemetry.sdk.metrics.export import HistogramDataPoint

    absent: Any = None
    return HistogramDataPoint(
        attributes=attributes,
        start_time_unix_nano=start_ns,
        time_unix_nano=end_ns,
        count=sum(counts),
        sum=total,
        bucket_counts=counts,
        explicit_bounds=bounds,
        min=absent,
        max=absent,
        exemplars=exemplars,
    )


def with_scope(
    collected: "export.MetricsData", scope: "export.ScopeMetrics"
) -> "export.MetricsData":
    """Add metrics to what a reader collected, which the SDK always puts under one resource."""
    (resource,) = collected.resource_metrics
    resource = replace(resource, scope_metrics=[*resource.scope_metrics, scope])
    return replace(collected, resource_metrics=[resource])
