"""OpenTelemetry: metrics for `/metrics`, and traces that cross Kafka in headers.

Nothing is exported, and no span is made, until `telemetry.otlp_endpoint` is set.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gemsbok import settings
from gemsbok.histograms import Histograms, Series

Headers = list[tuple[str, bytes]]
TRACEPARENT = "traceparent"
MOST_TRACES = 32  # followed through one record; beyond that, tracing would cost more than the work
_W3C = TraceContextTextMapPropagator()


class Telemetry:
    def __init__(self, options: settings.Telemetry, name: str, instance: str) -> None:
        self.instance = instance
        resource = Resource({"service.name": name, "service.instance.id": instance})
        self._histograms = Histograms()
        readers: list[MetricReader] = [PrometheusMetricReader(scope_info_enabled=False)]
        self._traces: TracerProvider | None = None
        if options.otlp_endpoint:
            from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            base = options.otlp_endpoint.rstrip("/")
            readers.append(PeriodicExportingMetricReader(OTLPMetricExporter(f"{base}/v1/metrics")))
            self._traces = TracerProvider(ParentBasedTraceIdRatio(options.sample), resource)
            exporter = OTLPSpanExporter(f"{base}/v1/traces")
            self._traces.add_span_processor(
                BatchSpanProcessor(exporter, schedule_delay_millis=1000)
            )
        self._tracer = self._traces.get_tracer("gemsbok") if self._traces else None
        for reader in readers:  # Prometheus's reader has no argument for this
            reader._metric_producers = (self._histograms,)
        self._meters = MeterProvider(readers, resource)
        self._meter = self._meters.get_meter("gemsbok")

    @property
    def tracing(self) -> bool:
        return self._tracer is not None

    def seconds(self, name: str, description: str, **labels: str | int) -> Series:
        """A new series of this process in a histogram."""
        return self._histograms.add(
            f"gemsbok.{name}", description, labels | {"process": self.instance}
        )

    def observe(
        self,
        name: str,
        description: str,
        read: Callable[[], Iterable[tuple[float, dict[str, str]]]],
        counter: bool = False,
    ) -> None:
        """A value that is read only when metrics are collected, and so costs a request nothing."""
        meter: Any = self._meter
        create = meter.create_observable_counter if counter else meter.create_observable_gauge
        create(
            f"gemsbok.{name}",
            [lambda _: [Observation(value, labels) for value, labels in read()]],
            description=description,
        )

    @contextmanager
    def follow(
        self, name: str, headers: Iterable[tuple[str, bytes]], model: str, begin: bool = False
    ) -> Iterator[Headers]:
        """Add a span to each trace in `headers`, and give the headers that carry them on.

        With `begin`, this is a request: it starts a trace if it is not part of one.
        """
        if self._tracer is None:
            yield []
            return
        parents = [value or b"" for key, value in headers if key == TRACEPARENT][:MOST_TRACES]
        spans = [
            self._tracer.start_span(
                name,
                _W3C.extract({TRACEPARENT: parent.decode("latin-1")}),
                SpanKind.SERVER if begin else SpanKind.CONSUMER,
                {"gemsbok.model": model},
            )
            for parent in parents or [b""] * begin
        ]
        onward: Headers = []
        for span in spans:
            if span.is_recording():
                carrier: dict[str, str] = {}
                _W3C.inject(carrier, set_span_in_context(span))
                onward.append((TRACEPARENT, carrier[TRACEPARENT].encode()))
        try:
            yield onward
        except Exception as error:
            for span in spans:
                span.set_status(StatusCode.ERROR, type(error).__name__)
            raise
        finally:
            for span in spans:
                span.end()

    def flush(self) -> None:
        if self._traces:
            self._traces.force_flush(2000)
