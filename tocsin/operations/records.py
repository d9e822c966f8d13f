"""Reading the public topics from a point in time."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from tocsin.connectors.kafka.control import partitions_of
from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka.clients import connected
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.schemas.lookup import Span
from tocsin.schemas.public import Outcome, check_format
from tocsin.schemas.time import MILLISECOND, wall_clock
from tocsin.settings import Settings

_decode_outcomes = msgspec.json.Decoder(list[Outcome]).decode


class Records:
    """Reads records through one consumer, so only one read may be under way at a time."""

    def __init__(self, reader: AIOKafkaConsumer, topics: Topics, outcome_partitions: int) -> None:
        self.topics = topics
        self.outcome_partitions = outcome_partitions
        self._reader = reader
        self._firsts: dict[TopicPartition, int] = {}

    async def bounds(self, tp: TopicPartition) -> tuple[int, int]:
        first = self._firsts[tp] = (await self._reader.beginning_offsets([tp]))[tp]
        return first, (await self._reader.end_offsets([tp]))[tp]

    async def offset_at(self, tp: TopicPartition, instant: int) -> int:
        """The first offset at or after the instant, or else the end."""
        # Get the end first, so that a record which arrives between the two requests is not skipped.
        end: int = (await self._reader.end_offsets([tp]))[tp]
        found = await self._reader.offsets_for_times({tp: max(0, instant) // MILLISECOND})
        return end if found[tp] is None else min(end, found[tp].offset)

    async def oldest_time(self, tp: TopicPartition) -> int:
        """The time from which the partition is complete, or zero if nothing was ever deleted."""
        if not (await self.bounds(tp))[0]:
            return 0
        found = (await self._reader.offsets_for_times({tp: 0}))[tp]
        return wall_clock() if found is None else int(found.timestamp) * MILLISECOND

    async def read(self, tp: TopicPartition, start: int) -> AsyncGenerator[ConsumerRecord]:
        """Yield the records from an offset to the current end."""
        first, end = await self.bounds(tp)
        async with aclosing(self.read_spans(tp, [(max(first, start), end)], end)) as records:
            async for record in records:
                check_format(record.topic, record.headers)
                yield record

    async def read_spans(
        self, tp: TopicPartition, spans: Iterable[Span], before: int
    ) -> AsyncGenerator[ConsumerRecord]:
        """Yield the records in these offset ranges, which must be in order.

        Deleted ones are skipped.
        """
        reader = self._reader
        for start, end in spans:
            if tp not in self._firsts:
                await self.bounds(tp)
            start, end = max(start, self._firsts[tp]), min(end, before)
            if start < end:
                if reader.assignment() != {tp}:
                    reader.assign([tp])
                reader.seek(tp, start)
                async for records in read_until(reader, tp, end):
                    for record in records:
                        yield record


def outcomes_in(record: ConsumerRecord) -> list[Outcome]:
    """The outcomes in a record, or none if somebody else wrote it to the topic."""
    try:
        return _decode_outcomes(record.value or b"")
    except msgspec.DecodeError:
        return []


@asynccontextmanager
async def open_records(
    settings: Settings, fetch_bytes: int | None = None
) -> AsyncIterator[Records]:
    kafka, topics = settings.kafka, Topics(settings.kafka.prefix)
    partitions = await partitions_of(kafka, topics.outcomes)
    await partitions_of(kafka, topics.dead_letters)
    options = {"max_partition_fetch_bytes": fetch_bytes} if fetch_bytes else {}
    async with connected(new_reader(kafka, **options), kafka) as reader:
        yield Records(reader, topics, partitions)
