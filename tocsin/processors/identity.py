"""Stable names and numbers derived from the log. Changing one changes what users have stored."""

from hashlib import blake2b

from tocsin.schemas.facts import Origin
from tocsin.schemas.time import MILLISECOND

_VERSION_AND_VARIANT = 0x7 << 76 | 0b10 << 62
_RANDOM_BITS = (1 << 80) - 1 & ~(0xF << 76 | 0b11 << 62)


def _hash(text: str, size: int) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=size).digest())


def event_digest(workspace: str, source: str, event_id: str) -> int:
    return _hash(f"{len(workspace)}:{len(source)}:{workspace}{source}{event_id}", 8)


def token_fingerprint(provider: str, token: str) -> str:
    """Names a token wherever the token itself is not needed."""
    return blake2b(f"{provider}:{token}".encode(), digest_size=12).hexdigest()


def notification_id(origin: Origin, user_id: str, purpose: str = "") -> str:
    """A UUIDv7 of the event's time, the event and the person."""
    bits = _hash(f"{origin.digest}:{purpose}:{user_id}", 10) & _RANDOM_BITS
    text = f"{origin.time // MILLISECOND << 80 | _VERSION_AND_VARIANT | bits:032x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def stable_fraction(text: str) -> float:
    """A number in [0, 1) that looks random and is the same in every process."""
    return _hash(text, 4) / 2**32
