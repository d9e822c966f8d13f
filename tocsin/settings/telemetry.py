"""Where logs, traces and metrics go. Nothing is exported until an endpoint or a port is set."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from tocsin.schemas.fields import any_case
from tocsin.schemas.time import SECOND
from tocsin.settings.section import Listed, PositiveDuration, Section

_Signal = Literal["traces", "metrics"]
_LogLevel = Literal["debug", "info", "warning", "error"]
_LogFormat = Literal["auto", "json", "text"]


def _collector(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query:
        # The exporter logs its address when it fails.
        raise ValueError("must hold no credentials: put them in OTEL_EXPORTER_OTLP_HEADERS")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an OTLP/HTTP address such as http://127.0.0.1:4318")
    if parts.path.rstrip("/").endswith(("/v1/traces", "/v1/metrics")):
        raise ValueError("must end before /v1/, which Tocsin adds for each signal")
    return url.rstrip("/")


class TelemetrySettings(Section):
    """Traces and metrics. Nothing is exported until an endpoint or a port is set."""

    otlp_endpoint: Annotated[str, AfterValidator(_collector)] | None = None
    """The address of an OTLP/HTTP collector, without `/v1/...`. gRPC is not supported."""
    otlp_signals: Annotated[tuple[_Signal, ...], Listed] = ("traces", "metrics")
    """Leave out what the collector does not take."""
    otlp_interval: PositiveDuration = 15 * SECOND
    """The time between exports. Spans wait five seconds at most."""
    prometheus_host: str = "127.0.0.1"
    """The address at which `/metrics` is served."""
    prometheus_port: int | None = Field(None, ge=0, le=65535)
    """Serves `/metrics` on this port, without authentication. With 0 it takes a free one."""
    sample_ratio: float = Field(0.01, ge=0, le=1)
    """The share of the events without a `traceparent` that are traced. The others follow their
    producer's decision."""
    max_spans_per_second: int = Field(200, ge=0)
    """The most spans of one worker. Without a limit, a traced broadcast would make a span for every
    phone."""


class LogSettings(Section):
    """The log of every process."""

    level: Annotated[_LogLevel, any_case(_LogLevel)] = "info"
    """The least severe level that is written."""
    format: Annotated[_LogFormat, any_case(_LogFormat)] = "auto"
    """`auto` is text on a terminal, and JSON elsewhere."""
