"""`tocsin events trim`. Nothing is deleted before the base has it, so a crash is always safe:

1. Open the base's writer, which fences any other trim.
2. Choose the cut: the requested time, or the slowest router's position if that is earlier.
3. Apply the log before the cut to the base, with one recipient partition, and append the rows.
4. Publish the manifest. From then on every reader starts there.
5. Leave a landmark in the log, which tells a copy of it that it needs a base.
6. Delete the former bases, and the events that are folded in.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from itertools import islice

from aiokafka import TopicPartition
from msgspec import Struct

from tocsin.connectors.kafka.base import ROWS_A_COMMIT, BaseWriter, delete_before, open_base_writer
from tocsin.connectors.kafka.control import Control, open_control, write_trim_heartbeat
from tocsin.connectors.kafka.damage import check_generation
from tocsin.connectors.kafka.landmarks import LandmarkWriter, open_landmark_writer
from tocsin.connectors.kafka.topics import Topics, base_topic, create_missing
from tocsin.recovery.base import new_task
from tocsin.recovery.event_log import EVENTS, EventLog, open_event_log
from tocsin.recovery.log_entries import Entry
from tocsin.recovery.parser_switches import last_progress
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.cutover import await_log_time
from tocsin.recovery.replay_task import EntryLocation, EventFault, Task, catch_up, task_partitions
from tocsin.recovery.scratch import Scratch, open_scratch
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.runtime.waiting import beside, keep_going
from tocsin.schemas.base import Base, BasePart, MirroredBatch
from tocsin.schemas.control import REPORT_INTERVAL, StageName
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import MILLISECOND, SECOND, format_instant, wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

# How long a trim waits for a router to pass an event. A running router stores its offsets within a
# second.
_ROUTER_PATIENCE = 3 * SECOND


class Trimmed(Struct, frozen=True):
    history_begins: str
    # Counted in `events`. A record of many events takes one offset, and so does a transaction
    # marker.
    deleted_offsets: int
    # None for a dry run.
    folded_events: int | None = None
    base_rows: int | None = None


async def trim(settings: Settings, age: int, progress: Progress, *, dry_run: bool) -> Trimmed:
    return await trim_before(settings, wall_clock() - age, progress, dry_run=dry_run)


async def trim_before(
    settings: Settings, wanted: int, progress: Progress, *, dry_run: bool = False
) -> Trimmed:
    kafka = settings.kafka
    wanted -= wanted % MILLISECOND  # append times are whole milliseconds
    async with open_control(kafka) as control, open_event_log(kafka) as log:
        await check_generation(kafka, control, control.generations.active)
        log.require_served()
        await _require_calm(control)
        settings = settings.sharing(control.generations.serving.shared_accounts)
        trimmer = _Trimmer(settings, control, log, progress)
        if dry_run:
            return await trimmer.preview(wanted)
        async with connected(new_admin(kafka), kafka) as admin:
            await create_missing(admin, kafka, [base_topic(kafka, log.partitions)])
        async with (
            _keep_reporting(kafka),
            open_base_writer(kafka) as writer,
            open_landmark_writer(kafka) as landmarks,
        ):
            log.base = writer.base
            return await trimmer.run(writer, landmarks, wanted)


@asynccontextmanager
async def _keep_reporting(kafka: KafkaSettings) -> AsyncIterator[None]:
    """Send heartbeats, so that no worker starts its own trim meanwhile and fences this one."""

    async def report() -> None:
        await write_trim_heartbeat(producer, Topics(kafka.prefix))
        await asyncio.sleep(REPORT_INTERVAL / SECOND)

    async with (
        connected(new_producer(kafka, enable_idempotence=False), kafka) as producer,
        beside(keep_going(report)),
    ):
        yield


async def _require_calm(control: Control) -> None:
    await control.refresh()
    generations = control.generations
    if generations.building is not None:
        raise TocsinError(
            f"generation {generations.building} is being built from the log as it is: let "
            "tocsin rebuild finish, or run tocsin rebuild --abort"
        )


class _Trimmer:
    def __init__(self, settings: Settings, control: Control, log: EventLog, progress: Progress):
        self._settings, self._control, self._log, self._progress = settings, control, log, progress
        self._topics = Topics(settings.kafka.prefix, control.generations.active)
        self._partitions = range(log.partitions)
        self._events = 0
        self._mirrored: MirroredBatch | None = None

    async def preview(self, wanted: int) -> Trimmed:
        await self._log.require_whole()
        cut = max(await self._cut(wanted), self._log.history_begins)
        offsets = 0
        for number in self._partitions:
            offsets += await self._log.offset_at(number, cut)
            offsets -= (await self._log.starts(number))[EVENTS]
        return Trimmed(format_instant(cut), offsets)

    async def run(self, writer: BaseWriter, landmarks: LandmarkWriter, wanted: int) -> Trimmed:
        kafka, log = self._settings.kafka, self._log
        await log.require_whole()
        await await_log_time(kafka, log.partitions, wanted)
        cut = await self._cut(wanted)
        if (base := log.base) is None or cut > base.before or not base.id:
            cut = max(cut, log.history_begins)
            self._mirrored = base.mirrored if base else None
            base = await self._fold(writer, landmarks, cut)
            await _require_calm(self._control)
            await writer.publish(base)
        await _require_calm(self._control)
        for number, part in enumerate(base.parts):
            switch = log.switches.get(number)
            await landmarks.describe(number, switch, part.offsets[EVENTS], has_base=True)
        await delete_before(
            kafka, self._topics.base, {n: p.start for n, p in enumerate(base.parts)}
        )
        # Never delete past a router's offset. The base may have passed a transaction marker or
        # aborted records that the router has not.
        ends = {
            n: min(base.parts[n].offsets[EVENTS], await self._routed(n)) for n in self._partitions
        }
        deleted = sum([max(0, end - (await log.starts(n))[EVENTS]) for n, end in ends.items()])
        await delete_before(kafka, self._topics.events, ends)
        rows = sum(part.rows for part in base.parts)
        return Trimmed(format_instant(base.before), deleted, self._events, rows)

    async def _routed(self, partition: int) -> int:
        tp = TopicPartition(self._topics.changelog("router"), partition)
        progress = await last_progress(self._settings.kafka, tp)
        return progress.offsets.get(EVENTS, 0) if progress else 0

    async def _cut(self, wanted: int) -> int:
        cut = wanted
        for number in self._partitions:
            while (waiting := await self._first_unrouted(number, cut)) is not None:
                if wall_clock() > waiting + _ROUTER_PATIENCE:
                    cut = waiting
                    break
                await asyncio.sleep(0.2)
        if cut < wanted:
            self._progress.note(
                f"the workers have not applied the log from {format_instant(cut)} on, so that stays"
            )
        return cut

    async def _first_unrouted(self, partition: int, before: int) -> int | None:
        start, end = {EVENTS: await self._routed(partition)}, await self._log.ends(partition)
        entries = self._log.entries(
            partition, start=start, end={EVENTS: end[EVENTS]}, before=before
        )
        async with aclosing(entries):
            first = await anext(entries, None)
        return None if first is None else first.at

    async def _fold(self, writer: BaseWriter, landmarks: LandmarkWriter, cut: int) -> Base:
        log, parts = self._log, dict[int, BasePart]()
        firsts = {n: (await log.starts(n))[EVENTS] for n in self._partitions}
        sizes = {n: await log.offset_at(n, cut) - firsts[n] for n in self._partitions}
        for group in task_partitions(self._settings, log):
            with open_scratch(self._settings) as scratch:
                task = await self._applied(scratch, group, cut, firsts, sizes)
                await _append(writer, task)
                for number, offsets in task.offsets.items():
                    anchor = await landmarks.anchor(number, offsets[EVENTS])
                    parts[number] = writer.part(number, dict(offsets), anchor)
        shares = self._settings.notify.shared_accounts
        in_order = tuple(parts[number] for number in self._partitions)
        return Base(cut, shares, in_order, self._mirrored, writer.id)

    async def _applied(
        self,
        scratch: Scratch,
        group: tuple[int, ...],
        cut: int,
        firsts: dict[int, int],
        sizes: dict[int, int],
    ) -> Task:
        set_aside: set[EntryLocation] = set()
        done = sum(size for number, size in sizes.items() if number < group[0])
        while True:
            task, events = await new_task(scratch, self._settings, self._log, group, 1), 0
            await task.start()
            task.keep_journal()
            try:
                async with aclosing(catch_up(self._log, [task], set_aside, before=cut)) as work:
                    async for entries in work:
                        task.save()
                        events += len(entries)
                        self._note_batches(entries)
                        own = sum(at[EVENTS] - firsts[n] for n, at in task.offsets.items())
                        self._progress.advance("folding the log", done + own, sum(sizes.values()))
            except EventFault as fault:
                self._progress.note(f"an event is left out after {fault}")
                continue
            await task.advance(cut - 1)
            done_before = self._control.carried_out_before(self._control.generations.serving)
            for router in task.routers.values():
                router.forget_erasures(done_before)
            for state in task.states:
                state.save()
            self._events += events
            return task

    def _note_batches(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.positions is not None and entry.at >= (self._mirrored or entry).at:
                first, _, last = entry.positions.partition(b"-")
                if first.isdigit() and last.isdigit() and len(entry.positions) < 40:
                    self._mirrored = MirroredBatch(entry.at, int(first), int(last))
                elif not entry.positions:
                    self._mirrored = None


async def _append(writer: BaseWriter, task: Task) -> None:
    for state in task.states:
        stage: StageName = "recipient" if state is task.recipients[0] else "router"
        rows = state.stored_rows()
        while batch := list(islice(rows, ROWS_A_COMMIT)):
            await writer.add(stage, batch)
