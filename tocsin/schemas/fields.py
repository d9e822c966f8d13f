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
    GetPydanticSchema,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic_core import SchemaValidator, core_schema

from tocsin.schemas.time import parse_timestamp
from tocsin.schemas.vocabulary import Weekday

MAX_ID_BYTES = 256
MAX_TOKEN_BYTES = 4096
MAX_ADDRESS_BYTES = 254
MAX_SEQ = 2**63 - 1
# Labels in pydantic's error paths, which the parser removes again.
USUAL, UNUSUAL = "<usual>", "<unusual>"

_LOCAL_PART = re.compile(r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*")
_DOMAIN = re.compile(r"((?!-)[A-Za-z0-9-]{1,63}(?<!-)\.)+[A-Za-z][A-Za-z0-9-]{1,62}")
_FLAGS = {"0": False, "1": True, "false": False, "true": True, "f": False, "t": True}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# The validation context for events of the first parser version, which accepted only exact
# spellings.
EXACT = {"exact": True}


def stop_at_first_fault(schema: object) -> None:
    """Make each list and map in a core schema give up at its first invalid element.

    Otherwise pydantic describes them all, which takes seconds for one event.
    """
    if isinstance(schema, dict):
        if schema.get("type") in ("tuple", "list", "dict"):
            schema["fail_fast"] = True
        schema = list(schema.values())
    for part in schema if isinstance(schema, list | tuple) else ():
        stop_at_first_fault(part)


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


def _also(usual: core_schema.CoreSchema, mend: Callable[[object], object]) -> GetPydanticSchema:
    """Also accept the spellings that exports use, which `mend` converts to the usual form."""
    check = SchemaValidator(usual).validate_python

    def read(value: object, info: core_schema.ValidationInfo) -> object:
        return check(value if info.context else mend(value))

    lenient = core_schema.with_info_plain_validator_function(read)
    schema = core_schema.union_schema([(usual, USUAL), (lenient, UNUSUAL)], mode="left_to_right")
    return GetPydanticSchema(lambda _type, _handler: schema, lambda _, handler: handler(usual))


def _whole_number(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    if isinstance(value, str) and (found := re.fullmatch(r"(\d{1,19})(?:\.0+)?", value, re.ASCII)):
        return int(found[1])
    return value


def _flag(value: object) -> object:
    return _FLAGS.get(str(value).lower(), value) if isinstance(value, int | str) else value


def _weekday(value: object, info: ValidationInfo) -> object:
    is_long = isinstance(value, str) and value.lower() in _WEEKDAYS and not info.context
    return str(value)[:3] if is_long else value


def _timestamp(value: object, info: ValidationInfo) -> datetime:
    if isinstance(value, str) and not (value.endswith("UTC") and info.context):
        return parse_timestamp(value)
    if not isinstance(value, datetime):
        return parse_timestamp("")
    if value.utcoffset() is None:
        raise ValueError("has no time zone")
    return value


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def zone_named(name: str) -> str:
    if zone := _zones().get(name.lower()):
        return zone
    raise ValueError("must be an IANA time zone such as Europe/Berlin")


def _clock_time(text: str, info: ValidationInfo) -> str:
    if text[1:2] == ":" and not info.context:
        text = f"0{text}"
    if found := re.fullmatch(r"((?:[01]\d|2[0-3]):[0-5]\d|24:00)(?::00)?", text, re.ASCII):
        return found[1]
    raise ValueError("must be a time of day as HH:MM")


def locale_tag(text: str) -> str:
    """Validate a language tag. The underscores that iOS, Android and Java write are accepted."""
    if len(text) <= 64 and re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8})*", text):
        return text.replace("_", "-")
    raise ValueError("must be a BCP 47 language tag such as pl or pt-BR")


def _seal_key(text: str) -> str:
    if re.fullmatch(r"[\w+/-]{43}=?", text, re.ASCII):
        return text
    raise ValueError("must be the 32 bytes of an X25519 public key, in base64url")


def _provider(value: object) -> str:
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,63}", value):
        return value.lower()
    raise ValueError("must be the name of a built-in provider or of an installed plug-in")


def _routing_value(value: object) -> str | int | float | bool:
    if isinstance(value, str | int | float):
        return value
    raise ValueError("must be a string, number or boolean: the map is flat")


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if item is not None}
    return value


def mail_address(text: str) -> str:
    """One plain address, as RFC 5321 has it, with no name, comment or quotes."""
    local, _, domain = text.rpartition("@")
    if not text.isascii():
        raise ValueError("must be an address in ASCII, with an international domain in Punycode")
    if len(text) > MAX_ADDRESS_BYTES or len(local) > 64:
        raise ValueError(f"is too long for an address: {MAX_ADDRESS_BYTES} bytes, 64 before the @")
    if not (_LOCAL_PART.fullmatch(local) and _DOMAIN.fullmatch(domain)) or "=?" in local:
        raise ValueError("must be one mail address, such as bob@example.com, and nothing else")
    return text


def _described(**keywords: object) -> WithJsonSchema:
    """A JSON Schema for a string, which must not be empty unless the keywords say otherwise."""
    return WithJsonSchema({"type": "string", "minLength": 1} | keywords)


_ID_JSON = {"type": ["string", "integer"], "maxLength": MAX_ID_BYTES}

Id = Annotated[str, _bounded(MAX_ID_BYTES), _described(**_ID_JSON)]
IdOrEmpty = Annotated[str, _bounded(MAX_ID_BYTES, empty=True), WithJsonSchema(_ID_JSON)]
Token = Annotated[str, _bounded(MAX_TOKEN_BYTES), _described(maxLength=MAX_TOKEN_BYTES)]
Flag = Annotated[bool, _also(core_schema.bool_schema(strict=True), _flag)]
Seq = Annotated[int, _also(core_schema.int_schema(strict=True, ge=1, le=MAX_SEQ), _whole_number)]
Position = Annotated[
    int, _also(core_schema.int_schema(strict=True, ge=0, le=MAX_SEQ), _whole_number)
]
Day = Annotated[Weekday, any_case(Weekday), BeforeValidator(_weekday)]
Timestamp = Annotated[datetime, BeforeValidator(_timestamp), _described(format="date-time")]
Zone = Annotated[str, AfterValidator(zone_named), _described()]
LocaleOrEmpty = Annotated[str, AfterValidator(lambda text: text and locale_tag(text))]
SealKey = Annotated[str, AfterValidator(_seal_key), _described()]
ClockTime = Annotated[str, AfterValidator(_clock_time), _described()]
ProviderName = Annotated[str, PlainValidator(_provider), _described()]
RoutingValue = str | int | float | bool
Routing = Annotated[
    dict[
        str,
        Annotated[
            RoutingValue, PlainValidator(_routing_value, json_schema_input_type=RoutingValue | None)
        ],
    ],
    BeforeValidator(_without_nulls),
]
