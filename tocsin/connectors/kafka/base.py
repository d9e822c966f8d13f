"""The base's topic. A trim appends all rows again, then a manifest, and deletes the old base.

Each partition has the rows of the workspaces on that partition of the log. A record's key holds the
rows' stage, the ID of their base and a sequence number, so that a copy of the topic can be read
despite its different offsets. The manifest lies in partition 0. Every transaction there ends with
the current manifest, so a reader finds it at once, and ignores the rows of a trim that was killed.
"""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import KafkaError
from msgspec import Raw
from msgspec.structs import replace

from tocsin.connectors.kafka.topics import Topics, topic_counts
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer, new_producer
from tocsin.runtime.kafka.reader import await_settled, each_record, newest_value
from tocsin.runtime.kafka.transactions import Writes
from tocsin.runtime.state.store import StoredRow, decode_key
from tocsin.schemas.base import Base, BasePart
from tocsin.schemas.control import StageName
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.inbox import json_arrays
from tocsin.schemas.landmarks import Anchor
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.versions import FORMAT, Versioned, versioned
from tocsin.settings.kafka import KafkaSettings

ROWS_A_COMMIT = 20_000
MANIFEST = b"manifest"
_STAGES: dict[bytes, StageName] = {b"router": "router", b"recipient": "recipient"}
decode_manifest = Versioned[Base | None]("the base's manifest", Base | None).decode
_decode_rows = Versioned[list[tuple[Raw, Raw]]](
    "a record of the base", list[tuple[Raw, Raw]]
).decode


class RecordKey(NamedTuple):
    stage: StageName
    base: str
    sequence: int


def read_key(key: bytes | None) -> RecordKey | None:
    """Parse a record's key.

    None if the record holds no rows. Release 0.2.0 wrote only the stage.
    """
    stage, _, rest = (key or b"").partition(b" ")
    base, _, sequence = rest.partition(b" ")
    return (
        RecordKey(_STAGES[stage], base.decode(), int(sequence or 0)) if stage in _STAGES else None
    )


def pack_rows(rows: Sequence[tuple[bytes, bytes]]) -> Iterator[bytes]:
    pairs = [(Raw(key), Raw(value)) for key, value in rows]
    return (b"[%d,%b]" % (FORMAT, array) for array in json_arrays(pairs))


def unpack_rows(record: bytes) -> list[StoredRow]:
    return [(bytes(key), bytes(value)) for key, value in _decode_rows(record)]


async def read_manifest(kafka: KafkaSettings, counts: Mapping[str, int]) -> Base | None:
    """The current base, or None if the log was never trimmed.

    `counts` lists the existing topics.
    """
    if (topic := Topics(kafka.prefix).base) not in counts:
        return None
    found = await newest_value(kafka, TopicPartition(topic, 0), MANIFEST)
    return None if found is None else decode_manifest(found)


async def read_part(
    kafka: KafkaSettings, base: Base, partition: int
) -> AsyncIterator[tuple[StageName, list[StoredRow]]]:
    part, tp = base.parts[partition], TopicPartition(Topics(kafka.prefix).base, partition)
    if not part.rows:
        return
    count = sequence = 0
    async for record in each_record(kafka, tp, part.start, part.end):
        key = read_key(record.key)
        # Check the sequence number, because a copy of the topic may repeat records.
        if key and key.base == base.id and (key.sequence == sequence or not base.id):
            rows = unpack_rows(record.value)
            count, sequence = count + len(rows), sequence + 1
            yield key.stage, rows
    if count != part.rows:
        raise TocsinError(
            f"partition {partition} of {tp.topic} has {count:,} of the base's {part.rows:,} "
            "rows: if a trim has just replaced the base, run this again"
        )


async def delete_before(kafka: KafkaSettings, topic: str, offsets: Mapping[int, int]) -> None:
    """Delete each partition's records before its offset in `offsets`."""
    wanted = {TopicPartition(topic, n): RecordsToDelete(at) for n, at in offsets.items() if at}
    if wanted:
        async with connected(new_admin(kafka), kafka) as admin:
            try:
                await admin.delete_records(wanted)
            except KafkaError as error:
                cause = type(error).__name__
                raise TocsinError(f"cannot delete records of {topic}: {cause}") from None


class BaseWriter:
    """The only writer of a prefix's base. Opening it fences the previous writer."""

    def __init__(
        self, kafka: KafkaSettings, producer: AIOKafkaProducer, base: Base | None, ends: list[int]
    ) -> None:
        self.base = base
        # The ID of the new base.
        self.id = secrets.token_hex(8)
        self._kafka, self._producer = kafka, producer
        self._topic = Topics(kafka.prefix).base
        self._parts = [BasePart(end, end, 0, {}) for end in ends]

    async def add(self, stage: StageName, rows: Sequence[tuple[bytes, bytes]]) -> None:
        """Append rows in one transaction, each to its workspace's partition."""
        by_partition, writes = defaultdict(list), Writes()
        for row in rows:
            workspace = str(decode_key(row[0])[1])
            by_partition[workspace_partition(workspace, len(self._parts))].append(row)
        added = {}
        for number, own in by_partition.items():
            part, records = self._parts[number], list(pack_rows(own))
            keys = (f"{stage} {self.id} {part.records + n}".encode() for n in range(len(records)))
            writes.add(self._topic, number, zip(keys, records, strict=True))
            added[number] = len(own), len(records)
        if 0 in added:
            writes.add(self._topic, 0, [(MANIFEST, versioned(self.base))])
        ends = await self._commit(writes)
        for number, (count, record_count) in added.items():
            part, end = self._parts[number], ends[self._topic, number] - (number == 0)
            start = part.start if part.records else end - record_count
            self._parts[number] = BasePart(
                start, end, part.rows + count, {}, part.records + record_count
            )

    def part(self, number: int, offsets: dict[str, int], anchor: Anchor | None = None) -> BasePart:
        """The manifest's entry for one partition, covering all rows added so far."""
        return replace(self._parts[number], offsets=offsets, anchor=anchor)

    async def publish(self, base: Base) -> None:
        """Write the manifest, and return once every reader can see it."""
        writes = Writes()
        writes.add(self._topic, 0, [(MANIFEST, versioned(base))])
        await self._commit(writes)
        await await_settled(self._kafka, TopicPartition(self._topic, 0))
        self.base = base

    async def _commit(self, writes: Writes) -> transactions.Ends:
        try:
            return await transactions.commit(self._producer, writes)
        except KafkaError as error:
            if transactions.is_fenced(error):
                raise TocsinError("another tocsin events trim has taken over") from None
            raise


@asynccontextmanager
async def open_base_writer(kafka: KafkaSettings) -> AsyncIterator[BaseWriter]:
    """Fence any other trim, and read the current base. The topic must exist."""
    tp = TopicPartition(Topics(kafka.prefix).base, 0)
    # Fence first, so that no earlier writer can change what is read next.
    async with connected(new_producer(kafka, f"{kafka.prefix}.trim"), kafka) as producer:
        await await_settled(kafka, tp)
        counts = await topic_counts(kafka)
        tps = [TopicPartition(tp.topic, number) for number in range(counts[tp.topic])]
        async with connected(new_consumer(kafka), kafka) as asker:
            ends = await asker.end_offsets(tps)
        base = await read_manifest(kafka, counts)
        yield BaseWriter(kafka, producer, base, [ends[each] for each in tps])
