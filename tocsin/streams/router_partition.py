"""One partition of the router stage."""

import logging
import traceback
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice

from aiokafka import ConsumerRecord, TopicPartition
from msgspec.structs import replace

from tocsin.connectors.kafka.control import add_switches
from tocsin.connectors.kafka.landmarks import open_landmark_writer
from tocsin.connectors.providers import installed_providers
from tocsin.connectors.telemetry.instruments import count_events, count_ignored_fields
from tocsin.processors.router import Router
from tocsin.processors.router.recorder import Recorder
from tocsin.runtime.kafka.transactions import Ends, Writes, unkeyed
from tocsin.runtime.partition import AT_ONCE, EVENTUALLY, Host, Partition, Steps
from tocsin.runtime.replica import Replica
from tocsin.schemas.control import ParserSwitch
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent, NewerFormat, TocsinError
from tocsin.schemas.inbox import InboxItem, pack
from tocsin.schemas.public import DeadLetter, check_format
from tocsin.schemas.records import each_event_in, parse_placed
from tocsin.schemas.refused import Refused
from tocsin.schemas.time import MILLISECOND, NEVER, wall_clock
from tocsin.streams.context import Context
from tocsin.streams.public_writes import write_dead_letters
from tocsin.streams.traffic import Traffic
from tocsin.tables.directory import RouterState

logger = logging.getLogger(__name__)

# Format 2 stored this among the offsets: how many events of the next record have already been
# applied.
_EVENTS_DONE = "events_done"
_ERASURES_A_COMMIT = 1000
_GROUP_EVENTS, _GROUP_BYTES = 64, 64 * 1024

# An event's topic, partition, offset, and index in its record.
EventLocation = tuple[str, int, int, int]
# A parsed event or its error, then its append time, offset, index and raw bytes, and the collector
# of its record's invalid events.
_Parsed = tuple[Event | Exception, int, int, int, bytes, Refused]


