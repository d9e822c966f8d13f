"""The operator's console: a page and its JSON routes under `/console`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aiohttp import web

    from tocsin.settings import Settings


def is_configured(settings: Settings) -> bool:
    return settings.console.key is not None


def attach(app: web.Application, backend: Any) -> None:
    """Add the console's routes to `app`."""
