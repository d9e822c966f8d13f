"""The interface of a partition's store, an ordered map of bytes to bytes."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import msgspec
from sortedcontainers import SortedDict

# A row's key is `(table, workspace, *ids)`, stored as JSON, in the changelog and in a store alike.
Key = tuple[str | int, ...]
# An encoded key and value. A value of None deletes the row.
StoredRow = tuple[bytes, bytes | None]

encode_key = msgspec.json.Encoder().encode
decode_key = msgspec.json.Decoder(Key).decode


def bounds(*start: str | int) -> tuple[bytes, bytes]:
    """Return the range of the keys that start with these parts and have at least one more."""
    opening = encode_key(start)[:-1]
    return opening + b",", opening + b"-"


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: list[bytes]) -> list[bytes | None]: ...

    def range(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield the rows from `start` up to but not including `end`, in order.

        The caller may write to that range while it iterates.
        """

    def range_back(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield the same rows as `range`, from the last to the first."""

    def write(self, rows: Iterable[StoredRow]) -> None:
        """Write the rows atomically, in order."""


class MemoryStore:
    def __init__(self) -> None:
        self._rows: SortedDict[bytes, bytes] = SortedDict()

    def get(self, key: bytes) -> bytes | None:
        found: bytes | None = self._rows.get(key)
        return found

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self.get, keys))

    def range(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        rows, step = self._rows, 16
        while (first := rows.bisect_left(start)) < (last := rows.bisect_left(end)):
            # Rows are copied in growing steps, because a write would break the sorted map's own
            # iterator.
            part = [(key, rows[key]) for key in rows.islice(first, min(last, first + step))]
            yield from part
            if len(part) < step:
                return
            start, step = part[-1][0] + b"\0", min(4 * step, 4096)

    def range_back(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        while end := next(self._rows.irange(start, end, (True, False), reverse=True), b""):
            yield end, self._rows[end]

    def write(self, rows: Iterable[StoredRow]) -> None:
        held = self._rows
        for key, value in rows:
            if value is None:
                held.pop(key, None)
            else:
                held[key] = value
