"""The people API, with which an application's server acts for anybody in its key's workspaces."""

from functools import partial

from aiohttp import web

from tocsin.schemas.fields import MAX_ID_BYTES
from tocsin.server.backend import DEADLINE_SECONDS, Backend
from tocsin.server.bodies import read_body
from tocsin.server.gateway.device_api import MAX_BODY_BYTES, serve
from tocsin.server.gateway.device_routes import ENDPOINTS
from tocsin.server.gateway.endpoints import SERVER_PREFIX, Endpoint, Person
from tocsin.server.ingest import is_configured
from tocsin.server.ingest.keys import Keys
from tocsin.server.problems import Problem

__all__ = ["attach", "is_configured"]

# For the rate limit, a request counts as this many events, which cost a worker about as much.
_EVENTS_A_REQUEST = 5
# aiohttp's own pattern for a part of a path refuses braces, which an ID may have.
_PATTERN = SERVER_PREFIX.replace("}", ":[^/]+}")


def attach(app: web.Application, backend: Backend) -> None:
    handle = partial(_handle, backend, Keys(backend.settings.serve))
    own = (each for each in ENDPOINTS if each.for_servers)
    app.add_routes(
        web.route(each.method, _PATTERN + each.path, partial(handle, each)) for each in own
    )


async def _handle(
    backend: Backend, keys: Keys, endpoint: Endpoint, request: web.Request
) -> web.Response:
    caller = keys.caller(request.headers.get("Authorization", ""))
    caller.charge(_EVENTS_A_REQUEST)
    for name, value in request.match_info.items():
        if len(value.encode(errors="replace")) > MAX_ID_BYTES:
            raise Problem(400, f"{name}: is longer than {MAX_ID_BYTES} bytes", field=name)
    if not caller.may_write(request.match_info["workspace"]):
        raise Problem(403, "the API key is not for this workspace")
    body = await read_body(request, MAX_BODY_BYTES, DEADLINE_SECONDS)
    response = await serve(endpoint, Person(backend, **request.match_info), request, body)
    response.headers["Cache-Control"] = "no-store"
    return response
