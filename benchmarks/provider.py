"""The sandbox APNs in a process of its own, so that it never waits for the load generator."""

import asyncio
import multiprocessing
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from tocsin.schemas.errors import TocsinError
from tocsin.testing.sandbox import Received, Sandbox


class Arrivals(NamedTuple):
    # When the request for each DM came, by message ID, in epoch microseconds.
    dms: dict[str, int]
    others: int
    last_other: int


class Provider:
    def __init__(self, pipe: Connection, settings: dict[str, str]) -> None:
        self.settings = settings
        self._pipe = pipe

    async def take(self) -> Arrivals:
        """What has arrived since the last call."""
        self._pipe.send(None)
        arrivals, refused = await asyncio.to_thread(self._pipe.recv)
        if refused:
            raise TocsinError(f"the sandbox refused a push: {refused}")
        return Arrivals(*arrivals)


@asynccontextmanager
async def open_provider() -> AsyncIterator[Provider]:
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    process = context.Process(target=_serve, args=(far_end,), daemon=True)
    process.start()
    far_end.close()
    try:
        yield Provider(pipe, await asyncio.to_thread(pipe.recv))
    finally:
        pipe.close()
        await asyncio.to_thread(process.join)


def _serve(pipe: Connection) -> None:
    notes: list[tuple[str | None, int]] = []
    refusals: list[str | None] = []

    def note(record: Received) -> None:
        sandbox.received.clear()  # or the collector's pauses would grow with the run
        notes.append((record.payload["message_id"] if record.kind == "dm" else None, record.time))
        if record.status != 200:
            refusals.append(record.reason)

    with Sandbox(on_push=note) as sandbox, suppress(EOFError, KeyboardInterrupt):
        pipe.send({key: value for key, value in sandbox.settings.items() if key[:5] == "apns."})
        while True:
            pipe.recv()
            taken = notes[:]
            del notes[: len(taken)]
            others = [time for message_id, time in taken if message_id is None]
            dms = {message_id: time for message_id, time in taken if message_id is not None}
            pipe.send(((dms, len(others), max(others, default=0)), refusals[:1]))
