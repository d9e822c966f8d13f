"""`tocsin serve`: the ingest API, the gateway and the console, on one port."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import StreamReader, web
from aiohttp.typedefs import Handler

from tocsin.connectors.listening import base_url, listening
from tocsin.schemas.errors import SettingsError
from tocsin.server import client, console, gateway, ingest, mail, people
from tocsin.server.backend import DEADLINE_SECONDS, NO_KAFKA, Backend, Unavailable
from tocsin.server.kafka.backend import KafkaBackend
from tocsin.server.metrics import Requests, observe_backend
from tocsin.server.openapi import DOCUMENT_PATH, openapi_document
from tocsin.server.problems import json_response, problems
from tocsin.settings import Settings

logger = logging.getLogger(__name__)

_PARTS = {
    "ingest API": ingest,
    "people API": people,
    "gateway": gateway,
    "console": console,
    "links and bounces of mail": mail,
}
# These two shutdown waits together stay within the 30 seconds that Kubernetes grants.
_UPLOAD_SECONDS = 5
_ANSWER_SECONDS = DEADLINE_SECONDS + 1


class _Uploads:
    """Requests whose bodies are still arriving. aiohttp stops reading them once it shuts down."""

    def __init__(self) -> None:
        self._bodies: set[StreamReader] = set()

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._bodies.add(request.content)
        try:
            return await handler(request)
        finally:
            self._bodies.discard(request.content)

    async def finish(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_UPLOAD_SECONDS):
                while not all(body.is_eof() for body in self._bodies):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)


def build_app(backend: Backend) -> web.Application:
    """Build the app from the parts whose authentication is configured."""
    settings = backend.settings
    parts = [part for part in _PARTS.values() if part.is_configured(settings)]
    if not parts:
        raise SettingsError(
            "tocsin serve does not start without authentication: set serve.api_keys.NAME.key and "
            "serve.api_keys.NAME.workspaces for the ingest API, or configure the gateway's or "
            "the console's"
        )
    has_been_ready = False

    async def watch(_: web.Application) -> AsyncIterator[None]:
        watching = asyncio.create_task(backend.watch())
        yield
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching

    async def alive(_: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def ready(request: web.Request) -> web.Response:
        nonlocal has_been_ready
        has_been_ready |= not backend.fault
        if backend.fault and not (has_been_ready and "once" in request.query):
            raise Unavailable(NO_KAFKA)
        return json_response({"status": "ok"})

    async def describe(_: web.Request) -> web.Response:
        return json_response(openapi_document())

    requests = Requests()
    observe_backend(backend)
    app = web.Application(middlewares=[requests.count, problems])
    app.cleanup_ctx.append(watch)
    app.add_routes(
        [
            web.get("/healthz", alive),
            web.get("/readyz", ready),
            web.get(DOCUMENT_PATH, describe),
        ]
    )
    if gateway in parts:
        app.add_routes(client.routes(settings))
    for part in parts:
        before = set(app.router.routes())
        part.attach(app, backend)
        added = [route for route in app.router.routes() if route not in before]
        requests.watch(part.__name__.rpartition(".")[2], added)
    # The backend closes last, because the parts may append while they shut down.
    app.on_cleanup.append(lambda _: backend.close())
    return app


@asynccontextmanager
async def serving(app: web.Application, settings: Settings) -> AsyncIterator[str]:
    """Serve the app and yield its base URL. On exit, finish the requests that have begun."""
    # aiohttp logs a request that it cannot parse with the offending line, which may hold a key.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
    uploads = _Uploads()
    app.middlewares.append(uploads.track)
    host, port = settings.serve.host, settings.serve.port
    async with listening(app, "serve", host, port, shutdown_seconds=_ANSWER_SECONDS) as runner:
        url = base_url(*runner.addresses[0][:2])
        names = ", ".join(name for name, part in _PARTS.items() if part.is_configured(settings))
        logger.info("listening on %s (%s)", url, names)
        yield url
        for site in runner.sites:
            await site.stop()
        logger.info("draining")
        await uploads.finish()


def stop_signal() -> asyncio.Event:
    """An event that SIGTERM or SIGINT sets."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


async def serve(settings: Settings) -> None:
    stopping = stop_signal()
    async with serving(build_app(KafkaBackend(settings)), settings):
        await stopping.wait()
