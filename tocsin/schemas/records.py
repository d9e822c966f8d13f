"""From a record of `events` or `presence` to the JSON of each event in it.

A rebuild reads old records with this code, so what a shape means must never change.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from tocsin.schemas.envelope import Event, decode_event, each_in_batch, parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.surrogates import encode_exactly, exact
from tocsin.schemas.upcasting import LATEST_PARSER, SECOND_PARSER

Headers = Sequence[tuple[str, bytes | None]]

# The envelope's members that may come from columns of an outbox table.
_COLUMNS = ("id", "type", "time", "workspace", "source", "backfill", "traceparent")
_FLAGS = {"true": True, "false": False}
# The deepest nesting is a schema envelope around an envelope of columns around an escaped string.
_MOST_WRAPPERS = 3
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)

_decode = msgspec.json.Decoder().decode
_skim = msgspec.json.Decoder(msgspec.Raw).decode


def events_in(key: bytes | None, value: bytes | None, headers: Headers) -> list[bytes]:
    return list(each_event_in(key, value, headers))


def each_event_in(
    key: bytes | None, value: bytes | None, headers: Headers, parser_version: int = LATEST_PARSER
) -> Iterable[bytes]:
    """Split a record into events.

    What cannot be split is returned whole, for the parser to refuse.
    """
    value = value or b""
    if headers:
        named = {name.lower(): text for name, text in headers if text is not None}
        try:
            if named.get("content-type", b"").lower().startswith(b"application/cloudevents"):
                return map(_with_plain_data, each_in_batch(value))
            if "ce_type" in named or "ce_id" in named:
                return [binary_event(_attributes(named), value)]
            # Debezium's outbox router sets this header on every record.
            if "id" in named:
                return _outbox_events(key, value, named, parser_version)
        except _UNREADABLE:
            pass
    return each_in_batch(value)


def binary_event(attributes: Mapping[str, str], data: bytes) -> bytes:
    """The structured form of a binary-mode CloudEvent."""
    event: dict[str, Any] = dict(attributes)
    try:
        event["data"] = _one_value(data) if data else None
    except _UNREADABLE:
        # The parser refuses this, and the dead letter keeps the bytes.
        event |= {"data": "not JSON", "data_base64": b64encode(data).decode()}
    return encode_exactly(_with_flags(event))


def parse_placed(
    raw: bytes, partition: int, partitions: int, parser_version: int = LATEST_PARSER
) -> Event:
    """Read an event, and refuse it on another workspace's partition, where it has no order."""
    event = parse_event(raw, parser_version)
    if (own := workspace_partition(event.workspace, partitions)) != partition:
        raise InvalidEvent(
            "workspace",
            f"{event.workspace!r} belongs on partition {own}, not {partition}: key each record by "
            "its workspace, and with librdkafka set partitioner=murmur2_random",
        )
    return event


def _attributes(headers: Mapping[str, bytes]) -> dict[str, str]:
    found = {name[3:]: text for name, text in headers.items() if name.startswith("ce_")}
    if "traceparent" in headers:
        found.setdefault("traceparent", headers["traceparent"])
    return {name: text.decode() for name, text in found.items()}


def _with_plain_data(raw: bytes) -> bytes:
    """Decode `data_base64`, which the CloudEvents SDKs write when they are given JSON as bytes."""
    if b'"data_base64"' in raw:
        with suppress(*_UNREADABLE):
            event = exact(decode_event(raw))
            if event.get("data") is None and isinstance(event.get("data_base64"), str):
                data = b64decode(event.pop("data_base64"), validate=True)
                return encode_exactly(event | {"data": _one_value(data)})
    return raw


def _outbox_events(
    key: bytes | None, value: bytes, headers: Mapping[str, bytes], parser_version: int
) -> Iterable[bytes]:
    """The events of an outbox row, whose payload is an array, an event, or an event's `data`."""
    columns = {name: _converted(headers[name]) for name in _COLUMNS if name in headers}
    payload = _document(value)
    for _ in range(_MOST_WRAPPERS):
        if isinstance(payload, str):
            value = payload.encode(errors="backslashreplace")
            payload = _document(value)
        elif isinstance(payload, dict) and "payload" in payload and "data" not in payload:
            columns |= {name: payload[name] for name in _COLUMNS if payload.get(name) is not None}
            payload = payload["payload"]
            value = encode_exactly(payload)
    if parser_version <= SECOND_PARSER:
        # In these parser versions, the key gave the workspace only if the payload was an event's
        # `data`, and the events of an array used no columns.
        if isinstance(payload, list):
            return each_in_batch(value)
        if isinstance(payload, dict) and "data" in payload:
            key = None
    if key and "workspace" not in columns:
        # A key that is not text gives an invalid workspace, which matters only if the event has
        # none.
        try:
            columns["workspace"] = _converted(key)
        except UnicodeDecodeError:
            columns["workspace"] = ""
    if isinstance(payload, list):
        shared = {name: columns[name] for name in ("workspace",) if name in columns}
        return (_completed(raw, shared) for raw in each_in_batch(value))
    if not isinstance(payload, dict):
        raise ValueError("the payload holds no event")
    if "data" not in payload:
        return [encode_exactly(_with_flags(columns) | {"data": payload})]
    return [_completed(value, columns)]


def _completed(raw: bytes, columns: Mapping[str, object]) -> bytes:
    """The event, with its missing members filled in from the columns."""
    with suppress(*_UNREADABLE):
        if isinstance(event := _document(raw), dict):
            missing = {name: each for name, each in columns.items() if event.get(name) is None}
            return encode_exactly(event | _with_flags(missing)) if missing else raw
    return raw


def _converted(text: bytes) -> object:
    """Decode a key or header, removing the JsonConverter's quotes or envelope if it has them."""
    if text.startswith((b'"', b'{"schema"')):
        with suppress(*_UNREADABLE):
            found = _decode(text)
            return found.get("payload") if isinstance(found, dict) else found
    return text.decode()


def _with_flags(event: dict[str, Any]) -> dict[str, Any]:
    if isinstance(text := event.get("backfill"), str):
        event["backfill"] = _FLAGS.get(text.lower(), text)
    return event


def _one_value(raw: bytes) -> object:
    """Check that `raw` is one JSON value, so that it cannot close `data` and add members."""
    try:
        return _skim(raw)
    except msgspec.DecodeError:
        decode_event(raw)
        return msgspec.Raw(raw)


def _document(raw: bytes) -> object:
    # An event's limits do not apply to its wrappers, so `decode_event` is used only for text with
    # half a surrogate pair.
    try:
        return _decode(raw)
    except msgspec.DecodeError:
        return exact(decode_event(raw))
