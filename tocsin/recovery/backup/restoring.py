"""`tocsin restore`. After a crash at any point, running it again resumes the work:

1. Check the folder, the prefix and the Postgres log. Nothing is written before all of them pass.
2. Record that no generation may serve.
3. Write the base, and then the events, each with its original time.
4. From Postgres, add the rows that were mirrored since the backup, and the saved events.
5. Build the state, as any rebuild does. That sends nothing.
"""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tocsin.connectors.kafka.base import ROWS_A_COMMIT, open_base_writer
from tocsin.connectors.kafka.control import NotSetUp, add_switches, has_been_written, open_control
from tocsin.connectors.kafka.generation_writer import GenerationWriter, open_generation_writer
from tocsin.connectors.kafka.topics import Topics, base_topic, create_missing, topic_counts
from tocsin.connectors.postgres.connection import Connection
from tocsin.connectors.postgres.log import log_status
from tocsin.recovery.backup.folder import MANIFEST, DamagedBackup, Folder, Manifest, open_folder
from tocsin.recovery.backup.saving import Contents
from tocsin.recovery.event_log import EVENTS, open_event_log
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild import preparation, refill
from tocsin.recovery.rebuild.refill import Restored
from tocsin.recovery.rebuild.steps import Plan, Rebuilt, rebuild
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.transactions import Writes
from tocsin.schemas.control import (
    CUTOVER_NOTICE,
    FROM_THE_START,
    NO_GENERATION,
    Generation,
    Generations,
    Restore,
    StageName,
)
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import NEVER, SECOND, wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

EVENTS_A_COMMIT = 20_000
_BYTES_A_COMMIT = 16 * 1024 * 1024


class RestoredBackup(Struct, frozen=True):
    backup: Contents
    # The number of rows that had been mirrored since the backup. None without `postgres.url`.
    postgres_rows: int | None
    rebuilt: Rebuilt


def check_backup(path: Path, progress: Progress) -> Contents:
    with open_folder(path, writing=False) as folder:
        return Contents.of(_checked(folder, progress))


async def restore(settings: Settings, path: Path, progress: Progress) -> RestoredBackup:
    kafka, database, rows = settings.kafka, None, None
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(open_folder(path, writing=False))
        manifest = _checked(folder, progress)
        counts = await topic_counts(kafka)
        is_begun = await _is_begun(kafka, manifest, counts)
        planned = Restore(0, 0, backup=manifest.taken_at)
        if settings.postgres.url is not None:
            database = stack.enter_context(refill.hold_postgres_log(settings))
            if not is_begun:
                planned = _with_later_rows(planned, manifest, database)

        await preparation.create_shared_topics(kafka, counts)
        writer = await stack.enter_async_context(open_generation_writer(kafka))
        partitions = (await topic_counts(kafka))[Topics(kafka.prefix).events]
        if not is_begun:
            await _begin(kafka, writer, manifest, planned, partitions)
        begun = writer.generations.restore or planned
        if database is None and begun.position < begun.through:
            raise TocsinError("this restore was begun with postgres.url: give it again")
        if not begun.finished:
            if not begun.copied:
                await _write_base(kafka, folder, manifest, partitions, progress)
            await _write_events(kafka, writer, folder, manifest, partitions, progress)
            rows = None if database is None else begun.through - begun.position
            async with open_event_log(kafka) as log:
                await refill.refill(kafka, database, log, writer, progress)
    return RestoredBackup(Contents.of(manifest), rows, await rebuild(settings, Plan(), progress))


def _checked(folder: Folder, progress: Progress) -> Manifest:
    if (manifest := folder.manifest()) is None:
        raise DamagedBackup(folder.path, f"has no {MANIFEST}, so no backup was finished there")
    done, total = 0, sum(file.size for file in manifest.files)
    for file in manifest.files:
        folder.check(file)
        progress.advance("checking the backup's bytes", done := done + file.size, total)
    return manifest


