"""Comparing the existing topics with those that Tocsin would create."""

from collections.abc import Iterator
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResourceType

from tocsin.connectors.kafka.control import Control, Damaged, check_counts
from tocsin.connectors.kafka.damage import check_generation
from tocsin.connectors.kafka.topics import (
    REPLICAS,
    Topics,
    TopicSpec,
    base_topic,
    generation_topics,
    partition_counts,
    shared_topics,
)
from tocsin.operations.doctor.findings import Finding, fault, listed, ok, warning
from tocsin.operations.doctor.topic_config import alter, check_configs
from tocsin.runtime.kafka.configs import Config, read_configs
from tocsin.schemas.control import Generations
from tocsin.schemas.errors import TocsinError
from tocsin.settings.kafka import KafkaSettings

_Partitions = list[dict[str, Any]]
_AT_RISK = "losing a broker stops Tocsin or loses events"


async def check_topics(
    admin: AIOKafkaAdminClient, kafka: KafkaSettings, generations: Generations
) -> list[Finding]:
    events = generations.event_partitions
    specs = shared_topics(kafka, events)
    specs += generation_topics(kafka, generations.active, events, generations.partitions)
    base = base_topic(kafka, events)
    wanted = {spec.name for spec in (*specs, base)}
    found: dict[str, _Partitions] = {
        topic["topic"]: topic["partitions"]
        for topic in await admin.describe_topics()
        if topic["topic"] in wanted and topic["partitions"]
    }
    specs += [base] if base.name in found else []
    configs = await read_configs(admin, ConfigResourceType.TOPIC, found)
    names = Topics(kafka.prefix, generations.active)
    findings: list[Finding] = []
    for spec in specs:
        findings += _shape(spec, len(found.get(spec.name, ())), names)
    findings += check_configs(kafka, specs, configs)
    if hidden := sorted(found.keys() - configs.keys()):
        message = f"this user may not read the configuration of {listed(hidden, 3)}"
        findings.append(warning("topics", message, "allow DescribeConfigs on the prefix"))
    if not findings:
        findings.append(ok("topics", f"all {len(specs)} have their partitions and configuration"))
    brokers = len((await admin.describe_cluster())["brokers"])
    return findings + (
        list(check_replicas(found, configs, brokers))
        or [ok("topics", "each partition can lose a broker without losing a write")]
    )


async def check_state(
    admin: AIOKafkaAdminClient, kafka: KafkaSettings, control: Control
) -> list[Finding]:
    """Report changelogs that have the right partitions, but have lost their records."""
    try:
        check_counts(kafka, control.generations, await partition_counts(admin, kafka.prefix))
    except TocsinError:
        return []  # `check_topics` reports these faults
    try:
        await check_generation(kafka, control, control.generations.active)
    except Damaged as damage:
        return [fault("topics", damage.trouble.message, damage.trouble.remedy)]
    return []


def _shape(spec: TopicSpec, partitions: int, names: Topics) -> Iterator[Finding]:
    is_internal = spec.name.startswith(names.inbox.removesuffix("inbox"))
    if not partitions:
        remedy = "run tocsin rebuild" if is_internal else "run tocsin topics create"
        yield fault("topics", f"{spec.name} is missing", remedy)
    elif partitions != spec.partitions:
        message = f"{spec.name} has {partitions} partitions, and was set up with {spec.partitions}"
        if is_internal:
            yield fault("topics", message, "run tocsin rebuild, which is also how to resize it")
        elif spec.name in (names.events, names.presence):
            remedy = "run tocsin rebuild, which sends what the workspaces that moved have missed"
            yield fault("topics", message, remedy)


def check_replicas(
    found: dict[str, _Partitions], configs: dict[str, Config], brokers: int
) -> Iterator[Finding]:
    """Check replication. Equal findings are merged, because most affect every topic at once."""
    troubles: dict[Finding, list[str]] = {}
    for name, partitions in sorted(found.items()):
        needed = configs.get(name, {}).get("min.insync.replicas")
        if trouble := _replica_trouble(partitions, int(needed) if needed else None, brokers):
            troubles.setdefault(trouble, []).append(name)
    for trouble, names in troubles.items():
        subject = "every topic" if len(names) == len(found) else listed(names, 3)
        yield Finding("topics", trouble.level, f"{subject}: {trouble.message}", trouble.remedy)


def _replica_trouble(partitions: _Partitions, needed: int | None, brokers: int) -> Finding | None:
    copies = min(len(each["replicas"]) for each in partitions)
    in_sync = min(len(each["isr"]) for each in partitions)
    bring_back = "bring the missing brokers back"
    if any(each["leader"] < 0 for each in partitions):
        return fault("topics", "a partition has no leader", bring_back)
    if needed and needed > copies:
        message = f"min.insync.replicas is {needed}, above the replication of {copies}"
        return fault("topics", message, "add replicas, or lower min.insync.replicas")
    if needed and in_sync < needed:
        return fault("topics", "too few replicas are in sync to take a write", bring_back)
    if copies < (possible := min(brokers, REPLICAS)):
        return fault(
            "topics",
            f"replication is {copies}, though there are {brokers} brokers, so {_AT_RISK}",
            f"raise it to {possible} by a reassignment, and unset kafka.replication",
        )
    if any(len(each["isr"]) < len(each["replicas"]) for each in partitions):
        return warning("topics", "a replica is out of sync", bring_back)
    if copies < REPLICAS:
        message = f"replication is {copies}, so {_AT_RISK}"
        return warning("topics", message, "in production, use three brokers and three replicas")
    if needed and not 2 <= needed < copies:
        harm = "loses events" if needed == 1 else "stops writes"
        message = f"min.insync.replicas is {needed} of {copies}, so losing a broker {harm}"
        return warning("topics", message, alter("TOPIC", "min.insync.replicas", "2"))
    return None
