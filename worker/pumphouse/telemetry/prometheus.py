"""The page at /metrics: the SDK's metrics, and the pump's histograms with their exemplars."""

import threading
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.samples import Exemplar

from pumphouse.telemetry import metrics, sdk_bridge
from pumphouse.telemetry.histograms import Series

_OWN_COUNTERS = ("pumphouse_", "messaging_client_consumed_")


class MetricsPage:
    def __init__(self, instance_id: str) -> None:
        # With this label a restart begins new series, so the difference of two samples is exact.
        self._instance = {"service_instance_id": instance_id}
        self._sdk_registry, self._registry = CollectorRegistry(), CollectorRegistry()
        self._lock = threading.Lock()  # Overlapping scrapes would mix their data in the reader.
        self.reader = sdk_bridge.prometheus_reader(self._sdk_registry)
        self._registry.register(self)

    def render(self, accept: str) -> tuple[bytes, str]:
        encode, content_type = choose_encoder(accept)
        with self._lock:
            return encode(self._registry), content_type

    def collect(self) -> Iterator[Metric]:
        for family in self._sdk_registry.collect():
            if family.type == "counter" and family.name.startswith(_OWN_COUNTERS):
                for sample in family.samples:
                    sample.labels.update(self._instance)
            yield family
        for histogram in filter(None, metrics.HISTOGRAMS):
            unit = "seconds" if histogram.unit == "s" else ""
            family = Metric(
                _prometheus_name(histogram.name), histogram.description, "histogram", unit
            )
            for series in list(histogram.values()):
                _add_samples(family, series, self._instance)
            yield family


def _prometheus_name(name: str) -> str:
    return name.replace(".", "_")


def _add_samples(family: Metric, series: Series, instance: dict[str, str]) -> None:
    labels = {_prometheus_name(name): value for name, value in series.attributes.items()} | instance
    counts = list(accumulate(series.counts.copy()))
    for bucket, bound in enumerate([*map(str, series.bounds), "+Inf"]):
        exemplar = None
        if latest := series.exemplars.get(bucket):
            ids = {"trace_id": f"{latest.trace_id:032x}", "span_id": f"{latest.span_id:016x}"}
            exemplar = Exemplar(ids, latest.value, latest.at / 1e9)
        family.add_sample(
            f"{family.name}_bucket", labels | {"le": bound}, counts[bucket], exemplar=exemplar
        )
    family.add_sample(f"{family.name}_count", labels, counts[-1])
    family.add_sample(f"{family.name}_sum", labels, series.total)
