"""A stage: a Faust app with one agent and one table, and the partitions that its group assigns."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterable, Callable
from time import monotonic
from typing import Generic, TypeVar

from aiokafka import TopicPartition

from tocsin.schemas.control import StageName
from tocsin.schemas.time import SECOND
from tocsin.streams.context import (
    ASK_SECONDS,
    Context,
    describe,
    is_cancelling,
    keep_going,
    wait_for,
)
from tocsin.streams.faust_overrides import App, AsFetched, Fetch, Table
from tocsin.streams.partition import Partition

logger = logging.getLogger(__name__)

_OFFSET_INTERVAL_SECONDS = 0.1
_LONGEST_LEASE_SECONDS = 3.0
_LONGEST_RETRY_SECONDS = 5.0

_P = TypeVar("_P", bound=Partition)


class Stage(Generic[_P]):
    def __init__(
        self,
        context: Context,
        name: StageName,
        inputs: list[str],
        new_partition: Callable[[int, Callable[[], None]], _P],
    ) -> None:
        self.name = name
        self.partitions: dict[int, _P] = {}
        # By partition: since when it has been failing, and why.
        self.faults: dict[int, tuple[float, str]] = {}
        self.joined = False
        self.on_lease: Callable[[], None] = lambda: None
        self._context = context
        self._new_partition = new_partition
        self._owning: dict[int, asyncio.Task[None]] = {}
        self._ending: set[asyncio.Task[None]] = set()
        self._group_generation = -1
        self._lease_seconds = min(
            _LONGEST_LEASE_SECONDS, context.settings.worker.session_timeout / SECOND / 2
        )
        self._lease_ends = 0.0
        self._published: dict[TopicPartition, int] = {}
        self._poke = asyncio.Event()

        self.app = App(context.topics.group(name), context.settings, self)
        changelog = self.app.topic(context.topics.changelog(name), acks=False)
        table = self.app.Table(name, changelog_topic=changelog)
        assert isinstance(table, Table)
        self.table = table
        source = self.app.topic(*inputs, schema=AsFetched(), acks=False)

        async def agent(fetches: AsyncIterable[Fetch]) -> None:
            async for fetch in fetches:
                self._hand_over(fetch)

        self.app.agent(source, name=name)(agent)

    @property
    def has_lease(self) -> bool:
        """Whether the group has lately confirmed that these partitions are nobody else's."""
        return self.joined and monotonic() < self._lease_ends

    def wanted(self) -> dict[TopicPartition, int]:
        return {
            place: offset
            for partition in self.partitions.values()
            for place, offset in partition.wanted().items()
        }

    def revoked(self) -> None:
        self.joined = False

    def assigned(self, partitions: set[int], group_generation: int) -> None:
        # After a missed generation, somebody else may have owned a partition in between.
        kept = partitions if group_generation == self._group_generation + 1 else set()
        for number in self._owning.keys() - kept:
            self._release(number)
        for number in sorted(partitions - self._owning.keys()):
            self._owning[number] = asyncio.create_task(self._own(number, set(self._ending)))
        self._group_generation, self.joined = group_generation, True
        self._lease_ends, self._published = 0.0, {}
        self._poke.set()
        logger.info("%s owns partitions %s", self.name, sorted(partitions))

    async def publish_offsets(self) -> None:
        await keep_going(self._publish_once)

    async def release_all(self) -> None:
        self.joined = False
        for number in list(self._owning):
            self._release(number)
        await asyncio.gather(*self._ending, return_exceptions=True)

    def _hand_over(self, fetch: Fetch) -> None:
        for batch in fetch.batches:
            if partition := self.partitions.get(batch.place.partition):
                partition.offer(batch)
        fetch.taken.set()

    def _release(self, number: int) -> None:
        task = self._owning.pop(number)
        task.cancel()
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)
        self.faults.pop(number, None)
        self.table.data.partitions.pop(number, None)
        if partition := self.partitions.pop(number, None):
            partition.running = False

    async def _own(self, number: int, predecessors: set[asyncio.Task[None]]) -> None:
        if predecessors:
            await asyncio.wait(predecessors)
        pause = 0.1
        while True:
            partition = self.partitions[number] = self._new_partition(number, self.app.want_more)
            self.table.data.partitions[number] = partition.state
            started = monotonic()
            try:
                await partition.run()
            except asyncio.CancelledError:
                if is_cancelling():
                    raise
                self._failed(number, "its Kafka client was closed")
            except Exception as error:
                self._failed(number, describe(error))
            pause = 0.5 if monotonic() - started > 30 else min(2 * pause, _LONGEST_RETRY_SECONDS)
            await asyncio.sleep(pause)
            # A stale owner must hear of the rebalance before it can fence its successor.
            while self._published and not self.has_lease:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            del partition
            gc.unfreeze()

    def _failed(self, number: int, cause: str) -> None:
        since, known = self.faults.get(number, (monotonic(), None))
        self.faults[number] = since, cause
        if cause != known:
            logger.warning("%s partition %d will be loaded again: %s", self.name, number, cause)

    async def _publish_once(self) -> None:
        """The state has the true offsets. These show lag, and committing them renews the lease."""
        await wait_for(self._poke, _OFFSET_INTERVAL_SECONDS)
        offsets = self._published | {
            place: offset
            for partition in self.partitions.values()
            for place, offset in partition.done.items()
        }
        started, generation = monotonic(), self._group_generation
        is_fresh = started < self._lease_ends - self._lease_seconds * 2 / 3
        if not self.joined or (is_fresh and (offsets == self._published or self.name != "router")):
            return
        if not offsets:
            return
        async with asyncio.timeout(ASK_SECONDS):
            await self.app.commit_offsets(offsets)
        if generation == self._group_generation:
            self._published, self._lease_ends = offsets, started + self._lease_seconds
            self.on_lease()
