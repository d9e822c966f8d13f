"""The operator's console."""

from pydantic import Field, SecretStr

from tocsin.settings.section import Section


class ConsoleSettings(Section):
    # Without it, there is no console.
    key: SecretStr | None = Field(None, min_length=16, max_length=1024)
