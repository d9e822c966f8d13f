"""Comparing the live state with a replay of the log, while the workers keep running.

The stages commit separately, so no two changelogs describe the same moment. This reads the
recipients first and the routers second. It then applies to its copy of each recipient the part of
the inbox that those routers had written. The replay stops at the same routers' offsets. Both sides
are kept on disk, and compared in the order of their keys.
"""

import asyncio
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import aclosing
from functools import partial
from heapq import merge
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from tocsin.connectors.kafka.topics import Topics
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.processors.router import Router
from tocsin.recovery.base import new_task
from tocsin.recovery.event_log import EVENTS, EventLog, Offsets, open_event_log
from tocsin.recovery.playback.engine import save_if_many
from tocsin.recovery.replay_task import EntryLocation, EventFault, Task, catch_up, task_partitions
from tocsin.recovery.scratch import Scratch, open_scratch
from tocsin.recovery.state import serving_generations
from tocsin.recovery.state_facts import Fact, is_spread, recipient_facts, router_facts, was_told
from tocsin.runtime.kafka.reader import each_record
from tocsin.runtime.state.store import Key
from tocsin.schemas.control import StageName
from tocsin.schemas.inbox import Resume, Routed, Tick, unpack_inbox
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.time import format_instant
from tocsin.settings import Settings
from tocsin.tables.directory import Directory, RouterState
from tocsin.tables.tenant import Tenant

MAX_LISTED = 100
_ROWS_PER_PAUSE = 1000


class Difference(Struct, frozen=True):
    """A row that differs, named by its table and IDs. None means that a side lacks it."""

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
    # The first `MAX_LISTED` differences.
    differences: list[Difference] = []
    history_begins: str | None = None


class Side(NamedTuple):
    """The live state or the replayed one.

    Each of `shares` has all the recipient partitions. The live side has one share, and the replay
    has one for each task.
    """

    routers: Mapping[int, RouterState]
    shares: list[list[Recipient]]

    def facts_of(self, partition: int, restated: Container[str]) -> Iterator[Fact]:
        each = (recipient_facts(share[partition], restated) for share in self.shares)
        return iter(merge(*each, key=attrgetter("order")))

    def has_trimmed(self, partition: int, key: Key) -> bool:
        """Whether the feed's limits have dropped entries.

        Which ones they drop depends on timers.
        """
        tenants = (share[partition].state.workspace(str(key[1])) for share in self.shares)
        return any(tenant.feeds[str(key[2])].floor for tenant in tenants)


async def verify_state(settings: Settings) -> Verdict:
    generations = await serving_generations(settings.kafka)
    settings = settings.sharing(generations.serving.shared_accounts)
    topics = Topics(settings.kafka.prefix, generations.active)
    async with open_event_log(settings.kafka) as log:
        log.require_served()
        await log.require_whole()
        with open_scratch(settings) as scratch:
            return await _verify(settings, scratch, log, topics, generations.partitions)


async def _verify(
    settings: Settings, scratch: Scratch, log: EventLog, topics: Topics, partitions: int
) -> Verdict:
    recipients = [
        Recipient(await scratch.load(RecipientState, topics.changelog("recipient"), number))
        for number in range(partitions)
    ]
    routers = [
        await scratch.load(RouterState, topics.changelog("router"), number)
        for number in range(log.partitions)
    ]
    # Advance both sides to the same instant, so that the same grants and mutes have expired.
    now = max(
        log.history_begins - 1,
        *(each.state.progress.clock for each in recipients),
        *(router.progress.clock for router in routers),
        max((row.clock for r in routers for _, row in r.rows(Directory.counters.name)), default=0),
    )
    for number, recipient in enumerate(recipients):
        inbox = TopicPartition(topics.inbox, number)
        await _bring_forward(settings, recipient, inbox, await log.end_of(*inbox), routers)
    restated = _restate(routers, recipients)
    for recipient in recipients:
        _work_off(recipient)
        recipient.apply(Tick(now))
        _work_off(recipient)

    verdict, engines = Verdict(topics.generation), []
    verdict.history_begins = format_instant(log.base.before) if log.base else None
    replayed: dict[int, RouterState] = {}
    for group in task_partitions(settings, log):
        ends = {n: {EVENTS: routers[n].progress.offsets.get(EVENTS, 0)} for n in group}
        task, events = await _replayed(settings, scratch, log, ends, partitions)
        restated |= _restate(task.routers.values(), task.engine.recipients)
        await task.advance(now)
        for state in task.states:
            state.save()
        verdict.events += events
        engines.append(task.engine)
        replayed |= task.routers
    shares = [engine.recipients for engine in engines]
    await compare(
        verdict, Side(dict(enumerate(routers)), [recipients]), Side(replayed, shares), restated
    )
    return verdict


