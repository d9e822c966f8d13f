"""Operating the event log: bulk appends, its state, reading it back, pruning and epochs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

from tocsin.connectors.postgres.connection import Connection, only_row
from tocsin.connectors.postgres.schema import LEADER_LOCK, require_latest, schema_version
from tocsin.schemas.errors import InvalidEvent, NewerFormat, TocsinError
from tocsin.schemas.time import to_instant

ROW_FORMAT = 1
MAX_ROW_BYTES = 4 * 1024 * 1024
BATCH_ROWS = 10_000
BATCH_BYTES = 8 * 1024 * 1024
PRUNE_ROWS = 1_000

# The join is lateral, so that the plan is one look-up for each row whatever the statistics say.
READ_QUERY = f"""
select position, workspace, body, (extract(epoch from committed_at) * 1000000)::bigint, format
from (
    select p.*, e.*, sum(e.size) over (order by p.position rows unbounded preceding) as total
    from (
        select position, row_id as stored, committed_at from tocsin.positions
        where position > %(after)s and position <= %(after)s::bigint + %(rows)s
    ) p left join lateral (
        select workspace, body, format, octet_length(body) as size
        from tocsin.events where row_id = p.stored limit 1
    ) e on true
) sized
where coalesce(total - size, 0) < {BATCH_BYTES}
order by position
"""
# Whether the row at a position had this fingerprint before an erasure changed it.
HAD_FINGERPRINT = "select from tocsin.scrubbed where position = %s and fingerprint = %s"
_UNMIRRORED_WITH = """
select body from tocsin.events
where workspace = %s and position(%s in body) > 0 and row_id = any (array(
    select row_id from tocsin.pending union all
    select row_id from tocsin.positions where position > (select mirrored from tocsin.log)
)) limit 1000
"""
# The time is NULL for a role that may not see the sessions of the mirror's role.
_LEADER_SILENCE = """
select coalesce(extract(epoch from clock_timestamp() - state_change) * 1000000, 0)::bigint
from pg_locks left join pg_stat_activity using (pid)
where locktype = 'advisory' and granted and objsubid = 1
    and (classid::bigint << 32 | objid::bigint) = %s
    and database = (select oid from pg_database where datname = current_database())
"""
_COPY = "copy tocsin.events (workspace, body) from stdin (format binary)"
_WAKE = "notify tocsin"
_STATUS = """
select log_id::text, mirrored, first, last, last - mirrored + waiting.count,
    (extract(epoch from clock_timestamp() - least(waiting.oldest, (
        select committed_at from tocsin.positions where position = mirrored + 1
    ))) * 1000000)::bigint
from tocsin.log,
    (select coalesce(min(position), 1), coalesce(max(position), 0) from tocsin.positions)
        as kept (first, last),
    (select count(*), min(committed_at) as oldest from tocsin.pending) as waiting
