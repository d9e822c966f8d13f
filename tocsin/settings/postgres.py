"""Settings of the Postgres event log, its mirror and the producer inventory."""

from pydantic import Field, FilePath, SecretStr

from tocsin.schemas.time import HOUR, SECOND
from tocsin.settings.section import PositiveDuration, Section


class PostgresSettings(Section):
    url: SecretStr | None = None


class MirrorSettings(Section):
    # How often to look when no wake-up comes.
    poll_interval: PositiveDuration = SECOND
    # How long a silent leader keeps the lead, and how long one step may wait for a server.
    lease: PositiveDuration = Field(20 * SECOND, ge=SECOND, le=HOUR)
    # Health checks. Port 0 takes a free one.
    host: str = "127.0.0.1"
    port: int = Field(0, ge=0, le=65535)


class ProducersSettings(Section):
    # None means producers.toml in the current folder, if there is one.
    file: FilePath | None = None
