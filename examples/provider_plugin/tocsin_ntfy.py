"""A provider that publishes each push to an ntfy server. A token is the name of a topic."""

from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec

from tocsin.connectors.providers import Payload, Plugin, fit_payload
from tocsin.schemas.push import Answer, Push, Target


class Ntfy(Plugin):
    timeout_seconds = 10

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if not isinstance(url := settings.get("url"), str):
            raise ValueError("url is missing")
        self._url = url
        self._session = aiohttp.ClientSession(headers={"content-type": "application/json"})

    async def send(self, target: Target, push: Push) -> Answer:
        def encode(payload: Payload) -> bytes:
            message = {"topic": target.token, "message": payload.body or payload.text}
            extras = {"title": payload.title, "click": payload.url}
            return msgspec.json.encode(message | {k: v for k, v in extras.items() if v})

        body = fit_payload(target, push, encode, limit=4096)
        # An exception or a timeout needs no handling here: Tocsin makes it a `retry`.
        async with self._session.post(self._url, data=body, allow_redirects=False) as response:
            status = response.status
        if status < 300:
            return Answer("accepted")
        if status == 429:
            return Answer("throttled", detail="429")
        if status in (401, 403, 404):
            return Answer("config_error", detail=str(status))
        return Answer("retry" if status >= 500 else "program_error", detail=str(status))

    async def close(self) -> None:
        await self._session.close()
