"""Taking the records of several partitions in the order in which they entered the log."""

from collections.abc import AsyncIterator

from aiokafka import ConsumerRecord

from tocsin.schemas.time import MILLISECOND

# On a restored record: when it first entered the log, in microseconds.
RESTORED_HEADER = "tocsin-restored-at"
# On a record from a backup: the version of the parser that applies to it.
PARSER_HEADER = "tocsin-parser"
# The size at which `merge` stops. A reader can save its state only between two merges, and one
# fetch may decompress to tens of megabytes.
_STRETCH_BYTES = 256 * 1024


def time_of(record: ConsumerRecord) -> int:
    """When a record entered the log. For a restored record, this is the original time."""
    appended: int = record.timestamp * MILLISECOND
    for name, value in record.headers:
        if name == RESTORED_HEADER and value and len(value) < 20 and value.isdigit():
            return min(int(value), appended)
    return appended


class Input:
    """One partition's records, a fetch at a time.

    `offset` is the next one that `merge` will take.
    """

    def __init__(
        self,
        name: str,
        offset: int,
        end: int,
        fetches: AsyncIterator[list[ConsumerRecord]],
        before: int | None,
    ) -> None:
        self.name = name
        self.offset = offset
        # Newest first.
        self.waiting: list[tuple[int, str, ConsumerRecord]] = []
        self._end = end
        self._fetches: AsyncIterator[list[ConsumerRecord]] | None = fetches
        self._before = before

    async def fill(self) -> None:
        if self.waiting:
            return
        records = None if self._fetches is None else await anext(self._fetches, None)
        for record in records or ():
            at = time_of(record)
            if self._before is not None and at >= self._before:
                self._fetches, self._end = None, record.offset
                break
            self.waiting.append((at, self.name, record))
        self.waiting.reverse()
        if not self.waiting:
            self._fetches, self.offset = None, max(self.offset, self._end)


def merge(inputs: list[Input]) -> list[tuple[int, str, ConsumerRecord]]:
    """Take records by time until an input needs another fetch. At a tie, the first input wins."""
    taken, size = [], 0
    while inputs and size < _STRETCH_BYTES:
        earliest = inputs[0] if len(inputs) == 1 else min(inputs, key=lambda i: i.waiting[-1][0])
        taken.append(earliest.waiting.pop())
        size += len(taken[-1][2].value or b"")
        earliest.offset = taken[-1][2].offset + 1
        if not earliest.waiting:
            break
    return taken
