"""Settings of the Postgres event log, its mirror and the producer inventory."""

from typing import Annotated

from pydantic import Field, FilePath, SecretStr

from tocsin.schemas.time import HOUR, SECOND
from tocsin.settings.section import Duration, PositiveDuration, Section, between


class PostgresSettings(Section):
    """The database of the event log."""

    url: SecretStr | None = None
    """A libpq URL or connection string."""


class MirrorSettings(Section):
    """`tocsin mirror`."""

    poll_interval: PositiveDuration = SECOND
    """How often the leader looks for events when no append wakes it."""
    lease: Annotated[Duration, between(SECOND, HOUR)] = 20 * SECOND
    """How long a silent leader keeps the lead, and how long one batch may wait for a server. It
    can be from `1s` to `1h`."""
    host: str = "127.0.0.1"
    """The address for health checks."""
    port: int = Field(0, ge=0, le=65535)
    """Their port. With 0 it takes a free one, which is logged."""


class ProducersSettings(Section):
    """The inventory of the code that appends."""

    file: FilePath | None = None
    """By default it is `producers.toml` in the current folder, if there is one."""
