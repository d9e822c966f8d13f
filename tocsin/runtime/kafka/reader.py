"""Reading a range of offsets from a partition, and the newest rows of a changelog."""

import asyncio
from collections.abc import AsyncIterator

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from tocsin.runtime.kafka.aiokafka_overrides import BARE_RECORDS
from tocsin.runtime.kafka.clients import connected, new_consumer
from tocsin.settings.kafka import KafkaSettings

# The key of a probe: a tombstone that is written to a changelog only to learn its offset. It is not
# a row.
PROBE_KEY = b'["probe"]'
_FETCH_BYTES = 4 * 1024 * 1024
_ROWS_AT_A_TIME = 5000
_FIRST_WINDOW = 16
# This is longer than a dead producer's open transaction can block a consumer.
_PATIENCE_SECONDS = 90


def new_reader(kafka: KafkaSettings, **options: object) -> AIOKafkaConsumer:
    defaults = {"fetch_max_wait_ms": 50, "max_partition_fetch_bytes": _FETCH_BYTES}
    return new_consumer(kafka, **defaults | options)


async def read_until(
    reader: AIOKafkaConsumer, tp: TopicPartition, end: int, most: int | None = None
) -> AsyncIterator[list[ConsumerRecord]]:
    """Yield the committed records from the reader's position up to `end`.

    Each list holds one fetch, or at most `most` records.
    """
    loop, reached = asyncio.get_running_loop(), -1
    async with asyncio.timeout(_PATIENCE_SECONDS):
        position = await reader.position(tp)
    while position < end:
        if position > reached:
            reached, deadline = position, loop.time() + _PATIENCE_SECONDS
        # The poll is short, because transaction markers advance the position without ending the
        # poll.
        async with asyncio.timeout_at(deadline):
            records = (await reader.getmany(tp, timeout_ms=50, max_records=most)).get(tp, [])
            position = await reader.position(tp)
        if position > end:
            records = [record for record in records if record.offset < end]
            reader.seek(tp, end)
        if records:
            deadline = loop.time() + _PATIENCE_SECONDS
            yield records


async def each_record(
    kafka: KafkaSettings, tp: TopicPartition, start: int | None = None, end: int | None = None
) -> AsyncIterator[ConsumerRecord]:
    """Yield a partition's committed records, by default from its oldest to its current end."""
    async with connected(new_reader(kafka), kafka) as reader:
        reader.assign([tp])
        if start is not None:
            reader.seek(tp, start)
        if end is None:
            end = (await reader.end_offsets([tp]))[tp]
        async for records in read_until(reader, tp, end):
            for record in records:
                yield record


async def await_settled(kafka: KafkaSettings, tp: TopicPartition) -> None:
    """Wait until every transaction that has written to the partition so far has ended.

    The marker of a fenced producer's transaction may be written some time after the fencing.
    """
    async with (
        connected(new_consumer(kafka, isolation_level="read_uncommitted"), kafka) as everything,
        connected(new_consumer(kafka), kafka) as settled,
        asyncio.timeout(_PATIENCE_SECONDS),
    ):
        end = (await everything.end_offsets([tp]))[tp]
        while (await settled.end_offsets([tp]))[tp] < end:  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def newest_value(
    kafka: KafkaSettings, tp: TopicPartition, key: bytes, end: int | None = None
) -> bytes | None:
    """Return the newest value of a key.

    It reads backwards from the end in growing steps, so it suits a key that is written often.
    """
    async with connected(new_reader(kafka), kafka) as reader:
        reader.assign([tp])
        first = (await reader.beginning_offsets([tp]))[tp]
        if end is None:
            end = (await reader.end_offsets([tp]))[tp]
        window, found = _FIRST_WINDOW, None
        while end > first and found is None:
            start = max(first, end - window)
            reader.seek(tp, start)
            async for records in read_until(reader, tp, end):
                found = next((r.value for r in reversed(records) if r.key == key), found)
            end, window = start, window * 4
    return found


def rows_in(records: list[ConsumerRecord]) -> list[tuple[bytes, bytes | None]]:
    return [(record.key, record.value) for record in records if record.key != PROBE_KEY]


async def changelog_rows(
    kafka: KafkaSettings, topic: str, partition: int, end: int | None = None, start: int = 0
) -> AsyncIterator[list[tuple[bytes, bytes | None]]]:
    """Yield a changelog partition's keys and values in order, a few thousand at a time."""
    tp = TopicPartition(topic, partition)
    async with connected(new_reader(kafka, **BARE_RECORDS), kafka) as reader:
        reader.assign([tp])
        if start:
            reader.seek(tp, start)
        if end is None:
            end = (await reader.end_offsets([tp]))[tp]
        async for records in read_until(reader, tp, end, _ROWS_AT_A_TIME):
            yield rows_in(records)


async def read_changelog(
    kafka: KafkaSettings, topic: str, partition: int, end: int | None = None
) -> dict[bytes, bytes]:
    """The newest value of each live key, for a changelog that fits in memory."""
    newest: dict[bytes, bytes | None] = {}
    async for rows in changelog_rows(kafka, topic, partition, end):
        newest.update(rows)
    return {key: value for key, value in newest.items() if value is not None}
