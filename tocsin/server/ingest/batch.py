"""From a request's body to the rows to append: all of them, or a problem."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from urllib.parse import unquote_to_bytes

import msgspec

from tocsin.schemas.envelope import MAX_DEPTH, MAX_EVENT_BYTES, parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import NotificationAcknowledged, PresenceUpdated
from tocsin.schemas.records import binary_event, each_event_in
from tocsin.schemas.unknown import nearest_type
from tocsin.server.ingest.keys import Caller
from tocsin.server.problems import Problem

MAX_BATCH_EVENTS = 10_000
MAX_LISTED_FAULTS = 20

_EPHEMERAL = (PresenceUpdated, NotificationAcknowledged)
_EVENTS_PER_TURN = 200
_STRUCTURED = [("content-type", b"application/cloudevents+json")]


class Fault(msgspec.Struct):
    """What is wrong with the event at `index`, which counts from 0."""

    index: int
    field: str
    cause: str


@dataclass
class Batch:
    lasting: list[tuple[str, bytes]] = field(default_factory=list)
    ephemeral: list[tuple[str, bytes]] = field(default_factory=list)
    unknown: list[Fault] = field(default_factory=list)


def events_of(body: bytes, headers: Mapping[str, str]) -> list[bytes]:
    """Each event's JSON, whether the request is in structured, batch or binary mode."""
    body = body.removeprefix(BOM_UTF8).strip()
    is_structured = headers.get("Content-Type", "").lower().startswith("application/cloudevents")
    if not is_structured and ("ce-type" in headers or "ce-id" in headers):
        return [binary_event(_attributes(headers), body)]
    events = list(islice(each_event_in(None, body, _STRUCTURED), MAX_BATCH_EVENTS + 1))
    if body.startswith(b"[") and events == [body]:
        raise Problem(400, f"the body {_why_not_an_array(body)}")
    if len(events) > MAX_BATCH_EVENTS:
        raise Problem(413, f"the batch has too many events: the limit is {MAX_BATCH_EVENTS:,}")
    return events


async def check(events: list[bytes], caller: Caller) -> Batch:
    batch = Batch()
    refusals: list[tuple[int, Fault]] = []
    for index, raw in enumerate(events):
        if len(refusals) == MAX_LISTED_FAULTS:
            break
        if index and not index % _EVENTS_PER_TURN:
            # Yield to the event loop, which also serves the gateway's connections.
            await asyncio.sleep(0)
        try:
            event = parse_event(raw)
        except InvalidEvent as error:
            status = 413 if len(raw) > MAX_EVENT_BYTES else 400
            refusals.append((status, Fault(index, error.field, _explained(error))))
            continue
        if not caller.may_write(event.workspace):
            cause = f"{event.workspace!r} is not among this API key's workspaces"
            refusals.append((403, Fault(index, "workspace", cause)))
            continue
        if event.data is None and len(batch.unknown) < MAX_LISTED_FAULTS:
            cause = f"is not an event type: did you mean {nearest_type(event.type)}?"
            batch.unknown.append(Fault(index, "type", cause))
        rows = batch.ephemeral if isinstance(event.data, _EPHEMERAL) else batch.lasting
        rows.append((event.workspace, raw))
    if refusals:
        status, first = refusals[0]
        detail = f"nothing was accepted: event {first.index}: {first.field}: {first.cause}"
        raise Problem(status, detail, errors=[fault for _, fault in refusals])
    return batch


def _explained(error: InvalidEvent) -> str:
    if (error.field, error.cause) == ("id", "is required"):
        return "is required: it is what makes a retry safe"
    return error.cause


def _attributes(headers: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for name, text in headers.items():
        if name.lower().startswith("ce-"):
            try:
                raw = unquote_to_bytes(text.encode(errors="surrogateescape"))
                found[name[3:].lower()] = raw.decode()
            except UnicodeError:
                raise Problem(400, f"the header {name[:64]} is not valid UTF-8") from None
    if (parent := headers.get("traceparent", "")) and parent.isascii():
        found.setdefault("traceparent", parent)
    return found


def _why_not_an_array(body: bytes) -> str:
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except RecursionError:
        return f"holds an event that is nested more than {MAX_DEPTH} levels deep"
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return f"is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"
    return "is not a JSON array"
