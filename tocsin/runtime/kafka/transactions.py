"""Writing many records as one transaction, in few batches."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from tocsin.runtime.kafka.aiokafka_overrides import Headers, Record, fill
from tocsin.runtime.kafka.fencing import Membership
from tocsin.runtime.kafka.network import ignore_outcome

# By topic and partition, the offset after the last record that was written.
Ends = dict[tuple[str, int], int]

_FENCED = ("ProducerFenced", "InvalidProducerEpoch", "InvalidTxnState")
_LONGEST_SPACING_SECONDS = 0.2


class Writes:
    """Records by topic and partition, in order."""

    def __init__(self) -> None:
        self.by_partition: dict[tuple[str, int], tuple[list[Record], Headers]] = {}

    def add(
        self, topic: str, partition: int, records: Iterable[Record], headers: Headers | None = None
    ) -> None:
        if listed := list(records):
            self.by_partition.setdefault((topic, partition), ([], headers or []))[0].extend(listed)

    def extend(self, other: "Writes") -> None:
        for (topic, partition), (records, headers) in other.by_partition.items():
            self.add(topic, partition, records, headers)


def next_start(started: float, ended: float, spacing: float = 4) -> float:
    """Return when a writer's next transaction may start, in seconds on the same clock.

    The time between two starts is `spacing` times the duration of the last transaction, up to a
    limit. Back-to-back transactions would saturate the event loop and the broker, and all of them
    would get slower.
    """
    return started + min(_LONGEST_SPACING_SECONDS, spacing * (ended - started))


def is_fenced(error: BaseException) -> bool:
    """Whether a later holder of the transactional ID caused the error."""
    return any(type(each).__name__ in _FENCED for each in (error, error.__cause__))


def unkeyed(values: Iterable[bytes]) -> Iterator[Record]:
    return ((None, value) for value in values)


async def commit(producer: AIOKafkaProducer, writes: Writes) -> Ends:
    """Write the records in one transaction. After any error the producer must be closed."""
    await producer.begin_transaction()
    # Wait for every acknowledgement first. aiokafka would commit even if the broker had refused
    # some records.
    ends = await send(producer, writes)
    await producer.commit_transaction()
    return ends


async def prepare(
    producer: AIOKafkaProducer,
    writes: Writes,
    membership: Membership,
    offsets: Mapping[TopicPartition, int],
) -> Ends:
    """Begin a transaction, write the records, and only then have the group check the membership.

    The caller commits. After any error the producer must be closed.
    """
    await producer.begin_transaction()
    # This request starts once the first batches are queued, so that it overlaps with writing them.
    adding = asyncio.create_task(producer.add_group(membership.group))
    try:
        ends = await send(producer, writes)
        await adding
    finally:
        adding.cancel()
        adding.add_done_callback(ignore_outcome)
    if min(ends.values(), default=0) < 0:
        raise KafkaError("a broker took a batch without naming its offset")
    await producer.send_offsets(membership, offsets)
    return ends


async def send(producer: AIOKafkaProducer, writes: Writes) -> Ends:
    """Return once the broker has every record."""
    ends: Ends = {}
    unsent = {tp: _batches(producer, *listed) for tp, listed in writes.by_partition.items()}
    # Each round sends one batch for every partition, so that they share the requests that add them
    # to the transaction and write them.
    while unsent:
        sent, counts = [], {}
        for (topic, partition), batches in list(unsent.items()):
            batch, more = next(batches)
            counts[topic, partition] = batch.record_count()
            try:
                sent.append(await producer.send_batch(batch, topic, partition=partition))
            except BaseException:
                asyncio.gather(*sent, return_exceptions=True)  # or asyncio logs their failures
                raise
            if not more:
                del unsent[topic, partition]
        for (tp, count), first in zip(counts.items(), await asyncio.gather(*sent), strict=True):
            ends[tp] = first.offset + count if first.offset >= 0 else -1
    return ends


def _batches(
    producer: AIOKafkaProducer, records: Sequence[Record], headers: Headers
) -> Iterator[tuple[Any, bool]]:
    start = 0
    while start < len(records):
        batch = producer.create_batch()
        start += fill(batch, records, start, headers)
        yield batch, start < len(records)
