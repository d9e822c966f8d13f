"""Serving the device API: a token acts on its own person and device, and on nothing else."""

from aiohttp import web
from msgspec import Struct
from pydantic import BaseModel

from tocsin.schemas.envelope import decode_event, refuse_halves, validate
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import EventData
from tocsin.schemas.leases import source_of
from tocsin.schemas.own_events import own_event
from tocsin.schemas.surrogates import exact
from tocsin.server.backend import DEADLINE_SECONDS
from tocsin.server.bodies import read_body
from tocsin.server.gateway.access import refusal
from tocsin.server.gateway.endpoints import (
    FROM_THE_CALLER,
    Endpoint,
    Person,
    ReadEndpoint,
    WriteEndpoint,
)
from tocsin.server.gateway.node import Node
from tocsin.server.gateway.tokens import Grant, InvalidToken
from tocsin.server.problems import Problem, json_response

MAX_BODY_BYTES = 64 * 1024


async def serve_device(node: Node, endpoint: Endpoint, request: web.Request) -> web.Response:
    grant = await _identify(node, request)
    # The body is read before access is checked, since a client may send it slowly.
    body = await read_body(request, MAX_BODY_BYTES, DEADLINE_SECONDS)
    if reason := await refusal(node.backend, grant):
        raise Problem(403, reason)
    identity = grant.identity
    return await serve(
        endpoint, Person(node.backend, *identity.person, identity.device_id), request, body
    )


async def serve(
    endpoint: Endpoint, person: Person, request: web.Request, body: bytes
) -> web.Response:
    """Serve an endpoint. The caller must already be authorized to act for the person."""
    try:
        if isinstance(endpoint, ReadEndpoint):
            return json_response(await endpoint.read(person, _parameters(endpoint, request)))
        answer = await _write(endpoint, person, _event_data(endpoint, person, body))
    except InvalidEvent as fault:
        field = "body" if fault.field == "event" else fault.field
        raise Problem(400, f"{field}: {fault.cause}", field=field) from None
    return web.Response(status=202) if answer is None else json_response(answer)


def _parameters(endpoint: ReadEndpoint, request: web.Request) -> dict[str, str]:
    for name in request.query if endpoint.parameters else ():
        if name not in endpoint.parameters:
            raise InvalidEvent(name[:64], f"is not one of {', '.join(endpoint.parameters)}")
        if len(request.query.getall(name)) > 1:
            raise InvalidEvent(name, "must be given only once")
    return dict(request.query)


async def _write(endpoint: WriteEndpoint, person: Person, data: EventData) -> Struct | None:
    if endpoint.check is not None:
        endpoint.check(data, await person.view(endpoint.lists), person.backend.settings)
    if endpoint.settle is not None:
        return await endpoint.settle(person, data)
    fields = data.model_dump(mode="json", exclude_none=True)
    row = own_event(source_of(None), person.workspace, endpoint.event, fields)
    await person.backend.append([row], endpoint.is_fleeting)
    return None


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


def _event_data(route: WriteEndpoint, person: Person, body: bytes) -> EventData:
    document = decode_event(body)
    for name in document:
        if name in FROM_THE_CALLER:
            raise InvalidEvent(name, "comes from the token or the path: leave it out")
        if name not in route.members:
            raise InvalidEvent(name[:64], f"is not one of {', '.join(route.members)}")
    for name in route.required:
        if document.get(name) is None:
            raise InvalidEvent(name, "is required")
    own = {"user_id": person.user_id, "device_id": person.device_id}
    data = validate(route.event, document | own, "")
    refuse_halves(data, document, exact(document), "")
    _refuse_ignored(data, document, "")
    return data


def _refuse_ignored(read: object, given: object, path: str) -> None:
    """Refuse the unknown fields and nulls that the event parser would ignore.

    A list or a map replaces the stored one, so an ignored element would be deleted from it.
    """
    if isinstance(read, BaseModel) and isinstance(given, dict):
        known = type(read).model_fields
        for name, value in given.items():
            field_path = f"{path}.{name[:64]}".lstrip(".")
            if name not in known:
                raise InvalidEvent(field_path, f"is not one of {', '.join(known)}")
            _refuse_ignored(getattr(read, name), value, field_path)
    elif isinstance(given, dict):
        for name, value in given.items():
            if value is None:
                raise InvalidEvent(f"{path}.{name[:64]}", "must not be null: send the whole map")
    elif isinstance(read, tuple) and isinstance(given, list):
        if None in given:
            raise InvalidEvent(f"{path}[{given.index(None)}]", "must not be null")
        for index, pair in enumerate(zip(read, given, strict=True)):
            _refuse_ignored(*pair, f"{path}[{index}]")
