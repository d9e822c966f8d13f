"""`POST /v1/events`."""

import msgspec
from aiohttp import web

from tocsin.server.backend import RETRY_SECONDS, Backend
from tocsin.server.bodies import read_body
from tocsin.server.ingest.batch import Fault, check, events_of
from tocsin.server.ingest.keys import Keys
from tocsin.server.problems import Problem, json_response
from tocsin.settings import Settings

PATH = "/v1/events"
MAX_BODY_BYTES = 8 * 1024 * 1024
# The limit on the bodies of all open requests together. It bounds memory while Kafka is slow.
MAX_HELD_BYTES = 16 * MAX_BODY_BYTES
READ_SECONDS = 30
# The rate limit counts this many bytes as one event, so a few huge events cost as much as many
# small ones.
BYTES_PER_EVENT = 1024


class Accepted(msgspec.Struct, omit_defaults=True):
    """The events are in Kafka. `ignored` lists those of a type that this release does not know."""

    accepted: int
    ignored: list[Fault] = []


def is_configured(settings: Settings) -> bool:
    return bool(settings.serve.api_keys)


def attach(app: web.Application, backend: Backend) -> None:
    app.router.add_post(PATH, _Ingest(backend).post)


class _Ingest:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._keys = Keys(backend.settings.serve)
        self._held_bytes = 0

    async def post(self, request: web.Request) -> web.Response:
        caller = self._keys.caller(request.headers.get("Authorization", ""))
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._held_bytes += size
            if self._held_bytes > MAX_HELD_BYTES:
                detail = "too many events are waiting for Kafka"
                raise Problem(503, detail, retry_after=RETRY_SECONDS)

        try:
            body = await read_body(request, MAX_BODY_BYTES, READ_SECONDS, hold)
            by_size = max(1, len(body) // BYTES_PER_EVENT)
            try:
                events = events_of(body, request.headers)
            except Problem:
                caller.charge(by_size)
                raise
            caller.charge(max(by_size, len(events)))
            batch = await check(events, caller)
            # Presence first: it decides how a message beside it is delivered.
            await self._backend.append(batch.ephemeral, ephemeral=True)
            await self._backend.append(batch.lasting)
        finally:
            self._held_bytes -= held
        return json_response(Accepted(len(events), batch.unknown), 202)
