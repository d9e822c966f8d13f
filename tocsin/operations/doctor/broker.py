"""The cluster: its version, its coordinators, the limits that Tocsin must fit, and its clocks."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError

from tocsin.connectors.kafka.topics import Topics
from tocsin.operations.doctor.findings import Finding, fault, ok, warning
from tocsin.runtime.kafka.clients import TRANSACTION_TIMEOUT_MS, connected, new_producer
from tocsin.runtime.kafka.clock import MAX_SKEW, skews
from tocsin.runtime.kafka.configs import Config, read_configs
from tocsin.schemas.control import Generations
from tocsin.schemas.time import MILLISECOND, SECOND, wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

_FETCH, _TXN_OFFSET_COMMIT = 1, 28
# How long to wait for a coordinator. A new cluster creates its topic only at the first request.
_COORDINATOR_SECONDS = 10
_COORDINATORS = (
    (0, "consumer groups", "offsets.topic.replication.factor"),
    (1, "transactions", "transaction.state.log.replication.factor"),
)


async def check_broker(admin: AIOKafkaAdminClient, settings: Settings) -> list[Finding]:
    brokers = [str(each["node_id"]) for each in (await admin.describe_cluster())["brokers"]]
    findings = [await _version(admin, len(brokers))]
    configs = await read_configs(admin, ConfigResourceType.BROKER, brokers)
    if not configs:
        findings.append(
            warning(
                "broker",
                "the brokers' own settings were not checked: this user may not read them",
                "allow DescribeConfigs on the cluster, if you want them checked",
            )
        )
    for config in configs.values():
        findings += _limits(config, settings, len(brokers))
    config = next(iter(configs.values()), {})
    asking = (_coordinator(admin, settings, config, len(brokers), *each) for each in _COORDINATORS)
    return list(dict.fromkeys(findings + await asyncio.gather(*asking)))


async def _version(admin: AIOKafkaAdminClient, brokers: int) -> Finding:
    """Infer the broker's release from the API versions that it supports."""
    versions = await admin.api_versions()
    # Version 3 came with Kafka 2.5, and lets a consumer group fence a transaction.
    if versions.get(_TXN_OFFSET_COMMIT, (0, 0))[1] < 3:
        return fault(
            "broker", "this broker lacks the transactions of Kafka 2.5", "use Apache Kafka 4"
        )
    release = "4 or later" if versions[_FETCH][0] >= 4 else "2.5 or later (Tocsin is tested on 4)"
    return ok("broker", f"{brokers} reachable, with the protocol of Kafka {release}")


def _limits(config: Config, settings: Settings, brokers: int) -> Iterator[Finding]:
    def number(key: str, default: int) -> int:
        return int(config.get(key) or default)

    if number("transaction.max.timeout.ms", TRANSACTION_TIMEOUT_MS) < TRANSACTION_TIMEOUT_MS:
        yield fault(
            "broker",
            "transaction.max.timeout.ms is below the time-out of Tocsin's transactions",
            f"set it to at least {TRANSACTION_TIMEOUT_MS} on every broker",
        )
    session = settings.worker.session_timeout // MILLISECOND
    least = number("group.min.session.timeout.ms", session)
    most = number("group.max.session.timeout.ms", session)
    if not least <= session <= most:
        yield fault(
            "broker",
            "the brokers do not allow this worker.session_timeout, so no worker can join",
            f"set it between {least}ms and {most}ms",
        )
    copies = number("transaction.state.log.replication.factor", 3)
    in_sync = number("transaction.state.log.min.isr", 2)
    if in_sync > copies:
        yield fault(
            "broker",
            "transaction.state.log.min.isr is above transaction.state.log.replication.factor",
            f"set it to at most {copies}",
        )
    elif brokers >= 3 and (copies < 3 or in_sync < 2):
        yield warning(
            "broker",
            "the transaction log may not outlive the loss of a broker",
            "give __transaction_state 3 replicas, and set transaction.state.log.min.isr=2",
        )


async def _coordinator(
    admin: AIOKafkaAdminClient,
    settings: Settings,
    config: Config,
    brokers: int,
    kind: int,
    subject: str,
    replication_key: str,
) -> Finding:
    topics = Topics(settings.kafka.prefix)
    key = topics.transactional_id("router", 0) if kind else topics.group("router")
    needed = int(config.get(replication_key) or 1)
    deadline = wall_clock() + (_COORDINATOR_SECONDS * SECOND if needed <= brokers else 0)
    while True:
        try:
            await admin.find_coordinator(key, kind)
        except KafkaError as error:
            if "Authorization" in type(error).__name__:
                message = f"this user may not use {subject} under the prefix {topics.prefix}"
                return fault("broker", message, "grant the ACLs in docs/runbook.md")
            if wall_clock() > deadline:
                break
            await asyncio.sleep(0.2)
        else:
            return ok("broker", f"{subject} have a coordinator")
    remedy = "bring the missing brokers back"
    if needed > brokers:
        remedy = f"{replication_key} is {needed}: add brokers, or set it to {brokers}"
    return fault("broker", f"{subject} have no coordinator", remedy)


async def check_clock(kafka: KafkaSettings, generations: Generations) -> list[Finding]:
    producer = new_producer(kafka, enable_idempotence=False, acks=1, request_timeout_ms=5000)
    found: dict[int, int] = {}
    async with connected(producer, kafka):
        with suppress(UnknownTopicOrPartitionError):  # `check_topics` reports a missing topic
            found = await skews(producer, Topics(kafka.prefix, generations.active).deliveries)
    if not found:
        return []
    leader = max(found, key=lambda each: abs(found[each]))
    if (skew := abs(found[leader])) <= MAX_SKEW:
        return [ok("clock", "within a second of the brokers'")]
    side = "ahead of" if found[leader] < 0 else "behind"
    message = f"the clock of broker {leader} is {skew / SECOND:.1f} s {side} this machine's"
    return [fault("clock", message, "run NTP on every machine: timers and cut-overs use both")]
