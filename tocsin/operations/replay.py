"""Replaying the events topic under several settings. It sends nothing, and writes to no topic."""

from contextlib import aclosing

from tocsin.operations.event_log import Entry, EventLog, open_event_log
from tocsin.operations.replay_partition import EventFault, Place, apply_entries, new_engine
from tocsin.operations.scratch import open_scratch
from tocsin.playback.replay import Scope, Tally
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.partitioning import workspace_partition
from tocsin.settings import Settings


async def replay_topic(sides: list[Settings], scope: Scope) -> tuple[int, list[Tally]]:
    """The number of events in the range, and each side's counts."""
    set_aside: set[Place] = set()
    async with open_event_log(sides[0].kafka) as log:
        partitions = list(range(log.partitions))
        if scope.workspace is not None:
            partitions = [workspace_partition(scope.workspace, log.partitions)]
        for partition in partitions:
            await log.require_start(partition)
        with open_scratch(sides[0]) as scratch:
            while True:
                tallies, events = [Tally(scope) for _ in sides], 0
                try:
                    for partition in partitions:
                        for settings, tally in zip(sides, tallies, strict=True):
                            tally.engine = new_engine(scratch, settings, 1, tally)
                        events += await _replay(log, partition, tallies, scope, set_aside)
                except EventFault:
                    continue
                return events, tallies


async def _replay(
    log: EventLog, partition: int, tallies: list[Tally], scope: Scope, set_aside: set[Place]
) -> int:
    engines, events = [tally.engine for tally in tallies], 0
    async with aclosing(log.read(partition, before=scope.until)) as stretches:
        async for entries, _ in stretches:
            if scope.workspace is not None:
                entries = [e for e in entries if _workspace(log, partition, e) == scope.workspace]
            apply_entries(log, partition, entries, engines, set_aside)
            events += sum(entry.at >= scope.since for entry in entries)
            for engine in engines:
                engine.save()
    for tally in tallies:
        tally.finish()
    return events


def _workspace(log: EventLog, partition: int, entry: Entry) -> str | None:
    try:
        return log.parse(entry, partition).workspace
    except InvalidEvent:
        return None
