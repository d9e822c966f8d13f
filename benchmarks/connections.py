"""The memory that one `tocsin serve` process needs for each live connection.

Each connection is another person's. It authenticates, reports its focus and `ready`, and gets one
notification. The figure is the growth of the resident set, which is read from /proc, so it needs
Linux and leaves the kernel's socket buffers out.

    python -m benchmarks.connections [CONNECTIONS]
"""

import asyncio
import json
import re
import secrets
import sys
import time
from pathlib import Path
from typing import Any

import aiohttp
import jwt

from tocsin.server.backend import Backend
from tocsin.server.gateway import allow_open_files
from tocsin.testing import Stack, services

# Connected before the first reading, so that what is set up once is not counted.
WARM_UP = 100
AT_ONCE = 50


class Crowd:
    def __init__(self, url: str, secret: str) -> None:
        self._url = url
        self._secret = secret
        self._readers: list[asyncio.Task[None]] = []
        self._session: aiohttp.ClientSession | None = None
        self.notified = 0

    @property
    def connected(self) -> int:
        return sum(not reader.done() for reader in self._readers)

    async def connect(self, people: list[str]) -> None:
        session = self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0)
        )
        for start in range(0, len(people), AT_ONCE):
            await asyncio.gather(*(self._join(session, p) for p in people[start : start + AT_ONCE]))

    async def close(self) -> None:
        for reader in self._readers:
            reader.cancel()
        if self._session:
            await self._session.close()

    async def _join(self, session: aiohttp.ClientSession, person: str) -> None:
        claims = {"aud": "tocsin", "workspace": "default", "sub": person, "device_id": "desk"}
        token = jwt.encode(claims | {"exp": time.time() + 3000}, self._secret, "HS256")
        socket = await session.ws_connect(f"{self._url}/v1/live")
        await socket.send_json({"type": "authenticate", "token": token, "platform": "web"})
        answer = await socket.receive()
        if answer.type is not aiohttp.WSMsgType.TEXT:
            raise RuntimeError(f"a connection was refused: {answer.data} {answer.extra}")
        await socket.send_json({"type": "focus", "thread_ids": ["general"]})
        await socket.send_json({"type": "ready"})
        self._readers.append(asyncio.create_task(self._read(socket)))

    async def _read(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        async for message in socket:
            self.notified += message.json()["type"] == "notification.created"


def measure(connections: int = 5000) -> dict[str, Any]:
    allow_open_files(connections + WARM_UP + 1024)
    secret = secrets.token_hex(32)
    settings = {
        "serve.port": 0,
        "gateway.jwt_secret": secret,
        "gateway.max_connections": connections + WARM_UP,
    }
    with services.kafka() as kafka, Stack(kafka, None, settings) as stack:
        node = stack.start("serve")
        url = stack.wait_until(lambda: re.search(r"listening on (http://[\d.:]+)", node.log))[1]
        stack.wait_until(lambda: "following " in node.log)
        stack.settle()
        crowd = Crowd(url, secret)

        def resident_with(people: list[str]) -> int:
            stack.call(crowd.connect(people))
            # Until the engine has heard of the last of them, a notification would be skipped.
            stack.wait_until(lambda: _is_present(stack, people[-1]))
            wanted = crowd.notified + len(people)
            stack.send("notification.requested", user_ids=people, category="benchmark")
            stack.wait_until(lambda: crowd.notified >= wanted)
            return _resident_bytes(node.pid)

        try:
            before = resident_with([f"early-{number}" for number in range(WARM_UP)])
            after = resident_with([f"person-{number}" for number in range(connections)])
            still_connected = crowd.connected - WARM_UP
        finally:
            node.kill()
            stack.call(crowd.close())
    return {
        "connections": still_connected,
        "notified": crowd.notified - WARM_UP,
        "resident_mib_before": round(before / 2**20, 1),
        "resident_mib_after": round(after / 2**20, 1),
        "kib_per_connection": round((after - before) / connections / 1024, 1),
    }


def _is_present(stack: Stack, person: str) -> bool:
    async def ask() -> bool:
        backend = Backend(stack.settings)
        try:
            view = await backend.person("default", person)
        finally:
            await backend.close()
        return any(device.connected for device in view.devices)

    return stack.call(ask())


def _resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+) kB", status)[0]) * 1024


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:2]))))
