"""The mirror's answers to liveness and readiness probes."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from tocsin.schemas.errors import TocsinError
from tocsin.settings.postgres import MirrorSettings

logger = logging.getLogger(__name__)


@asynccontextmanager
async def health_endpoint(mirror: MirrorSettings, state: Callable[[], str]) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        # A restart mends no outage, so a mirror that is retrying is alive.
        return web.json_response({"state": state()})

    async def ready(_: web.Request) -> web.Response:
        status = 200 if state() in ("leading", "standby") else 503
        return web.json_response({"state": state()}, status=status)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, mirror.host, mirror.port).start()
        except OSError as error:
            raise TocsinError(f"settings mirror.host and mirror.port: {error.strerror}") from None
        logger.info("health checks on %s port %d", *runner.addresses[0][:2])
        yield
    finally:
        await runner.cleanup()
