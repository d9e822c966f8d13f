"""The quick way: get lasting facts from a worker, and read only the records in its index."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import chain

from aiokafka import TopicPartition
from msgspec.structs import replace

from tocsin.connectors.workers import Workers
from tocsin.explain.period import Period
from tocsin.explain.question import Peek, has_id, is_id
from tocsin.explain.records import PersonOutcomes
from tocsin.explain.selection import OF_AN_ACCOUNT, Selection
from tocsin.explain.source import Inquiry, Journaled, Logged, NeedsTheLog, Wish, merged, peeked
from tocsin.operations.records import Records
from tocsin.processors.router.journal import changes_access, restored
from tocsin.recovery.event_log import EVENTS, PRESENCE
from tocsin.schemas import events, lookup
from tocsin.schemas.lookup import (
    MAX_KEYS,
    MAX_SPANS,
    FactQuery,
    Facts,
    Kept,
    Span,
    SpanQuery,
    Spans,
    Wanted,
    index_key,
)
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.time import MINUTE, NEVER, format_duration

_SUBJECT_KEYS = {"message": lookup.MESSAGE, "todo": lookup.TODO, "event": lookup.EVENT}
_OF_CHANNELS = (events.ChannelUpserted.type, events.ChannelDeleted.type)
# How many records from before the question's time are read: the person's, those of runs, and those
# of a whole thread.
_OWN_BEFORE, _RUNS_BEFORE, _THREAD_BEFORE = 20, 200, 2000
_MARGIN = 10 * MINUTE
# Reading through this many offsets is cheaper than another request to the broker.
_WORTH_A_SEEK = 50
_TOO_MANY_MESSAGES = (
    f"Only the plain messages in the period's first {MAX_SPANS:,} records are sure to be counted. "
    "Choose a shorter period, or one channel."
)
_CACHED_BYTES = 16 * 1024 * 1024
# This offset is above every real one, so presence sorts after the events of the same instant.
_AFTER_EVENTS = 1 << 62


def _order(item: Logged | Journaled) -> tuple[int, int, int]:
    """An event's append time, its record's offset, and its position there."""
    if isinstance(item, Logged) and item.entry.ephemeral:
        return item.entry.at, _AFTER_EVENTS, 0
    return item[0].at, item[0].offset, item[0].position


class LookedUp:
    """A source of events that asks a worker which records to read.

    It needs `records` of its own, because outcomes are read at the same time.
    """

    def __init__(
        self, inquiry: Inquiry, workers: Workers, records: Records, *, gives_up: bool
    ) -> None:
        self.notes: list[str] = []
        # If False, a question that may be older than the index is answered anyway.
        self._gives_up = gives_up
        self._inquiry, self._workers, self._records = inquiry, workers, records
        self._partition, self._who = inquiry.partition, inquiry.question.user_id
        self._tp = TopicPartition(records.topics.events, inquiry.partition)
        self._cached: dict[int, list[Logged]] = {}
        self._room = _CACHED_BYTES
        # The oldest offset that can be explained, and the offsets that the router has yet to apply.
        self._first, self._tail = 0, (0, 0)
        # True if the log has nothing before that oldest offset.
        self.is_whole = True

    async def items(self, selection: Selection, wish: Wish) -> AsyncIterator[Logged | Journaled]:
        await self._find_bounds()
        if wish.period is None:
            always, lazily, query = await self._of_subject(wish)
        else:
            always, lazily, query = await self._of_timeline(
                wish, wish.period, selection.message_ids
            )
        keys = (
            self._key(lookup.KEY, name, self._tail[1], _RUNS_BEFORE) for name in query.collapse_keys
        )
        always += self._flat(await self._find(keys)) if query.collapse_keys else []
        facts = await self._facts(query)
        selection.knows_workspace |= facts.exists
        workspace = self._inquiry.workspace
        loose: list[Logged | Journaled] = [Journaled(k, restored(k, workspace)) for k in facts.kept]
        if self._inquiry.settings.notify.shared_accounts:
            loose += await self._of_other_workspaces(facts.kept)
        if wish.presence_from is not None:
            loose += [each async for each in self.presence(wish.presence_from, None)]
        waiting = deque(sorted(loose, key=_order))

        def admitted(item: Logged | Journaled) -> bool:
            return isinstance(item, Journaled) or selection.admits(item.seen, item.entry.at)

        plan = sorted({*((s, True) for s in always), *((s, False) for s in lazily)})
        reached = 0
        for (start, end), is_needed in [*plan, (self._tail, True)]:
            if not (is_needed or selection.wants_messages):
                continue
            async for logged in self._read([(max(start, reached), end)]):
                order, is_kept = _order(logged), False
                while waiting and (item_order := _order(waiting[0])) <= order:
                    item = waiting.popleft()
                    # The journal keeps only a part of a reply, so the log's record is used instead.
                    is_same = item_order == order
                    if is_same and logged.seen.type_name == events.MessageCreated.type:
                        continue
                    is_kept = is_same
                    if admitted(item):
                        yield item
                if not is_kept and admitted(logged):
                    yield logged
            reached = max(reached, end)
        for item in waiting:
            if admitted(item):
                yield item

    async def presence(self, since: int, before: int | None) -> AsyncIterator[Logged]:
        if PRESENCE not in (ends := await self._inquiry.log.ends(self._partition)):
            return
        tp = TopicPartition(self._records.topics.presence, self._partition)
        start = await self._records.offset_at(tp, since)
        end = ends[PRESENCE] if before is None else await self._records.offset_at(tp, before)
        wanted = self._key(lookup.PERSON, self._who, start)
        index = await self._workers.spans(SpanQuery("presence", self._partition, [wanted]))
        spans = [(start, index.first), *index.found[0], (max(start, index.through), end)]
        async for record in self._records.read_spans(tp, merged(spans), end):
            for each in peeked(self._inquiry.log.entries_in(record, PRESENCE)):
                yield each

    async def _facts(self, query: FactQuery) -> Facts:
        found = await self._workers.facts(query)
        if found.fault is not None:
            raise NeedsTheLog(found.fault)
        return found

    async def _of_other_workspaces(self, own: list[Kept]) -> list[Logged | Journaled]:
        """The person's shared facts, and other people's registrations of their tokens."""
        who, log, here, every = self._who, self._inquiry.log, self._inquiry.workspace, list(own)
        found: list[Logged | Journaled] = []
        for name in set((await self._workers.person(here, who)).workspaces or ()) - {here}:
            query = FactQuery(workspace_partition(name, log.partitions), name, who)
            shared = [
                kept for kept in (await self._facts(query)).kept if kept.type in OF_AN_ACCOUNT
            ]
            found += [Journaled(kept, restored(kept, name)) for kept in shared]
            every += shared
        tokens = {k.data["token"] for k in every if k.type == events.RegistrationUpserted.type}
        keys = [Wanted(index_key(lookup.TOKEN, "", token)) for token in tokens][:MAX_KEYS]
        for partition in range(log.partitions if keys else 0):
            index = await self._workers.spans(SpanQuery("events", partition, keys))
            tp = TopicPartition(self._tp.topic, partition)
            spans = merged(chain(*index.found))
            async for record in self._records.read_spans(tp, spans, index.through):
                found += [
                    each
                    for each in peeked(log.entries_in(record, EVENTS))
                    if each.seen.workspace_name != here
                    and each.seen.data
                    and not is_id(each.seen.data.user_id, who)
                ]
        return found

    async def _find_bounds(self) -> None:
        inquiry, index = self._inquiry, await self._find([])
        kept_from = inquiry.now - inquiry.settings.kafka.retention
        first, end = await self._records.bounds(self._tp)
        self._first = max(first, index.first, await self._offset_at(kept_from))
        if (growth := inquiry.log.growth) is not None:
            if growth.until == NEVER:
                raise NeedsTheLog("partitions were added to the log, and no rebuild has followed")
            self._first = max(self._first, await self._offset_at(growth.until))
        base = inquiry.log.base
        self.is_whole = growth is None and self._first <= (
            await self._offset_at(base.before) if base is not None else 0
        )
        self._tail = max(first, index.through - 1), end
        if not index.through:
            # If the worker keeps no index at all, this raises an error that says why.
            await self._facts(self._query([]))

    async def _of_subject(self, wish: Wish) -> tuple[list[Span], list[Span], FactQuery]:
        question, notify = self._inquiry.question, self._inquiry.settings.notify
        always = self._flat(await self._find(await self._subject_keys()))
        meant = await self._among([*always, self._tail], question.may_mean)
        if not self.is_whole and all(each.entry.offset < self._first for each in meant):
            self._too_old()
        began = min((each.entry.at for each in meant), default=self._inquiry.now)
        lead = max(notify.coalesce_window, self._inquiry.settings.rate_limit.window) + _MARGIN
        start = await self._offset_at(began - lead)
        query = self._query(meant, began if question.subject == "event" else None)
        threads, earlier = query.thread_ids, _THREAD_BEFORE * wish.whole_thread
        subject = min((each.entry.offset for each in meant), default=self._tail[1])
        keys = [self._key(lookup.RUNS, name, start, _RUNS_BEFORE) for name in threads]
        always += self._flat(await self._find([*keys, *self._erasures(meant)]))
        keys = [self._key(lookup.THREAD, name, subject, earlier) for name in threads]
        keys += [self._key(lookup.CHANGES, n, start, earlier) for n in threads + query.channel_ids]
        keys.append(self._key(lookup.PERSON, self._who, start, _OWN_BEFORE))
        if any(changes_access(each.seen.type_name) for each in meant):
            query = await self._with_changed_channels(query, start)
        return always, self._flat(await self._find(keys)), query

    async def _with_changed_channels(self, query: FactQuery, start: int) -> FactQuery:
        """Add the channels that changed after an offset, since they may have been open then."""
        spans = self._flat(await self._find([self._key(lookup.OPEN_CHANNELS, "", start)]))
        changes = await self._among([*spans, self._tail], lambda s: s.type_name in _OF_CHANNELS)
        names = dict.fromkeys([*query.channel_ids, *self._query(changes).channel_ids])
        return replace(query, channel_ids=list(names)[:MAX_KEYS])

    async def _subject_keys(self) -> list[Wanted]:
        question = self._inquiry.question
        if question.subject != "nid":
            return [self._key(_SUBJECT_KEYS[question.subject], question.value)]
        outcomes = PersonOutcomes(self._inquiry, self._workers)
        event_id = await outcomes.event_of(question.value)
        return [self._key(lookup.EVENT, event_id)] if event_id else []

    async def _of_timeline(
        self, wish: Wish, period: Period, edited: set[str]
    ) -> tuple[list[Span], list[Span], FactQuery]:
        since = period.since
        start = await self._offset_at(since)
        if start <= self._first and not self.is_whole:
            self._too_old()
        early = await self._offset_at(since - self._inquiry.settings.push.max_age - _MARGIN)
        event_ids = dict.fromkeys(filter(None, (o.event_id for o in reversed(wish.outcomes))))
        found = await self._find(self._key(lookup.EVENT, name, early) for name in event_ids)
        # A planned request, or a push that quiet hours held, may be far older than its outcome.
        missing = [name for name, spans in zip(event_ids, found.found, strict=False) if not spans]
        keys = [self._key(lookup.EVENT, name) for name in missing[:_RUNS_BEFORE]]
        keys += [self._key(lookup.PERSON, self._who, start, _OWN_BEFORE)]
        keys += [self._key(lookup.OPEN_CHANNELS, "", start)]
        for kind, names, earlier in (
            (lookup.RUNS, {each.thread_id for each in wish.outcomes}, _OWN_BEFORE),
            (lookup.MESSAGE, {each.message_id for each in wish.outcomes}, 0),
            (lookup.TODO, {each.target_id for each in wish.outcomes}, 1),
        ):
            keys += [self._key(kind, name, early, earlier) for name in names if name]
        always = self._flat(found) + self._flat(await self._find(keys))
        own = await self._among(
            [*always, self._tail], lambda seen: str(seen.id) in event_ids or self._concerns(seen)
        )
        # An edit need not name its message's thread, so the message's creation is read too.
        edits = (e.seen.data for e in own if e.seen.type_name == events.MessageUpdated.type)
        edited = edited | {str(data.message_id) for data in edits if data}
        created = self._flat(await self._find(self._key(lookup.MESSAGE, n) for n in edited))
        own += await self._among(
            created, lambda s: bool(s.data and str(s.data.message_id) in edited)
        )
        plain, samples = await self._plain_messages(start, await self._offset_at(period.until))
        always += created + plain + self._flat(await self._find(self._erasures(own + samples)))
        query = self._query(own, 0)
        # The person's level in a thread may depend on whether they follow it.
        others = (name for name in self._query(samples).thread_ids if name not in query.thread_ids)
        return always, [], replace(query, thread_ids=[*query.thread_ids, *others][:MAX_KEYS])

    async def _plain_messages(self, start: int, end: int) -> tuple[list[Span], list[Logged]]:
        """The spans of the messages in the person's channels, and a sample by thread and author."""
        facts = await self._facts(self._query([], 0))
        channels = {
            str(kept.data["channel_id"]) for kept in facts.kept if kept.type in _OF_CHANNELS
        }
        if (wanted := self._inquiry.question.channel) is not None:
            channels &= {wanted}
        kinds = lookup.THREAD, lookup.SIDE_THREADS
        index = await self._find(self._key(kind, n, start) for n in channels for kind in kinds)
        spans = sorted({span for span in self._flat(index) if span[0] < end})
        if len(spans) >= MAX_SPANS:
            del spans[MAX_SPANS:]
            self.notes = [_TOO_MANY_MESSAGES]
        spans, samples = merged(spans, _WORTH_A_SEEK), {}
        async for each in self._read(merged([*spans, self._tail])):
            data, is_here = each.seen.data, each.seen.workspace_name == self._inquiry.workspace
            if (
                data
                and is_here
                and data.message_id is not None
                and str(data.channel_id) in channels
            ):
                samples[lookup.THREAD, str(data.thread_id or data.channel_id)] = each
                samples[lookup.PERSON, str(data.author_id)] = each
        return spans, list(samples.values())

    def _concerns(self, seen: Peek) -> bool:
        data, who = seen.data, self._who
        return data is not None and (
            seen.type_name in _OF_CHANNELS
            or is_id(data.user_id, who)
            or is_id(data.author_id, who)
            or has_id(data.mentions, who)
            or has_id(data.user_ids, who)
        )

    def _query(self, about: list[Logged], changes_from: int | None = None) -> FactQuery:
        given = [each.seen.data for each in about if each.seen.data is not None]
        channels = {str(data.channel_id) for data in given if data.channel_id is not None}
        threads = {str(data.thread_id or data.channel_id) for data in given} - {"None"}
        names = sorted(threads)[:MAX_KEYS], sorted(channels)[:MAX_KEYS]
        keys = sorted({str(data.collapse_key) for data in given if data.collapse_key is not None})
        workspace = self._inquiry.workspace
        return FactQuery(
            self._partition, workspace, self._who, *names, changes_from, keys[:MAX_KEYS]
        )

    def _erasures(self, about: list[Logged]) -> list[Wanted]:
        given = (each.seen.data for each in about if each.seen.data is not None)
        named = (name for data in given for name in (data.author_id, data.agent_id, data.actor_id))
        names = {str(name) for name in named if name is not None}
        return [self._key(lookup.ERASURE, name) for name in (self._who, *names)]

    def _too_old(self) -> None:
        kept = f"{format_duration(self._inquiry.settings.kafka.retention)} (kafka.retention)"
        why = f"look-ups reach back at most {kept}, and the question may be about an earlier time"
        if self._gives_up:
            raise NeedsTheLog(why)
        self.notes = [f"Only what is kept was searched: {why}. tocsin explain searches the log."]

    def _key(self, kind: str, name: str, start: int = 0, earlier: int = 0) -> Wanted:
        return Wanted(index_key(kind, self._inquiry.workspace, name), start, earlier)

    async def _find(self, keys: Iterable[Wanted]) -> Spans:
        wanted, found = list(keys), []
        for first in range(0, len(wanted) or 1, MAX_KEYS):
            query = SpanQuery("events", self._partition, wanted[first : first + MAX_KEYS])
            index = await self._workers.spans(query)
            found += index.found
        return replace(index, found=found)

    def _flat(self, index: Spans) -> list[Span]:
        return [span for span in chain(*index.found) if span[0] < self._tail[0]]

    async def _offset_at(self, instant: int) -> int:
        return await self._records.offset_at(self._tp, instant)

    async def _among(self, spans: list[Span], keep: Callable[[Peek], bool]) -> list[Logged]:
        return [
            each
            async for each in self._read(merged(spans))
            if each.seen.workspace_name == self._inquiry.workspace and keep(each.seen)
        ]

    async def _read(self, spans: list[Span]) -> AsyncIterator[Logged]:
        for start, end in spans:
            while start < end and start in self._cached:
                for each in self._cached[start]:
                    yield each
                start += 1
            async for record in self._records.read_spans(self._tp, [(start, end)], end):
                held = peeked(self._inquiry.log.entries_in(record, EVENTS))
                if self._room > 0:
                    self._cached[record.offset] = held
                    self._room -= len(record.value or b"")
                for each in held:
                    yield each
