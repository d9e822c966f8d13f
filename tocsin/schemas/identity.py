"""Stable names and numbers derived from the log. Changing one changes what users have stored."""

from functools import lru_cache
from hashlib import blake2b

import msgspec

from tocsin.schemas.facts import Origin
from tocsin.schemas.time import MILLISECOND

# A UUID's variant digit keeps two of its four bits.
_VARIANTS = {f"{digit:x}": f"{0b1000 | digit & 0b11:x}" for digit in range(16)}


def _hash(text: str, size: int) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=size).digest())


def event_digest(workspace: str, source: str, event_id: str) -> int:
    return _hash(f"{len(workspace)}:{len(source)}:{workspace}{source}{event_id}", 8)


def token_fingerprint(provider: str, token: str) -> str:
    """Names a token wherever the token itself is not needed."""
    return blake2b(f"{provider}:{token}".encode(), digest_size=12).hexdigest()


@lru_cache(maxsize=4096)
def author_hash(workspace: str, user_id: str) -> int:
    """A number that stands for an author in rows that outlive their erasure. It is never zero."""
    return _hash(f"{len(workspace)}:{workspace}{user_id}", 6) or 1


def question_digest(question: object) -> int:
    """A hash that tells a run's new question from a repeat, without keeping its text."""
    return _hash(msgspec.json.encode(question, order="sorted").decode(), 6) if question else 0


def digest_of(value: object) -> str:
    """A hash for comparing values that are secret or long."""
    return blake2b(msgspec.json.encode(value), digest_size=6).hexdigest()


def notification_id(origin: Origin, user_id: str, purpose: str = "") -> str:
    """A UUIDv7 of the event's time, the event and the person."""
    time = f"{origin.time // MILLISECOND:012x}"
    own = blake2b(f"{origin.digest}:{purpose}:{user_id}".encode(), digest_size=10).hexdigest()
    return f"{time[:8]}-{time[8:]}-7{own[1:4]}-{_VARIANTS[own[4]]}{own[5:8]}-{own[8:]}"


def stable_fraction(text: str) -> float:
    """A number in [0, 1) that looks random and is the same in every process."""
    return _hash(text, 4) / 2**32
