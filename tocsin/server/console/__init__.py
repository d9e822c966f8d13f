"""The operator's console: a page and its JSON routes under `/console`."""

from aiohttp import web

from tocsin.server.backend import Backend
from tocsin.server.console.routes import Console
from tocsin.settings import Settings


def is_configured(settings: Settings) -> bool:
    return settings.console.key is not None


def attach(app: web.Application, backend: Backend) -> None:
    """Add the console's routes to `app`."""
    Console(backend).attach(app)
