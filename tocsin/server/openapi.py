"""The OpenAPI document."""

from typing import Any

from tocsin.server import gateway


def openapi_document() -> dict[str, Any]:
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tocsin", "version": "1"},
        "paths": gateway.openapi_paths(),
        "components": {"schemas": gateway.openapi_schemas()},
    }
