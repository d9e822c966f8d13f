"""Writing many records as one transaction, in few batches."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from aiokafka import AIOKafkaProducer

from tocsin.connectors.kafka.aiokafka_overrides import Headers, Record, fill

_SPACING = 4
_LONGEST_SPACING_SECONDS = 0.2


class Writes:
    """Records by topic and partition, in order."""

    def __init__(self) -> None:
        self.by_place: dict[tuple[str, int], tuple[list[Record], Headers]] = {}

    def add(
        self, topic: str, partition: int, records: Iterable[Record], headers: Headers | None = None
    ) -> None:
        if listed := list(records):
            self.by_place.setdefault((topic, partition), ([], headers or []))[0].extend(listed)


def next_start(started: float, ended: float) -> float:
    """When a writer's next transaction may start, in seconds on the same clock.

    Back to back, transactions fill the event loop and the broker, and all of them get slower.
    """
    return started + min(_LONGEST_SPACING_SECONDS, _SPACING * (ended - started))


def unkeyed(values: Iterable[bytes]) -> Iterator[Record]:
    return ((None, value) for value in values)


async def commit(producer: AIOKafkaProducer, writes: Writes) -> None:
    """All of the records or none. After any error the producer must be closed."""
    await producer.begin_transaction()
    # aiokafka would commit a transaction of which the broker has refused a part.
    await send(producer, writes)
    await producer.commit_transaction()


async def send(producer: AIOKafkaProducer, writes: Writes) -> None:
    """Return once the broker has every record."""
    places = [
        (topic, partition, _batches(producer, records, headers))
        for (topic, partition), (records, headers) in writes.by_place.items()
    ]
    # A batch for each partition at a time: they join the transaction, and travel, in one request.
    while places:
        sent, unfinished = [], []
        for topic, partition, batches in places:
            batch, more = next(batches)
            sent.append(await producer.send_batch(batch, topic, partition=partition))
            if more:
                unfinished.append((topic, partition, batches))
        await asyncio.gather(*sent)
        places = unfinished


def _batches(
    producer: AIOKafkaProducer, records: Sequence[Record], headers: Headers
) -> Iterator[tuple[Any, bool]]:
    start = 0
    while start < len(records):
        batch = producer.create_batch()
        start += fill(batch, records, start, headers)
        yield batch, start < len(records)
