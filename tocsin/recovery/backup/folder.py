"""A backup's folder: gzipped files of lines, and the manifest that lists them.

No listed file ever changes. A backup writes new files, replaces the manifest in one step, and then
removes the files that it no longer lists. So a kill at any point leaves the last backup whole.
"""

import fcntl
import gzip
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import msgspec
from msgspec import Meta, Struct

from tocsin.schemas.base import Base, Cursor
from tocsin.schemas.control import ParserSwitch
from tocsin.schemas.errors import NewerFormat, TocsinError
from tocsin.schemas.landmarks import Anchor
from tocsin.schemas.versions import FORMAT

MANIFEST = "manifest.json"
_NAME = r"^(base|events)-[0-9a-f]{16}\.tsv\.gz$"
# While the last events file is smaller than this, the next backup merges it into its new file. So
# frequent backups make few files.
SMALL_FILE_BYTES = 8 * 1024 * 1024
# A line break inside JSON is stored as a vertical tab, which valid JSON never contains.
_LINE_BREAK, _STAND_IN = b"\n", b"\v"

Line = tuple[bytes, ...]


class File(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=_NAME)]
    size: int
    sha256: str
    lines: int


class Manifest(Struct, frozen=True, kw_only=True):
    # The backup has every event that was in Kafka at this instant.
    taken_at: int
    cluster: str
    prefix: str
    shared_accounts: bool
    base: Base | None
    # A line for each row: its stage, key and value.
    base_file: File | None
    # A line for each event, oldest first: its time in the log, its parser version,
    # its workspace and its JSON.
    event_files: tuple[File, ...]
    # For each partition of the log: the offset at which the next backup continues, and the last
    # record before that offset.
    offsets: dict[int, int]
    anchors: dict[int, Anchor]
    # The mirror's cursor for each Postgres log. The backup has every row up to these cursors.
    cursors: dict[str, Cursor]
    # When each parser version began. A restore needs this for the rows from Postgres.
    switch: ParserSwitch | None

    @property
    def files(self) -> list[File]:
        return [*filter(None, [self.base_file]), *self.event_files]

    @property
    def events(self) -> int:
        return sum(file.lines for file in self.event_files)


class _Sealed(Struct):
    format: int
    sha256: str = ""
    backup: msgspec.Raw = msgspec.Raw(b"null")


class DamagedBackup(TocsinError):
    def __init__(self, path: Path, fault: str) -> None:
        self.fault = f"{path} {fault}"
        super().__init__(f"the backup is damaged or incomplete: {self.fault}")


class Folder:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path, self._descriptor = path, descriptor

    def manifest(self) -> Manifest | None:
        if not (path := self.path / MANIFEST).exists():
            return None
        try:
            sealed = msgspec.json.decode(path.read_bytes(), type=_Sealed)
            if sealed.format > FORMAT:
                raise NewerFormat(f"the backup in {self.path}", sealed.format, FORMAT)
            if hashlib.sha256(sealed.backup).hexdigest() != sealed.sha256:
                raise DamagedBackup(path, "does not match its checksum")
            return msgspec.json.decode(sealed.backup, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise DamagedBackup(path, "is not a whole manifest") from None

    def check(self, file: File, *, if_touched: bool = False) -> None:
        """Raise `DamagedBackup` unless the file has the listed size and checksum.

        With `if_touched`, the checksum is checked only if the file is newer than the manifest.
        """
        if not (path := self.path / file.name).exists():
            raise DamagedBackup(path, "is missing")
        if (status := path.stat()).st_size != file.size:
            raise DamagedBackup(path, f"has {status.st_size:,} of {file.size:,} bytes")
        is_untouched = status.st_mtime_ns <= (self.path / MANIFEST).stat().st_mtime_ns
        if not (if_touched and is_untouched) and _checksum(path) != file.sha256:
            raise DamagedBackup(path, "does not match its checksum")

    def read(self, file: File, columns: int) -> Iterator[list[bytes]]:
        with gzip.open(self.path / file.name) as lines:
            for line in lines:
                yield line[:-1].replace(_STAND_IN, _LINE_BREAK).split(b"\t", columns - 1)

    @contextmanager
    def writing(
        self, kind: Literal["base", "events"], files: list[File], after: File | None = None
    ) -> Iterator[Callable[[Iterable[Line]], None]]:
        """Yield a function that adds lines to a new file. The finished file is appended to `files`.

        If `after` is given, the new file begins as a copy of it.
        """
        path = self.path / f"{kind}-{secrets.token_hex(8)}.tsv.gz"
        count = after.lines if after else 0

        def add(lines: Iterable[Line]) -> None:
            nonlocal count
            joined = [b"\t".join(line).replace(_LINE_BREAK, _STAND_IN) + b"\n" for line in lines]
            packed.write(b"".join(joined))
            count += len(joined)

        with _created(path) as file:
            if after is not None:
                with (self.path / after.name).open("rb") as former:
                    shutil.copyfileobj(former, file)
            with gzip.GzipFile("", "wb", 3, file) as packed:
                yield add
        files.append(File(path.name, path.stat().st_size, _checksum(path), count))

    def commit(self, manifest: Manifest) -> None:
        body, draft = msgspec.json.encode(manifest), self.path / f"{MANIFEST}.new"
        sealed = _Sealed(FORMAT, hashlib.sha256(body).hexdigest(), msgspec.Raw(body))
        with _created(draft) as file:
            file.write(msgspec.json.encode(sealed) + b"\n")
        os.fsync(self._descriptor)  # the new files must be there before the manifest names them
        draft.replace(self.path / MANIFEST)
        os.fsync(self._descriptor)
        self.tidy(manifest)

    def tidy(self, manifest: Manifest | None) -> None:
        """Remove the backup files that the manifest does not list. Leave all other files alone."""
        listed = {file.name for file in manifest.files} if manifest else ()
        for path in self.path.iterdir():
            if re.match(_NAME, path.name) and path.name not in listed:
                path.unlink()


@contextmanager
def open_folder(path: Path, *, writing: bool) -> Iterator[Folder]:
    """Open the folder and lock it, so that no other backup changes it meanwhile."""
    try:
        if writing:
            path.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if writing else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            yield Folder(path, descriptor)
        finally:
            os.close(descriptor)
    except BlockingIOError:
        raise TocsinError(f"another backup or restore is using {path}") from None
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        raise TocsinError(f"cannot use {error.filename or path}: {error.strerror}") from None


@contextmanager
def _created(path: Path) -> Iterator[BinaryIO]:
    """Create a file, and sync it to disk at the end.

    It holds tokens, so only its owner may read it.
    """
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
