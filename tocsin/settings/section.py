"""What every section of the settings is built from."""

import re
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    SecretStr,
)

from tocsin.schemas.time import DAY, format_duration, parse_duration

_LONGEST = 3650 * DAY
_SIZE_UNITS = {"GB": 1 << 30, "MB": 1 << 20, "KB": 1 << 10}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )


def _duration(value: object) -> int:
    duration = parse_duration(str(value))
    if duration > _LONGEST:
        raise ValueError("must be at most 3650d")
    return duration


def _positive_duration(value: object) -> int:
    if duration := _duration(value):
        return duration
    raise ValueError("must be longer than zero")


def between(shortest: int, longest: int) -> AfterValidator:
    """Bounds for a duration. Pydantic's own would name them in microseconds."""

    def check(duration: int) -> int:
        if shortest <= duration <= longest:
            return duration
        raise ValueError(f"must be from {format_duration(shortest)} to {format_duration(longest)}")

    return AfterValidator(check)


def _size(value: object) -> int:
    if written := re.fullmatch(r"([1-9][0-9]{0,8})([KMG]B)", str(value)):
        return int(written[1]) * _SIZE_UNITS[written[2]]
    raise ValueError("must be a whole number and KB, MB or GB, such as 96MB")


def _format_size(size: int) -> str:
    return next(f"{size // unit}{name}" for name, unit in _SIZE_UNITS.items() if not size % unit)


def _listed(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value, type=list)
    except msgspec.DecodeError:
        words = (word.strip(" '\"") for word in value.strip("[]").split(","))
        return [word for word in words if word]


# Written with a unit, held in microseconds.
Duration = Annotated[int, BeforeValidator(_duration), PlainSerializer(format_duration)]
PositiveDuration = Annotated[
    int, BeforeValidator(_positive_duration), PlainSerializer(format_duration)
]
# Written with a unit, held in bytes.
Size = Annotated[int, BeforeValidator(_size), PlainSerializer(_format_size)]
# Lets the environment and --set give a list as JSON, or with commas.
Listed = BeforeValidator(_listed)


def safe_url(url: str) -> str:
    """One to which a secret may be sent."""
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
    is_plain = re.fullmatch("[!-~]+", url) and "@" not in parts.netloc and parts.port != 0
    if not (is_plain and parts.hostname and (parts.scheme == "https" or is_local)):
        raise ValueError("must be an https: address, without a user or password")
    return url


def header_key(shortest: int) -> AfterValidator:
    """Checks a secret that is sent in an HTTP header."""

    def check(key: SecretStr) -> SecretStr:
        # A secret that is read from a file often ends in a line break.
        text = key.get_secret_value().strip()
        if len(text) < shortest or not all("!" <= character <= "~" for character in text):
            raise ValueError(
                f"must be at least {shortest} ASCII characters without spaces: "
                "make one with openssl rand -hex 32"
            )
        return SecretStr(text)

    return AfterValidator(check)
