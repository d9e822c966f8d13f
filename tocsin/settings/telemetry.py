"""Settings."""

from tocsin.settings.section import Section


class TelemetrySettings(Section):
    pass


class LogSettings(Section):
    pass
