"""`worker.state_dir`: one worker's folder, with a folder in it for each partition's store."""

import fcntl
import logging
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

from tocsin.schemas.errors import SettingsError

logger = logging.getLogger(__name__)

# A partition often comes back with the next rebalance.
KEEP_SECONDS = 60
_STORE = re.compile(r"g(\d+)-(router|recipient)-(\d+)")


class StateDir:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unused_since: dict[Path, float] = {}

    def folder(self, generation: int, stage: str, partition: int) -> Path:
        return self._path / f"g{generation}-{stage}-{partition}"

    def partitions(self, generation: int, stage: str) -> set[int]:
        found = self._stores().values()
        return {int(name[3]) for name in found if (int(name[1]), name[2]) == (generation, stage)}

    def remove_unused(self, used: Collection[Path | None], spared: int | None = None) -> None:
        """The folders of the generation `spared` stay in any case."""
        now = monotonic()
        self._unused_since = {
            path: self._unused_since.get(path, now)
            for path, name in self._stores().items()
            if path not in used and int(name[1]) != spared
        }
        for path, since in self._unused_since.items():
            if now - since >= KEEP_SECONDS:
                logger.info("removing %s, which this worker no longer holds", path)
                shutil.rmtree(path, ignore_errors=True)

    def _stores(self) -> dict[Path, re.Match[str]]:
        """Whatever else is in the folder is somebody else's."""
        with suppress(OSError):
            return {p: name for p in self._path.iterdir() if (name := _STORE.fullmatch(p.name))}
        return {}


@contextmanager
def locked(path: Path | None) -> Iterator[StateDir | None]:
    """The lock ends with the process, however that ends."""
    if path is None:
        yield None
        return
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        lock = (path / "tocsin.lock").open("a")
    except OSError as error:
        cause = f"cannot write to {path}: {error.strerror}"
        raise SettingsError(f"setting worker.state_dir: {cause}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cause = f"another worker is using {path}: give each a folder of its own"
            raise SettingsError(f"setting worker.state_dir: {cause}") from None
        yield StateDir(path)
