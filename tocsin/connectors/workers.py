"""Asking the worker that owns a person for their state, and for explain's look-ups."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

import aiohttp
import msgspec
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.control import Control
from tocsin.schemas.control import StageName
from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.schemas.lookup import (
    FactQuery,
    Facts,
    HomeQuery,
    NameQuery,
    Names,
    Query,
    SpanQuery,
    Spans,
)
from tocsin.schemas.person import PersonView
from tocsin.schemas.queries import A, PersonQuery, ViewQuery
from tocsin.settings import Settings

LOOKUP_PATH = "/internal/lookup"
_TIMEOUT = aiohttp.ClientTimeout(total=3)
_LOOKUP_TIMEOUT = aiohttp.ClientTimeout(total=20, connect=3)

# Makes a request, given a worker's base URL.
_Request = Callable[[str], AbstractAsyncContextManager[aiohttp.ClientResponse]]


class OwnerUnavailable(TocsinError):
    """No worker serves the person's partition right now. It is worth trying again."""


class Workers:
    def __init__(
        self, settings: Settings, control: Control, session: aiohttp.ClientSession
    ) -> None:
        key = settings.worker.internal_key
        if key is None:
            raise SettingsError("setting worker.internal_key: is needed to ask the workers")
        self._headers = {"Authorization": f"Bearer {key.get_secret_value()}"}
        self._control = control
        self._session = session

    async def ask(self, query: PersonQuery[A]) -> A:
        body = await self._ask(
            lambda: (
                "recipient",
                self._control.generations.serving.partition_of(query.workspace, query.user_id),
            ),
            lambda base: self._post(base, query, _TIMEOUT),
        )
        return query.decode_answer(body)

    async def person(self, workspace: str, user_id: str) -> PersonView:
        return await self.ask(ViewQuery(workspace, user_id))

    async def spans(self, query: SpanQuery) -> Spans:
        return msgspec.json.decode(await self._look_up(query), type=Spans)

    async def facts(self, query: FactQuery) -> Facts:
        return msgspec.json.decode(await self._look_up(query), type=Facts)

    async def names(self, workspace: str, user_id: str) -> list[Names]:
        """Ask each router partition for its workspaces and people, or those with similar names."""
        numbers = range(self._control.generations.event_partitions)
        asked = (self._look_up(NameQuery(number, workspace, user_id)) for number in numbers)
        return [msgspec.json.decode(body, type=Names) for body in await asyncio.gather(*asked)]

    async def homes(self, user_id: str) -> list[str]:
        """The workspaces in which the person has access, a device, a setting or a feed."""
        generations = self._control.generations
        queries = [HomeQuery("router", n, user_id) for n in range(generations.event_partitions)]
        queries += [HomeQuery("recipient", n, user_id) for n in range(generations.partitions)]
        bodies = await asyncio.gather(*map(self._look_up, queries))
        return sorted({name for body in bodies for name in msgspec.json.decode(body)})

    async def _look_up(self, query: Query) -> bytes:
        return await self._ask(
            lambda: (query.stage, query.partition),
            lambda base: self._post(base, query, _LOOKUP_TIMEOUT),
        )

    def _post(
        self, base: str, query: object, timeout: aiohttp.ClientTimeout
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        body = msgspec.json.encode(query)
        return self._session.post(
            base + LOOKUP_PATH, data=body, headers=self._headers, timeout=timeout
        )

    async def _ask(
        self, partition: Callable[[], tuple[StageName, int]], request: _Request
    ) -> bytes:
        if body := await self._ask_owner(partition(), request):
            return body
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT.total):
                await self._control.refresh()
        if body := await self._ask_owner(partition(), request):
            return body
        raise OwnerUnavailable("no worker serves this person right now")

    async def _ask_owner(self, partition: tuple[StageName, int], request: _Request) -> bytes | None:
        for worker in self._control.workers():
            if not any((p.stage, p.partition) == partition for p in worker.partitions):
                continue
            with suppress(aiohttp.ClientError, TimeoutError):
                async with request(worker.address) as response:
                    if response.status == 200:
                        return await response.read()
                    if response.status == 401:
                        raise OwnerUnavailable(
                            "the worker has another worker.internal_key, or none"
                        )
        return None
