"""The device API in OpenAPI, made from the same table as its routes."""

from typing import Any

import msgspec

from tocsin.server.event_schemas import allow_nulls
from tocsin.server.gateway.device_routes import FROM_THE_TOKEN, READINGS, WRITINGS, Reading, Writing
from tocsin.server.problems import PROBLEM_JSON

_SCHEMAS = "#/components/schemas/"
_REFUSALS = {
    "401": "The token is missing, forged or expired",
    "403": "The device is not active, the person is not an active human, or the origin is refused",
    "429": "The person has made too many requests; see Retry-After",
    "503": "Kafka or the person's worker cannot answer now; see Retry-After",
}
_BAD_BODIES = {
    "400": "The body is invalid; `field` names the place",
    "408": "The body did not arrive in time",
    "413": "The body is too large",
}


def openapi_paths() -> dict[str, Any]:
    paths: dict[str, Any] = {}
    for reading in READINGS:
        answer = {"description": "The state now", "content": _json(reading.answer.__name__)}
        operation = _operation(reading, {"200": answer} | _problems(_REFUSALS))
        paths.setdefault(reading.path, {})["get"] = operation
    for writing in WRITINGS:
        written = {"202": {"description": f"A `{writing.event.type}` event is in Kafka"}}
        operation = _operation(writing, written | _problems(_BAD_BODIES | _REFUSALS))
        operation["requestBody"] = {"required": True, "content": _json(_body_name(writing))}
        paths.setdefault(writing.path, {})[writing.method.lower()] = operation
    return paths


def openapi_schemas() -> dict[str, Any]:
    answers = [reading.answer for reading in READINGS]
    _, schemas = msgspec.json.schema_components(answers, ref_template=_SCHEMAS + "{name}")
    for writing in WRITINGS:
        # Prefixed, because the ingest API describes these models too.
        body = writing.event.model_json_schema(ref_template=_SCHEMAS + "Device{model}")
        for name, nested in body.pop("$defs", {}).items():
            allow_nulls(nested)
            schemas[f"Device{name}"] = nested | {"additionalProperties": False}
        allow_nulls(body)
        schemas[_body_name(writing)] = body | {
            "title": _body_name(writing),
            "properties": {name: body["properties"][name] for name in writing.members},
            "required": [name for name in body["required"] if name not in FROM_THE_TOKEN],
            "additionalProperties": False,
        }
    return schemas


def _operation(route: Reading | Writing, responses: dict[str, Any]) -> dict[str, Any]:
    return {
        "operationId": route.name,
        "summary": route.summary,
        "tags": ["device"],
        "security": [{"userToken": []}],
        "responses": responses,
    }


def _problems(descriptions: dict[str, str]) -> dict[str, Any]:
    content = {PROBLEM_JSON: {"schema": {"$ref": _SCHEMAS + "Problem"}}}
    return {code: {"description": text, "content": content} for code, text in descriptions.items()}


def _json(name: str) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMAS + name}}}


def _body_name(writing: Writing) -> str:
    return f"Device{writing.event.__name__}"
