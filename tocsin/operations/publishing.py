"""Appending a file's events to the Postgres log or to Kafka, as they are or replayed from now."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from typing import Any

import msgspec
import psycopg
from aiokafka.errors import KafkaError

from tocsin.connectors.dev import DevClient
from tocsin.connectors.kafka.events import Row, open_event_writer
from tocsin.connectors.postgres.connection import DatabaseError, connect
from tocsin.connectors.postgres.log import append_raw, log_status
from tocsin.recovery.playback.files import Entry
from tocsin.runtime.kafka.clients import BrokerUnreachable
from tocsin.schemas.envelope import Event, decode_event, read_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.time import NEVER, SECOND, format_instant, to_instant, wall_clock
from tocsin.settings import Settings

logger = logging.getLogger(__name__)

_BATCH_EVENTS = 1000
_BATCH_BYTES = 1024 * 1024
_TRIES = 10

Append = Callable[[Sequence[Row]], Awaitable[object]]


class Replay:
    """Moves a recording's times, so that it starts now and runs `speed` times as fast."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._anchor: tuple[int, int] | None = None

    def moved(self, instant: int) -> int:
        if self._anchor is None:
            self._anchor = instant, wall_clock()
        recorded, replayed = self._anchor
        return max(0, min(NEVER, replayed + round((instant - recorded) / self._speed)))

    def retimed(self, document: dict[str, Any], event: Event) -> bytes:
        document["time"] = format_instant(self.moved(event.time))
        for name, moment in event.data or ():
            if isinstance(moment, datetime) and to_instant(moment) < NEVER:
                document["data"][name] = format_instant(self.moved(to_instant(moment)))
        return msgspec.json.encode(document)


async def publish(
    entries: Iterable[Entry],
    append: Append,
    *,
    speed: float | None,
    on_invalid: Callable[[int, InvalidEvent], None],
    on_progress: Callable[[int], None],
) -> int:
    """Append the valid entries in order, and return their number."""
    replay = None if speed is None else Replay(speed)
    rows: list[Row] = []
    size = count = 0

    async def flush() -> None:
        nonlocal rows, size, count
        if rows:
            await append(rows)
            rows, size, count = [], 0, count + len(rows)
            on_progress(count)

    for entry in entries:
        try:
            document = decode_event(raw := entry.content())
            event = read_event(document)
        except InvalidEvent as fault:
            on_invalid(entry.line, fault)
            continue
        if replay is not None:
            raw, due = replay.retimed(document, event), replay.moved(event.time)
            if due > wall_clock():
                await flush()
                await asyncio.sleep((due - wall_clock()) / SECOND)
        rows.append((event.workspace, raw))
        size += len(raw)
        if len(rows) >= _BATCH_EVENTS or size >= _BATCH_BYTES:
            await flush()
    await flush()
    return count


@asynccontextmanager
async def destination(settings: Settings, *, postgres: bool) -> AsyncIterator[Append]:
    """Yield an append function that connects when needed and retries.

    The router drops duplicates.
    """
    async with AsyncExitStack() as stack:
        opened: Append | None = None

        async def connect_now() -> Append:
            if not postgres and settings.dev.url:
                return DevClient(settings).append
            if not postgres:
                return (await stack.enter_async_context(open_event_writer(settings.kafka))).append
            connection = stack.enter_context(connect(settings.postgres))
            log_status(connection)  # refuses a schema that is missing or newer
            return lambda rows: asyncio.to_thread(append_raw, connection, rows)

        async def append(rows: Sequence[Row]) -> None:
            nonlocal opened
            for attempt in range(1, _TRIES + 1):
                try:
                    opened = opened or await connect_now()
                    await opened(rows)
                    return
                except (BrokerUnreachable, DatabaseError, KafkaError, psycopg.Error) as error:
                    fault = _one_line(error, settings)
                    if attempt == _TRIES or not str(fault).startswith("cannot reach"):
                        raise fault from None
                    if attempt == 1:
                        logger.warning("%s; trying again", fault)
                opened = None
                await stack.aclose()
                await asyncio.sleep(1)

        yield append


def _one_line(error: Exception, settings: Settings) -> Exception:
    if isinstance(error, psycopg.Error):
        return DatabaseError(error)
    if isinstance(error, KafkaError) and (error.retriable or "Timeout" in type(error).__name__):
        return BrokerUnreachable(settings.kafka)
    return error
