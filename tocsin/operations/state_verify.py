"""Comparing the live state with a replay of the log, while the workers go on.

The stages commit apart, so no two changelogs describe the same moment. The recipients are read
first and the routers second. Then the recipients are brought forward, here, through the part of
their inbox that those routers had written. The replay stops at the same routers' offsets.
"""

from collections.abc import Iterator
from contextlib import aclosing

from aiokafka import TopicPartition
from msgspec import Struct

from tocsin.connectors.kafka.clients import connected
from tocsin.connectors.kafka.reading import new_reader, read_until
from tocsin.connectors.kafka.topics import Topics
from tocsin.operations.event_log import EVENTS, EventLog, open_event_log
from tocsin.operations.replay_partition import EventFault, Place, apply_entries, silent_engine
from tocsin.operations.state import load_state, serving_generations
from tocsin.operations.state_facts import Facts, directory_facts, tenant_facts
from tocsin.playback.engine import Engine
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.schemas.control import StageName
from tocsin.schemas.inbox import Resume, Routed, Tick, unpack_inbox
from tocsin.schemas.partitioning import workspace_partition
from tocsin.settings import Settings
from tocsin.tables.directory import Directory, RouterState

MAX_LISTED = 100


class Difference(Struct, frozen=True):
    """A row, by its table and IDs. None on one side means that it is absent there."""

    stage: StageName
    workspace: str
    row: tuple[str | int, ...]
    live: object
    replayed: object


class Verdict(Struct):
    generation: int
    events: int = 0
    compared: int = 0
    different: int = 0
    # The first `MAX_LISTED`.
    differences: list[Difference] = []


async def verify_state(settings: Settings) -> Verdict:
    kafka = settings.kafka
    generations = await serving_generations(kafka)
    topics, verdict = Topics(kafka.prefix, generations.active), Verdict(generations.active)
    async with open_event_log(kafka) as log:
        for partition in range(log.partitions):
            await log.require_start(partition)
        recipients = [
            Recipient(
                await load_state(
                    RecipientState(None, settings), kafka, topics.changelog("recipient"), number
                )
            )
            for number in range(generations.partitions)
        ]
        routers = [
            await load_state(RouterState(None, settings), kafka, topics.changelog("router"), number)
            for number in range(log.partitions)
        ]
        for number, recipient in enumerate(recipients):
            inbox = TopicPartition(topics.inbox, number)
            await _bring_forward(settings, recipient, inbox, await log.end_of(*inbox), routers)

        # Both sides go to one instant, so that the same grants and mutes have expired.
        now = max(
            0,
            *(each.state.progress.clock for each in recipients),
            *(router.progress.clock for router in routers),
            *(row.clock for router in routers for _, row in router.rows("counters")),
        )
        for recipient in recipients:
            recipient.apply(Tick(now))
            while recipient.needs_resume:
                recipient.apply(Resume())
        for partition, router in enumerate(routers):
            end = router.progress.offsets.get(EVENTS, 0)
            engine, events = await _replayed(settings, log, partition, end, len(recipients))
            engine.advance(now)
            verdict.events += events
            for sides in _sides(router, recipients, engine, partition, log.partitions):
                _compare(verdict, *sides)
    return verdict


async def _bring_forward(
    settings: Settings,
    recipient: Recipient,
    inbox: TopicPartition,
    end: int,
    routers: list[RouterState],
) -> None:
    async with connected(new_reader(settings.kafka), settings.kafka) as reader:
        reader.assign([inbox])
        reader.seek(inbox, min(recipient.state.progress.offsets.get("inbox", 0), end))
        async for records in read_until(reader, inbox, end):
            for record in records:
                for item in unpack_inbox(record.value or b""):
                    if isinstance(item, Routed) and _was_routed(item, routers):
                        recipient.apply(item)
            recipient.take_outputs()
            recipient.state.save()
    while recipient.needs_resume:
        recipient.apply(Resume())


def _was_routed(item: Routed, routers: list[RouterState]) -> bool:
    """Whether the item's event is one that the routers, as they were read, had applied."""
    router = routers[workspace_partition(item.workspace, len(routers))]
    directory = router.workspace(item.workspace)
    if not item.at:  # an item without a time came from `presence`
        return False
    clock = directory.counters.row.clock
    return item.at < clock or (item.at == clock and directory.has_seen(item.origin.digest))


async def _replayed(
    settings: Settings, log: EventLog, partition: int, end: int, partitions: int
) -> tuple[Engine, int]:
    set_aside: set[Place] = set()
    while True:
        states = [RecipientState(None, settings) for _ in range(partitions)]
        engine, events = silent_engine(settings, RouterState(None, settings), states), 0
        try:
            async with aclosing(log.read(partition, end={EVENTS: end})) as stretches:
                async for entries, _ in stretches:
                    apply_entries(log, partition, entries, [engine], set_aside)
                    engine.save()
                    events += len(entries)
        except EventFault:
            continue
        return engine, events


def _sides(
    router: RouterState, recipients: list[Recipient], engine: Engine, partition: int, count: int
) -> Iterator[tuple[StageName, str, Facts, Facts]]:
    engine.router.state.save()
    for recipient in (*recipients, *engine.recipients):
        recipient.state.save()
    names = {*router.workspaces_in(Directory.counters)}
    names.update(engine.router.state.workspaces_in(Directory.counters))
    for recipient in recipients:
        held = {str(key[1]) for key, _ in recipient.state.rows()}
        names.update(name for name in held if workspace_partition(name, count) == partition)
    for name in sorted(names):
        live = directory_facts(router, name)
        yield "router", name, live, directory_facts(engine.router.state, name)
        for one, other in zip(recipients, engine.recipients, strict=True):
            yield "recipient", name, tenant_facts(one, name), tenant_facts(other, name)


def _compare(verdict: Verdict, stage: StageName, name: str, live: Facts, replayed: Facts) -> None:
    for row in live | replayed:
        verdict.compared += 1
        if live.get(row) != replayed.get(row):
            verdict.different += 1
            if len(verdict.differences) < MAX_LISTED:
                difference = Difference(stage, name, row, live.get(row), replayed.get(row))
                verdict.differences.append(difference)
