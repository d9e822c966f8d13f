"""Noticing that a generation has lost state, or that partitions were added to the log."""

from collections.abc import Mapping

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from tocsin.connectors.kafka.control import Control, Damaged, check_topics
from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer
from tocsin.schemas.control import Generations, StageName
from tocsin.schemas.errors import Trouble
from tocsin.settings.kafka import KafkaSettings


async def check_generation(kafka: KafkaSettings, control: Control, number: int) -> dict[str, int]:
    """Refuse a generation that cannot serve. Returns every topic's partition count."""
    if (cause := control.damage.get(number)) is not None:
        raise Damaged(cause)
    counts = await check_topics(kafka, control.generations.with_active(number))
    asker = new_consumer(kafka, isolation_level="read_uncommitted")
    async with connected(new_admin(kafka), kafka) as admin, connected(asker, kafka):
        await check_changelogs(admin, asker, Topics(kafka.prefix, number), counts)
    return counts


async def check_changelogs(
    admin: AIOKafkaAdminClient, asker: AIOKafkaConsumer, topics: Topics, counts: Mapping[str, int]
) -> None:
    """Raise `Damaged` if a changelog is empty although its stage's group has committed offsets."""
    stages: tuple[StageName, ...] = ("router", "recipient")
    for stage in stages:
        topic = topics.changelog(stage)
        tps = [TopicPartition(topic, number) for number in range(counts[topic])]
        if all((await asker.end_offsets(tps)).values()):
            continue
        # Read the group's offsets before the changelog's ends. A partition has an offset only after
        # its first commit, so its changelog cannot then be empty by chance.
        applied = await applied_offsets(admin, topics, stage)
        for tp, end in (await asker.end_offsets(tps)).items():
            if not end and applied.get(tp.partition):
                raise emptied(topic)


async def applied_offsets(
    admin: AIOKafkaAdminClient, topics: Topics, stage: StageName
) -> dict[int, int]:
    """The committed offset for each partition of the stage's main input."""
    topic = topics.events if stage == "router" else topics.inbox
    found = await admin.list_consumer_group_offsets(topics.group(stage))
    return {
        p.partition: at.offset for p, at in found.items() if p.topic == topic and at.offset >= 0
    }


def emptied(changelog: str) -> Damaged:
    return Damaged(f"the topic {changelog} has lost its records, as if it had been created again")


def growth_trouble(
    prefix: str, generations: Generations, counts: Mapping[str, int]
) -> Trouble | None:
    names, served = Topics(prefix), generations.event_partitions
    for topic in (names.events, names.presence):
        if counts.get(topic, 0) > served:
            message = (
                f"{topic} has {counts[topic]} partitions, and the workers read {served}, "
                "so the workspaces that have moved are not served"
            )
            return Trouble(
                "partitions", message, "run tocsin rebuild, which sends what they missed"
            )
    return None