"""
# This deletes only from the log's start, so that the rest has no holes. The newest mirrored row
# stays, because the mirror recognises its database by it.
_PRUNE = f"""
with oldest as (
    select position, committed_at from tocsin.positions
    where position < (select mirrored from tocsin.log) order by position limit {PRUNE_ROWS}
), pruned_positions as (
    delete from tocsin.positions where position = any (array(
        select position from oldest where position < all (
            select position from oldest where committed_at >= %s
        )
    )) returning row_id, position
), forgotten as (
    delete from tocsin.scrubbed where position <= (select max(position) from pruned_positions)
), deleted as (
    delete from tocsin.events where row_id = any (array(select row_id from pruned_positions))
)
select count(*) from pruned_positions
"""
_PRUNE_SAVED = f"""
with deleted as (
    delete from tocsin.saved where digest = any (array(
        select digest from tocsin.saved where at < %s order by at limit {PRUNE_ROWS}
    )) returning case when body is not null then at end as at
)
update tocsin.upkeep set pruned_at = greatest(pruned_at, (select max(at) from deleted))
returning (select count(*) from deleted), (select count(at) from deleted)
"""
# An erasure's record stays as long as any row before it does, because a refill needs it.
_PRUNE_ERASURES = """
delete from tocsin.erasures where done and at < %s and at < all (
    select extract(epoch from committed_at) * 1000000 from tocsin.positions
    order by position limit 1
)
"""


class LogRow(NamedTuple):
    position: int
    workspace: str
    body: bytes
    committed_at: int

    def fingerprint(self) -> str:
        """Tells this row from another that a restored database gave the same position."""
        return fingerprint_of(self.committed_at, self.body)


@dataclass(frozen=True)
class LogStatus:
    schema_version: int
    log_id: str
    # `mirrored` and `unmirrored` trail the mirror by a second or two.
    mirrored: int
    first_position: int
    last_position: int
    unmirrored: int
    oldest_unmirrored_age: int | None


class LogDiverged(TocsinError):
    """The log and Kafka disagree about what was mirrored, and an operator must decide."""


def fingerprint_of(committed_at: int, body: bytes) -> str:
    return sha256(b"%d:%b" % (committed_at, body)).hexdigest()[:32]


def append_raw(conn: Connection, rows: Iterable[tuple[str, bytes]]) -> int:
    """Append (workspace, bytes) pairs in order and atomically, and return their number.

    They are neither validated nor checked against the producer inventory.
    """
    count = 0
    with conn.cursor() as cursor:
        with cursor.copy(_COPY) as copy:
            copy.set_types(["text", "bytea"])
            for row in rows:
                copy.write_row(_storable(*row))
                count += 1
        cursor.execute(_WAKE)
    return count


def log_status(conn: Connection) -> LogStatus:
    """The log's extent and the mirror's lag. Raises `NotMigrated` or `NewerFormat`."""
    require_latest(version := schema_version(conn))
    return LogStatus(version, *only_row(conn.execute(_STATUS)))


def leader_silence(conn: Connection) -> int | None:
    """How long ago the leading mirror last spoke to the database. None if no mirror leads."""
    row = conn.execute(_LEADER_SILENCE, [LEADER_LOCK]).fetchone()
    return None if row is None else max(int(row[0]), 0)


def unmirrored_with(conn: Connection, workspace: str, text: str) -> list[bytes]:
    """The rows that are not yet mirrored and contain the text.

    If JSON might escape the text, all of the workspace's unmirrored rows match.
    """
    is_plain = text.isascii() and text.isprintable() and not set(text) & set('"\\/<>&')
    needle = text.encode() if is_plain else b'"'
    return [row[0] for row in conn.execute(_UNMIRRORED_WITH, [workspace, needle], binary=True)]


def rows_after(conn: Connection, after: int, through: int) -> list[LogRow]:
    """One batch of the rows that follow a position, up to `through`."""
    window = {"after": after, "rows": min(BATCH_ROWS, through - after)}
    return checked(conn.execute(READ_QUERY, window, binary=True).fetchall(), after)


def checked(found: Sequence[tuple[Any, ...]], after: int) -> list[LogRow]:
    """The readable rows that follow `after` without a hole. Raises if there is none."""
    rows: list[LogRow] = []
    for expected, (position, workspace, body, committed_at, version) in enumerate(found, after + 1):
        if position != expected or body is None:
            break
        if version > ROW_FORMAT:
            if rows:
                break
            raise NewerFormat(f"position {position} of the event log", version, ROW_FORMAT)
        rows.append(LogRow(position, workspace, body, committed_at))
    if not rows:
        raise LogDiverged(
            f"position {after + 1} of the event log was deleted before it was read: "
            f"to go on without it, run tocsin log new-epoch --after {after + 1}"
        )
    return rows


def prune(conn: Connection, older_than: int) -> Iterator[int]:
    """Delete mirrored rows and saved events by age. With autocommit, each count is committed."""
    require_latest(schema_version(conn))
    [cutoff] = only_row(conn.execute("select now() - %s * interval '1 microsecond'", [older_than]))
    while count := only_row(conn.execute(_PRUNE, [cutoff]))[0]:
        yield count
    while any(counts := only_row(conn.execute(_PRUNE_SAVED, [to_instant(cutoff)]))):
        yield counts[1]
    conn.execute(_PRUNE_ERASURES, [to_instant(cutoff)])


def start_epoch(conn: Connection, after: int | None = None) -> LogStatus:
    """Give the log a new ID, and have the mirror continue after the position `after`.

    By default, that is the last position that was mirrored.
    """
    with conn.transaction():
        if not only_row(conn.execute("select pg_try_advisory_xact_lock(%s)", [LEADER_LOCK]))[0]:
            raise TocsinError("a mirror is running on this database: stop it first")
        status = log_status(conn)
        start = status.mirrored if after is None else max(after, status.first_position - 1)
        if start > status.last_position:
            raise TocsinError(f"the log ends at position {status.last_position}, before {start}")
        conn.execute(
            "update tocsin.log set log_id = default, epoch_start = %s, mirrored = %s", [start] * 2
        )
        return log_status(conn)


def _storable(workspace: str, body: bytes) -> tuple[str, bytes]:
    if len(body) > MAX_ROW_BYTES:
        raise InvalidEvent(
            "event", f"is {len(body):,} bytes long, and a log row holds {MAX_ROW_BYTES:,}"
        )
    # Make any name storable, so that an invalid event still becomes a dead letter. A valid name
    # stays the same.
    return workspace[:256].encode(errors="replace").decode().replace("\0", "?"), body
