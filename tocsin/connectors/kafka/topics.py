"""The topics: their names, the configuration that each needs, and creating them."""

import asyncio
import re
from dataclasses import dataclass

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidReplicationFactorError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from tocsin.runtime.kafka.clients import MAX_RECORD_BYTES, connected, new_admin
from tocsin.runtime.kafka.configs import TOMBSTONE_LIFETIME
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import DAY, HOUR, MILLISECOND
from tocsin.settings.kafka import OVERRIDE, KafkaSettings

# With three replicas, of which two must have each write, a broker can be lost without harm.
REPLICAS = 3


@dataclass(frozen=True)
class Topics:
    """The names under one prefix. Internal topics and groups belong to a generation."""

    prefix: str
    generation: int = 1

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def base(self) -> str:
        """The state that replaces the trimmed start of the log."""
        return f"{self.prefix}.base"

    @property
    def presence(self) -> str:
        return f"{self.prefix}.presence"

    @property
    def outcomes(self) -> str:
        return f"{self.prefix}.outcomes"

    @property
    def changes(self) -> str:
        return f"{self.prefix}.changes"

    @property
    def live(self) -> str:
        return f"{self.prefix}.live"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"

    @property
    def control(self) -> str:
        """Generations, and the workers' reports."""
        return f"{self.prefix}.control"

    @property
    def mirror(self) -> str:
        """The mirror's cursor for each database."""
        return f"{self.prefix}.mirror"

    @property
    def inbox(self) -> str:
        return self._internal("inbox")

    @property
    def deliveries(self) -> str:
        return self._internal("deliveries")

    def changelog(self, stage: str) -> str:
        return self._internal(f"{stage}-changelog")

    def group(self, stage: str) -> str:
        return self._internal(stage)

    def transactional_id(self, stage: str, partition: int) -> str:
        return self._internal(f"{stage}-{partition}")

    def _internal(self, name: str) -> str:
        return f"{self.prefix}.g{self.generation}.{name}"


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    # The settings that Tocsin's guarantees depend on.
    config: dict[str, str]

    def chosen_config(self, kafka: KafkaSettings, replicas: int = REPLICAS) -> dict[str, str]:
        """The configuration with `kafka.topic_config` applied.

        An entry for this topic overrides an entry for all topics.
        """
        entries = [found.groups() for text in kafka.topic_config if (found := OVERRIDE.match(text))]
        config = self.config | {"min.insync.replicas": "2" if replicas >= REPLICAS else "1"}
        for scope in None, self.name.rpartition(".")[2]:
            config |= {key: value for topic, key, value in entries if topic == scope}
        return {key: value for key, value in config.items() if value}


