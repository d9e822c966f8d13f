"""The slow way: every event of the workspace's partition of the log, after the base's facts."""

import asyncio
from collections.abc import AsyncIterator, Callable

from aiokafka import TopicPartition

from tocsin.connectors.kafka.control import partitions_of
from tocsin.explain.question import peek
from tocsin.explain.selection import OF_AN_ACCOUNT, Selection
from tocsin.explain.source import Inquiry, Journaled, Logged, Wish
from tocsin.explain.words import instant_of
from tocsin.processors.router import journal
from tocsin.recovery.event_log import EVENTS, PRESENCE
from tocsin.recovery.scratch import index, open_scratch
from tocsin.runtime.state.store import decode_key
from tocsin.schemas.base import Base
from tocsin.schemas.events import NotificationAnswered
from tocsin.schemas.lookup import FactQuery, Kept
from tocsin.schemas.partitioning import workspace_partition
from tocsin.tables.directory import Directory, RouterState
from tocsin.tables.journal import OF_CHANNEL, OF_PERSON, OF_THREAD

_ENTRIES_PER_PAUSE = 200
_ANSWERED = NotificationAnswered.type


class WholeLog:
    def __init__(self, inquiry: Inquiry, on_progress: Callable[[int, int], None]) -> None:
        self.notes: list[str] = []
        self._inquiry, self._on_progress = inquiry, on_progress

    async def items(self, selection: Selection, wish: Wish) -> AsyncIterator[Logged | Journaled]:
        log, partition = self._inquiry.log, self._inquiry.partition
        # With shared accounts, any workspace may have events about the person.
        shares = self._inquiry.settings.notify.shared_accounts
        numbers = range(log.partitions) if shares else log.partitions_of(self._inquiry.workspace)
        starts = {number: {EVENTS: (await log.starts(number))[EVENTS]} for number in numbers}
        is_cut = any(each[EVENTS] for each in starts.values())
        if log.base is not None:
            await log.require_whole()
            starts = {n: {EVENTS: log.base.parts[n].offsets[EVENTS]} for n in numbers}
            folded = await _folded_facts(self._inquiry, log.base)
            selection.knows_workspace |= folded is not None
            for fact in folded or ():
                yield fact
        elif is_cut:
            self.notes = ["The start of the log was deleted, so causes may be wrong."]
        ends = {number: await log.ends(number) for number in numbers}
        selection.winners |= await self._winners()
        first = sum(each[EVENTS] for each in starts.values())
        total = sum(each[EVENTS] for each in ends.values()) - first
        for number, end in ends.items():
            if wish.presence_from is None or number != partition:
                end[PRESENCE] = 0
            elif PRESENCE in end:
                starts[number][PRESENCE] = await self._presence_offset(wish.presence_from)
        async for entries, offsets in log.read_together(starts, ends):
            for count, entry in enumerate(entries, 1):
                if (seen := peek(entry.raw)) is not None and selection.admits(seen, entry.at):
                    yield Logged(entry, seen)
                if not count % _ENTRIES_PER_PAUSE:
                    await asyncio.sleep(0)
            self._on_progress(sum(each[EVENTS] for each in offsets.values()) - first, total)

    async def presence(self, since: int, before: int | None) -> AsyncIterator[Logged]:
        log, partition = self._inquiry.log, self._inquiry.partition
        end = await log.ends(partition) | {EVENTS: 0}
        if PRESENCE in end:
            start = {PRESENCE: await self._presence_offset(since)}
            async for entry in log.entries(partition, start=start, end=end, before=before):
                if (seen := peek(entry.raw)) is not None:
                    yield Logged(entry, seen)

    async def _winners(self) -> set[tuple[str, str, int]]:
        """The winning answers that the `changes` topic still has."""
        records, workspace, found = self._inquiry.records, self._inquiry.workspace, set()
        count = await partitions_of(self._inquiry.settings.kafka, records.topics.changes)
        tp = TopicPartition(records.topics.changes, workspace_partition(workspace, count))
        async for record in records.read(tp, 0):
            seen = peek(record.value) if _ANSWERED.encode() in (record.value or b"") else None
            if seen and seen.data and (seen.type, seen.workspace) == (_ANSWERED, workspace):
                found.add((seen.data.collapse_key, seen.data.user_id, instant_of(seen.time)))
        return found

    async def _presence_offset(self, at: int) -> int:
        records = self._inquiry.records
        tp = TopicPartition(records.topics.presence, self._inquiry.partition)
        return await records.offset_at(tp, at)


_BULKY = (Directory.seen.name, Directory.messages.name)


async def _folded_facts(inquiry: Inquiry, base: Base) -> list[Journaled] | None:
    """The lasting facts in the base, in log order. None if the base lacks the workspace."""
    settings, workspace, who = inquiry.settings, inquiry.workspace, inquiry.question.user_id
    shares, own_journal = settings.notify.shared_accounts, OF_PERSON + who
    found: dict[tuple[int, int, int, str], Kept] = {}
    with open_scratch(settings) as scratch:
        state = scratch.new(RouterState)
        for number in range(len(base.parts)) if shares else inquiry.log.partitions_of(workspace):
            async for stage, rows in inquiry.log.read_base(number):
                own = []
                for stored_key, value in rows if stage == "router" else ():
                    table, name, *ids = decode_key(stored_key)
                    if name == workspace and table not in _BULKY:
                        own.append((stored_key, value))
                    elif shares and value and (table, *ids[:1]) == ("journal", own_journal):
                        kept = Directory.journal.decode(value)
                        if kept.type in OF_AN_ACCOUNT:
                            found[kept.at, kept.offset, kept.position, str(name)] = kept
                state.restore(own)
        await index(state)
        directory = state.workspace(workspace)
        if not directory.counters.row.events:
            return None
        owners = {str(key[2]) for key, _ in state.rows(Directory.journal.name)}
        threads, channels = (
            [owner[1:] for owner in owners if owner.startswith(kind)]
            for kind in (OF_THREAD, OF_CHANNEL)
        )
        query = FactQuery(0, workspace, who, [*threads, *directory.follows.of(who)], channels)
        for kept in journal.find(directory, query, None) or ():
            found[kept.at, kept.offset, kept.position, workspace] = kept
    return [Journaled(found[at], journal.restored(found[at], at[3])) for at in sorted(found)]
