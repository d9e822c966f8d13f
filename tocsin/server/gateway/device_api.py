"""Serving the device API: a token acts on its own person and device, and on nothing else."""

from aiohttp import web
from pydantic import BaseModel

from tocsin.schemas.envelope import decode_event, refuse_halves, validate
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import EventData
from tocsin.schemas.person import PersonView
from tocsin.schemas.queries import ViewQuery
from tocsin.schemas.surrogates import exact
from tocsin.server.backend import DEADLINE_SECONDS
from tocsin.server.bodies import read_body
from tocsin.server.gateway.access import event_row, refusal
from tocsin.server.gateway.device_routes import FROM_THE_TOKEN, Reading, Writing
from tocsin.server.gateway.node import Node
from tocsin.server.gateway.tokens import Grant, Identity, InvalidToken
from tocsin.server.problems import Problem, json_response

MAX_BODY_BYTES = 64 * 1024


async def serve_reading(node: Node, route: Reading, request: web.Request) -> web.Response:
    grant = await _identify(node, request)
    return json_response(route.read(await _look_up(node, grant), grant.identity.device_id))


async def serve_writing(node: Node, route: Writing, request: web.Request) -> web.Response:
    grant = await _identify(node, request)
    identity = grant.identity
    try:
        body = await read_body(request, MAX_BODY_BYTES, DEADLINE_SECONDS)
        data = _event_data(route, identity, body)
        # After the body, which a client may send slowly.
        view = await _look_up(node, grant)
        if route.check is not None:
            route.check(data, view, node.backend.settings)
    except InvalidEvent as fault:
        field = "body" if fault.field == "event" else fault.field
        raise Problem(400, f"{field}: {fault.cause}", field=field) from None
    fields = data.model_dump(mode="json", exclude_none=True)
    await node.backend.append([event_row(identity, route.event, fields)], route.is_fleeting)
    return web.Response(status=202)


async def _identify(node: Node, request: web.Request) -> Grant:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        detail = "send the token as Authorization: Bearer"
        raise Problem(401, detail, headers={"WWW-Authenticate": "Bearer"})
    try:
        grant = await node.tokens.verify(token.strip())
    except InvalidToken as fault:
        challenge = 'Bearer error="invalid_token"'
        raise Problem(401, str(fault), headers={"WWW-Authenticate": challenge}) from None
    if wait := node.look_ups.take(grant.identity.person):
        raise Problem(429, "the person has made too many requests", retry_after=wait)
    return grant


async def _look_up(node: Node, grant: Grant) -> PersonView:
    view = await node.backend.ask(ViewQuery(*grant.identity.person))
    if reason := refusal(view, grant):
        raise Problem(403, reason)
    return view


def _event_data(route: Writing, identity: Identity, body: bytes) -> EventData:
    document = decode_event(body)
    for name in document:
        if name in FROM_THE_TOKEN:
            raise InvalidEvent(name, "comes from the token: leave it out")
        if name not in route.members:
            raise InvalidEvent(name[:64], f"is not one of {', '.join(route.members)}")
    own = {"user_id": identity.user_id, "device_id": identity.device_id}
    data = validate(route.event, document | own, "")
    refuse_halves(data, document, exact(document), "")
    _refuse_ignored(data, document, "")
    return data


def _refuse_ignored(read: object, given: object, path: str) -> None:
    """Refuse what an event's lenient reading passes over.

    A list or a map replaces the stored one, so an element that was dropped would be erased there.
    """
    if isinstance(read, BaseModel) and isinstance(given, dict):
        known = type(read).model_fields
        for name, value in given.items():
            place = f"{path}.{name[:64]}".lstrip(".")
            if name not in known:
                raise InvalidEvent(place, f"is not one of {', '.join(known)}")
            _refuse_ignored(getattr(read, name), value, place)
    elif isinstance(given, dict):
        for name, value in given.items():
            if value is None:
                raise InvalidEvent(f"{path}.{name[:64]}", "must not be null: send the whole map")
    elif isinstance(read, tuple) and isinstance(given, list):
        if None in given:
            raise InvalidEvent(f"{path}[{given.index(None)}]", "must not be null")
        for index, pair in enumerate(zip(read, given, strict=True)):
            _refuse_ignored(*pair, f"{path}[{index}]")
