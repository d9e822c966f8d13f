"""Settings."""

from tocsin.settings.section import Section


class ConsoleSettings(Section):
    pass
