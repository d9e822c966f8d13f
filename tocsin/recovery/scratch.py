"""Temporary state for one command. It is cached like a worker's, and deleted at the end."""

import asyncio
import fcntl
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from tocsin.runtime.kafka.reader import changelog_rows
from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state.rocks import RocksStore
from tocsin.runtime.state.store import MemoryStore, Store, StoredRow
from tocsin.settings import Settings
from tocsin.tables.state import StageState

logger = logging.getLogger(__name__)

_NAME = "tocsin-scratch-"

_State = TypeVar("_State", bound=StageState[Any])


class _Section:
    """The keys of a store that start with a prefix. It lets thousands of states share one store."""

    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store, self._prefix = store, prefix

    def get(self, key: bytes) -> bytes | None:
        return self._store.get(self._prefix + key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return self._store.get_many([self._prefix + key for key in keys])

    def range(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        prefix, length = self._prefix, len(self._prefix)
        for key, value in self._store.range(prefix + start, prefix + end):
            yield key[length:], value

    def range_back(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        prefix, length = self._prefix, len(self._prefix)
        for key, value in self._store.range_back(prefix + start, prefix + end):
            yield key[length:], value

    def write(self, rows: Iterable[StoredRow]) -> None:
        prefix = self._prefix
        self._store.write((prefix + key, value) for key, value in rows)


class Scratch:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._cache, self._numbers = Cache(settings.worker.cache_size), count()

    def new(self, kind: type[_State], settings: Settings | None = None) -> _State:
        return kind(self.new_store(), settings or self._settings, self._cache)

    def new_store(self) -> Store:
        return _Section(self._store, next(self._numbers).to_bytes(4, "big"))

    async def load(
        self,
        kind: type[_State],
        topic: str,
        partition: int,
        keep: Callable[[StoredRow], bool] | None = None,
    ) -> _State:
        """Load a changelog's committed rows, or only those that `keep` accepts."""
        state = self.new(kind)
        async for rows in changelog_rows(self._settings.kafka, topic, partition):
            state.restore(rows if keep is None else filter(keep, rows))
        await index(state)
        return state


async def index(state: StageState[Any]) -> None:
    for _ in state.indexing():
        await asyncio.sleep(0)


@contextmanager
def open_scratch(settings: Settings) -> Iterator[Scratch]:
    """Open a store in `worker.state_dir`, or else in the temporary folder, or else in memory."""
    with ExitStack() as held:
        for parent in (*filter(None, [settings.worker.state_dir]), None):
            with suppress(OSError):
                folder = held.enter_context(_own_folder(Path(parent or tempfile.gettempdir())))
                break
        else:
            logger.warning("no folder is writable, so state is held in memory: set TMPDIR")
            yield Scratch(settings, MemoryStore())
            return
        store = RocksStore(folder / "store")
        held.callback(store.close)
        yield Scratch(settings, store)


@contextmanager
def _own_folder(parent: Path) -> Iterator[Path]:
    """Make a locked temporary folder, after removing any that killed commands left behind.

    Those folders hold people's rows.
    """
    for left in parent.glob(f"{_NAME}*"):
        # Skip a folder that has no store yet, because its owner may be about to lock it.
        with suppress(OSError):
            if (left / "store").exists():
                with _locked(left):
                    shutil.rmtree(left)
    own = tempfile.TemporaryDirectory(prefix=_NAME, dir=parent, ignore_cleanup_errors=True)
    with own as name, _locked(Path(name)):
        yield Path(name)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
