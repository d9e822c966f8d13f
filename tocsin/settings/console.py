"""The operator's console."""

from pydantic import SecretStr, field_validator

from tocsin.settings.section import Section

MIN_KEY_LENGTH = 16


class ConsoleSettings(Section):
    # Without it, there is no console.
    key: SecretStr | None = None

    @field_validator("key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        # A secret that is read from a file often ends in a line break.
        text = key.get_secret_value().strip()
        if len(text) < MIN_KEY_LENGTH or not all("!" <= character <= "~" for character in text):
            raise ValueError(
                f"must be at least {MIN_KEY_LENGTH} ASCII characters without spaces: "
                "make one with openssl rand -hex 32"
            )
        return SecretStr(text)
