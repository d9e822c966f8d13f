"""A worker's copy of one partition's state, as its owner or as a standby.

The changelog is the truth. The store is written only with what Kafka has committed, in one batch
with a checkpoint, so it is never ahead and a crash costs only the changelog's tail.
"""

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from time import monotonic
from typing import Any, NoReturn

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from msgspec import Struct
from msgspec.structs import replace

from tocsin.connectors.kafka.aiokafka_overrides import BARE_RECORDS
from tocsin.connectors.kafka.clients import connected
from tocsin.connectors.kafka.configs import tombstone_lifetime
from tocsin.connectors.kafka.damage import emptied
from tocsin.connectors.kafka.reading import new_reader, read_until
from tocsin.connectors.kafka.topics import TOMBSTONE_LIFETIME
from tocsin.connectors.rocks import RocksStore, StoreFault
from tocsin.processors.recipient import RecipientState
from tocsin.schemas.control import StageName
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.inbox import Versioned, versioned
from tocsin.schemas.time import DAY, MINUTE, SECOND, wall_clock
from tocsin.streams.context import ASK_SECONDS, Context
from tocsin.tables.directory import RouterState
from tocsin.tables.state import Commit, PartitionState
from tocsin.tables.store import MemoryStore

logger = logging.getLogger(__name__)

# A copy that is further behind may have missed a deletion whose tombstone is gone by now.
TRUSTED_FOR = TOMBSTONE_LIFETIME - 10 * MINUTE
# Only a compaction takes deleted rows, such as an erased person's, off the disk.
COMPACTION_INTERVAL = DAY
_CAUGHT_UP_FOR = 5 * SECOND
_STANDBY_POLL_SECONDS = 0.5
_STANDBY_YIELD_SECONDS = 0.1
_FETCH_BYTES = 1024 * 1024
_RECORDS_A_SLICE = 500
_SLICE_SECONDS = 0.004


class Source(Struct, frozen=True):
    topic: str
    partition: int
    # Of the generation. It tells a topic from an earlier one of the same name.
    created_at: int


class Checkpoint(Struct, frozen=True):
    """What a store is a copy of, and how far it goes."""

    source: Source
    # The next offset to read.
    offset: int
    # It has every deletion from before this instant.
    caught_up_at: int
    compacted_at: int


class Distrusted(TocsinError):
    pass


_decode_checkpoint = Versioned[Checkpoint]("its checkpoint", Checkpoint).decode


