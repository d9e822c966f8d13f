"""The OpenAPI document. It describes every route, also those of a part that is off."""

from functools import cache
from typing import Any

import msgspec

from tocsin.server import gateway, mail
from tocsin.server.event_schemas import REFERENCE, event_schemas, reference
from tocsin.server.ingest.api import MAX_BODY_BYTES, PATH, READ_SECONDS, Accepted
from tocsin.server.ingest.batch import MAX_BATCH_EVENTS, MAX_LISTED_FAULTS
from tocsin.server.problems import PROBLEM_JSON

DOCUMENT_PATH = "/v1/openapi.json"

_PROBLEM = {
    "type": "object",
    "description": "An error, as in RFC 9457.",
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string"},
        "field": {"type": "string", "description": "In the device API: the member at fault."},
        "errors": {"type": "array", "items": reference("Fault"), "maxItems": MAX_LISTED_FAULTS},
    },
    "required": ["type", "title", "status", "detail"],
}
_EXAMPLE = {
    "id": "e7",
    "type": "message.created",
    "time": "2026-03-02T09:00:00Z",
    "workspace": "acme",
    "data": {"message_id": "m1", "channel_id": "general", "author_id": "ann", "mentions": ["bob"]},
}


@cache
def openapi_document() -> dict[str, Any]:
    _, answers = msgspec.json.schema_components([Accepted], ref_template=REFERENCE)
    own_paths = {
        PATH: {"post": _post_events()},
        "/healthz": _open("checkHealth", "Whether the process answers"),
        "/readyz": _open(
            "checkReadiness", "Whether Kafka can be used", {"503": _retry("It cannot.")}
        ),
        DOCUMENT_PATH: _open("getOpenApi", "This document"),
    }
    schemas = merged({"Problem": _PROBLEM}, answers, event_schemas(), gateway.openapi_schemas())
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Tocsin",
            "version": "1",
            "description": "The ingest API for servers, and the device API for end users' apps.",
        },
        "paths": merged(own_paths, gateway.openapi_paths(), mail.openapi_paths()),
        "components": {
            "securitySchemes": {
                "apiKey": {"type": "http", "scheme": "bearer", "description": "`serve.api_keys`"},
                "userToken": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
            },
            "schemas": {name: _with_defaults_in_words(each) for name, each in schemas.items()},
        },
    }


def merged(*parts: dict[str, Any]) -> dict[str, Any]:
    """Merge schemas. Two different ones must not share a name, or references would go wrong."""
    whole: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            if whole.setdefault(name, value) != value:
                raise ValueError(f"{name} is defined twice, differently")
    return whole


def _with_defaults_in_words(schema: dict[str, Any]) -> dict[str, Any]:
    """Move defaults into descriptions.

    Code generators treat a member that has a `default` as required, even in requests.
    """

    def reworded(member: dict[str, Any]) -> dict[str, Any]:
        member = dict(member)
        if (default := member.pop("default", None)) not in (None, "", [], {}):
            words = f"If absent: {msgspec.json.encode(default).decode()}."
            member["description"] = f"{member.get('description', '')} {words}".lstrip()
        return member

    members = {name: reworded(member) for name, member in schema.get("properties", {}).items()}
    return schema | {"properties": members} if members else schema


def _post_events() -> dict[str, Any]:
    batch = {"type": "array", "items": reference("Event"), "maxItems": MAX_BATCH_EVENTS}
    return {
        "operationId": "postEvents",
        "summary": "Append one event or a batch",
        "description": (
            "If one event is refused, none is written. Sending the same request again is safe. "
            "Binary-mode CloudEvents are accepted too: `ce-` headers, with `data` as the body."
        ),
        "security": [{"apiKey": []}],
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {
                    "schema": {"oneOf": [reference("Event"), batch]},
                    "example": _EXAMPLE,
                },
                "application/cloudevents+json": {"schema": reference("Event")},
                "application/cloudevents-batch+json": {"schema": batch},
            },
        },
        "responses": {
            "202": {
                "description": "Kafka has every event.",
                "content": {"application/json": {"schema": reference("Accepted")}},
            },
            "400": _problem("The body or an event is invalid."),
            "401": _problem("The API key is missing or unknown."),
            "403": _problem("An event is for a workspace that the key does not cover."),
            "408": _problem(f"The body did not arrive within {READ_SECONDS} seconds."),
            "413": _problem(
                f"The body is over {MAX_BODY_BYTES:,} bytes, the batch too long, or an event too "
                "large."
            ),
            "429": _retry("The key is over its rate."),
            "503": _retry("Kafka did not confirm. Some events may be written: send all again."),
        },
    }


def _open(name: str, summary: str, others: dict[str, Any] | None = None) -> dict[str, Any]:
    fine = {"description": "OK", "content": {"application/json": {"schema": {"type": "object"}}}}
    responses = {"200": fine, **(others or {})}
    return {"get": {"operationId": name, "summary": summary, "responses": responses}}


def _problem(description: str) -> dict[str, Any]:
    return {"description": description, "content": {PROBLEM_JSON: {"schema": reference("Problem")}}}


def _retry(description: str) -> dict[str, Any]:
    wait = {"description": "Seconds to wait.", "schema": {"type": "integer"}}
    return _problem(description) | {"headers": {"Retry-After": wait}}
