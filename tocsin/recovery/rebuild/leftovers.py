"""What the old generation leaves unfinished at a cut-over."""

import asyncio

from aiokafka import AIOKafkaProducer, TopicPartition

from tocsin.connectors.kafka.topics import Topics
from tocsin.recovery.event_log import EVENTS, EventLog
from tocsin.recovery.pacing import Pacer
from tocsin.recovery.parser_switches import last_progress
from tocsin.recovery.rebuild.outage import Traces
from tocsin.recovery.rebuild.waiting import Comparison
from tocsin.recovery.scratch import Scratch
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.configs import TOMBSTONE_LIFETIME, tombstone_lifetime
from tocsin.runtime.kafka.reader import changelog_rows
from tocsin.runtime.kafka.transactions import Writes, unkeyed
from tocsin.runtime.state.store import bounds
from tocsin.schemas.control import Generation, Generations
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.facts import Carried, Origin
from tocsin.schemas.inbox import Routed, pack
from tocsin.schemas.time import wall_clock
from tocsin.settings.kafka import KafkaSettings
from tocsin.tables.tenant import Tenant

_DIFFERENCES_A_WRITE = 5000
# How many partitions are read at once. A short tail costs mostly the round trips of connecting.
_READERS = 4
_NO_EVENT = Origin("", 0, 0)
_SLICE, _ = bounds(Tenant.slices.name)


class Leftovers:
    def __init__(
        self,
        kafka: KafkaSettings,
        scratch: Scratch,
        old: Generations,
        new: Generation,
        log: EventLog,
    ) -> None:
        self.carried = 0
        self._kafka, self._log, self._new = kafka, log, new
        self._topics = Topics(kafka.prefix, old.active)
        self._next_topics = Topics(kafka.prefix, new.number)
        self._scratch, self._old_partitions = scratch, old.partitions
        self._has_served = False
        self._tombstone_lifetime = 0
        self._start_over()

    def _start_over(self) -> None:
        self._comparison = Comparison(self._scratch.new_store)
        self._left_offsets = [0] * self._old_partitions
        self._built_offsets = [0] * self._new.partitions
        # The partition and key of each slice of a fan-out that the old generation has yet to do.
        self._slices: set[tuple[int, bytes]] = set()
        # Every deletion from before this instant has been read. None before the first read.
        self._read_until: int | None = None

    @property
    def dropped(self) -> int:
        return self._comparison.unreadable_deliveries

    async def follow(self, *, has_workers: bool) -> None:
        """Read what is new in the recipients' changelogs, so that little is left at the cut-over.

        After a long wait they are read again from the start. The tombstone of a finished delivery
        may be gone by then, and that delivery would be carried over and sent twice.
        """
        self._has_served, trusted_for = has_workers, await self._trusted_for()
        while True:
            began = wall_clock()
            await self._read_on(self._topics, self._left_offsets)
            if has_workers:
                await self._read_on(self._next_topics, self._built_offsets)
            if wall_clock() - (self._read_until or began) <= trusted_for:
                self._read_until = began
                return
            if self._read_until is None:
                raise TocsinError(
                    "reading the recipients' changelogs took longer than they keep tombstones: "
                    "raise their delete.retention.ms, and run this again"
                )
            self._start_over()

    async def has_backlog(self, instant: int, but_for: set[tuple[str, int]]) -> bool:
        """Whether an event from before the instant has yet to become deliveries."""
        traces = Traces(self._kafka, self._log, self._topics.generation)
        if (await traces.oldest_unapplied(but_for) or instant) < instant:
            return True
        await self.follow(has_workers=self._has_served)
        return any(("recipient", number) not in but_for for number, _ in self._slices)

    async def tidy(self) -> None:
        await Pacer().run(self._comparison.tidy())

    async def carry(self, producer: AIOKafkaProducer, instant: int, *, is_idle: bool) -> None:
        """Append the unfinished work to the new generation's inbox.

        Call this inside the transaction that makes the generation active.
        """
        waiting: list[list[Routed]] = [[] for _ in range(self._new.partitions)]

        async def send() -> None:
            writes = Writes()
            for partition, items in enumerate(waiting):
                writes.add(self._next_topics.inbox, partition, unkeyed(pack(items)))
                items.clear()
            await transactions.send(producer, writes)

        # The old workers never saw the events in partitions that were added to the log.
        is_whole = is_idle and self._log.served == self._log.partitions
        handed = self._comparison.hand_over(instant, has_served=self._has_served, is_whole=is_whole)
        pacer = Pacer()
        for count, (workspace, facts) in enumerate(handed, 1):
            for fact in facts:
                partition = self._new.partition_of(workspace, fact.user_id)
                waiting[partition].append(Routed(workspace, 0, _NO_EVENT, fact))
                self.carried += isinstance(fact, Carried)
            await (pacer.pause() if count % _DIFFERENCES_A_WRITE else send())
        await send()

    async def count_unapplied(self, instant: int) -> int:
        """Count the events from before the cut-over that the old routers never reached."""
        events = 0
        for partition in range(self._log.served):
            tp = TopicPartition(self._topics.changelog("router"), partition)
            progress = await last_progress(self._kafka, tp)
            start = {EVENTS: progress.offsets.get(EVENTS, 0) if progress else 0}
            end = {EVENTS: (await self._log.ends(partition))[EVENTS]}
            async for stretch in self._log.read(partition, start=start, end=end, before=instant):
                events += len(stretch.entries)
        return events

    async def _trusted_for(self) -> int:
        if not self._tombstone_lifetime:
            topics = (each.changelog("recipient") for each in (self._topics, self._next_topics))
            async with connected(new_admin(self._kafka), self._kafka) as admin:
                shown = [await tombstone_lifetime(admin, topic) for topic in topics]
            self._tombstone_lifetime = min(each or TOMBSTONE_LIFETIME for each in shown)
        return self._tombstone_lifetime

    async def _read_on(self, topics: Topics, offsets: list[int]) -> None:
        topic, is_old = topics.changelog("recipient"), topics is self._topics

        async def read(partition: int) -> None:
            start, end = offsets[partition], await self._log.end_of(topic, partition)
            if start < end:
                async for rows in changelog_rows(self._kafka, topic, partition, end, start):
                    await Pacer().run(self._comparison.note(rows, is_old=is_old))
                    for key, value in rows if is_old else ():
                        if key.startswith(_SLICE):
                            (self._slices.add if value else self._slices.discard)((partition, key))
            offsets[partition] = end

        for first in range(0, len(offsets), _READERS):
            await asyncio.gather(*map(read, range(len(offsets))[first : first + _READERS]))
