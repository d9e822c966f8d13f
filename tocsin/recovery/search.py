"""Searching the log for the events that contain a text, such as a person's ID."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from tocsin.recovery.event_log import EVENTS, EventLog
from tocsin.recovery.log_entries import Entry
from tocsin.recovery.progress import Progress
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent


async def events_with(
    log: EventLog,
    workspaces: Collection[str],
    texts: Collection[str],
    progress: Progress,
    *,
    with_presence: bool = False,
) -> AsyncGenerator[tuple[Entry, Event], None]:
    """Yield the workspaces' events that may contain one of the texts, oldest first.

    Invalid events and those of unknown types are left out.
    """
    numbers = {number for name in workspaces for number in log.partitions_of(name)}
    starts, ends = (
        {n: await log.starts(n) for n in numbers},
        {n: await log.ends(n) for n in numbers},
    )
    if not with_presence:
        ends = {number: {EVENTS: at[EVENTS]} for number, at in ends.items()}
    first, end = (sum(at[EVENTS] for at in each.values()) for each in (starts, ends))
    # Keep every record with a backslash too, because JSON escapes can spell any text.
    needles = [b"\\", *(text.encode() for text in texts)]
    stream = log.read_together(starts, ends, keep=lambda raw: any(n in raw for n in needles))
    async with aclosing(stream):
        async for entries, offsets in stream:
            for entry in entries:
                try:
                    event = log.parse(entry, entry.partition)
                except InvalidEvent:
                    continue
                if event.workspace in workspaces and event.data is not None:
                    yield entry, event
            done = sum(at[EVENTS] for at in offsets.values())
            progress.advance("searching the log", done - first, end - first)
