"""Views: one workspace's rows of one table, as the rules read and write them.

A read looks in the cache, then among the changes that are not yet written, then in the store. Rows
are immutable, so every change is an assignment, which the view records.

`read_ahead` loads many rows into the cache at once, at a third of the cost of reading them one by
one. It never changes the result of a read.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from heapq import merge
from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tocsin.runtime.state.cache import SAMPLED
from tocsin.runtime.state.store import Key, StoredRow, bounds, decode_key, encode_key

if TYPE_CHECKING:
    from tocsin.runtime.state.tables import Table, Workspace

K = TypeVar("K", str, int)
R = TypeVar("R")

# Estimated bytes in the cache for an entry with one ID, an entry with two, a group, and a view that
# has any entries.
_ENTRY_WEIGHT, _PAIR_WEIGHT, _GROUP_WEIGHT, _VIEW_WEIGHT = 65, 125, 130, 700
# Up to this many keys are looked up one by one, which is cheaper than a range scan.
_FEW = 4
# A larger group is not read ahead, since it may not be needed.
_SMALL_GROUP = 16
_UNKNOWN: Any = object()
_NO_MEMBERS: dict[Any, Any] = {}
_FIRST = itemgetter(0)


class View:
    _KEY_WEIGHT = _ENTRY_WEIGHT

    def __init__(self, table: "Table[Any]", workspace: "Workspace") -> None:
        self.state = state = workspace.state
        self.table = table
        self._workspace = workspace
        self._name = table.name, workspace.id
        self._cached: dict[Any, Any] = {}
        self._cache = state.cache
        # `_changed` holds the changes since the last seal. `_layers` holds those, followed by the
        # changes of each seal that is not yet written, newest first.
        self._changed: dict[Any, Any] = {}
        self._layers = [self._changed]
        # Few applications use every table. An empty one skips both the store and the cache.
        self.is_unused = next(state.store.range(*bounds(*self._name)), None) is None

    def seal(self) -> Iterable[StoredRow]:
        changed, self._changed = self._changed, {}
        self._layers.insert(0, self._changed)
        return self._encoded(changed)

    def release(self) -> None:
        """Forget the changes of the oldest seal, now that they are in the store."""
        del self._layers[-1]

    def evict(self, part: int) -> None:
        cached = self._cached
        oldest = list(cached if self.table.seldom_read else islice(cached, len(cached) // part + 1))
        self._cache.used -= self._weigh(list(map(cached.pop, oldest)))
        if not self.table.seldom_read:
            self._cache.note_evicted([hash((self, k)) for k in oldest if not hash(k) % SAMPLED])
        if not cached:
            self._cached = {}
            self._cache.used -= _VIEW_WEIGHT
            self._cache.holders.discard(self)

    def put(self, ids: Key, row: Any) -> Any:
        """Set or delete the row of a stored key, and return the one that it replaces."""
        raise NotImplementedError

    def _encoded(self, changed: dict[Any, Any]) -> Iterable[StoredRow]:
        raise NotImplementedError

    def _weigh(self, cached: Collection[Any]) -> int:
        table, weight = self.table, self._KEY_WEIGHT * len(cached)
        each, weigh = table.weight, table.weigh
        for row in cached:
            if row is not None:
                weight += each + weigh(row) if weigh else each
        return weight

    def _keep(self, found: dict[Any, Any]) -> None:
        """Add rows to the cache. Their keys must not be cached already."""
        cache = self._cache
        for key in found:
            if not hash(key) % SAMPLED:
                cache.note_loaded(hash((self, key)))
        if cache.used > cache.size:
            cache.trim()
        if not self._cached:
            cache.holders.add(self)
            cache.used += _VIEW_WEIGHT
        cache.used += self._weigh(found.values())
        self._cached |= found

    def _stored(self, *ids: str | int) -> Any:
        value = self.state.store.get(encode_key(self._name + ids))
        return None if value is None else self.table.decode(value)

    def _load(self, keys: list[Any], stored_keys: list[Key]) -> None:
        """Load rows from the store into the cache. The keys must have no unwritten changes."""
        if keys:
            decode = self.table.decode
            values = self.state.store.get_many(list(map(encode_key, stored_keys)))
            self._keep(dict(zip(keys, [each and decode(each) for each in values], strict=True)))

    def _replaced(self, key: object, old: Any, row: Any) -> None:
        """Cache a changed row, and update the cache's size and the indexes."""
        table = self.table
        if old is None:
            self._cache.used += table.weight
        if row is None:
            self._cache.used -= table.weight
        if weigh := table.weigh:
            self._cache.used += (0 if row is None else weigh(row)) - (
                0 if old is None else weigh(old)
            )
        self._cached[key] = row
        if table.reindex is not None:
            table.reindex(self._workspace, key, old, row)

    def _listed(self, ids: Key, limit: int | None) -> dict[Any, Any] | None:
        """Return the rows under the prefix `ids`, or None if the store has `limit` or more."""
        found: dict[Any, Any] = {}
        if self.is_unused:
            return found
        decode = self.table.decode
        for key, value in self.state.store.range(*bounds(*self._name, *ids)):
            found[decode_key(key)[-1]] = decode(value)
            if len(found) == limit:
                return None
        for layer in reversed(self._layers):
            if changes := layer.get(ids[0]) if ids else layer:
                found.update(changes)
                found = {name: row for name, row in found.items() if row is not None}
        return found if len(found) < 2 else {name: found[name] for name in sorted(found)}

    def _walk(
        self, ids: Key, after: str | int | None, backwards: bool
    ) -> Iterator[tuple[Any, Any]]:
        name, store, decode = self._name + ids, self.state.store, self.table.decode
        start, end = bounds(*name)
        if after is not None:
            edge = encode_key((*name, after))
            start, end = (start, edge) if backwards else (edge + b"\0", end)
        pending: dict[Any, Any] = {}
        for layer in reversed(self._layers):
            pending.update(layer.get(ids[0], _NO_MEMBERS) if ids else layer)
        stored = (
            (key, (last, decode(value)))
            for key, value in (store.range_back if backwards else store.range)(start, end)
            if (last := decode_key(key)[-1]) not in pending
        )
        own = [
            (key, (last, row))
            for last, row in pending.items()
            if row is not None and start <= (key := encode_key((*name, last))) < end
        ]
        own.sort(key=_FIRST, reverse=backwards)
        return (found for _, found in merge(stored, own, key=_FIRST, reverse=backwards))


