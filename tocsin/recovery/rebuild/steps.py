"""A rebuild from start to end. After a crash at any point, running it again resumes the work:

1. Open the generation writer, which fences any other rebuild. If no worker is serving, the cut-over
   is where the workers stopped, and they later send what was due from there on.
2. From Postgres only: retire the active generation, and refill the events topic.
3. Record the new generation. The processes of its group apply the log to it, until little is left.
4. Let the workers load it beside the one that they serve.
5. Record the cut-over. The old generation applies no event and fires no timer from then on, unless
   this process falls silent. The group applies exactly the events and timers before the cut-over.
6. Let the old workers finish what was due.
7. In one transaction, carry over what they leave waiting, and record the new generation as
   active. The workers follow by themselves.
"""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Literal

from msgspec import Struct

from tocsin.connectors.kafka.base import read_manifest
from tocsin.connectors.kafka.control import Damaged, NotSetUp, add_switches, open_control
from tocsin.connectors.kafka.damage import check_generation
from tocsin.connectors.kafka.generation_writer import GenerationWriter, open_generation_writer
from tocsin.connectors.kafka.topics import Topics, topic_counts
from tocsin.connectors.postgres.connection import Connection
from tocsin.recovery import copies
from tocsin.recovery.activity import every_partition
from tocsin.recovery.event_log import EventLog, open_event_log
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild import preparation, refill
from tocsin.recovery.rebuild.builder import Builder
from tocsin.recovery.rebuild.coordinator import (
    Coordinator,
    Heartbeat,
    WorkersStopped,
    keep_reporting,
)
from tocsin.recovery.rebuild.generations import is_whole
from tocsin.recovery.rebuild.leftovers import Leftovers
from tocsin.recovery.rebuild.outage import Traces, await_reports, stopped_partitions
from tocsin.recovery.scratch import Scratch, open_scratch
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.transactions import Writes
from tocsin.runtime.waiting import beside
from tocsin.schemas.control import (
    CUTOVER_NOTICE,
    FROM_THE_START,
    NO_GENERATION,
    Outage,
    ParserSwitch,
)
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import MINUTE, NEVER, SECOND, format_instant, wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

_JOIN_PATIENCE = MINUTE
# Workers notice lost state within about half of this.
_NOTICING = 20 * SECOND


class Plan(Struct, frozen=True, kw_only=True):
    from_postgres: bool = False
    partitions: int | None = None
    # A past instant for the cut-over. By default it is as soon as the workers can be told.
    cut_over_at: int | Literal["stopped"] | None = None
    # How long the old workers may take to send what was due.
    patience: int = MINUTE


class Rebuilt(Struct, frozen=True):
    generation: int
    partitions: int
    # The number of events that this run read. It leaves out those of a run that it resumed.
    events: int
    cut_over_at: str
    replaced: int | None
    # None when the old generation's state is gone.
    dropped_deliveries: int | None
    unnotified_events: int | None
    carried_deliveries: int | None
    # Set if the log has been trimmed.
    history_begins: str | None


class _Start(Struct, frozen=True):
    """The condition of the active generation when the rebuild begins."""

    is_damaged: bool = False
    # Whether workers run or load any of its partitions. `outage` says where the others have
    # stopped.
    is_served: bool = False
    outage: Outage | None = None


async def rebuild(settings: Settings, plan: Plan, progress: Progress) -> Rebuilt:
    if isinstance(plan.cut_over_at, int) and plan.cut_over_at > wall_clock():
        raise TocsinError("--cut-over-at must lie in the past")
    while True:
        try:
            return await _rebuild(settings, plan, progress)
        except WorkersStopped:
            progress.note("workers have stopped meanwhile: starting over, to send what they missed")


