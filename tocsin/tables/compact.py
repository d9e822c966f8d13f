"""Small containers. A worker holds millions, and an empty set alone takes 216 bytes."""

import sys
from collections.abc import Callable, Collection
from typing import Any, NoReturn

_FEW = 8

# One copy of an ID for all the rows that name it. Python 3.12 never frees an interned string.
shared: Callable[[str], str] = str if sys.version_info[:2] == (3, 12) else sys.intern

# A set of IDs, held as a tuple while they are few.
Names = tuple[str, ...] | set[str]


def names_of(names: Collection[str]) -> Names:
    return tuple(map(shared, names)) if len(names) <= _FEW else set(map(shared, names))


def with_name(names: Names, name: str) -> Names:
    if isinstance(names, set):
        names.add(shared(name))
        return names
    if name in names:
        return names
    return (*names, shared(name)) if len(names) < _FEW else {*names, shared(name)}


def without_name(names: Names, name: str) -> Names:
    if isinstance(names, set):
        names.discard(name)
        return names
    return tuple(other for other in names if other != name)


class _NoRows(dict[Any, Any]):
    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("NO_ROWS is shared: add to the result of `own`")


# Stands for a dict until it gets its first entry.
NO_ROWS: dict[Any, Any] = _NoRows()
