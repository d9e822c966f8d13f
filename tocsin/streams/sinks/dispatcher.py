"""Moving one partition's send commands from the `deliveries` topic to the lanes.

A command is dropped if its lane is full, because its delivery is also a stored row. Once the lane
has room again, a scan of those rows finds it. A new owner starts at the topic's end, and uses the
same scan to find the commands that the former owner left without a result.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition

from tocsin.processors.recipient import Recipient
from tocsin.processors.recipient.delivery import command_for
from tocsin.runtime.inputs import Batch
from tocsin.runtime.partition import Partition
from tocsin.runtime.state.store import bounds, decode_key, encode_key
from tocsin.runtime.waiting import run_for_a_turn, wait_for
from tocsin.schemas.inbox import Command, unpack_commands
from tocsin.schemas.time import monotonic
from tocsin.streams.context import Context
from tocsin.streams.sinks import lanes
from tocsin.streams.sinks.barrier import Watermarks
from tocsin.streams.sinks.lanes import Lane, Service
from tocsin.tables.tenant import Tenant

# The most records of the topic that are buffered. Each holds up to 128 commands.
_BUFFERED_RECORDS = 32
# One step of a scan ends after this many commands, or this many rows.
_PAGE_COMMANDS, _PAGE_ROWS = 256, 2048
_FIRST_KEY, _END_KEY = bounds(Tenant.deliveries.name)


@dataclass
class _Scan:
    """A scan of the stored deliveries for the urgent or bulk commands that one lane dropped."""

    route: str
    # The scan has covered the people whose rows lie before this key.
    next_key: bytes = _FIRST_KEY
    # Set if a command was dropped for somebody whom the scan has already passed.
    must_repeat: bool = False

    def will_find(self, command: Command) -> bool:
        return self.must_repeat or _first_key_of(command) >= self.next_key


class Dispatcher:
    def __init__(
        self,
        context: Context,
        partition: Partition,
        recipient: Recipient,
        watermarks: Watermarks,
        lane_for: Callable[[Service], Lane],
    ) -> None:
        self.partition, self.recipient = partition, recipient
        self.tp = TopicPartition(context.topics.deliveries, partition.number)
        # The commands that were given to a lane, and whose results have not been applied yet.
        self.taken: set[Command] = set()
        # When the dispatcher began to wait for commands that are committed but not yet fetched.
        self.starved_since: float | None = None
        self._inbox = TopicPartition(context.topics.inbox, partition.number)
        self._watermarks, self._lane_for = watermarks, lane_for
        self._fetched = 0
        self._records: deque[tuple[int, bytes]] = deque()
        # For each commit: the offset after its commands, and the inbox's high watermark after the
        # commit.
        self._commits: deque[tuple[int, asyncio.Future[int]]] = deque()
        self._scans: dict[tuple[Service, bool], _Scan] = {}
        self._wake, self._applied = asyncio.Event(), asyncio.Event()

    async def begin(self, offset: int) -> None:
        """Count the stored deliveries, and plan a scan for each lane that has any issued."""
        self._fetched, state = offset, self.recipient.state
        state.pending_deliveries = state.issued_deliveries = 0

        def look_at_rows() -> Iterator[None]:
            for key, value in state.store.range(_FIRST_KEY, _END_KEY):
                is_issued, command = _issued(key, value)
                state.pending_deliveries += 1
                state.issued_deliveries += is_issued
                if command is not None:
                    lane = self._lane_for(self.recipient.service_of(command))
                    self._scans.setdefault((lane.service, command.bulk), _Scan(command.route))
                yield

        await self._in_turns(look_at_rows())

    def wanted(self) -> dict[TopicPartition, int]:
        return {self.tp: self._fetched} if len(self._records) < _BUFFERED_RECORDS else {}

    def offer(self, batch: Batch) -> None:
        if batch.continues(self._fetched):
            self._fetched = batch.end
            # Skip the empty records with which workers measure the brokers' clock.
            self._records += [
                (each.offset, each.value) for each in batch.records if each.value[-3:] != b"[]]"
            ]
            self._wake.set()

    def on_committed(self, end: int) -> None:
        self._commits.append((end, self._watermarks.after_now(self._inbox)))
        self._wake.set()

    def on_applied(self) -> None:
        self._applied.set()

    def on_room(self) -> None:
        if self._scans:
            self._wake.set()

    async def run(self) -> None:
        while True:
            has_worked = bool(self._commits)
            for _ in range(len(self._commits)):
                await self._take_from_topic(*self._commits.popleft())
            for service, bulk in list(self._scans):
                if self._lane_for(service).sizes[bulk] < lanes.MAX_QUEUED // 2:
                    await self._scan_page(service, bulk)
                    has_worked = True
            await (asyncio.sleep(0) if has_worked else wait_for(self._wake, None))

    async def _catch_up(self, inbox_end: asyncio.Future[int]) -> None:
        end = await inbox_end
        while self.partition.inputs.applied[self._inbox] < end:
            await wait_for(self._applied, None)

    async def _take_from_topic(self, end: int, inbox_end: asyncio.Future[int]) -> None:
        def take_fetched() -> Iterator[None]:
            while self._records and self._records[0][0] < end:
                if len(self._records) == _BUFFERED_RECORDS:
                    self.partition.host.wake_agent()
                for command in unpack_commands(self._records.popleft()[1]):
                    self._take(command)
                yield

        await self._catch_up(inbox_end)
        await self._in_turns(take_fetched())
        while self._fetched < end:
            self.starved_since = self.starved_since or monotonic()
            await wait_for(self._wake, None)
            await self._in_turns(take_fetched())
        self.starved_since = None

    async def _scan_page(self, service: Service, bulk: bool) -> None:
        scan, found = self._scans[service, bulk], list[Command]()
        next_key, last_person, route = _END_KEY, b"", encode_key(scan.route)
        stored = self.recipient.state.store.range(scan.next_key, _END_KEY)
        for count, (key, value) in enumerate(stored):
            # A page ends between two people, so that each one's commands keep their order.
            person = key[: key.rindex(b",") + 1]
            if person != last_person and (len(found) >= _PAGE_COMMANDS or count >= _PAGE_ROWS):
                next_key = person
                break
            last_person, command = person, _issued(key, value)[1] if route in value else None
            if command and (command.route, command.bulk) == (scan.route, bulk):
                found += [] if command in self.taken else [command]
        del stored  # an unfinished scan would keep the store's files open
        if found:
            await self._catch_up(self._watermarks.after_now(self._inbox))
        for command in sorted(found, key=lambda each: each.delivery):
            self._take(command, scan)
        scan.next_key = next_key
        if next_key == _END_KEY:
            del self._scans[service, bulk]
            if scan.must_repeat:
                self._scans[service, bulk] = _Scan(scan.route)

    def _take(self, command: Command, found_by: _Scan | None = None) -> None:
        if command in self.taken:
            return
        lane = self._lane_for(self.recipient.service_of(command))
        scan = self._scans.get((lane.service, command.bulk)) if self._scans else None
        if scan is None or scan is not found_by:
            # Leave the command to the scan, so that it cannot overtake the same person's older
            # commands.
            if scan is not None and scan.will_find(command):
                return
            if lane.sizes[command.bulk] >= lanes.MAX_QUEUED:
                if scan is None:
                    self._scans[lane.service, command.bulk] = _Scan(command.route)
                else:
                    scan.must_repeat = True
                return
        self.taken.add(command)
        lane.add((self, command))

    async def _in_turns(self, steps: Iterator[None]) -> None:
        while run_for_a_turn(steps):
            self.partition.progressed_at = monotonic()
            await asyncio.sleep(0)


def _issued(stored_key: bytes, value: bytes) -> tuple[bool, Command | None]:
    """Return whether a stored delivery is issued, and its command if it has one.

    Of the deliveries that go in one mail, only the leader has a command.
    """
    # Search the bytes before decoding, because many rows may be held overnight.
    if b'"issued"' not in value or (row := Tenant.deliveries.decode(value)).state != "issued":
        return False, None
    key: Any = decode_key(stored_key)
    return True, command_for(key[1], key[2], key[3], row) if row.bundle in (0, key[3]) else None


def _first_key_of(command: Command) -> bytes:
    return bounds(Tenant.deliveries.name, command.workspace, command.user_id)[0]
