"""One partition of the recipient stage."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from aiokafka import ConsumerRecord, TopicPartition
from msgspec.structs import replace

from tocsin.connectors.telemetry.instruments import count_changes, count_outcomes
from tocsin.processors.recipient import Outputs, Recipient, RecipientState
from tocsin.runtime.inputs import Batch
from tocsin.runtime.kafka.transactions import Ends, Writes, unkeyed
from tocsin.runtime.partition import AT_ONCE, EVENTUALLY, SOON, Host, Partition
from tocsin.runtime.replica import Replica
from tocsin.schemas.inbox import (
    InboxItem,
    Result,
    Resume,
    Tick,
    pack,
    unpack_inbox,
)
from tocsin.schemas.partitioning import EVERY_WORKSPACE
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import MILLISECOND, MINUTE, NEVER, wall_clock
from tocsin.streams.context import Context
from tocsin.streams.public_writes import write_outputs
from tocsin.streams.sinks.dispatcher import Dispatcher

_IDS_AN_OUTPUT = 10
# These items carry a time from a worker's clock, which is capped at the broker's append time.
_TIMED = Tick, Result


class Listener(Protocol):
    def on_applied(self, partition: "RecipientPartition") -> None: ...

    def new_dispatcher(self, partition: Partition, recipient: Recipient) -> Dispatcher: ...


class RecipientPartition(Partition):
    state: RecipientState
    recipient: Recipient
    dispatcher: Dispatcher

    def __init__(self, host: Host, replica: Replica, context: Context, listener: Listener) -> None:
        super().__init__(host, replica, {"inbox": context.topics.inbox})
        self.context = context
        self.inbox = TopicPartition(context.topics.inbox, self.number)
        outcomes = context.topics.outcomes
        self._outcomes = TopicPartition(outcomes, self.number % context.partition_counts[outcomes])
        self._listener = listener
        # The time of the newest tick that was appended, and whether an appended `Resume` has yet to
        # be applied.
        self.ticked_to = 0
        self.resuming = False
        # How many people the unsealed `collected` outcomes list.
        self._listed = 0

    async def prepare(self) -> None:
        self.recipient = Recipient(self.state)
        self.dispatcher = self._listener.new_dispatcher(self, self.recipient)
        ends = await self.context.end_offsets([self.dispatcher.tp, self._outcomes])
        self._index = self.state.offset_index("outcomes")
        if self._index.has_begun:
            self._index.resume_at(ends[self._outcomes], wall_clock())
        await self.dispatcher.begin(ends[self.dispatcher.tp])

    async def accompany(self) -> None:
        self.on_applied()
        await self.dispatcher.run()

    def wanted(self) -> dict[TopicPartition, int]:
        return super().wanted() | self.dispatcher.wanted() if self.running else {}

    def offer(self, batch: Batch) -> None:
        if batch.tp == self.inbox:
            super().offer(batch)
        else:
            self.dispatcher.offer(batch)

    def apply(self, tp: TopicPartition, records: Iterable[ConsumerRecord]) -> Iterator[None]:
        step = self.recipient.step
        for record in records:
            outcomes = self.recipient.out.outcomes
            counted = len(outcomes)
            progress = self.state.progress
            appended = (record.timestamp + 1) * MILLISECOND if record.timestamp_type else NEVER
            if progress.clock > appended + MINUTE:  # state of format 1 may hold a wrong clock
                progress.clock = appended
            self.recipient.read_ahead(items := unpack_inbox(record.value or b""))
            for item in items:
                if isinstance(item, _TIMED) and item.at > appended:
                    item, self.ticked_to = replace(item, at=appended), 0
                self.is_doing_bulk = isinstance(item, Resume) or (
                    isinstance(item, Result) and item.command.bulk
                )
                yield from step(item)
                yield
                if isinstance(item, Result):
                    self.dispatcher.taken.discard(item.command)
                elif isinstance(item, Resume):
                    self.resuming = False
            self._listed += sum([len(each.user_ids or ()) for each in outcomes[counted:]])

    def count_outputs(self) -> int:
        out = self.recipient.out
        listed = self._listed // _IDS_AN_OUTPUT
        return self.state.changed + len(out.outcomes) + len(out.commands) + listed

    def on_applied(self) -> None:
        self._listener.on_applied(self)
        self.dispatcher.on_applied()

    def patience(self) -> float:
        out = self.recipient.out
        if out.commands or out.live or out.forwards:
            return AT_ONCE
        return SOON if out.outcomes or out.changes else EVENTUALLY

    def is_awaited(self) -> bool:
        out = self.recipient.out
        return super().is_awaited() and bool(out.live or not all(c.bulk for c in out.commands))

    def take_outputs(self, writes: Writes) -> Callable[[Ends], None]:
        outputs, self._listed = self.recipient.take_outputs(), 0
        writes.add(self.dispatcher.tp.topic, self.number, unkeyed(pack(outputs.commands)))
        write_outputs(self.context, writes, self.number, outputs)
        self._forward(writes, outputs)

        self._index.expire(wall_clock(), self.context.settings.kafka.retention)

        def afterwards(ends: Ends) -> None:
            if outputs.commands:
                self.dispatcher.on_committed(ends[self.dispatcher.tp])
            declared = self.context.settings.categories
            count_outcomes(outputs.outcomes, declared)
            if outputs.changes:
                count_changes(outputs.changes, declared)
            if outputs.outcomes:
                self._note_outcomes(outputs.outcomes, ends[self._outcomes])

        return afterwards

    def _note_outcomes(self, outcomes: list[Outcome], end: int) -> None:
        """Add committed outcomes to the offset index, whose rows go in the next commit.

        If that commit never happens, the next owner marks the gap in the index.
        """
        index, now = self._index, wall_clock()
        if index.has_begun:
            people = {each.user_id for each in outcomes if each.user_id is not None}
            people.update(*[each.user_ids for each in outcomes if each.user_ids])
            index.add(people, min(index.end, end - 1), end, now)
        else:
            index.resume_at(end, now)

    def _forward(self, writes: Writes, outputs: Outputs) -> None:
        items: defaultdict[int, list[InboxItem]] = defaultdict(list)
        for key, item in outputs.forwards:
            items[self.context.generation.partition_of(EVERY_WORKSPACE, key)].append(item)
        for partition, own in items.items():
            writes.add(self.inbox.topic, partition, unkeyed(pack(own)))
