"""The SQLite file that stands in for Kafka: the log, the state's rows and the unsent commands."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from tocsin.schemas.errors import NewerFormat, TocsinError
from tocsin.schemas.versions import FORMAT

# What a record of the log is, named after the topic that would hold it.
Topic = Literal["events", "presence", "outcomes", "dead-letters"]
# The rows of the two stages, the commands that have no result yet, and notes such as a cursor.
Shelf = Literal["router", "recipient", "commands", "notes"]

_PAGE = 500
_SCHEMA = f"""
begin;
create table if not exists log (
    position integer primary key, topic text not null, at integer not null, body blob not null
);
create table if not exists rows (
    shelf text not null, key blob not null, value blob not null, unique (shelf, key)
);
pragma user_version = {FORMAT};
commit;
"""


class Record(NamedTuple):
    position: int
    topic: Topic
    at: int
    body: bytes


class Database:
    """The SQLite file, which only one process can have open at a time."""

    def __init__(self, path: Path) -> None:
        try:
            path.touch(0o600)
            self._sql = sqlite3.connect(path, timeout=0, isolation_level=None)
            self._sql.execute("pragma locking_mode = exclusive")
            self._sql.execute("pragma journal_mode = wal")
            # A commit survives a crash of the process at once, but a power cut only after a
            # checkpoint.
            self._sql.execute("pragma synchronous = normal")
            if (version := self._sql.execute("pragma user_version").fetchone()[0]) > FORMAT:
                raise NewerFormat(str(path), version, FORMAT)
            self._sql.executescript(_SCHEMA)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise TocsinError(f"another tocsin dev is using {path.parent}") from None
            raise TocsinError(f"{path}: {error}") from None
        except OSError as error:
            raise TocsinError(f"{path}: {error.strerror}") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._sql.execute("begin")
        with self._sql:
            yield

    def append(self, topic: Topic, at: int, body: bytes) -> int:
        """Append a record, and return its position."""
        added = self._sql.execute("insert into log values (null, ?, ?, ?)", (topic, at, body))
        return added.lastrowid or 0

    def read(self, *topics: Topic, after: int = 0) -> Iterator[Record]:
        """The records after a position, in order. More may be appended during the iteration."""
        placeholders = ", ".join("?" * len(topics))
        query = (
            f"select * from log where position > ? and topic in ({placeholders}) order by 1 limit ?"
        )
        while page := self._sql.execute(query, (after, *topics, _PAGE)).fetchall():
            yield from map(Record._make, page)
            after = page[-1][0]

    def put(self, shelf: Shelf, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Store rows. A value of None deletes its row."""
        for key, value in rows:
            if value is None:
                self._sql.execute("delete from rows where shelf = ? and key = ?", (shelf, key))
            else:
                self._sql.execute("replace into rows values (?, ?, ?)", (shelf, key, value))

    def rows(self, shelf: Shelf) -> dict[bytes, bytes]:
        """A shelf's rows, in the order in which they were written."""
        query = "select key, value from rows where shelf = ? order by rowid"
        return dict(self._sql.execute(query, (shelf,)))

    def close(self) -> None:
        self._sql.close()
