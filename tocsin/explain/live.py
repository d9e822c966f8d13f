"""Explaining from the live system: the log for the causes, the outcomes topic for the facts.

The first reading of the log replays only what names the person, which is enough beside recorded
outcomes. If the answer then rests on the replay's own outcomes, a second adds the whole thread.
"""

import asyncio
from collections import deque
from contextlib import suppress

from aiokafka import TopicPartition

from tocsin.connectors.kafka.control import open_control
from tocsin.connectors.providers import installed_providers
from tocsin.explain.model import Basis, Explanation
from tocsin.explain.outcomes import still_waits
from tocsin.explain.question import Peek, Question, is_id, peek
from tocsin.explain.records import PersonOutcomes
from tocsin.explain.replay import Replay
from tocsin.explain.selection import Selection
from tocsin.explain.stories import Draft
from tocsin.explain.words import instant_of, thread_of
from tocsin.operations.dead_letters import read_letters
from tocsin.operations.event_log import EVENTS, PRESENCE, Entry, EventLog, open_event_log
from tocsin.operations.records import Records, open_records
from tocsin.schemas.control import Generations
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import MessageUpdated, RunStateChanged
from tocsin.schemas.leases import REPORT_TTLS
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.public import Outcome
from tocsin.schemas.refused import possible_events
from tocsin.schemas.time import MILLISECOND, SECOND, format_instant, wall_clock
from tocsin.settings import Settings

_REST_ON_MESSAGES = (RunStateChanged.type, MessageUpdated.type)
_ENTRIES_PER_PAUSE = 200
# A worker's clock dates an attempt, and the broker's dates the event.
_SKEW = 5 * SECOND


async def explain_live(
    settings: Settings, question: Question, generations: Generations | None = None
) -> Explanation:
    if generations is None:
        async with open_control(settings.kafka) as control:
            generations = control.generations
    async with open_event_log(settings.kafka) as log, open_records(settings) as records:
        reading = _Reading(settings, question, generations, log, records)
        await reading.run()
        if question.subject != "since" and (unsure := reading.unrecorded()):
            reading = _Reading(settings, question, generations, log, records)
            reading.widen(unsure)
            await reading.run()
        return await reading.explanation()