class Cell(View, Generic[R]):
    """A table of one row."""

    def __init__(self, table: "Table[Any]", workspace: "Workspace") -> None:
        super().__init__(table, workspace)
        self.row: R = self._stored() or table.default

    def set(self, row: R) -> None:
        self.state.dirty[self] = None
        self.row = self._changed[()] = row

    def put(self, ids: Key, row: Any) -> Any:
        old = self.row
        self.set(self.table.default if row is None else row)
        return old

    def _encoded(self, changed: dict[Any, Any]) -> Iterable[StoredRow]:
        yield encode_key(self._name), self.table.encode(changed[()])


class Rows(View, Generic[K, R]):
    """A table keyed by one ID. A default stands in for a missing row, and is never stored."""

    def get(self, key: K) -> R | None:
        row: R | None = self._cached.get(key, _UNKNOWN)
        if row is _UNKNOWN:
            if self.is_unused:
                return None
            for layer in self._layers:
                if key in layer:
                    row = layer[key]
                    break
            else:
                row = self._stored(key)
            self._keep({key: row})
        return row

    def __getitem__(self, key: K) -> R:
        row: R | None = self._cached.get(key, _UNKNOWN)
        if row is _UNKNOWN:
            row = None if self.is_unused else self.get(key)
        if row is None and (row := self.table.default) is None:
            raise KeyError(key)
        return row

    def __contains__(self, key: K) -> bool:
        row = self._cached.get(key, _UNKNOWN)
        return (self.get(key) if row is _UNKNOWN else row) is not None

    def __setitem__(self, key: K, row: R | None) -> None:
        if row is None or row == self.table.default:
            row = None
        else:
            self.is_unused = False
        if (old := self._cached.get(key, _UNKNOWN)) is _UNKNOWN:
            old = self.get(key)
        if row != old:
            if key not in self._changed:
                self.state.dirty[self] = None
                self.state.changed += 1
            self._changed[key] = row
            self._replaced(key, old, row)

    def read_ahead(self, keys: Iterable[K]) -> None:
        if self.is_unused:
            return
        wanted = list(dict.fromkeys(keys))
        for known in filter(None, (self._cached, *self._layers)):
            wanted = [key for key in wanted if key not in known]
        table, workspace = self._name
        self._load(wanted, [(table, workspace, key) for key in wanted])

    def amend(self, key: K, row: R) -> None:
        """Replace a row quickly. The new row must have the same index entries and weight."""
        if key in self._changed and key in self._cached:
            self._changed[key] = self._cached[key] = row
        else:
            self[key] = row

    def all(self) -> dict[K, R]:
        """Return every row. Use it only for a table that is always small."""
        return self._listed((), None) or {}

    def walk(self, after: K | None = None) -> Iterator[tuple[K, R]]:
        """Yield the rows after an ID lazily, in the order of the encoded IDs.

        Do not write to the table before the walk is over.
        """
        return self._walk((), after, False)

    def put(self, ids: Any, row: Any) -> Any:
        old, self[ids[0]] = self.get(ids[0]), row
        return old

    def _encoded(self, changed: dict[Any, Any]) -> Iterable[StoredRow]:
        (table, workspace), encode = self._name, self.table.encode
        return [
            (encode_key((table, workspace, key)), None if row is None else encode(row))
            for key, row in changed.items()
        ]


