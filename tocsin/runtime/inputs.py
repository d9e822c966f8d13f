"""The records that a partition has fetched and not yet applied."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from aiokafka import ConsumerRecord, TopicPartition

from tocsin.schemas.errors import TocsinError


class InputLost(TocsinError):
    pass


@dataclass(slots=True)
class Batch:
    """The committed records of one input from offset `start` up to `end`.

    `wanted` is the offset that the fetch asked for.
    """

    tp: TopicPartition
    wanted: int
    start: int
    end: int
    records: list[ConsumerRecord]

    def continues(self, offset: int) -> bool:
        """Whether the batch starts at `offset`, rather than answering an outdated request.

        It raises `InputLost` if the topic no longer has that offset.
        """
        if self.wanted == offset != self.start:
            raise InputLost(f"{self.tp.topic} no longer has offset {offset}")
        return self.wanted == offset


class Inputs:
    def __init__(self, offsets: Mapping[TopicPartition, int]) -> None:
        # Three offsets for each input: the next to fetch, the next to apply, and the one before
        # which all output is committed.
        self.fetched = dict(offsets)
        self.applied = dict(offsets)
        self.done = dict(offsets)
        self.queues = {tp: deque[Batch]() for tp in offsets}
        self.buffered_bytes = 0

    def add(self, batch: Batch) -> None:
        if batch.continues(self.fetched[batch.tp]):
            self.fetched[batch.tp] = batch.end
            self.queues[batch.tp].append(batch)
            self.buffered_bytes += _size(batch.records)

    def advance(self, tp: TopicPartition, count: int) -> int:
        """Drop the first records of the input's first batch, and return their size."""
        batch = self.queues[tp][0]
        size = _size(batch.records[:count])
        del batch.records[:count]
        if not batch.records:
            self.queues[tp].popleft()
        self.applied[tp] = batch.records[0].offset if batch.records else batch.end
        self.buffered_bytes -= size
        # Move this input to the back, so that the inputs take turns.
        self.queues[tp] = self.queues.pop(tp)
        return size


def _size(records: list[ConsumerRecord]) -> int:
    return sum([len(record.value or b"") for record in records]) + 64 * len(records)
