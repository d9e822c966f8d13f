"""`tocsin backup`. It only reads from Kafka, so workers and producers keep running.

A backup stores single events rather than Kafka records, so a restore can place them on any number
of partitions. It leaves out invalid events, including those that were on the wrong partition.
"""

from collections.abc import Iterator
from contextlib import aclosing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from tocsin.connectors.kafka.control import shares_accounts
from tocsin.connectors.kafka.cursors import read_cursors
from tocsin.connectors.kafka.landmarks import anchor_at, holds
from tocsin.recovery.backup.folder import (
    SMALL_FILE_BYTES,
    DamagedBackup,
    File,
    Folder,
    Line,
    Manifest,
    open_folder,
)
from tocsin.recovery.event_log import EVENTS, EventLog, open_event_log
from tocsin.recovery.log_entries import Entry
from tocsin.recovery.progress import Progress
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.time import format_instant, wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings


class Contents(Struct, frozen=True):
    """What a backup holds."""

    taken_at: str
    history_begins: str | None
    base_rows: int
    events: int
    bytes: int
    # The number of events that this run added. None if it only checked the backup.
    new_events: int | None = None

    @classmethod
    def of(cls, manifest: Manifest, new_events: int | None = None) -> "Contents":
        return cls(
            format_instant(manifest.taken_at),
            format_instant(manifest.base.before) if manifest.base else None,
            manifest.base_file.lines if manifest.base_file else 0,
            manifest.events,
            sum(file.size for file in manifest.files),
            new_events,
        )


async def back_up(settings: Settings, path: Path, progress: Progress) -> Contents:
    kafka = settings.kafka
    while True:
        async with open_event_log(kafka) as log:
            try:
                with open_folder(path, writing=True) as folder:
                    return await _back_up(settings, log, folder, progress)
            except TocsinError:
                async with open_event_log(kafka) as now:
                    if now.base == log.base:
                        raise
                progress.note("a trim has replaced the base meanwhile: starting over")


async def _back_up(
    settings: Settings, log: EventLog, folder: Folder, progress: Progress
) -> Contents:
    kafka, last = settings.kafka, folder.manifest()
    folder.tidy(last)
    shared_accounts = await shares_accounts(settings)
    log.require_restored()
    await log.require_whole()
    async with connected(new_admin(kafka), kafka) as admin:
        cluster = (await admin.describe_cluster())["cluster_id"] or ""
    if last is not None and not await _is_of(last, cluster, kafka, log):
        raise TocsinError(
            f"{folder.path} holds the backup of another log, taken from {last.prefix} at "
            f"{format_instant(last.taken_at)}. To keep that one safe, give this log its own folder"
        )
    last = _to_continue(last, log, folder, progress)

    # Read the cursors before the end offsets, so that every row up to a cursor is in the backup.
    taken_at, cursors = wall_clock(), await read_cursors(kafka)
    ends = {n: (await log.ends(n))[EVENTS] for n in range(log.partitions)}
    starts = {n: log.base.parts[n].offsets[EVENTS] if log.base else 0 for n in ends}
    starts |= last.offsets if last else {}
    base_file = last.base_file if last else await _save_base(log, folder, progress)
    files, anchors = list(last.event_files) if last else [], dict(last.anchors) if last else {}
    newest = await _save_events(log, folder, files, starts, ends, progress)
    for number, offset in newest.items():
        if anchor := await anchor_at(kafka, number, offset, offset + 1):
            anchors[number] = anchor
    for number, start in starts.items():
        await log.require_start(number, start)  # a consumer silently skips what a trim deletes
    manifest = Manifest(
        taken_at=taken_at,
        cluster=cluster,
        prefix=kafka.prefix,
        shared_accounts=shared_accounts,
        base=log.base,
        base_file=base_file,
        event_files=tuple(files),
        offsets=ends,
        anchors=anchors,
        cursors=cursors,
        switch=log.earliest_switch,
    )
    folder.commit(manifest)
    return Contents.of(manifest, manifest.events - (last.events if last else 0))


async def _is_of(last: Manifest, cluster: str, kafka: KafkaSettings, log: EventLog) -> bool:
    """Whether the last backup in the folder was taken from this log.

    A scheduled job that keeps running after a cluster is lost must not replace a good backup with
    an empty one.
    """
    began = last.base.before if last.base else 0
    if (last.cluster, last.prefix) != (cluster, kafka.prefix) or log.history_begins < began:
        return False
    for number, anchor in last.anchors.items():
        if number >= log.partitions:
            return False
        is_trimmed = anchor.offset < (await log.starts(number))[EVENTS]
        if not is_trimmed and not await holds(kafka, number, anchor):
            return False
    return True


def _to_continue(
    last: Manifest | None, log: EventLog, folder: Folder, progress: Progress
) -> Manifest | None:
    """The manifest to add to, or None if a full backup is needed."""
    if last is None:
        return None
    if last.base != log.base:
        progress.note("the log has been trimmed: starting again from its new base")
        return None
    try:
        for file in last.files:
            # Always verify a small file. It may be copied into the next one, and any damage would
            # then get a valid checksum.
            folder.check(file, if_touched=file.size >= SMALL_FILE_BYTES)
    except DamagedBackup as damage:
        progress.note(f"{damage.fault}: starting again")
        return None
    return last


async def _save_base(log: EventLog, folder: Folder, progress: Progress) -> File | None:
    if log.base is None:
        return None
    files, done, total = list[File](), 0, sum(part.rows for part in log.base.parts)
    with folder.writing("base", files) as add:
        for number in range(log.partitions):
            async for stage, rows in log.read_base(number):
                add((stage.encode(), key, value or b"") for key, value in rows)
                progress.advance("saving the base", done := done + len(rows), total)
    return files[0]


async def _save_events(
    log: EventLog,
    folder: Folder,
    files: list[File],
    starts: dict[int, int],
    ends: dict[int, int],
    progress: Progress,
) -> dict[int, int]:
    """Save the events from `starts` to `ends`.

    Return the offset of each partition's newest event.
    """
    newest: dict[int, int] = {}
    if not (total := sum(ends.values()) - sum(starts.values())):
        return newest
    small = files.pop() if files and files[-1].size < SMALL_FILE_BYTES else None
    stretches = log.read_together(*({n: {EVENTS: at[n]} for n in at} for at in (starts, ends)))
    with folder.writing("events", files, small) as add:
        async with aclosing(stretches):
            async for entries, offsets in stretches:
                add(_lines(log, entries))
                newest |= {entry.partition: entry.offset for entry in entries}
                done = sum(offsets[n][EVENTS] - start for n, start in starts.items())
                progress.advance("saving events", done, total)
    return newest


def _lines(log: EventLog, entries: list[Entry]) -> Iterator[Line]:
    for entry in entries:
        with suppress(InvalidEvent):
            workspace = msgspec.json.encode(log.parse(entry, entry.partition).workspace)
            yield b"%d" % entry.at, b"%d" % entry.parser_version, workspace, entry.raw
