"""A worker's HTTP side: health checks, and the internal calls behind `serve` and `explain`."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Protocol

import msgspec
from aiohttp import web

from tocsin.connectors.listening import base_url, listening
from tocsin.connectors.workers import LOOKUP_PATH
from tocsin.schemas.control import PartitionReport, StandbyReport
from tocsin.schemas.errors import Trouble
from tocsin.schemas.lookup import Query
from tocsin.schemas.queries import ANY_PERSON_QUERY, PersonQuery
from tocsin.settings.worker import WorkerSettings

_MAX_QUERY_BYTES = 8 * 1024 * 1024
_decode_query = msgspec.json.Decoder(Query | ANY_PERSON_QUERY).decode


class Inspected(Protocol):
    def partitions(self) -> tuple[PartitionReport, ...]: ...

    def standbys(self) -> tuple[StandbyReport, ...]: ...

    def troubles(self) -> tuple[Trouble, ...]: ...

    def is_ready(self) -> bool: ...

    async def look_up(self, query: Query | PersonQuery[Any]) -> object | None: ...


@asynccontextmanager
async def worker_api(settings: WorkerSettings, worker: Inspected) -> AsyncIterator[str]:
    """Serve the endpoints, and yield the base URL at which other processes reach them."""

    def answer(body: object, status: int = 200) -> web.Response:
        encoded = msgspec.json.encode(body)
        return web.Response(body=encoded, status=status, content_type="application/json")

    async def alive(_: web.Request) -> web.Response:
        stalled = [
            each for each in worker.partitions() if each.stalled_for > settings.stall_timeout
        ]
        return answer({"stalled": stalled}, 503 if stalled else 200)

    async def ready(_: web.Request) -> web.Response:
        body = {"partitions": worker.partitions(), "standbys": worker.standbys()}
        return answer(body | {"troubles": worker.troubles()}, 200 if worker.is_ready() else 503)

    def check_key(request: web.Request) -> None:
        key = settings.internal_key
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if key is None or not hmac.compare_digest(
            given, f"Bearer {key.get_secret_value()}".encode()
        ):
            body = '{"error":"wrong worker.internal_key"}'
            raise web.HTTPUnauthorized(text=body, content_type="application/json")

    async def look_up(request: web.Request) -> web.Response:
        check_key(request)
        try:
            query = _decode_query(await request.read())
        except msgspec.DecodeError as error:
            return answer({"error": str(error)}, 400)
        if (found := await worker.look_up(query)) is None:
            return answer({"error": "not this worker's partition"}, 421)
        return answer(found)

    app = web.Application(client_max_size=_MAX_QUERY_BYTES)
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    app.add_routes([web.post(LOOKUP_PATH, look_up)])
    async with listening(app, "worker", settings.host, settings.port) as runner:
        yield base_url(settings.advertised_host or settings.host, runner.addresses[0][1])
