"""Appending events straight to Kafka."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer

from tocsin.connectors.kafka.control import heartbeat_writes, partitions_of
from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.runtime.kafka.transactions import Writes
from tocsin.schemas.packing import pack_events
from tocsin.schemas.partitioning import workspace_partition
from tocsin.settings.kafka import KafkaSettings

# This is shorter than the notice before a cut-over, so every writer knows of added partitions by
# then.
METADATA_AGE_MS = 3000

# A workspace, and the JSON of one of its events.
Row = tuple[str, bytes]


def event_writes(topic: str, partitions: int, rows: Iterable[Row]) -> Writes:
    """The rows as records, each on its workspace's partition."""
    writes = Writes()
    for workspace, record in pack_events(rows):
        writes.add(
            topic, workspace_partition(workspace, partitions), [(workspace.encode(), record)]
        )
    return writes


class PartitionCounts:
    """Tracks the topics' partition counts, through a producer that uses `METADATA_AGE_MS`."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        self._producer = producer
        self._counts: dict[str, int] = {}

    async def of(self, topic: str) -> int:
        # Never lower a count, because brokers learn of new partitions at different times.
        count = max(len(await self._producer.partitions_for(topic)), self._counts.get(topic, 0))
        self._counts[topic] = count
        return count


class EventWriter:
    def __init__(self, producer: AIOKafkaProducer, topics: Topics) -> None:
        self._producer = producer
        self._topics = topics
        self._counts = PartitionCounts(producer)

    async def append(self, rows: Iterable[Row], *, ephemeral: bool = False) -> None:
        """Return once the brokers have all the rows. With `ephemeral` they go to `presence`."""
        topic = self._topics.presence if ephemeral else self._topics.events
        writes = event_writes(topic, await self._counts.of(topic), rows)
        await transactions.send(self._producer, writes)

    async def announce(self, heartbeats: Mapping[str, int | None]) -> None:
        await transactions.send(self._producer, heartbeat_writes(self._topics, heartbeats))


@asynccontextmanager
async def open_event_writer(kafka: KafkaSettings) -> AsyncIterator[EventWriter]:
    topics = Topics(kafka.prefix)
    await partitions_of(kafka, topics.events)
    # The producer is not idempotent, because that kind would not survive an outage. The router
    # drops duplicates by their ID.
    producer = new_producer(
        kafka,
        enable_idempotence=False,
        acks="all",
        request_timeout_ms=15_000,
        metadata_max_age_ms=METADATA_AGE_MS,
    )
    async with connected(producer, kafka):
        yield EventWriter(producer, topics)
