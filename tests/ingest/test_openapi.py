"""The OpenAPI document and the server agree about what they accept."""

import json

import jsonschema
import pytest

from schemas.asyncapi.examples import EVENT_DATA, TIME
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.event_data import models_in
from tocsin.schemas.events import CATALOGUE
from tocsin.server.openapi import openapi_document

COMPONENTS = openapi_document()["components"]


def fits(value, name):
    schema = {"$ref": f"#/components/schemas/{name}", "components": COMPONENTS}
    return jsonschema.Draft202012Validator(schema).is_valid(value)


def variants(model, given, value):
    """The data with each member in turn set to the value, those of its parts too."""
    for name, field in model.model_fields.items():
        yield name, given | {name: value}
        for inner in models_in(field.annotation):
            if name == "categories":
                changed = variants(inner, {}, value)
                yield from ((f"{name}.{n}", given | {name: {"c": each}}) for n, each in changed)
            elif isinstance(part := given.get(name), dict):
                changed = variants(inner, part, value)
                yield from ((f"{name}.{n}", given | {name: each}) for n, each in changed)
            elif part:
                changed = variants(inner, part[0], value)
                yield from ((f"{name}.{n}", given | {name: [each]}) for n, each in changed)


@pytest.mark.parametrize("value", ["", None])
@pytest.mark.parametrize("name", CATALOGUE)
def test_an_empty_string_and_null_fit_the_document_exactly_where_the_parser_takes_them(name, value):
    model = CATALOGUE[name]
    event = {"id": "e", "type": name, "time": TIME, "data": EVENT_DATA[name]}
    cases = [(n, event | {"data": data}) for n, data in variants(model, event["data"], value)]
    cases += [(n, event | {n: value}) for n in ("id", "time", "workspace", "source", "backfill")]
    for member, changed in cases:
        try:
            is_taken = not parse_event(json.dumps(changed).encode()).ignored
        except InvalidEvent as fault:
            is_taken = False
            if fault.cause.startswith("is required") and fault.cause != "is required":
                continue  # it depends on another member, which the document says only in words
        assert fits(changed, f"{model.__name__}Event") == is_taken, member


def test_no_member_has_a_default_which_would_make_generators_require_it():
    for name, schema in COMPONENTS["schemas"].items():
        assert not any("default" in each for each in schema.get("properties", {}).values()), name
