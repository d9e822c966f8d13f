"""From the `deliveries` topic to the lanes, for the partitions whose inbox this worker owns.

A command goes on only once the partition's state has reached an end offset of the inbox that was
asked for after the command was fetched. So whatever was committed before it is seen by its check.
"""

import asyncio
from collections.abc import Callable

from aiokafka import AIOKafkaConsumer, TopicPartition

from tocsin.connectors.kafka.clients import connected, new_consumer
from tocsin.connectors.providers import Providers
from tocsin.schemas.inbox import Command, unpack_commands
from tocsin.streams.context import ASK_SECONDS, Context, keep_going, wait_for
from tocsin.streams.inbox_writer import InboxWriter
from tocsin.streams.lanes import Lane
from tocsin.streams.recipient_partition import RecipientPartition
from tocsin.streams.stage import Stage
from tocsin.streams.ticker import Ticker


class Sinks:
    """The recipient stage with all that surrounds it."""

    def __init__(self, context: Context, providers: Providers) -> None:
        self.stage = Stage(context, "recipient", [context.topics.inbox], self._new_partition)
        self.writer = InboxWriter(context)
        self.stopped = False
        self._context = context
        self._providers = providers
        self._ticker = Ticker(context, self.stage.partitions, self.writer)
        self._lanes: dict[str, Lane] = {}
        self._consumer: AIOKafkaConsumer
        self._asker: AIOKafkaConsumer
        self._connected = asyncio.Event()
        self._readers: dict[TopicPartition, RecipientPartition] = {}
        self._fetched: list[tuple[RecipientPartition, list[Command]]] = []
        self._any_fetched = asyncio.Event()
        self.stage.on_lease = self.writer.on_written = self._pump

    @property
    def requests(self) -> set[asyncio.Task[None]]:
        return {request for lane in self._lanes.values() for request in lane.requests}

    async def run(self) -> None:
        context, topic = self._context, self._context.topics.deliveries
        kafka = context.settings.kafka
        async with (
            connected(new_consumer(kafka, fetch_max_wait_ms=100), kafka) as self._consumer,
            # Another connection, because a question would wait behind the consumer's long poll.
            connected(new_consumer(kafka), kafka) as self._asker,
            asyncio.TaskGroup() as tasks,
        ):
            places = [TopicPartition(topic, n) for n in range(context.partition_counts[topic])]
            self._consumer.assign(places)
            self._consumer.pause(*places)
            self._connected.set()
            tasks.create_task(keep_going(self._fetch))
            tasks.create_task(keep_going(self._ask_for_ends))
            tasks.create_task(self.writer.run())
            tasks.create_task(self._ticker.run())
            tasks.create_task(self._ticker.pace_slices())

    async def adopt(self, partition: RecipientPartition) -> None:
        await self._connected.wait()
        place = TopicPartition(self._context.topics.deliveries, partition.number)
        # Former owners are fenced, so all that follows is this owner's.
        ends = await self._context.end_offsets([place, partition.inbox])
        partition.inherited_end = ends[partition.inbox]
        self._readers[place] = partition
        self._consumer.seek(place, ends[place])
        self._consumer.resume(place)

    def progressed(self, partition: RecipientPartition) -> None:
        self._ticker.notice(partition)
        self._release_confirmed(partition)

    def _new_partition(self, number: int, want_more: Callable[[], None]) -> RecipientPartition:
        return RecipientPartition(self._context, number, want_more, self)

    async def _fetch(self) -> None:
        fetched = await self._consumer.getmany(timeout_ms=1000)
        for place, partition in list(self._readers.items()):
            if self.stage.partitions.get(place.partition) is not partition:
                del self._readers[place]
                self._consumer.pause(place)
            elif records := fetched.get(place):
                commands = [each for record in records for each in unpack_commands(record.value)]
                self._fetched.append((partition, commands))
                self._any_fetched.set()

    async def _ask_for_ends(self) -> None:
        if not self._fetched:
            await wait_for(self._any_fetched, None)
        asked = self._fetched[:]
        if not asked:
            return
        # The end of what is committed: a transaction that is still open has revoked nothing yet.
        async with asyncio.timeout(ASK_SECONDS):
            ends = await self._asker.end_offsets(list({partition.inbox for partition, _ in asked}))
        del self._fetched[: len(asked)]
        for partition, commands in asked:
            end = max(ends[partition.inbox], partition.inherited_end)
            partition.unconfirmed.append((end, commands))
            self._release_confirmed(partition)

    def _release_confirmed(self, partition: RecipientPartition) -> None:
        waiting = partition.unconfirmed
        while waiting and waiting[0][0] <= partition.applied[partition.inbox]:
            for command in waiting.popleft()[1]:
                self._lane(command.route).add((partition, command))
            self._pump()

    def _lane(self, route: str) -> Lane:
        lane = self._lanes.get(route)
        if lane is None:
            settings = self._context.settings
            lane = self._lanes[route] = Lane(settings, self._providers, self.writer, self._may_send)
        return lane

    def _may_send(self) -> bool:
        return self.stage.has_lease and not self.stopped

    def _pump(self) -> None:
        for lane in self._lanes.values():
            lane.pump_soon()
