"""The mirror's side of the log: taking the lead, giving out positions, and waiting for more."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from psycopg import IsolationLevel, errors

from tocsin.connectors.postgres.connection import (
    AsyncConnection,
    SharedSession,
    conninfo,
    require_own_session,
)
from tocsin.connectors.postgres.log import BATCH_ROWS, HAD_FINGERPRINT, READ_QUERY, LogRow, checked
from tocsin.connectors.postgres.schema import (
    LEADER_LOCK,
    VERSION_QUERY,
    NotMigrated,
    require_latest,
)
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import MILLISECOND, SECOND
from tocsin.settings.postgres import PostgresSettings

# These timeouts make the server end a frozen leader's session, which frees the lock. They are the
# only settings that outlast a transaction, so they are set only in a session that is known to be
# the mirror's own.
_LEASE = """
select pg_backend_pid(),
    set_config('idle_session_timeout', %(lease)s, false),
    set_config('idle_in_transaction_session_timeout', %(lease)s, false),
    set_config('tcp_user_timeout', %(lease)s, false)
"""
# Commits are synchronous, because a position must be on disk before it is published. Sequential
# scans are off, because `pending` looks empty to the planner however many dead rows it has. The
# lock timeout is short, so that in a deadlock with a restore the mirror gives way before the server
# chooses whom to abort.
_SET_UP = """
select pg_backend_pid(),
    set_config('statement_timeout', %(lease)s, true),
    set_config('lock_timeout', '500ms', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'),
        true),
    set_config('enable_seqscan', 'off', true),
    set_config('jit', 'off', true)
"""
_ASSIGN = f"""
with candidates as {{candidates}}, taken as (
    delete from tocsin.pending where commit_order = any (array(
        select commit_order from candidates order by commit_order limit {BATCH_ROWS}
    )) returning *
), assigned as (
    insert into tocsin.positions
    select (select coalesce(max(position), 0) from tocsin.positions)
        + row_number() over (order by commit_order), row_id, committed_at
    from taken returning position
)
select count(*), pg_current_snapshot()::text from assigned
"""
_ASSIGN_ANY = _ASSIGN.format(candidates="(select commit_order from tocsin.pending)")
# This asks only for the transactions that the last pass could not see. While a long transaction
# holds vacuum back, every row that has its position stays in the indexes, and this query skips
# them.
_ASSIGN_NEW = _ASSIGN.format(
    candidates="""materialized (
        select commit_order from tocsin.pending where xid >= pg_snapshot_xmax(%(seen)s::pg_snapshot)
        union all
        select commit_order from tocsin.pending
        where xid = any (array(select pg_snapshot_xip(%(seen)s::pg_snapshot)))
    )"""
)
# The trigger shows a restore of the database, which drops it first and creates it again only after
# all the data is back.
_STATE = f"""
select ({VERSION_QUERY}),
    (select oid from pg_trigger
        where tgrelid = to_regclass('tocsin.events') and tgname = 'take_commit_order'),
    (select log_id::text from tocsin.log),
    (select positions::text from tocsin.positions where position = %s),
    (select positions::text from tocsin.positions order by position desc limit 1),
    (select coalesce(max(position), 0) from tocsin.positions)
