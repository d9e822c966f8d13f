"""The instant at which one generation ends and the next begins."""

import asyncio
from contextlib import suppress

from tocsin.connectors.kafka.control import Control
from tocsin.connectors.kafka.generation_writer import GenerationWriter
from tocsin.connectors.kafka.topics import Topics
from tocsin.recovery.activity import every_partition, owned_partitions, unserved_partitions
from tocsin.recovery.event_log import GROWTH_HEADER
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.schemas.control import CUTOVER_NOTICE, Growth, Outage
from tocsin.schemas.time import MILLISECOND, SECOND, wall_clock
from tocsin.settings.kafka import KafkaSettings

# Extra time for committing the announcement, and for clocks that differ a little.
_MARGIN = SECOND
_POLL_SECONDS = 0.05


async def announce(writer: GenerationWriter) -> int:
    """Record when the active generation ends, far enough ahead for every worker to learn of it."""
    margin = _MARGIN
    while True:
        instant = wall_clock() + CUTOVER_NOTICE + margin
        instant -= instant % MILLISECOND  # append times are whole milliseconds
        await writer.update(ends_at=instant)
        if wall_clock() + CUTOVER_NOTICE + _MARGIN // 2 < instant:
            return instant
        margin *= 2


async def await_log_time(
    kafka: KafkaSettings, partitions: int, instant: int, growth: Growth | None = None
) -> None:
    """Wait until every event from before the instant lies below its partition's end offset.

    The brokers' clocks decide that, and a record that has its timestamp may not be replicated yet.
    So this appends empty batches until each partition has acknowledged one, on all replicas, with a
    timestamp at or after the instant. The batches also record `growth` in the log, which outlives
    every other topic.
    """
    headers = [(GROWTH_HEADER, b"%d %d" % (growth.smallest, growth.until))] if growth else []
    topic, waiting = Topics(kafka.prefix).events, list(range(partitions))
    async with connected(new_producer(kafka), kafka) as producer:
        pause = instant - wall_clock()
        while waiting:
            await asyncio.sleep(max(pause, 0) / SECOND + 0.01)
            sent = [
                await producer.send(topic, b"[]", partition=number, headers=headers)
                for number in waiting
            ]
            append_times = {
                r.partition: r.timestamp * MILLISECOND for r in await asyncio.gather(*sent)
            }
            waiting = [number for number, at in append_times.items() if at < instant]
            pause = instant - min(append_times.values())


async def await_idle(
    control: Control, instant: int, patience: int, outage: Outage | None, *, expected: bool
) -> bool:
    """Wait for the old workers to send all that was due, and return whether they did.

    There is no wait if no worker is alive or `expected`. An expected worker that is silent may only
    be cut off, and still have events to apply. The partitions of the `outage` are waited for only
    if a worker has taken them up again.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(patience / SECOND):
            # Check twice, because a recipient may have been idle just before a router's last
            # commit.
            for _ in range(2):
                since = max(instant, wall_clock())
                while True:
                    await control.refresh()
                    if not (workers := control.workers()) and not expected:
                        return True
                    told = [w for w in workers if w.ends_at == instant and w.time > since]
                    owned = owned_partitions(told)
                    busy = every_partition(control.generations) - {
                        name for name, report in owned.items() if report.idle
                    }
                    stopped = outage.partitions if outage else set()
                    if busy <= stopped & unserved_partitions(control.generations, workers):
                        break
                    await asyncio.sleep(_POLL_SECONDS)
            return not busy
    return False
