"""The mirror's answers to liveness and readiness probes."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from tocsin.connectors.listening import listening
from tocsin.settings.postgres import MirrorSettings

logger = logging.getLogger(__name__)


@asynccontextmanager
async def health_endpoint(mirror: MirrorSettings, state: Callable[[], str]) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        # A mirror that is retrying counts as alive, because a restart would not fix an outage.
        return web.json_response({"state": state()})

    async def ready(_: web.Request) -> web.Response:
        status = 200 if state() in ("leading", "standby") else 503
        return web.json_response({"state": state()}, status=status)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    async with listening(app, "mirror", mirror.host, mirror.port) as runner:
        logger.info("health checks on %s port %d", *runner.addresses[0][:2])
        yield
