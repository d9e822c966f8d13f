"""The mirror's side of the log: taking the lead, giving out positions, and waiting for more."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from psycopg import errors

from tocsin.connectors.postgres.connection import AsyncConnection
from tocsin.connectors.postgres.log import BATCH_ROWS, READ_QUERY, LogRow, checked
from tocsin.connectors.postgres.schema import (
    LEADER_LOCK,
    VERSION_QUERY,
    NotMigrated,
    require_latest,
)
from tocsin.schemas.time import MILLISECOND, SECOND

# The two timeouts are the lease: the server ends a frozen leader's session, and so frees the lock.
# A position must be on disk before it is published. `pending` looks empty to the planner however
# many dead rows it has, so it must not be scanned.
_SET_UP = """
select set_config('idle_session_timeout', %(lease)s, false),
    set_config('tcp_user_timeout', %(lease)s, false),
    set_config('statement_timeout', %(lease)s, false),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'),
        false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('enable_seqscan', 'off', false),
    set_config('jit', 'off', false)
"""
_STAMP = f"""
with candidates as {{candidates}}, taken as (
    delete from tocsin.pending where commit_order = any (array(
        select commit_order from candidates order by commit_order limit {BATCH_ROWS}
    )) returning *
), stamped as (
    insert into tocsin.positions
    select (select coalesce(max(position), 0) from tocsin.positions)
        + row_number() over (order by commit_order), row_id, committed_at
    from taken returning position
)
select count(*), max(position), pg_current_snapshot()::text from stamped
"""
_STAMP_ANY = _STAMP.format(candidates="(select commit_order from tocsin.pending)")
# While some long transaction holds vacuum back, every stamped row stays in the indexes. Asking
# only for transactions that the last pass could not see steps over them.
_STAMP_NEW = _STAMP.format(
    candidates="""materialized (
        select commit_order from tocsin.pending where xid >= pg_snapshot_xmax(%(seen)s::pg_snapshot)
        union all
        select commit_order from tocsin.pending
        where xid = any (array(select pg_snapshot_xip(%(seen)s::pg_snapshot)))
    )"""
)
_IDENTITY = """
select log_id::text, epoch_start, mirrored,
    (select coalesce(max(position), 0) from tocsin.positions)
from tocsin.log
"""


class LogIdentity(NamedTuple):
    log_id: str
    epoch_start: int
    mirrored: int
    last_position: int


class LogSession:
    """One connection. Only the session that holds the lead may stamp."""

    def __init__(self, conn: AsyncConnection) -> None:
        self._conn = conn
        self._last_position = 0
        self._drained_at: str | None = None

    async def check_version(self) -> None:
        try:
            require_latest((await self._row(VERSION_QUERY))[0])
        except errors.UndefinedTable:
            raise NotMigrated from None

    async def try_to_lead(self) -> LogIdentity | None:
        await self.check_version()
        if not (await self._row("select pg_try_advisory_lock(%s)", [LEADER_LOCK]))[0]:
            return None
        await self._conn.execute("listen tocsin")
        identity = LogIdentity(*await self._row(_IDENTITY))
        self._last_position = identity.last_position
        return identity

    async def row_at(self, position: int) -> LogRow | None:
        found = await self._read(position - 1, 1)
        return checked(found, position - 1)[0] if found and found[0][2] is not None else None

    async def rows_after(self, position: int) -> list[LogRow]:
        """The next committed rows, each with a position that is on disk."""
        if position >= self._last_position:
            await self._stamp()
        count = min(self._last_position - position, BATCH_ROWS)
        return checked(await self._read(position, count), position) if count > 0 else []

    def has_more(self, position: int) -> bool:
        """Whether rows are known to be waiting, with no wake-up to come for them."""
        return position < self._last_position or self._drained_at is None

    async def record_mirrored(self, position: int) -> None:
        await self._conn.execute(
            "update tocsin.log set mirrored = %(to)s where mirrored <> %(to)s", {"to": position}
        )

    async def wait_for_wake_up(self, timeout: int) -> bool:
        wake_ups = self._conn.notifies(timeout=timeout / SECOND, stop_after=1)
        return bool([None async for _ in wake_ups])

    async def _stamp(self) -> None:
        if self._drained_at is None:
            count, last, snapshot = await self._row(_STAMP_ANY)
        else:
            count, last, snapshot = await self._row(_STAMP_NEW, {"seen": self._drained_at})
        self._drained_at = snapshot if count < BATCH_ROWS else None
        self._last_position = last or self._last_position

    async def _read(self, after: int, rows: int) -> list[tuple[Any, ...]]:
        cursor = await self._conn.execute(READ_QUERY, {"after": after, "rows": rows}, binary=True)
        return await cursor.fetchall()

    async def _row(self, query: str, values: Any = None) -> tuple[Any, ...]:
        return (await (await self._conn.execute(query, values)).fetchall())[0]  # type: ignore[no-any-return]


@asynccontextmanager
async def log_session(conninfo: str, lease: int) -> AsyncIterator[LogSession]:
    conn = await AsyncConnection.connect(conninfo, autocommit=True)
    try:
        await conn.execute(_SET_UP, {"lease": str(lease // MILLISECOND)})
        yield LogSession(conn)
    finally:
        await conn.close()
