"""Reading the log as the router sees it: `events`, merged with what `presence` still retains."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from msgspec.structs import replace

from tocsin.connectors.kafka.base import read_manifest, read_part
from tocsin.connectors.kafka.control import NotSetUp, open_control
from tocsin.connectors.kafka.landmarks import holds
from tocsin.connectors.kafka.topics import Topics, partition_counts
from tocsin.recovery.log_entries import Entry, unpack
from tocsin.recovery.merging import Input, merge, time_of
from tocsin.recovery.parser_switches import stored_switches
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.runtime.state.store import StoredRow
from tocsin.schemas.base import Base, BasePart
from tocsin.schemas.control import FROM_THE_START, Generations, Growth, ParserSwitch, StageName
from tocsin.schemas.envelope import Event, parse_event
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.records import parse_placed
from tocsin.schemas.time import MILLISECOND, NEVER, format_instant
from tocsin.settings.kafka import KafkaSettings

# A cut-over to more partitions appends an empty batch with this header. Its value is the two
# numbers of a `Growth`.
GROWTH_HEADER = "tocsin-growth"
EVENTS, PRESENCE = "events", "presence"
_GLANCE_BYTES = 64 * 1024
_FOR_A_COPY = "If the topics are copies, stop the workers and run tocsin rebuild"
_FOR_AN_OLD_COPY = "A copy cannot use a base of release 0.2.0, so trim the original once more"

# An offset for each input (`EVENTS`, `PRESENCE`), as in a router's progress row.
Offsets = Mapping[str, int]


class LogStartLost(TocsinError):
    pass


class ForeignBase(TocsinError):
    pass


class Stretch(NamedTuple):
    """The events of some consecutive records, and the offsets that follow those records."""

    entries: list[Entry]
    offsets: dict[str, int]


class EventLog:
    def __init__(
        self,
        kafka: KafkaSettings,
        partitions: int,
        asker: AIOKafkaConsumer,
        has_presence: bool,
        switches: dict[int, ParserSwitch] | None,
        base: Base | None,
        generations: Generations | None,
    ) -> None:
        self.partitions = partitions
        self.base = base
        self._restore = generations.restore if generations else None
        self._growth = generations.growth if generations else None
        # The number of partitions that the active generation reads.
        self.served = min(generations.event_partitions if generations else partitions, partitions)
        self.served_since = self._growth.until if self._growth else 0
        if switches is not None:
            switches = dict.fromkeys(range(self.served, partitions), FROM_THE_START) | switches
        # If the parser switches are lost, the latest parser version applies to the whole log.
        self.are_switches_lost = switches is None
        self.switches = (
            dict.fromkeys(range(partitions), FROM_THE_START) if switches is None else switches
        )
        self._kafka = kafka
        self._asker = asker
        names = Topics(kafka.prefix)
        self._topics = {EVENTS: names.events} | ({PRESENCE: names.presence} if has_presence else {})

    @property
    def base(self) -> Base | None:
        """The base, with an empty part for each partition that was added after the trim."""
        if (base := self._base) is None or len(base.parts) >= self.partitions:
            return base
        added = (BasePart(0, 0, 0, {EVENTS: 0}) for _ in range(len(base.parts), self.partitions))
        return replace(base, parts=(*base.parts, *added))

    @base.setter
    def base(self, base: Base | None) -> None:
        self._base, self._is_base_checked = base, False

    @property
    def growth(self) -> Growth | None:
        """How the log has grown, while a workspace's events may lie in several partitions."""
        known = self._growth if self._growth and self._growth.until > self.history_begins else None
        if self.served < self.partitions:
            return Growth(known.smallest if known else self.served, NEVER)
        return known

    @growth.setter
    def growth(self, growth: Growth | None) -> None:
        self._growth = growth

    @property
    def earliest_switch(self) -> ParserSwitch | None:
        """The earliest parser switch. It is used for all partitions if events change partition."""
        switches = self.switches.values()
        return min(switches, key=lambda switch: [each.at for each in switch.chain()], default=None)

    def partitions_of(self, workspace: str) -> range:
        """The partitions that may hold the workspace's events, or its rows of the base."""
        own = workspace_partition(workspace, self.partitions)
        return range(self.partitions) if self.growth else range(own, own + 1)

    def is_stranded(self, entry: Entry, workspace: str) -> bool:
        """Whether the active generation missed the event because partitions were added.

        That happens when the new partition count moves a workspace to another partition.
        """
        return (
            self.served < self.partitions
            and entry.at >= self.served_since
            and entry.partition != workspace_partition(workspace, self.served)
        )

    @property
    def history_begins(self) -> int:
        """The instant up to which the log was trimmed, or zero if it never was."""
        return 0 if self._base is None else self._base.before

    def parse(self, entry: Entry, partition: int) -> Event:
        """Parse the event.

        Raises `InvalidEvent` where the router would refuse it before applying it.
        """
        if entry.refusal is not None:
            raise InvalidEvent("event", entry.refusal)
        if (growth := self.growth) is not None and entry.at < growth.until:
            event = parse_event(entry.raw, entry.parser_version)
            counts = range(growth.smallest, self.partitions + 1)
            if any(workspace_partition(event.workspace, n) == partition for n in counts):
                return event
        return parse_placed(entry.raw, partition, self.partitions, entry.parser_version)

    async def starts(self, partition: int) -> dict[str, int]:
        """The oldest offset that each input still has."""
        tps = self._tps(partition)
        found = await self._asker.beginning_offsets(list(tps.values()))
        return {name: found[tp] for name, tp in tps.items()}

    async def ends(self, partition: int) -> dict[str, int]:
        """The high watermark of each input. Reading up to it waits for open transactions."""
        tps = self._tps(partition)
        found = await self._asker.end_offsets(list(tps.values()))
        return {name: found[tp] for name, tp in tps.items()}

    async def end_of(self, topic: str, partition: int) -> int:
        """The high watermark of a partition of any topic."""
        tp = TopicPartition(topic, partition)
        end: int = (await self._asker.end_offsets([tp]))[tp]
        return end

    async def offset_at(self, partition: int, instant: int) -> int:
        """The offset of the first record of `events` at or after the instant, or else the end."""
        tp, end = self._tps(partition)[EVENTS], (await self.ends(partition))[EVENTS]
        found = (await self._asker.offsets_for_times({tp: max(0, instant) // MILLISECOND}))[tp]
        return end if found is None else min(end, found.offset)

    def require_restored(self) -> None:
        if self._restore is not None and not self._restore.finished:
            command = "restore" if self._restore.backup else "rebuild --from postgres"
            raise TocsinError(f"the events topic is only partly restored: run tocsin {command}")

    def require_served(self) -> None:
        if self.served < self.partitions:
            raise TocsinError(
                f"partitions were added to {self._topics[EVENTS]}: run tocsin rebuild"
            )

    async def require_whole(self) -> None:
        """Refuse a log that has a gap after its base or, if there is no base, at its start."""
        await self._require_own_base()
        for number in range(self.partitions):
            await self.require_start(
                number, self.base.parts[number].offsets[EVENTS] if self.base else 0
            )

    async def read_base(self, partition: int) -> AsyncIterator[tuple[StageName, list[StoredRow]]]:
        """The rows of the base for that partition of the log. There must be a base."""
        assert self.base is not None
        await self._require_own_base()
        async for each in read_part(self._kafka, self.base, partition):
            yield each

    async def _require_own_base(self) -> None:
        """Refuse a base that was made from another copy of the log.

        A copy has different offsets, so continuing at the base's offsets would skip events.
        """
        if (base := self.base) is None or self._is_base_checked:
            return
        topic = self._topics[EVENTS]
        if len(base.parts) != self.partitions:
            raise TocsinError(
                f"{topic} has {self.partitions} partitions, and its base was made "
                f"of {len(base.parts)}: give it as many"
            )
        for number, part in enumerate(base.parts):
            # Offset zero skips nothing: the partition was added or refilled after the trim.
            if offset := part.offsets[EVENTS]:
                if (await self.starts(number))[EVENTS] > offset:
                    await self.require_start(number, offset)
                if part.anchor is not None:
                    is_own = await holds(self._kafka, number, part.anchor)
                else:
                    is_own = await self._first_since(number, base.before) == offset
                if not is_own:
                    remedy = _FOR_A_COPY if base.id else _FOR_AN_OLD_COPY
                    raise ForeignBase(
                        f"the base does not belong to this {topic}: offset {offset} of partition "
                        f"{number} is not where the events from {format_instant(base.before)} on "
                        f"begin. {remedy}. If the log is lost, delete {topic} and run tocsin "
                        "rebuild --from postgres"
                    )
        self._is_base_checked = True

    async def _first_since(self, partition: int, instant: int) -> int | None:
        """The offset at which a trim to that instant stops. Every trim leaves a record there."""
        tp, end = self._tps(partition)[EVENTS], (await self.ends(partition))[EVENTS]
        reader = new_reader(self._kafka, max_partition_fetch_bytes=_GLANCE_BYTES)
        async with connected(reader, self._kafka):
            reader.assign([tp])
            reader.seek(tp, await self.offset_at(partition, instant))
            # Read on, because that offset may hold a transaction marker, an aborted record or a
            # restored one.
            async for records in read_until(reader, tp, end):
                for record in records:
                    if time_of(record) >= instant:
                        return int(record.offset)
        return None

    async def require_start(self, partition: int, needed: int) -> None:
        """Refuse a partition that starts after the offset `needed`, or ends before it."""
        name = f"partition {partition} of {self._topics[EVENTS]}"
        if (first := (await self.starts(partition))[EVENTS]) > needed:
            raise LogStartLost(
                f"{name} starts at offset {first}, and state derived without what lay from "
                f"{needed} on would be wrong. If a trim has just run, try again. Otherwise events "
                "or their base were deleted: both need retention.ms=-1 and retention.bytes=-1"
            )
        if (end := (await self.ends(partition))[EVENTS]) < needed:
            raise TocsinError(
                f"{name} ends at offset {end}, though it has been read up to {needed}: if it was "
                "lost, run tocsin rebuild --from postgres"
            )

    async def entries(
        self,
        partition: int,
        *,
        start: Offsets | None = None,
        end: Offsets | None = None,
        before: int | None = None,
        keep: Callable[[bytes], object] | None = None,
    ) -> AsyncGenerator[Entry, None]:
        """Like `read`, but yield one event at a time."""
        stretches = self.read(partition, start=start, end=end, before=before, keep=keep)
        async with aclosing(stretches):
            async for stretch in stretches:
                for entry in stretch.entries:
                    yield entry

    async def read(
        self,
        partition: int,
        *,
        start: Offsets | None = None,
        end: Offsets | None = None,
        before: int | None = None,
        keep: Callable[[bytes], object] | None = None,
    ) -> AsyncGenerator[Stretch, None]:
        """Yield committed events by append time, by default from the oldest to the current end.

        Each input stops at its first record at or after the instant `before`. The filter `keep` is
        called with a record's bytes, and then with the bytes of each of its events.
        """
        ends = None if end is None else {partition: end}
        stretches = self.read_together({partition: start or {}}, ends, before=before, keep=keep)
        async with aclosing(stretches):
            async for entries, offsets in stretches:
                yield Stretch(entries, offsets[partition])

    async def read_together(
        self,
        starts: Mapping[int, Offsets],
        ends: Mapping[int, Offsets] | None = None,
        *,
        before: int | None = None,
        keep: Callable[[bytes], object] | None = None,
    ) -> AsyncGenerator[tuple[list[Entry], dict[int, dict[str, int]]], None]:
        """Like `read`, for several partitions. At equal times the lower partition goes first."""
        bounds = {n: (await self.starts(n), await self.ends(n)) for n in sorted(starts)}
        async with connected(new_reader(self._kafka), self._kafka) as reader:
            reader.assign([tp for number in starts for tp in self._tps(number).values()])
            inputs: dict[int, list[Input]] = {number: [] for number in bounds}
            for number, (firsts, lasts) in bounds.items():
                for name, tp in self._tps(number).items():
                    first, last = max(firsts[name], starts[number].get(name, 0)), lasts[name]
                    reader.seek(tp, min(first, last))
                    last = last if ends is None else min(last, ends[number].get(name, 0))
                    fetches = read_until(reader, tp, last)
                    inputs[number].append(Input(name, first, last, fetches, before))

            every = [each for own in inputs.values() for each in own]
            while True:
                for each in every:
                    await each.fill()
                records = merge([each for each in every if each.waiting])
                entries = [
                    entry
                    for at, name, record in records
                    for entry in unpack(record, at, self.switches, keep, ephemeral=name == PRESENCE)
                ]
                yield entries, {n: {i.name: i.offset for i in own} for n, own in inputs.items()}
                if not records:
                    return

    def entries_in(self, record: ConsumerRecord, name: str) -> list[Entry]:
        """The events in a record that the caller has fetched. `name` is `EVENTS` or `PRESENCE`."""
        return unpack(record, time_of(record), self.switches, ephemeral=name == PRESENCE)

    def _tps(self, partition: int) -> dict[str, TopicPartition]:
        return {name: TopicPartition(topic, partition) for name, topic in self._topics.items()}


@asynccontextmanager
async def open_event_log(kafka: KafkaSettings) -> AsyncIterator[EventLog]:
    """Open the log. Only the events topic must exist, and the base if the log was trimmed."""
    names = Topics(kafka.prefix)
    async with connected(new_admin(kafka), kafka) as admin:
        counts = await partition_counts(admin, kafka.prefix)
    if names.events not in counts:
        raise NotSetUp(names.events)
    generations, switches = None, None
    with suppress(NotSetUp):
        async with open_control(kafka) as control:
            generations, switches = control.generations, control.switches
    if switches is None:
        switches = await stored_switches(kafka, counts)
    async with connected(new_consumer(kafka, isolation_level="read_uncommitted"), kafka) as asker:
        partitions = counts[names.events]
        has_presence = counts.get(names.presence) == partitions
        base = await read_manifest(kafka, counts)
        yield EventLog(kafka, partitions, asker, has_presence, switches, base, generations)
