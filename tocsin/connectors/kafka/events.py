"""Appending events straight to Kafka."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer

from tocsin.connectors.kafka import transactions
from tocsin.connectors.kafka.clients import connected, new_admin, new_producer
from tocsin.connectors.kafka.control import NotSetUp, heartbeat_writes
from tocsin.connectors.kafka.topics import Topics, partition_counts
from tocsin.connectors.kafka.transactions import Writes
from tocsin.schemas.packing import pack_events
from tocsin.schemas.partitioning import workspace_partition
from tocsin.settings.kafka import KafkaSettings


def event_writes(topic: str, partitions: int, rows: Iterable[tuple[str, bytes]]) -> Writes:
    """Rows of (workspace, JSON) as records, each on its workspace's partition."""
    writes = Writes()
    for workspace, record in pack_events(rows):
        writes.add(
            topic, workspace_partition(workspace, partitions), [(workspace.encode(), record)]
        )
    return writes


class EventWriter:
    def __init__(self, producer: AIOKafkaProducer, topics: Topics, partitions: int) -> None:
        self._producer = producer
        self._topics = topics
        self._partitions = partitions

    async def append(self, rows: Iterable[tuple[str, bytes]], *, ephemeral: bool = False) -> None:
        """Return once the broker has them all. `ephemeral` ones go to the presence topic."""
        topic = self._topics.presence if ephemeral else self._topics.events
        await transactions.send(self._producer, event_writes(topic, self._partitions, rows))

    async def announce(self, heartbeats: Mapping[str, int | None]) -> None:
        await transactions.send(self._producer, heartbeat_writes(self._topics, heartbeats))


@asynccontextmanager
async def open_event_writer(kafka: KafkaSettings) -> AsyncIterator[EventWriter]:
    topics = Topics(kafka.prefix)
    async with connected(new_admin(kafka), kafka) as admin:
        partitions = (await partition_counts(admin, kafka.prefix)).get(topics.events)
    if partitions is None:
        raise NotSetUp(topics.events)
    # The router drops repeats by their ID. An idempotent producer would not outlive an outage.
    producer = new_producer(kafka, enable_idempotence=False, acks="all", request_timeout_ms=15_000)
    async with connected(producer, kafka):
        yield EventWriter(producer, topics, partitions)
