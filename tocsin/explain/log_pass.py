"""One pass over a source's events, merged with the recorded outcomes.

The first pass replays only the events that name the person, which is enough if outcomes were
recorded. If the answer depends on replayed outcomes, a second pass adds the whole thread.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

from aiokafka import TopicPartition
from cachetools import FIFOCache

from tocsin.connectors.providers import installed_providers
from tocsin.connectors.workers import Workers
from tocsin.explain.explainer import MAX_IN_TIMELINE, MAX_STORIES
from tocsin.explain.model import Basis, Explanation
from tocsin.explain.outcomes import still_waits
from tocsin.explain.period import Period
from tocsin.explain.question import Peek, is_id, peek
from tocsin.explain.records import SKEW, PersonOutcomes
from tocsin.explain.replay import Replay
from tocsin.explain.selection import Selection
from tocsin.explain.source import Inquiry, Journaled, Logged, Source, Wish
from tocsin.explain.stories import Draft
from tocsin.explain.words import instant_of, thread_of
from tocsin.operations.dead_letters import read_letters
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import (
    MessageUpdated,
    NotificationAcknowledged,
    PresenceUpdated,
    RunStateChanged,
)
from tocsin.schemas.leases import REPORT_TTLS
from tocsin.schemas.public import Outcome
from tocsin.schemas.refused import possible_events
from tocsin.schemas.time import MILLISECOND, format_instant, wall_clock

_REST_ON_MESSAGES = (RunStateChanged.type, MessageUpdated.type)
# An event's topic, partition, offset and ID.
_Location = tuple[str, int, int, str]


async def answer(inquiry: Inquiry, source: Source, workers: Workers | None) -> Explanation:
    log_pass = _Pass(inquiry, source, workers, {})
    await log_pass.run()
    is_timeline = inquiry.question.subject == "since"
    unsure, edited = ([], log_pass.edited()) if is_timeline else (log_pass.unrecorded(), set())
    # An author's erasure comes after their messages, so hiding them takes a second pass.
    if (erased := log_pass.selection.erased) or unsure or edited:
        log_pass = _Pass(inquiry, source, workers, erased)
        log_pass.widen(unsure)
        log_pass.selection.message_ids = edited
        await log_pass.run()
    return await log_pass.explanation()


class _Pass:
    def __init__(
        self, inquiry: Inquiry, source: Source, workers: Workers | None, hidden: dict[str, int]
    ) -> None:
        settings, question = inquiry.settings, inquiry.question
        self._settings, self._question, self._inquiry = settings, question, inquiry
        self._source, self._records = source, inquiry.records
        # Outcomes from before the trim are left out, since their person may have been erased.
        begins = inquiry.log.history_begins
        is_timeline = question.subject == "since"
        since, self._until = question.period(inquiry.now)
        self._since = max(since, begins) if is_timeline else None
        period = Period(self._since or 0, self._until)
        self._replay = Replay(settings, question, installed_providers(), period)
        self._replay.router.sees_every_event = False
        self._explainer = self._replay.explainer(inquiry.workspace)
        self.selection = Selection(self._explainer, hidden, shares=settings.notify.shared_accounts)
        self._outcomes = PersonOutcomes(inquiry, workers)
        self._notes: list[str] = []
        self._kept_from = 0
        self._is_widened = False
        # Presence is bulky, so it is read from this instant on. With None, it is read only for
        # outcomes that depended on it.
        self._presence_from = self._since
        self._longest_report = REPORT_TTLS * settings.notify.presence_ttl + SKEW
        self._waiting: deque[Outcome] = deque()
        self._fetched: set[tuple[object, ...]] = set()
        self._replayed_ids: set[str | None] = set()
        self._located = FIFOCache[_Location, Draft](MAX_STORIES)
        # For a timeline: the workspace's dead letters, which are not replayed, and the person's.
        self._dead = FIFOCache[_Location, bool](MAX_IN_TIMELINE)
        self._own_dead: deque[tuple[Peek, InvalidEvent, int, str]] = deque(maxlen=MAX_STORIES)

    def edited(self) -> set[str]:
        """The messages whose edit is in the answer, but whose creation was not replayed."""
        return {
            draft.event.data.message_id
            for draft in self._explainer.drafts
            if draft.event and isinstance(draft.event.data, MessageUpdated)
            if draft.notice and not draft.notice.seq
        }

    def unrecorded(self) -> list[Draft]:
        """The drafts whose answer depends on what else happened in their thread."""
        return [
            draft
            for draft in self._explainer.drafts
            if not draft.recorded
            and (draft.no_outcome is None or draft.ref.type in _REST_ON_MESSAGES)
        ]

    def widen(self, drafts: list[Draft]) -> None:
        thread_ids = (thread_of(draft.event) for draft in drafts)
        self.selection.threads.update(filter(None, thread_ids))
        self.selection.event_ids.update(draft.ref.id for draft in drafts)
        if drafts:
            self._presence_from, self._is_widened = min(draft.at for draft in drafts), True

    async def run(self) -> None:
        self._kept_from = await self._outcomes.kept_from()
        period = None if self._since is None else await self._fetch_timeline(self._since)
        presence_from = self._presence_from and self._presence_from - self._longest_report
        wish = Wish(period, list(self._waiting), presence_from, self._is_widened)
        async for item in self._source.items(self.selection, wish):
            await self._apply(item)
            # Let the server's other work run, since one record may hold thousands of events.
            await asyncio.sleep(0)
        if self._question.subject == "nid" and not any(d.event for d in self._explainer.drafts):
            await self._fetch_timed_sync()
        while self._waiting:
            await self._take_next()
        for letter in self._own_dead:
            self._explainer.take_invalid(*letter)
        if sent := [d.at for d in self._explainer.drafts if d.recorded and presence_from is None]:
            await self._replay_presence(NotificationAcknowledged.type, min(sent), None)
        self._replay.advance(wall_clock())
        self._explainer.knows_workspace = self.selection.knows_workspace

    async def explanation(self) -> Explanation:
        drafts = self._explainer.drafts
        if self._since is None and (self.unrecorded() or not any(d.recorded for d in drafts)):
            await self._look_in_dead_letters()
        if any(self._basis(draft) == "replayed" and draft.replayed for draft in drafts):
            self._notes.append(
                f"No outcomes are kept from before {format_instant(self._kept_from)[:19]}Z. "
                "A replayed answer is what today's settings make of the log: "
                "the providers' answers are not known."
            )
        begins = self._inquiry.log.history_begins
        if begins and (self._since == begins or not drafts):
            self._notes.append(
                f"History begins at {format_instant(begins)[:19]}Z: the log before it was trimmed."
            )
        return self._explainer.explanation(self._basis, self._source.notes + self._notes)

    def _basis(self, draft: Draft) -> Basis:
        is_gone = not draft.recorded and draft.at < self._kept_from
        return "replayed" if is_gone else "recorded"

    async def _apply(self, item: Logged | Journaled) -> None:
        waiting, explainer, topics = self._waiting, self._explainer, self._records.topics
        if isinstance(item, Logged):
            at, ephemeral = item.entry.at, item.entry.ephemeral
            topic = topics.presence if ephemeral else topics.events
            location = (topic, item.entry.partition, item.entry.offset, str(item.seen.id))
        else:
            at, ephemeral = item.kept.at, False
            location = (topics.events, self._inquiry.partition, item.kept.offset, item.kept.id)
        if isinstance(item, Logged) and location in self._dead:
            return
        while waiting and self._is_before(waiting[0], at):
            await self._take_next()
        last = explainer.drafts[-1] if explainer.drafts else None
        try:
            if isinstance(item, Logged):
                event = self.selection.without_token(
                    self._inquiry.log.parse(item.entry, location[1])
                )
            else:
                event = item.event
            event = self.selection.narrow(event, at)
            if self._since is not None and self._is_only_counted(item):
                self._replay.advance(at)
                explainer.take_message(event)
                return
            self._replay.apply(event, at, ephemeral=ephemeral)
        except InvalidEvent as fault:
            if isinstance(item, Logged) and self._since is None and self._is_meant(item.seen):
                self._located[location] = explainer.take_invalid(
                    item.seen, fault, at, _named(location)
                )
            return
        self._replay.save()
        if self._since is None and explainer.drafts and (draft := explainer.drafts[-1]) is not last:
            self._located[location] = draft
            self.selection.threads.update(filter(None, [thread_of(event)]))
            self._expect(await self._outcomes.around(draft))
        if event.id in explainer.expected and event.id not in self._replayed_ids:
            self._replayed_ids.add(event.id)
            await self._take_decision(event.id)
        if self._since is None and explainer.drafts:
            is_open = any(still_waits(e.outcome for e in d.replayed) for d in explainer.drafts)
            self.selection.wants_messages = bool(waiting or explainer.holding_runs or is_open)

    def _is_only_counted(self, item: Logged | Journaled) -> bool:
        return isinstance(item, Logged) and not self.selection.replays(item.seen, item.entry.at)

    def _is_before(self, outcome: Outcome, at: int) -> bool:
        return instant_of(outcome.time) + SKEW * (outcome.event_id not in self._replayed_ids) < at

    def _is_meant(self, seen: Peek) -> bool:
        is_here = seen.workspace_name == self._explainer.workspace
        return is_here and self._question.is_about_invalid(seen)

    async def _fetch_timeline(self, since: int) -> Period:
        outcomes, is_cut = await self._outcomes.within(Period(since, self._until))
        if is_cut:
            since = max(since, instant_of(outcomes[0].time))
            self._explainer.cut(since)
        self._expect(outcomes)
        self.selection.period = period = Period(since, self._until)
        self.selection.event_ids.update(filter(None, self._explainer.expected))
        self.selection.all_threads = since < self._kept_from
        async for location, seen, fault, at in self._dead_letters(since):
            if seen.workspace_name == self._inquiry.workspace and period.has(at):
                self._dead[location] = True
                if self._is_meant(seen):
                    self._own_dead.append((seen, fault, at, _named(location)))
        return period

    async def _fetch_timed_sync(self) -> None:
        """Fetch the outcomes of a sync that a timer has started, since no event has its `nid`."""
        found = await self._outcomes.of_nid(self._question.value)
        begins = self._inquiry.log.history_begins
        self._expect([each for each in found if instant_of(each.time) >= begins])

    def _expect(self, outcomes: list[Outcome]) -> None:
        for each in outcomes:
            if _identity(each) not in self._fetched:
                self._waiting.append(each)
                self._explainer.expected.add(each.event_id)
        self._fetched.update(map(_identity, outcomes))

    async def _take_decision(self, event_id: str) -> None:
        """Take a decision right after its event, even if a lagging worker dated it later."""
        first = next((n for n, each in enumerate(self._waiting) if each.event_id == event_id), None)
        if first is not None and self._waiting[first].route is None:
            for _ in range(first + 1):
                await self._take_next(moves_clock=False)

    async def _take_next(self, *, moves_clock: bool = True) -> None:
        outcome = self._waiting.popleft()
        at = instant_of(outcome.time)
        rests_on_presence = outcome.reason == "active_in_thread" or outcome.detail == "mobile_delay"
        if rests_on_presence and self._presence_from is None:
            since, before = at - self._longest_report, at + MILLISECOND
            await self._replay_presence(PresenceUpdated.type, since, before)
        if moves_clock:
            self._replay.advance(at)
        self._explainer.take_outcome(outcome, recorded=True)

    async def _replay_presence(self, event_type: str, since: int, before: int | None) -> None:
        async for entry, seen in self._source.presence(since, before):
            is_here = (seen.workspace_name, seen.type_name) == (self._inquiry.workspace, event_type)
            if is_here and seen.data and is_id(seen.data.user_id, self._question.user_id):
                with suppress(InvalidEvent):
                    event = self._inquiry.log.parse(entry, entry.partition)
                    self._replay.apply(event, entry.at, ephemeral=True)

    async def _look_in_dead_letters(self) -> None:
        """Find what a replay cannot: an event on a wrong partition, or in a wrong channel."""
        since = min((draft.at for draft in self._explainer.drafts), default=0)
        async for location, seen, fault, at in self._dead_letters(since):
            if (draft := self._located.get(location)) is None:
                if self._is_meant(seen):
                    self._explainer.take_invalid(seen, fault, at, _named(location))
            elif draft.event is not None:
                draft.refuse(fault, _named(location))

    async def _dead_letters(
        self, since: int
    ) -> AsyncIterator[tuple[_Location, Peek, InvalidEvent, int]]:
        topic = TopicPartition(self._records.topics.dead_letters, 0)
        first = await self._records.offset_at(topic, since - SKEW)
        async for letter in read_letters(self._settings.kafka, first, strict=False):
            head = letter.head
            for index, raw in possible_events(letter.events()):
                if (seen := peek(raw)) is None:
                    continue
                fault = InvalidEvent(head.field, head.cause)
                if index:
                    fault = InvalidEvent(
                        f"The first fault in its dead letter, {letter.id}", str(fault)
                    )
                location = (head.topic, head.partition, head.offset, str(seen.id))
                yield location, seen, fault, instant_of(head.time)


def _identity(outcome: Outcome) -> tuple[object, ...]:
    """A key for de-duplicating outcomes, since two drafts may fetch the same one."""
    return outcome.time, outcome.event_id, outcome.nid, outcome.outcome, outcome.device_id


def _named(location: _Location) -> str:
    return f"offset {location[2]} of {location[0]}, partition {location[1]},"
