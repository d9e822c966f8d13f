"""What comes back from a mail: clicks on its links, and its bounces."""

from typing import Any

from aiohttp import web

from tocsin.server.backend import Backend
from tocsin.server.mail import ballots, bounces, unsubscribe
from tocsin.settings import Settings

_PARTS = (unsubscribe, ballots, bounces)


def is_configured(settings: Settings) -> bool:
    return bool(settings.email.unsubscribe_keys)


def attach(app: web.Application, backend: Backend) -> None:
    for part in _PARTS:
        part.attach(app, backend)


def openapi_paths() -> dict[str, Any]:
    return {path: item for part in _PARTS for path, item in part.openapi_paths().items()}
