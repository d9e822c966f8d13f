"""`worker.state_dir`: one worker's folder, with a folder in it for each partition's store."""

import asyncio
import fcntl
import logging
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path

from platformdirs import user_state_path

from tocsin.runtime.state.rocks import RocksStore
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.time import monotonic

logger = logging.getLogger(__name__)

# An unused store is kept this long, because a partition often comes back with the next rebalance.
_KEEP_SECONDS = 60
_SCRATCH = "tocsin-trim"
_REMOVED = "tocsin-removed-"
_STORE = re.compile(r"g(\d+)-([a-z]+)-(\d+)")


class StateDir:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unused_since: dict[Path, float] = {}

    def folder(self, generation: int, stage: str, partition: int) -> Path:
        return self._path / f"g{generation}-{stage}-{partition}"

    def open(self, folder: Path) -> RocksStore:
        return RocksStore(folder)

    def remove(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def partitions(self, generation: int, stage: str) -> set[int]:
        found = self._stores().values()
        return {int(name[3]) for name in found if (int(name[1]), name[2]) == (generation, stage)}

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        """Provide an empty temporary folder. Only one caller may use it at a time."""
        folder = self._path / _SCRATCH
        folder.mkdir(0o700, exist_ok=True)
        try:
            yield folder
        finally:
            await asyncio.to_thread(self.remove, folder)

    async def remove_unused(
        self, used: Collection[Path], spared: int | None, most_seconds: float
    ) -> None:
        """Remove the stores that have been unused for a while, except the generation `spared`."""
        now = monotonic()
        self._unused_since = {
            path: self._unused_since.get(path, now)
            for path, name in self._stores().items()
            if path not in used and int(name[1]) != spared
        }
        for path, since in self._unused_since.items():
            if now - since >= min(_KEEP_SECONDS, most_seconds):
                logger.info("removing %s, which this worker no longer holds", path)
                # Rename the folder first, because the partition may come back while a thread is
                # deleting it.
                with suppress(OSError):
                    path.rename(path.with_name(f"{_REMOVED}{secrets.token_hex(4)}"))
        for path in list(self._path.glob(f"{_REMOVED}*")):
            await asyncio.to_thread(self.remove, path)

    def _stores(self) -> dict[Path, re.Match[str]]:
        """Find the stores' folders by their names. Anything else is not Tocsin's to touch."""
        with suppress(OSError):
            return {p: name for p in self._path.iterdir() if (name := _STORE.fullmatch(p.name))}
        return {}


@contextmanager
def locked(path: Path | None, prefix: str) -> Iterator[StateDir]:
    """Lock a state folder for this worker. The lock is released however the process ends.

    Without a path, the worker takes the first unlocked numbered folder in the operating system's
    state directory for the user.
    """
    default = (user_state_path("tocsin") / prefix / str(number) for number in count(1))
    for folder in [path] if path else default:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            lock = (folder / "tocsin.lock").open("a")
        except OSError as error:
            cause = f"cannot write to {folder}: {error.strerror}"
            raise SettingsError(f"setting worker.state_dir: {cause}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            logger.info("this worker keeps its state in %s", folder)
            shutil.rmtree(folder / _SCRATCH, ignore_errors=True)  # a crash may have left it
            yield StateDir(folder)
            return
    cause = f"another worker is using {path}: give each a folder of its own"
    raise SettingsError(f"setting worker.state_dir: {cause}")
