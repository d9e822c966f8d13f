"""Making the broker compact within seconds, and seeing how far it has come."""

from contextlib import aclosing

from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tocsin.runtime.kafka.clients import MAX_RECORD_BYTES, connected, new_admin
from tocsin.runtime.kafka.reader import new_reader, read_until

BROKER_PROPERTIES = {"log.cleaner.backoff.ms": 1000}
_PROGRESS_KEY = b'["progress"]'


async def hasten(kafka, names, segment_seconds, tombstone_seconds):
    """A load must not outlast `tombstone_seconds`, or it could miss a deletion."""
    config = {
        "cleanup.policy": "compact",
        "segment.ms": str(round(segment_seconds * 1000)),
        "min.cleanable.dirty.ratio": "0.01",
        "delete.retention.ms": str(round(tombstone_seconds * 1000)),
        "max.message.bytes": str(MAX_RECORD_BYTES),
    }
    async with connected(new_admin(kafka), kafka) as admin:
        await admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, name, config) for name in names]
        )


async def frontiers(kafka, topics):
    """By changelog partition, the offset of the oldest progress row that is left.

    Every commit writes that row anew, so only compaction moves this.
    """
    found = {}
    async with connected(new_reader(kafka), kafka) as reader:
        for stage in ("router", "recipient"):
            for number in range(kafka.partitions):
                tp = TopicPartition(topics.changelog(stage), number)
                found[tp] = await _oldest_progress(reader, tp)
    return found


async def _oldest_progress(reader, tp):
    reader.assign([tp])
    end = (await reader.end_offsets([tp]))[tp]
    async with aclosing(read_until(reader, tp, end)) as fetches:
        async for records in fetches:
            for record in records:
                if record.key == _PROGRESS_KEY:
                    return record.offset
    return 0
