"""Finding a stage's handlers by their signatures, so that they need no registry."""

from collections.abc import Callable
from inspect import get_annotations, getmembers, isfunction
from types import ModuleType
from typing import Any


def handlers_in(base: type, *modules: ModuleType) -> dict[type, Callable[[Any, Any], Any]]:
    """Return the modules' handlers, keyed by the subclass of `base` that each handles.

    A handler is a public function with two parameters, of which the second is of that subclass.
    """
    found: dict[type, Callable[[Any, Any], Any]] = {}
    for name, function in (each for module in modules for each in getmembers(module, isfunction)):
        match list(get_annotations(function).values()):
            case [_, type() as handled, _] if issubclass(handled, base) and name[0] != "_":
                if found.setdefault(handled, function) is not function:
                    raise TypeError(f"{handled.__name__} has two handlers")
    return found
