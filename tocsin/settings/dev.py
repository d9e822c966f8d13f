"""Where the commands find a running `tocsin dev`."""

from pydantic import Field

from tocsin.settings.section import Section


class DevSettings(Section):
    """`tocsin dev`."""

    url: str | None = Field(None, pattern=r"^http://127\.0\.0\.1:\d{1,5}$")
    """Where it listens, which it writes to its own settings file. With this setting, commands ask
    it in place of Kafka."""
