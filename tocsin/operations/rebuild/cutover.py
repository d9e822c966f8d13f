"""The instant at which one generation ends and the next begins."""

import asyncio
from contextlib import suppress

from aiokafka import TopicPartition

from tocsin.connectors.kafka.clients import connected, new_consumer, new_producer
from tocsin.connectors.kafka.control import Control
from tocsin.connectors.kafka.generation_writer import GenerationWriter
from tocsin.connectors.kafka.reading import read_until
from tocsin.connectors.kafka.topics import Topics, topic_counts
from tocsin.operations.activity import all_idle
from tocsin.schemas.control import CUTOVER_NOTICE
from tocsin.schemas.errors import TocsinError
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


async def await_log_time(kafka: KafkaSettings, partitions: int, instant: int) -> None:
    """Return once every event from before the instant lies below its partition's end.

    Only the broker's clock can tell, and a record that it has stamped may not be replicated yet.
    An empty batch that is stamped later, and acknowledged by all replicas, settles both.
    """
    topic, waiting = Topics(kafka.prefix).events, list(range(partitions))
    async with connected(new_producer(kafka), kafka) as producer:
        pause = instant - wall_clock()
        while waiting:
            await asyncio.sleep(max(pause, 0) / SECOND + 0.01)
            sent = [await producer.send(topic, b"[]", partition=number) for number in waiting]
            stamps = {r.partition: r.timestamp * MILLISECOND for r in await asyncio.gather(*sent)}
            waiting = [number for number, stamp in stamps.items() if stamp < instant]
            pause = instant - min(stamps.values())


async def await_idle(control: Control, instant: int, patience: int) -> bool:
    """Whether the old workers sent all that was due. With none alive, there is no wait."""
    with suppress(TimeoutError):
        async with asyncio.timeout(patience / SECOND):
            # Twice: a recipient may have been idle just before a router's last commit.
            for _ in range(2):
                since = max(instant, wall_clock())
                while True:
                    await control.refresh()
                    if not (workers := control.workers()):
                        return True
                    told = [worker for worker in workers if worker.ends_at == instant]
                    if all_idle(control.generations, told, since):
                        break
                    await asyncio.sleep(_POLL_SECONDS)
            return True
    return False


async def moment_of_stopping(kafka: KafkaSettings) -> int:
    """Just after the newest outcome: nothing that fell due later is known to have been sent."""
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
    if not newest:
        raise TocsinError(
            f"{topic} holds no outcome, so it cannot tell when the workers stopped: "
            "give --cut-over-at a time"
        )
    return (newest + 1) * MILLISECOND
