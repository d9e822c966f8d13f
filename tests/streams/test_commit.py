"""The commit, on the real broker."""

import asyncio
import secrets

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, ProducerFenced

from tocsin.connectors.kafka import transactions
from tocsin.connectors.kafka.clients import connected, new_admin, new_consumer, new_producer
from tocsin.connectors.kafka.fencing import confirm
from tocsin.connectors.kafka.reading import read_changelog
from tocsin.connectors.kafka.topics import TopicSpec, create_missing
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


async def test_a_former_owner_can_commit_nothing_and_its_open_transaction_is_undone(kafka):
    async with owner(kafka) as former:
        await transactions.commit(former, writes(kafka, {b"row": b"first"}))
        await former.begin_transaction()
        await transactions.send(former, writes(kafka, {b"row": b"stale", b"other": b"stale"}))
        async with owner(kafka):
            with pytest.raises(KafkaError):
                await former.commit_transaction()
    # The changelog ends with a marker, on which stock Faust's recovery hangs.
    assert await read_changelog(kafka, f"{kafka.prefix}.rows", 0) == {b"row": b"first"}


async def test_a_shared_transaction_fails_if_any_of_its_partitions_has_a_new_owner(kafka):
    async with owner(kafka, 0) as carrier, owner(kafka, 1) as other:
        first = writes(kafka, {b"a": b"first", b"b": b"first"}, {b"row": b"first"})
        ends = await transactions.commit(carrier, first, [other])
        assert list(ends.values()) == [2, 1]
        async with owner(kafka, 1):
            with pytest.raises(ProducerFenced):
                await transactions.commit(carrier, writes(kafka, {}, {b"row": b"stale"}), [other])
    assert await read_changelog(kafka, f"{kafka.prefix}.rows", 1) == {b"row": b"first"}


async def test_an_owner_that_comes_after_the_check_loads_what_the_transaction_commits(kafka):
    topic = f"{kafka.prefix}.rows"
    async with owner(kafka, 0) as carrier, owner(kafka, 1) as other:
        await carrier.begin_transaction()
        await transactions.send(carrier, writes(kafka, {}, {b"row": b"late"}))
        await confirm(carrier, [other])
        asker = new_consumer(kafka, isolation_level="read_uncommitted")
        async with owner(kafka, 1), connected(asker, kafka):
            (end,) = (await asker.end_offsets([TopicPartition(topic, 1)])).values()
            loading = asyncio.create_task(read_changelog(kafka, topic, 1, end))
            assert not (await asyncio.wait([loading], timeout=0.3))[0]
            await carrier.commit_transaction()
            assert await loading == {b"row": b"late"}


async def test_a_transaction_of_which_a_part_is_refused_leaves_nothing(kafka):
    too_large = {b"big": secrets.token_bytes(2_000_000)}
    async with owner(kafka) as producer:
        with pytest.raises(KafkaError):
            await transactions.commit(producer, writes(kafka, {b"row": b"torn"}, too_large))
    async with owner(kafka) as producer:
        await transactions.commit(producer, writes(kafka, {b"next": b"whole"}))
    assert await read_changelog(kafka, f"{kafka.prefix}.rows", 0) == {b"next": b"whole"}


async def test_a_transaction_of_many_batches_keeps_its_order(kafka):
    rows = {b"%d" % number: secrets.token_bytes(500) for number in range(5000)}
    made = writes(kafka, rows)
    made.add(f"{kafka.prefix}.rows", 0, [(b"0", None), (b"1", b"newer")])
    async with owner(kafka) as producer:
        await transactions.commit(producer, made)
    del rows[b"0"]
    assert await read_changelog(kafka, f"{kafka.prefix}.rows", 0) == rows | {b"1": b"newer"}
