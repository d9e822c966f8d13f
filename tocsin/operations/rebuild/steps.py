"""A rebuild from start to end. After a crash at any point, running it again goes on:

1. Take the writer, which fences any other rebuild.
2. From Postgres only: retire the active generation, and refill the events topic.
3. Record the new generation, and apply the log to it, with checkpoints, until little is left.
4. Record the cut-over. The old generation applies no event and fires no timer from then on.
5. Apply exactly the events and timers before the cut-over.
6. Let the old workers finish what was due, and count what they leave.
7. Record the new generation as active. The workers follow by themselves.
"""

import asyncio
from contextlib import AsyncExitStack
from typing import Literal

from msgspec import Struct

from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.postgres.connection import Connection
from tocsin.operations.event_log import EventLog, open_event_log
from tocsin.operations.rebuild import cutover, preparation, restore
from tocsin.operations.rebuild.builder import Builder
from tocsin.operations.rebuild.generations import (
    GenerationWriter,
    is_whole,
    open_generation_writer,
    topic_counts,
)
from tocsin.operations.rebuild.progress import Progress
from tocsin.operations.scratch import Scratch, open_scratch
from tocsin.schemas.control import CUTOVER_NOTICE, NO_GENERATION
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import MINUTE, SECOND, format_instant, wall_clock
from tocsin.settings import Settings

# What is left after so short a pass adds little to the pause at the cut-over.
_NEARLY_CAUGHT_UP = 20_000


class Plan(Struct, frozen=True, kw_only=True):
    from_postgres: bool = False
    partitions: int | None = None
    # An instant in the past, in place of the earliest one of which workers can be told.
    cut_over_at: int | Literal["stopped"] | None = None
    # How long the old workers may take to send what was due.
    patience: int = MINUTE


class Rebuilt(Struct, frozen=True):
    generation: int
    partitions: int
    # Read by this run, which may have resumed another.
    events: int
    cut_over_at: str
    replaced: int | None
    # None when the old generation's state is gone.
    dropped_deliveries: int | None
    unnotified_events: int | None


async def rebuild(settings: Settings, plan: Plan, progress: Progress) -> Rebuilt:
    kafka = settings.kafka
    if isinstance(plan.cut_over_at, int) and plan.cut_over_at > wall_clock():
        raise TocsinError("--cut-over-at must lie in the past")
    async with AsyncExitStack() as stack:
        counts, database = await topic_counts(kafka), None
        if plan.from_postgres:
            database = stack.enter_context(restore.hold_postgres_log(settings))
        else:
            await _check_kafka_copy(settings, counts, progress)
        await preparation.create_shared_topics(kafka, counts)
        log = await stack.enter_async_context(open_event_log(kafka))
        writer = await stack.enter_async_context(open_generation_writer(kafka))
        if not writer.control.is_set_up:
            await preparation.replace_lost_record(kafka, writer, log)
        if log.are_switches_lost:
            progress.note(
                "no record is left of an upgrade from release 0.1.0: "
                "if there was one, the events before it are now read the new way"
            )
        instant = await _past_cut_over(settings, plan, writer)
        if database is not None:
            await _restore(settings, database, log, writer, instant, progress)
        _require_sound_log(writer, log)
        scratch = stack.enter_context(open_scratch(settings))
        return await _build(settings, plan, scratch, log, writer, instant, progress)


async def _check_kafka_copy(settings: Settings, counts: dict[str, int], progress: Progress) -> None:
    names = Topics(settings.kafka.prefix)
    if names.events not in counts:
        raise TocsinError(
            f"the topic {names.events} does not exist: check kafka.prefix, or if Kafka's copy of "
            "the log is lost, run tocsin rebuild --from postgres"
        )
    async with open_event_log(settings.kafka) as log:
        for partition in range(log.partitions):
            await log.require_start(partition)
        has_cursor = names.mirror in counts and await log.end_of(names.mirror, 0)
        if settings.postgres.url is not None and not has_cursor:
            await restore.replace_lost_cursor(settings, log, progress)


