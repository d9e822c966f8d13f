"""A partition's rows: where each lives in memory, which have changed, and their stored form.

A key is `(table, workspace, *ids)`. Rows are arrays: add fields at the end only, with a default.
"""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from tocsin.schemas.errors import TocsinError
from tocsin.schemas.inbox import Versioned, versioned
from tocsin.tables.compact import NO_ROWS, shared

Key = tuple[str | int, ...]
Changes = dict[Key, object]
StoredRow = tuple[bytes, bytes | None]

_PROGRESS: Key = ("progress",)
encode_key = msgspec.json.Encoder().encode
decode_key = msgspec.json.Decoder(Key).decode


class Table(NamedTuple):
    """Rows that live in the attribute of the table's name, under `depth` levels of dicts."""

    row_type: object
    depth: int = 0


class Progress(Struct, array_like=True):
    """The next offset of each input, by the last part of its topic's name, and the last tick."""

    offsets: dict[str, int] = {}
    clock: int = 0


class Holder:
    """An object whose attributes are tables."""

    __slots__ = ()
    TABLES: ClassVar[dict[str, Table]]

    def put(self, table: str, ids: Key, row: object) -> None:
        if not ids:
            setattr(self, table, row)
            return
        place, last = self.own(table), ids[-1]
        for step in ids[:-1]:
            place = place.setdefault(step, {})
        place[shared(last) if isinstance(last, str) else last] = row

    def own(self, table: str) -> dict[Any, Any]:
        """The table's dict, for adding to."""
        place: dict[Any, Any] = getattr(self, table)
        if place is NO_ROWS:
            setattr(self, table, place := {})
        return place

    def get(self, table: str, ids: Key) -> object:
        found = getattr(self, table)
        for step in ids:
            found = found[step]
        return found

    def rows(self, *owner: str) -> Iterator[tuple[Key, object]]:
        for name, table in self.TABLES.items():
            yield from _flatten((name, *owner), getattr(self, name), table.depth)


def _flatten(key: Key, place: Any, depth: int) -> Iterator[tuple[Key, object]]:
    if depth:
        for step, inner in place.items():
            yield from _flatten((*key, step), inner, depth - 1)
    elif place is not None:
        yield key, place


class WorkspaceRows(Holder):
    """One workspace's rows in one partition."""

    __slots__ = ("changes", "id")

    def __init__(self, workspace: str, changes: Changes) -> None:
        self.id = workspace
        self.changes = changes

    def save(self, table: str, row: object, *ids: str | int) -> None:
        """Note that a row changed, or with None that it is gone. It is encoded at the commit."""
        self.changes[table, self.id, *ids] = row

    def reindexing(self) -> Iterator[None]:
        """Derive what is not stored, once every row is in place. It pauses often."""
        raise NotImplementedError


_W = TypeVar("_W", bound=WorkspaceRows)


class PartitionState(Generic[_W]):
    """Everything that one stage knows in one partition."""

    def __init__(self, workspace_type: type[_W], tables: dict[str, Table]) -> None:
        self.workspaces: dict[str, _W] = {}
        self.progress = Progress()
        self.changes: Changes = {}
        self._workspace_type = workspace_type
        self._tables = tables

    def workspace(self, name: str) -> _W:
        found = self.workspaces.get(name)
        if found is None:
            found = self.workspaces[name] = self._workspace_type(name, self.changes)
        return found

    def load(self, rows: Iterable[tuple[bytes, bytes]]) -> None:
        """Take in the newest value of each live key. Call `reindex` after the last."""
        decoders = {
            name: Versioned[Any](f"a row of table {name}", table.row_type).decode
            for name, table in (self._tables | {"progress": Table(Progress)}).items()
        }
        for stored_key, value in rows:
            key: Any = decode_key(stored_key)
            decode = decoders.get(key[0])
            if decode is None:
                raise TocsinError(f"the state has an unknown table, {key[0]}: upgrade Tocsin")
            if key == _PROGRESS:
                self.progress = decode(value)
            else:
                self.workspace(key[1]).put(key[0], key[2:], decode(value))

    def reindex(self) -> None:
        for _ in self.reindexing():
            pass

    def reindexing(self) -> Iterator[None]:
        for workspace in self.workspaces.values():
            yield from workspace.reindexing()

    def take_changes(self) -> list[StoredRow]:
        """The changelog records since the last call. The progress row is always among them."""
        self.changes[_PROGRESS] = self.progress
        stored = [
            (encode_key(key), None if row is None else versioned(row))
            for key, row in self.changes.items()
        ]
        self.changes.clear()
        return stored

    def get(self, key: Key) -> object:
        """The row under a key, or KeyError."""
        table, workspace, *ids = key
        if table not in self._tables:
            raise KeyError(key)
        row = self.workspaces[str(workspace)].get(str(table), tuple(ids))
        if row is None:
            raise KeyError(key)
        return row

    def rows(self) -> Iterator[tuple[Key, object]]:
        for workspace in self.workspaces.values():
            yield from workspace.rows(workspace.id)
