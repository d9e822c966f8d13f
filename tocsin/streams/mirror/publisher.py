"""The mirror's side of Kafka: events and their cursor, in one fenced transaction."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition

from tocsin.connectors.kafka.control import partitions_of
from tocsin.connectors.kafka.cursors import CURSOR_FORMAT, decode_cursor
from tocsin.connectors.kafka.events import METADATA_AGE_MS, PartitionCounts, event_writes
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.postgres.log import LogRow
from tocsin.runtime.kafka.clients import close, connected, new_consumer, new_producer
from tocsin.runtime.kafka.reader import newest_value
from tocsin.runtime.kafka.transactions import commit
from tocsin.schemas.base import MIRRORED_HEADER, POSITIONS_HEADER, Cursor
from tocsin.settings.kafka import KafkaSettings


class Publisher:
    def __init__(self, producer: AIOKafkaProducer, kafka: KafkaSettings, log_id: str) -> None:
        self._producer = producer
        self._kafka = kafka
        self._topics = Topics(kafka.prefix)
        self._key = log_id.encode()
        self._counts = PartitionCounts(producer)

    async def take_over(self) -> Cursor | None:
        """Fence the former leader, settle the transaction that it left, and read its cursor."""
        await event_partitions(self._kafka)
        await self._producer.start()
        for topic in (self._topics.events, self._topics.mirror):
            await self._producer.partitions_for(topic)
        return await self._read_cursor()

    async def publish(self, rows: Sequence[LogRow]) -> None:
        events = ((row.workspace, row.body) for row in rows)
        topic = self._topics.events
        writes = event_writes(topic, await self._counts.of(topic), events)
        mirrored = MIRRORED_HEADER, b"%d" % max(row.committed_at for row in rows)
        for _, headers in writes.by_partition.values():
            headers.append(mirrored)
        # This header tells a trim how much of the Postgres log its base covers. It is enough to put
        # it on one partition's records.
        positions = POSITIONS_HEADER, b"%d-%d" % (rows[0].position, rows[-1].position)
        for _, headers in list(writes.by_partition.values())[:1]:
            headers.append(positions)
        cursor = Cursor(CURSOR_FORMAT, rows[-1].position, rows[-1].fingerprint())
        writes.add(self._topics.mirror, 0, [(self._key, msgspec.json.encode(cursor))])
        await commit(self._producer, writes)

    async def _read_cursor(self) -> Cursor | None:
        partition = TopicPartition(self._topics.mirror, 0)
        # Read up to the high watermark. Another database's open transaction could hold the last
        # stable offset before our cursor.
        unfiltered = new_consumer(self._kafka, isolation_level="read_uncommitted")
        async with connected(unfiltered, self._kafka):
            end = (await unfiltered.end_offsets([partition]))[partition]
        found = await newest_value(self._kafka, partition, self._key, end)
        return None if found is None else decode_cursor(found)


async def event_partitions(kafka: KafkaSettings) -> int:
    """Return the partition count of `events`, after checking that the mirror's topics exist."""
    topics = Topics(kafka.prefix)
    count = await partitions_of(kafka, topics.events)
    await partitions_of(kafka, topics.mirror)
    return count


@asynccontextmanager
async def publisher_of(kafka: KafkaSettings, log_id: str) -> AsyncIterator[Publisher]:
    producer = new_producer(
        kafka, f"{Topics(kafka.prefix).mirror}-{log_id}", metadata_max_age_ms=METADATA_AGE_MS
    )
    try:
        yield Publisher(producer, kafka, log_id)
    finally:
        await close(producer)  # the next leader aborts what is left open
