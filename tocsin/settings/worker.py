"""Settings of `tocsin worker`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, SecretStr

from tocsin.schemas.control import REPORT_INTERVAL
from tocsin.schemas.time import MINUTE, SECOND
from tocsin.settings.section import Duration, PositiveDuration, Section, Size, between


class WorkerSettings(Section):
    """`tocsin worker`."""

    shadow: bool = False
    """Whether the worker only records its outcomes, and sends nothing."""
    allow_missing_providers: bool = False
    """Whether the worker takes partitions even though other workers have a provider that it
    lacks."""
    host: str = "127.0.0.1"
    """The address for health checks and for questions from `tocsin serve`."""
    port: int = Field(0, ge=0, le=65535)
    """Their port. With 0 it takes a free one."""
    advertised_host: str | None = None
    """The address at which `tocsin serve` reaches this worker, if that is not `worker.host`."""
    internal_key: SecretStr | None = Field(None, min_length=16)
    """A secret of at least 16 characters, with which `tocsin serve` may ask the workers about
    people. These requests are plain HTTP, so keep them on a private network."""
    state_dir: Path | None = None
    """A folder for this worker's state alone. By default it is `~/.local/state/tocsin/PREFIX/N`,
    where N is the lowest number that no running worker uses. `XDG_STATE_HOME` is obeyed, and macOS
    uses `~/Library/Application Support`."""
    cache_size: Size = 160 * 1024 * 1024
    """The most memory for decoded rows."""
    standbys: int = Field(1, ge=0, le=8)
    """How many other workers keep a copy of each partition."""
    session_timeout: PositiveDuration = 10 * SECOND
    """The consumer group gives a worker's partitions away after it has been silent for this
    long."""
    report_interval: Annotated[Duration, between(SECOND // 20, REPORT_INTERVAL)] = REPORT_INTERVAL
    """How often the worker reads the control topic and reports there, from `50ms` to `1s`. It
    checks its topics a fifth as often. A shorter time makes tests quicker, but costs CPU."""
    tick_grace: Duration = 5 * SECOND
    """The longest that a timer waits for a lagging router."""
    drain_timeout: Duration = 20 * SECOND
    """The longest that a worker takes to finish its work after SIGTERM."""
    stall_timeout: PositiveDuration = 2 * MINUTE
    """A partition that has work and makes no progress for this long fails `/healthz`. `/readyz` and
    `doctor` show it after 20 seconds."""
