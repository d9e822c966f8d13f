"""The manual's reference of settings and of event types, written from their declarations."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from tocsin.schemas import events
from tocsin.schemas.event_data import models_in
from tocsin.settings import Settings

# By section: the page that explains its settings.
_PAGES = {
    "rules.md": ("notify", "rate_limit", "push", "live"),
    "feed.md": ("feed",),
    "requests.md#categories": ("categories",),
    "connecting.md#6-switch-over": ("rollout",),
    "payloads.md#languages": ("text",),
    "privacy.md": ("erasure",),
    "managed-kafka.md": ("kafka",),
    "architecture.md": ("worker",),
    "postgres.md": ("postgres", "mirror"),
    "producers.md": ("producers",),
    "providers.md": ("apns", "fcm", "webpush", "expo"),
    "mail.md": ("email",),
    "routes.md": ("webhook", "slack"),
    "http.md": ("serve",),
    "gateway.md": ("gateway",),
    "console.md": ("console",),
    "dev.md": ("dev",),
    "telemetry.md": ("telemetry", "log"),
}
# By heading: how the names of its event types begin.
_GROUPS = {
    "People and access": ("user.", "workspace.", "group.", "channel.", "access."),
    "Messages and runs": ("message.", "thread.", "run.", "read_state."),
    "Other notifications": ("todo.", "notification.", "question.", "feed."),
    "Preferences": ("notification_pref.", "quiet_hours.", "settings.", "rollout."),
    "Devices": ("device.", "registration.", "presence."),
}
# The fields whose form their JSON schema does not tell.
_FORMS = dict.fromkeys(("at", "start", "end", "local_time"), "HH:MM") | {
    "time_zone": "IANA time zone",
    "routing": "map of your own",
    "args": "map of your own",
}
_JSON_TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false"}


def settings_reference() -> Iterator[str]:
    pages = {name: page for page, names in _PAGES.items() for name in names}
    for name, field in Settings.model_fields.items():
        for model in models_in(field.annotation):
            page = pages[name].partition("#")[0]
            yield f"## {name}\n\n{model.__doc__} See [{page}]({pages[name]}).\n"
            yield "| Key | Default | Meaning |\n|---|---|---|"
            yield from _setting_rows(model, _path(name, field), {})
            yield ""


def _path(name: str, field: FieldInfo) -> str:
    return f"{name}.NAME." if get_origin(field.annotation) is dict else f"{name}."


def _setting_rows(model: type[BaseModel], path: str, outer: dict[str, str]) -> Iterator[str]:
    meanings, tables = _meanings(model), []
    for name, field in model.model_fields.items():
        if inner := next(models_in(field.annotation), None):
            tables.append((inner, path + _path(name, field)))
        elif name not in meanings:
            raise LookupError(f"the setting {path}{name} has no docstring")
        # An app's table repeats the keys of its section.
        elif outer.get(name) != meanings[name]:
            meaning = " ".join([meanings[name], *_allowed(field)])
            yield f"| `{path}{name}` | {_default(field)} | {meaning} |"
    for inner, inner_path in tables:
        yield from _setting_rows(inner, inner_path, meanings)


def _meanings(model: type[BaseModel]) -> dict[str, str]:
    """The docstring below each field. Python keeps none of these, so they come from the source."""
    found = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        for first, second in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr):
                found[first.target.id] = " ".join(second.value.value.split())
    return found


def _written(field: FieldInfo, value: object) -> Any:
    return TypeAdapter(field.rebuild_annotation()).dump_python(value, mode="json", warnings=False)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if (value := field.get_default(call_default_factory=True)) in (None, (), {}):
        return ""
    written = _written(field, value)
    values = written if isinstance(written, list) else [written]
    return ", ".join(f"`{each if isinstance(each, str) else json.dumps(each)}`" for each in values)


def _allowed(field: FieldInfo) -> Iterator[str]:
    if get_origin(field.annotation) is not dict and (choices := list(_choices(field.annotation))):
        yield f"The choices are {_listed(choices, 'and')}."
    for most in filter(None, (getattr(each, "le", None) for each in field.metadata)):
        if most != 65535:  # it goes without saying for a port
            yield f"The most is `{_written(field, most)}`."


def _choices(annotation: object) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    for each in get_args(annotation):
        yield from _choices(each)


def _listed(names: list[str], word: str) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} {word} {last}" if others else last


def events_reference() -> Iterator[str]:
    parts: dict[type[BaseModel], None] = {}
    for heading, starts in _GROUPS.items():
        yield f"## {heading}\n"
        for name, model in events.CATALOGUE.items():
            if name.startswith(starts):
                yield from _model(f"`{name}`", model)
                fields = model.model_fields.values()
                parts |= dict.fromkeys(part for f in fields for part in models_in(f.annotation))
    yield "## Parts of events\n"
    for model in parts:
        yield from _model(model.__name__, model)


def _model(title: str, model: type[BaseModel]) -> Iterator[str]:
    yield f"### {title}\n\n{inspect.getdoc(model)}\n"
    yield "| Field | Value | Default |\n|---|---|---|"
    properties = model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        yield f"| `{name}` | {_FORMS.get(name) or _value(properties[name])} | {_default(field)} |"
    yield ""


def _value(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        values = (_value(each) for each in schema["anyOf"] if each.get("type") != "null")
        return " or ".join(dict.fromkeys(values))
    if "enum" in schema:
        return _listed(schema["enum"], "or")
    if schema.get("format") == "date-time":
        return "time"
    match schema["type"]:
        case "array":
            return f"list of {_value(schema['items'])}"
        case "object":
            names = schema.get("propertyNames", {})
            keys = _value(names) if "enum" in names else "text"
            return f"map from {keys} to {_value(schema['additionalProperties'])}"
        case [*_] as names:
            return "ID" if names == ["string", "integer"] else ", ".join(names)
        case name:
            return _JSON_TYPES.get(name, name)