"""


class LogIdentity(NamedTuple):
    log_id: str
    epoch_start: int
    mirrored: int


class _Identity(NamedTuple):
    """Values that a restore of the database would change.

    `row` is the newest row of `positions`, which is never pruned.
    """

    trigger: int
    log_id: str
    row: str | None


class LogSession:
    """A mirror's connection. Only the leader may give rows their positions."""

    def __init__(self, conn: AsyncConnection, session: int, lease: dict[str, str]) -> None:
        self._conn = conn
        self._session = session
        self._lease = lease
        self._identity: _Identity | None = None
        self._last_position = 0
        self._drained_at: str | None = None

    async def renew_lease(self) -> None:
        await self._conn.execute("select")

    async def try_to_lead(self) -> LogIdentity | None:
        async with self._transaction():
            [is_leading] = await self._row("select pg_try_advisory_lock(%s)", [LEADER_LOCK])
        if not is_leading:
            self._identity = None  # this is valid only while this session leads
            return None
        async with self._transaction():
            await self._conn.execute("listen tocsin")
            found = await self._rows("select log_id::text, epoch_start, mirrored from tocsin.log")
        return LogIdentity(*found[0])

    async def row_at(self, position: int) -> LogRow | None:
        async with self._transaction():
            found = await self._read(position - 1, 1)
        return checked(found, position - 1)[0] if found and found[0][2] is not None else None

    async def had(self, position: int, fingerprint: str) -> bool:
        async with self._transaction():
            return bool(await self._rows(HAD_FINGERPRINT, [position, fingerprint]))

    async def rows_after(self, position: int) -> list[LogRow]:
        """The next committed rows, each with a position that is on disk."""
        async with self._transaction():
            if position >= self._last_position:
                await self._assign_positions()
            found = await self._read(position, BATCH_ROWS)
        return checked(found, position) if position < self._last_position else []

    def has_more(self, position: int) -> bool:
        """Whether rows are known to be waiting, so that the mirror must not wait for a wake-up."""
        return position < self._last_position or self._drained_at is None

    async def record_mirrored(self, position: int) -> None:
        async with self._transaction():
            await self._conn.execute(
                "update tocsin.log set mirrored = %(to)s where mirrored <> %(to)s", {"to": position}
            )

    async def wait_for_wake_up(self, timeout: int) -> bool:
        wake_ups = self._conn.notifies(timeout=timeout / SECOND, stop_after=1)
        return bool([None async for _ in wake_ups])

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[None]:
        """A transaction that commits only if the log was not restored since the last one."""
        try:
            async with self._conn.transaction():
                if (await self._row(_SET_UP, self._lease))[0] != self._session:
                    raise SharedSession
                yield
                await self._check_log()
        except (errors.UndefinedTable, errors.InvalidSchemaName):
            raise NotMigrated from None

    async def _check_log(self) -> None:
        state = await self._row(_STATE, [self._last_position])
        version, trigger, log_id, known_row, newest_row, last_position = state
        require_latest(version)
        if trigger is None or log_id is None:
            raise TocsinError("the event log is incomplete, as it is while a restore is under way")
        if self._identity not in (None, _Identity(trigger, log_id, known_row)):
            # The mirror starts over, and so compares the log with the cursor in Kafka.
            raise TocsinError("the event log was restored or replaced under the mirror")
        self._identity, self._last_position = _Identity(trigger, log_id, newest_row), last_position

    async def _assign_positions(self) -> None:
        if self._drained_at is None:
            count, snapshot = await self._row(_ASSIGN_ANY)
        else:
            count, snapshot = await self._row(_ASSIGN_NEW, {"seen": self._drained_at})
        self._drained_at = snapshot if count < BATCH_ROWS else None

    async def _read(self, after: int, rows: int) -> list[tuple[Any, ...]]:
        cursor = await self._conn.execute(READ_QUERY, {"after": after, "rows": rows}, binary=True)
        return await cursor.fetchall()

    async def _rows(self, query: str, values: Any = None) -> list[tuple[Any, ...]]:
        return await (await self._conn.execute(query, values)).fetchall()

    async def _row(self, query: str, values: Any = None) -> tuple[Any, ...]:
        return (await self._rows(query, values))[0]


@asynccontextmanager
async def log_session(postgres: PostgresSettings, lease: int) -> AsyncIterator[LogSession]:
    await asyncio.to_thread(require_own_session, postgres)
    conn = await AsyncConnection.connect(conninfo(postgres), autocommit=True)
    try:
        await conn.set_isolation_level(IsolationLevel.READ_COMMITTED)
        values = {"lease": str(lease // MILLISECOND)}
        [(session, *_)] = await (await conn.execute(_LEASE, values)).fetchall()
        yield LogSession(conn, session, values)
    finally:
        await conn.close()
