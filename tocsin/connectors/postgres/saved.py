"""The saved events, which reached Kafka without passing through the Postgres log.

Postgres keeps a copy, so that they survive the loss of Kafka.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tocsin.connectors.postgres.connection import AsyncConnection, Connection, only_row
from tocsin.connectors.postgres.log import BATCH_BYTES, ROW_FORMAT
from tocsin.connectors.postgres.scanning import SCAN_ROWS, fetch
from tocsin.schemas.errors import NewerFormat

_SAVE = """
insert into tocsin.saved (digest, at, parser_version, workspace, body)
select digest, at, parser_version, workspace, body
from unnest(
    %b::bytea[], %b::bigint[], %b::smallint[], %b::bytea[], %b::bytea[],
    %b::text[], %b::text[], %b::text[]
) with ordinality as new (digest, at, parser_version, workspace, body, name, source, id, ordinal)
where (
    select true from tocsin.events e
    where e.workspace = new.name collate "C" and e.source = new.source collate "C"
        and e.event_id = new.id collate "C"
) is null
order by ordinal
on conflict (digest) do nothing
"""
_KNOW = """
insert into tocsin.saved (digest, at) select * from unnest(%b::bytea[], %b::bigint[])
on conflict (digest) do nothing
"""
_MOVE_CURSOR = """
insert into tocsin.saved_cursors values (%s, %s, %s, %s) on conflict (partition) do update
set record_offset = excluded.record_offset, digest = excluded.digest, at = excluded.at
"""
_READ = f"""
select format, number, digest, at, parser_version, workspace, body from (
    select *, sum(octet_length(body)) over (order by at, number) - octet_length(body) as before
    from (
        select * from tocsin.saved where (at, number) > (%s, %s) and body is not null
        order by at, number limit {SCAN_ROWS}
    ) next
) sized where before < {BATCH_BYTES} order by at, number
"""


class SavedEvent(NamedTuple):
    digest: bytes
    at: int
    # None if the event's time decides its parser version.
    parser_version: int | None
    workspace: str
    body: bytes


class SavedCursor(NamedTuple):
    """The last record that was searched.

    Later events of its partition get a time of at least `at`.
    """

    offset: int
    digest: str
    at: int


async def save(conn: AsyncConnection, events: Sequence[tuple[SavedEvent, Sequence[str]]]) -> None:
    """Save events, each given with its workspace, source and ID.

    An event that is already saved, or is in the Postgres log, is skipped.
    """
    rows = [
        (
            digest,
            at,
            parser_version,
            workspace.encode(),
            body,
            *(None if "\0" in n else n for n in ids),
        )
        for (digest, at, parser_version, workspace, body), ids in events
    ]
    if rows:
        await conn.execute(_SAVE, [list(column) for column in zip(*rows, strict=True)])


async def know(conn: AsyncConnection, times: Mapping[bytes, int]) -> None:
    """Record the digests of log rows that have no ID, so that their events are not saved too."""
    if times:
        await conn.execute(_KNOW, [list(times), list(times.values())])


async def saved_cursors(conn: AsyncConnection) -> dict[int, SavedCursor]:
    rows = await fetch(conn, "select * from tocsin.saved_cursors")
    return {partition: SavedCursor(*rest) for partition, *rest in rows}


async def move_cursor(conn: AsyncConnection, partition: int, cursor: SavedCursor) -> None:
    await conn.execute(_MOVE_CURSOR, [partition, *cursor])


def saved_since(conn: Connection, instant: int) -> Iterator[SavedEvent]:
    after = instant, 0
    while rows := conn.execute(_READ, after, binary=True).fetchall():
        for version, number, digest, at, parser_version, workspace, body in rows:
            if version > ROW_FORMAT:
                raise NewerFormat("a saved event", version, ROW_FORMAT)
            yield SavedEvent(digest, at, parser_version, workspace.decode(), body)
            after = at, number


def saved_span(conn: Connection) -> tuple[int, int]:
    """The times of the newest pruned event and of the newest kept one. Zero means there is none."""
    newest = "select at from tocsin.saved where body is not null order by at desc limit 1"
    query = f"select pruned_at, coalesce(({newest}), 0) from tocsin.upkeep"
    pruned_at, newest_at = only_row(conn.execute(query))
    return pruned_at, newest_at
