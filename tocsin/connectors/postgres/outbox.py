"""Appending events in the application's own transaction."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from tocsin.connectors.postgres.append_span import append_span
from tocsin.connectors.postgres.encoding import AnyEvent, Encoded, encode_event
from tocsin.schemas.errors import InvalidEvent, TocsinError

MAX_BATCH_EVENTS = 100_000
MAX_BATCH_BYTES = 256 * 1024 * 1024

_APPEND_ONE = "select tocsin.append(%s::text, %s::text)"
_APPEND_MANY = """
select tocsin.append(event, producer)
from unnest(%b::text[]) with ordinality as batch (event, n), cast(%s as text) as producer
order by n
"""
_EMIT = "select tocsin.emit(%s::bigint)"
_MISSED = "could not wake the mirror, so its next poll will find the events: %s"

logger = logging.getLogger(__name__)


class UndeclaredProducer(TocsinError):
    """The inventory does not allow this producer, or this event type from it."""


class Receipt:
    """What an append did. A producer with `owner = "caller"` emits it after the commit."""

    __slots__ = ("_unannounced", "appended", "ids")

    def __init__(self, events: Sequence[Encoded], rows: Sequence[tuple[int | None]]) -> None:
        #: The ID of each event, in order.
        self.ids = tuple(event.id for event in events)
        #: How many were new to the log.
        self.appended = sum(row is not None for (row,) in rows)
        self._unannounced = next((row for (row,) in rows if row), None)

    def __repr__(self) -> str:
        return f"<Receipt: {self.appended} of {len(self.ids)} events appended>"

    def emit(self, conn: psycopg.Connection[Any]) -> bool:
        """Wake the mirror, at most once, and say whether that was done.

        The events are safe already, so a lost connection is logged and not raised.
        """
        _require(conn, psycopg.Connection)
        unannounced, self._unannounced = self._unannounced, None
        if unannounced is None:
            return False
        try:
            with (
                conn.transaction() if _would_begin(conn) else nullcontext(),
                psycopg.Cursor(conn, row_factory=tuple_row) as cursor,
            ):
                return cursor.execute(_EMIT, [unannounced]).fetchone() == (True,)
        except psycopg.OperationalError as error:
            logger.warning(_MISSED, str(error).partition("\n")[0])
            return False

    async def emit_async(self, conn: psycopg.AsyncConnection[Any]) -> bool:
        """`emit`, on an asynchronous connection."""
        _require(conn, psycopg.AsyncConnection)
        unannounced, self._unannounced = self._unannounced, None
        if unannounced is None:
            return False
        try:
            async with (
                conn.transaction() if _would_begin(conn) else nullcontext(),
                psycopg.AsyncCursor(conn, row_factory=tuple_row) as cursor,
            ):
                await cursor.execute(_EMIT, [unannounced])
                return await cursor.fetchone() == (True,)
        except psycopg.OperationalError as error:
            logger.warning(_MISSED, str(error).partition("\n")[0])
            return False


def append(
    conn: psycopg.Connection[Any],
    event: AnyEvent,
    *,
    producer: str | None = None,
    workspace: str | int | None = None,
    id: str | int | None = None,
    time: datetime | str | None = None,
    source: str | None = None,
    backfill: bool | None = None,
) -> Receipt:
    """Validate an event and add it to the log. It is sent if, and when, `conn` commits."""
    envelope = {"workspace": workspace, "id": id, "time": time, "source": source}
    with append_span():
        return _write(conn, [encode_event(event, envelope | {"backfill": backfill})], producer)


async def append_async(
    conn: psycopg.AsyncConnection[Any],
    event: AnyEvent,
    *,
    producer: str | None = None,
    workspace: str | int | None = None,
    id: str | int | None = None,
    time: datetime | str | None = None,
    source: str | None = None,
    backfill: bool | None = None,
) -> Receipt:
    """`append`, on an asynchronous connection."""
    envelope = {"workspace": workspace, "id": id, "time": time, "source": source}
    with append_span():
        encoded = encode_event(event, envelope | {"backfill": backfill})
        return await _write_async(conn, [encoded], producer)


def append_many(
    conn: psycopg.Connection[Any],
    events: Iterable[AnyEvent],
    *,
    producer: str | None = None,
    workspace: str | int | None = None,
    source: str | None = None,
    backfill: bool | None = None,
) -> Receipt:
    """Append several events, in order, with one statement. If one is invalid, none is written."""
    envelope = {"workspace": workspace, "source": source, "backfill": backfill}
    with append_span():
        return _write(conn, _encode_all(events, envelope), producer)


async def append_many_async(
    conn: psycopg.AsyncConnection[Any],
    events: Iterable[AnyEvent],
    *,
    producer: str | None = None,
    workspace: str | int | None = None,
    source: str | None = None,
    backfill: bool | None = None,
) -> Receipt:
    """`append_many`, on an asynchronous connection."""
    envelope = {"workspace": workspace, "source": source, "backfill": backfill}
    with append_span():
        return await _write_async(conn, _encode_all(events, envelope), producer)


def _encode_all(events: Iterable[AnyEvent], envelope: Mapping[str, object]) -> list[Encoded]:
    encoded, size = [], 0
    for index, event in enumerate(events):
        try:
            encoded.append(encode_event(event, envelope))
        except InvalidEvent as error:
            field = f"events[{index}].{error.field}".removesuffix(".event")
            raise InvalidEvent(field, error.cause) from None
        size += len(encoded[-1].json)
        if index >= MAX_BATCH_EVENTS or size > MAX_BATCH_BYTES:
            limit = f"{MAX_BATCH_EVENTS:,} events and {MAX_BATCH_BYTES >> 20} MiB"
            raise InvalidEvent("events", f"one call takes at most {limit}")
    return encoded


def _write(conn: psycopg.Connection[Any], events: list[Encoded], producer: str | None) -> Receipt:
    _require(conn, psycopg.Connection)
    # Use a plain cursor, whatever cursor and row factories the application or its ORM has set.
    with _own_errors(), psycopg.Cursor(conn, row_factory=tuple_row) as cursor:
        return Receipt(events, cursor.execute(*_statement(events, producer)).fetchall())


async def _write_async(
    conn: psycopg.AsyncConnection[Any], events: list[Encoded], producer: str | None
) -> Receipt:
    _require(conn, psycopg.AsyncConnection)
    with _own_errors():
        async with psycopg.AsyncCursor(conn, row_factory=tuple_row) as cursor:
            await cursor.execute(*_statement(events, producer))
            return Receipt(events, await cursor.fetchall())


def _statement(events: list[Encoded], producer: str | None) -> tuple[str, list[object]]:
    if len(events) == 1:
        return _APPEND_ONE, [events[0].json, producer]
    return _APPEND_MANY, [[event.json for event in events], producer]


def _would_begin(conn: psycopg.BaseConnection[Any]) -> bool:
    """Whether a statement would open a transaction that nobody is going to commit."""
    return not conn.autocommit and conn.info.transaction_status == TransactionStatus.IDLE


def _require(conn: object, kind: type) -> None:
    if not isinstance(conn, kind):
        raise TypeError(
            f"conn must be a psycopg 3 {kind.__name__}, not {type(conn).__name__}. An "
            "AsyncConnection takes the _async functions. In Django, pass connection.connection; "
            "in SQLAlchemy, session.connection().connection.driver_connection"
        )


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except (errors.InvalidSchemaName, errors.UndefinedFunction):
        raise TocsinError("this database has no event log: run tocsin migrate") from None
    except psycopg.Error as error:
        message = error.diag.message_primary or ""
        if error.sqlstate == "TC001":
            raise InvalidEvent(*message.split(": ", 1)) from None
        if error.sqlstate == "TC002":
            raise UndeclaredProducer(f"{message}. {error.diag.message_hint}") from None
        raise
