"""Filling a generation's changelogs from the log, a checkpoint at a time.

A checkpoint is one transaction with the rows that one partition of the log has changed, and its
router's progress row. The recipients get no progress row: their inbox starts empty, and a clock
of theirs would apply to the workspaces of every partition of the log.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing
from time import monotonic

from tocsin.connectors.kafka.reading import changelog_rows
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.kafka.transactions import Writes
from tocsin.operations.event_log import EVENTS, PRESENCE, EventLog
from tocsin.operations.rebuild.generations import GenerationWriter
from tocsin.operations.rebuild.progress import Progress
from tocsin.operations.replay_partition import EventFault, Place, apply_entries, silent_engine
from tocsin.operations.scratch import Scratch, index
from tocsin.playback.engine import MAX_CHANGED, Engine
from tocsin.processors.recipient import RecipientState
from tocsin.schemas.control import Generation
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.events import LATEST_READING
from tocsin.schemas.partitioning import workspace_partition
from tocsin.settings import Settings
from tocsin.tables.directory import RouterState
from tocsin.tables.state import PROGRESS_KEY
from tocsin.tables.store import StoredRow, decode_key

CHECKPOINT_SECONDS = 5.0
CHECKPOINT_ROWS = 2 * MAX_CHANGED
_EVENTS_A_SLICE = 2000


class Builder:
    def __init__(
        self,
        settings: Settings,
        generation: Generation,
        scratch: Scratch,
        log: EventLog,
        writer: GenerationWriter,
        progress: Progress,
    ) -> None:
        self.events = 0
        self._settings = settings
        self._partitions = generation.partitions
        self._topics = Topics(settings.kafka.prefix, generation.number)
        self._scratch = scratch
        self._log = log
        self._writer = writer
        self._progress = progress
        self._engines: list[Engine] = []
        self._set_aside: set[Place] = set()

    @property
    def clock(self) -> int:
        """The latest instant that any partition has reached."""
        return max(engine.now for engine in self._engines)

    def offset(self, partition: int) -> int:
        return self._engines[partition].router.state.progress.offsets.get(EVENTS, 0)

    async def load(self) -> None:
        """Go back to the last checkpoint."""
        for engine in self._engines:
            for state in engine.states:
                state.close()
        self._engines = []
        shares = [await self._shares(number) for number in range(self._partitions)]
        for partition in range(self._log.partitions):
            router = self._scratch.new(RouterState)
            async for rows in self._stored("router", partition):
                router.restore(rows)
            recipients = [each[partition] for each in shares]
            await index(router)
            for share in recipients:
                await index(share)
            self._engines.append(silent_engine(self._settings, router, recipients))
            self._engines[-1].now = router.progress.clock

    async def catch_up(self, until: int | None = None) -> int:
        """Apply the log as far as it goes now, and return the number of events that took.

        With `until`, apply the events before that instant, and fire the timers before it.
        """
        before = self.events
        while True:
            try:
                ends = [await self._log.ends(number) for number in range(self._log.partitions)]
                await self._writer.control.refresh()
                self._log.switches |= self._writer.control.switches
                for partition in range(len(ends)):
                    await self._apply(partition, ends, until)
            except EventFault as fault:
                self._progress.note(f"an event is left out after {fault}")
                await self.load()
            else:
                return self.events - before

    async def _apply(self, partition: int, ends: list[dict[str, int]], until: int | None) -> None:
        engine, end = self._engines[partition], ends[partition]
        progress = engine.router.state.progress
        if self.offset(partition) > end[EVENTS]:
            raise TocsinError(
                f"{self._topics.events} is shorter than when this rebuild began: "
                "run tocsin rebuild --abort"
            )
        if switch := self._log.switches.get(partition):
            if progress.switch is None and switch.offset < self.offset(partition):
                raise TocsinError(
                    "the workers finished their upgrade during this rebuild, and read some events "
                    "otherwise than it has: run tocsin rebuild --abort, and start again"
                )
            progress.switch, progress.format = switch, LATEST_READING
        if progress.offsets.get(PRESENCE, 0) > end.get(PRESENCE, 0):
            del progress.offsets[PRESENCE]  # the topic was deleted and made again
        if until is None and all(progress.offsets.get(name, 0) == end[name] for name in end):
            return
        await self._log.require_start(partition)
        total, due = sum(each[EVENTS] for each in ends), monotonic() + CHECKPOINT_SECONDS
        stretches = self._log.read(partition, start=progress.offsets, end=end, before=until)
        async with aclosing(stretches):
            async for entries, offsets in stretches:
                for start in range(0, len(entries), _EVENTS_A_SLICE):
                    part = entries[start : start + _EVENTS_A_SLICE]
                    apply_entries(self._log, partition, part, [engine], self._set_aside)
                    await asyncio.sleep(0)
                self.events += len(entries)
                progress.offsets = offsets
                if monotonic() > due or sum(s.changed for s in engine.states) > CHECKPOINT_ROWS:
                    await self._checkpoint(partition)
                    due = monotonic() + CHECKPOINT_SECONDS
                done = sum(map(self.offset, range(len(ends))))
                self._progress.advance("applying the log", done, total)
        # Again: a reader passes over what is deleted ahead of it, and says nothing.
        await self._log.require_start(partition)
        if until is not None:
            engine.advance(until - 1)
        await self._checkpoint(partition)

    async def _checkpoint(self, partition: int) -> None:
        engine, writes = self._engines[partition], Writes()
        engine.router.state.progress.clock = engine.now
        writes.add(self._topics.changelog("router"), partition, engine.router.state.save())
        for number, recipient in enumerate(engine.recipients):
            rows = (row for row in recipient.state.save() if row[0] != PROGRESS_KEY)
            writes.add(self._topics.changelog("recipient"), number, rows)
        await self._writer.commit(writes)

    async def _shares(self, number: int) -> list[RecipientState]:
        """A recipient partition's rows, by the partition of the log that they came from."""
        count = self._log.partitions
        shares = [self._scratch.new(RecipientState) for _ in range(count)]
        async for rows in self._stored("recipient", number):
            by_source = defaultdict(list)
            for row in rows:
                by_source[workspace_partition(str(decode_key(row[0])[1]), count)].append(row)
            for source, own in by_source.items():
                shares[source].restore(own)
        return shares

    async def _stored(self, stage: str, partition: int) -> AsyncIterator[list[StoredRow]]:
        topic = self._topics.changelog(stage)
        if end := await self._log.end_of(topic, partition):
            async for rows in changelog_rows(self._settings.kafka, topic, partition, end):
                yield rows
