"""Tools for testing an application's notifications: `Kit` needs no broker, `Stack` is real."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tocsin.testing.kit import Kit
    from tocsin.testing.stack import Stack

__all__ = ["Kit", "Stack"]


def __getattr__(name: str) -> object:
    # Imports are lazy, because pytest loads this package in every project that has Tocsin
    # installed.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
