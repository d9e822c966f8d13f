"""Refilling a lost events topic, and letting the mirror continue after a loss.

A restored record has its original time in a header. Every reader of the log uses that time except a
worker's router, which never meets such a record: no generation serves during a refill, and the next
one starts after the restored records. Records from after a chosen cut-over lack the header.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from itertools import groupby
from typing import NamedTuple

from aiokafka import ConsumerRecord, TopicPartition
from msgspec.structs import replace

from tocsin.connectors.kafka.generation_writer import GenerationWriter
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.postgres.connection import Connection, connect, only_row, require_own_session
from tocsin.connectors.postgres.erasures import last_scrubbed, stand_ins_after, unfinished_ids
from tocsin.connectors.postgres.log import (
    BATCH_BYTES,
    HAD_FINGERPRINT,
    LogRow,
    log_status,
    rows_after,
    start_epoch,
)
from tocsin.connectors.postgres.saved import SavedEvent, saved_since, saved_span
from tocsin.connectors.postgres.schema import LEADER_LOCK
from tocsin.recovery.event_log import EVENTS, EventLog
from tocsin.recovery.merging import PARSER_HEADER, RESTORED_HEADER
from tocsin.recovery.pacing import Pacer
from tocsin.recovery.postgres.recognition import Recognition
from tocsin.recovery.postgres.selection import digest_of, may_be_saved, parse_with_any
from tocsin.recovery.progress import Progress
from tocsin.runtime.kafka.reader import each_record
from tocsin.schemas.base import MIRRORED_HEADER, SAVED_HEADER, Base, Cursor
from tocsin.schemas.control import Restore
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.packing import pack_events
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.records import events_in
from tocsin.schemas.time import HOUR, NEVER, format_instant, to_datetime
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

# How far the clock that dated a backup may be from the brokers'.
_BACKUP_SKEW = HOUR


class Restored(NamedTuple):
    """An event, or a row of the Postgres log, on its way back into `events`."""

    at: int
    # None if the event's time decides its parser version.
    parser_version: int | None
    workspace: str
    body: bytes
    # The header that says whether this is a Postgres row or a saved event. None for a backup's
    # event.
    origin: str | None = None
    # Whether it is from after the cut-over. The workers then apply it as if a mirror had just sent
    # it.
    is_news: bool = False


@contextmanager
def hold_postgres_log(settings: Settings) -> Iterator[Connection]:
    """Connect to the Postgres log and hold the leader's lock, so that no mirror can run."""
    require_own_session(settings.postgres)
    with connect(settings.postgres) as connection:
        log_status(connection)
        if not only_row(connection.execute("select pg_try_advisory_lock(%s)", [LEADER_LOCK]))[0]:
            raise TocsinError("a mirror is running on this database: stop it first")
        yield connection


def require_all_after(connection: Connection, base: Base | None) -> None:
    """Refuse a Postgres log that was pruned of events which the base does not cover."""
    if _covered(connection, base) + 1 < (first := log_status(connection).first_position):
        gap = "state derived from the rest would be wrong"
        if base is not None:
            gap = f"the base, which ends at {format_instant(base.before)}, does not reach it"
        raise TocsinError(f"the Postgres log was pruned and starts at position {first}: {gap}")
    require_saved_since(connection, base.before if base else 0)


def require_saved_since(connection: Connection, instant: int) -> None:
    if (pruned_at := saved_span(connection)[0]) and pruned_at >= instant:
        raise TocsinError(
            f"the Postgres log's saved events were pruned up to {format_instant(pruned_at)}, and "
            "no base or backup reaches that far: state derived from the rest would undo choices"
        )


def has_row(connection: Connection, cursor: Cursor) -> bool:
    """Whether the row that a mirror had copied last is in this database."""
    status = log_status(connection)
    if not status.first_position <= cursor.position <= status.last_position:
        return False
    [row] = rows_after(connection, cursor.position - 1, cursor.position)
    return row.fingerprint() == cursor.fingerprint or bool(
        connection.execute(HAD_FINGERPRINT, [cursor.position, cursor.fingerprint]).rowcount
    )


