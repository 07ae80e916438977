"""Latency histograms for OpenTelemetry to collect.

The SDK's own take a sixth of a query's time to record one value.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

_BOUNDS = (0.0002, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Series:
    """The seconds recorded under one set of labels."""

    def __init__(self, labels: dict[str, str | int]) -> None:
        self._labels, self._began = labels, time.time_ns()
        self._counts, self._sum = [0] * (len(_BOUNDS) + 1), 0.0

    def record(self, seconds: float) -> None:
        self._counts[bisect_left(_BOUNDS, seconds)] += 1
        self._sum += seconds

    def point(self) -> export.HistogramDataPoint:
        counts = list(self._counts)
        return export.HistogramDataPoint(
            self._labels,
            self._began,
            time.time_ns(),
            sum(counts),
            self._sum,
            counts,
            _BOUNDS,
            None,
            None,
        )


class Histograms(export.MetricProducer):
    def __init__(self) -> None:
        self._all: dict[tuple[str, str], list[Series]] = {}

    def add(self, name: str, description: str, labels: dict[str, str | int]) -> Series:
        self._all.setdefault((name, description), []).append(series := Series(labels))
        return series

    def produce(self, timeout_millis: float = 10_000) -> Iterable[export.ScopeMetrics]:
        cumulative = export.AggregationTemporality.CUMULATIVE
        metrics = [
            export.Metric(
                *about, "s", export.Histogram([each.point() for each in series], cumulative)
            )
            for about, series in list(self._all.items())
        ]
        return [export.ScopeMetrics(InstrumentationScope("gemsbok"), metrics, "")]
