"""Following the `live` topic, and knowing whether this node keeps up with it."""

import asyncio
import logging
from collections.abc import Callable

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from tocsin.connectors.kafka.control import partitions_of
from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka.clients import connected, new_consumer
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.public import LiveRecord, check_format
from tocsin.schemas.time import MILLISECOND, SECOND, wall_clock
from tocsin.server.backend import DEADLINE_SECONDS, Deliver
from tocsin.settings import Settings

logger = logging.getLogger(__name__)

_POLL_MS = 250
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_item = msgspec.json.Decoder(LiveRecord).decode


class _Behind(TocsinError):
    def __init__(self) -> None:
        super().__init__("it is cut off, or further behind than gateway.max_live_lag")


class LiveReader:
    def __init__(self, settings: Settings, deliver: Deliver) -> None:
        self._kafka = settings.kafka
        self._topic = Topics(settings.kafka.prefix).live
        self._max_lag = settings.gateway.max_live_lag
        self._deliver = deliver

    async def follow(self, on_current: Callable[[bool], None]) -> None:
        kafka = self._kafka
        async with asyncio.timeout(DEADLINE_SECONDS) as starting:
            count = await partitions_of(kafka, self._topic)
            tps = [TopicPartition(self._topic, number) for number in range(count)]
            consumer = new_consumer(kafka, auto_offset_reset="none", fetch_max_wait_ms=_POLL_MS)
            async with connected(consumer, kafka):
                ends = await consumer.end_offsets(tps)
                consumer.assign(tps)
                for tp in tps:
                    consumer.seek(tp, ends[tp])
                starting.reschedule(None)
                on_current(True)
                logger.info("following %s", self._topic)
                try:
                    await self._read(consumer, tps)
                finally:
                    on_current(False)

    async def _read(self, consumer: AIOKafkaConsumer, tps: list[TopicPartition]) -> None:
        # When each partition was last seen to have no unread records.
        level_at = dict.fromkeys(tps, wall_clock())
        while True:
            patience = min(level_at.values()) + self._max_lag - wall_clock()
            if patience <= 0:
                raise _Behind
            try:
                async with asyncio.timeout(patience / SECOND):
                    fetched = await consumer.getmany(timeout_ms=_POLL_MS)
                    for tp in tps:
                        end = consumer.last_stable_offset(tp)
                        if end is not None and await consumer.position(tp) >= end:
                            level_at[tp] = consumer.last_poll_timestamp(tp) * MILLISECOND
                    for records in fetched.values():
                        for record in records:
                            await self._hand_out(record)
            except TimeoutError:
                raise _Behind from None

    async def _hand_out(self, record: ConsumerRecord) -> None:
        check_format(self._topic, record.headers)
        try:
            items = _decode_items(record.value or b"")
        except (ValueError, RecursionError):
            items = [msgspec.Raw(b"null")]
        unreadable = 0
        for raw in items:
            try:
                item = _decode_item(raw)
            except (ValueError, RecursionError):
                unreadable += 1
            else:
                await self._deliver(item)
        if unreadable:
            location = f"{self._topic}[{record.partition}] at offset {record.offset}"
            logger.warning("skipped what could not be read of %s", location)
        # A broadcast must not keep acknowledgements and heartbeats waiting.
        await asyncio.sleep(0)
