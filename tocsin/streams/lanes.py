"""A queue for each provider, so that one that hangs holds up no other."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from time import monotonic

from tocsin.connectors.providers import Providers
from tocsin.connectors.telemetry.instruments import send_span, time_acceptance
from tocsin.processors.recipient import Cleared
from tocsin.schemas.inbox import Attempt, Command, Refusal, Result
from tocsin.schemas.push import Answer
from tocsin.schemas.time import wall_clock
from tocsin.settings import Settings
from tocsin.streams.inbox_writer import InboxWriter
from tocsin.streams.recipient_partition import RecipientPartition

logger = logging.getLogger(__name__)

# Results that a crash would lose, and so pushes that it would repeat, besides those in flight.
MAX_UNRECORDED = 1024
# Per turn of the event loop, so that a broadcast makes no turn long.
_STARTS_A_TURN = 64
_BULK_STARTS_A_TURN = 16
_ACCEPTED = Answer("accepted")
_ALERT_SECONDS = 60

Job = tuple[RecipientPartition, Command]


class Alerts:
    """For the answers that only an operator can mend."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._quiet_until: dict[tuple[str, str], float] = {}

    def notice(self, provider: str, answer: Answer) -> None:
        if answer.result not in ("program_error", "config_error"):
            return
        now = self._clock()
        if now >= self._quiet_until.get((provider, answer.result), now):
            self._quiet_until[provider, answer.result] = now + _ALERT_SECONDS
            detail = answer.detail or "no detail"
            logger.error("a push to %s failed with a %s: %s", provider, answer.result, detail)


class Lane:
    def __init__(
        self,
        settings: Settings,
        providers: Providers,
        writer: InboxWriter,
        may_send: Callable[[], bool],
    ) -> None:
        self.requests: set[asyncio.Task[None]] = set()
        self._providers = providers
        self._writer = writer
        self._may_send = may_send
        self._shadow = settings.worker.shadow
        self._limit = settings.push.max_concurrent_requests
        # A broadcast leaves room for the rest.
        self._bulk_limit = max(1, self._limit * 3 // 4)
        self._urgent: deque[Job] = deque()
        self._bulk: deque[Job] = deque()
        # One request at a time for a registration and slot; the others wait here in order.
        self._busy: dict[tuple[object, ...], list[Job]] = {}
        self._last_accepted = 0
        self._alerts = Alerts()
        self._scheduled = False

    def add(self, job: Job) -> None:
        (self._bulk if job[1].bulk else self._urgent).append(job)

    def pump_soon(self) -> None:
        if not self._scheduled and (self._urgent or self._bulk):
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._pump)

    def _pump(self) -> None:
        self._scheduled = False
        if not self._may_send():
            return
        if self._writer.unwritten >= MAX_UNRECORDED // 2:
            self._writer.hurry()
        turns = (
            (self._urgent, self._limit, _STARTS_A_TURN, MAX_UNRECORDED),
            (self._bulk, self._bulk_limit, _BULK_STARTS_A_TURN, MAX_UNRECORDED * 3 // 4),
        )
        for queue, limit, starts, unrecorded in turns:
            room = min(limit - len(self.requests), unrecorded - self._writer.unwritten)
            for _ in range(min(room, starts, len(queue))):
                task = asyncio.create_task(self._attempt(queue.popleft()))
                self.requests.add(task)
                task.add_done_callback(self._finished)
            if room > starts:
                self.pump_soon()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self.requests.discard(task)
        self.pump_soon()
        if not task.cancelled():
            task.result()

    async def _attempt(self, job: Job) -> None:
        partition, command = job
        if not partition.running:
            return
        if not self._may_send():
            self._put_back([job])
            return
        started = wall_clock()
        cleared = partition.recipient.clearance(command, started)
        if cleared is None:
            partition.sending -= 1
        elif isinstance(cleared, Refusal):
            self._report(job, Result(command, started, refusal=cleared))
        elif cleared.target is None or self._shadow:
            self._report(job, self._result(command, cleared, started, _ACCEPTED))
        elif not self._providers.serves(cleared.target):
            self._report(job, Result(command, started, refusal=Refusal("no_provider")))
        else:
            slot = cleared.push.slot or command.delivery
            key = (command.workspace, command.user_id, cleared.delivery.registration, slot)
            if key in self._busy:
                self._busy[key].append(job)
                return
            self._busy[key] = []
            try:
                answer = await self._send(cleared)
            finally:
                self._put_back(self._busy.pop(key))
            self._report(job, self._result(command, cleared, started, answer))

    async def _send(self, cleared: Cleared) -> Answer:
        target, _, push, delivery = cleared
        assert target is not None
        origin = delivery.notice.origin
        with send_span(origin.traceparent, target.provider, push.kind) as span:
            answer = await self._providers.send(target, push)
            span.set_attribute("tocsin.result", answer.result)
        if answer.result == "accepted":
            now = self._last_accepted = wall_clock()
            time_acceptance(
                target.provider, since_due=now - delivery.due, since_event=now - origin.time
            )
        else:
            self._alerts.notice(target.provider, answer)
        return answer

    def _put_back(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            (self._bulk if job[1].bulk else self._urgent).appendleft(job)

    def _result(self, command: Command, cleared: Cleared, started: int, answer: Answer) -> Result:
        push, mark = cleared.push, self._last_accepted
        attempt = Attempt(
            started, answer, push.quiet, push.badge, cleared.fingerprint, mark, self._shadow
        )
        return Result(command, wall_clock(), attempt=attempt)

    def _report(self, job: Job, result: Result) -> None:
        partition, command = job
        partition.sending -= 1
        # A live notification is published by the step that takes its result.
        self._writer.append(partition.number, result, urgent=command.route == "live")
