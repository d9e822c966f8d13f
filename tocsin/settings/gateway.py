"""Settings."""

from tocsin.settings.section import Section


class GatewaySettings(Section):
    pass
