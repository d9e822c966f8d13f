"""Lanes: one queue for each push service, so that a hanging service delays no other."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Protocol

from tocsin.processors.recipient import Recipient
from tocsin.runtime.partition import Partition
from tocsin.runtime.waiting import Turns, is_cancelling
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.inbox import Command, Refusal, Result
from tocsin.schemas.push import MAIL_SERVICE, Answer
from tocsin.schemas.time import wall_clock
from tocsin.schemas.vocabulary import SLACK
from tocsin.settings import Settings
from tocsin.streams.sinks.attempts import Sender
from tocsin.streams.sinks.inbox_writer import InboxWriter

# A lane holds this many urgent commands, and as many bulk ones. The rest wait on disk.
MAX_QUEUED = 4096
# The most results that may wait to be appended. A crash loses them and repeats their pushes, as
# well as those in flight.
MAX_UNRECORDED = 1024
# The most requests that start in one turn of the event loop, so that a broadcast cannot block the
# loop.
_STARTS_A_TURN = 64
_BULK_STARTS_A_TURN = 24
# This many queued bulk commands keep a lane busy until the next slice's commands arrive.
_BULK_IN_HAND = 256
# For a rate-limited lane: the longest gap between requests, and the factor by which each acceptance
# shrinks the gap.
_LONGEST_SPACING_SECONDS, _RECOVERY = 30, 0.9

Service = tuple[str | None, ...]


class Source(Protocol):
    """Where a command comes from."""

    partition: Partition
    recipient: Recipient
    taken: set[Command]


Job = tuple[Source, Command]


def _limits_of(service: Service, settings: Settings) -> tuple[int, float]:
    """Return the most requests in flight, and the shortest gap between two starts in seconds."""
    if service == MAIL_SERVICE:
        return settings.email.connections, 1 / settings.email.per_second
    is_slack = service[0] == service[-1] == SLACK
    return settings.push.max_concurrent_requests, 1 / settings.slack.per_second if is_slack else 0


class Lane:
    def __init__(
        self,
        service: Service,
        settings: Settings,
        sender: Sender,
        writer: InboxWriter,
        turns: Turns,
        may_send: Callable[[], bool],
        on_room: Callable[[], None],
    ) -> None:
        self.service = service
        self.requests: set[asyncio.Task[None]] = set()
        # How many commands the lane holds, including those in flight, keyed by whether they are
        # bulk.
        self.sizes = {False: 0, True: 0}
        self._on_room = on_room
        self._sender = sender
        self._writer = writer
        self._turns = turns
        self._may_send = may_send
        # The lane limits the rate, rather than the provider, so that an attempt's check comes after
        # the wait.
        self._limit, self._least_spacing = _limits_of(service, settings)
        self._spacing = self._least_spacing
        self._is_resting = False
        # Bulk work leaves some of the concurrent requests to urgent commands.
        self._bulk_limit = max(1, self._limit * 3 // 4)
        self._urgent: deque[Job] = deque()
        self._bulk: deque[Job] = deque()
        # Each registration and slot has one request open at a time. Further commands wait here in
        # order.
        self._busy: dict[tuple[object, ...], list[Job]] = {}
        self._scheduled = False
        self._bulk_turn: asyncio.Task[None] | None = None

    @property
    def is_behind(self) -> bool:
        """Whether bulk commands are piling up because of this worker rather than the provider."""
        is_free = self._may_send() and not self._spacing and len(self.requests) < self._bulk_limit
        return is_free and len(self._bulk) > _BULK_IN_HAND

    @property
    def is_idle(self) -> bool:
        return not (self.requests or any(self.sizes.values()))

    def add(self, job: Job) -> None:
        (self._bulk if job[1].bulk else self._urgent).append(job)
        self.sizes[job[1].bulk] += 1
        self.pump_soon()

    def pump_soon(self) -> None:
        if self._urgent and not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._pump)
        if self._bulk and self._bulk_turn is None:
            self._bulk_turn = asyncio.create_task(self._pump_bulk())

    def _pump(self) -> None:
        self._scheduled = False
        self._start(self._urgent, self._limit, _STARTS_A_TURN, MAX_UNRECORDED)

    async def _pump_bulk(self) -> None:
        await self._turns.take(is_bulk=True)
        self._bulk_turn = None
        self._start(self._bulk, self._bulk_limit, _BULK_STARTS_A_TURN, MAX_UNRECORDED * 3 // 4)

    def _start(self, queue: deque[Job], limit: int, starts: int, unrecorded: int) -> None:
        if self._is_resting or not self._may_send():
            return
        if self._writer.unwritten >= MAX_UNRECORDED // 2:
            self._writer.hurry()
        room = min(limit - len(self.requests), unrecorded - self._writer.unwritten)
        for _ in range(min(room, starts, len(queue))):
            task = asyncio.create_task(self._attempt(queue.popleft()))
            self.requests.add(task)
            task.add_done_callback(self._finished)
            if self._spacing:
                self._is_resting = True
                asyncio.get_running_loop().call_later(self._spacing, self._end_rest)
                return
        if room > starts:
            self.pump_soon()

    def _end_rest(self) -> None:
        self._is_resting = False
        self.pump_soon()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self.requests.discard(task)
        self.pump_soon()

    async def _attempt(self, job: Job) -> None:
        source, command = job
        if source.partition.running:
            if not self._may_send():
                self._put_back([job])
                return
            started = wall_clock()
            try:
                if not await self._check_and_send(job, started):
                    return
            except TocsinError as error:
                # The state cannot be read. The partition's next owner will find the delivery again.
                source.partition.fail(error)
            except (Exception, asyncio.CancelledError) as error:
                if is_cancelling():
                    raise
                self._record(source, self._sender.failure(command, error, started))
        self.sizes[command.bulk] -= 1
        if self.sizes[command.bulk] == MAX_QUEUED // 2 - 1:
            self._on_room()

    async def _check_and_send(self, job: Job, started: int) -> bool:
        """Check and send a command. Return False if it must wait for its slot's open request."""
        source, command = job
        cleared = source.recipient.clearance(command, started)
        if cleared is None:
            source.taken.discard(command)
        elif isinstance(cleared, Refusal):
            self._record(source, Result(command, started, refusal=cleared))
        else:
            slot = cleared.push.slot or command.delivery
            # With shared accounts, the syncs of all workspaces set one badge, so they share a slot.
            scope = command.workspace if cleared.push.total_badge is None else None
            key = (scope, command.user_id, cleared.delivery.registration, slot)
            if key in self._busy:
                self._busy[key].append(job)
                return False
            self._busy[key] = []
            try:
                self._record(
                    source, result := await self._sender.attempt(command, cleared, started)
                )
                if self._spacing and result.attempt:
                    self._adapt(result.attempt.answer)
            finally:
                self._put_back(self._busy.pop(key))
        return True

    def _adapt(self, answer: Answer) -> None:
        """Halve the rate after throttling with no retry time. Each acceptance restores some."""
        if answer.result == "throttled" and answer.retry_after is None:
            self._spacing = max(self._spacing, min(self._spacing * 2, _LONGEST_SPACING_SECONDS))
        elif answer.result == "accepted":
            self._spacing = max(self._spacing * _RECOVERY, self._least_spacing)

    def _record(self, source: Source, result: Result) -> None:
        self._writer.append_result(source.partition.number, result)

    def _put_back(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            (self._bulk if job[1].bulk else self._urgent).appendleft(job)