def _covered(connection: Connection, base: Base | None) -> int:
    """The position up to which the base covers the Postgres log.

    It may be too low. That is safe, because the rules ignore events that they have seen.
    """
    if base is None:
        return 0
    status = log_status(connection)
    first_later = _first_since(connection, base.before) or status.last_position + 1
    if base.position is not None:
        return min(base.position, first_later - 1)
    # Only commit times are left to go by, and they say nothing about rows that were pruned.
    return first_later - 1 if first_later > status.first_position else 0


def _first_since(connection: Connection, instant: int) -> int | None:
    query = "select min(position) from tocsin.positions where committed_at >= %s"
    found: int | None = only_row(connection.execute(query, [to_datetime(instant)]))[0]
    return found


def plan_restore(connection: Connection, base: Base | None, before: int | None) -> Restore:
    """Plan which rows to restore: those after the base that have a position.

    Such rows may already have notified people. Rows without a position are left to the mirror, and
    so, where possible, are those from `before` on.
    """
    through = log_status(connection).last_position
    if before is not None and (first_new := _first_since(connection, before)) is not None:
        # Also restore the rows that precede a saved event or hold a stand-in. A mirror could
        # neither put rows in front of a saved event, nor turn a stand-in back into an ID.
        after_saved = _first_since(connection, saved_span(connection)[1] + 1) or through + 1
        through = max(first_new - 1, after_saved - 1, last_scrubbed(connection))
    return Restore(_covered(connection, base), through)


async def refill(
    kafka: KafkaSettings,
    connection: Connection | None,
    log: EventLog,
    writer: GenerationWriter,
    progress: Progress,
) -> None:
    """Copy the rows and saved events that the planned restore still lacks, and finish it."""
    restore = writer.generations.restore
    assert restore is not None
    if connection is not None:
        since = max(log.history_begins, restore.backup - _BACKUP_SKEW if restore.backup else 0)
        wanted = stand_ins_after(connection, restore.position, since)
        recognition = Recognition(wanted, unfinished_ids(connection))
        copied = await _survey(kafka, log, recognition, since)
        saved = (each for each in saved_since(connection, since) if each.digest not in copied)
        for position, batch in _merged(connection, restore, saved, writer.generations.ends_at):
            restore = replace(restore, position=position)
            events = [each._replace(body=recognition.restored(each.body)) for each in batch]
            await append(kafka, writer, log.partitions, events, restore)
            progress.advance("copying from Postgres", restore.position, restore.through)
    for partition in range(log.partitions):
        await _require_history_first(kafka, log, partition)
    if connection is not None:
        start_epoch(connection, restore.through)
    await writer.update(restore=replace(restore, finished=True))


async def _survey(
    kafka: KafkaSettings, log: EventLog, recognition: Recognition, since: int
) -> set[bytes]:
    """Pass the log's content to `recognition`.

    Return the digests of the saved events already there.
    """
    copied, pacer = set[bytes](), Pacer()
    for partition in range(log.partitions):
        if recognition.is_needed and log.base is not None:
            async for _, rows in log.read_base(partition):
                for key, value in rows:
                    recognition.see_state(key + (value or b""))
                    await pacer.pause()
        async for record in _records(kafka, log, partition):
            headers = dict(record.headers)
            for entry in log.entries_in(record, EVENTS):
                if MIRRORED_HEADER in headers or SAVED_HEADER in headers:
                    recognition.see_row(entry.raw)
                elif recognition.is_needed:
                    recognition.see_event(entry.raw)
                is_recent = MIRRORED_HEADER not in headers and entry.at >= since - _BACKUP_SKEW
                if is_recent and may_be_saved(entry.raw) and (event := parse_with_any(entry.raw)):
                    copied.add(digest_of(event))
                await pacer.pause()
    return copied


def _merged(
    connection: Connection, restore: Restore, saved: Iterator[SavedEvent], ends_at: int | None
) -> Iterator[tuple[int, list[Restored]]]:
    """Yield batches of rows and saved events, each with the position that it reaches.

    A saved event goes before the first row that was committed after it.
    """
    ends_at = NEVER if ends_at is None else ends_at
    first_new = None if ends_at == NEVER else _first_since(connection, ends_at)
    position, waiting = restore.position, next(saved, None)
    while position < restore.through or waiting:
        # After the last row come the saved events that are left.
        is_left = position < restore.through
        rows = rows_after(connection, position, restore.through) if is_left else (None,)
        batch, size = list[Restored](), 0
        for row in rows:
            while waiting and (row is None or waiting.at < row.committed_at):
                _, at, parser_version, workspace, body = waiting
                batch.append(
                    Restored(at, parser_version, workspace, body, SAVED_HEADER, at >= ends_at)
                )
                waiting = next(saved, None)
                if (size := size + len(body)) >= BATCH_BYTES:
                    yield position, batch
                    batch, size = [], 0
            if row is not None:
                position, workspace, body, at = row
                is_news = first_new is not None and position >= first_new
                batch.append(Restored(at, None, workspace, body, MIRRORED_HEADER, is_news))
        yield position, batch


