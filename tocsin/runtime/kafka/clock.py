"""Measuring this machine's clock against the brokers', by the append time of a record."""

import asyncio

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from tocsin.schemas.time import MILLISECOND, SECOND, machine_clock
from tocsin.schemas.versions import versioned

MAX_SKEW = SECOND
_ANSWER_SECONDS = 3


async def skews(producer: AIOKafkaProducer, topic: str) -> dict[int, int]:
    """Return how far this machine's clock is ahead of each leader of the topic that answers.

    A difference within the round trip counts as zero. Each leader is sent a record that holds an
    empty list.
    """

    async def ask(partition: int) -> int | None:
        before = machine_clock()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                written = await producer.send_and_wait(topic, versioned([]), partition=partition)
        except (KafkaError, OSError):
            return None
        if not written.timestamp_type:  # it is our own time
            return None
        at: int = written.timestamp * MILLISECOND
        return max(before - at, 0) + min(machine_clock() - at, 0)

    leader_of = producer.client.cluster.leader_for_partition
    tps = {leader_of(TopicPartition(topic, n)): n for n in await producer.partitions_for(topic)}
    found = await asyncio.gather(*map(ask, tps.values()))
    return {leader: skew for leader, skew in zip(tps, found, strict=True) if skew is not None}


def agreed_skew(by_broker: dict[int, int]) -> int:
    """Return the smallest skew if all brokers show one above `MAX_SKEW` in one direction, or 0.

    All must agree, so that one broker's wrong clock does not become every worker's.
    """
    lowest, highest = min(by_broker.values()), max(by_broker.values())
    return lowest if lowest > MAX_SKEW else highest if highest < -MAX_SKEW else 0
