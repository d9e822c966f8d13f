"""A bit flips between the broker's disk and the consumer."""

import asyncio

import pytest
from aiokafka import TopicPartition

from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.aiokafka_overrides import BARE_RECORDS
from tocsin.runtime.kafka.clients import connected, new_consumer, new_producer

# From the start of the only value of a batch: that value, the record count, the CRC, the length.
OFFSETS = {"value": 9, "count": -7, "crc": -49, "length": -58}


@pytest.mark.parametrize("options", [{}, BARE_RECORDS], ids=["whole", "bare"])
@pytest.mark.parametrize("part", OFFSETS)
async def test_a_damaged_batch_is_refused_and_nothing_is_lost(kafka, fronts, caplog, options, part):
    topic, flips = f"{kafka.prefix}.rows", 0
    written = {0: [b"before", b"revoke u17", b"after"], 1: [b"beside"]}
    async with connected(new_producer(kafka), kafka) as producer:
        for partition, values in written.items():
            for value in values:
                await producer.send_and_wait(topic, value, partition=partition)

    def flip(answer):
        nonlocal flips
        if (at := answer.find(b"revoke u17")) < 0:
            return answer
        flips += 1
        damaged = bytearray(answer)
        damaged[at + OFFSETS[part]] ^= 1
        return bytes(damaged)

    async def read_until(condition):
        async with asyncio.timeout(30):
            while not condition():
                for each, records in (await consumer.getmany(timeout_ms=20)).items():
                    read[each.partition] += [record.value for record in records]

    fronts.on_fetch, read = flip, {0: [], 1: []}
    async with connected(new_consumer(kafka, fetch_max_wait_ms=20, **options), kafka) as consumer:
        consumer.assign([TopicPartition(topic, number) for number in written])
        await read_until(lambda: flips >= 2 and read[1] and "damaged" in caplog.text)
        assert read == {0: [b"before"], 1: [b"beside"]}
        fronts.on_fetch = lambda answer: answer
        await read_until(lambda: len(read[0]) >= 3)
    assert read == written
    assert caplog.text.count(f"{topic}, partition 0, at offset 1 are damaged") == 1


async def test_a_compressed_batch_passes_the_checks_of_the_broker_and_the_consumer(kafka, fronts):
    topic, sizes = f"{kafka.prefix}.rows", []
    values = [b"row %d " % number * 20 for number in range(500)]
    writes = transactions.Writes()
    writes.add(topic, 0, transactions.unkeyed(values))
    async with connected(new_producer(kafka, kafka.prefix), kafka) as producer:
        await transactions.commit(producer, writes)
    fronts.on_fetch = lambda answer: sizes.append(len(answer)) or answer
    async with connected(new_consumer(kafka), kafka) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        assert [(await consumer.getone()).value for _ in values] == values
    assert max(sizes) < sum(map(len, values)) / 4
