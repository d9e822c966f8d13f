"""Connections of Tocsin's own to the event log's database, with errors of one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.settings.postgres import PostgresSettings

Connection = psycopg.Connection[Any]
AsyncConnection = psycopg.AsyncConnection[Any]

# A server that vanishes without closing its connections is noticed within about half a minute.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "fallback_application_name": "tocsin",
    "client_encoding": "UTF8",
}


class DatabaseError(TocsinError):
    """PostgreSQL cannot be reached, or refused a statement."""

    def __init__(self, error: psycopg.Error) -> None:
        cause = error.diag.message_primary or " ".join(str(error).partition("\n")[0].split())
        lost = isinstance(error, psycopg.OperationalError) and error.sqlstate is None
        super().__init__(f"cannot reach PostgreSQL: {cause}" if lost else f"PostgreSQL: {cause}")


def conninfo(postgres: PostgresSettings) -> str:
    if postgres.url is None:
        raise SettingsError("setting postgres.url: is required (or TOCSIN_POSTGRES__URL)")
    try:
        given: dict[str, Any] = conninfo_to_dict(postgres.url.get_secret_value())
    except psycopg.Error:
        # libpq's own message quotes the text, password and all.
        raise SettingsError(
            "setting postgres.url: must look like postgresql://user:password@host:5432/database"
        ) from None
    return make_conninfo(**_DEFAULTS | given)


@contextmanager
def connect(postgres: PostgresSettings) -> Iterator[Connection]:
    """An autocommit connection. psycopg's errors leave the block as `DatabaseError`."""
    try:
        with psycopg.connect(conninfo(postgres), autocommit=True) as connection:
            yield connection
    except psycopg.Error as error:
        raise DatabaseError(error) from error


def only_row(cursor: psycopg.Cursor[Any]) -> tuple[Any, ...]:
    row: tuple[Any, ...] | None = cursor.fetchone()
    assert row is not None
    return row
