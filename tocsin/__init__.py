"""Tocsin: an event-sourced push-notification engine.

An application needs only what is here: `append` in its own transaction, and `tocsin.events`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tocsin.schemas.errors import InvalidEvent, TocsinError

if TYPE_CHECKING:
    from tocsin import events
    from tocsin.connectors.postgres.outbox import (
        Receipt,
        UndeclaredProducer,
        append,
        append_async,
        append_many,
        append_many_async,
    )
else:
    # Loaded on first use, so that a command which needs no database loads no driver.
    def __getattr__(name: str) -> object:
        if name == "events":
            return import_module("tocsin.events")
        if name not in __all__:
            raise AttributeError(f"module 'tocsin' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module("tocsin.connectors.postgres.outbox"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "InvalidEvent",
    "Receipt",
    "TocsinError",
    "UndeclaredProducer",
    "append",
    "append_async",
    "append_many",
    "append_many_async",
    "events",
]
