"""Points in the log that can be found again in a copy, whose offsets and append times differ."""

from hashlib import sha256
from typing import Protocol

from msgspec import Struct, msgpack

from tocsin.schemas.records import Headers

# A header of an empty batch in `events`. Its value is a versioned `Landmark`.
LANDMARK_HEADER = "tocsin-landmark"


class Record(Protocol):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


class Anchor(Struct, frozen=True, array_like=True):
    """One record of the log: where it lies, when it was appended, and a hash of its content."""

    offset: int
    timestamp: int
    digest: str

    @classmethod
    def of(cls, record: Record) -> "Anchor":
        content = msgpack.encode((record.key, record.value, record.headers))
        return cls(record.offset, record.timestamp, sha256(content).hexdigest()[:32])


class Landmark(Struct, frozen=True):
    """Facts about a log partition, stored in the log because a copy has no `control` topic."""

    # It makes each landmark's content unique.
    written_at: int
    # Whether the log needs a base.
    is_trimmed: bool = False
    # For each release after the first: the instant and the record at which it began to read the
    # log. There is no record if the log's start is not before it.
    releases: tuple[tuple[int, Anchor | None], ...] = ()
