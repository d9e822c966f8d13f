"""Field types shared by the events: IDs, times, zones and case-blind enumerations."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Annotated, Any, get_args
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    PlainValidator,
    WithJsonSchema,
)
from pydantic_core import core_schema

from tocsin.schemas.time import parse_timestamp

MAX_ID_BYTES = 256
MAX_TOKEN_BYTES = 4096
MAX_SEQ = 2**63 - 1
# Labels in pydantic's error paths, which the parser removes again.
USUAL, UNUSUAL = "<usual>", "<unusual>"


def _usually(usual: core_schema.CoreSchema, otherwise: Callable[[Any], Any]) -> GetPydanticSchema:
    """Check the usual form in pydantic's Rust core, and call Python only for the rest."""
    schema = core_schema.union_schema(
        [(usual, USUAL), (core_schema.no_info_plain_validator_function(otherwise), UNUSUAL)],
        mode="left_to_right",
    )
    return GetPydanticSchema(lambda _type, _handler: schema)


def _bounded(limit: int, *, empty: bool = False) -> GetPydanticSchema:
    def read(value: object) -> str:
        if isinstance(value, int) and not isinstance(value, bool):
            value = str(value)
        if not isinstance(value, str):
            raise ValueError("must be a string or an integer")
        if not value and not empty:
            raise ValueError("must not be empty")
        if (size := len(value.encode())) > limit:
            raise ValueError(f"is {size:,} bytes long, and the limit is {limit:,}")
        return value

    # A character takes at most four bytes.
    return _usually(core_schema.str_schema(strict=True, min_length=1, max_length=limit // 4), read)


def any_case(*choices: Any) -> GetPydanticSchema:
    """Annotate a `Literal` so that it is read in any letter case."""
    names = [name for choice in choices for name in get_args(choice) or (choice,)]

    def read(value: object) -> str:
        if isinstance(value, str) and value.lower() in names:
            return value.lower()
        raise ValueError(f"must be one of {', '.join(names)}")

    exact = core_schema.literal_schema(names)
    return GetPydanticSchema(
        _usually(exact, read).get_pydantic_core_schema,
        lambda _schema, _handler: {"type": "string", "enum": names},
    )


def _timestamp(value: object) -> datetime:
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError("has no time zone")
        return value
    return parse_timestamp(value if isinstance(value, str) else "")


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def _zone(name: str) -> str:
    if zone := _zones().get(name.lower()):
        return zone
    raise ValueError("must be an IANA time zone such as Europe/Berlin")


def _clock_time(text: str) -> str:
    if found := re.fullmatch(r"((?:[01]\d|2[0-3]):[0-5]\d|24:00)(?::00)?", text, re.ASCII):
        return found[1]
    raise ValueError("must be a time of day as HH:MM")


def _provider(value: object) -> str:
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,63}", value):
        return value.lower()
    raise ValueError("must be apns, fcm, webpush or the name of an installed plug-in")


def _routing_value(value: object) -> str | int | float | bool:
    if isinstance(value, str | int | float):
        return value
    raise ValueError("must be a string, number or boolean: routing is a flat map")


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if item is not None}
    return value


_ID_JSON = WithJsonSchema({"type": ["string", "integer"], "maxLength": MAX_ID_BYTES})

Id = Annotated[str, _bounded(MAX_ID_BYTES), _ID_JSON]
IdOrEmpty = Annotated[str, _bounded(MAX_ID_BYTES, empty=True), _ID_JSON]
Token = Annotated[
    str, _bounded(MAX_TOKEN_BYTES), WithJsonSchema({"type": "string", "maxLength": MAX_TOKEN_BYTES})
]
Flag = Annotated[bool, Field(strict=True)]
Seq = Annotated[int, Field(strict=True, ge=1, le=MAX_SEQ)]
Position = Annotated[int, Field(strict=True, ge=0, le=MAX_SEQ)]
Timestamp = Annotated[datetime, BeforeValidator(_timestamp)]
Zone = Annotated[str, AfterValidator(_zone)]
ClockTime = Annotated[str, AfterValidator(_clock_time)]
ProviderName = Annotated[str, PlainValidator(_provider, json_schema_input_type=str)]
RoutingValue = str | int | float | bool
Routing = Annotated[
    dict[
        str,
        Annotated[
            RoutingValue, PlainValidator(_routing_value, json_schema_input_type=RoutingValue)
        ],
    ],
    BeforeValidator(_without_nulls),
]
