"""The live gateway and the device API: what end users' own devices talk to."""

from typing import Any

from aiohttp import web

from tocsin.settings import Settings


def is_configured(settings: Settings) -> bool:
    return bool(settings.gateway.jwt_secret or settings.gateway.jwks_url)


def attach(app: web.Application, backend: Any) -> None:
    """Add the routes, and the tasks behind them."""


def openapi_paths() -> dict[str, Any]:
    return {}


def openapi_schemas() -> dict[str, Any]:
    return {}
