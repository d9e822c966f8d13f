"""Reading one event: its limits, its CloudEvents envelope, and errors that name the field."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from tocsin.schemas import upcasting
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import CATALOGUE, EventData
from tocsin.schemas.fields import EXACT, UNUSUAL, USUAL, Flag, Id, IdOrEmpty, Timestamp
from tocsin.schemas.surrogates import HALF_A_PAIR, Mended, as_written, decode_mended, mend
from tocsin.schemas.time import DAY, NEVER, to_instant
from tocsin.schemas.upcasting import FIRST_PARSER, LATEST_PARSER, MEANINGS, Meaning

MAX_EVENT_BYTES = 512 * 1024
MAX_DEPTH = 16
MAX_IGNORED = 16
DEFAULT_WORKSPACE = "default"
SPEC_VERSION = "1.0"

_M = TypeVar("_M", bound=BaseModel)
_SPLIT_AT_ONCE = 1024 * 1024
_PIECE_BYTES = 16 * 1024
_COMMAS_TRIED = 32
_LATEST_TIME = NEVER - 365 * DAY
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_CAUSES = {
    "missing": "is required",
    "bool_type": "must be true or false",
    "int_type": "must be an integer",
    "float_type": "must be a number",
    "string_type": "must be a string",
    "tuple_type": "must be a list",
    "dict_type": "must be an object",
    "model_type": "must be an object",
    "too_long": "has {actual_length:,} items, and the limit is {max_length:,}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
}
_NOT_JSON = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
_decode = msgspec.json.Decoder().decode
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Envelope(BaseModel):
    """An event's CloudEvents attributes, without its `data`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    id: Id
    type: Id
    time: Timestamp
    workspace: Id = DEFAULT_WORKSPACE
    source: IdOrEmpty = ""
    backfill: Flag = False


class Event(msgspec.Struct, gc=False):
    """A valid event. `data` is None when this release does not know its type."""

    id: str
    type: str
    time: int
    workspace: str
    source: str
    backfill: bool
    traceparent: str | None
    data: EventData | None
    parser_version: int = LATEST_PARSER
    meaning: Meaning = MEANINGS[LATEST_PARSER]
    # The members of `data` that had no effect: unknown fields, and newer fields with unusable
    # values.
    ignored: tuple[str, ...] = ()


def parse_event(raw: bytes, parser_version: int = LATEST_PARSER) -> Event:
    """Read one event from its JSON, or raise `InvalidEvent`."""
    return read_event(decode_event(raw), parser_version)


def decode_event(raw: bytes) -> dict[str, Any]:
    """Decode an event's JSON within the limits of size and depth."""
    if len(raw) > MAX_EVENT_BYTES:
        raise too_large(len(raw))
    try:
        document = _decode_leniently(raw)
    except RecursionError:
        raise InvalidEvent("event", _TOO_DEEP) from None
    except UnicodeDecodeError:
        raise InvalidEvent("event", "is not valid UTF-8") from None
    except msgspec.DecodeError as error:
        detail = str(error).removeprefix("JSON is malformed: ")
        raise InvalidEvent("event", f"is not valid JSON: {detail}") from None
    if not isinstance(document, dict):
        raise InvalidEvent("event", "must be a JSON object")
    if raw.count(b"{") + raw.count(b"[") > MAX_DEPTH and _is_too_deep(document):
        raise InvalidEvent("event", _TOO_DEEP)
    return document


def read_event(document: dict[str, Any], parser_version: int = LATEST_PARSER) -> Event:
    """Validate a decoded event."""
    head = validate(Envelope, document, "", parser_version)
    if document.get("specversion") not in (None, SPEC_VERSION):
        raise InvalidEvent("specversion", f'must be "{SPEC_VERSION}"')
    time = to_instant(head.time)
    if not 0 <= time <= _LATEST_TIME:
        raise InvalidEvent("time", "must lie between the years 1970 and 9998")
    name = head.type.lower()
    model = CATALOGUE.get(name)
    data: EventData | None = None
    ignored: tuple[str, ...] = ()
    if model is not None and model.since_parser <= parser_version:
        data, ignored = _read_data(model, document.get("data"), parser_version)
        if parser_version != LATEST_PARSER:
            data = upcasting.upcast(data, parser_version)
    if type(document) is Mended and parser_version != FIRST_PARSER:
        refuse_halves(head, document, document.exact, "")
        refuse_halves(data, document.get("data"), document.exact.get("data"), "data.")
    # W3C Trace Context says to ignore a malformed parent.
    parent = document.get("traceparent")
    if not (isinstance(parent, str) and _TRACEPARENT.fullmatch(parent)):
        parent = None
    return Event(
        head.id,
        name,
        time,
        head.workspace,
        head.source,
        head.backfill,
        parent,
        data,
        parser_version,
        MEANINGS[parser_version],
        ignored,
    )


def refuse_halves(read: BaseModel | None, mended: Any, exact: Any, path: str) -> None:
    """Refuse half a surrogate pair in any field that was read, except the preview."""
    for name in sorted(read.model_fields_set - {"preview"}) if read else ():
        if mended.get(name) != exact.get(name):
            raise InvalidEvent(path + name, HALF_A_PAIR)


