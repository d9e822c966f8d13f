"""Which guarantee a topic weakens if its configuration differs from Tocsin's own."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

from aiokafka.admin.config_resource import ConfigResourceType

from tocsin.connectors.kafka.topics import (
    TopicSpec,
    base_topic,
    generation_topics,
    partition_counts,
    shared_topics,
)
from tocsin.operations.doctor.findings import Finding, fault, listed, warning
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.configs import Config, read_configs
from tocsin.settings.kafka import KafkaSettings

_UNCLEAN = "unclean.leader.election.enable"
_ERASURE = "the erasure deadline is weakened"
_KEPT_FOR_EVER = ("events", "base")
_NAMING_NOBODY = ("control", "mirror")

# For each setting: the harm of a lower value, and the harm of a higher one.
_FAULTS: dict[str, tuple[str | None, str | None]] = {
    "max.message.bytes": ("a large record would stop its partition", None),
    "delete.retention.ms": ("a state that is loaded slowly could bring deleted rows back", None),
}
_FAULTS_OF_ANY_OTHER = {
    "cleanup.policy": "records that Tocsin needs would be deleted, or kept for ever",
    "message.timestamp.type": "timers would follow the producers' clocks",
    _UNCLEAN: "a failover can drop committed records",
}
_LOST = "a reader that falls behind loses records sooner"
_WARNINGS: dict[str, tuple[str | None, str | None]] = {
    "retention.ms": (_LOST, f"{_ERASURE}, since records stay that long"),
    "retention.bytes": (_LOST, None),
    "segment.ms": (
        None,
        f"{_ERASURE}, since deleted records stay on disk until their segment closes",
    ),
    "max.compaction.lag.ms": (None, f"{_ERASURE}, since replaced rows may stay that long"),
    "delete.retention.ms": (None, f"{_ERASURE}, since tombstones keep their IDs that long"),
    "segment.bytes": (None, "starts take longer, since more is read that is not yet compacted"),
}


async def check_existing(kafka: KafkaSettings) -> list[Finding]:
    """Check the configuration of the topics that already exist and that this user may see."""
    specs = [*shared_topics(kafka, 1), base_topic(kafka, 1), *generation_topics(kafka, 1, 1, 1)]
    async with connected(new_admin(kafka), kafka) as admin:
        names = (await partition_counts(admin, kafka.prefix)).keys() & {s.name for s in specs}
        configs = await read_configs(admin, ConfigResourceType.TOPIC, names)
    return list(check_configs(kafka, specs, configs))


def check_configs(
    kafka: KafkaSettings, specs: Sequence[TopicSpec], configs: Mapping[str, Config]
) -> Iterator[Finding]:
    """Compare the topics' configurations with their specs.

    Equal warnings are merged, because a managed cluster usually overrides a setting on every topic.
    """
    weakened: dict[tuple[str, str, str, str], list[str]] = {}
    for spec in (each for each in specs if each.name in configs):
        shown, chosen = configs[spec.name], spec.chosen_config(kafka)
        for key, needed in (spec.config | {_UNCLEAN: "false"}).items():
            value = shown.get(key) or chosen.get(key)
            if value is None and key in spec.config:
                harm = "the cluster does not show it, so what rests on it is not assured"
                weakened.setdefault((key, "its default", needed, harm), []).append(spec.name)
            if value is None or value == needed:
                continue
            name = spec.name.rpartition(".")[2]
            if breach := _breach(name, key, value, needed):
                message = f"{spec.name} has {key}={value}, not {needed}: {breach}"
                yield fault("topics", message, alter(spec.name, key, needed))
            elif weakness := _weakness(name, key, value, needed):
                weakened.setdefault((key, value, needed, weakness), []).append(spec.name)
    for (key, value, needed, harm), names in weakened.items():
        subject = f"{listed(names, 3)} {'has' if len(names) == 1 else 'have'}"
        command = alter(names[0] if len(names) == 1 else "TOPIC", key, needed)
        message = f"{subject} {key}={value}, not {needed}: {harm}"
        yield warning("topics", message, f"if that is not meant, and the cluster allows: {command}")


def alter(topic: str, key: str, value: str) -> str:
    return (
        f"kafka-configs.sh --bootstrap-server BROKER --alter --topic {topic} "
        f"--add-config {key}={value}"
    )


def _breach(name: str, key: str, value: str, needed: str) -> str | None:
    if name in _KEPT_FOR_EVER and key.startswith("retention."):
        return "a rebuild needs every event"
    if key in _FAULTS:
        return _FAULTS[key][_is_higher(value, needed)]
    return _FAULTS_OF_ANY_OTHER.get(key)


def _weakness(name: str, key: str, value: str, needed: str) -> str | None:
    if name in _NAMING_NOBODY and key != "segment.bytes":
        return None
    return _WARNINGS[key][_is_higher(value, needed)] if key in _WARNINGS else None


def _is_higher(value: str, needed: str) -> bool:
    first, second = (inf if each == "-1" else int(each) for each in (value, needed))
    return first > second
