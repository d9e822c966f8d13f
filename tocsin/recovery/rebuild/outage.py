"""Where the workers stopped, so that a rebuild sends what they missed and nothing before it."""

import asyncio
from collections.abc import Callable, Container
from contextlib import aclosing, suppress

from aiokafka import ConsumerRecord, TopicPartition

from tocsin.connectors.kafka.control import Control
from tocsin.connectors.kafka.damage import applied_offsets
from tocsin.connectors.kafka.topics import Topics, topic_counts
from tocsin.recovery.activity import unserved_partitions
from tocsin.recovery.event_log import EVENTS, EventLog
from tocsin.recovery.parser_switches import last_progress
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.schemas.control import REPORT_LIFETIME, Outage, StageName
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.inbox import Routed, unpack_inbox
from tocsin.schemas.time import MILLISECOND, NEVER, SECOND, wall_clock
from tocsin.settings.kafka import KafkaSettings
from tocsin.tables.state import Progress

_POLL_SECONDS = 0.2
# Transaction markers take offsets too, so the newest record is not at the very end.
_TAIL_OFFSETS = 64


async def await_reports(control: Control, is_clear: Callable[[], bool], patience: int) -> bool:
    """Follow the workers' reports until `is_clear` is true. Return False if `patience` runs out."""
    with suppress(TimeoutError):
        async with asyncio.timeout(patience / SECOND):
            while not is_clear():
                await asyncio.sleep(_POLL_SECONDS)
                await control.refresh()
            return True
    return False


async def stopped_partitions(control: Control) -> set[tuple[str, int]]:
    """The partitions that no worker serves.

    It waits for fresh reports, so that neither a dead worker's last report nor a rebalance misleads
    it.
    """
    began = wall_clock()

    def unserved() -> set[tuple[str, int]]:
        return unserved_partitions(control.generations, control.workers())

    await await_reports(
        control, lambda: all(each.time > began for each in control.workers()), REPORT_LIFETIME
    )
    await await_reports(control, lambda: not control.workers() or not unserved(), REPORT_LIFETIME)
    return unserved()


