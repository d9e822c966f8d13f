"""On three brokers that keep Kafka's default of one replica."""

import asyncio

import pytest
from aiokafka.admin.config_resource import ConfigResourceType

from tests.chaos.cluster import three_brokers
from tocsin.connectors.kafka.topics import TopicSpec, create_missing
from tocsin.operations.doctor.topics import check_topics
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.configs import read_configs
from tocsin.schemas.control import Generation, Generations
from tocsin.settings import settings_from

pytestmark = pytest.mark.slow


async def create(kafka, name):
    """The topic's replicas and its min.insync.replicas, and the faults that doctor finds in it."""
    topic = f"{kafka.prefix}.{name}"
    async with connected(new_admin(kafka), kafka) as admin, asyncio.timeout(60):
        await create_missing(admin, kafka, [TopicSpec(topic, 1, {})])
        while True:  # another broker may learn of the topic a moment later
            configs = await read_configs(admin, ConfigResourceType.TOPIC, [topic])
            found = (await admin.describe_topics([topic]))[0]["partitions"]
            findings = await check_topics(admin, kafka, Generations(1, 1, (Generation(1, 1, 0),)))
            if configs and found and all(f"{topic} is missing" != f.message for f in findings):
                break
    faults = [f.message for f in findings if f.level == "fault" and "replication" in f.message]
    return len(found[0]["replicas"]), configs[topic]["min.insync.replicas"], faults


def test_topics_get_three_replicas_and_fewer_are_a_fault(kafka_service):  # skips without Kafka
    with three_brokers({"default.replication.factor": 1, "min.insync.replicas": 1}) as cluster:
        kafka = settings_from({"kafka.brokers": cluster.brokers}).kafka
        assert asyncio.run(create(kafka, "events")) == (3, "2", [])

        single = kafka.model_copy(update={"replication": 1})
        replicas, in_sync, [fault] = asyncio.run(create(single, "outcomes"))
        assert (replicas, in_sync) == (1, "1")
        assert fault.startswith("tocsin.outcomes: replication is 1, though there are 3 brokers")

        cluster.servers[3].stop()
        assert asyncio.run(create(kafka, "changes"))[:2] == (3, "2")
