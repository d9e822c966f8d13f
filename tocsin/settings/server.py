"""Settings."""

from tocsin.settings.section import Section


class ServeSettings(Section):
    pass
