"""A `Session` runs a worker's stages for one generation: it starts, watches and drains them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from aiokafka import TopicPartition

from tocsin.connectors.kafka.control import open_control
from tocsin.connectors.kafka.damage import check_generation
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.providers import Providers
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer, new_producer
from tocsin.runtime.partition import Host, Phase
from tocsin.runtime.replica import Replica
from tocsin.runtime.stage import Stage
from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state.rocks import StoreFault
from tocsin.runtime.state_dir import StateDir
from tocsin.runtime.waiting import KAFKA_FAULTS, keep_going
from tocsin.schemas.control import PartitionReport, StageName, StandbyReport
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import SECOND, clock_correction
from tocsin.settings import Settings
from tocsin.streams.context import Context
from tocsin.streams.eraser import Eraser
from tocsin.streams.recipient_stage import Sinks
from tocsin.streams.reports import report_partition, report_standby
from tocsin.streams.router_partition import EventLocation, RouterPartition
from tocsin.streams.topic_watch import TopicWatch
from tocsin.streams.traffic import Traffic

logger = logging.getLogger(__name__)

_STOP_SECONDS = 5
_DRAIN_POLL_SECONDS = 0.02
_TEND_SECONDS, _SHORTEST_TEND_SECONDS = 10, 0.5


class StageCrashed(TocsinError):
    """Faust has failed in such a way that only a new process can safely go on."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"a stage {cause}: start the worker again")


@asynccontextmanager
async def open_context(
    worker: str,
    settings: Settings,
    state_dir: StateDir,
    cache: Cache,
    generation: int | None = None,
) -> AsyncIterator[Context]:
    """Connect the Kafka clients for a generation, by default the active one."""
    kafka = settings.kafka
    async with AsyncExitStack() as stack:
        control = await stack.enter_async_context(open_control(kafka))
        topics = Topics(kafka.prefix, generation or control.generations.active)
        counts = await check_generation(kafka, control, topics.generation)
        served = control.generations.with_active(topics.generation).event_partitions
        counts |= dict.fromkeys((topics.events, topics.presence), served)
        clients = producer, offsets, committed_offsets, admin = (
            new_producer(kafka, enable_idempotence=False, acks="all", request_timeout_ms=10_000),
            new_consumer(kafka, isolation_level="read_uncommitted", request_timeout_ms=10_000),
            new_consumer(kafka, request_timeout_ms=10_000),
            new_admin(kafka),
        )
        for client in clients:
            await stack.enter_async_context(connected(client, kafka))
        context = Context(
            worker=worker,
            kafka=kafka,
            state_dir=state_dir,
            producer=producer,
            offsets=offsets,
            committed_offsets=committed_offsets,
            admin=admin,
            settings=settings,
            topics=topics,
            partition_counts=counts,
            control=control,
            cache=cache,
        )
        await context.set_clock()
        if clock_correction():
            await control.refresh()
        yield context


