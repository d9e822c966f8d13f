"""The OpenTelemetry SDK with its exporters. Importing this needs the `telemetry` extra."""

import logging
import os
import socket
from importlib.metadata import version

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased
from prometheus_client import start_http_server

from tocsin.schemas.errors import SettingsError
from tocsin.schemas.time import MILLISECOND
from tocsin.settings.telemetry import TelemetrySettings

logger = logging.getLogger(__name__)

# The timeout of an export, including retries. The last export is at exit, where a dead collector
# must not use up the grace period.
_EXPORT_SECONDS = 3
_LONGEST_SPAN_DELAY_MS = 5000


def start_export(telemetry: TelemetrySettings, process: str) -> None:
    """Start the exporters. They run in their own threads, so that no collector can delay a push."""
    resource, endpoint = _resource(process), telemetry.otlp_endpoint
    interval_ms = max(1, telemetry.otlp_interval // MILLISECOND)
    readers: list[MetricReader] = []
    if telemetry.prometheus_port is not None:
        _serve_prometheus(telemetry.prometheus_host, telemetry.prometheus_port)
        readers.append(PrometheusMetricReader())
    if endpoint and "metrics" in telemetry.otlp_signals:
        exporter = OTLPMetricExporter(f"{endpoint}/v1/metrics", timeout=_EXPORT_SECONDS)
        readers.append(PeriodicExportingMetricReader(exporter, interval_ms))
    if readers:
        metrics.set_meter_provider(MeterProvider(readers, resource, AlwaysOffExemplarFilter()))
    if endpoint and "traces" in telemetry.otlp_signals:
        # A worker samples its `push.send` spans itself, so the SDK must keep them all.
        ratio = 1.0 if process == "worker" else telemetry.sample_ratio
        provider = TracerProvider(ParentBased(TraceIdRatioBased(ratio)), resource)
        spans = OTLPSpanExporter(f"{endpoint}/v1/traces", timeout=_EXPORT_SECONDS)
        delay_ms = min(interval_ms, _LONGEST_SPAN_DELAY_MS)
        provider.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=delay_ms))
        trace.set_tracer_provider(provider)


def _resource(process: str) -> Resource:
    # Avoid `Resource.create`, which runs all installed detectors. Some query a cloud's metadata
    # address.
    own = {
        "service.name": f"tocsin-{process}",
        "service.version": version("tocsin"),
        "service.instance.id": f"{socket.gethostname()}-{os.getpid()}",
    }
    return Resource(own).merge(OTELResourceDetector().detect())


def _serve_prometheus(host: str, port: int) -> None:
    try:
        server, _ = start_http_server(port, host)
    except OSError as error:
        raise SettingsError(
            f"settings telemetry.prometheus_host and telemetry.prometheus_port: {error.strerror}"
        ) from None
    logger.info("metrics on %s port %d", host, server.server_port)
