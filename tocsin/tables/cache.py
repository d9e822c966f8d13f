"""The bound on the rows that a process holds decoded."""

from typing import Protocol

DEFAULT_SIZE = 128 * 1024 * 1024
# The share of its rows that each table gives up when the cache is full.
EVICTED_PART = 16


class Cached(Protocol):
    def evict(self, part: int) -> None:
        """Give up the oldest of every `part` rows, and at least one."""


class Cache:
    """First in, first out, so that a hit costs nothing. Weights are estimates, in bytes.

    Rows are frozen and a changed one is also held until it is written, so any may go at any time.
    """

    def __init__(self, size: int = DEFAULT_SIZE) -> None:
        self.size = size
        self.used = 0
        self.holders: set[Cached] = set()

    def trim(self) -> None:
        while self.holders and self.used > self.size - self.size // EVICTED_PART:
            for holder in list(self.holders):
                holder.evict(EVICTED_PART)
