"""The recipient stage with its sinks.

A send command passes through its partition's `Dispatcher`, and then through a lane.
"""

import asyncio

from tocsin.connectors.kafka.events import event_writes
from tocsin.connectors.providers import Providers
from tocsin.processors.recipient import Recipient
from tocsin.runtime.kafka import transactions
from tocsin.runtime.partition import Host, Partition
from tocsin.runtime.replica import Replica
from tocsin.runtime.stage import Stage
from tocsin.runtime.waiting import keep_going
from tocsin.schemas.push import MAIL_SERVICE
from tocsin.streams.context import Context
from tocsin.streams.recipient_partition import RecipientPartition
from tocsin.streams.sinks.attempts import Alerts, Sender
from tocsin.streams.sinks.barrier import Watermarks
from tocsin.streams.sinks.dispatcher import Dispatcher
from tocsin.streams.sinks.inbox_writer import InboxWriter
from tocsin.streams.sinks.lanes import Lane, Service
from tocsin.streams.ticker import Ticker

# Lanes are limited because app IDs and hosts come from registrations. While this many are busy, a
# route's further services share one lane.
MAX_LANES = 64


class Sinks:
    def __init__(self, context: Context, providers: Providers) -> None:
        spec = context.stage_spec("recipient", [context.topics.inbox, context.topics.deliveries])
        self.stage = Stage(context, spec, self._new_partition)
        self.writer = InboxWriter(context)
        self.stopped = False
        self._context = context
        self._providers = providers
        self._ticker = Ticker(context, self.stage.partitions, self.writer)
        self._watermarks = Watermarks(context)
        self._lanes: dict[Service, Lane] = {}
        self._alerts = Alerts()
        self.stage.on_lease = self.writer.on_written = self._pump
        self.stage.before_rebalance = self.flush

    @property
    def requests(self) -> set[asyncio.Task[None]]:
        return {request for lane in self._lanes.values() for request in lane.requests}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watermarks.run())
            tasks.create_task(self.writer.run())
            tasks.create_task(self._ticker.run())
            tasks.create_task(self._ticker.pace_slices(self._is_behind))
            tasks.create_task(self._ticker.pass_on_leases())
            tasks.create_task(keep_going(self._disable_dead_tokens))

    async def flush(self) -> None:
        """Finish the requests under way, and append their results. Sending must have stopped."""
        if requests := self.requests:
            await asyncio.wait(requests)
        await self.writer.flush()

    def on_applied(self, partition: RecipientPartition) -> None:
        self._ticker.notice(partition)

    def new_dispatcher(self, partition: Partition, recipient: Recipient) -> Dispatcher:
        return Dispatcher(self._context, partition, recipient, self._watermarks, self._lane_for)

    async def _disable_dead_tokens(self) -> None:
        rows, context = await self._providers.next_dead_tokens(), self._context
        topic = context.topics.events
        await transactions.send(
            context.producer, event_writes(topic, context.partition_counts[topic], rows)
        )

    def _new_partition(self, host: Host, replica: Replica) -> RecipientPartition:
        return RecipientPartition(host, replica, self._context, self)

    def _lane_for(self, service: Service) -> Lane:
        if lane := self._lanes.get(service):
            return lane
        if len(self._lanes) >= MAX_LANES and service != MAIL_SERVICE:
            idle = next((name for name, lane in self._lanes.items() if lane.is_idle), None)
            if idle is None:
                service = service[:1]
            else:
                del self._lanes[idle]
        if service not in self._lanes:
            settings, is_one_service = self._context.settings, len(service) > 1
            sender = Sender(
                self._providers,
                self._alerts,
                shadow=settings.worker.shadow,
                is_one_service=is_one_service,
            )
            turns = self._context.turns
            self._lanes[service] = Lane(
                service, settings, sender, self.writer, turns, self._may_send, self._refill
            )
        return self._lanes[service]

    def _refill(self) -> None:
        for partition in self.stage.partitions.values():
            if partition.running:
                partition.dispatcher.on_room()

    def _is_behind(self) -> bool:
        return any(lane.is_behind for lane in self._lanes.values())

    def _may_send(self) -> bool:
        return self.stage.has_lease and not self.stopped

    def _pump(self) -> None:
        for lane in self._lanes.values():
            lane.pump_soon()
