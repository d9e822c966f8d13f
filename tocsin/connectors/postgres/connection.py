"""Tocsin's own connections to the Postgres log. Their errors are reduced to one line."""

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
_POOLER_PROBES = 10


class SharedSession(SettingsError):
    def __init__(self) -> None:
        super().__init__(
            "setting postgres.url: leads to a pooler in transaction mode, where the mirror's lock "
            "cannot be held. Connect to PostgreSQL itself, or through a pool in session mode"
        )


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
        # Hide libpq's message, because it quotes the URL with its password.
        raise SettingsError(
            "setting postgres.url: must look like postgresql://user:password@host:5432/database"
        ) from None
    return make_conninfo(**_DEFAULTS | given)


@contextmanager
def connect(postgres: PostgresSettings) -> Iterator[Connection]:
    """An autocommit connection. psycopg's errors leave the block as `DatabaseError`."""
    try:
        # Prepare no statements. Behind a pooler, they would stay in sessions that the application
        # uses.
        with psycopg.connect(conninfo(postgres), autocommit=True, prepare_threshold=None) as opened:
            yield opened
    except psycopg.Error as error:
        raise DatabaseError(error) from error


@contextmanager
def connect_briefly(postgres: PostgresSettings, timeout: str = "30s") -> Iterator[Connection]:
    """One transaction, in which each statement is cancelled after `timeout`."""
    with connect(postgres) as connection, connection.transaction():
        connection.execute("select set_config('statement_timeout', %s, true)", [timeout])
        yield connection


def require_own_session(postgres: PostgresSettings) -> None:
    """Raise `SharedSession` unless a connection keeps one server session to itself.

    A proxy shows itself by reporting a made-up process ID. If it shares sessions, it will then
    either move a client to another session, or give that client's idle session to a second client.
    """

    def session(connection: Connection) -> int:
        return int(only_row(connection.execute("select pg_backend_pid()"))[0])

    with connect(postgres) as first:
        if (own := session(first)) == first.info.backend_pid:
            return
        with connect(postgres) as second:
            for _ in range(_POOLER_PROBES):
                if session(first) != own or session(first) != own or session(second) == own:
                    raise SharedSession


def only_row(cursor: psycopg.Cursor[Any]) -> tuple[Any, ...]:
    row: tuple[Any, ...] | None = cursor.fetchone()
    assert row is not None
    return row
