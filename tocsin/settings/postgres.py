"""Settings."""

from tocsin.settings.section import Section


class PostgresSettings(Section):
    pass


class ProducersSettings(Section):
    pass
