"""A broker that holds every role goes silent. `make chaos` does the same to a real cluster.

No timeout may be what saves a client here: each would end only after the test has.
"""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiokafka import TopicPartition

from tests.kafka.fronts import FIRST, SECOND
from tocsin.connectors.kafka.topics import TopicSpec, create_missing, partition_counts
from tocsin.runtime.kafka import network, transactions
from tocsin.runtime.kafka.clients import (
    BrokerUnreachable,
    connected,
    new_admin,
    new_consumer,
    new_producer,
)
from tocsin.runtime.kafka.reader import await_settled, read_changelog
from tocsin.settings.kafka import KafkaSettings

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(autouse=True)
def endless_timeouts(monkeypatch):
    monkeypatch.setattr(network.Network, "_seconds", lambda *_: 600)


@asynccontextmanager
async def failing_over(fronts):
    """The cluster drops the silent broker only after a request has been lost there."""

    async def drop():
        await fronts.swallowed.wait()
        fronts.members.remove(FIRST)

    fronts.silent.add(FIRST)
    dropping = asyncio.create_task(drop())
    yield
    assert dropping.done()


def rows(kafka, *keys):
    writes = transactions.Writes()
    writes.add(f"{kafka.prefix}.rows", 0, [(key, b"value") for key in keys])
    return writes


@pytest.mark.parametrize("step", ["start", "begin", "send", "commit"])
async def test_a_transaction_goes_on_from_any_step(kafka, fronts, step):
    producer = new_producer(kafka, kafka.prefix)
    steps = {
        "start": producer.start,
        "begin": lambda: transactions.commit(producer, rows(kafka, b"a")),
        "open": producer.begin_transaction,
        "join": lambda: transactions.send(producer, rows(kafka, b"b")),
        "send": lambda: transactions.send(producer, rows(kafka, b"c")),
        "commit": producer.commit_transaction,
    }
    for name, take in steps.items():
        if name == step:
            async with failing_over(fronts):
                await take()
        else:
            await take()
    await producer.stop()
    await await_settled(kafka, TopicPartition(f"{kafka.prefix}.rows", 0))
    assert list(await read_changelog(kafka, f"{kafka.prefix}.rows", 0)) == [b"a", b"b", b"c"]


async def test_a_member_of_a_group_goes_on_reading_and_keeps_its_place(kafka, fronts):
    tp = TopicPartition(f"{kafka.prefix}.rows", 0)
    member = new_consumer(kafka, group_id=kafka.prefix, heartbeat_interval_ms=100)
    member.subscribe([tp.topic])
    async with connected(member, kafka), connected(new_producer(kafka), kafka) as producer:
        generation = member._coordinator.generation
        async with failing_over(fronts):
            await transactions.send(producer, rows(kafka, b"a"))
            assert (await member.getone()).key == b"a"
            assert await member.end_offsets([tp]) == {tp: 1}
            await member.commit()
        assert member._coordinator.generation == generation


async def test_the_admin_starts_over_at_the_new_controller(kafka, fronts):
    async with connected(new_admin(kafka), kafka) as admin, failing_over(fronts):
        await admin.delete_topics([f"{kafka.prefix}.rows"])
        spec = TopicSpec(f"{kafka.prefix}.more", 1, {})
        assert await create_missing(admin, kafka, [spec]) == [spec.name]


async def test_a_silent_broker_without_a_role_holds_nothing_up_while_it_is_a_member(kafka, fronts):
    fronts.silent.add(SECOND)
    while not fronts.swallowed.is_set():
        async with connected(new_admin(kafka), kafka) as admin:
            assert await partition_counts(admin, kafka.prefix) == {f"{kafka.prefix}.rows": 2}
        async with connected(new_producer(kafka, kafka.prefix), kafka) as producer:
            await transactions.commit(producer, rows(kafka, b"a"))


async def test_only_a_broker_that_hangs_up_points_to_tls(kafka, fronts, monkeypatch):
    async def complaint(kafka):
        with pytest.raises(BrokerUnreachable, match="cannot reach Kafka") as raised:
            async with connected(new_admin(kafka), kafka):
                pass
        return str(raised.value)

    async with await asyncio.start_server(lambda _, out: out.close(), "127.0.0.1") as rude:
        address = f"127.0.0.1:{rude.sockets[0].getsockname()[1]}"
        assert "TLS" in await complaint(KafkaSettings(brokers=address))
    assert "TLS" not in await complaint(KafkaSettings(brokers=address))
    monkeypatch.setattr(network.Network, "_seconds", lambda *_: 0.1)
    fronts.silent |= {FIRST, SECOND}
    assert "TLS" not in await complaint(kafka)