class _Reading:
    """One pass over the workspace's log, with the recorded outcomes taken in along the way."""

    def __init__(
        self,
        settings: Settings,
        question: Question,
        generations: Generations,
        log: EventLog,
        records: Records,
    ) -> None:
        workspace, now = question.workspace or DEFAULT_WORKSPACE, wall_clock()
        self._settings, self._question, self._log, self._records = settings, question, log, records
        self._partition = workspace_partition(workspace, log.partitions)
        self._since = question.start(now) if question.subject == "since" else None
        self._replay = Replay(settings, question, installed_providers(), self._since or 0)
        self._explainer = self._replay.explainer(workspace)
        self._selection = Selection(self._explainer)
        self._outcomes = PersonOutcomes(records, settings, generations, workspace, question.user_id)
        self._notes: list[str] = []
        self._kept_from = 0
        # Presence is bulky, so it is read from this instant on, or else only when it decided.
        self._presence_from = self._since
        self._waiting: deque[Outcome] = deque()
        self._fetched: set[tuple[object, ...]] = set()
        self._replayed_ids: set[str | None] = set()
        self._places: dict[tuple[str, int, int, str], Draft] = {}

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
        self._selection.threads.update(filter(None, thread_ids))
        self._selection.event_ids.update(draft.ref.id for draft in drafts)
        self._presence_from = min(draft.at for draft in drafts)

    async def run(self) -> None:
        log, partition = self._log, self._partition
        if (await log.starts(partition))[EVENTS]:
            self._notes.append("The start of the log was deleted, so causes may be wrong.")
        self._kept_from = await self._outcomes.kept_from()
        if self._since is not None:
            await self._fetch_timeline(self._since)
        end, start = await log.ends(partition), {}
        if self._presence_from is None:
            end[PRESENCE] = 0
        elif PRESENCE in end:
            start[PRESENCE] = await self._presence_offset(self._presence_from)
        async for stretch in log.read(partition, start=start, end=end):
            for count, entry in enumerate(stretch.entries, 1):
                seen = peek(entry.raw)
                if seen is not None and self._selection.admits(seen, entry.at):
                    await self._apply(entry, seen)
                if not count % _ENTRIES_PER_PAUSE:
                    await asyncio.sleep(0)
        while self._waiting:
            await self._take_next()
        self._replay.advance(wall_clock())

    async def explanation(self) -> Explanation:
        drafts = self._explainer.drafts
        if self._since is None and not any(draft.recorded for draft in drafts):
            await self._look_in_dead_letters()
        if any(self._basis(draft) == "replayed" and draft.replayed for draft in drafts):
            self._notes.append(
                f"No outcomes are kept from before {format_instant(self._kept_from)[:19]}Z. "
                "A replayed answer is what today's settings make of the log: "
                "the providers' answers are not known."
            )
        return self._explainer.explanation(self._basis, self._notes)

    def _basis(self, draft: Draft) -> Basis:
        is_gone = not draft.recorded and draft.at < self._kept_from
        return "replayed" if is_gone else "recorded"

    async def _apply(self, entry: Entry, seen: Peek) -> None:
        waiting, explainer = self._waiting, self._explainer
        while waiting and self._is_before(waiting[0], entry.at):
            await self._take_next()
        topic = self._records.topics.presence if entry.ephemeral else self._records.topics.events
        place = (topic, self._partition, entry.offset, str(seen.id))
        last = explainer.drafts[-1] if explainer.drafts else None
        try:
            event = self._selection.narrow(self._log.parse(entry, self._partition))
            self._replay.apply(event, entry.at, ephemeral=entry.ephemeral)
        except InvalidEvent as fault:
            if self._is_meant(seen):
                self._places[place] = explainer.take_invalid(seen, fault, entry.at, _named(place))
            return
        self._replay.save()
        if self._since is None and explainer.drafts and (draft := explainer.drafts[-1]) is not last:
            self._places[place] = draft
            self._selection.threads.update(filter(None, [thread_of(event)]))
            self._expect(await self._outcomes.around(draft))
        if event.id in explainer.expected and event.id not in self._replayed_ids:
            self._replayed_ids.add(event.id)
            await self._take_decision(event.id)
        if self._since is None and explainer.drafts:
            is_open = any(still_waits(e.outcome for e in d.replayed) for d in explainer.drafts)
            self._selection.wants_messages = bool(waiting or explainer.holding_runs or is_open)

    def _is_before(self, outcome: Outcome, at: int) -> bool:
        return instant_of(outcome.time) + _SKEW * (outcome.event_id not in self._replayed_ids) < at

    def _is_meant(self, seen: Peek) -> bool:
        is_here = seen.workspace_name == self._explainer.workspace
        return is_here and self._question.subject != "nid" and self._question.may_mean(seen)

    async def _fetch_timeline(self, since: int) -> None:
        outcomes, is_cut = await self._outcomes.since(since)
        if is_cut:
            since = max(since, instant_of(outcomes[0].time))
            self._explainer.cut(since)
            self._notes.append("There are too many outcomes, so the timeline begins later.")
        self._expect(outcomes)
        self._selection.mentions_from = since
        self._selection.event_ids.update(filter(None, self._explainer.expected))
        self._selection.all_threads = since < self._kept_from

    def _expect(self, outcomes: list[Outcome]) -> None:
        for each in outcomes:
            if _identity(each) not in self._fetched:
                self._waiting.append(each)
                self._explainer.expected.add(each.event_id)
        self._fetched.update(map(_identity, outcomes))

    async def _take_decision(self, event_id: str) -> None:
        """A decision is made in log order, whatever time a lagging worker gives it."""
        places = (n for n, each in enumerate(self._waiting) if each.event_id == event_id)
        first = next(places, None)
        if first is not None and (self._waiting[first].route is None):
            for _ in range(first + 1):
                await self._take_next(moves_clock=False)

    async def _take_next(self, *, moves_clock: bool = True) -> None:
        outcome = self._waiting.popleft()
        at = instant_of(outcome.time)
        rests_on_presence = outcome.reason == "active_in_thread" or outcome.detail == "mobile_delay"
        if rests_on_presence and self._presence_from is None:
            await self._replay_presence(at)
        if moves_clock:
            self._replay.advance(at)
        self._explainer.take_outcome(outcome, recorded=True)

    async def _replay_presence(self, at: int) -> None:
        end = await self._log.ends(self._partition) | {EVENTS: 0}
        if PRESENCE not in end:
            return
        start = {PRESENCE: await self._presence_offset(at)}
        entries = self._log.entries(self._partition, start=start, end=end, before=at + MILLISECOND)
        async for entry in entries:
            seen = peek(entry.raw)
            if (
                seen is not None
                and seen.data is not None
                and seen.workspace_name == self._explainer.workspace
                and is_id(seen.data.user_id, self._question.user_id)
            ):
                with suppress(InvalidEvent):
                    event = self._log.parse(entry, self._partition)
                    self._replay.apply(event, entry.at, ephemeral=True)

    async def _presence_offset(self, at: int) -> int:
        place = TopicPartition(self._records.topics.presence, self._partition)
        longest_report = REPORT_TTLS * self._settings.notify.presence_ttl
        return await self._records.offset_at(place, at - longest_report - _SKEW)

    async def _look_in_dead_letters(self) -> None:
        """Finds what the replay cannot: an event on a wrong partition, or in a wrong channel."""
        since = min((draft.at for draft in self._explainer.drafts), default=0)
        topic = TopicPartition(self._records.topics.dead_letters, 0)
        first = await self._records.offset_at(topic, since - _SKEW)
        async for letter in read_letters(self._settings.kafka, first, strict=False):
            head = letter.head
            for index, raw in possible_events(letter.events()):
                if (seen := peek(raw)) is None or not self._is_meant(seen):
                    continue
                place = (head.topic, head.partition, head.offset, str(seen.id))
                fault = InvalidEvent(head.field, head.cause)
                if index:
                    fault = InvalidEvent(
                        f"The first fault in its dead letter, {letter.id}", str(fault)
                    )
                if (draft := self._places.get(place)) is None:
                    self._explainer.take_invalid(seen, fault, instant_of(head.time), _named(place))
                elif draft.event is not None:
                    draft.refuse(fault, _named(place))


def _identity(outcome: Outcome) -> tuple[object, ...]:
    """Two drafts of one question may fetch the same outcome."""
    return outcome.time, outcome.event_id, outcome.nid, outcome.outcome, outcome.device_id


def _named(place: tuple[str, int, int, str]) -> str:
    return f"offset {place[2]} of {place[0]}, partition {place[1]},"
