"""The recipient stage with its sinks. A committed command passes the barrier, then a lane."""

import asyncio
from collections.abc import Callable

from tocsin.connectors.providers import Providers
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.inbox import Command
from tocsin.schemas.push import MAIL_SERVICE
from tocsin.streams.context import Context
from tocsin.streams.recipient_partition import RecipientPartition
from tocsin.streams.replica import Replica
from tocsin.streams.sinks.attempts import Alerts, Sender
from tocsin.streams.sinks.barrier import ReadBarrier
from tocsin.streams.sinks.inbox_writer import InboxWriter
from tocsin.streams.sinks.lanes import Lane
from tocsin.streams.sinks.ticker import Ticker
from tocsin.streams.stage import Stage

# App IDs and hosts come from registrations. With this many busy, a route's others share one.
MAX_LANES = 64


class Sinks:
    def __init__(self, context: Context, providers: Providers) -> None:
        self.stage = Stage(context, "recipient", [context.topics.inbox], self._new_partition)
        self.writer = InboxWriter(context)
        self.stopped = False
        self._context = context
        self._providers = providers
        self._ticker = Ticker(context, self.stage.partitions, self.writer)
        self._barrier = ReadBarrier(context, self._enqueue)
        self._lanes: dict[tuple[str | None, ...], Lane] = {}
        self._alerts = Alerts()
        self.stage.on_lease = self.writer.on_written = self._pump
        self.stage.before_rebalance = self.flush

    @property
    def requests(self) -> set[asyncio.Task[None]]:
        return {request for lane in self._lanes.values() for request in lane.requests}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._barrier.run())
            tasks.create_task(self.writer.run())
            tasks.create_task(self._ticker.run())
            tasks.create_task(self._ticker.pace_slices())
            tasks.create_task(self._ticker.pass_on_leases())

    async def flush(self) -> None:
        """Finish the requests under way, and append their results. Sending must have stopped."""
        if requests := self.requests:
            await asyncio.wait(requests)
        await self.writer.flush()

    def on_applied(self, partition: RecipientPartition) -> None:
        self._ticker.notice(partition)
        self._barrier.release(partition)

    def on_committed(self, partition: RecipientPartition, commands: list[Command]) -> None:
        self._barrier.add(partition, commands)

    def _new_partition(self, replica: Replica, want_more: Callable[[], None]) -> RecipientPartition:
        return RecipientPartition(self._context, replica, want_more, self)

    def _enqueue(self, partition: RecipientPartition, commands: list[Command]) -> None:
        if not partition.running:
            return
        try:
            for command in commands:
                service = partition.recipient.service_of(command)
                (self._lanes.get(service) or self._open_lane(service)).add((partition, command))
        except TocsinError as error:
            # The state cannot be read. Whoever opens it next issues the commands again.
            partition.fail(error)
        self._pump()

    def _open_lane(self, service: tuple[str | None, ...]) -> Lane:
        is_mail = service == MAIL_SERVICE
        if len(self._lanes) >= MAX_LANES and not is_mail:
            idle = next((name for name, lane in self._lanes.items() if lane.is_idle), None)
            if idle is None:
                service = service[:1]
            else:
                del self._lanes[idle]
        if service not in self._lanes:
            settings, is_one_service = self._context.settings, len(service) > 1
            sender = Sender(
                self._providers, self._alerts, shadow=settings.worker.shadow, marks=is_one_service
            )
            self._lanes[service] = Lane(
                settings, sender, self.writer, self._may_send, is_mail=is_mail
            )
        return self._lanes[service]

    def _may_send(self) -> bool:
        return self.stage.has_lease and not self.stopped

    def _pump(self) -> None:
        for lane in self._lanes.values():
            lane.pump_soon()
