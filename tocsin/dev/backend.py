"""The server's backend, over the engine in this process."""

import asyncio
from collections.abc import Callable, Iterable, Mapping

from tocsin.dev.engine import LocalEngine
from tocsin.processors.recipient import Outputs
from tocsin.processors.recipient.queries import answer
from tocsin.schemas.public import LiveRecord
from tocsin.schemas.queries import A, PersonQuery
from tocsin.schemas.time import wall_clock
from tocsin.server.backend import Deliver, Insight, Unavailable
from tocsin.settings import Settings

# The most steps whose live records may wait for the gateway.
_MAX_WAITING = 100_000


class LocalBackend:
    def __init__(self, settings: Settings, engine: LocalEngine, insight: Insight) -> None:
        self.settings, self.insight = settings, insight
        self.fault: str | None = None
        self._engine = engine

    async def append(self, rows: Iterable[tuple[str, bytes]], ephemeral: bool = False) -> None:
        if events := [raw for _, raw in rows]:
            self._engine.append(events, ephemeral=ephemeral)

    async def ask(self, query: PersonQuery[A]) -> A:
        return answer(self._engine.recipient, query, wall_clock())

    async def follow(self, deliver: Deliver, on_current: Callable[[bool], None]) -> None:
        waiting = asyncio.Queue[list[LiveRecord]](_MAX_WAITING)
        has_gap = False

        def take(outputs: Outputs) -> None:
            nonlocal has_gap
            has_gap |= waiting.full()
            if outputs.live and not has_gap:
                waiting.put_nowait(outputs.live)

        self._engine.listeners.append(take)
        on_current(True)
        try:
            while not has_gap:
                for record in await waiting.get():
                    await deliver(record)
                await asyncio.sleep(0)
            raise Unavailable("too many are waiting")
        finally:
            on_current(False)
            self._engine.listeners.remove(take)

    async def heartbeats(self) -> Mapping[str, int]:
        return {}

    async def announce(self, heartbeats: Mapping[str, int | None]) -> bool:
        """There are no leases here, so each connection sends its own heartbeats."""
        return False

    async def watch(self) -> None:
        """The engine is in this process, so there is no link to probe."""

    async def close(self) -> None:
        """The engine outlives the server."""
