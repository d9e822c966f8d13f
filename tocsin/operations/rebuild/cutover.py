"""The instant at which one generation ends and the next begins."""

import asyncio
from contextlib import aclosing, suppress

from aiokafka import TopicPartition

from tocsin.connectors.kafka.clients import connected, new_admin, new_consumer, new_producer
from tocsin.connectors.kafka.control import Control
from tocsin.connectors.kafka.damage import applied_offsets
from tocsin.connectors.kafka.generation_writer import GenerationWriter
from tocsin.connectors.kafka.reading import new_reader, read_until
from tocsin.connectors.kafka.topics import Topics, topic_counts
from tocsin.operations.activity import all_idle
from tocsin.operations.event_log import EVENTS, GROWTH_HEADER, EventLog
from tocsin.schemas.control import CUTOVER_NOTICE, NO_GENERATION, Growth
from tocsin.schemas.inbox import Routed, unpack_inbox
from tocsin.schemas.time import MILLISECOND, SECOND, wall_clock
from tocsin.settings.kafka import KafkaSettings

# For the announcement's own commit, and for clocks that differ a little.
_MARGIN = SECOND
_POLL_SECONDS = 0.05
# Transaction markers take offsets too, so the newest record is not at the very end.
_TAIL_OFFSETS = 64


async def announce(writer: GenerationWriter) -> int:
    """End the active generation, at an instant that every worker hears of in time."""
    margin = _MARGIN
    while True:
        instant = wall_clock() + CUTOVER_NOTICE + margin
        instant -= instant % MILLISECOND  # as append times are
        await writer.update(ends_at=instant)
        if wall_clock() + CUTOVER_NOTICE + _MARGIN // 2 < instant:
            return instant
        margin *= 2


async def await_log_time(
    kafka: KafkaSettings, partitions: int, instant: int, growth: Growth | None = None
) -> None:
    """Return once every event from before the instant lies below its partition's end.

    Only the broker's clock can tell, and a record that it has stamped may not be replicated yet.
    An empty batch that is stamped later, and acknowledged by all replicas, settles both. It also
    keeps the `growth` in the log, which outlives every other topic.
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
            stamps = {r.partition: r.timestamp * MILLISECOND for r in await asyncio.gather(*sent)}
            waiting = [number for number, stamp in stamps.items() if stamp < instant]
            pause = instant - min(stamps.values())


async def await_idle(control: Control, instant: int, patience: int, *, expected: bool) -> bool:
    """Whether the old workers sent all that was due. If none is `expected` or alive, there is no
    wait. Those that were just there may only be cut off, with events yet to apply."""
    with suppress(TimeoutError):
        async with asyncio.timeout(patience / SECOND):
            # Twice: a recipient may have been idle just before a router's last commit.
            for _ in range(2):
                since = max(instant, wall_clock())
                while True:
                    await control.refresh()
                    if not (workers := control.workers()) and not expected:
                        return True
                    told = [worker for worker in workers if worker.ends_at == instant]
                    if all_idle(control.generations, told, since):
                        break
                    await asyncio.sleep(_POLL_SECONDS)
            return True
    return False


async def moment_of_stopping(kafka: KafkaSettings, log: EventLog, generation: int) -> int | None:
    """Just after the newest outcome, or at the oldest event that a stage had not applied."""
    instants = [await _after_newest_outcome(kafka)]
    if generation != NO_GENERATION:
        topics = Topics(kafka.prefix, generation)
        async with connected(new_admin(kafka), kafka) as admin:
            routed = await applied_offsets(admin, topics, "router")
            received = await applied_offsets(admin, topics, "recipient")
        for number, offset in routed.items():
            end = {EVENTS: (await log.ends(number))[EVENTS]}
            async with aclosing(log.entries(number, start={EVENTS: offset}, end=end)) as later:
                instants += [entry.at] if (entry := await anext(later, None)) else []
        for number, offset in received.items():
            instants.append(
                await _oldest_routed(kafka, TopicPartition(topics.inbox, number), offset)
            )
    return min(filter(None, instants), default=None)


async def _oldest_routed(kafka: KafkaSettings, place: TopicPartition, start: int) -> int | None:
    oldest = None
    async with connected(new_reader(kafka), kafka) as reader:
        reader.assign([place])
        end = (await reader.end_offsets([place]))[place]
        reader.seek(place, min(start, end))
        async for records in read_until(reader, place, end):
            items = (item for record in records for item in unpack_inbox(record.value or b""))
            # What a recipient forwards is never its event's first fact.
            times = (item.at for item in items if isinstance(item, Routed) and item.first)
            oldest = min(filter(None, [oldest, *times]), default=None)
    return oldest


async def _after_newest_outcome(kafka: KafkaSettings) -> int | None:
    topic, newest = Topics(kafka.prefix).outcomes, 0
    places = [TopicPartition(topic, n) for n in range((await topic_counts(kafka)).get(topic, 0))]
    reader = new_consumer(kafka, isolation_level="read_uncommitted", fetch_max_wait_ms=50)
    async with connected(reader, kafka):
        for place in places:
            first = (await reader.beginning_offsets([place]))[place]
            end = (await reader.end_offsets([place]))[place]
            reader.assign([place])
            reader.seek(place, max(first, end - _TAIL_OFFSETS))
            async for records in read_until(reader, place, end):
                newest = max(newest, records[-1].timestamp)
    return (newest + 1) * MILLISECOND if newest else None
