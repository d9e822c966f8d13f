"""Replaying the events topic under several settings. It sends nothing, and writes to no topic."""

from contextlib import aclosing

from tocsin.operations.event_log import Entry, EventLog, open_event_log
from tocsin.operations.replay_task import EventFault, Place, Task, catch_up, task_partitions
from tocsin.operations.scratch import open_scratch
from tocsin.playback.replay import Scope, Tally
from tocsin.schemas.envelope import Event
from tocsin.schemas.partitioning import workspace_partition
from tocsin.settings import Settings


async def replay_topic(sides: list[Settings], scope: Scope) -> tuple[int, list[Tally]]:
    """The number of events in the range, and each side's counts."""
    set_aside: set[Place] = set()
    async with open_event_log(sides[0].kafka) as log:
        groups = min((task_partitions(side, log.partitions) for side in sides), key=len)
        if scope.workspace is not None:
            own = workspace_partition(scope.workspace, log.partitions)
            groups = [group for group in groups if own in group]
        with open_scratch(sides[0]) as scratch:
            while True:
                tallies, events = [Tally(scope) for _ in sides], 0
                try:
                    for partitions in groups:
                        tasks = [Task(scratch, settings, partitions, 1) for settings in sides]
                        events += await _replay(log, tasks, tallies, scope, set_aside)
                except EventFault:
                    continue
                return events, tallies


async def _replay(
    log: EventLog, tasks: list[Task], tallies: list[Tally], scope: Scope, set_aside: set[Place]
) -> int:
    events, shares = 0, any(task.settings.notify.shared_accounts for task in tasks)

    def is_needed(entry: Entry, event: Event) -> bool:
        nonlocal events
        is_own = event.workspace == scope.workspace
        events += is_own and entry.at >= scope.since
        return is_own or shares

    for task, tally in zip(tasks, tallies, strict=True):
        await task.start(tally)
        tally.engine = task.engine
    wanted = None if scope.workspace is None else is_needed
    async with aclosing(catch_up(log, tasks, set_aside, before=scope.until, wanted=wanted)) as work:
        async for entries in work:
            if wanted is None:
                events += sum(entry.at >= scope.since for entry in entries)
            for task in tasks:
                task.save()
    for task, tally in zip(tasks, tallies, strict=True):
        tally.finish()
        task.close()
    return events
