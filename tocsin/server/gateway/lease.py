"""This node's lease: one heartbeat that stands for those of all its connections."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress

from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import MINUTE, SECOND, wall_clock
from tocsin.server.backend import RETRY_SECONDS, Backend
from tocsin.server.gateway.presence import PresenceWriter

logger = logging.getLogger(__name__)

HEARTBEATS_PER_TTL = 6
_ABANDONED_AFTER = 10 * MINUTE


class Lease:
    def __init__(self, backend: Backend, writer: PresenceWriter) -> None:
        self._backend = backend
        self._writer = writer
        self._ttl = backend.settings.notify.presence_ttl
        self._node = secrets.token_hex(4)
        self._renewed_at = 0.0
        self._is_refused = False

    async def run(self) -> None:
        ttl = self._ttl / SECOND
        while True:
            started, pause = time.monotonic(), min(RETRY_SECONDS, ttl / HEARTBEATS_PER_TTL)
            # Do not renew while writes fail, or the lease would keep closed connections alive.
            if self._writer.has_connections and not self._writer.is_failing:
                with suppress(TocsinError):
                    await self._renew()
                    pause = ttl / HEARTBEATS_PER_TTL
            if time.monotonic() - self._renewed_at > ttl / 2:
                self._writer.report_under(None)
            await asyncio.sleep(started + pause - time.monotonic())

    async def _renew(self) -> None:
        heard_at, started, now = await self._backend.heartbeats(), time.monotonic(), wall_clock()
        abandoned = [
            node
            for node, heard in heard_at.items()
            if node != self._node and heard < now - self._ttl - _ABANDONED_AFTER
        ]
        is_refused = not await self._backend.announce({self._node: now} | dict.fromkeys(abandoned))
        if not is_refused:
            self._renewed_at = started
        elif not self._is_refused:
            logger.info("each connection sends heartbeats: this node may not write to control")
        self._is_refused = is_refused
        self._writer.report_under(None if is_refused else self._node)