async def _is_begun(kafka: KafkaSettings, manifest: Manifest, counts: dict[str, int]) -> bool:
    """Whether a restore of this backup has already begun.

    If not, refuse a prefix that is in use.
    """
    names = Topics(kafka.prefix)
    with suppress(NotSetUp):
        async with open_control(kafka) as control:
            if (begun := control.generations.restore) and begun.backup == manifest.taken_at:
                # The restore starts again if the events that it wrote have been deleted since.
                return await has_been_written(kafka, names.events, counts.get(names.events, 0))
    for topic in names.events, names.base, names.outcomes:
        if await has_been_written(kafka, topic, counts.get(topic, 0)):
            raise TocsinError(
                f"the prefix {kafka.prefix} is in use: {topic} has been written to. Choose another "
                "kafka.prefix, or stop all that uses this one and delete its topics"
            )
    return False


def _with_later_rows(planned: Restore, manifest: Manifest, database: Connection) -> Restore:
    """Extend the plan to the Postgres rows that were given a position after the backup.

    Those may already have notified people. Rows without a position are left to the mirror.
    """
    status = log_status(database)
    known = [
        cursor.position
        for log_id, cursor in manifest.cursors.items()
        if refill.has_row(database, cursor)
        or (log_id == status.log_id and cursor.position == status.first_position - 1)
    ]
    position = max(known, default=0)
    if (manifest.cursors and not known) or position + 1 < status.first_position:
        raise TocsinError(
            "the Postgres log does not go on from the backup: it is another database, or has been "
            "pruned or rolled back past it. Restore without postgres.url, and then run tocsin log "
            "new-epoch"
        )
    refill.require_saved_since(database, manifest.taken_at)
    return replace(planned, position=position, through=status.last_position)


async def _begin(
    kafka: KafkaSettings,
    writer: GenerationWriter,
    manifest: Manifest,
    planned: Restore,
    partitions: int,
) -> None:
    nothing = Generation(NO_GENERATION, kafka.partitions, wall_clock(), manifest.shared_accounts)
    former = writer.generations.known if writer.control.is_set_up else ()
    known = (nothing, *(each for each in former if each.number != NO_GENERATION))
    writer.generations = Generations(NO_GENERATION, partitions, known)
    switch = manifest.switch.not_after(0, NEVER) if manifest.switch else FROM_THE_START
    switches = add_switches(
        Writes(), Topics(kafka.prefix), dict.fromkeys(range(partitions), switch)
    )
    await writer.commit(switches, restore=planned)
    if former:
        # Wait until the workers have left the retired generation. Otherwise they would apply the
        # restored records as new events.
        await asyncio.sleep(CUTOVER_NOTICE / SECOND + 1)


async def _write_base(
    kafka: KafkaSettings, folder: Folder, manifest: Manifest, partitions: int, progress: Progress
) -> None:
    if (base := manifest.base) is None or (file := manifest.base_file) is None:
        return
    async with connected(new_admin(kafka), kafka) as admin:
        await create_missing(admin, kafka, [base_topic(kafka, partitions)])
    async with open_base_writer(kafka) as writer:
        done = 0
        for stage, lines in groupby(folder.read(file, 3), itemgetter(0)):
            while rows := [(key, value) for _, key, value in islice(lines, ROWS_A_COMMIT)]:
                await writer.add(cast(StageName, stage.decode()), rows)
                progress.advance("writing the base", done := done + len(rows), file.lines)
        parts = tuple(writer.part(number, {EVENTS: 0}) for number in range(partitions))
        await writer.publish(replace(base, parts=parts, id=writer.id))


async def _write_events(
    kafka: KafkaSettings,
    writer: GenerationWriter,
    folder: Folder,
    manifest: Manifest,
    partitions: int,
    progress: Progress,
) -> None:
    state = writer.generations.restore
    assert state is not None
    lines = (line for file in manifest.event_files for line in folder.read(file, 4))
    for events in _batches(islice(lines, state.copied, None)):
        state = replace(state, copied=state.copied + len(events))
        await refill.append(kafka, writer, partitions, events, state)
        progress.advance("writing events", state.copied, manifest.events)


def _batches(lines: Iterator[list[bytes]]) -> Iterator[list[Restored]]:
    events, size = list[Restored](), 0
    for at, parser_version, workspace, raw in lines:
        events.append(Restored(int(at), int(parser_version), msgspec.json.decode(workspace), raw))
        if (size := size + len(raw)) >= _BYTES_A_COMMIT or len(events) == EVENTS_A_COMMIT:
            yield events
            events, size = [], 0
    if events:
        yield events
