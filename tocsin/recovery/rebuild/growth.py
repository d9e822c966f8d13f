"""Adapting to partitions that were added to the log."""

import asyncio

from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.topics import Topics, partition_counts
from tocsin.recovery.event_log import GROWTH_HEADER
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.reader import each_record
from tocsin.schemas.control import Growth
from tocsin.schemas.errors import TocsinError
from tocsin.settings.kafka import KafkaSettings

_KNOWN_SECONDS = 30


async def match_partitions(kafka: KafkaSettings, counts: dict[str, int]) -> None:
    """Give the topics that are partitioned by workspace as many partitions as the largest has."""
    names = Topics(kafka.prefix)
    alike = {n: counts[n] for n in (names.events, names.presence, names.base) if n in counts}
    wanted = max(alike.values(), default=0)
    if not (smaller := [name for name, count in alike.items() if count < wanted]):
        return
    async with connected(new_admin(kafka), kafka) as admin:
        try:
            await admin.create_partitions(dict.fromkeys(smaller, NewPartitions(wanted)))
        except KafkaError as error:
            raise TocsinError(
                f"cannot add partitions to {' and '.join(smaller)} ({type(error).__name__}): "
                f"raise them to {wanted} yourself, and run this again"
            ) from None
        async with asyncio.timeout(_KNOWN_SECONDS):
            while any(counts[name] < wanted for name in smaller):
                await asyncio.sleep(0.05)
                counts.update(await partition_counts(admin, kafka.prefix))


async def growth_in_log(kafka: KafkaSettings, end: int) -> Growth | None:
    """Find the last growth in the log itself, for when the record of generations is lost.

    This reads all of partition 0.
    """
    tp, found = TopicPartition(Topics(kafka.prefix).events, 0), None
    async for record in each_record(kafka, tp, end=end):
        if record.headers:
            value = dict(record.headers).get(GROWTH_HEADER) or b""
            smallest, _, until = value[:40].partition(b" ")
            if smallest.isdigit() and until.isdigit() and int(smallest):
                found = Growth(int(smallest), int(until))
    return found
