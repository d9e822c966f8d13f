"""Asking the worker that owns a person for their state."""

import asyncio
from contextlib import suppress

import aiohttp
import msgspec
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.control import Control
from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.schemas.person import PersonView
from tocsin.settings import Settings

PERSON_PATH = "/internal/person"
_TIMEOUT = aiohttp.ClientTimeout(total=3)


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

    async def person(self, workspace: str, user_id: str) -> PersonView:
        if view := await self._ask(workspace, user_id):
            return view
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT.total):
                await self._control.refresh()
        if view := await self._ask(workspace, user_id):
            return view
        raise OwnerUnavailable("no worker serves this person right now")

    async def _ask(self, workspace: str, user_id: str) -> PersonView | None:
        partition = self._control.generations.serving.partition_of(workspace, user_id)
        query = {"workspace": workspace, "user": user_id}
        for worker in self._control.workers():
            if not any(
                (p.stage, p.partition) == ("recipient", partition) for p in worker.partitions
            ):
                continue
            request = self._session.get(
                worker.address + PERSON_PATH, params=query, headers=self._headers, timeout=_TIMEOUT
            )
            with suppress(aiohttp.ClientError, TimeoutError):
                async with request as response:
                    if response.status == 200:
                        return msgspec.json.decode(await response.read(), type=PersonView)
                    if response.status == 401:
                        raise OwnerUnavailable(
                            "the worker has another worker.internal_key, or none"
                        )
        return None
