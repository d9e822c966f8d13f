"""Replaying the events topic under several settings. It sends nothing, and writes to no topic."""

from contextlib import aclosing, suppress

from tocsin.recovery.base import new_task
from tocsin.recovery.event_log import EventLog, Offsets, open_event_log
from tocsin.recovery.log_entries import Entry
from tocsin.recovery.playback.replay import Scope, Tally
from tocsin.recovery.replay_task import EntryLocation, EventFault, Task, catch_up, task_partitions
from tocsin.recovery.scratch import open_scratch
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.time import NEVER, format_instant
from tocsin.settings import Settings


async def replay_topic(sides: list[Settings], scope: Scope) -> tuple[int, list[Tally], int]:
    """Return the number of events in the range, a tally for each side, and where history begins."""
    set_aside: set[EntryLocation] = set()
    async with open_event_log(sides[0].kafka) as log:
        await log.require_whole()
        if scope.until <= log.history_begins:
            raise TocsinError(
                f"--until lies before {format_instant(log.history_begins)}, where history begins"
            )
        groups = min((task_partitions(side, log) for side in sides), key=len)
        if scope.workspace is not None:
            own = workspace_partition(scope.workspace, log.partitions)
            groups = [group for group in groups if own in group]
        with open_scratch(sides[0]) as scratch:
            while True:
                tallies, events = [Tally(scope) for _ in sides], 0
                try:
                    for partitions in groups:
                        tasks = [
                            await new_task(scratch, side, log, partitions, 1) for side in sides
                        ]
                        events += await _replay(log, tasks, tallies, scope, set_aside)
                except EventFault:
                    continue
                return events, tallies, log.history_begins


async def _replay(
    log: EventLog,
    tasks: list[Task],
    tallies: list[Tally],
    scope: Scope,
    set_aside: set[EntryLocation],
) -> int:
    events, shares = 0, any(task.settings.notify.shared_accounts for task in tasks)

    def is_needed(entry: Entry, event: Event) -> bool:
        nonlocal events
        for tally in tallies:
            tally.forget(event)
        is_own = scope.workspace in (None, event.workspace)
        events += is_own and entry.at >= scope.since
        return is_own or shares

    for task, tally in zip(tasks, tallies, strict=True):
        await task.start(tally)
        tally.engine = task.engine
    work = catch_up(log, tasks, set_aside, before=scope.until, wanted=is_needed)
    async with aclosing(work):
        async for _ in work:
            for task in tasks:
                task.save()
    for task, tally in zip(tasks, tallies, strict=True):
        tally.finish()
        task.close()
    for number, offsets in tasks[0].offsets.items() if scope.until < NEVER else ():
        await _forget_erased_later(log, number, offsets, tallies)
    return events


async def _forget_erased_later(
    log: EventLog, partition: int, start: Offsets, tallies: list[Tally]
) -> None:
    later = log.entries(partition, start=start, keep=lambda raw: b"erased" in raw.lower())
    async for entry in later:
        with suppress(InvalidEvent):
            event = log.parse(entry, partition)
            for tally in tallies:
                tally.forget(event)
