"""What the states of both stages have beyond the runtime's: settings, a clock and look-ups."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec import field

from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state.store import Store, StoredRow
from tocsin.runtime.state.tables import PartitionState, Position, Workspace
from tocsin.schemas.control import ReadingSwitch
from tocsin.schemas.leases import Leases
from tocsin.schemas.lookup import IndexName
from tocsin.settings import Settings
from tocsin.tables.offset_index import OffsetIndex

# Raise it whenever an index is added or changes its meaning: stores then build theirs again.
INDEX_VERSION = 7

_W = TypeVar("_W", bound=Workspace)


class Progress(Position, array_like=True):
    # Of the last tick.
    clock: int = 0
    # Of the gateway nodes, as of the last tick that had them.
    leases: Leases = field(default_factory=dict)
    # Formats 1 and 2 stored a number here, which keeps its place in the row.
    unused: int = 0
    # A router's: the offsets at which each release began to read the log.
    switch: ReadingSwitch | None = None
    # A recipient's: the time of its last change, but always later than that of the one before.
    as_of: int = 0
    # And the time of its first change in this format, which earlier messages are dated by.
    began: int = 0
    # And the time of its first event that a release with a feed has read first.
    feed_since: int = 0


class StageState(PartitionState[_W]):
    PROGRESS = Progress
    progress: Progress

    def __init__(self, store: Store | None, settings: Settings, cache: Cache | None = None) -> None:
        self.settings = settings
        self._offset_indexes: dict[IndexName, OffsetIndex] = {}
        super().__init__(store, cache)

    def index_basis(self) -> tuple[object, ...]:
        return (INDEX_VERSION,)

    def offset_index(self, name: IndexName) -> OffsetIndex:
        if name not in self._offset_indexes:
            self._offset_indexes[name] = OffsetIndex(self.store, name)
        return self._offset_indexes[name]

    def take_raw_rows(self) -> Iterator[StoredRow]:
        for index in self._offset_indexes.values():
            yield from index.take_rows()
