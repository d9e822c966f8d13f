"""Reading the actual configuration of brokers and topics."""

from collections.abc import Iterable, Mapping

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tocsin.schemas.time import HOUR, MILLISECOND

# How long a compacted topic keeps tombstones and commit markers. A restore must finish within this
# time.
TOMBSTONE_LIFETIME = HOUR

Config = Mapping[str, str]


async def read_configs(
    admin: AIOKafkaAdminClient, kind: ConfigResourceType, names: Iterable[str]
) -> dict[str, Config]:
    """Return each resource's configuration by name, except those that this user may not see."""
    responses = await admin.describe_configs([ConfigResource(kind, name) for name in names])
    return {
        name: {entry[0]: entry[1] for entry in entries}
        for response in responses
        for error, _, _, name, entries in response.resources
        if not error
    }


async def tombstone_lifetime(admin: AIOKafkaAdminClient, topic: str) -> int:
    """Return the topic's `delete.retention.ms`, or zero if the broker does not show it."""
    config = (await read_configs(admin, ConfigResourceType.TOPIC, [topic])).get(topic, {})
    return int(config.get("delete.retention.ms") or 0) * MILLISECOND
