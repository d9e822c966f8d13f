"""Tracking the erasures in the Postgres log, and rewriting the rows that they affect."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tocsin.connectors.postgres.connection import AsyncConnection, Connection, only_row
from tocsin.connectors.postgres.scanning import Found, RowLocation, fetch
from tocsin.schemas.stand_ins import STAND_IN, stand_in

# The most people that one pass over the log removes.
PEOPLE_A_PASS = 200

_NOTE = """
insert into tocsin.erasures (digest, at, is_saved, number, workspace, stand_in, user_id)
{source} on conflict (digest) do nothing
"""
_NOTE_ROW = _NOTE.format(
    source="values (%(digest)s, %(at)s, false, %(number)s, %(workspace)s, %(stand_in)s, %(id)s)"
)
_NOTE_SAVED = _NOTE.format(
    source="""select digest, at, true, number, %(workspace)s, %(stand_in)s, %(id)s
    from tocsin.saved where digest = %(digest)s and body is not null"""
)
_REOPEN = """
update tocsin.erasures set user_id = %(id)s, done = false
where digest = %(digest)s and user_id is null
"""
_HORIZON = """
select mirrored, (extract(epoch from now()) * 1000000)::bigint, (extract(epoch from least(
    now(),
    (select committed_at from tocsin.positions where position = mirrored + 1),
    (select committed_at from tocsin.pending order by commit_order limit 1)
)) * 1000000)::bigint
from tocsin.log
"""
_DUE = f"""
select digest, at, is_saved, number, workspace, user_id, done, at < began
from tocsin.erasures, tocsin.upkeep
where user_id is not null and at < %(before)s and (is_saved or number <= %(mirrored)s)
    and stand_in = any (array(
        select stand_in from tocsin.erasures where not done order by at limit {PEOPLE_A_PASS}
    ))
order by at, is_saved, number
"""
_REPLACE_ROWS = """
with replaced as (
    update tocsin.events e set body = new.body
    from unnest(%b::bigint[], %b::bytea[], %b::bytea[], %b::text[])
        as new (position, old, body, fingerprint)
    where e.row_id = (select row_id from tocsin.positions p where p.position = new.position)
        and e.body = new.old
    returning new.position, new.fingerprint
)
insert into tocsin.scrubbed select * from replaced on conflict do nothing
"""
_REPLACE_SAVED = """
update tocsin.saved s set body = new.body
from unnest(%b::bigint[], %b::bytea[], %b::bytea[], %b::bigint[]) as new (number, old, body, at)
where (s.at, s.number) = (new.at, new.number) and s.body = new.old
"""
_FINISH = """
update tocsin.erasures
set done = true, user_id = case when digest <> all (%b::bytea[]) then user_id end
where digest = any (%b::bytea[])
"""
_STAND_INS = f"""
select distinct (regexp_matches(encode(body, 'escape'), '{STAND_IN.pattern}', 'g'))[1] from (
    select body from tocsin.scrubbed join tocsin.positions using (position)
        join tocsin.events using (row_id) where position > %s
    union all select body from tocsin.saved where at >= %s
) changed
"""
_OVERDUE = "select min(at) from tocsin.erasures, tocsin.upkeep where not done and at >= began"
_OLDEST_KEPT = """
select least(
    (select (extract(epoch from min(committed_at)) * 1000000)::bigint from tocsin.positions),
    (select min(at) from tocsin.saved where body is not null)
)
"""
_NEWEST = """
select at, done, user_id is null from tocsin.erasures, tocsin.upkeep
where stand_in = %s and workspace = %s and (at >= began or user_id is null)
order by at desc limit 1
"""


class Erasure(NamedTuple):
    digest: bytes
    location: RowLocation
    workspace: str
    user_id: str
    # An earlier pass has carried it out, but had to leave the person's ID in some rows.
    done: bool = False
    # It is from before the upgrade to schema version 2, so it applies only to saved events.
    is_early: bool = False


class Horizon(NamedTuple):
    mirrored: int
    now: int
    # Every row that was committed before this instant is mirrored.
    before: int


class Standing(NamedTuple):
    """How far a person's newest erasure has come."""

    at: int
    done: bool
    # Whether nothing of the person is left. With shared accounts, that needs an erasure in each of
    # their workspaces.
    is_whole: bool


