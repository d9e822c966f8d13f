"""The requests of one Expo project: its pushes in batches, and later their receipts."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from itertools import islice, takewhile
from typing import Any, NamedTuple

import msgspec
from pydantic import SecretStr

from tocsin.connectors.providers.expo.answers import Receipts, Tickets, projects_in, refusal_of
from tocsin.connectors.providers.http import client_for
from tocsin.connectors.providers.port import DeadToken, NoReply, Reply, body_of
from tocsin.schemas.push import Answer
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.settings import Settings

log = logging.getLogger(__name__)

# Expo's limits for one request.
MAX_BATCH, MAX_RECEIPTS = 100, 1000
# The most tickets that wait for their receipts. Beyond that, the oldest are dropped unread.
MAX_TICKETS = 100_000
_GATHER_SECONDS = 0.01


class Pending(NamedTuple):
    message: bytes
    # What to report if the receipt says that the token is dead.
    owner: DeadToken
    deadline: float
    answer: asyncio.Future[Answer]


class Project:
    def __init__(
        self, settings: Settings, token: SecretStr | None, on_dead: Callable[[DeadToken], None]
    ) -> None:
        self._settings, self._on_dead = settings.expo, on_dead
        self._client = client_for("expo", settings.expo.url, settings)
        self._headers = {"accept": "application/json", "content-type": "application/json"}
        if token is not None:
            self._headers["authorization"] = f"Bearer {token.get_secret_value()}"
        self._waiting: asyncio.Queue[Pending] = asyncio.Queue()
        self._tickets: deque[tuple[str, DeadToken]] = deque(maxlen=MAX_TICKETS)
        self._tasks: set[asyncio.Task[None]] = set()
        self._start(self._gather())
        self._start(self._follow_receipts())

    def add(self, pending: Pending) -> None:
        """Queue a push. The queue needs no limit, because the sink's lane has one."""
        self._waiting.put_nowait(pending)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _gather(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            await asyncio.sleep(_GATHER_SECONDS)
            while len(batch) < MAX_BATCH and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            self._start(self._send(batch))
            await asyncio.sleep(len(batch) / self._settings.per_second)

    async def _send(self, batch: list[Pending]) -> None:
        if not (batch := [each for each in batch if not each.answer.done()]):
            return
        body = b"[%b]" % b",".join(each.message for each in batch)
        try:
            reply = await self._post("send", body, min(each.deadline for each in batch))
        except (NoReply, TimeoutError) as error:
            answers = [Answer("retry", detail=str(error) or "no answer in time")] * len(batch)
        else:
            if reply.status in (400, 403) and len(batch) > 1:
                # Split the batch and try again. Devices register their own tokens, and one bad
                # token must not fail the other pushes.
                for part in _parts(batch, projects_in(reply)):
                    self._start(self._send(part))
                return
            answers = self._answers(batch, reply)
        for each, answer in zip(batch, answers, strict=True):
            if not each.answer.done():
                each.answer.set_result(answer)

    def _answers(self, batch: list[Pending], reply: Reply) -> list[Answer]:
        tickets = body_of(reply, Tickets).data
        if reply.status != 200 or len(tickets) != len(batch):
            return [refusal_of(reply)] * len(batch)
        pairs = zip(tickets, batch, strict=True)
        self._tickets += ((ticket.id, each.owner) for ticket, each in pairs if ticket.id)
        return [ticket.answer for ticket in tickets]

    async def _follow_receipts(self) -> None:
        while True:
            await asyncio.sleep(min(self._settings.receipt_delay / SECOND, 60))
            while await self._read_receipts():
                pass

    async def _read_receipts(self) -> bool:
        """Read one request's worth of the receipts that are due. Return False if none were read."""
        latest = wall_clock() - self._settings.receipt_delay
        oldest = islice(self._tickets, MAX_RECEIPTS)
        if not (due := dict(takewhile(lambda ticket: ticket[1].since <= latest, oldest))):
            return False
        body, seconds = msgspec.json.encode({"ids": list(due)}), self._settings.timeout / SECOND
        try:
            reply = await self._post("getReceipts", body, time.monotonic() + seconds)
        except (NoReply, TimeoutError):
            return False
        if (receipts := body_of(reply, Receipts).data) is None:
            log.warning("Expo gave no receipts (%s)", refusal_of(reply).detail)
            return False
        while self._tickets and self._tickets[0][0] in due:
            self._tickets.popleft()
        answers = {name: receipts[name].answer for name in due.keys() & receipts.keys()}
        for name, answer in answers.items():
            if answer.result == "disable":
                self._on_dead(due[name])
        if lost := [
            each for each in answers.values() if each.result not in ("accepted", "disable")
        ]:
            details = ", ".join(sorted({each.detail or "" for each in lost}))
            log.error("Expo accepted %d pushes that it could not deliver: %s", len(lost), details)
        return True

    async def _post(self, name: str, body: bytes, deadline: float) -> Reply:
        url = f"{self._settings.url}/push/{name}"
        return await self._client.post(url, self._headers, body, deadline, needs_body=True)


def _parts(batch: list[Pending], projects: dict[str, str]) -> list[list[Pending]]:
    """Split a batch by project if Expo has named the projects, and otherwise in halves."""
    parts: dict[str | None, list[Pending]] = {}
    for each in batch:
        parts.setdefault(projects.get(each.owner.token), []).append(each)
    return list(parts.values()) if len(parts) > 1 else [batch[::2], batch[1::2]]
