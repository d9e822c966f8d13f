"""What the old generation leaves unfinished at a cut-over."""

from collections.abc import Iterator
from itertools import groupby

from aiokafka import AIOKafkaProducer, TopicPartition
from msgspec import Raw

from tocsin.connectors.kafka import transactions
from tocsin.connectors.kafka.reading import changelog_rows
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.kafka.transactions import Writes, unkeyed
from tocsin.operations.event_log import EVENTS, EventLog
from tocsin.operations.reading_switches import last_progress
from tocsin.operations.scratch import Scratch
from tocsin.processors.recipient.carrying import is_left_over
from tocsin.schemas.control import Generation, Generations
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.facts import Carried
from tocsin.schemas.inbox import FORMAT, Routed, pack
from tocsin.settings.kafka import KafkaSettings
from tocsin.tables.store import bounds, decode_key
from tocsin.tables.tenant import Tenant

_DELIVERIES = bounds(Tenant.deliveries.name)
_ITEMS_A_WRITE = 5000


class Leftovers:
    def __init__(
        self, kafka: KafkaSettings, scratch: Scratch, old: Generations, log: EventLog
    ) -> None:
        self.carried = self.dropped = 0
        self._kafka, self._log = kafka, log
        self._topics = Topics(kafka.prefix, old.active)
        self._deliveries = scratch.new_store()
        self._offsets = [0] * old.partitions

    async def follow(self) -> None:
        """Read on in the old changelogs. Done before the cut-over, it leaves only a tail."""
        topic, (first, last) = self._topics.changelog("recipient"), _DELIVERIES
        for partition, start in enumerate(self._offsets):
            end = self._offsets[partition] = await self._log.end_of(topic, partition)
            if start < end:
                async for rows in changelog_rows(self._kafka, topic, partition, end, start):
                    self._deliveries.write([row for row in rows if first <= row[0] < last])

    async def carry(self, producer: AIOKafkaProducer, new: Generation, instant: int) -> None:
        """Append the deliveries to the new inbox, in the transaction that makes it active."""
        inbox = Topics(self._kafka.prefix, new.number).inbox
        waiting: list[list[Routed]] = [[] for _ in range(new.partitions)]

        async def send() -> None:
            writes = Writes()
            for partition, items in enumerate(waiting):
                writes.add(inbox, partition, unkeyed(pack(items, FORMAT)))
                items.clear()
            await transactions.send(producer, writes)

        for user_id, item in self._items(instant):
            if not self._log.switches:
                self.dropped += 1  # a worker of release 0.1.0 could not read it
                continue
            waiting[new.partition_of(item.workspace, user_id)].append(item)
            self.carried += 1
            if not self.carried % _ITEMS_A_WRITE:
                await send()
        await send()

    async def count_unapplied(self, instant: int) -> int:
        """The events from before the cut-over that the old routers never reached."""
        events = 0
        for partition in range(self._log.served):
            place = TopicPartition(self._topics.changelog("router"), partition)
            progress = await last_progress(self._kafka, place)
            start = {EVENTS: progress.offsets.get(EVENTS, 0) if progress else 0}
            end = {EVENTS: (await self._log.ends(partition))[EVENTS]}
            async for stretch in self._log.read(partition, start=start, end=end, before=instant):
                events += len(stretch.entries)
        return events

    def _items(self, instant: int) -> Iterator[tuple[str, Routed]]:
        """A person's oldest first, since the later of two supersedes the earlier."""
        rows = ((decode_key(key), value) for key, value in self._deliveries.range(*_DELIVERIES))
        for (workspace, user_id), own in groupby(rows, lambda row: tuple(map(str, row[0][1:3]))):
            for _, value in sorted(own):
                try:
                    delivery = Tenant.deliveries.decode(value)
                except TocsinError:
                    self.dropped += 1  # damaged state is a reason to rebuild, and no obstacle
                    continue
                if is_left_over(delivery, instant):
                    fact = Carried(user_id, Raw(value))
                    yield user_id, Routed(workspace, 0, delivery.notice.origin, fact)
