"""The operator's console."""

from typing import Annotated

from pydantic import SecretStr

from tocsin.settings.section import Section, header_key

MIN_KEY_LENGTH = 16


class ConsoleSettings(Section):
    """The operator's console."""

    key: Annotated[SecretStr, header_key(MIN_KEY_LENGTH)] | None = None
    """A secret of at least 16 ASCII characters. Without it, there is no console."""
