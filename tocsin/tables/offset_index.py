"""An index from keys to the offsets of their records in a topic partition, at 12 bytes an entry.

An entry is the key's CRC and a span of offsets. Each commit's entries make one row. When there are
enough of those, they are sorted by the CRC's first byte into a segment of 256 rows, so a search
reads a 256th of the index. The rows are written to the changelog, but they depend on the batching,
so they do not count as state.
"""

import struct
from bisect import bisect_right
from collections.abc import Collection, Iterator
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from zlib import crc32

from msgspec import Struct

from tocsin.runtime.state.store import Store, StoredRow, bounds, encode_key
from tocsin.schemas.lookup import MAX_SPANS, IndexName, Span, Wanted
from tocsin.schemas.time import HOUR
from tocsin.schemas.versions import Versioned, versioned

# The `!` makes these rows sort before every table.
TABLE = "!offsets"
SEGMENT_ENTRIES, SEGMENT_CHUNKS, SEGMENT_AGE = 16_384, 1024, HOUR
# This key matches every search. It covers records whose keys are unknown.
_ANY = "\0"
_CRC, _ENTRY, _LENGTH_BITS = 4, 12, 20
_LONGEST = (1 << _LENGTH_BITS) - 1
_pack_entry = struct.Struct(">IQ").pack


class _Part(Struct, frozen=True, array_like=True, gc=False):
    """One commit's entries or, without entries, a segment's header.

    `at` is the time of its newest record.
    """

    segment: int
    start: int
    end: int
    at: int
    entries: bytes = b""


_decode_part = Versioned[_Part]("a row of the offset index", _Part).decode
_decode_shard = Versioned[bytes]("a row of the offset index", bytes).decode


class _Rows:
    def __init__(self, store: Store, name: IndexName) -> None:
        self._store, self._name = store, name

    def _key(self, kind: str, number: int) -> bytes:
        return encode_key((TABLE, self._name, kind, f"{number:08x}"))

    def _values(self, kind: str, first: int) -> Iterator[bytes]:
        stored = self._store.range(self._key(kind, first), bounds(TABLE, self._name, kind)[1])
        return (value for _, value in stored)

    def _parts(self, kind: str, first: int = 0) -> Iterator[_Part]:
        return map(_decode_part, self._values(kind, first))


class OffsetIndex(_Rows):
    """Writes the index. Its new rows go into the next commit."""

    def __init__(self, store: Store, name: IndexName) -> None:
        super().__init__(store, name)
        self._open = list(self._parts("open"))
        self._size = sum(len(part.entries) for part in self._open) // _ENTRY
        self._oldest = next(self._parts("segment"), None)
        last = next(self._parts("last"), None)
        self._segment = last.segment + 1 if last else 0
        last = self._open[-1] if self._open else last
        # The offset after the last one that was indexed.
        self.end = last.end if last else 0
        self.has_begun = last is not None
        self._start = self._at = 0
        self._new: list[bytes] = []
        self._rows: list[StoredRow] = []

    def add(self, keys: Collection[str], start: int, end: int, at: int) -> None:
        """Index the offsets from `start` to `end` under the keys. Offsets must come in order."""
        if not self._new:
            self._start = min(start, self.end)
        while start < end:
            length = end - start if end - start < _LONGEST else _LONGEST
            span, start = start << _LENGTH_BITS | length, start + length
            for key in keys:
                self._new.append(_pack_entry(crc32(key.encode()), span))
        self.end, self._at = end, at

    def resume_at(self, offset: int, at: int = 0) -> None:
        """Start the index at `offset` or, if it has begun, mark the gap as matching every key."""
        if not self.has_begun:
            self.has_begun, self.end = True, offset
            self._put("last", 0, _Part(-1, offset, offset, at))
        elif self.end < offset:
            self.add([_ANY], self.end, offset, at)

    def expire(self, now: int, retention: int) -> None:
        """Drop the oldest segment if it has expired, or else close the open one if it is old.

        Each call drops at most one segment, because a rebuild may leave a great many old ones.
        """
        if (oldest := self._oldest) is not None and oldest.at < now - retention:
            names = ["segment", *(f"{byte:02x}" for byte in range(256))]
            self._rows += [(self._key(name, oldest.segment), None) for name in names]
            self._oldest = next(self._parts("segment", oldest.segment + 1), None)
        elif self._open and self._open[0].at < now - min(SEGMENT_AGE, retention):
            self._close()

    def take_rows(self) -> list[StoredRow]:
        if self._new:
            part = _Part(self._segment, self._start, self.end, self._at, b"".join(self._new))
            self._size += len(self._new)
            self._new = []
            self._put("open", len(self._open), part)
            self._open.append(part)
            if self._size >= SEGMENT_ENTRIES or len(self._open) >= SEGMENT_CHUNKS:
                self._close()
        rows, self._rows = self._rows, []
        return list(dict(rows).items()) if len(rows) > 1 else rows

    def _close(self) -> None:
        whole, last = b"".join([part.entries for part in self._open]), self._open[-1]
        entries = sorted(set(struct.Struct(f"{_ENTRY}s" * self._size).unpack(whole)))
        segment = _Part(self._segment, self._open[0].start, last.end, last.at)
        self._rows += [(self._key("open", n), None) for n in range(len(self._open))]
        for byte, shard in groupby(entries, itemgetter(0)):
            self._put(f"{byte:02x}", self._segment, b"".join(shard))
        self._put("segment", self._segment, segment)
        self._put("last", 0, segment)
        self._open, self._size, self._oldest = [], 0, self._oldest or segment
        self._segment += 1

    def _put(self, kind: str, number: int, value: _Part | bytes) -> None:
        self._rows.append((self._key(kind, number), versioned(value)))


class Search(_Rows):
    """Searches the committed part of the index, which covers offsets `first` to `through`."""

    def __init__(self, store: Store, name: IndexName) -> None:
        super().__init__(store, name)
        self._segments, chunks = list(self._parts("segment")), list(self._parts("open"))
        self._open = b"".join([part.entries for part in chunks])
        parts = self._segments + chunks
        last = parts[-1] if parts else next(self._parts("last"), _Part(0, 0, 0, 0))
        self.through = last.end
        self.first = parts[0].start if parts else self.through
        self.begun_by = (parts[0] if parts else last).at
        self._of_any = self._spans(_ANY, 0)

    def find(self, wanted: Wanted) -> list[Span]:
        """Return a key's spans in order: `earlier` before `start`, and up to `MAX_SPANS` after."""
        own = self._spans(wanted.key, 0 if wanted.earlier else wanted.start)
        spans = sorted(own | self._of_any, key=itemgetter(1))
        split = bisect_right(spans, wanted.start, key=itemgetter(1))
        return spans[max(0, split - wanted.earlier) : split + MAX_SPANS]

    def _spans(self, key: str, start: int) -> set[Span]:
        crc, found = crc32(key.encode()).to_bytes(_CRC), set()
        reaching = self._segments[bisect_right(self._segments, start, key=attrgetter("end")) :]
        shards = self._values(f"{crc[0]:02x}", reaching[0].segment) if reaching else ()
        for entries in chain(map(_decode_shard, shards), [self._open]):
            index = -1
            while (index := entries.find(crc, index + 1)) >= 0:
                if not index % _ENTRY:
                    span = int.from_bytes(entries[index + _CRC : index + _ENTRY])
                    first = span >> _LENGTH_BITS
                    found.add((first, first + (span & _LONGEST)))
        return found