async def _rebuild(settings: Settings, plan: Plan, progress: Progress) -> Rebuilt:
    kafka = settings.kafka
    async with AsyncExitStack() as stack:
        counts, database, switches = await topic_counts(kafka), None, {}
        if plan.from_postgres:
            database = stack.enter_context(refill.hold_postgres_log(settings))
            refill.require_all_after(database, await read_manifest(kafka, counts))
        else:
            switches = await _check_kafka_copy(settings, counts, progress)
        await preparation.create_shared_topics(kafka, counts)
        log = await stack.enter_async_context(open_event_log(kafka))
        heartbeat = await stack.enter_async_context(keep_reporting(kafka))
        writer = await stack.enter_async_context(open_generation_writer(kafka))
        if not writer.control.is_set_up:
            await preparation.replace_lost_record(kafka, writer, log)
        if switches:
            log.switches |= switches
            await writer.commit(add_switches(Writes(), Topics(kafka.prefix), switches))
        elif log.are_switches_lost:
            progress.note(
                "no record is left of an upgrade from release 0.1.0: "
                "if there was one, the events before it are now read the new way"
            )
        traces = Traces(kafka, log, writer.generations.active)
        start = _Start() if plan.from_postgres else await _survey(kafka, writer, traces, progress)
        instant = await _past_cut_over(kafka, plan, writer, log, traces, start)
        if instant is not None and instant < log.history_begins:
            raise TocsinError(
                f"the cut-over would lie before {format_instant(log.history_begins)}, where "
                "history begins: give --cut-over-at a later time"
            )
        if database is not None:
            await _restore(settings, database, log, writer, instant, progress)
        _require_sound_log(writer, log)
        await log.require_whole()
        await preparation.leave_landmarks(kafka, log)
        if log.served < log.partitions:
            progress.note(f"the log has grown from {log.served} to {log.partitions} partitions")
            added = dict.fromkeys(range(log.served, log.partitions), FROM_THE_START)
            await writer.commit(add_switches(Writes(), Topics(kafka.prefix), added))
        # Record the cut-over before the generation, so that no process builds past it.
        if instant != writer.generations.ends_at:
            await writer.update(ends_at=instant)
        scratch = stack.enter_context(open_scratch(settings))
        return await _build(settings, plan, scratch, log, writer, heartbeat, progress, start)


async def join_rebuild(settings: Settings, progress: Progress) -> tuple[int, int]:
    """Help a rebuild that another process leads.

    Return its generation and the count of events read.
    """
    kafka, began = settings.kafka, wall_clock()
    async with open_control(kafka) as control, open_event_log(kafka) as log:

        async def while_led() -> None:
            while max(began, control.rebuild.time) > wall_clock() - _JOIN_PATIENCE:
                await asyncio.sleep(0.2)
                await control.refresh()
            raise TocsinError("no tocsin rebuild has been running for a minute: start one")

        async with beside(while_led()):
            while not control.is_set_up or (generation := control.generations.unfinished) is None:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            progress.note(f"joining the rebuild of generation {generation.number}")
            with open_scratch(settings) as scratch:
                builder = Builder(settings, generation, scratch, log, control, progress)
                await builder.run()
            if control.generations.active != generation.number:
                raise TocsinError(f"the rebuild of generation {generation.number} was aborted")
            return generation.number, builder.events


async def _check_kafka_copy(
    settings: Settings, counts: dict[str, int], progress: Progress
) -> dict[int, ParserSwitch]:
    """Check that the log in Kafka is complete.

    If no workers are running, the log may be a copy. It is then adopted, and the switches of
    reading that its landmarks record are returned.
    """
    names = Topics(settings.kafka.prefix)
    if names.events not in counts:
        raise TocsinError(
            f"the topic {names.events} does not exist: check kafka.prefix, or if Kafka's copy of "
            "the log is lost, run tocsin rebuild --from postgres"
        )
    async with open_event_log(settings.kafka) as log:
        log.require_restored()
        is_served = await _has_workers(settings.kafka)
        switches = {} if is_served else await copies.adopt(settings.kafka, log, progress)
        await log.require_whole()
        has_cursor = names.mirror in counts and await log.end_of(names.mirror, 0)
        if settings.postgres.url is not None and not has_cursor:
            await refill.replace_lost_cursor(settings, log, progress)
    if not is_served:
        await preparation.restore_append_times(settings.kafka, counts)
    return switches


async def _has_workers(kafka: KafkaSettings) -> bool:
    """Whether workers run on this cluster.

    Their reports could have been copied from another cluster, so their consumer group must exist
    too.
    """
    with suppress(NotSetUp):
        async with open_control(kafka) as control, connected(new_admin(kafka), kafka) as admin:
            if workers := control.workers():
                group = Topics(kafka.prefix, workers[0].generation).group("router")
                return group in (each[0] for each in await admin.list_consumer_groups())
    return False


async def _survey(
    kafka: KafkaSettings, writer: GenerationWriter, traces: Traces, progress: Progress
) -> _Start:
    control, generations, is_damaged = writer.control, writer.generations, False
    if generations.active == NO_GENERATION:
        return _Start()
    try:
        await check_generation(kafka, control, generations.active)
    except Damaged as damage:
        is_damaged = True
        progress.note(damage.trouble.message)
        await await_reports(control, lambda: not control.workers(), _NOTICING)
    stopped = await stopped_partitions(control)
    if stopped == every_partition(generations):
        return _Start(is_damaged)
    if not stopped:
        return _Start(is_damaged, is_served=True)
    progress.note(f"no worker serves {len(stopped)} of the partitions: what they missed will go")
    return _Start(is_damaged, True, await traces.outage(stopped, generations.serving.created_at))


