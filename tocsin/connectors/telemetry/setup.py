"""Turning logs and telemetry on for a process."""

from collections.abc import Callable

from opentelemetry import metrics, trace

from tocsin.connectors.telemetry.instruments import turn_on
from tocsin.connectors.telemetry.logs import set_up_logs
from tocsin.schemas.errors import SettingsError
from tocsin.settings import Settings
from tocsin.settings.telemetry import TelemetrySettings


def set_up(settings: Settings, process: str) -> None:
    set_up_logs(settings.log, process)
    if start_export := exporter_for(settings.telemetry):
        start_export(settings.telemetry, process)
    # Whoever starts Tocsin may have brought an SDK of their own.
    turn_on(
        settings.telemetry,
        traces=_is_sdk(trace.get_tracer_provider()),
        metrics=_is_sdk(metrics.get_meter_provider()),
    )


def exporter_for(telemetry: TelemetrySettings) -> Callable[[TelemetrySettings, str], None] | None:
    """The function that starts the export, or None if the settings ask for no export."""
    if telemetry.otlp_endpoint is None and telemetry.prometheus_port is None:
        return None
    try:
        from tocsin.connectors.telemetry.export import start_export
    except ImportError:
        key = "otlp_endpoint" if telemetry.otlp_endpoint else "prometheus_port"
        raise SettingsError(
            f"setting telemetry.{key}: needs the telemetry extra: pip install 'tocsin[telemetry]'"
        ) from None
    return start_export


def _is_sdk(provider: object) -> bool:
    return not type(provider).__module__.startswith((trace.__name__, metrics.__name__))
