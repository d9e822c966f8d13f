"""The memory limit for the decoded rows that a process caches."""

from collections.abc import Iterable
from typing import Protocol

DEFAULT_SIZE = 160 * 1024 * 1024
# When the cache is full, each table evicts one in this many of its rows.
EVICTED_PART = 16
_FIRST_PART = 8
# One evicted key in this many is remembered. The number must be a power of two.
SAMPLED = 64
_SAMPLE_WEIGHT = SAMPLED * 250
# How much the cache grows when a sampled row is read again after its eviction. The factor allows
# for rows that are read with it and were never cached.
_GROWTH = 4 * _SAMPLE_WEIGHT


class Cached(Protocol):
    def evict(self, part: int) -> None:
        """Evict the oldest one in `part` of the cached rows, and at least one row."""


class Cache:
    """The size account of all cached rows. Weights are estimated sizes in bytes.

    Eviction is first in, first out, so that a hit needs no bookkeeping. Any row may be evicted at
    any time, because rows are immutable and unwritten changes are also held elsewhere.

    The cache starts at a fraction of its limit, and grows only when evicted rows are soon read
    again. So a backfill or a restore, which reads each row once, does not make it grow.
    """

    def __init__(self, limit: int = DEFAULT_SIZE) -> None:
        self.limit = limit
        self.size = limit // _FIRST_PART
        self.used = 0
        self.holders: set[Cached] = set()
        # The hashes of the sampled, evicted rows that a cache at its limit would still hold.
        self._evicted: dict[int, None] = {}

    def trim(self) -> None:
        while self.holders and self.used > self.size - self.size // EVICTED_PART:
            for holder in list(self.holders):
                holder.evict(EVICTED_PART)
        most = (self.limit - self.size) // _SAMPLE_WEIGHT
        if len(self._evicted) > most:
            self._evicted = dict.fromkeys(list(self._evicted)[len(self._evicted) - most * 7 // 8 :])

    def note_evicted(self, hashes: Iterable[int]) -> None:
        self._evicted.update(dict.fromkeys(hashes))

    def note_loaded(self, key_hash: int) -> None:
        if key_hash in self._evicted:
            del self._evicted[key_hash]
            self.size = min(self.limit, self.size + _GROWTH)
