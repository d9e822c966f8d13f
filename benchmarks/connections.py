"""What a live connection costs a `tocsin serve` process and a worker.

Each connection is another person's. It authenticates, reports its focus and `ready`, and gets one
notification. Then all stay quiet for a minute, and then each changes its focus twice. Memory is the
growth of the resident set, without the kernel's socket buffers. CPU is what a process takes beyond
a quiet minute with a hundred connections. Both are read from /proc, so this needs Linux.

    python -m benchmarks.connections [CONNECTIONS]
"""

import asyncio
import json
import re
import secrets
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import jwt

from benchmarks.rig import cpu_seconds
from tocsin.runtime import open_files
from tocsin.schemas.queries import ViewQuery
from tocsin.server.kafka.backend import KafkaBackend
from tocsin.testing import Stack, services

# Connected before the first reading, so that what is set up once is not counted.
WARM_UP = 100
AT_ONCE = 50
QUIET_SECONDS = 60


class Crowd:
    def __init__(self, url: str, secret: str) -> None:
        self._url = url
        self._secret = secret
        self._readers: list[asyncio.Task[None]] = []
        self._sockets: list[aiohttp.ClientWebSocketResponse] = []
        self._session: aiohttp.ClientSession | None = None
        self.notified = self.changes = 0

    @property
    def connected(self) -> int:
        return sum(not reader.done() for reader in self._readers)

    async def connect(self, people: list[str]) -> None:
        session = self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0)
        )
        for start in range(0, len(people), AT_ONCE):
            await asyncio.gather(*(self._join(session, p) for p in people[start : start + AT_ONCE]))

    async def focus(self, thread_id: str) -> None:
        for socket in self._sockets:
            await socket.send_json({"type": "focus", "thread_ids": [thread_id]})
            self.changes += 1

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
        self._sockets.append(socket)
        self._readers.append(asyncio.create_task(self._read(socket)))

    async def _read(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        async for message in socket:
            self.notified += message.json()["type"] == "notification.created"


def measure(connections: int = 5000) -> dict[str, Any]:
    open_files.raise_limit()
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

        pids = {"node": node.pid, "worker": stack.workers[0].pid}

        def resident_with(people: list[str]) -> dict[str, int]:
            stack.call(crowd.connect(people))
            # Until the engine has heard of the last of them, a notification would be skipped.
            stack.wait_until(lambda: _has_focus(stack, people[-1], "general"))
            wanted = crowd.notified + len(people)
            stack.send("notification.requested", user_ids=people, category="benchmark")
            stack.wait_until(lambda: crowd.notified >= wanted)
            return {name: resident_bytes(pid) for name, pid in pids.items()}

        def cpu_during(work: Callable[[], object]) -> dict[str, tuple[float, float]]:
            """CPU seconds and wall seconds."""
            start, before = time.monotonic(), {name: cpu_seconds(p) for name, p in pids.items()}
            work()
            wall = time.monotonic() - start
            return {name: (cpu_seconds(p) - before[name], wall) for name, p in pids.items()}

        def change_focus() -> None:
            for thread_id in ("random", "general"):
                stack.call(crowd.focus(thread_id))
                stack.wait_until(partial(_has_focus, stack, people[-1], thread_id))

        people = [f"person-{number}" for number in range(connections)]
        try:
            before = resident_with([f"early-{number}" for number in range(WARM_UP)])
            few = cpu_during(partial(time.sleep, QUIET_SECONDS))
            after = resident_with(people)
            # Outcomes are recorded, and the first reports are renewed under the node's lease.
            time.sleep(QUIET_SECONDS / 6)
            many = cpu_during(partial(time.sleep, QUIET_SECONDS))
            changing = cpu_during(change_focus)
            still_connected = crowd.connected - WARM_UP
        finally:
            node.kill()
            stack.call(crowd.close())
    figures: dict[str, Any] = {"connections": still_connected, "notified": crowd.notified - WARM_UP}
    for name in pids:
        idle_cores, (cpu, wall) = few[name][0] / few[name][1], changing[name]
        quiet_cores = many[name][0] / many[name][1] - idle_cores
        figures[name] = {
            "kib_per_connection": round((after[name] - before[name]) / connections / 1024, 1),
            "idle_cores": round(idle_cores, 4),
            "quiet_cpu_us_per_connection_and_second": round(quiet_cores / connections * 1e6, 2),
            "cpu_us_per_change": round((cpu - idle_cores * wall) / crowd.changes * 1e6),
        }
    return figures


def _has_focus(stack: Stack, person: str, thread_id: str) -> bool:
    async def ask() -> bool:
        backend = KafkaBackend(stack.settings)
        try:
            view = await backend.ask(ViewQuery("default", person))
        finally:
            await backend.close()
        return any(thread_id in device.focus for device in view.devices)

    return stack.call(ask())


def resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+) kB", status)[0]) * 1024


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:2]))))