class Traces:
    """What the outcomes and a generation's state show of the workers' last work."""

    def __init__(self, kafka: KafkaSettings, log: EventLog, generation: int) -> None:
        self._kafka, self._log, self._topics = kafka, log, Topics(kafka.prefix, generation)

    async def moment_of_stopping(self) -> int | None:
        """When the workers stopped.

        That is just after the newest outcome, or at the oldest unapplied event if that is earlier.
        """
        after_outcomes, _ = await self._last_write(self._topics.outcomes)
        return min(filter(None, [after_outcomes, await self.oldest_unapplied()]), default=None)

    async def own_moment_of_stopping(self) -> int | None:
        """Like `moment_of_stopping`, but using only topics that workers wrote for this log.

        A topic that was copied here, or written for another copy of the log, has misleading times
        and offsets. They would make old events look missed.
        """
        topics = self._topics
        after_outcomes, is_own = await self._last_write(topics.outcomes)
        worked_until, unapplied = after_outcomes if is_own else 0, None
        stages: tuple[StageName, ...] = ("router", "recipient")
        if any([(await self._last_write(topics.changelog(stage)))[1] for stage in stages]):
            unapplied = await self.oldest_unapplied()
            # Not every event has an outcome, so the state may have changed long after the last one.
            changes = [each.as_of + 1 for each in (await self._progress("recipient")).values()]
            worked_until = max(worked_until, *(at for at in changes if at > 1), 0)
        return min(filter(None, [worked_until, unapplied]), default=None)

    async def outage(self, stopped: set[tuple[str, int]], created_at: int) -> Outage:
        routed, received = await self._applied("router"), await self._applied("recipient")
        progress, found = await self._progress("recipient"), Outage({}, {})
        for stage, number in sorted(stopped):
            if stage == "router":
                found.routers[number] = routed.get(number, 0)
                continue
            own = progress.get(number, Progress())
            oldest = await self._oldest_routed(number, received.get(number, 0))
            worked_until = max(own.as_of, own.clock) or created_at
            found.recipients[number] = min(worked_until + 1, oldest or NEVER)
        return found

    async def oldest_unapplied(self, but_for: Container[tuple[str, int]] = ()) -> int | None:
        instants, log = [], self._log
        for number, offset in (await self._applied("router")).items():
            if ("router", number) in but_for:
                continue
            end = {EVENTS: (await log.ends(number))[EVENTS]}
            async with aclosing(log.entries(number, start={EVENTS: offset}, end=end)) as later:
                instants += [entry.at] if (entry := await anext(later, None)) else []
        for number, offset in (await self._applied("recipient")).items():
            if ("recipient", number) not in but_for:
                instants.append(await self._oldest_routed(number, offset) or 0)
        return min(filter(None, instants), default=None)

    async def _applied(self, stage: StageName) -> dict[int, int]:
        """The input offset that the stage has reached in each partition.

        The state's offsets are preferred. The group's offsets lag behind, but survive a loss of the
        state.
        """
        async with connected(new_admin(self._kafka), self._kafka) as admin:
            published = await applied_offsets(admin, self._topics, stage)
        name, stored = EVENTS if stage == "router" else "inbox", await self._progress(stage)
        return published | {number: each.offsets.get(name, 0) for number, each in stored.items()}

    async def _progress(self, stage: StageName) -> dict[int, Progress]:
        found = {}
        for tp in await self._tps(self._topics.changelog(stage)):
            with suppress(TocsinError):  # damaged state must not prevent a rebuild
                if progress := await last_progress(self._kafka, tp):
                    found[tp.partition] = progress
        return found

    async def _oldest_routed(self, partition: int, start: int) -> int | None:
        tp, oldest = TopicPartition(self._topics.inbox, partition), None
        if tp not in await self._tps(tp.topic):
            return None
        async with connected(new_reader(self._kafka), self._kafka) as reader:
            reader.assign([tp])
            end = await self._log.end_of(*tp)
            reader.seek(tp, min(start, end))
            async for records in read_until(reader, tp, end, _TAIL_OFFSETS):
                items = (item for record in records for item in unpack_inbox(record.value or b""))
                # Count only each event's first fact, which leaves out what recipients forward to
                # each other.
                times = (item.at for item in items if isinstance(item, Routed) and item.first)
                oldest = min(filter(None, [oldest, *times]), default=None)
                await asyncio.sleep(0)
        return oldest

    async def _last_write(self, topic: str) -> tuple[int, bool]:
        """The instant after the topic's newest record, or zero, and whether it is about this log.

        Tocsin writes in transactions, whose markers leave gaps in the offsets. A topic without gaps
        is therefore a copy. A topic that was last written before this log began is about another
        log.
        """
        newest, has_markers = 0, False
        reader = new_reader(self._kafka, isolation_level="read_uncommitted")
        async with connected(reader, self._kafka):
            for tp in await self._tps(topic):
                end = (await reader.end_offsets([tp]))[tp]
                start = max((await reader.beginning_offsets([tp]))[tp], end - _TAIL_OFFSETS)
                reader.assign([tp])
                reader.seek(tp, start)
                tail: list[ConsumerRecord] = []
                async for records in read_until(reader, tp, end):
                    tail += records
                if tail:
                    newest = max(newest, (tail[-1].timestamp + 1) * MILLISECOND)
                    has_markers |= len(tail) < end - start
        return newest, has_markers and await self._has_log_begun(newest)

    async def _has_log_begun(self, by: int) -> bool:
        log = self._log
        if log.base is not None:  # the base has been checked to belong to this log
            return True
        for number in range(log.partitions):
            end = {EVENTS: (await log.ends(number))[EVENTS]}
            async with aclosing(log.entries(number, end=end, before=by)) as earlier:
                if await anext(earlier, None):
                    return True
        return False

    async def _tps(self, topic: str) -> list[TopicPartition]:
        count = (await topic_counts(self._kafka)).get(topic, 0)
        return [TopicPartition(topic, number) for number in range(count)]
