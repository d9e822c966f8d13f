"""The endpoints about a person in OpenAPI, made from the same table as their routes."""

from typing import Any

import msgspec

from tocsin.schemas.fields import MAX_ID_BYTES
from tocsin.server.event_schemas import allow_nulls
from tocsin.server.gateway.device_routes import ENDPOINTS
from tocsin.server.gateway.endpoints import (
    DEVICE_PREFIX,
    FROM_THE_CALLER,
    SERVER_PREFIX,
    Endpoint,
    ReadEndpoint,
    WriteEndpoint,
)
from tocsin.server.problems import PROBLEM_JSON

_SCHEMAS = "#/components/schemas/"
_UNAVAILABLE = {"503": "Kafka or the person's worker cannot answer now; see Retry-After"}
_OF_A_DEVICE = {
    "401": "The token is missing, forged or expired",
    "403": "The device is not active, the person is not an active human, or the origin is refused",
    "429": "The person has made too many requests; see Retry-After",
}
_OF_A_SERVER = {
    "400": "An ID, a parameter or the body is invalid; `field` names the member",
    "401": "The API key is missing or unknown",
    "403": "The API key is not for this workspace",
    "404": "The path names no workspace or no person",
    "429": "The key is over its rate; see Retry-After",
}
_BAD_PARAMETERS = {"400": "A parameter is invalid; `field` names it"}
_BAD_BODIES = {
    "400": "The body is invalid; `field` names the member",
    "408": "The body did not arrive in time",
    "413": "The body is too large",
}
_ID = {"type": "string", "minLength": 1, "maxLength": MAX_ID_BYTES}
_IN_THE_PATH = [
    {"name": name, "in": "path", "required": True, "schema": _ID}
    for name in ("workspace", "user_id")
]


def openapi_paths() -> dict[str, Any]:
    paths: dict[str, Any] = {}
    for each in ENDPOINTS:
        if each.for_devices:
            operation = _operation(each, _OF_A_DEVICE, [])
            operation |= {"tags": ["device"], "security": [{"userToken": []}]}
            paths.setdefault(DEVICE_PREFIX + each.path, {})[each.method.lower()] = operation
        if each.for_servers:
            operation = _operation(each, _OF_A_SERVER, _IN_THE_PATH)
            operation |= {"operationId": f"{each.name}ForUser", "tags": ["server"]}
            operation["security"] = [{"apiKey": []}]
            paths.setdefault(SERVER_PREFIX + each.path, {})[each.method.lower()] = operation
    return paths


def openapi_schemas() -> dict[str, Any]:
    answers = [each.answer for each in ENDPOINTS if each.answer]
    _, schemas = msgspec.json.schema_components(answers, ref_template=_SCHEMAS + "{name}")
    for writing in (each for each in ENDPOINTS if isinstance(each, WriteEndpoint)):
        # The names get a prefix, because the ingest API describes these models too.
        body = writing.event.model_json_schema(ref_template=_SCHEMAS + "Device{model}")
        for name, nested in body.pop("$defs", {}).items():
            allow_nulls(nested)
            schemas[f"Device{name}"] = nested | {"additionalProperties": False}
        allow_nulls(body)
        for name in writing.required:
            body["properties"][name] = body["properties"][name]["anyOf"][0]
        required = [name for name in body["required"] if name not in FROM_THE_CALLER]
        schemas[_body_name(writing)] = body | {
            "title": _body_name(writing),
            "properties": {name: body["properties"][name] for name in writing.members},
            "required": [*required, *writing.required],
            "additionalProperties": False,
        }
    return schemas


def _operation(
    endpoint: Endpoint, refusals: dict[str, str], in_path: list[dict[str, Any]]
) -> dict[str, Any]:
    operation: dict[str, Any] = {"operationId": endpoint.name, "summary": endpoint.summary}
    parameters, responses, refusals = in_path, dict[str, Any](), refusals | _UNAVAILABLE
    if endpoint.answer is not None:
        responses["200"] = {
            "description": "The state now",
            "content": _json(endpoint.answer.__name__),
        }
    if isinstance(endpoint, ReadEndpoint):
        listed = endpoint.parameters.items()
        parameters = [*in_path, *({"name": n, "in": "query", "schema": s} for n, s in listed)]
        refusals = (_BAD_PARAMETERS if endpoint.parameters else {}) | refusals
    else:
        later = ", and not yet applied" if endpoint.settle else ""
        responses["202"] = {"description": f"A `{endpoint.event.type}` event is in Kafka{later}"}
        operation["requestBody"] = {"required": True, "content": _json(_body_name(endpoint))}
        refusals = {**_BAD_BODIES, **refusals, **endpoint.refusals}
    content = {PROBLEM_JSON: {"schema": {"$ref": _SCHEMAS + "Problem"}}}
    responses |= {
        code: {"description": refusals[code], "content": content} for code in sorted(refusals)
    }
    return operation | ({"parameters": parameters} if parameters else {}) | {"responses": responses}


def _json(name: str) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMAS + name}}}


def _body_name(writing: WriteEndpoint) -> str:
    return f"Device{writing.event.__name__}"
