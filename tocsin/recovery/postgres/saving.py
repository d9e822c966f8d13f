"""Following the events topic, and saving in Postgres the events that did not come from there.

A batch of events is committed together with its cursor. A cursor is valid only while the topic has
the same record at its offset. Otherwise the partition is read from its start, and the events'
digests keep out duplicates.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from tocsin.connectors.kafka.events import METADATA_AGE_MS
from tocsin.connectors.kafka.landmarks import can_be_anchor, holds
from tocsin.connectors.kafka.topics import Topics, partition_counts
from tocsin.connectors.postgres import erasures, saved
from tocsin.connectors.postgres.connection import AsyncConnection
from tocsin.connectors.postgres.erasures import Erasure
from tocsin.connectors.postgres.saved import SavedCursor, SavedEvent
from tocsin.connectors.postgres.scanning import FIRST_SAVED, RowLocation, scan
from tocsin.recovery.event_log import EVENTS, EventLog, open_event_log
from tocsin.recovery.merging import PARSER_HEADER, time_of
from tocsin.recovery.pacing import Throttle
from tocsin.recovery.postgres.selection import (
    SAVED_TYPES,
    digest_of,
    may_be_erasure,
    may_be_saved,
    parse_with_any,
)
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.schemas.base import MIRRORED_HEADER
from tocsin.schemas.envelope import Event, split_batch
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.events import UserErased
from tocsin.schemas.landmarks import Anchor
from tocsin.schemas.stand_ins import STAND_IN
from tocsin.schemas.time import MINUTE, monotonic
from tocsin.schemas.upcasting import FIRST_PARSER, LATEST_PARSER
from tocsin.settings.kafka import KafkaSettings

_FETCH_BYTES = 256 * 1024
_RECORDS_A_COMMIT = 500
# How far the database's clock may be ahead of the broker's without changing the order of events.
_MOST_SKEW = MINUTE


class PartitionsAdded(TocsinError):
    pass


async def search_rows(conn: AsyncConnection, throttle: Throttle) -> None:
    """Search the Postgres log's new rows, and record the erasures among them.

    Also record the digests of events of the saved types whose rows have no ID in the log's index,
    so that those events are not saved a second time.
    """
    after, last = await erasures.searched(conn)
    if after.number >= last:
        return
    async for rows, reached in scan(conn, after, last, SAVED_TYPES, [UserErased.type]):
        known, found = dict[bytes, int](), list[Erasure]()
        for row in rows:
            for event in filter(None, map(parse_with_any, split_batch(row.body))):
                if event.type in SAVED_TYPES and not row.has_id:
                    known[digest_of(event)] = row.location.at
                found += _erasure_in(event, row.location)
            await throttle.pause()
        async with conn.transaction():
            await saved.know(conn, known)
            await erasures.note(conn, found)
            await erasures.record_searched(conn, reached)
        await throttle.pause()


class Saver:
    def __init__(
        self,
        conn: AsyncConnection,
        kafka: KafkaSettings,
        log: EventLog,
        reader: AIOKafkaConsumer,
        admin: AIOKafkaAdminClient,
    ) -> None:
        self._conn, self._kafka, self._log = conn, kafka, log
        self._reader, self._admin = reader, admin
        self._topic = Topics(kafka.prefix).events
        # For each partition: the next offset to read, and the earliest time that the next event may
        # get.
        self._offsets = dict.fromkeys(range(log.partitions), 0)
        self._times = dict.fromkeys(range(log.partitions), 0)
        self._counted_at = monotonic()

    async def resume(self) -> None:
        for number, cursor in (await saved.saved_cursors(self._conn)).items():
            anchor = Anchor(cursor.offset, 0, cursor.digest)
            if number in self._offsets and await holds(self._kafka, number, anchor):
                self._offsets[number], self._times[number] = cursor.offset + 1, cursor.at

    async def catch_up(self, throttle: Throttle) -> None:
        reader, tps = self._reader, [TopicPartition(self._topic, n) for n in self._offsets]
        ends = await reader.end_offsets(tps)
        if monotonic() > self._counted_at + METADATA_AGE_MS / 1000:
            await self._require_same_partitions()
        # Search after reading the end offsets, so that the search covers the row of every mirrored
        # record below them.
        await search_rows(self._conn, throttle)
        for tp in tps:
            if (offset := self._offsets[tp.partition]) >= ends[tp]:
                continue
            reader.assign([tp])
            reader.seek(tp, max(offset, (await reader.beginning_offsets([tp]))[tp]))
            async for records in read_until(reader, tp, ends[tp], _RECORDS_A_COMMIT):
                await self._save(tp.partition, records, throttle)
            reader.unsubscribe()
            self._offsets[tp.partition] = ends[tp]

    async def _require_same_partitions(self) -> None:
        self._counted_at = monotonic()
        counts = await partition_counts(self._admin, self._kafka.prefix)
        if counts.get(self._topic) != self._log.partitions:
            raise PartitionsAdded(f"the partitions of {self._topic} have changed")

    async def _save(self, number: int, records: list[ConsumerRecord], throttle: Throttle) -> None:
        events, found = list[tuple[SavedEvent, tuple[str, ...]]](), list[Erasure]()
        is_misplaced = False
        for record in records:
            await throttle.pause()
            committed_at = dict(record.headers).get(MIRRORED_HEADER)
            at = max(time_of(record), self._times[number])
            if committed_at and len(committed_at) < 20 and committed_at.isdigit():
                at = max(at, min(int(committed_at), time_of(record) + _MOST_SKEW))
            self._times[number] = at
            # Skip a mirrored record unless it may hold an erasure. An erasure is saved even then,
            # because it may come from another database.
            if committed_at is not None and not may_be_erasure(record.value or b""):
                continue
            for entry in self._log.entries_in(record, EVENTS):
                await throttle.pause()
                if not (may_be_saved if committed_at is None else may_be_erasure)(entry.raw):
                    continue
                try:
                    event = self._log.parse(entry, number)
                except InvalidEvent as fault:
                    is_misplaced |= fault.field == "workspace"
                    continue
                types = SAVED_TYPES if committed_at is None else [UserErased.type]
                if event.data and event.type in types:
                    parser_version = entry.parser_version if self._knows_parser(record) else None
                    new = SavedEvent(
                        digest_of(event), at, parser_version, event.workspace, entry.raw
                    )
                    events.append((new, (event.workspace, event.source, event.id)))
                    found += _erasure_in(event, FIRST_SAVED)
        if is_misplaced:  # the event may be on the right partition, if partitions were added
            await self._require_same_partitions()
        async with self._conn.transaction():
            await saved.save(self._conn, events)
            await erasures.note(self._conn, found)
            if last := next(filter(can_be_anchor, reversed(records)), None):
                cursor = SavedCursor(last.offset, Anchor.of(last).digest, self._times[number])
                await saved.move_cursor(self._conn, number, cursor)

    def _knows_parser(self, record: ConsumerRecord) -> bool:
        """Whether the record's parser version is settled.

        It is open until a worker of this release has started on the partition, unless a header
        states it.
        """
        switch = self._log.switches.get(record.partition)
        is_decided = switch is not None and len(switch.chain()) == LATEST_PARSER - FIRST_PARSER
        return is_decided or PARSER_HEADER in dict(record.headers)


@asynccontextmanager
async def open_saver(conn: AsyncConnection, kafka: KafkaSettings) -> AsyncIterator[Saver]:
    async with (
        open_event_log(kafka) as log,
        connected(new_reader(kafka, max_partition_fetch_bytes=_FETCH_BYTES), kafka) as reader,
        connected(new_admin(kafka), kafka) as admin,
    ):
        log.require_restored()
        saver = Saver(conn, kafka, log, reader, admin)
        await saver.resume()
        yield saver


def _erasure_in(event: Event, location: RowLocation) -> list[Erasure]:
    if not isinstance(data := event.data, UserErased) or STAND_IN.fullmatch(data.user_id):
        return []
    return [Erasure(digest_of(event), location, event.workspace, data.user_id)]