async def append(
    kafka: KafkaSettings,
    writer: GenerationWriter,
    partitions: int,
    events: Iterable[Restored],
    reached: Restore,
) -> None:
    """Append the events in one transaction with the restore's progress."""
    topic, send, sent = Topics(kafka.prefix).events, writer.producer.send, []
    async with writer.transaction(restore=reached):
        for headers, together in groupby(events, _headers):
            for workspace, value in pack_events((each.workspace, each.body) for each in together):
                number = workspace_partition(workspace, partitions)
                sent.append(await send(topic, value, workspace.encode(), number, headers=headers))
        await asyncio.gather(*sent)


def _headers(event: Restored) -> list[tuple[str, bytes]]:
    numbers = {
        RESTORED_HEADER: None if event.is_news else event.at,
        PARSER_HEADER: None if event.is_news else event.parser_version,
        event.origin: event.at,
    }
    return [(name, b"%d" % each) for name, each in numbers.items() if name and each is not None]


async def replace_lost_cursor(settings: Settings, log: EventLog, progress: Progress) -> None:
    """Start a new epoch for a mirror whose cursor is gone.

    Refuse if the events topic lacks the row that was mirrored last.
    """
    try:
        with connect(settings.postgres) as connection:
            mirrored = log_status(connection).mirrored
            if not mirrored:
                return
            [newest] = rows_after(connection, mirrored - 1, mirrored)
            is_kept = await _holds(log, newest)
            if is_kept:
                start_epoch(connection)
    except TocsinError as error:
        progress.note(
            f"the mirror's cursor is gone, and could not be replaced ({error}). "
            "If the mirror refuses to start, run tocsin log new-epoch"
        )
        return
    if not is_kept:
        raise TocsinError(
            f"position {mirrored} of the Postgres log was mirrored, but the events topic does not "
            "hold it: if Kafka's copy was lost, run tocsin rebuild --from postgres"
        )
    progress.note(f"the mirror's cursor was gone: it goes on after position {mirrored}")


async def _holds(log: EventLog, row: LogRow) -> bool:
    wanted = events_in(None, row.body, ())[:1]
    if not wanted or row.committed_at < log.history_begins:
        return True
    try:
        event = parse_event(wanted[0])
    except InvalidEvent:
        return True  # a backup leaves such an event out
    # Compare digests rather than bytes, because an erasure may have changed the row since.
    partition, own = workspace_partition(event.workspace, log.partitions), event.id.encode()
    async with aclosing(
        log.entries(partition, keep=lambda raw: own in raw or b"\\" in raw)
    ) as found:
        async for entry in found:
            with suppress(InvalidEvent):
                if digest_of(parse_event(entry.raw, entry.parser_version)) == digest_of(event):
                    return True
    return False


async def _records(
    kafka: KafkaSettings, log: EventLog, partition: int
) -> AsyncIterator[ConsumerRecord]:
    tp = TopicPartition(Topics(kafka.prefix).events, partition)
    if end := (await log.ends(partition))[EVENTS]:
        async for record in each_record(kafka, tp, end=end):
            yield record


async def _require_history_first(kafka: KafkaSettings, log: EventLog, partition: int) -> None:
    has_news = is_out_of_order = False
    async for record in _records(kafka, log, partition):
        is_restored = any(name == RESTORED_HEADER for name, _ in record.headers)
        is_out_of_order |= has_news and is_restored
        has_news |= not is_restored
    if is_out_of_order:
        raise TocsinError(
            f"something else wrote to {Topics(kafka.prefix).events} during the restore, ahead of "
            "older events: stop every producer, save what they wrote, delete the topic, and run "
            "this again"
        )
