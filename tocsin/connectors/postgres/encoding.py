"""Turning an application's event into the validated JSON that the log keeps."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from uuid import uuid4

import msgspec
from opentelemetry import trace
from pydantic import BaseModel

from tocsin.schemas.envelope import MAX_DEPTH, parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import EventData
from tocsin.schemas.surrogates import HALF_A_PAIR
from tocsin.schemas.time import to_datetime, wall_clock
from tocsin.schemas.unknown import nearest_type

AnyEvent = EventData | Mapping[str, Any]


class Encoded(NamedTuple):
    id: str
    json: str


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        given = value.model_fields_set
        return {name: item for name, item in vars(value).items() if name in given}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):  # a subclass, such as a template engine's safe string
        return "".join(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def encode_event(event: AnyEvent, envelope: Mapping[str, object]) -> Encoded:
    """Complete and validate an event. `envelope` holds the members given as keyword arguments."""
    document = _document(event)
    for name, value in envelope.items():
        if value is not None and document.setdefault(name, value) != value:
            raise InvalidEvent(name, "is in the event, and an argument gives it another value")
    document.setdefault("id", str(uuid4()))
    document.setdefault("time", to_datetime(wall_clock()))
    span = trace.get_current_span().get_span_context()
    if span.is_valid:
        parent = f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
        document.setdefault("traceparent", parent)
    try:
        raw = _encode(document)
    except UnicodeEncodeError:
        raise InvalidEvent("event", HALF_A_PAIR) from None
    except TypeError as error:
        raise InvalidEvent("event", f"cannot be written as JSON: {error}") from None
    except RecursionError:
        raise InvalidEvent("event", f"is nested more than {MAX_DEPTH} levels deep") from None
    parsed = parse_event(raw)
    if parsed.data is None:
        # Refuse an unknown type here, because the engine would ignore it silently.
        nearest = nearest_type(parsed.type)
        raise InvalidEvent("type", f"is not an event type: did you mean {nearest}?")
    for name in ("id", "workspace", "source"):
        if "\0" in getattr(parsed, name):
            raise InvalidEvent(name, "must not hold NUL")
    return Encoded(parsed.id, raw.decode())


def _document(event: object) -> dict[str, Any]:
    if isinstance(event, EventData):
        return {"type": event.type, "data": event}
    if not isinstance(event, Mapping):
        raise InvalidEvent("event", "must be a dict, or an instance of a class in tocsin.events")
    document = {name: value for name, value in event.items() if value is not None}
    data = document.get("data")
    if isinstance(data, EventData) and document.setdefault("type", data.type) != data.type:
        raise InvalidEvent("type", f"must be {data.type}, as its data is")
    return document