def overdue_erasure(connection: Connection) -> int | None:
    """The commit time of the oldest erasure that is not yet carried out."""
    found: int | None = only_row(connection.execute(_OVERDUE))[0]
    return found


def standing(connection: Connection, workspace: str, user_id: str) -> Standing | None:
    found = connection.execute(_NEWEST, [stand_in(user_id), workspace.encode()]).fetchone()
    return Standing(*found) if found else None


def oldest_kept(connection: Connection) -> int | None:
    """The time of the oldest row or saved event."""
    found: int | None = only_row(connection.execute(_OLDEST_KEPT))[0]
    return found


def stand_ins_after(connection: Connection, position: int, instant: int) -> set[str]:
    """The stand-ins in the rows after the position, and in the saved events from the instant on."""
    return {row[0] for row in connection.execute(_STAND_INS, [position, instant])}


def unfinished_ids(connection: Connection) -> Iterator[str]:
    """The IDs of the partly erased people. Some rows may have the ID, and others its stand-in."""
    query = "select user_id from tocsin.erasures where user_id is not null"
    return (row[0].decode() for row in connection.execute(query, binary=True))


def last_scrubbed(connection: Connection) -> int:
    query = "select coalesce(max(position), 0) from tocsin.scrubbed"
    return int(only_row(connection.execute(query))[0])


async def searched(conn: AsyncConnection) -> tuple[RowLocation, int]:
    """How far the rows have been searched for erasures, and the log's last position."""
    last = "select coalesce(max(position), 0) from tocsin.positions"
    [(at, number, end)] = await fetch(
        conn, f"select searched_at, searched, ({last}) from tocsin.upkeep"
    )
    return RowLocation(at, False, number), end


async def record_searched(conn: AsyncConnection, location: RowLocation) -> None:
    query = "update tocsin.upkeep set searched_at = %s, searched = %s"
    await conn.execute(query, [location.at, location.number])


async def note(conn: AsyncConnection, erasures: Iterable[Erasure]) -> None:
    """Record erasures that must be carried out.

    An erasure that is seen again is carried out again, because the events that it erased may have
    come back with it. An erasure among the saved events takes its place from that table.
    """
    for each in erasures:
        values = each.location._asdict() | {
            "digest": each.digest,
            "workspace": each.workspace.encode(),
            "stand_in": stand_in(each.user_id),
            "id": each.user_id.encode(),
        }
        await conn.execute(_NOTE_SAVED if each.location.is_saved else _NOTE_ROW, values)
        await conn.execute(_REOPEN, values)


async def horizon(conn: AsyncConnection) -> Horizon:
    return Horizon(*(await fetch(conn, _HORIZON))[0])


async def due(conn: AsyncConnection, seen: Horizon, wait: int) -> list[Erasure]:
    """The erasures for the next pass, or none until the oldest has waited for `wait`.

    A pass takes up to `PEOPLE_A_PASS` people, oldest first, with all their erasures that the mirror
    has passed.
    """
    [(oldest,)] = await fetch(conn, "select min(at) from tocsin.erasures where not done")
    if oldest is None or oldest + wait > seen.now:
        return []
    found = [
        Erasure(
            digest, RowLocation(at, is_saved, number), workspace.decode(), user_id.decode(), *rest
        )
        for digest, at, is_saved, number, workspace, user_id, *rest in await fetch(
            conn, _DUE, seen._asdict()
        )
    ]
    return [] if all(each.done for each in found) else found


async def replace(conn: AsyncConnection, changes: Sequence[tuple[Found, bytes]]) -> None:
    """Give rows of one table new bodies, in one statement. Their event IDs stay in the index."""
    if changes:
        is_saved = changes[0][0].location.is_saved
        rows = [
            (
                old.location.number,
                old.body,
                body,
                old.location.at if is_saved else old.fingerprint(),
            )
            for old, body in changes
        ]
        columns = [list(column) for column in zip(*rows, strict=True)]
        await conn.execute(_REPLACE_SAVED if is_saved else _REPLACE_ROWS, columns)


async def finish(conn: AsyncConnection, done: Iterable[Erasure], whole: Iterable[bytes]) -> None:
    """Mark the erasures as done. For the digests in `whole`, also forget the person's ID."""
    await conn.execute(_FINISH, [list(whole), [each.digest for each in done]])
