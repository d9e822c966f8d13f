"""The commit, on the real broker."""

import asyncio
import secrets
from contextlib import asynccontextmanager

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.topics import TopicSpec, create_missing
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer, new_producer
from tocsin.runtime.kafka.fencing import Evicted, Membership
from tocsin.runtime.kafka.reader import PROBE_KEY, await_settled, read_changelog
from tocsin.settings.kafka import KafkaSettings


@pytest.fixture
async def kafka(kafka_service):
    kafka = KafkaSettings(brokers=kafka_service.brokers, prefix=f"test-{secrets.token_hex(4)}")
    specs = [TopicSpec(f"{kafka.prefix}.rows", 2, {"max.message.bytes": "1000000"})]
    async with connected(new_admin(kafka), kafka) as admin:
        await create_missing(admin, kafka, specs)
        yield kafka
        await admin.delete_topics([specs[0].name])


def writes(kafka, *by_partition):
    made = transactions.Writes()
    for partition, rows in enumerate(by_partition):
        made.add(f"{kafka.prefix}.rows", partition, rows.items())
    return made


def owner(kafka, partition=0):
    return connected(new_producer(kafka, f"{kafka.prefix}.{partition}"), kafka)


async def committed_rows(kafka):
    """A commit returns before its marker is written, and so before anybody can read it."""
    tp = TopicPartition(f"{kafka.prefix}.rows", 0)
    await await_settled(kafka, tp)
    return await read_changelog(kafka, *tp)


async def test_a_former_owner_can_commit_nothing_and_its_open_transaction_is_undone(kafka):
    async with owner(kafka) as former:
        await transactions.commit(former, writes(kafka, {b"row": b"first"}))
        await former.begin_transaction()
        await transactions.send(former, writes(kafka, {b"row": b"stale", b"other": b"stale"}))
        async with owner(kafka):
            with pytest.raises(KafkaError):
                await former.commit_transaction()
    # The changelog ends with a marker, on which stock Faust's recovery hangs.
    assert await committed_rows(kafka) == {b"row": b"first"}


@asynccontextmanager
async def member(kafka):
    """Gives a function that returns its membership as it is by then."""
    consumer = new_consumer(kafka, group_id=kafka.prefix, heartbeat_interval_ms=100)
    consumer.subscribe([f"{kafka.prefix}.rows"])
    async with connected(consumer, kafka):
        group = consumer._coordinator
        yield lambda: Membership(kafka.prefix, group.generation, group.member_id)


async def prepare(kafka, producer, membership, rows):
    offsets = {TopicPartition(f"{kafka.prefix}.rows", 0): 7}
    return await transactions.prepare(producer, writes(kafka, rows), membership, offsets)


async def test_the_brokers_refuse_any_membership_but_the_current_one(kafka):
    async with member(kafka) as first:
        async with owner(kafka) as producer:
            assert list((await prepare(kafka, producer, first(), {b"row": b"first"})).values()) == [
                1
            ]
            await producer.commit_transaction()
        former = first()
        async with member(kafka) as second:
            unknown, unchecked = second()._replace(member_id="x"), Membership(kafka.prefix, -1, "")
            for stale in former, unknown, unchecked:
                async with owner(kafka) as producer:
                    with pytest.raises(Evicted):
                        await prepare(kafka, producer, stale, {b"row": b"stale"})
            async with owner(kafka) as producer:
                await prepare(kafka, producer, second(), {b"next": b"second"})
                await producer.commit_transaction()
    assert await committed_rows(kafka) == {b"row": b"first", b"next": b"second"}


async def test_an_owner_that_comes_after_the_check_loads_what_the_transaction_commits(kafka):
    topic = f"{kafka.prefix}.rows"
    async with member(kafka) as first, owner(kafka) as former:
        await prepare(kafka, former, first(), {b"row": b"late"})
        async with member(kafka), connected(new_producer(kafka), kafka) as successor:
            end = (await successor.send_and_wait(topic, None, PROBE_KEY, 0)).offset
            loading = asyncio.create_task(read_changelog(kafka, topic, 0, end))
            assert not (await asyncio.wait([loading], timeout=0.3))[0]
            await former.commit_transaction()
            assert await loading == {b"row": b"late"}


async def test_a_transaction_of_which_a_part_is_refused_leaves_nothing(kafka):
    too_large = {b"big": secrets.token_bytes(2_000_000)}
    async with owner(kafka) as producer:
        with pytest.raises(KafkaError):
            await transactions.commit(producer, writes(kafka, {b"row": b"torn"}, too_large))
    async with owner(kafka) as producer:
        await transactions.commit(producer, writes(kafka, {b"next": b"whole"}))
    assert await committed_rows(kafka) == {b"next": b"whole"}


async def test_a_transaction_of_many_batches_keeps_its_order(kafka):
    rows = {b"%d" % number: secrets.token_bytes(500) for number in range(5000)}
    made = writes(kafka, rows)
    made.add(f"{kafka.prefix}.rows", 0, [(b"0", None), (b"1", b"newer")])
    async with owner(kafka) as producer:
        await transactions.commit(producer, made)
    del rows[b"0"]
    assert await committed_rows(kafka) == rows | {b"1": b"newer"}
