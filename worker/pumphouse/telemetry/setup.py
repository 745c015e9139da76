"""Sets OpenTelemetry up from the OTEL_* variables, where the application has not done so itself.

The SDK is slow to import, so each part of it is imported only once it is known to be wanted.
"""

import atexit
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING

from pumphouse.telemetry import environment, sdk_bridge

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    from pumphouse.telemetry.prometheus import MetricsPage

_EXPORT_SECONDS = 2.0  # This is short so that a collector that is down cannot hold up an exit.


class Telemetry:
    """The providers that Pumphouse made. An application's own are never flushed or shut down."""

    def __init__(self) -> None:
        self.tracer_provider: TracerProvider | None = None
        self.meter_provider: MeterProvider | None = None
        self.has_owner = False  # The caller of `configure` owns the call to `shutdown`.
        self._page: MetricsPage | None = None
        self._lock = threading.Lock()
        atexit.register(self.shutdown)

    def start_tracing(self, service_name: str | None) -> "TracerProvider | None":
        with self._lock, environment.logging_sdk_errors():
            if self.tracer_provider is None and (names := environment.exporters("TRACES")):
                self.tracer_provider = _tracer_provider(names, _resource(service_name))
        return self.tracer_provider

    def install_tracing(self, service_name: str | None) -> None:
        if not environment.has_tracer_provider() and (tracers := self.start_tracing(service_name)):
            from opentelemetry import trace

            trace.set_tracer_provider(tracers)

    def install(self, service_name: str | None = None, prometheus: bool = False) -> None:
        self.install_tracing(service_name)
        app_has_provider = environment.has_meter_provider()
        names = [] if app_has_provider else environment.exporters("METRICS")
        if self.meter_provider is None and (names or prometheus) and not environment.is_disabled():
            from opentelemetry import metrics

            with environment.logging_sdk_errors():
                page, resource = None, _resource(service_name)
                if prometheus:
                    from pumphouse.telemetry.prometheus import MetricsPage

                    page = MetricsPage(str(resource.attributes.get("service.instance.id", "")))
                self.meter_provider = _meter_provider(names, page, resource)
                self._page = page
                if not app_has_provider:
                    metrics.set_meter_provider(self.meter_provider)

    def metrics_page(self, accept: str = "") -> tuple[bytes, str]:
        """The body and content type for a scrape's Accept header. OpenMetrics has exemplars."""
        return self._page.render(accept) if self._page else (b"", "text/plain")

    def flush(self) -> None:
        """Export what is waiting, or give up after a short time."""
        providers = (self.tracer_provider, self.meter_provider)
        _run_in_parallel([each.force_flush for each in providers if each], _EXPORT_SECONDS)

    def shutdown(self, timeout: float = _EXPORT_SECONDS) -> None:
        """Export what is waiting and stop the providers, or give up after `timeout`."""
        providers = (self.tracer_provider, self.meter_provider)
        self.tracer_provider = self.meter_provider = None
        _run_in_parallel([each.shutdown for each in providers if each], timeout)


@cache
def telemetry() -> Telemetry:
    return Telemetry()


def configure(service_name: str | None = None, prometheus: bool = False) -> Telemetry:
    """Make and install the global providers that are asked for and missing.

    OTEL_SERVICE_NAME wins over `service_name`. `prometheus` enables the handle's metrics page.
    """
    own = telemetry()
    own.has_owner = True
    own.install(service_name, prometheus)
    return own


def for_children() -> Callable[[], Telemetry] | None:
    """A picklable function that starts tracing in a child process, if this process traces."""
    if (provider := telemetry().tracer_provider) is None:
        return None
    return partial(_trace_child, str(provider.resource.attributes["service.name"]))


def _trace_child(service_name: str) -> Telemetry:
    telemetry().install_tracing(service_name)
    return telemetry()


def is_wanted() -> bool:
    """Install the providers that the OTEL_* variables ask for, and say whether there are any."""
    telemetry().install()
    return environment.has_tracer_provider() or environment.has_meter_provider()


def _resource(service_name: str | None) -> "Resource":
    from opentelemetry.sdk.resources import Resource

    # Older SDKs give no instance id, without which the series of two processes would be mixed.
    resource = sdk_bridge.new_instance().merge(Resource.create())
    if service_name and str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": service_name}))
    return resource


def _tracer_provider(names: list[str], resource: "Resource") -> "TracerProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for name in names:
        exporter = OTLPSpanExporter() if name == "otlp" else ConsoleSpanExporter()
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def _meter_provider(
    names: list[str], page: "MetricsPage | None", resource: "Resource"
) -> "MeterProvider":
    from opentelemetry.sdk.metrics import MeterProvider, export

    from pumphouse.telemetry import metrics
    from pumphouse.telemetry.histogram_exporter import HistogramExporter

    # A spare provider raises for a bad variable now, before a reader starts a thread it would leak.
    MeterProvider(resource=resource, shutdown_on_exit=False)
    readers: list[export.MetricReader] = [page.reader] if page else []
    for name in names:
        with environment.logging_sdk_errors():
            from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter

            exporter = OTLPMetricExporter() if name == "otlp" else export.ConsoleMetricExporter()
            readers.append(export.PeriodicExportingMetricReader(HistogramExporter(exporter)))
    provider = MeterProvider(readers, resource, shutdown_on_exit=False)
    sdk_bridge.renew_instance_after_fork(provider)
    metrics.publish(provider)
    return provider


def _run_in_parallel(calls: Iterable[Callable[[], object]], timeout: float) -> None:
    """Wait at most `timeout`, since the SDK's timeouts do not cover an export under way."""
    deadline = time.monotonic() + timeout
    threads = []
    for call in calls:
        try:
            (thread := threading.Thread(target=call, daemon=True)).start()
            threads.append(thread)
        except RuntimeError:  # Python 3.12 refuses to start a thread in an exit handler.
            call()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