class Replica:
    state: PartitionState[Any]

    def __init__(self, context: Context, stage: StageName, number: int) -> None:
        self.number = number
        self.name = f"{stage} partition {number}"
        self.changelog = TopicPartition(context.topics.changelog(stage), number)
        self.folder = None
        if context.state_dir is not None:
            self.folder = context.state_dir.folder(context.topics.generation, stage, number)
        # The changelog's end as last seen, and how much of the way there is done, from 0 to 1.
        self.end = 0
        self.loaded = 0.0
        self.progressed_at = monotonic()
        # When a slice was last done. A try that fails at once is no such progress.
        self.advanced_at = 0.0
        self.has_caught_up = False
        self._context = context
        self._state_type = RouterState if stage == "router" else RecipientState
        self._store: MemoryStore | RocksStore | None = None
        self._checkpoint = self._blank()
        # When the load from nothing began, and how much longer than usual it may take.
        self._first_load_at, self._extra_time = -1, 0
        self._compaction: asyncio.Future[None] | None = None
        self._connections = AsyncExitStack()
        self._reader: AIOKafkaConsumer | None = None

    @property
    def lag(self) -> int:
        return max(0, self.end - self._checkpoint.offset)

    @property
    def written(self) -> int:
        """The changelog's end is not below this, unless it has lost records."""
        return self._checkpoint.offset - 1  # the last marker may not be written yet

    @property
    def is_caught_up(self) -> bool:
        recent = wall_clock() - self._checkpoint.caught_up_at < _CAUGHT_UP_FOR
        return self.has_caught_up and recent

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """`state` is valid within. What has not been flushed by the end is dropped."""
        self.progressed_at = monotonic()
        self.end = (await self._context.end_offsets([self.changelog]))[self.changelog]
        try:
            if self._store is None:
                self._store = MemoryStore() if self.folder is None else RocksStore(self.folder)
            self.state = self._state_type(self._store, self._context.settings, self._context.cache)
            with closing(self.state):
                self._checkpoint = self._trusted_checkpoint()
                async with self._connections:
                    yield
        except (StoreFault, Distrusted) as fault:
            self.has_caught_up = False
            # RocksDB takes no more writes after a failed one, until it is opened again.
            await self.close()
            if isinstance(fault, StoreFault) and not fault.damaged:
                raise
            if self.folder is not None:
                shutil.rmtree(self.folder, ignore_errors=True)
            raise Distrusted(f"its copy was wiped, since {fault}") from None
        finally:
            self._reader, self.has_caught_up = None, False

    async def restore(self) -> None:
        """For an owner, who has fenced the others before opening. It waits for the fate of any
        transaction that one of them has left open."""
        self._context.restoring += 1
        try:
            await self._catch_up(wall_clock(), is_standby=False)
        finally:
            self._context.restoring -= 1
        await self._connections.aclose()

    async def follow(self) -> NoReturn:
        """For a standby."""
        while True:
            asked_at = wall_clock()
            self.end = (await self._context.committed_ends([self.changelog]))[self.changelog]
            await self._catch_up(asked_at, is_standby=True)
            # On the same beat in every partition, so that the process wakes once.
            await asyncio.sleep(_STANDBY_POLL_SECONDS - monotonic() % _STANDBY_POLL_SECONDS)

    def flush(self, commit: Commit, end: int, sealed_at: int) -> None:
        """Store what Kafka has committed. `end` is the offset after its last row."""
        if 0 <= end - len(commit.rows) < self.written:
            raise self._context.note_damage(emptied(self.changelog.topic))
        # No other owner can commit a row before this transaction's marker, so that offset is done.
        offset = max(end + 1, self._checkpoint.offset)
        checkpoint = replace(self._checkpoint, offset=offset, caught_up_at=sealed_at)
        self.state.flush(commit, versioned(checkpoint))
        self._checkpoint = checkpoint

    async def compact_if_due(self) -> None:
        store, started = self._store, wall_clock()
        is_due = started - self._checkpoint.compacted_at > COMPACTION_INTERVAL
        if is_due and self.has_caught_up and isinstance(store, RocksStore):
            self._compaction = asyncio.get_running_loop().run_in_executor(None, store.compact)
            await asyncio.shield(self._compaction)
            self._checkpoint = replace(self._checkpoint, compacted_at=started)

    async def close(self) -> None:
        if self._compaction is not None:
            await asyncio.wait([self._compaction])
        store, self._store = self._store, None
        if isinstance(store, RocksStore):
            with suppress(StoreFault):
                store.close()

    def _blank(self) -> Checkpoint:
        topic, partition = self.changelog
        source, now = Source(topic, partition, self._context.created_at), wall_clock()
        return Checkpoint(source, 0, now, now)

    def _trusted_checkpoint(self) -> Checkpoint:
        if self.state.checkpoint is None:
            if self.state.progress.offsets:
                raise Distrusted("it has no checkpoint")
            return self._blank()
        try:
            found = _decode_checkpoint(self.state.checkpoint)
        except TocsinError as error:
            raise Distrusted(str(error)) from None
        if found.source != self._checkpoint.source:
            raise Distrusted("it is of another topic, or of an earlier one of the same name")
        if found.offset > self.end + 1:  # its last marker may not be written yet
            raise Distrusted("it is ahead of the changelog")
        return found

    def _check_age(self) -> None:
        since = self._checkpoint.caught_up_at
        overdue = wall_clock() - since - TRUSTED_FOR if self.lag else 0
        if since > self._first_load_at and overdue > 0:
            raise Distrusted("it last caught up longer ago than the changelog keeps tombstones")
        if overdue > self._extra_time:
            raise Distrusted(
                "its load took longer than the changelog keeps tombstones: "
                f"raise delete.retention.ms on {self.changelog.topic}, or add workers"
            )

    async def _begin_first_load(self, asked_at: int) -> None:
        """A raised setting does not save older tombstones, so only an empty copy can go by it."""
        async with asyncio.timeout(ASK_SECONDS):
            lifetime = await tombstone_lifetime(self._context.admin, self.changelog.topic)
        self._first_load_at, self._extra_time = asked_at, max(0, lifetime - TOMBSTONE_LIFETIME)

    async def _catch_up(self, asked_at: int, *, is_standby: bool) -> None:
        """`asked_at` is from before `end` was asked for, or from while this is the only writer."""
        if self.lag and not self._checkpoint.offset:
            await self._begin_first_load(asked_at)
        self._check_age()
        if self.lag:
            start, reader = self._checkpoint.offset, await self._connected_reader()
            if await reader.position(self.changelog) != start:
                reader.seek(self.changelog, start)
            reader.resume(self.changelog)
            async for records in read_until(reader, self.changelog, self.end, _RECORDS_A_SLICE):
                await self._take_turn(is_standby=is_standby)
                self._store_rows(records, offset=records[-1].offset + 1)
                self.loaded, self.advanced_at = 1 - self.lag / (self.end - start), monotonic()
            reader.pause(self.changelog)
            self._store_rows([], offset=self.end, caught_up_at=asked_at)
            logger.debug("%s has read offsets %d to %d", self.name, start, self.end)
        steps = self.state.indexing()
        while _run_slice(steps):
            self.advanced_at = monotonic()
            await self._take_turn(is_standby=is_standby)
        self._checkpoint = replace(self._checkpoint, caught_up_at=asked_at)
        self.has_caught_up, self.loaded, self.progressed_at = True, 1.0, monotonic()

    def _store_rows(self, records: list[ConsumerRecord], **reached: int) -> None:
        self._check_age()
        checkpoint = replace(self._checkpoint, **reached)
        self.state.restore([(each.key, each.value) for each in records], versioned(checkpoint))
        self._checkpoint = checkpoint

    async def _connected_reader(self) -> AIOKafkaConsumer:
        if self._reader is None:
            kafka = self._context.settings.kafka
            reader = new_reader(kafka, max_partition_fetch_bytes=_FETCH_BYTES, **BARE_RECORDS)
            self._reader = await self._connections.enter_async_context(connected(reader, kafka))
            self._reader.assign([self.changelog])
            self._reader.seek(self.changelog, self._checkpoint.offset)
        return self._reader

    async def _take_turn(self, *, is_standby: bool) -> None:
        """One slice for each turn of the event loop, however many copies load. Owners go first."""
        if is_standby and self._context.restoring:
            await asyncio.sleep(_STANDBY_YIELD_SECONDS)
        async with self._context.restore_turn:
            await asyncio.sleep(0)
        self.progressed_at = monotonic()


def _run_slice(steps: Iterator[None]) -> bool:
    """Whether there may be more."""
    pause_at = monotonic() + _SLICE_SECONDS
    return any(monotonic() > pause_at for _ in steps)
