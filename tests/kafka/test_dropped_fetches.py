"""A worker seldom runs the collector, so no buffer may wait for it."""

import asyncio
import gc
import weakref

import pytest
from aiokafka import TopicPartition

from tocsin.runtime.kafka.clients import connected, new_consumer, new_producer


@pytest.mark.parametrize("how", ["seek", "pause", "read in part"])
async def test_a_fetch_that_is_dropped_is_freed_at_once(kafka, how):
    tp = TopicPartition(f"{kafka.prefix}.rows", 0)
    async with connected(new_producer(kafka), kafka) as producer:
        for value in (b"first", b"second"):
            await producer.send_and_wait(tp.topic, value, partition=0)
    async with connected(new_consumer(kafka), kafka) as consumer:
        consumer.assign([tp])
        fetcher = consumer._fetcher
        async with asyncio.timeout(30):
            while tp not in fetcher._records:
                await fetcher._create_fetch_waiter()
        records = weakref.ref(fetcher._records[tp]._partition_records)
        gc.disable()
        try:
            if how == "read in part":
                await consumer.getone()
            if how == "pause":
                consumer.pause(tp)
                await consumer.getmany()
            else:
                consumer.seek(tp, 2)
            assert records() is None
        finally:
            gc.enable()