class RouterPartition(Partition):
    state: RouterState

    def __init__(
        self,
        host: Host,
        replica: Replica,
        context: Context,
        quarantined: dict[EventLocation, str],
        traffic: Traffic,
    ) -> None:
        topics = context.topics
        super().__init__(host, replica, {"presence": topics.presence, "events": topics.events})
        self.context = context
        self._quarantined = quarantined
        self._traffic = traffic
        self._items: defaultdict[int, list[InboxItem]] = defaultdict(list)
        self._letters: list[DeadLetter] = []
        self._read = self._routed = self._with_ignored = 0
        # The time of the oldest pending erasure, as of the last sealed batch.
        self.erasure: int | None = None

    async def resume_at(self, tp: TopicPartition, offset: int, first: int, end: int) -> int:
        """Skip any presence records that have expired, or were lost with their topic."""
        if self.names[tp] != "presence":
            return await super().resume_at(tp, offset, first, end)
        if end < offset <= await self.context.proven_end(tp, b"[]"):
            return offset
        return first

    async def prepare(self) -> None:
        context = self.context
        partitions = context.partition_counts[context.topics.inbox]
        self._router = Router(self.state, partitions, installed_providers())
        self._recorder = Recorder(self._router)
        self._published_switch = context.control.switches.get(self.number)
        progress = self.state.progress
        self._events_done = progress.offsets.get(_EVENTS_DONE, 0)
        offset = self.offsets()["events"]
        if progress.switch is None and not offset:
            self._recorder.begin(0)
        if progress.switch is None or progress.switch.later is None:
            # Record where this release starts to read. Either the state is new, or an earlier
            # release has read the log up to here.
            here = ParserSwitch(offset, wall_clock() if offset else 0)
            progress.switch = replace(progress.switch or here, later=here)
            if offset:
                async with open_landmark_writer(context.settings.kafka) as landmarks:
                    await landmarks.describe(self.number, progress.switch)

    def note_carried_out(self) -> None:
        """Ask for a commit if erasures have been completed, so that their rows are deleted."""
        if self.running and (self.erasure or NEVER) < self._carried_out_before():
            self.mark_dirty()

    def _carried_out_before(self) -> int:
        return self.context.control.carried_out_before(self.context.generation)

    def admissible(self, records: list[ConsumerRecord]) -> int:
        return bisect_left(records, self.context.horizon, key=lambda r: r.timestamp * MILLISECOND)

    def offsets(self) -> dict[str, int]:
        return super().offsets() | ({_EVENTS_DONE: self._events_done} if self._events_done else {})

    def apply(self, tp: TopicPartition, records: Iterable[ConsumerRecord]) -> Steps:
        """Parse and route events in groups, so that each group's rows can be read together."""
        is_events, group, size = self.names[tp] == "events", list[_Parsed](), 0
        partitions, progress = self.context.partition_counts[tp.topic], self.state.progress
        taken = []
        for record in records:
            at, refused = record.timestamp * MILLISECOND, Refused()
            if is_events and (switch := progress.switch) and switch.later and at < switch.later.at:
                # This release took over a backlog, so date the switch by the backlog's records.
                progress.switch = switch.not_after(record.offset, at)
            events = refused.to_parse(each_event_in(record.key, record.value, record.headers))
            if is_events and self._events_done:
                events = islice(events, self._events_done, None)
                self._read, self._events_done = self._read - self._events_done, 0
            for index, raw in events:
                try:
                    if record.headers or self._quarantined:
                        self._check(tp, record, index)
                    parsed: Event | Exception = parse_placed(raw, self.number, partitions)
                except Exception as error:
                    parsed = error
                group.append((parsed, at, record.offset, index, raw, refused))
                size += len(raw)
                # Route at once when `refused` is full. It then collects invalid events directly,
                # and they must stay in order.
                if len(group) == _GROUP_EVENTS or size > _GROUP_BYTES or refused.is_full:
                    yield from self._route(tp, group)
                    group, size = [], 0
            taken.append((record, at, refused))
        yield from self._route(tp, group)
        for record, at, refused in taken:
            self._read += refused.read
            self._traffic.count(record.key, refused.read)
            if refused.faults:
                self._letters += refused.letters(at, tp.topic, tp.partition, record.offset)

    def _check(self, tp: TopicPartition, record: ConsumerRecord, index: int) -> None:
        try:
            check_format(tp.topic, record.headers)
        except NewerFormat as newer:
            # Any producer can set a header, so this must not stop the partition.
            raise InvalidEvent("event", str(newer)) from None
        if cause := self._quarantined.get((tp.topic, self.number, record.offset, index)):
            raise InvalidEvent("event", cause)

    def _route(self, tp: TopicPartition, group: list[_Parsed]) -> Steps:
        router, is_events = self._router, self.names[tp] == "events"
        route = router.route if is_events else router.route_ephemeral
        recorder = self._recorder if self._recorder.has_begun else None
        if is_events:
            router.read_ahead([each[0] for each in group if isinstance(each[0], Event)])
        for event, at, offset, index, raw, refused in group:
            try:
                if not isinstance(event, Event):
                    raise event
                if event.ignored or event.data is None:
                    self._traffic.note_unknown(event, at)
                    self._with_ignored += bool(event.ignored)
                if is_events and router.needs_restating(event.workspace):
                    yield from map(self._add, router.restate(event.workspace, event.data))
                self._add(route(event, at))
                if recorder and is_events:
                    recorder.note(event, at, offset, index)
                elif recorder:
                    recorder.note_ephemeral(event, at, offset)
            except InvalidEvent as fault:
                # Drop the traceback, which would keep the whole group in memory until the next full
                # garbage collection.
                refused.add(index, raw, fault.with_traceback(None))
            except TocsinError:
                raise  # the state cannot be read, which is not the event's fault
            except Exception as error:
                raise self._quarantine((tp.topic, self.number, offset, index), error) from None
            yield None

    def _add(self, addressed: Iterable[tuple[int, InboxItem]]) -> None:
        for partition, item in addressed:
            self._items[partition].append(item)
            self._routed += 1

    def count_outputs(self) -> int:
        return self.state.changed + self._routed + len(self._letters)

    def patience(self) -> float:
        return AT_ONCE if self._items or self._letters else EVENTUALLY

    def take_outputs(self, writes: Writes) -> Callable[[Ends], None]:
        for partition, items in self._items.items():
            writes.add(self.context.topics.inbox, partition, unkeyed(pack(items)))
        self._items, self._routed = defaultdict(list), 0
        write_dead_letters(self.context, writes, self._letters)
        self._recorder.expire(wall_clock())
        self.state.forget_erasures(self._carried_out_before(), _ERASURES_A_COMMIT)
        self.erasure = self.state.oldest_erasure
        if (switch := self.state.progress.switch) and switch != self._published_switch:
            add_switches(writes, self.context.topics, {self.number: switch})
            self._published_switch = switch
        router = self._router
        dead = sum(letter.count for letter in self._letters if letter.part == 1)
        read, duplicate, unknown = self._read, router.duplicates, router.unknown
        self._letters, with_ignored = [], self._with_ignored
        self._with_ignored = self._read = router.duplicates = router.unknown = 0

        def afterwards(_: Ends) -> None:
            applied = read - duplicate - unknown - dead
            count_events(applied=applied, duplicate=duplicate, unknown=unknown, dead=dead)
            count_ignored_fields(with_ignored)
            if dead:
                logger.warning("%d invalid events went to the dead letters", dead)

        return afterwards

    def _quarantine(self, where: EventLocation, error: Exception) -> TocsinError:
        """Mark an event that crashed the router, and return the error that restarts the partition.

        The state may be half changed, so it is restored. The event then becomes a dead letter.
        """
        name = type(error).__name__
        self._quarantined[where] = f"could not be applied: a fault in Tocsin, {name}"
        # The exception's text may quote the event; its frames do not.
        logger.error(
            "%s at %s:\n%s", name, where, "".join(traceback.format_tb(error.__traceback__))
        )
        return TocsinError(f"the event at offset {where[2]} is set aside after a {name}")