async def _past_cut_over(
    kafka: KafkaSettings,
    plan: Plan,
    writer: GenerationWriter,
    log: EventLog,
    traces: Traces,
    start: _Start,
) -> int | None:
    """The instant of the cut-over if it is already decided, or None if it must be announced."""
    recorded, control = writer.generations.ends_at, writer.control
    workers = control.workers() if control.is_set_up else []
    are_serving = any(each.state == "running" for w in workers for each in w.partitions)
    if plan.cut_over_at is None:
        # Ignore a cut-over that a crashed rebuild left. It would pause the running workers until
        # the new generation is loaded again.
        if are_serving or start.is_served:
            return None
        # If the cut-over was announced to workers, they may have stopped before reaching it.
        is_announced = control.rebuild.warm_up == writer.generations.building
        if plan.from_postgres or (recorded is not None and not is_announced):
            return recorded
        stopped = await traces.own_moment_of_stopping()
        if stopped is None:
            return recorded
        return min(max(stopped, log.history_begins), recorded or NEVER)
    if plan.cut_over_at == "stopped" and recorded is not None:
        return recorded
    if plan.cut_over_at != recorded and are_serving:
        raise TocsinError(
            "workers are serving, so a cut-over in the past would repeat their pushes: "
            "leave --cut-over-at out, or stop them and wait ten seconds"
        )
    if plan.cut_over_at == "stopped":
        if stopped := await traces.moment_of_stopping():
            return stopped
        raise TocsinError(
            f"{Topics(kafka.prefix).outcomes} holds no outcome, so it cannot tell when "
            "the workers stopped: give --cut-over-at a time"
        )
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
        await preparation.move_base_to_start(settings.kafka, log)
        await preparation.retire(
            writer, log, restore=refill.plan_restore(database, log.base, instant)
        )
        if instant is not None:
            await writer.update(ends_at=instant)
    planned = writer.generations.restore
    if planned is None or planned.backup:
        raise TocsinError(
            f"{Topics(settings.kafka.prefix).events} is not empty, and history cannot go in front "
            "of what it holds: stop its producers, save what Postgres lacks, and delete the topic"
        )
    if not planned.finished:
        rows = planned.through - planned.position
        progress.note(
            f"restoring {rows:,} rows from Postgres. Of the events that came by another way it has "
            "those that a mirror has saved, which leaves out messages and read positions"
        )
        # Wait until the workers have left the retired generation. Otherwise they would apply the
        # restored records as new events.
        await asyncio.sleep(CUTOVER_NOTICE / SECOND + 1)
        await refill.refill(settings.kafka, database, log, writer, progress)


def _require_sound_log(writer: GenerationWriter, log: EventLog) -> None:
    generations = writer.generations
    if generations.event_partitions > log.partitions:
        raise TocsinError(
            f"the events topic has {log.partitions} partitions, but was set up with "
            f"{generations.event_partitions}: if it was lost, delete it, and run tocsin rebuild "
            "--from postgres"
        )


async def _build(
    settings: Settings,
    plan: Plan,
    scratch: Scratch,
    log: EventLog,
    writer: GenerationWriter,
    heartbeat: Heartbeat,
    progress: Progress,
    start: _Start,
) -> Rebuilt:
    kafka = settings.kafka
    generation = await preparation.generation_to_build(
        settings, writer, log, plan.partitions, start.outage, progress
    )
    old, left, counts = writer.generations, None, await topic_counts(kafka)
    is_sound = (
        not start.is_damaged and start.outage is None and is_whole(kafka, old, old.active, counts)
    )
    if counts.get(Topics(kafka.prefix, old.active).changelog("recipient")) == old.partitions:
        left = Leftovers(kafka, scratch, old, generation, log)
    builder = Builder(settings, generation, scratch, log, writer.control, progress)
    async with connected(new_admin(kafka), kafka) as admin:
        coordinator = Coordinator(kafka, generation, log, writer, admin, left, progress)
        async with beside(builder.run()):
            instant = await coordinator.cut_over(
                heartbeat, plan.patience, is_served=start.is_served
            )
    return Rebuilt(
        generation.number,
        generation.partitions,
        builder.events,
        format_instant(instant),
        None if old.active == NO_GENERATION else old.active,
        None if left is None else left.dropped,
        await left.count_unapplied(instant) if left and is_sound else None,
        None if left is None else left.carried,
        format_instant(log.history_begins) if log.base else None,
    )
