"""Handling halves of surrogate pairs, which JSON can express but UTF-8 cannot.

JavaScript may cut a preview in the middle of an emoji, so a half in a preview is replaced and the
message is kept. A half in an ID is refused, since replacing it could merge two people.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

HALF_A_PAIR = "holds half a surrogate pair, which is not text"

_PAIR_OR_HALF = re.compile(
    rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<half>ud[89a-f][0-9a-f]{2}))", re.I
)
_encode = msgspec.json.Encoder().encode


class Mended(dict[str, Any]):
    """A JSON object with U+FFFD in place of each half. `exact` is the original."""

    exact: dict[str, Any]


def mend(raw: bytes) -> bytes:
    """Replace each half with U+FFFD. The length and all positions stay the same."""
    mended = bytearray(raw)
    # With the escaped backslashes hidden, each one that is left begins an escape.
    for found in _PAIR_OR_HALF.finditer(raw.replace(b"\\\\", b"__")):
        if found["half"]:
            mended[found.start() : found.end()] = rb"\ufffd"
    return bytes(mended)


def decode_mended(raw: bytes) -> object:
    document = msgspec.json.decode(mend(raw))
    if isinstance(document, dict):
        document = Mended(document)
        document.exact = json.loads(raw)
    return document


def as_written(items: Iterable[bytes], mended: bytes, raw: bytes) -> Iterator[bytes]:
    """The items of a mended array, with their halves back."""
    end = mended.index(b"[") + 1
    for item in items:
        start = mended.index(item, end)
        end = start + len(item)
        yield raw[start:end]


def exact(document: dict[str, Any]) -> dict[str, Any]:
    return document.exact if isinstance(document, Mended) else document


def _spliced(raw: msgspec.Raw) -> object:
    return json.loads(bytes(raw))


def encode_exactly(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_spliced)
        return text.encode(errors="backslashreplace")
