"""A partition's state: its tables, and how their rows move to and from changelog and store.

The changelog is the source of truth, and the store is a copy that is written after each commit. The
store also holds the indexes, which are derived from the rows and the settings and never reach the
changelog. Rows are stored as arrays, so add a field only at the end, with a default.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, get_args, get_origin, overload
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state.store import (
    Key,
    MemoryStore,
    Store,
    StoredRow,
    bounds,
    decode_key,
    encode_key,
)
from tocsin.runtime.state.views import View
from tocsin.schemas.errors import NewerFormat
from tocsin.schemas.versions import Versioned, versioned

PROGRESS_KEY = encode_key(("progress",))
_CHECKPOINT_KEY, _INDEXED_KEY = b"checkpoint", b"indexed"
# The key ranges. An index's name starts with `~` and sorts after the tables. A raw row's starts
# with `!` and sorts before them.
_RAW, _TABLES, _INDEXES = b'["!', (b'["a', b'["~'), (b'["~', b"\\")
_ROWS_A_WRITE = 5000
_RECENT_WORKSPACES = 64

_V = TypeVar("_V", bound=View)
_F = TypeVar("_F", bound=Callable[..., None])


class Table(Generic[_V]):
    """A descriptor that declares a table, or with `index` an index, on a `Workspace` class.

    Reading the attribute returns that workspace's view of the table. `weight` is a row's size in
    the cache, in bytes, and `weigh` adds to it where rows differ much in size. With `alike`, equal
    rows are decoded once and shared. With `seldom_read`, the rows are the first to be evicted.
    """

    def __init__(
        self,
        view: type[_V],
        stored_as: str | None = None,
        *,
        index: bool = False,
        default: Any = None,
        alike: bool = False,
        seldom_read: bool = False,
        weight: int = 0,
        weigh: Callable[[Any], int] | None = None,
    ) -> None:
        self.is_index, self.default = index, default
        self.seldom_read = seldom_read
        self.weight, self.weigh, self._alike = weight, weigh, alike
        self.reindex: Callable[[Any, Any, Any, Any], None] | None = None
        self._view: Any = get_origin(view)
        self._row_type, self._stored_as = get_args(view)[-1], stored_as

    def __set_name__(self, owner: type["Workspace"], attribute: str) -> None:
        self.attribute, self.name = attribute, "~" * self.is_index + (self._stored_as or attribute)
        self.decode: Callable[[bytes], Any]
        self.encode: Callable[[object], bytes]
        if self.is_index:
            self.decode, self.encode = msgspec.json.Decoder(self._row_type).decode, encode_key
        else:
            self.decode = Versioned[Any](f"a row of table {self.name}", self._row_type).decode
            self.encode = versioned
            if self._alike:
                self.decode = lru_cache(1024)(self.decode)
            owner.TABLES = {**owner.TABLES, self.name: self}

    @overload
    def __get__(self, workspace: None, _: type) -> Self: ...
    @overload
    def __get__(self, workspace: "Workspace", _: type) -> _V: ...
    def __get__(self, workspace: "Workspace | None", _: type) -> Any:
        if workspace is None:
            return self
        view = self._view(self, workspace)
        setattr(workspace, self.attribute, view)
        return view

    def indexed_by(self, reindex: _F) -> _F:
        """Decorate a method that is to be called with each change's key, old row and new row."""
        self.reindex = reindex
        return reindex


class Workspace:
    """One workspace's tables in one partition."""

    TABLES: ClassVar[dict[str, Table[Any]]] = {}

    def __init__(self, name: str, state: "PartitionState[Any]") -> None:
        self.id = name
        self.state = state


class Position(Struct, array_like=True):
    """The first field of every progress row: the next offset of each input, by its name."""

    offsets: dict[str, int] = {}


class Commit(NamedTuple):
    """The changes between two seals. `rows` go to the changelog, with the progress row last."""

    rows: list[StoredRow]
    index_rows: list[StoredRow]
    views: list[View]


