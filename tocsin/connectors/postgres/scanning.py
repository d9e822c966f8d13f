"""Searching the log's rows and the saved events inside Postgres, in short statements."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from psycopg import IsolationLevel

from tocsin.connectors.postgres.connection import AsyncConnection, conninfo
from tocsin.connectors.postgres.log import BATCH_BYTES, ROW_FORMAT, fingerprint_of
from tocsin.schemas.errors import NewerFormat
from tocsin.schemas.time import MILLISECOND
from tocsin.settings.postgres import PostgresSettings

SCAN_ROWS = 1_000

# The short lock timeout makes a search give way to a prune or a restore. The planner must use an
# index whatever the statistics say, or each batch would sort all the remaining rows.
_SET_UP = """
set lock_timeout = '500ms'; set statement_timeout = '1min';
set enable_seqscan = off; set enable_bitmapscan = off; set jit = off
"""
_LEASE = "select set_config('idle_in_transaction_session_timeout', %s, false)"
# JSON can spell any letter as an escape, so a row that has such an escape always matches.
_MATCHES = r"""encode(body, 'escape') collate "C" ~* (%(words)s || E'|\\\\u00[2-7]')"""
_SCAN = f"""
select at, number, format, case when {{wanted}} and {_MATCHES} then body end, has_id, committed_at
from (
    select *, sum(size) over (order by {{order}} rows unbounded preceding) - size as before
    from ({{rows}}) found
) sized
where before < {BATCH_BYTES} order by {{order}}
"""
_ROWS = f"""
select greatest(%(at)s::bigint, max(committed_at) over (order by position)) as at,
    position as number, committed_at, e.*
from (
    select position, row_id as stored, (extract(epoch from committed_at) * 1000000)::bigint
    from tocsin.positions where position > %(number)s and position <= %(through)s
    order by position limit {SCAN_ROWS}
) p (position, stored, committed_at), lateral (
    select format, body, octet_length(body) as size, event_id is not null as has_id
    from tocsin.events where row_id = p.stored limit 1
) e
"""
_SAVED = f"""
select at, number, format, body, coalesce(octet_length(body), 0) as size, true as has_id,
    at as committed_at
from tocsin.saved where (at, number) > (%(at)s, %(number)s) order by at, number limit {SCAN_ROWS}
"""
_SCAN_ROWS = _SCAN.format(
    rows=_ROWS,
    order="number",
    wanted=f"(not has_id or {_MATCHES.replace('(words)', '(with_id)')})",
)
_SCAN_ANY_ROWS = _SCAN.format(rows=_ROWS, order="number", wanted="true")
_SCAN_SAVED = _SCAN.format(rows=_SAVED, order="at, number", wanted="true")
_WORD = re.compile(r"[A-Za-z0-9_.-]+")


class RowLocation(NamedTuple):
    """Where a row or a saved event lies. Locations sort in the order that a refill uses.

    A row's `at` is the latest commit time up to that row, so it never falls as the position rises.
    """

    at: int
    is_saved: bool
    # A row's position, or a saved event's number.
    number: int


class Found(NamedTuple):
    location: RowLocation
    body: bytes
    # Whether the event's ID is in the log's index of IDs.
    has_id: bool
    committed_at: int

    def fingerprint(self) -> str:
        return fingerprint_of(self.committed_at, self.body)


FIRST_ROW, FIRST_SAVED = RowLocation(0, False, 0), RowLocation(0, True, 0)


@asynccontextmanager
async def upkeep_session(postgres: PostgresSettings, lease: int) -> AsyncIterator[AsyncConnection]:
    """A leading mirror's second session, for saving events and carrying out erasures.

    If the mirror freezes in a transaction, the server ends the session after `lease`. Otherwise
    its locks would hold up the next leader.
    """
    conn = await AsyncConnection.connect(conninfo(postgres), autocommit=True)
    try:
        await conn.set_isolation_level(IsolationLevel.READ_COMMITTED)
        await conn.execute(_SET_UP)
        await conn.execute(_LEASE, [str(lease // MILLISECOND)])
        yield conn
    finally:
        await conn.close()


async def fetch(conn: AsyncConnection, query: str, values: Any = None) -> list[tuple[Any, ...]]:
    return await (await conn.execute(query, values, binary=True)).fetchall()


async def scan(
    conn: AsyncConnection,
    after: RowLocation,
    through: int,
    texts: Iterable[str],
    texts_with_id: Iterable[str] | None = None,
) -> AsyncIterator[tuple[list[Found], RowLocation]]:
    """Yield batches of rows that may contain one of the texts, each with the location reached.

    There may be false matches. `after` also chooses the table, and `through` is the last position
    to read. If `texts_with_id` is given, a row that has an ID must also contain one of those.
    """
    values: dict[str, object] = {"through": through, "words": _pattern(texts)}
    query = _SCAN_SAVED if after.is_saved else _SCAN_ANY_ROWS
    if texts_with_id is not None:
        query, values["with_id"] = _SCAN_ROWS, _pattern(texts_with_id)
    while rows := await fetch(conn, query, values | after._asdict()):
        if (newest := max(row[2] for row in rows)) > ROW_FORMAT:
            raise NewerFormat("a row of the event log", newest, ROW_FORMAT)
        found = [
            Found(RowLocation(at, after.is_saved, number), *rest)
            for at, number, _, *rest in rows
            if rest[0] is not None
        ]
        after = RowLocation(rows[-1][0], after.is_saved, rows[-1][1])
        yield found, after


def _pattern(texts: Iterable[str]) -> str:
    """A regular expression that matches each text's longest part that needs no JSON escape."""
    words = {max(_WORD.findall(text), key=len, default="") for text in texts}
    return "|".join(sorted(words)).replace(".", "[.]")