async def compare(verdict: Verdict, live: Side, replayed: Side, restated: Container[str]) -> None:
    def is_excused(partition: int, key: Key, one: object, other: object) -> bool:
        """Whether a feed's limit, or what the routers sent, explains why a side lacks the row."""
        if key[0] == Tenant.entries.name:
            return (live if one is None else replayed).has_trimmed(partition, key)
        if not (verdict.history_begins or key[1] in restated) or not is_spread("recipient", key[0]):
            return False
        number = workspace_partition(str(key[1]), len(live.routers))
        told = [was_told(side.routers[number], partition, key) for side in (live, replayed)]
        return told == [one is not None, other is not None]

    for number in sorted(live.routers):
        sides = (router_facts(side.routers[number], restated) for side in (live, replayed))
        await _tally(verdict, "router", _paired(*sides), lambda *_: False)
    for number in range(len(live.shares[0])):
        pairs = _paired(*(side.facts_of(number, restated) for side in (live, replayed)))
        await _tally(verdict, "recipient", pairs, partial(is_excused, number))


def _restate(routers: Iterable[RouterState], recipients: list[Recipient]) -> set[str]:
    """Convert access that an earlier format stored, as each workspace's next event would.

    Returns every workspace that began in an earlier format.
    """
    found = set()
    for state in routers:
        state.save()
        router = Router(state, len(recipients))
        for (_, workspace), counters in state.rows(Directory.counters.name):
            if counters.restated_after != 0:
                found.add(str(workspace))
            if router.needs_restating(str(workspace)):
                for partition, item in chain.from_iterable(router.restate(str(workspace))):
                    recipients[partition].apply(item)
                    save_if_many([recipients[partition].state])
        state.save()
    return found


async def _bring_forward(
    settings: Settings,
    recipient: Recipient,
    inbox: TopicPartition,
    end: int,
    routers: list[RouterState],
) -> None:
    start = min(recipient.state.progress.offsets.get("inbox", 0), end)
    async for record in each_record(settings.kafka, inbox, start, end):
        for item in unpack_inbox(record.value or b""):
            if isinstance(item, Routed) and _was_routed(item, routers):
                recipient.apply(item)
        recipient.take_outputs()
        save_if_many([recipient.state])


def _work_off(recipient: Recipient) -> None:
    while recipient.needs_resume:
        recipient.apply(Resume())
        recipient.take_outputs()
        save_if_many([recipient.state])
    recipient.state.save()


def _was_routed(item: Routed, routers: list[RouterState]) -> bool:
    """Whether the routers had applied the item's event by the time their state was read."""
    router = routers[workspace_partition(item.workspace, len(routers))]
    directory = router.workspace(item.workspace)
    clock = directory.counters.row.clock
    # An item without a time came from `presence`.
    return 0 < item.at < clock or (0 < item.at == clock and directory.has_seen(item.origin.digest))


async def _replayed(
    settings: Settings,
    scratch: Scratch,
    log: EventLog,
    ends: Mapping[int, Offsets],
    partitions: int,
) -> tuple[Task, int]:
    set_aside: set[EntryLocation] = set()
    while True:
        task, events = await new_task(scratch, settings, log, ends, partitions), 0
        await task.start()
        try:
            async with aclosing(catch_up(log, [task], set_aside, ends=ends)) as stretches:
                async for entries in stretches:
                    task.save()
                    events += len(entries)
        except EventFault:
            continue
        return task, events


async def _tally(
    verdict: Verdict,
    stage: StageName,
    pairs: Iterable[tuple[Key, object, object]],
    is_excused: Callable[[Key, object, object], bool],
) -> None:
    for key, one, other in pairs:
        if None in (one, other) and is_excused(key, one, other):
            continue
        table, workspace, *ids = key
        verdict.compared += 1
        if one != other:
            verdict.different += 1
            if len(verdict.differences) < MAX_LISTED:
                sides = map(msgspec.to_builtins, (one, other))
                verdict.differences.append(Difference(stage, str(workspace), (table, *ids), *sides))
        if not verdict.compared % _ROWS_PER_PAUSE:
            await asyncio.sleep(0)


def _paired(left: Iterator[Fact], right: Iterator[Fact]) -> Iterator[tuple[Key, object, object]]:
    one, other = next(left, None), next(right, None)
    while one or other:
        if one and other and one.order == other.order:
            yield one.key, one.value, other.value
            one, other = next(left, None), next(right, None)
        elif one and (not other or one.order < other.order):
            yield one.key, one.value, None
            one = next(left, None)
        elif other:
            yield other.key, None, other.value
            other = next(right, None)
