"""Where `tocsin serve` listens, and who may post events to it."""

from typing import Annotated, Self

from pydantic import Field, SecretStr, model_validator

from tocsin.schemas.fields import Id
from tocsin.settings.section import Listed, Section, header_key

EVERY_WORKSPACE = "*"
MIN_KEY_LENGTH = 24


class ApiKey(Section):
    key: Annotated[SecretStr, header_key(MIN_KEY_LENGTH)]
    """A secret of at least 24 ASCII characters, without spaces."""
    workspaces: Annotated[tuple[Id, ...], Listed, Field(min_length=1)]
    """The workspaces that the key is for, or `*`."""
    events_per_second: int | None = Field(None, ge=1)
    """This key's rate, in place of `serve.events_per_second`."""


class ServeSettings(Section):
    """`tocsin serve`, and the API keys of your back end."""

    host: str = Field("127.0.0.1", min_length=1)
    """The address. It serves plain HTTP, so put TLS in front of it."""
    port: int = Field(8080, ge=0, le=65535)
    """The port. With 0 it takes a free one."""
    api_keys: dict[str, ApiKey] = Field(default_factory=dict)
    events_per_second: int = Field(10_000, ge=1)
    """The rate of each key on each server, with bursts of five seconds. A request costs its events
    or its KiB, whichever are more."""

    @model_validator(mode="after")
    def _keys_differ(self) -> Self:
        names: dict[SecretStr, str] = {}
        for name, entry in self.api_keys.items():
            if (first := names.setdefault(entry.key, name)) != name:
                raise ValueError(f"api_keys.{first} and api_keys.{name} have the same key")
        return self