def _read_data(
    model: type[EventData], given: Any, parser_version: int
) -> tuple[EventData, tuple[str, ...]]:
    """Validate an event's `data`, and return it with the names of the ignored fields.

    An invalid field that an earlier release ignored is dropped, unless it is in `never_dropped`.
    """
    usable = (
        given
        if parser_version == LATEST_PARSER
        else upcasting.as_seen_then(model, given, parser_version)
    )
    dropped: dict[str, InvalidEvent] = {}
    while True:
        try:
            data = validate(model, usable, "data", parser_version)
            break
        except InvalidEvent as fault:
            field_path = f"{fault.field.partition('[')[0]}."
            added = chain(*model.added_fields.values())
            name = next((n for n in added if field_path.startswith(f"data.{n}.")), None)
            if name is None or name in model.never_dropped or name in dropped:
                # If the event is invalid without a dropped field, report why it was dropped.
                needed = "group_ids" if fault.field == "data.user_ids" else name or ""
                raise dropped.get(needed, fault) from None
            dropped[name], usable = fault, upcasting.without(usable, name)
    known = data.__pydantic_fields_set__
    if len(known) == len(given) and "rules" not in known and not dropped:
        preview = data.__dict__.get("preview")
        if preview is None or len(preview.__pydantic_fields_set__) == len(given["preview"]):
            return data, ()
    return data, tuple(islice(_unread(data, given), MAX_IGNORED))


def _unread(read: object, given: object, path: str = "") -> Iterator[str]:
    if isinstance(read, BaseModel) and isinstance(given, dict):
        for name, value in given.items():
            if name not in read.__pydantic_fields_set__:
                yield from () if value is None else (path + name[:64],)
            elif isinstance(value, dict) or name == "rules":
                yield from _unread(getattr(read, name), value, f"{path}{name}.")
    elif isinstance(read, tuple) and isinstance(given, list):
        for each, value in zip(read, filter(None, given), strict=False):
            yield from _unread(each, value, path)


def split_batch(raw: bytes) -> list[bytes]:
    return list(each_in_batch(raw))


def each_in_batch(raw: bytes) -> Iterable[bytes]:
    """The exact bytes of each event in a JSON array. Anything else counts as one event."""
    if raw[:1] == b"{" or raw.lstrip()[:1] != b"[":
        return [raw]
    with suppress(*_NOT_JSON):
        return _items(raw)
    with suppress(*_NOT_JSON):
        return as_written(_items(mended := mend(raw)), mended, raw)
    return [raw]


def _items(array: bytes) -> Iterable[bytes]:
    if len(array) <= _SPLIT_AT_ONCE:
        return [bytes(item) for item in _decode_array(array)]
    _skim(array)
    return _in_pieces(array.strip()[1:-1])


def _in_pieces(items: bytes) -> Iterator[bytes]:
    """Splits a valid array of millions of items with little memory, and with no long pause.

    A comma lies between two items if what comes before it can be closed as an array.
    """
    start, reach = 0, _PIECE_BYTES
    while start < len(items):
        end = start + reach
        for _ in range(_COMMAS_TRIED):
            if (end := items.find(b",", end + 1)) < 0:
                yield from map(bytes, _decode_array(b"[%b]" % items[start:]))
                return
            with suppress(msgspec.DecodeError):
                piece = _decode_array(b"[%b]" % items[start:end])
                break
        else:
            # No comma nearby ends an item. Such items are large, so try a longer piece.
            reach *= 4
            continue
        yield from map(bytes, piece)
        start, reach = end + 1, _PIECE_BYTES


def too_large(size: int) -> InvalidEvent:
    return InvalidEvent("event", f"is {size:,} bytes long, and the limit is {MAX_EVENT_BYTES:,}")


def validate(model: type[_M], value: object, path: str, parser_version: int = LATEST_PARSER) -> _M:
    """Validate `value`, found at `path`, with `null` meaning absent."""
    if value is None:
        raise InvalidEvent(path, "is required")
    check = model.__pydantic_validator__.validate_python
    context = EXACT if parser_version == FIRST_PARSER else None
    result: _M
    try:
        result = check(value, context=context)
    except ValidationError:
        try:
            result = check(_without_nulls(value), context=context)
        except ValidationError as error:
            raise _first_fault(error.errors(include_input=False), path) from None
        if MEANINGS[parser_version].refuses_null_lists:
            _refuse_null_lists(result, value, path)
    return result


def _refuse_null_lists(read: BaseModel, given: Any, path: str) -> None:
    """Refuse a list of only nulls, which would be read as empty and erase the stored list."""
    for name, field in type(read).model_fields.items():
        items, kept = given.get(name), getattr(read, name)
        if not (items and isinstance(items, list)):
            continue
        field_path = f"{path}.{name}".lstrip(".")
        if not kept and field.default != ():
            raise InvalidEvent(f"{field_path}[0]", "must not be null: for an empty list, send []")
        indexes = (index for index, item in enumerate(items) if item is not None)
        for index, each in zip(indexes, kept, strict=True):
            if isinstance(each, BaseModel):
                _refuse_null_lists(each, items[index], f"{field_path}[{index}]")


def _decode_leniently(raw: bytes) -> object:
    try:
        return _decode(raw)
    except msgspec.DecodeError:
        return decode_mended(raw)


def _is_too_deep(document: object) -> bool:
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)  # type: ignore[attr-defined]
            if isinstance(child, dict | list)
        ]
    return bool(level)


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value


def _first_fault(faults: list[ErrorDetails], path: str) -> InvalidEvent:
    fault = next(fault for fault in faults if USUAL not in fault["loc"])
    steps = [step for step in fault["loc"] if step not in (UNUSUAL, "[key]")]
    context = fault.get("ctx", {})
    raised = context.get("error")
    if isinstance(raised, InvalidEvent):
        steps.append(raised.field)
        cause = raised.cause
    elif raised is not None:
        cause = str(raised)
    else:
        template = _CAUSES.get(fault["type"])
        cause = template.format(**context) if template else fault["msg"]
    for step in steps:
        path += f"[{step}]" if isinstance(step, int) else f".{step[:64]}"
    return InvalidEvent(path.lstrip("."), cause)