def _kept(name: str, partitions: int, retention: int | None) -> TopicSpec:
    config = {
        "cleanup.policy": "delete",
        "retention.ms": "-1" if retention is None else str(retention // MILLISECOND),
        "retention.bytes": "-1",
        "message.timestamp.type": "LogAppendTime",
        "max.message.bytes": str(MAX_RECORD_BYTES),
    }
    # Bound the age of a segment, because retention and trims remove only closed segments from disk.
    config["segment.ms"] = str(max(HOUR, min(retention or DAY, DAY)) // MILLISECOND)
    return TopicSpec(name, partitions, config)


def _compacted(name: str, partitions: int, segment_bytes: int) -> TopicSpec:
    config = {
        "cleanup.policy": "compact",
        "segment.bytes": str(segment_bytes),
        # These two bound how long an erased person stays in a changelog.
        "max.compaction.lag.ms": str(DAY // MILLISECOND),
        "delete.retention.ms": str(TOMBSTONE_LIFETIME // MILLISECOND),
        "max.message.bytes": str(MAX_RECORD_BYTES),
    }
    return TopicSpec(name, partitions, config)


def shared_topics(kafka: KafkaSettings, partitions: int) -> list[TopicSpec]:
    """The topics that outlive a generation. `partitions` is the count of `events`."""
    names = Topics(kafka.prefix)
    return [
        _kept(names.events, partitions, None),
        _kept(names.presence, partitions, DAY),
        _kept(names.outcomes, partitions, kafka.retention),
        _kept(names.changes, partitions, kafka.retention),
        _kept(names.live, partitions, HOUR),
        _kept(names.dead_letters, 1, 30 * DAY),
        _compacted(names.control, 1, 1 << 20),
        _compacted(names.mirror, 1, 1 << 20),
    ]


def base_topic(kafka: KafkaSettings, partitions: int) -> TopicSpec:
    """The base's topic, which the first trim creates.

    Its segments are short, so that each base starts a new file.
    """
    spec = _kept(Topics(kafka.prefix).base, partitions, None)
    return TopicSpec(spec.name, partitions, spec.config | {"segment.ms": str(HOUR // MILLISECOND)})


def generation_topics(
    kafka: KafkaSettings, generation: int, event_partitions: int, partitions: int
) -> list[TopicSpec]:
    names = Topics(kafka.prefix, generation)
    return [
        _kept(names.inbox, partitions, kafka.retention),
        _kept(names.deliveries, partitions, HOUR),
        _compacted(names.changelog("router"), event_partitions, 64 << 20),
        _compacted(names.changelog("recipient"), partitions, 64 << 20),
    ]


async def partition_counts(admin: AIOKafkaAdminClient, prefix: str) -> dict[str, int]:
    """The partition count of every topic under the prefix.

    It lists all topics, because asking for one by name could make the broker create it.
    """
    return {
        topic["topic"]: len(topic["partitions"])
        for topic in await admin.describe_topics()
        if topic["topic"].startswith(f"{prefix}.") and topic["partitions"]
    }


async def topic_counts(kafka: KafkaSettings) -> dict[str, int]:
    async with connected(new_admin(kafka), kafka) as admin:
        return await partition_counts(admin, kafka.prefix)


async def create_missing(
    admin: AIOKafkaAdminClient, kafka: KafkaSettings, specs: list[TopicSpec]
) -> list[str]:
    """Create the topics that do not exist, and return their names."""
    existing = await partition_counts(admin, kafka.prefix)
    missing = [spec for spec in specs if spec.name not in existing]
    if not missing:
        return []
    # Try fewer replicas until the controller accepts. Counting the brokers would miss those that
    # are down.
    for replicas in [kafka.replication] if kafka.replication else range(REPLICAS, 0, -1):
        wanted = [
            NewTopic(s.name, s.partitions, replicas, topic_configs=s.chosen_config(kafka, replicas))
            for s in missing
        ]
        answers = (await admin.create_topics(wanted)).topic_errors
        if all(for_code(code) is not InvalidReplicationFactorError for _, code, _ in answers):
            break
    created = []
    for name, code, message in answers:
        if not code:
            created.append(name)
        elif for_code(code) is not TopicAlreadyExistsError:
            cause = (message or for_code(code).__name__).rstrip(".")
            raise TocsinError(f"cannot create topic {name}: {cause}{_remedy(name, code)}")
    # Wait for the topics to appear, because the controller answers before the brokers know of them.
    async with asyncio.timeout(30):
        while not (await partition_counts(admin, kafka.prefix)).keys() >= {s.name for s in specs}:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return created


def _remedy(name: str, code: int) -> str:
    if for_code(code) in (PolicyViolationError, InvalidConfigurationError):
        return ". Change that setting, or leave it out, in kafka.topic_config"
    if for_code(code) is not TopicAuthorizationFailedError:
        return ""
    found = re.search(r"\.g(\d+)\.[a-z-]+$", name)
    later = f" --generation {found[1]}" if found and found[1] != "1" else ""
    return f". Allow Create, or make the topics that tocsin topics print{later} lists"
