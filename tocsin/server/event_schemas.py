"""JSON Schemas of the events, for the OpenAPI and AsyncAPI documents."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from tocsin.schemas.envelope import SPEC_VERSION, Envelope
from tocsin.schemas.events import CATALOGUE

REFERENCE = "#/components/schemas/{name}"

_MEMBERS = {
    "id": "With `source`, it identifies the event: a repeat does nothing.",
    "time": "RFC 3339, with an offset.",
    "workspace": "The tenant, and the Kafka key.",
    "source": "The producer, within which `id` is unique.",
    "backfill": "Apply the event's facts, and notify nobody.",
}


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def reference(name: str) -> dict[str, str]:
    return {"$ref": REFERENCE.format(name=name)}


def allow_nulls(model: dict[str, Any]) -> None:
    """The parser reads `null` as a member that was left out."""
    null = {"type": "null"}
    members = model.get("properties", {})
    for name, member in members.items():
        if name not in model.get("required", ()) and null not in member.get("anyOf", ()):
            notes = {key: member.pop(key) for key in ("default", "description") if key in member}
            members[name] = {"anyOf": [member, null], **notes}


def event_schemas() -> dict[str, Any]:
    """`Event`, and for each type its `data` (`MessageCreated`) and whole `MessageCreatedEvent`."""
    models: list[type[BaseModel]] = [Envelope, *CATALOGUE.values()]
    _, generated = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=REFERENCE.format(name="{model}"),
        schema_generator=_WithoutTitles,
    )
    schemas: dict[str, Any] = generated["$defs"]
    members = schemas["Envelope"]["properties"]
    for name, description in _MEMBERS.items():
        members[name]["description"] = description
    members["specversion"] = {"type": "string", "const": SPEC_VERSION}
    members["traceparent"] = {"type": "string", "description": "Continues the producer's trace."}
    for schema in schemas.values():
        allow_nulls(schema)
    for name, model in CATALOGUE.items():
        schemas[f"{model.__name__}Event"] = {
            "type": "object",
            "allOf": [reference("Envelope")],
            "properties": {
                "type": {"type": "string", "const": name},
                "data": reference(model.__name__),
            },
            "required": ["type", "data"],
        }
    schemas["Event"] = {"oneOf": [reference(f"{m.__name__}Event") for m in CATALOGUE.values()]}
    return schemas
