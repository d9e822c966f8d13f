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
    otlp_endpoint: Annotated[str, AfterValidator(_collector)] | None = None
    otlp_signals: Annotated[tuple[_Signal, ...], Listed] = ("traces", "metrics")
    otlp_interval: PositiveDuration = 15 * SECOND
    prometheus_host: str = "127.0.0.1"
    prometheus_port: int | None = Field(None, ge=0, le=65535)
    # For events without a traceparent. The others follow their producer's decision.
    sample_ratio: float = Field(0.01, ge=0, le=1)
    # One sampled broadcast would otherwise be a span for every phone.
    max_spans_per_second: int = Field(200, ge=0)


class LogSettings(Section):
    level: Annotated[_LogLevel, any_case(_LogLevel)] = "info"
    # "auto" is text on a terminal, and JSON elsewhere.
    format: Annotated[_LogFormat, any_case(_LogFormat)] = "auto"