class Session:
    def __init__(
        self, context: Context, names: Collection[StageName], providers: Providers
    ) -> None:
        self.context = context
        self.stages: list[Stage[Any]] = []
        self.sinks: Sinks | None = None
        self.ends: dict[TopicPartition, int] = {}
        # Set if a Faust app would not stop, and so may still hold partitions in its group.
        self.has_leftovers = False
        self.traffic = Traffic()
        self._quarantined: dict[EventLocation, str] = {}
        self._routers: dict[int, RouterPartition] = {}
        if "router" in names:
            spec = context.stage_spec("router", [context.topics.events, context.topics.presence])
            self.stages.append(Stage(context, spec, self._new_router))
            self._routers = self.stages[0].partitions
        if "recipient" in names:
            self.sinks = Sinks(context, providers)
            self.stages.append(self.sinks.stage)
        self.topic_watch = TopicWatch(context, self.stages)
        self.eraser = Eraser(context, self._routers)

    async def run(self, leave: asyncio.Event) -> None:
        """Serve until `leave` is set, then drain."""
        loop = asyncio.get_running_loop()
        crashed: asyncio.Future[None] = loop.create_future()

        def on_crash(reason: BaseException) -> None:
            if not isinstance(reason, KAFKA_FAULTS):
                logger.error("a stage failed", exc_info=reason)
                reason = StageCrashed(f"failed with {type(reason).__name__}")
            if not crashed.done():
                crashed.set_exception(reason)

        work = [
            self._tend_disk(),
            keep_going(self._mind_the_clock),
            keep_going(self.topic_watch.look),
            keep_going(self.eraser.look),
        ]
        work += [chore for stage in self.stages for chore in stage.chores()]
        tasks = [asyncio.create_task(each) for each in work]
        if self.sinks is not None:
            tasks.append(asyncio.create_task(self.sinks.run()))
        serving = asyncio.create_task(self._serve(leave, on_crash))
        try:
            done, _ = await asyncio.wait([serving, crashed, *tasks], return_when="FIRST_COMPLETED")
            for finished in done:
                finished.result()
        finally:
            crashed.cancel()
            for task in (serving, *tasks, *(self.sinks.requests if self.sinks else ())):
                task.cancel()
            await asyncio.gather(serving, *tasks, return_exceptions=True)
            await asyncio.gather(*(self._stop(stage) for stage in self.stages))

    @property
    def is_warm(self) -> bool:
        """Whether the copies of all assigned partitions have caught up, ready for a take-over."""
        return all(
            stage.joined and all(stage.replicas[n].has_caught_up for n in stage.share.actives)
            for stage in self.stages
        )

    def take_over(self) -> None:
        if self.context.warming:
            self.context.warming = False
            for stage in self.stages:
                stage.take_over()

    async def look_at_inputs(self) -> None:
        tps = [p for s in self.stages for each in s.partitions.values() for p in each.names]
        self.ends = await self.context.end_offsets(tps) if tps else {}

    def reports(self) -> tuple[PartitionReport, ...]:
        return tuple(
            report_partition(self.context, stage, partition, self.ends)
            for stage in self.stages
            for _, partition in sorted(stage.partitions.items())
        )

    def standbys(self) -> tuple[StandbyReport, ...]:
        return tuple(
            report_standby(stage, replica)
            for stage in self.stages
            for _, replica in sorted(stage.standbys().items())
        )

    def wake(self) -> None:
        for router in self._routers.values():
            router.note_carried_out()
        for stage in self.stages:
            stage.wake()

    def _new_router(self, host: Host, replica: Replica) -> RouterPartition:
        return RouterPartition(host, replica, self.context, self._quarantined, self.traffic)

    async def _serve(self, leave: asyncio.Event, on_crash: Callable[[BaseException], None]) -> None:
        for stage in self.stages:
            stage.app.on_crash = on_crash
        await asyncio.gather(*(stage.app.start() for stage in self.stages))
        await leave.wait()
        try:
            async with asyncio.timeout(self.context.settings.worker.drain_timeout / SECOND):
                await self._drain()
        except TimeoutError:
            logger.warning("the drain timed out: the next owner will send what was in flight again")

    async def _mind_the_clock(self) -> None:
        await asyncio.sleep(_TEND_SECONDS)
        await self.context.set_clock()

    async def _tend_disk(self) -> None:
        context = self.context
        interval = context.settings.erasure.compaction_interval
        pause = min(_TEND_SECONDS, max(_SHORTEST_TEND_SECONDS, interval / SECOND / 10))
        while True:
            await asyncio.sleep(pause)
            replicas = [replica for stage in self.stages for replica in stage.replicas.values()]
            if not context.warming and all(s.joined for s in self.stages):
                used = {replica.folder for replica in replicas}
                building = context.control.generations.building
                await context.state_dir.remove_unused(used, building, interval / SECOND)
            for replica in replicas:
                try:
                    await replica.compact_if_due(interval)
                except StoreFault as fault:
                    logger.warning("%s could not be compacted: %s", replica.name, fault)

    async def _drain(self) -> None:
        """Take no new events, finish the requests under way, and record their results."""
        self.context.draining = True
        for router in self._routers.values():
            router.close()
        self.wake()
        if self.sinks is not None:
            self.sinks.stopped = True
            await self.sinks.flush()
        # Wait until everything is committed. An abandoned transaction would block consumers until
        # the next owner starts. After a cut-over there is no next owner, so the last results must
        # become outcomes here.
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await self.look_at_inputs()
                while not self._has_settled():  # noqa: ASYNC110
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)

    def _has_settled(self) -> bool:
        running = [p for stage in self.stages for p in stage.partitions.values() if p.running]
        for partition in running:
            applied = partition.inputs.applied
            is_done = all(at >= self.ends.get(tp, 0) for tp, at in applied.items())
            if is_done or isinstance(partition, RouterPartition):
                partition.close()
        return all(p.phase is Phase.CLOSING and p.is_quiet for p in running)

    async def _stop(self, stage: Stage[Any]) -> None:
        stage.app.on_crash = lambda _: None
        await stage.release_all()
        stopping = asyncio.create_task(stage.app.stop())
        await asyncio.wait([stopping], timeout=_STOP_SECONDS)
        self.has_leftovers |= stage.app.has_consumer
        stopping.cancel()
