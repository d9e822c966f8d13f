"""Filling a generation's changelogs from the log. Each process of a rebuild runs one builder.

A checkpoint is one transaction with the rows that a task has changed, and its routers' progress
rows. It uses the transactional ID of the task's first router partition. So the task's next owner
fences this one, and in the end a worker does. Recipient partitions get no progress row: their inbox
starts empty, and the clock in such a row would apply to the workspaces of every task.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field
from functools import partial

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.control import Control
from tocsin.connectors.kafka.topics import Topics
from tocsin.processors.recipient import Cleared, RecipientState
from tocsin.recovery.base import restore_base
from tocsin.recovery.event_log import EVENTS, EventLog, Offsets
from tocsin.recovery.log_entries import Entry
from tocsin.recovery.parser_switches import last_progress
from tocsin.recovery.playback.engine import MAX_CHANGED
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.group import Membership, TaskReport, join_group
from tocsin.recovery.replay_task import EntryLocation, EventFault, Task, catch_up, task_partitions
from tocsin.recovery.scratch import Scratch
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.runtime.kafka.reader import await_settled, changelog_rows
from tocsin.runtime.kafka.transactions import Writes
from tocsin.runtime.state.store import StoredRow, decode_key
from tocsin.runtime.state.tables import PROGRESS_KEY
from tocsin.schemas.control import Generation, Outage
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.identity import event_digest
from tocsin.schemas.inbox import Command
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.time import NEVER, SECOND, format_instant, wall_clock
from tocsin.settings import Settings

CHECKPOINT_SECONDS = 5.0
CHECKPOINT_ROWS = 2 * MAX_CHANGED
_REST_SECONDS, _SHORTEST_REST_SECONDS = 0.5, 0.05


@dataclass
class _Owned:
    task: Task
    producer: AIOKafkaProducer
    clients: AsyncExitStack
    # The task's offsets and clock at its last checkpoint.
    saved: tuple[dict[int, Offsets], int] | None = None
    complete_for: int | None = None
    # Rows that are already saved for the next checkpoint. It also writes those that changed since.
    writes: Writes = field(default_factory=Writes)
    saved_rows: int = 0
    # The digests of the events that the active generation has missed.
    missed_events: set[int] = field(default_factory=set)

    @property
    def unwritten_rows(self) -> int:
        return self.saved_rows + sum(state.changed for state in self.task.states)


class Builder:
    def __init__(
        self,
        settings: Settings,
        generation: Generation,
        scratch: Scratch,
        log: EventLog,
        control: Control,
        progress: Progress,
    ) -> None:
        if generation.event_partitions not in (0, log.partitions):
            raise TocsinError("partitions were added to the log meanwhile: run this again")
        self.events = 0
        self._settings = settings = settings.sharing(generation.shared_accounts)
        self._generation = generation
        self._outage = generation.outage or Outage({}, {})
        self._topics = Topics(settings.kafka.prefix, generation.number)
        self._scratch = scratch
        self._log = log
        self._control = control
        self._progress = progress
        # A task is identified by its first partition.
        self._groups = {group[0]: group for group in task_partitions(settings, log)}
        self._owned: dict[int, _Owned] = {}
        self._set_aside: set[EntryLocation] = set()
        self._membership: Membership

    async def run(self) -> None:
        """Build the partitions that the group assigns, until the cut-over or an abort."""
        async with join_group(self._settings, self._topics) as self._membership:
            try:
                while await self._pass():
                    ahead = ((self._control.generations.ends_at or NEVER) - wall_clock()) / SECOND
                    await self._membership.rest(
                        min(_REST_SECONDS, max(ahead, _SHORTEST_REST_SECONDS))
                    )
            finally:
                for first in list(self._owned):
                    await self._release(first)

    async def _pass(self) -> bool:
        assigned = await self._membership.settled() & self._groups.keys()
        for first in self._owned.keys() - assigned:
            await self._release(first)
        if not await self._is_wanted():
            return False
        await self._load(assigned - self._owned.keys())
        # Read the end offsets first, and the control topic second. Then every event below these
        # offsets lies before any cut-over that is announced later.
        began = wall_clock()
        ends = {n: await self._log.ends(n) for first in assigned for n in self._groups[first]}
        if not await self._is_wanted():
            return False
        until = self._control.generations.ends_at
        self._log.switches |= self._control.switches
        for first, owned in sorted(self._owned.items()):
            try:
                if until is None or owned.complete_for != until:
                    await self._apply(owned, ends, until)
            except EventFault as fault:
                self._progress.note(f"an event is left out after {fault}")
                await self._release(first)
            except KafkaError as error:
                if not transactions.is_fenced(error):
                    raise
                await self._release(first)
            else:
                self._report(owned, TaskReport(began, owned.complete_for))
        return True

    async def _is_wanted(self) -> bool:
        await self._control.refresh()
        return self._control.generations.building == self._generation.number

    async def _apply(
        self, owned: _Owned, ends: dict[int, dict[str, int]], until: int | None
    ) -> None:
        task, first, owned.complete_for = owned.task, min(owned.task.routers), None
        self._note_switches(task)
        if until is not None and task.engine.now >= until:
            raise TocsinError(
                f"generation {self._generation.number} is already built past "
                f"{format_instant(until)}: run tocsin rebuild --abort, and start again"
            )
        if any(offsets != ends[number] for number, offsets in task.offsets.items()):
            loop = asyncio.get_running_loop()
            due = loop.time() + CHECKPOINT_SECONDS
            note = partial(self._note_missed, owned)
            work = catch_up(
                self._log, [task], self._set_aside, ends=ends, before=until, wanted=note
            )
            async with aclosing(work):
                async for entries in work:
                    self.events += len(entries)
                    if not self._membership.holds(first):
                        await self._release(first)
                        return
                    if loop.time() > due or owned.unwritten_rows > CHECKPOINT_ROWS:
                        await self._checkpoint(owned)
                        self._report(owned, TaskReport())
                        due = loop.time() + CHECKPOINT_SECONDS
        # A partition that stopped short of its end has met a record from after the cut-over. So it
        # has applied everything before it.
        is_complete = all(at.get(EVENTS, 0) < ends[n][EVENTS] for n, at in task.offsets.items())
        if until is not None and is_complete:
            await task.advance(until - 1)
        await self._checkpoint(owned)
        owned.complete_for = until if is_complete else None

    def _note_missed(self, owned: _Owned, entry: Entry, event: Event) -> bool:
        stopped_at = self._outage.routers.get(entry.partition, NEVER)
        is_unapplied = not entry.ephemeral and entry.offset >= stopped_at
        if is_unapplied or self._log.is_stranded(entry, event.workspace):
            owned.missed_events.add(event_digest(event.workspace, event.source, event.id))
        return True

    def _is_owed(self, owned: _Owned, command: Command, cleared: Cleared) -> bool:
        if stopped := self._outage.recipients:
            home = self._control.generations.serving.partition_of(
                command.workspace, command.user_id
            )
            if owned.task.engine.now >= stopped.get(home, NEVER):
                return True
        return cleared.delivery.notice.origin.digest in owned.missed_events

    def _note_switches(self, task: Task) -> None:
        """Copy new parser switches into the routers' progress rows.

        After an upgrade, the newest switch appears only once a worker of this release has started.
        """
        for number, state in task.routers.items():
            progress = state.progress
            if switch := self._log.switches.get(number):
                news = switch.chain()[len(progress.switch.chain()) if progress.switch else 0 :]
                is_passed = any(each.offset < progress.offsets.get(EVENTS, 0) for each in news)
                if is_passed and self._log.base is None:
                    raise TocsinError(
                        "the first workers since an upgrade have started during this rebuild, "
                        "and read some events otherwise than it has: run tocsin rebuild --abort, "
                        "and start again"
                    )
                progress.switch = switch

    def _report(self, owned: _Owned, report: TaskReport) -> None:
        if min(owned.task.routers) in self._owned:
            for number, offsets in owned.task.offsets.items():
                self._membership.report(number, offsets.get(EVENTS, 0), report)

    async def _checkpoint(self, owned: _Owned) -> None:
        """Commit the task's changes, if it has moved on.

        An idle task must not write, because the workers may take over a complete one at any moment.
        """
        task = owned.task
        if owned.saved == (task.offsets, task.engine.now):
            return
        for number, router in task.routers.items():
            router.progress.clock = task.engine.now
            owned.writes.add(self._topics.changelog("router"), number, router.save())
        for recipient in task.recipients:
            self._save(owned, recipient)
            await asyncio.sleep(0)
        await transactions.commit(owned.producer, owned.writes)
        owned.saved, owned.writes, owned.saved_rows = (task.offsets, task.engine.now), Writes(), 0

    def _save(self, owned: _Owned, recipient: RecipientState) -> None:
        rows = [row for row in recipient.save() if row[0] != PROGRESS_KEY]
        number = owned.task.recipients.index(recipient)
        owned.writes.add(self._topics.changelog("recipient"), number, rows)
        owned.saved_rows += len(rows)

    async def _release(self, first: int) -> None:
        owned = self._owned.pop(first)
        owned.task.close()
        with suppress(KafkaError):
            await owned.clients.aclose()

    async def _load(self, firsts: Collection[int]) -> None:
        """Fence the tasks' former owners, and go back to their last checkpoints."""
        kafka, begun = self._settings.kafka, dict[int, Task]()
        for first in firsts:
            task = Task(
                self._scratch, self._settings, self._groups[first], self._generation.partitions
            )
            producer = new_producer(kafka, self._topics.transactional_id("router", first))
            owned = self._owned[first] = _Owned(task, producer, AsyncExitStack())
            await owned.clients.enter_async_context(connected(producer, kafka))
            tp = TopicPartition(self._topics.changelog("router"), first)
            await await_settled(kafka, tp)
            # Without a checkpoint, the changelog holds at most rows of the base. Seeding writes
            # them again.
            if await last_progress(kafka, tp) is not None:
                for number, router in task.routers.items():
                    begun[number] = task
                    async for rows in self._stored("router", number):
                        router.restore(rows)
        for first in [each for each in firsts if each not in begun]:
            try:
                await self._seed(self._owned[first])
            except KafkaError as error:
                if not transactions.is_fenced(error):
                    raise
                await self._release(first)
        for number in range(self._generation.partitions) if begun else ():
            async for rows in self._stored("recipient", number):
                for task, own in self._by_task(rows, begun).items():
                    task.recipients[number].restore(own)
        for first in self._owned.keys() & firsts:
            owned = self._owned[first]
            await owned.task.start()
            owned.task.on_many_changes = partial(self._save, owned)
            owned.task.engine.is_owed = partial(self._is_owed, owned)
            if first in begun:
                owned.saved = owned.task.offsets, owned.task.engine.now
            else:
                owned.task.keep_journal()

    async def _seed(self, owned: _Owned) -> None:
        if self._log.history_begins != self._generation.base:
            raise TocsinError("the log was trimmed as this rebuild began: run it again")
        writes, count = Writes(), 0
        async for stage, number, rows in restore_base(self._scratch, self._log, owned.task):
            writes.add(self._topics.changelog(stage), number, rows)
            if (count := count + len(rows)) > CHECKPOINT_ROWS:
                await transactions.commit(owned.producer, writes)
                writes, count = Writes(), 0
        if count:
            await transactions.commit(owned.producer, writes)

    def _by_task(
        self, rows: list[StoredRow], tasks: dict[int, Task]
    ) -> dict[Task, list[StoredRow]]:
        found = defaultdict(list)
        for row in rows:
            source = workspace_partition(str(decode_key(row[0])[1]), self._log.partitions)
            if source in tasks:
                found[tasks[source]].append(row)
        return found

    async def _stored(self, stage: str, partition: int) -> AsyncIterator[list[StoredRow]]:
        topic = self._topics.changelog(stage)
        if end := await self._log.end_of(topic, partition):
            async for rows in changelog_rows(self._settings.kafka, topic, partition, end):
                yield rows
                await asyncio.sleep(0)
