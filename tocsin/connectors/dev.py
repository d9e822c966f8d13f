"""Talking to a running `tocsin dev`, for the commands that would otherwise use Kafka."""

import asyncio
from collections.abc import Sequence
from typing import Any

import aiohttp
import msgspec
from pydantic import SecretStr

from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.settings import Settings

_TIMEOUT = aiohttp.ClientTimeout(total=130)


class DevClient:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def append(self, rows: Sequence[tuple[str, bytes]]) -> None:
        key = self._settings.serve.api_keys.get("dev")
        body = b"[%b]" % b",".join(raw for _, raw in rows)
        await self._call("POST", "/v1/events", key.key if key else None, data=body)

    async def console(self, name: str, **query: str) -> bytes:
        """Call one of the console's API routes, and return its JSON."""
        key = self._settings.console.key
        return await self._call("GET", f"/console/api/{name}", key, params=query)

    async def _call(self, method: str, path: str, key: SecretStr | None, **request: Any) -> bytes:
        url = self._settings.dev.url
        if key is None:
            raise SettingsError("setting dev.url: use the whole file that tocsin dev wrote")
        headers = {"Authorization": f"Bearer {key.get_secret_value()}"}
        try:
            async with aiohttp.ClientSession(url, headers=headers, timeout=_TIMEOUT) as session:
                while (response := await session.request(method, path, **request)).status == 429:
                    response.release()
                    await asyncio.sleep(int(response.headers.get("Retry-After", 1)))
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError):
            raise TocsinError(f"cannot reach tocsin dev at {url}: is it running?") from None
        if response.content_type == "application/problem+json":
            raise TocsinError(f"tocsin dev refused: {msgspec.json.decode(body)['detail']}")
        if not response.ok:
            raise TocsinError(f"what answers at {url} is not tocsin dev")
        return body
