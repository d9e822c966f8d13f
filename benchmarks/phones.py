"""The harness's end of `phones.go`. The sandbox would take more CPU than the worker does."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from tocsin.schemas.errors import TocsinError
from tocsin.testing.sandbox.credentials import Credentials


class _Payload(msgspec.Struct):
    kind: str
    badge: int
    message_id: str | None = None


class _Body(msgspec.Struct):
    tocsin: _Payload | None = None


class Arrival(NamedTuple):
    at: int
    token: str
    badge: int


_decode_lines = msgspec.json.Decoder(tuple[int, str, _Body]).decode_lines


class Phones:
    def __init__(self, program: Path, keys: Credentials, url: str) -> None:
        self.settings = keys.apns_settings(url, url)
        # The first push of each DM, by its message's ID, and the tokens that got any other alert.
        self.dms: dict[str, Arrival] = {}
        self.others: set[str] = set()
        self._send = [str(program), "send", self.settings["apns.ca_file"], url]

    async def plain_cpu_us(self, count: int) -> float:
        """What Go's HTTP/2 client spends on a push, with no rules, state or Kafka."""

        def run() -> float:
            with subprocess.Popen([*self._send, str(count)]) as sender:
                _, status, usage = os.wait4(sender.pid, 0)
            if status:
                raise TocsinError("the plain sender failed")
            return (usage.ru_utime + usage.ru_stime) / count * 1e6

        return await asyncio.to_thread(run)

    async def listen(self, output: asyncio.StreamReader) -> None:
        rest = b""
        while chunk := await output.read(1 << 20):
            lines, _, rest = (rest + chunk).rpartition(b"\n")
            for at, token, body in _decode_lines(lines):
                if (push := body.tocsin) is None or push.kind == "sync":
                    continue
                if push.kind == "dm":
                    self.dms.setdefault(push.message_id, Arrival(at, token, push.badge))
                else:
                    self.others.add(token)


@asynccontextmanager
async def open_phones() -> AsyncIterator[Phones]:
    if shutil.which("go") is None:
        raise TocsinError("go is missing: install golang-go")
    with tempfile.TemporaryDirectory(prefix="tocsin-") as folder:
        program, keys = Path(folder, "phones"), Credentials(Path(folder))
        build = ["go", "build", "-o", program, Path(__file__).with_suffix(".go")]
        await asyncio.to_thread(subprocess.run, build, check=True)
        keys.issue_keys("https://127.0.0.1", replace=False)
        server = await asyncio.create_subprocess_exec(
            program, "serve", keys.server_file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        try:
            port = int(await server.stdout.readline())
            phones = Phones(program, keys, f"https://127.0.0.1:{port}")
            listening = asyncio.create_task(phones.listen(server.stdout))
            yield phones
        finally:
            server.kill()
            await server.wait()
        await listening