class SeldomRead(Rows[K, R]):
    """An index whose keys are seldom read twice.

    A write does not read the old row first. The view holds only the rows that were last read ahead,
    and they do not count towards the cache's size.
    """

    def __setitem__(self, key: K, row: R | None) -> None:
        self.state.dirty[self] = None
        self.state.changed += 1
        self._changed[key], self.is_unused = row, False
        self._cached.pop(key, None)

    def _keep(self, found: dict[Any, Any]) -> None:
        if len(found) > 1:
            self._cached = found


class _ByTwoIds(View, Generic[K, R]):
    def of(self, first: str) -> dict[K, R]:
        """Return the rows under the first ID, in order. They are not cached."""
        return self.at_most(first, None) or {}

    def at_most(self, first: str, most: int | None) -> dict[K, R] | None:
        """Like `of`, but return None as soon as the store shows more than `most` rows."""
        limit = None if most is None else most + 1
        return self._listed((first,), limit)

    def walk(
        self, first: str, after: K | None = None, *, backwards: bool = False
    ) -> Iterator[tuple[K, R]]:
        """Like `Rows.walk`, for the rows under the first ID."""
        return self._walk((first,), after, backwards)

    def has_any(self, first: str) -> bool:
        pending: dict[K, R | None] = {}
        for layer in reversed(self._layers):
            pending.update(layer.get(first, _NO_MEMBERS))
        if any(row is not None for row in pending.values()):
            return True
        stored = self.state.store.range(*bounds(*self._name, first))
        return any(decode_key(key)[-1] not in pending for key, _ in stored)

    def _note(self, first: str, second: K, row: R | None) -> None:
        changed = self._changed.get(first)
        if changed is None:
            self.state.dirty[self] = None
            changed = self._changed[first] = {}
        if second not in changed:
            self.state.changed += 1
        changed[second] = row

    def _encoded(self, changed: dict[Any, Any]) -> Iterable[StoredRow]:
        (table, workspace), encode = self._name, self.table.encode
        return [
            (encode_key((table, workspace, first, second)), None if row is None else encode(row))
            for first, rows in changed.items()
            for second, row in rows.items()
        ]


