"""A broker that is cut off from its cluster goes on telling clients that it leads."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from aiokafka import TopicPartition

from tests.chaos.cluster import three_brokers
from tocsin.connectors.kafka.topics import TopicSpec, create_missing
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer, new_producer
from tocsin.runtime.kafka.reader import read_changelog
from tocsin.settings.kafka import KafkaSettings

pytestmark = pytest.mark.alone


@pytest.fixture
def cluster():
    with three_brokers({"broker.session.timeout.ms": 6000}) as cluster:
        yield cluster


async def test_running_and_new_clients_leave_a_former_leader(cluster):
    addresses = dict(enumerate(cluster.brokers.split(","), 1))
    tp, kafka = (
        TopicPartition("tocsin.rows", 0),
        KafkaSettings(brokers=cluster.brokers, replication=3),
    )
    async with connected(new_admin(kafka), kafka) as admin:
        await create_missing(admin, kafka, [TopicSpec(tp.topic, 1, {})])

    async def write(kafka, key):
        async with connected(
            new_producer(kafka, enable_idempotence=False, acks="all"), kafka
        ) as producer:
            written = await producer.send_and_wait(tp.topic, b"value", key, tp.partition)
            return written.offset + 1, producer.client.cluster.leader_for_partition(tp)

    _, former = await write(kafka, b"old")
    stale = KafkaSettings(brokers=addresses.pop(former))
    healthy = KafkaSettings(brokers=list(addresses.values()))

    async def leader():
        async with connected(new_producer(healthy, enable_idempotence=False), healthy) as producer:
            await producer.partitions_for(tp.topic)
            return producer.client.cluster.leader_for_partition(tp)

    async with AsyncExitStack() as clients:
        reading, idle = [
            await clients.enter_async_context(connected(new_consumer(stale), stale)) for _ in "12"
        ]
        reading.assign([tp])
        assert (await reading.getone()).key == b"old"
        assert await idle.end_offsets([tp]) == {tp: 1}

        with cluster.links([former], "stalled", "peers"):
            while await leader() not in addresses:  # noqa: ASYNC110
                await asyncio.sleep(0.2)
            end, _ = await write(healthy, b"new")

            async with asyncio.timeout(30):
                assert (await reading.getone()).key == b"new"
                while idle._client.cluster.leader_for_partition(tp) == former:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            assert await idle.end_offsets([tp]) == {tp: end}

            # Each asks one of the three brokers first, so nearly always some ask the former leader.
            copies = await asyncio.gather(*(read_changelog(stale, *tp) for _ in range(12)))
            assert all(list(rows) == [b"old", b"new"] for rows in copies)
