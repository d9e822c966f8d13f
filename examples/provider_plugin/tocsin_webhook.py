"""A provider that posts each push to a service of yours, such as a relay to SMS or a pager."""

from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec

from tocsin.connectors.providers import Plugin, fit_payload
from tocsin.schemas.push import Answer, Push, Target


class Webhook(Plugin):
    timeout_seconds = 10

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if not isinstance(url := settings.get("url"), str):
            raise ValueError("url is missing")
        self._url = url
        self._session = aiohttp.ClientSession(headers={"content-type": "application/json"})

    async def send(self, target: Target, push: Push) -> Answer:
        body = fit_payload(
            target,
            push,
            lambda payload: msgspec.json.encode({"to": target.token, "payload": payload}),
            limit=16_384,
        )
        # An exception or a timeout needs no handling here: Tocsin makes it a `retry`.
        async with self._session.post(self._url, data=body, allow_redirects=False) as response:
            status = response.status
        if status < 300:
            return Answer("accepted")
        if status == 410:
            return Answer("disable", "token_invalid", detail="410")
        if status == 429:
            return Answer("throttled", detail="429")
        if status in (401, 403, 404):
            return Answer("config_error", detail=str(status))
        return Answer("retry" if status >= 500 else "program_error", detail=str(status))

    async def close(self) -> None:
        await self._session.close()