class _OneByOne(_ByTwoIds[K, R]):
    """A table keyed by two IDs, whose rows are loaded one at a time."""

    _KEY_WEIGHT = _PAIR_WEIGHT

    def get(self, key: tuple[str, K]) -> R | None:
        row: R | None = self._cached.get(key, _UNKNOWN)
        if row is _UNKNOWN:
            if self.is_unused:
                return None
            first, second = key
            for layer in self._layers:
                if first in layer and second in layer[first]:
                    row = layer[first][second]
                    break
            else:
                row = self._stored(first, second)
            self._keep({key: row})
        return row

    def __getitem__(self, key: tuple[str, K]) -> R:
        row: R | None = self._cached.get(key, _UNKNOWN)
        if row is _UNKNOWN:
            row = None if self.is_unused else self.get(key)
        if row is None and (row := self.table.default) is None:
            raise KeyError(key)
        return row

    def __contains__(self, key: tuple[str, K]) -> bool:
        row = self._cached.get(key, _UNKNOWN)
        return (self.get(key) if row is _UNKNOWN else row) is not None

    def __setitem__(self, key: tuple[str, K], row: R | None) -> None:
        if row is not None:
            self.is_unused = False
        if (old := self._cached.get(key, _UNKNOWN)) is _UNKNOWN:
            old = self.get(key)
        if row != old:
            self._note(key[0], key[1], row)
            self._replaced(key, old, row)

    def read_ahead(self, keys: Iterable[tuple[str, K]]) -> None:
        if self.is_unused:
            return
        cached = self._cached
        wanted = [key for key in dict.fromkeys(keys) if key not in cached]
        for layer in filter(None, self._layers):
            wanted = [key for key in wanted if key[0] not in layer or key[1] not in layer[key[0]]]
        self._load(wanted, [self._name + key for key in wanted])

    def amend(self, key: tuple[str, K], row: R) -> None:
        """Replace a row quickly. The new row must have the same index entries and weight."""
        if self._cached.get(key) is None:
            self[key] = row
        else:
            self._note(key[0], key[1], row)
            self._cached[key] = row

    def add(self, key: tuple[str, K], row: R) -> None:
        """Set a row that is known to be missing, without reading or caching it."""
        self.is_unused = False
        self._note(*key, row)
        if key in self._cached:
            self._replaced(key, None, row)
        elif self.table.reindex is not None:
            self.table.reindex(self._workspace, key, None, row)

    def among(self, first: str, seconds: Collection[K]) -> dict[K, R]:
        """Return the rows of these IDs under `first`. It scans if that is cheaper than look-ups."""
        if len(seconds) > _FEW and (rows := self.at_most(first, _FEW * len(seconds))) is not None:
            return {second: rows[second] for second in seconds if second in rows} if rows else {}
        return {second: row for second in seconds if (row := self.get((first, second))) is not None}

    def put(self, ids: Any, row: Any) -> Any:
        old, self[ids] = self.get(ids), row
        return old


class Pairs(_OneByOne[str, R]):
    """A table keyed by two strings."""


class Numbered(_OneByOne[int, R]):
    """A table keyed by a string and a number."""


class Groups(_ByTwoIds[K, R]):
    """A table keyed by two IDs. The rows that share a first ID are loaded together, as a group.

    Do not keep a reference to a group across a write to it. A group with numeric IDs is always
    sorted. One with string IDs has no order that a rule may rely on.
    """

    def __getitem__(self, first: str) -> Mapping[K, R]:
        group: dict[K, R] | None = self._cached.get(first)
        if group is None:
            if self.is_unused:
                return _NO_MEMBERS
            group = self.of(first) or _NO_MEMBERS
            self._keep({first: group})
        return group

    def read_ahead(self, firsts: Iterable[str]) -> None:
        if self.is_unused:
            return
        # The IDs are sorted, so that a seek can reuse the block that the previous one read.
        groups = {
            first: group or _NO_MEMBERS
            for first in sorted(set(firsts).difference(self._cached))
            if (group := self._listed((first,), _SMALL_GROUP)) is not None
        }
        if groups:
            self._keep(groups)

    def __setitem__(self, key: tuple[str, K], row: R | None) -> None:
        first, second = key
        table = self.table
        if self.is_unused and row is None:
            return
        self.is_unused = False
        # An index is written without reading the group, so that adding a channel's thousandth
        # thread does not load the others.
        group = self._cached.get(first) if table.is_index else self[first]
        old = None if group is None else group.get(second)
        if group is not None:
            if row == old:
                return
            self._cached[first] = members = _with(group, second, row)
            if old is None or row is None:
                change = (
                    _ENTRY_WEIGHT + table.weight + _GROUP_WEIGHT * (len(members) == (old is None))
                )
                self._cache.used += change if old is None else -change
        self._note(first, second, row)
        if table.reindex is not None:
            table.reindex(self._workspace, key, old, row)

    def put(self, ids: Any, row: Any) -> Any:
        old, self[ids] = self[ids[0]].get(ids[1]), row
        return old

    def _weigh(self, cached: Collection[Any]) -> int:
        weight, each = _ENTRY_WEIGHT * len(cached), _ENTRY_WEIGHT + self.table.weight
        for group in cached:
            if group:
                weight += _GROUP_WEIGHT + each * len(group)
        return weight


def _with(group: Any, second: Any, row: object) -> dict[Any, Any]:
    """Return the group with the row set, or removed if it is None. Empty groups are one object."""
    if row is None:
        del group[second]
        return group or _NO_MEMBERS
    if not group:
        return {second: row}
    is_in_order = type(second) is str or second in group or next(reversed(group)) < second
    group[second] = row
    return group if is_in_order else dict(sorted(group.items()))
