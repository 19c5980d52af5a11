"""Reports a slow service through the OpenTelemetry SDK until it is killed: WHAT PROTOCOL URL."""

import importlib
import sys
import time

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind

LATENCY_MS = 900

what, protocol, url = sys.argv[1:]
resource = Resource.create({"service.name": "shop"})
endpoint = f"{url}/v1/{what}" if protocol == "http" else url
exporters = f"opentelemetry.exporter.otlp.proto.{protocol}"

if what == "traces":
    exporter = importlib.import_module(f"{exporters}.trace_exporter").OTLPSpanExporter(endpoint)
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=200))
    tracer = provider.get_tracer("test")

    def report():
        start = time.time_ns() - LATENCY_MS * 1_000_000
        tracer.start_span("GET /", kind=SpanKind.SERVER, start_time=start).end()
else:
    exporter = importlib.import_module(f"{exporters}.metric_exporter").OTLPMetricExporter(endpoint)
    reader = PeriodicExportingMetricReader(exporter, export_interval_millis=200)
    meter = MeterProvider([reader], resource).get_meter("test")
    histogram = meter.create_histogram("http.server.duration", unit="ms")

    def report():
        histogram.record(LATENCY_MS)


while True:
    report()
    time.sleep(0.01)
