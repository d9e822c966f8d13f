"""The format version that every internal record carries."""

import re
from typing import Generic, TypeVar

import msgspec

from tocsin.schemas.errors import NewerFormat, TocsinError

# The version of every record that this release writes. It reads all versions up to this one.
FORMAT = 3

_T = TypeVar("_T")
_encode = msgspec.json.Encoder().encode
_PREFIXES = tuple(b"[%d," % version for version in range(1, FORMAT + 1))
# This matches msgspec's error for a well-formed record with an unknown tag or enumeration value.
_UNKNOWN_NAME = re.compile(r"Invalid (?:enum )?value ('[\w.-]{1,64}'|\d{1,9})(?: |$)")


class Versioned(Generic[_T]):
    """Reads `[VERSION, value]`, the form of every internal record."""

    def __init__(self, what: str, value_type: object) -> None:
        self._what = what
        self._decode = msgspec.json.Decoder(tuple[int, value_type]).decode  # type: ignore[valid-type]

    def decode(self, stored: bytes) -> _T:
        if not stored.startswith(_PREFIXES):
            version = stored[1:12].partition(b",")[0]
            if stored.startswith(b"[") and version.isdigit():
                raise NewerFormat(self._what, int(version), FORMAT)
            raise TocsinError(f"{self._what} was not written by Tocsin")
        try:
            value: _T = self._decode(stored)[1]
        except msgspec.DecodeError as error:
            if unknown := _UNKNOWN_NAME.match(str(error)):
                raise NewerFormat(self._what, unknown[1]) from None
            raise TocsinError(f"{self._what} is damaged: {error}") from None
        return value


def versioned(value: object) -> bytes:
    return _encode((FORMAT, value))
