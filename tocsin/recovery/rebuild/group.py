"""The consumer group of a rebuild's processes.

The group only assigns the partitions of the log, and fetches nothing. Its committed offsets show
how far each partition is built, and their metadata is a `TaskReport`.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata
from msgspec import Struct

from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka.clients import connected, new_consumer
from tocsin.schemas.time import MILLISECOND
from tocsin.settings import Settings

_GROUP = "rebuild"
_HEARTBEAT_MS = 300
_POLL_SECONDS = 0.5


class TaskReport(Struct, frozen=True):
    # The changelogs reflect every event that the log had at this instant, or every event before the
    # cut-over if that is earlier.
    caught_up_at: int = 0
    # The instant of the cut-over up to which the changelogs are complete.
    complete_for: int | None = None


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: AIOKafkaConsumer, topic: str) -> None:
        self.keeping: asyncio.Task[None]
        self._consumer, self._topic = consumer, topic
        self._partitions: set[int] = set()
        self._is_settled = False
        self._unsent: dict[TopicPartition, tuple[int, str]] = {}
        self._has_news = asyncio.Event()

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """Keep building during a rebalance, because most partitions come back.

        That is safe, because a partition's new owner fences this process.
        """
        self._is_settled = False

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._partitions, self._is_settled = {tp.partition for tp in assigned}, True

    def holds(self, partition: int) -> bool:
        return partition in self._partitions

    async def settled(self) -> set[int]:
        """This member's partitions, once no rebalance is under way."""
        while not self._is_settled:
            await self.rest(0.05)
        return set(self._partitions)

    async def rest(self, seconds: float) -> None:
        """Sleep, but raise any error that ends the membership, such as a denied group."""
        if (await asyncio.wait([self.keeping], timeout=seconds))[0]:
            self.keeping.result()

    def report(self, partition: int, offset: int, report: TaskReport) -> None:
        """Queue a report of committed work. If it gets lost, the builder's next pass repeats it."""
        tp = TopicPartition(self._topic, partition)
        self._unsent[tp] = offset, msgspec.json.encode(report).decode()
        self._has_news.set()

    async def keep(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._has_news.wait()
            self._has_news.clear()
            await self._consumer.getmany()  # or aiokafka leaves the group as idle
            unsent, self._unsent = self._unsent, {}
            if unsent:
                with suppress(KafkaError):
                    # The owner of a task's first partition reports for all its partitions, even
                    # those assigned to other members.
                    offsets = {p: OffsetAndMetadata(*each) for p, each in unsent.items()}
                    await self._consumer.commit_any(offsets)


@asynccontextmanager
async def join_group(settings: Settings, topics: Topics) -> AsyncIterator[Membership]:
    consumer = new_consumer(
        settings.kafka,
        group_id=topics.group(_GROUP),
        # aiokafka keeps the last assignment on the assignor's class, so each consumer needs a
        # subclass.
        partition_assignment_strategy=[type("Sticky", (StickyPartitionAssignor,), {})],
        session_timeout_ms=settings.worker.session_timeout // MILLISECOND,
        heartbeat_interval_ms=_HEARTBEAT_MS,
    )
    membership = Membership(consumer, topics.events)
    async with connected(consumer, settings.kafka):
        consumer.subscribe([topics.events], listener=membership)
        membership.keeping = asyncio.create_task(membership.keep())
        try:
            yield membership
        finally:
            membership.keeping.cancel()


async def read_reports(
    admin: AIOKafkaAdminClient, topics: Topics
) -> dict[int, tuple[int, TaskReport]]:
    """For each partition of the log: the offset up to which it is built, and its report."""
    found = await admin.list_consumer_group_offsets(topics.group(_GROUP))
    return {
        tp.partition: (each.offset, msgspec.json.decode(each.metadata, type=TaskReport))
        for tp, each in found.items()
        if each.metadata
    }
