"""The versions of the `tocsin` schema, and who may use it."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from psycopg import errors, sql

from tocsin.connectors.postgres.connection import Connection, only_row
from tocsin.schemas.errors import NewerFormat, TocsinError
from tocsin.schemas.inventory import Producer

# Advisory lock keys: "tocsin" in ASCII, then a number.
MIGRATION_LOCK = 0x746F6373696E_0001
LEADER_LOCK = 0x746F6373696E_0002
VERSION_QUERY = "select coalesce(max(version), 0) from tocsin.migrations"

_OLDEST_SERVER = 14
_HISTORY = """
create table tocsin.migrations (
    version integer primary key,
    applied_at timestamptz not null default now()
)
"""
_GRANT = """
grant usage on schema tocsin to {role};
grant execute on function tocsin.append(text, text), tocsin.append(jsonb, text),
    tocsin.append(json, text), tocsin.emit(bigint) to {role}
"""


class NotMigrated(TocsinError):
    def __init__(self) -> None:
        super().__init__("the database's event log is missing or out of date: run tocsin migrate")


@cache
def migrations() -> tuple[bytes, ...]:
    """The migration scripts, in order. A released one is never edited."""
    folder = files("tocsin.connectors.postgres") / "migrations"
    scripts = [script for script in folder.iterdir() if script.name.endswith(".sql")]
    return tuple(script.read_bytes() for script in sorted(scripts, key=lambda s: s.name))


def latest_version() -> int:
    return len(migrations())


def schema_version(conn: Connection) -> int:
    """The database's version, or 0 before the first migration."""
    # Avoid to_regclass, whose cache can miss a table that was created while this transaction
    # waited.
    exists = "select from pg_tables where schemaname = 'tocsin' and tablename = 'migrations'"
    if not conn.execute(exists).rowcount:
        return 0
    return int(only_row(conn.execute(VERSION_QUERY))[0])


def require_latest(version: int) -> None:
    _refuse_newer(version)
    if version < latest_version():
        raise NotMigrated


def migrate(conn: Connection) -> list[int]:
    """Bring the schema up to date in one transaction, and return the versions applied."""
    if (server := conn.info.server_version // 10_000) < _OLDEST_SERVER:
        raise TocsinError(f"the event log needs PostgreSQL {_OLDEST_SERVER}, and this is {server}")
    if (encoding := conn.info.parameter_status("server_encoding")) != "UTF8":
        raise TocsinError(f"the event log needs a UTF8 database, and this one is {encoding}")
    with conn.transaction():
        # At this level, the statements after the lock see what its last holder did.
        conn.execute("set transaction isolation level read committed")
        conn.execute("select pg_advisory_xact_lock(%s)", [MIGRATION_LOCK])
        return _apply_missing(conn)


def grant_append(conn: Connection, role: str) -> None:
    """Let a role append and emit, and do nothing else."""
    try:
        conn.execute(sql.SQL(_GRANT).format(role=sql.Identifier(role)))
    except errors.UndefinedObject:
        raise TocsinError(f"cannot grant to {role}: there is no such role") from None


def store_inventory(conn: Connection, producers: Iterable[tuple[str, Producer]]) -> None:
    """Replace the inventory that `tocsin.append` enforces."""
    rows = [(name, list(each.events), each.owner, each.notify) for name, each in producers]
    with conn.transaction(), conn.cursor() as cursor:
        cursor.execute("lock tocsin.producers in exclusive mode")  # appends still read it
        cursor.execute("delete from tocsin.producers")
        cursor.executemany("insert into tocsin.producers values (%s, %s, %s, %s)", rows)


def _apply_missing(conn: Connection) -> list[int]:
    found = schema_version(conn)
    _refuse_newer(found)
    if not found:
        # Create the schema only if it is missing. A role that was given the schema may lack that
        # right.
        if only_row(conn.execute("select to_regnamespace('tocsin')"))[0] is None:
            conn.execute("create schema tocsin")
        conn.execute(_HISTORY)
    versions = list(range(found + 1, latest_version() + 1))
    for version in versions:
        conn.execute(migrations()[version - 1])
        conn.execute("insert into tocsin.migrations (version) values (%s)", [version])
    return versions


def _refuse_newer(version: int) -> None:
    if version > latest_version():
        raise NewerFormat("the database's event log", version, latest_version())