class Change(NamedTuple):
    """A change to a row that was restored from the changelog."""

    table: str
    ids: Any
    old: Any
    new: Any


_W = TypeVar("_W", bound=Workspace)


class PartitionState(Generic[_W]):
    """One stage's whole state in one partition. Opening it reads only three keys."""

    WORKSPACE: type[_W]
    PROGRESS: ClassVar[type[Position]] = Position

    def __init__(self, store: Store | None, cache: Cache | None = None) -> None:
        self.store = store or MemoryStore()
        self.cache = cache or Cache()
        self.checkpoint = self.store.get(_CHECKPOINT_KEY)
        stored = self.store.get(PROGRESS_KEY)
        self._decode_progress = Versioned[Position]("a row of table progress", self.PROGRESS).decode
        self.progress = self.PROGRESS() if stored is None else self._decode_progress(stored)
        # The views that have unsealed changes, and the number of rows that changed.
        self.dirty: dict[View, None] = {}
        self.changed = 0
        # A workspace object lives for as long as the cache, an unwritten change or a rule refers to
        # it.
        self._workspaces: WeakValueDictionary[str, _W] = WeakValueDictionary()
        self._recent: dict[str, _W] = {}
        self._index_basis = encode_key(self.index_basis())
        self._is_indexed = self.store.get(_INDEXED_KEY) == self._index_basis

    def index_basis(self) -> tuple[object, ...]:
        """Return what the indexes depend on besides the rows. If it changes, they are rebuilt."""
        return ()

    def take_raw_rows(self) -> Iterable[StoredRow]:
        """Return the next commit's rows that belong to no table. Their keys start with `!`."""
        return ()

    def follow(self, workspace: _W, changes: list[Change]) -> None:
        """Update the indexes that depend on several rows, after these changes were restored."""

    def finish_indexes(self) -> Iterator[None]:
        """Complete newly built indexes with the entries that would be slow to compute on demand."""
        return iter(())

    def workspace(self, name: str) -> _W:
        found = self._recent.get(name)
        if found is None:
            if len(self._recent) >= _RECENT_WORKSPACES:
                self._recent.clear()
            found = self._workspaces.get(name) or self.WORKSPACE(name, self)
            self._recent[name] = self._workspaces[name] = found
        return found

    def workspaces_in(self, table: Table[Any]) -> Iterator[str]:
        """Yield the workspaces that have a stored row in the table. Each costs one seek."""
        start, end = bounds(table.name)
        while first := next(self.store.range(start, end), None):
            name = _workspace_of(first[0], table)
            yield name
            start = encode_key((table.name, name)) + b"\0"

    def seal(self) -> Commit:
        commit = Commit([], [], list(self.dirty))
        for view in commit.views:
            (commit.index_rows if view.table.is_index else commit.rows).extend(view.seal())
        commit.rows.extend(self.take_raw_rows())
        commit.rows.append((PROGRESS_KEY, versioned(self.progress)))
        self.dirty, self.changed = {}, 0
        return commit

    def flush(self, commit: Commit, checkpoint: bytes | None = None) -> None:
        """Write the oldest commit that is not yet written, as one batch with the checkpoint."""
        checkpoint = checkpoint or self.checkpoint
        self.store.write([*commit.rows, *commit.index_rows, (_CHECKPOINT_KEY, checkpoint)])
        self.checkpoint = checkpoint
        for view in commit.views:
            view.release()

    def save(self) -> list[StoredRow]:
        """Seal the changes, write them to the store, and return the rows for the changelog."""
        commit = self.seal()
        self.flush(commit)
        return commit.rows

    def restore(self, records: Iterable[StoredRow], checkpoint: bytes | None = None) -> None:
        """Apply changelog records. They may end in the middle of a transaction."""
        rows = list(dict(records).items())
        newest = {key: value for key, value in rows if not key.startswith(_RAW)}
        if stored := newest.pop(PROGRESS_KEY, None):
            self.progress = self._decode_progress(stored)
        if not self._is_indexed:
            # Delete the row that says the indexes are valid. Otherwise a return to the former
            # settings would trust outdated indexes.
            self.flush(Commit(rows, [(_INDEXED_KEY, None)], []), checkpoint)
            return
        changes: dict[_W, list[Change]] = {}
        for stored_key, value in newest.items():
            table, name, ids = self._located(stored_key)
            workspace, row = self.workspace(name), None if value is None else table.decode(value)
            old = getattr(workspace, table.attribute).put(ids, row)
            changes.setdefault(workspace, []).append(Change(table.name, ids, old, row))
        for workspace, made in changes.items():
            self.follow(workspace, made)
        views = list(self.dirty)
        index_rows: list[StoredRow] = []
        for view in views:
            sealed = view.seal()
            if view.table.is_index:
                index_rows += sealed
        self.dirty, self.changed = {}, 0
        # Store the rows as they arrived. Encoding them again would drop any fields that a later
        # release has added.
        self.flush(Commit(rows, index_rows, views), checkpoint)

    def indexing(self) -> Iterator[None]:
        """Build the indexes, unless the store has them. It yields often, and may be abandoned."""
        if self._is_indexed:
            return
        self.store.write([(_INDEXED_KEY, None)])
        stale = self.store.range(*_INDEXES)
        while part := [(key, None) for key, _ in islice(stale, _ROWS_A_WRITE)]:
            self.store.write(part)
            yield
        self.close()
        for _ in self._index_rows():
            if self.changed >= _ROWS_A_WRITE:
                self._write_indexes()
            yield
        self._write_indexes()
        self.store.write([(_INDEXED_KEY, self._index_basis)])
        self._is_indexed = True

    def row(self, key: Key) -> Any:
        """Return a key's row from the store, or None. Unwritten changes are ignored."""
        table, stored = self.WORKSPACE.TABLES.get(str(key[0])), self.store.get(encode_key(key))
        return None if table is None or stored is None else table.decode(stored)

    def rows(self, *within: str) -> Iterator[tuple[Key, Any]]:
        """Yield the stored rows whose keys start with these parts, ordered by encoded key."""
        start, end = (bounds(*within)[0], encode_key(within) + b"\0") if within else _TABLES
        for stored_key, value in self.store.range(start, end):
            if stored_key != PROGRESS_KEY:
                found, name, ids = self._located(stored_key)
                yield (found.name, name, *ids), found.decode(value)

    def stored_rows(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the same rows as `rows`, without decoding them."""
        return (row for row in self.store.range(*_TABLES) if row[0] != PROGRESS_KEY)

    def close(self) -> None:
        """Evict all of this state's rows from the cache."""
        for view in [v for v in self.cache.holders if isinstance(v, View) and v.state is self]:
            view.evict(1)
        self._workspaces.clear()
        self._recent.clear()

    def _index_rows(self) -> Iterator[None]:
        tables = self.WORKSPACE.TABLES
        for count, (key, row) in enumerate(self.rows()):
            if reindex := tables[str(key[0])].reindex:
                reindex(
                    self.workspace(str(key[1])), key[2] if len(key) == 3 else key[2:], None, row
                )
            if not count % 100:
                yield
        self._write_indexes()
        yield from self.finish_indexes()

    def _write_indexes(self) -> None:
        self.flush(self.seal()._replace(rows=[]))

    def _located(self, stored_key: bytes) -> tuple[Table[Any], str, Key]:
        key: Any = decode_key(stored_key)
        table = self.WORKSPACE.TABLES.get(key[0])
        if table is None:
            raise NewerFormat("the state", f"the table {key[0]}")
        return table, key[1], key[2:]


def _workspace_of(stored_key: bytes, table: Table[Any]) -> str:
    text = stored_key[len(bounds(table.name)[0]) :].decode()
    name: str = json.JSONDecoder().raw_decode(text)[0]
    return name
