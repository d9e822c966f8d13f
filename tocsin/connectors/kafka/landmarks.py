"""Anchors and landmarks, by which offsets in `events` are found again in a copy of the log.

An anchor identifies a record by a hash of its content. A landmark is an empty batch whose header
says whether the log has a base, and at which anchors the parser switches are.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition

from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.schemas.control import ParserSwitch
from tocsin.schemas.landmarks import LANDMARK_HEADER, Anchor, Landmark
from tocsin.schemas.time import MILLISECOND, wall_clock
from tocsin.schemas.versions import versioned
from tocsin.settings.kafka import KafkaSettings

_GLANCE_BYTES = 64 * 1024


async def anchor_at(kafka: KafkaSettings, partition: int, offset: int, end: int) -> Anchor | None:
    """The anchor of the first record from `offset` up to `end` that can have one."""
    async with _glancing(kafka) as reader:
        return await _first(reader, _tp(kafka, partition), offset, end)


async def holds(kafka: KafkaSettings, partition: int, anchor: Anchor) -> bool:
    """Whether this log has the anchor's record at the anchor's offset."""
    tp = _tp(kafka, partition)
    async with _glancing(kafka) as reader:
        reader.assign([tp])
        first, end = await reader.beginning_offsets([tp]), await reader.end_offsets([tp])
        if not first[tp] <= anchor.offset < end[tp]:
            return False
        found = await _first(reader, tp, anchor.offset, anchor.offset + 1)
    return found is not None and found.digest == anchor.digest


class LandmarkWriter:
    def __init__(
        self, kafka: KafkaSettings, producer: AIOKafkaProducer, reader: AIOKafkaConsumer
    ) -> None:
        self._kafka, self._producer, self._reader = kafka, producer, reader

    async def anchor(self, partition: int, offset: int) -> Anchor:
        """Like `anchor_at`, but it appends a landmark first, so that such a record exists."""
        last = await self._append(partition, Landmark(wall_clock()))
        found = await _first(self._reader, _tp(self._kafka, partition), offset, last + 1)
        assert found is not None
        return found

    async def describe(
        self,
        partition: int,
        switch: ParserSwitch | None,
        start: int = 0,
        *,
        has_base: bool = False,
    ) -> None:
        """Append a landmark that says whether there is a base, and where parser versions began.

        During a trim, `start` is the offset at which the partition is about to begin.
        """
        tp = _tp(self._kafka, partition)
        start = max(start, (await self._reader.beginning_offsets([tp]))[tp])
        releases = []
        for each in switch.chain() if switch else ():
            anchor = await self.anchor(partition, each.offset) if each.offset > start else None
            # A release that started with a backlog also parsed those older events, so use the
            # earlier time.
            at = min(each.at, anchor.timestamp * MILLISECOND) if anchor else each.at
            releases.append((at, anchor))
        await self._append(partition, Landmark(wall_clock(), has_base or start > 0, (*releases,)))

    async def _append(self, partition: int, landmark: Landmark) -> int:
        topic, headers = Topics(self._kafka.prefix).events, [(LANDMARK_HEADER, versioned(landmark))]
        sent = await self._producer.send_and_wait(topic, b"[]", None, partition, headers=headers)
        return int(sent.offset)


@asynccontextmanager
async def open_landmark_writer(kafka: KafkaSettings) -> AsyncIterator[LandmarkWriter]:
    async with connected(new_producer(kafka), kafka) as producer, _glancing(kafka) as reader:
        yield LandmarkWriter(kafka, producer, reader)


def can_be_anchor(record: ConsumerRecord) -> bool:
    """Whether the record's content is unique.

    Every event has an ID, but the empty batches that ask a broker for the time are all alike.
    """
    return bool(record.headers) or record.value != b"[]"


async def _first(
    reader: AIOKafkaConsumer, tp: TopicPartition, offset: int, end: int
) -> Anchor | None:
    reader.assign([tp])
    reader.seek(tp, offset)
    async for records in read_until(reader, tp, end):
        if found := next(filter(can_be_anchor, records), None):
            return Anchor.of(found)
    return None


@asynccontextmanager
async def _glancing(kafka: KafkaSettings) -> AsyncIterator[AIOKafkaConsumer]:
    async with connected(
        new_reader(kafka, max_partition_fetch_bytes=_GLANCE_BYTES), kafka
    ) as reader:
        yield reader


def _tp(kafka: KafkaSettings, partition: int) -> TopicPartition:
    return TopicPartition(Topics(kafka.prefix).events, partition)
