"""The floor for latency: a bare aiokafka relay with Tocsin's three transactional hops.

    python -m benchmarks.relay mirror|worker

It has no rules, state, changelog or stored offsets, and one producer for each hop.
"""

import asyncio
import gc
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Iterable

import msgspec
import psycopg
import uvloop
from aiokafka import AIOKafkaProducer, TopicPartition

from benchmarks.workloads import token_of
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.postgres.connection import conninfo
from tocsin.connectors.providers import Providers
from tocsin.runtime.kafka.clients import connected, new_consumer, new_producer
from tocsin.schemas.partitioning import person_partition, workspace_partition
from tocsin.schemas.push import Push, Target
from tocsin.settings import Settings, load_settings

# The benchmark has one writer, so row IDs commit in order.
_NEW_ROWS = "select row_id, workspace, body from tocsin.events where row_id > %s order by row_id"


async def _commit(
    producer: AIOKafkaProducer, topic: str, records: Iterable[tuple[int, bytes]]
) -> None:
    async with producer.transaction():
        for partition, value in records:
            await producer.send(topic, value, partition=partition)


async def _batches(settings: Settings, topic: str) -> AsyncIterator[list[bytes]]:
    async with connected(new_consumer(settings.kafka), settings.kafka) as consumer:
        consumer.assign([TopicPartition(topic, n) for n in range(settings.kafka.partitions)])
        while True:
            if fetched := await consumer.getmany(timeout_ms=1000):
                yield [record.value for records in fetched.values() for record in records]


async def mirror(settings: Settings) -> None:
    kafka, topic, cursor = settings.kafka, Topics(settings.kafka.prefix).events, 0
    async with (
        connected(new_producer(kafka, topic), kafka) as producer,
        await psycopg.AsyncConnection.connect(conninfo(settings.postgres), autocommit=True) as conn,
    ):
        await conn.execute("listen tocsin")
        print("ready", flush=True)
        while True:
            if rows := await (await conn.execute(_NEW_ROWS, [cursor])).fetchall():
                records = [(workspace_partition(w, kafka.partitions), body) for _, w, body in rows]
                await _commit(producer, topic, records)
                cursor = rows[-1][0]
            async for _ in conn.notifies(stop_after=1):
                pass


async def worker(settings: Settings) -> None:
    kafka, topics = settings.kafka, Topics(settings.kafka.prefix)

    def partition_of(value: bytes) -> int:
        event = msgspec.json.decode(value)
        return person_partition(event["workspace"], _recipient(event), kafka.partitions)

    async with Providers(settings) as providers, asyncio.TaskGroup() as tasks:
        tasks.create_task(_hop(settings, topics.events, topics.inbox, partition_of))
        tasks.create_task(_hop(settings, topics.inbox, topics.deliveries, partition_of))
        gc.freeze()
        print("ready", flush=True)
        async for values in _batches(settings, topics.deliveries):
            for event in map(msgspec.json.decode, values):
                thread_id = event["data"]["channel_id"]
                push = Push(
                    nid=str(uuid.uuid4()),
                    kind="dm",
                    workspace=event["workspace"],
                    badge=1,
                    slot=f"thread:{thread_id}",
                    thread_id=thread_id,
                    message_id=event["data"]["message_id"],
                )
                target = Target("apns", token_of(_recipient(event)), "ios")
                tasks.create_task(providers.send(target, push))


async def _hop(
    settings: Settings, source: str, sink: str, partition_of: Callable[[bytes], int]
) -> None:
    async with connected(new_producer(settings.kafka, sink), settings.kafka) as producer:
        async for values in _batches(settings, source):
            await _commit(producer, sink, [(partition_of(value), value) for value in values])


def _recipient(event: dict) -> str:
    """The workload names each DM after the person who receives it."""
    return "u" + event["data"]["channel_id"].removeprefix("dm")


if __name__ == "__main__":
    uvloop.run({"mirror": mirror, "worker": worker}[sys.argv[1]](load_settings(None, ())))