async def _past_cut_over(settings: Settings, plan: Plan, writer: GenerationWriter) -> int | None:
    """The cut-over, if it is settled before the log is read."""
    recorded = writer.generations.ends_at
    if plan.cut_over_at is None or (plan.cut_over_at == "stopped" and recorded is not None):
        return recorded
    if plan.cut_over_at != recorded and writer.control.is_set_up:
        reports = (each for worker in writer.control.workers() for each in worker.partitions)
        if any(report.state == "running" for report in reports):
            raise TocsinError(
                "workers are serving, so a cut-over in the past would repeat their pushes: "
                "leave --cut-over-at out, or stop them and wait ten seconds"
            )
    if plan.cut_over_at == "stopped":
        return await cutover.moment_of_stopping(settings.kafka)
    return plan.cut_over_at


async def _restore(
    settings: Settings,
    database: Connection,
    log: EventLog,
    writer: GenerationWriter,
    instant: int | None,
    progress: Progress,
) -> None:
    if await preparation.is_empty(log):
        await preparation.move_switches_to_start(settings.kafka, writer, log)
        await preparation.retire(writer, log, restore=restore.plan_restore(database, instant))
        if instant is not None:
            await writer.update(ends_at=instant)
    planned = writer.generations.restore
    if planned is None:
        raise TocsinError(
            f"{Topics(settings.kafka.prefix).events} is not empty, and history cannot go in front "
            "of what it holds: stop its producers, save what Postgres lacks, and delete the topic"
        )
    if not planned.finished:
        progress.note(
            f"restoring {planned.through:,} rows from Postgres. Events that came by HTTP or "
            "straight to Kafka, and Tocsin's own registration.disabled, are not among them"
        )
        # No worker of the retired generation may take a restored record for news.
        await asyncio.sleep(CUTOVER_NOTICE / SECOND + 1)
        await restore.refill(settings.kafka, database, log, writer, progress)


def _require_sound_log(writer: GenerationWriter, log: EventLog) -> None:
    generations = writer.generations
    if generations.restore is not None and not generations.restore.finished:
        raise TocsinError(
            "the events topic is only partly restored: run tocsin rebuild --from postgres"
        )
    if generations.event_partitions != log.partitions:
        raise TocsinError(
            f"the events topic has {log.partitions} partitions, but was set up with "
            f"{generations.event_partitions}: workspaces have moved between partitions, which "
            "breaks their order"
        )


async def _build(
    settings: Settings,
    plan: Plan,
    scratch: Scratch,
    log: EventLog,
    writer: GenerationWriter,
    instant: int | None,
    progress: Progress,
) -> Rebuilt:
    kafka = settings.kafka
    generation = await preparation.generation_to_build(kafka, writer, plan.partitions, progress)
    builder = Builder(settings, generation, scratch, log, writer, progress)
    await builder.load()
    if instant is None:
        while await builder.catch_up() > _NEARLY_CAUGHT_UP:
            pass
        instant = await cutover.announce(writer, builder.clock)
    elif builder.clock >= instant:
        raise TocsinError(
            f"generation {generation.number} is already built past {format_instant(instant)}: "
            "run tocsin rebuild --abort, and start again"
        )
    elif instant != writer.generations.ends_at:
        await writer.update(ends_at=instant)
    progress.note(f"the cut-over is at {format_instant(instant)}")
    await cutover.await_log_time(kafka, log.partitions, instant)
    await builder.catch_up(instant)

    old, left = writer.generations, None
    if is_whole(kafka, old, old.active, await topic_counts(kafka)):
        if not await cutover.await_idle(writer.control, instant, plan.patience):
            progress.note("the old workers have not finished in time: going on without them")
        left = await cutover.count_leftovers(kafka, scratch, old, log, instant)
    await writer.update(active=generation.number, ends_at=None, building=None, restore=None)
    return Rebuilt(
        generation.number,
        generation.partitions,
        builder.events,
        format_instant(instant),
        None if old.active == NO_GENERATION else old.active,
        None if left is None else left.deliveries,
        None if left is None else left.events,
    )
