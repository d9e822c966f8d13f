"""The items that an owner appends to its own inbox: ticks, leases, and a `Resume` for a slice."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from aiokafka import TopicPartition

from tocsin.runtime.waiting import KAFKA_FAULTS, until_beat, wait_for
from tocsin.schemas.inbox import Resume, Tick
from tocsin.schemas.time import NEVER, SECOND, wall_clock
from tocsin.streams.context import Context
from tocsin.streams.recipient_partition import RecipientPartition
from tocsin.streams.sinks.inbox_writer import InboxWriter

_ROUTER_POLL_SECONDS = 0.05
_REST_SECONDS = 0.05
_LEASE_POLL_SECONDS = 0.5
# The longest wait for a `Resume` to be applied, so that a lagging partition does not delay the
# others' slices.
_SLICE_PATIENCE_SECONDS = 0.25
_SENDING_POLL_SECONDS = 0.01


class Ticker:
    def __init__(
        self, context: Context, partitions: Mapping[int, RecipientPartition], writer: InboxWriter
    ) -> None:
        self._context = context
        self._partitions = partitions
        self._writer = writer
        self._wakes_at = NEVER
        self._wake = asyncio.Event()
        self._slice_wanted = asyncio.Event()
        self._resumed: RecipientPartition | None = None

    def notice(self, partition: RecipientPartition) -> None:
        """Call this when the partition has applied something."""
        is_awaited = self._resumed is partition
        if not partition.resuming and (
            is_awaited or (self._resumed is None and partition.recipient.needs_resume)
        ):
            self._slice_wanted.set()
        if _next_tick(partition) < self._wakes_at:
            self._wake.set()

    async def pace_slices(self, is_sending_behind: Callable[[], bool]) -> None:
        """Start one slice at a time for the whole worker, and none while the lanes are behind.

        This keeps a broadcast's deliveries from piling up, so they are sent while their rows are
        still cached.
        """
        while True:
            ready = [p for p in self._running() if p.recipient.needs_resume and not p.resuming]
            if not ready:
                self._resumed = None
                await wait_for(self._slice_wanted, 1.0)
            for partition in ready:
                while is_sending_behind():  # noqa: ASYNC110
                    await asyncio.sleep(_SENDING_POLL_SECONDS)
                self._resumed, partition.resuming = partition, True
                self._slice_wanted.clear()
                self._writer.append(partition.number, Resume(), urgent=True)
                await wait_for(self._slice_wanted, _SLICE_PATIENCE_SECONDS)
                # Keep waiting while the slice is being worked on. On a slow machine, concurrent
                # slices would each block their partition for longer.
                while partition.resuming and partition.is_doing_bulk and partition.has_work:
                    await wait_for(self._slice_wanted, _SLICE_PATIENCE_SECONDS)

    async def run(self) -> None:
        while True:
            now = wall_clock()
            self._wakes_at = min(map(_next_tick, self._running()), default=NEVER)
            at = min(now, self._context.horizon - 1)
            if self._wakes_at > at or self._context.draining:
                ahead = (self._wakes_at - now) / SECOND
                await wait_for(self._wake, min(ahead, 1.0) if ahead > 0 else _REST_SECONDS)
                continue
            await self._let_router_catch_up()
            for partition in self._running():
                if _next_tick(partition) <= at:
                    partition.ticked_to = at
                    self._writer.append(partition.number, Tick(at), urgent=True)
            await asyncio.sleep(_REST_SECONDS)

    async def pass_on_leases(self) -> None:
        """Turn the gateway nodes' heartbeats into leases, and append those to the inbox in ticks.

        A dead node's lease simply runs out.
        """
        context, ttl = self._context, self._context.settings.notify.presence_ttl
        while True:
            now, heartbeats = wall_clock(), context.control.gateways
            leases = {node: heard + ttl for node, heard in heartbeats.items() if now < heard + ttl}
            for partition in self._running():
                held = partition.state.progress.leases
                is_behind = any(end - held.get(n, 0) > ttl // 4 for n, end in leases.items())
                # A rebuild assumes that every node is alive, and so leaves leases that end too
                # late.
                is_ahead = any(end > now + 2 * ttl for end in held.values())
                if (is_behind or is_ahead) and not context.draining:
                    self._writer.append(partition.number, Tick(0, leases), urgent=True)
            await until_beat(_LEASE_POLL_SECONDS)

    def _running(self) -> list[RecipientPartition]:
        return [partition for partition in self._partitions.values() if partition.running]

    async def _let_router_catch_up(self) -> None:
        """Wait, for up to `worker.tick_grace`, until the router has passed on its current input.

        Otherwise a timer could overtake an event that is already queued, such as a read.
        """
        context, topics = self._context, self._context.topics
        tps = [
            TopicPartition(topic, number)
            for topic in (topics.events, topics.presence)
            for number in range(context.partition_counts[topic])
        ]
        with suppress(TimeoutError):
            async with asyncio.timeout(context.settings.worker.tick_grace / SECOND):
                ends = None
                while True:
                    with suppress(*KAFKA_FAULTS):
                        ends = ends or await context.end_offsets(tps)
                        done = await context.admin.list_consumer_group_offsets(
                            topics.group("router")
                        )
                        if all(p in done and done[p].offset >= e for p, e in ends.items() if e):
                            return
                    await asyncio.sleep(_ROUTER_POLL_SECONDS)


def _next_tick(partition: RecipientPartition) -> int:
    if partition.ticked_to > partition.state.progress.clock:
        return NEVER  # a tick has been appended, but not yet applied
    due = partition.recipient.next_due()
    return NEVER if due is None else due
