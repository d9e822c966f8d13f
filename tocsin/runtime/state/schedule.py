"""An index ordered by time. Only its earliest entries, the head, are held in memory."""

from collections.abc import Iterator
from functools import lru_cache
from heapq import heappop, heappush
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tocsin.runtime.state.store import StoredRow, bounds
from tocsin.runtime.state.views import View

if TYPE_CHECKING:
    from tocsin.runtime.state.tables import Table, Workspace

# Later than any instant.
NOTHING_DUE = 2**80
SHORTEST_HEAD, LONGEST_HEAD = 16, 4096
_START, _END = (), (NOTHING_DUE,)

# An entry is a tuple: an instant, then the fields that order and identify the entries of that
# instant.
E = TypeVar("E", bound=tuple[Any, ...])


@lru_cache(256)
def _digits(number: int) -> str:
    return f"{number + 2**62:016x}"


class Schedule(View, Generic[E]):
    """Holds in memory every entry before its horizon, and reads more when those run out."""

    def __init__(self, table: "Table[Any]", workspace: "Workspace") -> None:
        super().__init__(table, workspace)
        self.first_due = NOTHING_DUE
        self._start, self._end = bounds(*self._name)
        self._horizon: tuple[Any, ...] = _START
        self._length = SHORTEST_HEAD
        self._head: set[E] = set()
        # The head as a heap. Removed entries stay in it until they reach the top.
        self._heap: list[E] = []
        self._advance()

    @property
    def first(self) -> E:
        return self._heap[0]

    def upcoming(self, until: int, most: int) -> list[E]:
        """Return up to `most` entries due by `until`. They are only roughly the earliest ones."""
        return [entry for entry in sorted(self._heap[: 8 * most])[:most] if entry[0] <= until]

    def move(self, old: E | None, new: E | None) -> None:
        """Replace a row's entry `old` by `new`. None stands for no entry."""
        if old == new:
            return
        if new is not None:
            self._note(new, True)
            if new < self._horizon:
                self._head.add(new)
                heappush(self._heap, new)
                if len(self._heap) > LONGEST_HEAD // 4 + 2 * self._length:
                    self._hold(sorted(self._head), self._horizon)
        if old is not None:
            self._note(old, False)
            self._head.discard(old)
        heap = self._heap
        if heap and heap[0] in self._head:
            self.first_due = heap[0][0]
        else:
            self._advance()

    def _note(self, entry: E, is_there: bool) -> None:
        self.state.dirty[self] = None
        # An addition and a removal cancel out. Most deliveries fall due at once, so their timers
        # never reach the store.
        if self._changed.pop(entry, None) is None:
            self._changed[entry] = is_there
            self.state.changed += 1
        else:
            self.state.changed -= 1

    def _advance(self) -> None:
        while not self._head and self._horizon != _END:
            self._read_on()
        heap = self._heap
        while heap and heap[0] not in self._head:
            heappop(heap)
        self.first_due = heap[0][0] if heap else NOTHING_DUE

    def _read_on(self) -> None:
        start, decode = self._horizon, self.table.decode
        # A long run of due entries is read in growing steps, because each step scans all the
        # unwritten changes.
        self._length = SHORTEST_HEAD if start == _START else min(2 * self._length, LONGEST_HEAD)
        stored = self.state.store.range(self._key(start), self._end)
        entries = [decode(value) for _, value in islice(stored, self._length + 1)]
        horizon = entries.pop() if len(entries) > self._length else _END
        found = dict.fromkeys(entries, True)
        for layer in reversed(self._layers):
            found.update(each for each in layer.items() if start <= each[0] < horizon)
        self._hold(sorted([entry for entry, is_there in found.items() if is_there]), horizon)

    def _hold(self, entries: list[E], horizon: tuple[Any, ...]) -> None:
        self._horizon = entries[self._length] if len(entries) > self._length else horizon
        self._heap = entries[: self._length]
        self._head = set(self._heap)

    def _key(self, entry: tuple[Any, ...]) -> bytes:
        """Encode an entry as a key that sorts in the same order as the entries."""
        text = ""
        for part in entry:
            text += part.replace("\0", "\0\1") + "\0\0" if type(part) is str else _digits(part)
        return self._start + text.encode()

    def _encoded(self, changed: dict[Any, Any]) -> Iterator[StoredRow]:
        for entry, is_there in changed.items():
            yield self._key(entry), self.table.encode(entry) if is_there else None
