"""`POST /v1/events`."""

from aiohttp import web

from tocsin.server.backend import Backend
from tocsin.settings import Settings


def is_configured(settings: Settings) -> bool:
    return bool(settings.serve.api_keys)


def attach(app: web.Application, backend: Backend) -> None:
    """Add the routes."""
