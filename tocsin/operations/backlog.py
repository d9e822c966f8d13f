"""Asking Kafka for the backlog of partitions that no worker reports on."""

from collections.abc import Collection

from aiokafka import TopicPartition

from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer
from tocsin.schemas.control import StageName
from tocsin.settings.kafka import KafkaSettings


async def backlog_of(
    kafka: KafkaSettings, generation: int, stage: StageName, partitions: Collection[int]
) -> int | None:
    """The number of input offsets that these partitions have yet to apply.

    None if a partition has state but no committed offset, so that its position is unknown.
    """
    topics = Topics(kafka.prefix, generation)
    inputs = (topics.events, topics.presence) if stage == "router" else (topics.inbox,)
    tps = [TopicPartition(topic, number) for topic in inputs for number in partitions]
    changelogs = {n: TopicPartition(topics.changelog(stage), n) for n in partitions}
    async with (
        connected(new_admin(kafka), kafka) as admin,
        connected(new_consumer(kafka, isolation_level="read_uncommitted"), kafka) as asker,
    ):
        done = await admin.list_consumer_group_offsets(topics.group(stage))
        ends = await asker.end_offsets([*tps, *changelogs.values()])
    total = 0
    for tp in tps:
        if tp in done and done[tp].offset >= 0:
            total += max(0, ends[tp] - done[tp].offset)
        elif ends[tp] and ends[changelogs[tp.partition]]:
            return None
        else:
            total += ends[tp]
    return total


async def has_mirror(kafka: KafkaSettings) -> bool:
    """Whether a mirror has ever written its cursor."""
    tp = TopicPartition(Topics(kafka.prefix).mirror, 0)
    async with connected(new_consumer(kafka), kafka) as asker:
        return bool((await asker.end_offsets([tp]))[tp])
