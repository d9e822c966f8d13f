"""Where the commands find a running `tocsin dev`."""

from pydantic import Field

from tocsin.settings.section import Section


class DevSettings(Section):
    # `tocsin dev` writes it to its own settings file. With it, commands ask there and not Kafka.
    url: str | None = Field(None, pattern=r"^http://127\.0\.0\.1:\d{1,5}$")
