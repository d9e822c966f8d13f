"""A worker's HTTP side: health checks, and the internal call behind `tocsin serve`."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

import msgspec
from aiohttp import web

from tocsin.connectors.listening import base_url, listening
from tocsin.connectors.workers import PERSON_PATH
from tocsin.schemas.control import PartitionReport, StandbyReport
from tocsin.schemas.person import PersonView
from tocsin.settings.worker import WorkerSettings


class Inspected(Protocol):
    def partitions(self) -> tuple[PartitionReport, ...]: ...

    def standbys(self) -> tuple[StandbyReport, ...]: ...

    def is_ready(self) -> bool: ...

    def person(self, workspace: str, user_id: str) -> PersonView | None: ...


@asynccontextmanager
async def worker_api(settings: WorkerSettings, worker: Inspected) -> AsyncIterator[str]:
    """Serve, and give the base URL by which other processes reach this one."""

    def answer(body: object, status: int = 200) -> web.Response:
        encoded = msgspec.json.encode(body)
        return web.Response(body=encoded, status=status, content_type="application/json")

    async def alive(_: web.Request) -> web.Response:
        stalled = [report for report in worker.partitions() if report.state == "stalled"]
        return answer({"stalled": stalled}, 503 if stalled else 200)

    async def ready(_: web.Request) -> web.Response:
        body = {"partitions": worker.partitions(), "standbys": worker.standbys()}
        return answer(body, 200 if worker.is_ready() else 503)

    async def person(request: web.Request) -> web.Response:
        key = settings.internal_key
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if key is None or not hmac.compare_digest(
            given, f"Bearer {key.get_secret_value()}".encode()
        ):
            return answer({"error": "wrong worker.internal_key"}, 401)
        view = worker.person(request.query.get("workspace", ""), request.query.get("user", ""))
        return answer(view) if view else answer({"error": "not this worker's partition"}, 421)

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", alive), web.get("/readyz", ready), web.get(PERSON_PATH, person)]
    )
    async with listening(app, "worker", settings.host, settings.port) as runner:
        yield base_url(settings.advertised_host or settings.host, runner.addresses[0][1])
