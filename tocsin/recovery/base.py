"""Loading the base, which is where a replay of a trimmed log starts."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tocsin.processors.recipient import RecipientState
from tocsin.recovery.event_log import EventLog
from tocsin.recovery.playback.modes import merged, split
from tocsin.recovery.playback.spreading import Spreader
from tocsin.recovery.replay_task import Task
from tocsin.recovery.scratch import Scratch
from tocsin.runtime.state.store import StoredRow, decode_key
from tocsin.schemas.control import Generation, StageName
from tocsin.schemas.partitioning import EVERY_WORKSPACE, workspace_partition
from tocsin.settings import Settings

_ROWS_A_BATCH = 5000


class Batch(NamedTuple):
    stage: StageName
    partition: int
    rows: list[StoredRow]


async def new_task(
    scratch: Scratch, settings: Settings, log: EventLog, partitions: Iterable[int], recipients: int
) -> Task:
    """A task that holds the base, if there is one. The caller must still `start` it."""
    task = Task(scratch, settings, partitions, recipients)
    async for _ in restore_base(scratch, log, task):
        pass
    return task


async def restore_base(scratch: Scratch, log: EventLog, task: Task) -> AsyncIterator[Batch]:
    """Load the base, if there is one, into an empty task, and yield each batch that is loaded."""
    if (base := log.base) is None:
        return
    async for batch in _batches(scratch, task.settings, log, task.routers, len(task.recipients)):
        states = task.routers if batch.stage == "router" else task.recipients
        for own in _by_home(batch, log) if batch.stage == "router" and log.growth else [batch]:
            states[own.partition].restore(own.rows)
            yield own
        await asyncio.sleep(0)
    for number, router in task.routers.items():
        router.progress.offsets, router.progress.clock = base.parts[number].offsets, base.before - 1


def _by_home(batch: Batch, log: EventLog) -> list[Batch]:
    """Sort router rows by their workspace's current partition.

    The log may have had fewer partitions when the base was made.
    """
    found = defaultdict(list)
    for row in batch.rows:
        found[workspace_partition(str(decode_key(row[0])[1]), log.partitions)].append(row)
    return [Batch("router", number, rows) for number, rows in found.items()]


async def _batches(
    scratch: Scratch, settings: Settings, log: EventLog, partitions: Collection[int], count: int
) -> AsyncIterator[Batch]:
    """The base's rows for these partitions of the log, spread over `count` recipient partitions."""
    base, shares = log.base, settings.notify.shared_accounts
    assert base is not None
    if count == 1 and base.shared_accounts != shares:
        async for batch in _converted(scratch, settings, log, partitions):
            yield batch
        return
    if count == 1:
        for number in partitions:
            async for stage, rows in log.read_base(number):
                yield Batch(stage, number if stage == "router" else 0, rows)
        return
    source = Task(scratch, settings, partitions, 1)
    async for stage, number, rows in _batches(scratch, settings, log, partitions, 1):
        (source.routers if stage == "router" else source.recipients)[number].restore(rows)
    spreader = Spreader(source.recipients[0], Generation(0, count, 0, shares), scratch.new_store())
    for _ in spreader.survey():
        await asyncio.sleep(0)
    for number, router in source.routers.items():
        own: Iterator[StoredRow] = spreader.router_rows(router)
        while rows := list(islice(own, _ROWS_A_BATCH)):
            yield Batch("router", number, rows)
    placed = spreader.recipient_rows()
    while part := list(islice(placed, _ROWS_A_BATCH)):
        by_partition: defaultdict[int, list[StoredRow]] = defaultdict(list)
        for number, row in part:
            by_partition[number].append(row)
        for number, rows in by_partition.items():
            yield Batch("recipient", number, rows)


async def _converted(
    scratch: Scratch, settings: Settings, log: EventLog, partitions: Collection[int]
) -> AsyncIterator[Batch]:
    """The rows of a base that was made with the other value of `notify.shared_accounts`.

    They are converted to the current value, for a single recipient partition.
    """
    shares = settings.notify.shared_accounts
    needed = sorted({*partitions, workspace_partition(EVERY_WORKSPACE, log.partitions)})
    source = await new_task(scratch, settings.sharing(not shares), log, needed, 1)
    routers, (old,) = list(source.routers.values()), source.recipients
    rows = (
        merged(routers, old, scratch.new(RecipientState, settings))
        if shares
        else split(routers, old)
    )
    batches: defaultdict[tuple[StageName, int], list[StoredRow]] = defaultdict(list)
    for each in rows:
        if each is None:
            await asyncio.sleep(0)
        elif (number := workspace_partition(each[1], log.partitions)) in partitions:
            destination = each[0], number if each[0] == "router" else 0
            batches[destination].append(each[2])
            if len(batches[destination]) == _ROWS_A_BATCH:
                yield Batch(*destination, batches.pop(destination))
    for destination, rest in batches.items():
        yield Batch(*destination, rest)
    source.close()
