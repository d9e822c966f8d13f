"""A worker's copy of one partition's state, as its owner or as a standby.

The changelog is the source of truth. Only rows that Kafka has committed are written to the store,
in one batch with a checkpoint. So the store is never ahead, and after a crash only the changelog's
tail is read again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import Any, NoReturn

from aiokafka import AIOKafkaConsumer, TopicPartition
from msgspec import Struct
from msgspec.structs import replace

from tocsin.runtime.context import Runtime, StageSpec
from tocsin.runtime.kafka.aiokafka_overrides import BARE_RECORDS
from tocsin.runtime.kafka.clients import connected
from tocsin.runtime.kafka.configs import TOMBSTONE_LIFETIME, tombstone_lifetime
from tocsin.runtime.kafka.reader import PROBE_KEY, new_reader, read_until, rows_in
from tocsin.runtime.state.rocks import RocksStore, StoreFault
from tocsin.runtime.state.store import StoredRow
from tocsin.runtime.state.tables import Commit, PartitionState
from tocsin.runtime.waiting import ASK_SECONDS, run_for_a_turn, until_beat
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import MINUTE, SECOND, monotonic, wall_clock
from tocsin.schemas.versions import Versioned, versioned

logger = logging.getLogger(__name__)

# A copy that is further behind may have missed a deletion whose tombstone is gone by now.
TRUSTED_FOR = TOMBSTONE_LIFETIME - 10 * MINUTE
_CAUGHT_UP_FOR = 5 * SECOND
_STANDBY_POLL_SECONDS = 0.5
_STANDBY_YIELD_SECONDS = 0.1
_FETCH_BYTES = 1024 * 1024
_RECORDS_A_TURN = 500


class Source(Struct, frozen=True):
    topic: str
    partition: int
    # When the generation was created. This tells the topic apart from an earlier one of the same
    # name.
    created_at: int


class Checkpoint(Struct, frozen=True):
    """Which changelog partition a store is a copy of, and how far it has read."""

    source: Source
    # The next offset to read.
    offset: int
    # The copy has seen every tombstone that was written before this time.
    caught_up_at: int
    compacted_at: int


class Distrusted(TocsinError):
    pass


_decode_checkpoint = Versioned[Checkpoint]("its checkpoint", Checkpoint).decode


class Replica:
    state: PartitionState[Any]

    def __init__(self, runtime: Runtime, spec: StageSpec, number: int) -> None:
        self.runtime, self.spec, self.number = runtime, spec, number
        self.name = f"{spec.name} partition {number}"
        self.changelog = TopicPartition(spec.changelog, number)
        self.folder = runtime.state_dir.folder(spec.generation, spec.name, number)
        # The changelog's end offset as last seen, and the progress towards it, from 0 to 1.
        self.end = 0
        self.loaded = 0.0
        self.progressed_at = monotonic()
        # When rows were last loaded or indexed. Unlike `progressed_at`, a retry that fails at once
        # does not move it.
        self.advanced_at = 0.0
        self.has_caught_up = False
        self._store: RocksStore | None = None
        self._checkpoint = self._blank()
        # When the restore of an empty copy began, and how much longer than `TRUSTED_FOR` it may
        # take.
        self._first_load_at, self._extra_time = -1, 0
        # The compaction or closing of the store that is running in a thread.
        self._disk_work: asyncio.Future[None] | None = None
        self._connections = AsyncExitStack()
        self._reader: AIOKafkaConsumer | None = None

    @property
    def lag(self) -> int:
        return max(0, self.end - self._checkpoint.offset)

    @property
    def written(self) -> int:
        """The offset that the copy has reached. A changelog that ends below it has lost records."""
        return self._checkpoint.offset

    @property
    def is_caught_up(self) -> bool:
        recent = wall_clock() - self._checkpoint.caught_up_at < _CAUGHT_UP_FOR
        return self.has_caught_up and recent

    @asynccontextmanager
    async def restored(self) -> AsyncIterator[PartitionState[Any]]:
        """Restore the copy for the partition's new owner, and yield its state.

        It waits until any transaction that a former owner left open has committed or aborted.
        """
        runtime, self.progressed_at = self.runtime, monotonic()
        async with asyncio.timeout(ASK_SECONDS):
            # Read the group's offsets before the probe, so that the rows which were committed with
            # them lie before the probe too.
            offsets = await runtime.admin.list_consumer_group_offsets(self.spec.group)
        self.end = await self.probe()
        async with self._opened():
            runtime.restoring += 1
            try:
                await self._catch_up(wall_clock(), is_standby=False)
            finally:
                runtime.restoring -= 1
            await self._connections.aclose()
            # Committed offsets without a progress row mean that the changelog was emptied. Going on
            # would treat all old input as new.
            was_run = any(p.partition == self.number and at.offset > 0 for p, at in offsets.items())
            if was_run and not self.state.progress.offsets:
                raise runtime.changelog_lost(self.changelog.topic)
            yield self.state

    async def follow(self) -> NoReturn:
        """Keep the copy up to date with the changelog, as a standby."""
        self.progressed_at = monotonic()
        self.end = (await self.runtime.end_offsets([self.changelog]))[self.changelog]
        async with self._opened():
            while True:
                asked_at = wall_clock()
                self.end = (await self.runtime.committed_ends([self.changelog]))[self.changelog]
                await self._catch_up(asked_at, is_standby=True)
                await until_beat(_STANDBY_POLL_SECONDS)

    async def probe(self) -> int:
        return await self.runtime.proven_end(self.changelog, None, PROBE_KEY)

    def flush(self, commit: Commit, end: int, sealed_at: int) -> None:
        """Write committed rows to the store. `end` is the changelog offset after the last row.

        The transaction's marker need not be at `end`, because another producer's record can get
        there first.
        """
        if end - len(commit.rows) < self.written:
            raise self.runtime.changelog_lost(self.changelog.topic)
        checkpoint = replace(self._checkpoint, offset=end, caught_up_at=sealed_at)
        self.state.flush(commit, versioned(checkpoint))
        self._checkpoint = checkpoint

    async def compact_if_due(self, interval: int) -> None:
        """Compact the store once in each `interval`. Only that removes deleted rows from disk."""
        store, started = self._store, wall_clock()
        is_due = started - self._checkpoint.compacted_at > interval
        if is_due and self.has_caught_up and store is not None:
            await self._in_thread(store.compact)
            self._checkpoint = replace(self._checkpoint, compacted_at=started)

    async def close(self, *, wipe: bool = False) -> None:
        await self._finish_disk_work()
        store, self._store = self._store, None

        def close() -> None:
            with suppress(StoreFault):
                if store is not None:
                    store.close()
            if wipe:
                self.runtime.state_dir.remove(self.folder)

        await self._in_thread(close)

    async def _in_thread(self, work: Callable[[], None]) -> None:
        """Run slow disk work in a thread. The work goes on if the caller is cancelled."""
        self._disk_work = asyncio.get_running_loop().run_in_executor(None, work)
        await asyncio.shield(self._disk_work)

    async def _finish_disk_work(self) -> None:
        if self._disk_work is not None:
            await asyncio.wait([self._disk_work])

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[None]:
        """Open the store and `state` for the block. Unflushed changes are dropped at its end."""
        try:
            if self._store is None:
                await self._finish_disk_work()
                # RocksDB holds the GIL while it opens, so a thread would not help.
                await self._take_turn(is_standby=False)
                self._store = self.runtime.state_dir.open(self.folder)
            self.state = self.spec.open_state(self._store)
            with closing(self.state):
                self._checkpoint = self._trusted_checkpoint()
                if self.end < self.written and await self.probe() < self.written:
                    raise Distrusted("it is ahead of the changelog")
                async with self._connections:
                    yield
        except (StoreFault, Distrusted) as fault:
            self.has_caught_up = False
            is_useless = isinstance(fault, Distrusted) or fault.damaged
            # RocksDB takes no more writes after a failed one, until it is opened again.
            await self.close(wipe=is_useless)
            if not is_useless:
                raise
            raise Distrusted(f"its copy was wiped, since {fault}") from None
        finally:
            self._reader, self.has_caught_up = None, False

    def _blank(self) -> Checkpoint:
        topic, partition = self.changelog
        source, now = Source(topic, partition, self.spec.created_at), wall_clock()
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
        if self.state.checkpoint.startswith(b"[1,"):
            # Release 0.2.0 skipped the offset after a commit, assuming that it held the marker. So
            # that offset is read again.
            return replace(found, offset=max(0, found.offset - 1))
        return found

    def _check_age(self) -> None:
        since = self._checkpoint.caught_up_at
        overdue = wall_clock() - since - TRUSTED_FOR
        if since > self._first_load_at and overdue > 0:
            raise Distrusted("it last caught up longer ago than the changelog keeps tombstones")
        if overdue > self._extra_time:
            raise Distrusted(
                "its load took longer than the changelog keeps tombstones: "
                f"raise delete.retention.ms on {self.changelog.topic}, or add workers"
            )

    async def _begin_first_load(self, asked_at: int) -> None:
        """Allow the restore of an empty copy to take as long as the topic keeps tombstones.

        Other copies cannot rely on that setting, because tombstones may have been removed before it
        was raised.
        """
        async with asyncio.timeout(ASK_SECONDS):
            lifetime = await tombstone_lifetime(self.runtime.admin, self.changelog.topic)
        self._first_load_at, self._extra_time = asked_at, max(0, lifetime - TOMBSTONE_LIFETIME)

    async def _catch_up(self, asked_at: int, *, is_standby: bool) -> None:
        """Read the changelog up to `end`, build any missing indexes, and mark the copy caught up.

        `asked_at` becomes the copy's `caught_up_at`. So it must be a time from before `end` was
        looked up, or a time when this worker was the only writer.
        """
        if self.lag and not self._checkpoint.offset:
            await self._begin_first_load(asked_at)
        if self.lag:
            start, reader = self._checkpoint.offset, await self._connected_reader()
            if await reader.position(self.changelog) != start:
                reader.seek(self.changelog, start)
            reader.resume(self.changelog)
            # Compaction keeps the newest progress row. So a tail without rows has lost no
            # tombstone, however old the copy is.
            has_rows = False
            async for records in read_until(reader, self.changelog, self.end, _RECORDS_A_TURN):
                await self._take_turn(is_standby=is_standby)
                # A former leader that lacks the reader's offset resets the reader to the start.
                # Skip the records that are already stored.
                if records[0].offset < self.written:
                    records = [record for record in records if record.offset >= self.written]
                if rows := rows_in(records):
                    has_rows = True
                    self._check_age()
                    self._store_rows(rows, offset=records[-1].offset + 1)
                    self.loaded, self.advanced_at = 1 - self.lag / (self.end - start), monotonic()
            reader.pause(self.changelog)
            if has_rows:
                self._check_age()
                logger.debug("%s has read offsets %d to %d", self.name, start, self.end)
            self._store_rows([], offset=self.end, caught_up_at=asked_at)
        steps = self.state.indexing()
        while run_for_a_turn(steps):
            self.advanced_at = monotonic()
            await self._take_turn(is_standby=is_standby)
        self._checkpoint = replace(self._checkpoint, caught_up_at=asked_at)
        self.has_caught_up, self.loaded, self.progressed_at = True, 1.0, monotonic()

    def _store_rows(self, rows: Sequence[StoredRow], **reached: int) -> None:
        checkpoint = replace(self._checkpoint, **reached)
        self.state.restore(rows, versioned(checkpoint))
        self._checkpoint = checkpoint

    async def _connected_reader(self) -> AIOKafkaConsumer:
        if self._reader is None:
            kafka = self.runtime.kafka
            reader = new_reader(kafka, max_partition_fetch_bytes=_FETCH_BYTES, **BARE_RECORDS)
            self._reader = await self._connections.enter_async_context(connected(reader, kafka))
            self._reader.assign([self.changelog])
            self._reader.seek(self.changelog, self._checkpoint.offset)
        return self._reader

    async def _take_turn(self, *, is_standby: bool) -> None:
        """Wait for a turn on the event loop. Copies load one at a time, owners before standbys."""
        if is_standby and self.runtime.restoring:
            await asyncio.sleep(_STANDBY_YIELD_SECONDS)
        await self.runtime.turns.take()
        self.progressed_at = monotonic()
