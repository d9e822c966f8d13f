"""What all of a node's connections and requests share."""

import asyncio
from contextlib import suppress

from aiohttp import web

from tocsin.schemas.frames import CloseCode
from tocsin.server.backend import Backend, Unavailable
from tocsin.server.gateway.follower import Follower
from tocsin.server.gateway.hub import Hub
from tocsin.server.gateway.lease import Lease
from tocsin.server.gateway.link import BURST_SECONDS
from tocsin.server.gateway.presence import PresenceWriter
from tocsin.server.gateway.tokens import Tokens
from tocsin.server.limits import TokenBuckets
from tocsin.server.metrics import observe_gateway

_GOODBYE_SECONDS = 8


class Node:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.settings = backend.settings.gateway
        self.tokens = Tokens(self.settings)
        self.writer = PresenceWriter(backend)
        self.hub = Hub(self.writer, self.settings.max_connections_per_person)
        self.follower = Follower(backend, self.hub.deliver, self._on_gap)
        # Look-ups are limited for each person. Every request, connection and renewal costs a worker
        # one.
        rate = self.settings.max_requests_per_second
        self.look_ups = TokenBuckets(rate, rate * BURST_SECONDS)
        self.stopping = False
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, _: web.Application) -> None:
        observe_gateway(lambda: len(self.hub.links), lambda: self.follower.is_current)
        jobs = [self.writer.run(), Lease(self.backend, self.writer).run(), self.follower.run()]
        if self.tokens.key_set:
            jobs.append(self.tokens.key_set.keep_fresh())
        self._tasks = [asyncio.create_task(job) for job in jobs]

    async def stop(self, _: web.Application) -> None:
        """End presence now, so that pushes resume without waiting for the leases to lapse."""
        self.stopping = True
        self.hub.end_all(CloseCode.GOING_AWAY, "the server is stopping")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                while self.hub.links:
                    await self.writer.flush()
                    await asyncio.sleep(0.02)
                await self.writer.flush()

    def _on_gap(self) -> None:
        self.hub.end_all(CloseCode.UNAVAILABLE, "the server may have missed a notification")
