"""What both stages add to the runtime's state: the settings, a clock and the offset indexes."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec import field

from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state.store import Store, StoredRow
from tocsin.runtime.state.tables import PartitionState, Position, Workspace
from tocsin.schemas.control import ParserSwitch
from tocsin.schemas.leases import Leases
from tocsin.schemas.lookup import IndexName
from tocsin.settings import Settings
from tocsin.tables.offset_index import OffsetIndex

# Raise this whenever an index is added or changes its meaning, so that stores rebuild their
# indexes.
INDEX_VERSION = 7

_W = TypeVar("_W", bound=Workspace)


class Progress(Position, array_like=True):
    # The time of the last tick.
    clock: int = 0
    # The gateway nodes' leases, from the last tick that carried them.
    leases: Leases = field(default_factory=dict)
    # Formats 1 and 2 stored a number here, which keeps its place in the row.
    unused: int = 0
    # Router only: the offsets at which the parser versions began.
    switch: ParserSwitch | None = None
    # Recipient stage only, like the fields below: the time of the last change, raised where needed
    # so that it always increases.
    as_of: int = 0
    # The time of the first change in this format. Older messages are shown with this time.
    began: int = 0
    # The time of the first event that was first read by a release with a feed.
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
