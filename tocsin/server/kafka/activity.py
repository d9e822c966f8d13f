"""Reading outcomes, changes and dead letters for the console, only while somebody is looking."""

import asyncio
from contextlib import aclosing, suppress
from time import monotonic

import msgspec
from aiokafka import TopicPartition

from tocsin.connectors.kafka.control import partitions_of
from tocsin.operations.records import Records, open_records, outcomes_in
from tocsin.schemas.public import UNSUBSCRIBE, Change
from tocsin.schemas.time import MILLISECOND, format_instant, wall_clock
from tocsin.server.backend import Listing
from tocsin.server.kafka.letters import Letters
from tocsin.server.tally import SPAN, Charts, Tally
from tocsin.settings import Settings

# One request reads for this long at most, and the next goes on from there.
_BUDGET_SECONDS = 2.0
# A result is reused for this long, so that several open pages share one read.
_FRESH_SECONDS = 1.0
_UNSUBSCRIBE = UNSUBSCRIBE.encode()


class Activity:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = asyncio.Lock()
        self._tally: Tally | None = None
        self._offsets: dict[TopicPartition, int] = {}
        self._read_at = 0
        self._read_up_to: int | None = None
        self._letters = Letters(settings.kafka)

    async def charts(self, span: int) -> Charts:
        charts = (await self._refresh()).charts(wall_clock(), span)
        if self._read_up_to is not None:
            charts.read_up_to = format_instant(self._read_up_to)
        return charts

    async def dead_letters(self) -> Listing:
        await self._refresh()
        return self._letters.listing()

    async def _refresh(self) -> Tally:
        async with self._lock:
            now = wall_clock()
            if self._tally is not None and now - self._read_at < _FRESH_SECONDS * 1e6:
                return self._tally
            if self._tally is None or min(self._read_at, self._read_up_to or now) < now - 2 * SPAN:
                self._tally = Tally(now - SPAN, self._settings.live.ack_timeout)
                self._offsets, self._read_up_to = {}, None
            async with open_records(self._settings) as records:
                await self._read(records, self._tally, now - SPAN)
                tp = TopicPartition(records.topics.dead_letters, 0)
                await self._letters.follow(*await records.bounds(tp))
            self._read_at = wall_clock()
            return self._tally

    async def _read(self, records: Records, tally: Tally, start: int) -> None:
        topics, behind = records.topics, []
        changes = await partitions_of(self._settings.kafka, topics.changes)
        tps = [TopicPartition(topics.outcomes, n) for n in range(records.outcome_partitions)]
        tps += [TopicPartition(topics.changes, n) for n in range(changes)]
        for tp in tps:
            if tp not in self._offsets:
                self._offsets[tp] = await records.offset_at(tp, start)
            spent = 0.0
            async with aclosing(records.read(tp, self._offsets[tp])) as stream:
                async for record in stream:
                    began, at = monotonic(), record.timestamp * MILLISECOND
                    if tp.topic == topics.outcomes:
                        tally.add(at, outcomes_in(record))
                    elif _UNSUBSCRIBE in (record.value or b""):
                        with suppress(msgspec.DecodeError):
                            tally.add_changes(at, [msgspec.json.decode(record.value, type=Change)])
                    self._offsets[tp] = record.offset + 1
                    await asyncio.sleep(0)
                    spent += monotonic() - began
                    if spent > _BUDGET_SECONDS / records.outcome_partitions:
                        behind.append(at)
                        break
        self._read_up_to = min(behind, default=None)
