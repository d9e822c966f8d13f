"""Following one person through one workspace's log."""

from collections import deque
from collections.abc import Callable
from functools import partial

from cachetools import FIFOCache
from msgspec.structs import replace

from tocsin.explain import timeline
from tocsin.explain.answers import answer_step
from tocsin.explain.candidates import PLAIN, Applied, NoOutcome, addressees, why_no_outcome
from tocsin.explain.causes import cause_of, ground_of
from tocsin.explain.model import Basis, Cause, EventRef, Explanation, Story
from tocsin.explain.outcomes import MAX_STEPS, Windows, is_silent, own_outcomes
from tocsin.explain.period import Period
from tocsin.explain.plain import MAX_SKIPS, PlainMessages
from tocsin.explain.provenance import MAX_RECENT, Key, Provenance
from tocsin.explain.question import SUBJECT_NAMES, Peek, Question, origin_of
from tocsin.explain.relevance import belongs_to, is_in_timeline, weight
from tocsin.explain.sentences import Context, ended_access
from tocsin.explain.state import PersonState
from tocsin.explain.stories import Draft, Explained, Receipts, tell
from tocsin.explain.words import (
    by,
    instant_of,
    joined,
    quoted,
    reference,
    thread_of,
    title_of,
)
from tocsin.processors.recipient import Outputs
from tocsin.processors.recipient.lookups import slot_of
from tocsin.processors.router.runs import ENDED
from tocsin.schemas import events
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.facts import AnswerJudged, Notice, Origin
from tocsin.schemas.identity import notification_id
from tocsin.schemas.public import Outcome

# The most stories for one subject, and for one part of a timeline.
MAX_STORIES, MAX_IN_TIMELINE = 200, 20_000


class Explainer:
    def __init__(self, question: Question, state: PersonState, period: Period) -> None:
        self.question, self.workspace = question, state.workspace
        self.provenance = Provenance(state)
        self.drafts: deque[Draft] = deque()
        self.receipts = Receipts(question.user_id)
        self.knows_person, self.knows_workspace = False, True
        # The IDs of events whose outcomes are recorded: a timeline shows them in any case.
        self.expected: set[str | None] = set()
        # The thread and agent of each run that holds back a message that was asked about.
        self.holding_runs: set[tuple[str | None, str]] = set()
        self._state, self._asked, self._period = state, period, period
        self._plain = PlainMessages(state, self.provenance)
        self._drafts_by_id: dict[str, list[Draft]] = {}
        self._is_timeline = question.subject == "since"
        self._is_cut = False
        # Nothing from before the person's erasure is shown, and a later mention does not undo it.
        self._erased_at: int | None = None
        self._was_asked_of_erased = False
        self._windows = {False: Windows(), True: Windows()}
        self._origins = FIFOCache[str | None, tuple[Event, Notice]](MAX_RECENT)
        self._notices = FIFOCache[Key, Notice](MAX_RECENT)

    @property
    def _was_erased(self) -> bool:
        return self._erased_at is not None

    def take_message(self, event: Event, *, has_story: bool = False) -> None:
        """Count a plain message for a timeline. The message need not have been replayed."""
        data = event.data
        if not isinstance(data, events.MessageCreated) or not self._plain.is_new(event, data):
            return
        if not has_story and self._period.has(self._state.now):
            self._plain.judge(event, data)
            if len(self._plain.skips) == MAX_SKIPS:
                self.cut(self._plain.skips[0].at)

    def take_event(self, applied: Applied, caused: Outputs) -> None:
        event, who, now = applied.event, self.question.user_id, self._state.now
        if isinstance(event.data, events.UserErased) and event.data.user_id == who:
            if applied.reason != "duplicate":
                self._forget()
            return
        own, change = own_outcomes(caused.outcomes, self.workspace, who), ""
        if applied.reason != "duplicate":
            change = self.provenance.note(event, applied.made, caused.changes)
        self.receipts.note(event)
        if change:
            self._note_late_access(event)
        if isinstance(event.data, events.ThreadMoved) and not applied.withheld:
            self._follow_move(event, event.data)
        self.knows_person = self.knows_person or _names(event, who, self._was_erased)
        is_addressed = who in (addressees(event) or ())
        has_outcomes = bool(own) or event.id in self.expected
        if has_outcomes and applied.reason != "duplicate":
            notice = applied.notice_for(who)
            self._origins[event.id] = (event, notice)
            self._notices[(notice.thread_id, notice.message_id)] = notice
        if self._is_timeline:
            is_decided = any(each.event_id == event.id and not is_silent(each) for each in own)
            has_story = is_addressed or is_decided or event.id in self.expected
            self.take_message(event, has_story=has_story)
            if (has_outcomes or is_addressed or change) and self._period.has(now):
                draft = self._open(applied, own)
                if change and not is_addressed:
                    draft.title = change.removesuffix(".")
                    draft.no_outcome = NoOutcome("change", Cause(change))
        elif self.question.means(event) or self._leads_to(applied, own):
            draft = self._open(applied, own)
            if change and (found := draft.no_outcome) and found.reason == "no_notification":
                draft.no_outcome = found._replace(cause=joined(found.cause, Cause(change)))
        self._note_answer(applied)
        self.take_replayed(own)

    def _note_answer(self, applied: Applied) -> None:
        """Add an answer to its own story, and if it has won, to those of its question."""
        judged = next((f for f in applied.made if isinstance(f, AnswerJudged)), None)
        if judged is None:
            return
        event, now = applied.event, self._state.now
        is_own = judged.user_id == self.question.user_id
        if is_own and self._is_timeline and self._period.has(now) and not self._has_draft(event):
            self._open(applied, [])
        won = judged.reply.question_id if judged.verdict == "counted" and judged.reply else None
        for draft in self.drafts:
            question = draft.notice.question if draft.notice else None
            if draft.event is event and not is_own:
                # Judging it would take the other person's access, which a replay may leave out.
                fact = f"It is an answer of {judged.user_id}. Ask about them to see if it counted."
                draft.no_outcome = NoOutcome("not_addressed", Cause(fact))
            elif draft.event is event or (question is not None and question.id == won):
                draft.answer = answer_step(event, judged, now)

    def _has_draft(self, event: Event) -> bool:
        return bool(self.drafts) and self.drafts[-1].event is event

    def take_foreign(self, applied: Applied, caused: Outputs) -> None:
        """Take in an event of another workspace, when accounts are shared."""
        event, change = self.provenance.note_foreign(applied.event, applied.made)
        if change and self._is_timeline and self._period.has(self._state.now):
            draft = self._keep(Draft(self._state.now, reference(event), change.removesuffix(".")))
            draft.no_outcome = NoOutcome("change", Cause(change))
        self.take_replayed(caused.outcomes)

    def take_invalid(self, seen: Peek, fault: InvalidEvent, at: int, location: str) -> Draft:
        ref = EventRef(str(seen.id)[:256], seen.type_name[:256] or None)
        draft = Draft(at, ref, f"Invalid {ref.type or 'event'}")
        draft.refuse(fault, location)
        if seen.data and isinstance(seen.data.channel_id, str | int):
            draft.notice = Notice(PLAIN, Origin(ref.id, 0, at), str(seen.data.channel_id)[:256])
        is_told = not self._is_timeline or (self._period.has(at) and at > (self._erased_at or -1))
        return self._keep(draft) if is_told else draft

    def take_replayed(self, outcomes: list[Outcome]) -> None:
        own = own_outcomes(outcomes, self.workspace, self.question.user_id)
        for each in own:
            if each.outcome in ("sent", "retrying", "failed") and (c := self._context(each)).event:
                key = ("pushed", each.route, each.device_id, slot_of(c.notice))
                # Pushes that fall due together go newest first.
                if self.provenance.recent.get(key, c.event).time <= c.event.time:
                    self.provenance.recent[key] = c.event
                if each.outcome == "sent" and not each.quiet:
                    key = ("sounded", each.route, each.device_id, each.thread_id)
                    self.provenance.recent[key] = c.event
        for each in own:
            self.take_outcome(each, recorded=False)

    def take_outcome(self, outcome: Outcome, *, recorded: bool) -> None:
        """Take in one of the person's outcomes, with the log replayed up to it."""
        if self._was_erased and outcome.event_id not in self._origins:
            return
        # The event that first named the person may be one that the replay has left out.
        self.knows_person |= not self._was_erased
        self.provenance.note_outcome(outcome)
        names = dict.fromkeys(self._windows[recorded].events_of(outcome))
        named = (draft for name in names for draft in self._drafts_by_id.get(name, ()))
        drafts = [draft for draft in named if belongs_to(self.question, outcome, draft)]
        if not drafts and self.question.subject == "message":
            drafts = [
                draft
                for draft in self.drafts
                if draft.is_shown_by(outcome, (each.outcome for each in draft.steps(recorded)))
            ]
        if not drafts and self._is_asked_about(outcome):
            drafts = [self._open_late(outcome)]
        for draft in drafts:
            context = self._context(outcome, draft)
            steps = draft.steps(recorded)
            if len(steps) >= MAX_STEPS:
                del steps[MAX_STEPS // 2]
            ground = None if steps else ground_of(context)
            steps.append(Explained(outcome, cause_of(context), ground))

    def narrow(self, period: Period) -> None:
        """Set a timeline's period, if it was not known at the start."""
        self._asked, self._period = period, period._replace(since=max(period[0], self._period[0]))

    def cut(self, since: int) -> None:
        """Begin the timeline later, because it has too many entries."""
        self._period = self._period._replace(since=max(since, self._period.since))

    def explanation(self, basis_of: Callable[[Draft], Basis], notes: list[str]) -> Explanation:
        question, who = self.question, self.question.user_id
        drafts = (draft for draft in self.drafts if self._period.has(draft.at))
        told = ((draft, tell(draft, basis_of(draft), self._lost(draft))) for draft in drafts)
        stories = [
            s for draft, s in told if not self._is_timeline or is_in_timeline(question, draft, s)
        ]
        stories = [self.receipts.add_to(story) for story in stories]
        stories.sort(key=lambda story: instant_of(story.time))
        if self._is_cut:
            notes.append(f"Only the newest {MAX_STORIES} events are shown.")
        answer = Explanation(
            workspace=self.workspace, user_id=who, summary="", stories=stories, notes=notes
        )
        answer.zone = question.zone
        if unknown := self._unknown(stories):
            answer.outcome, answer.reason, answer.cause = "none", unknown.reason, unknown.cause
            answer.summary, answer.stories = (
                f"Not notified: {unknown.reason}. {unknown.cause.text}",
                [],
            )
        elif self._is_timeline:
            skips = [skip for skip in self._plain.skips if self._period.has(skip.at)]
            timeline.fill_in(answer, question, skips, self._period, self._asked)
        elif stories:
            main = max(stories, key=partial(weight, question))
            answer.outcome, answer.reason, answer.cause = main.outcome, main.reason, main.cause
            answer.summary = f"{main.verdict} {main.cause.text}"
        else:
            name = f"{SUBJECT_NAMES[question.subject]} {question.value}"
            whose = f" for {who}" if question.subject == "nid" else ""
            answer.cause = Cause(f"The workspace {self.workspace} has no {name}{whose} in its log.")
            answer.outcome, answer.reason = "none", "unknown_id"
            answer.summary = f"Not notified: unknown_id. {answer.cause.text}"
        return answer

    def _forget(self) -> None:
        self._was_asked_of_erased |= bool(self.drafts) and not self._is_timeline
        self._erased_at, self.knows_person, self._is_cut = self._state.now, False, False
        self.provenance.forget()
        self._plain.skips.clear()
        self._drafts_by_id.clear()
        for held in (self.drafts, self.holding_runs, self._origins, self._notices):
            held.clear()

    def _unknown(self, stories: list[Story]) -> NoOutcome | None:
        if any(story.reason in ("dead_letter", "unknown_type") for story in stories):
            return None
        if not self.knows_workspace:
            fact = f"The log has no workspace {quoted(self.workspace)}."
            return NoOutcome("unknown_workspace", Cause(fact))
        if self.knows_person and (stories or not self._was_asked_of_erased):
            return None
        who, when = quoted(self.question.user_id), " at that time" * self.knows_person
        fact = f"The workspace {self.workspace} knows no person {who}{when}: "
        return NoOutcome(
            "unknown_person", Cause(fact + "no event names them, or they were erased.")
        )

    def _context(self, outcome: Outcome, draft: Draft | None = None) -> Context:
        event, notice = self._origins.get(outcome.event_id, (None, None))
        if draft is not None and draft.event is not None and event is None:
            event, notice = draft.event, draft.notice
        assert outcome.kind is not None
        if notice is None or notice.thread_id != outcome.thread_id or is_silent(outcome):
            origin = Origin("", 0, event.time if event else 0)
            notice = Notice(outcome.kind, origin, thread_id=outcome.thread_id)
        if outcome.thread_id is not None:
            # The push may show another message by now, and its thread may have moved.
            shown = self._notices.get((outcome.thread_id, outcome.message_id), notice)
            named = getattr(event and event.data, "channel_id", None)
            channel_id = self._state.channel_of(outcome.thread_id) or notice.channel_id or named
            notice = replace(notice, channel_id=channel_id, seq=shown.seq, author=shown.author)
        notice = replace(notice, kind=outcome.kind, message_id=outcome.message_id)
        return Context(self._state, self.provenance, notice, event, outcome)

    def _lost(self, draft: Draft) -> Cause | None:
        """Why the person lost access, if they did. That drops a window without an outcome."""
        if (access := draft.access) and (access.lost_by or access.until <= self._state.now):
            return ended_access(self.question.user_id, draft.channel_id, access, draft.at)
        return draft.moved_away

    def _follow_move(self, event: Event, data: events.ThreadMoved) -> None:
        for draft in self.drafts:
            is_concerned = draft.access and draft.thread_id == data.thread_id
            if not is_concerned or not draft.notice or self._lost(draft):
                continue
            draft.notice = replace(draft.notice, channel_id=data.channel_id)
            draft.access = self.provenance.access.get(data.channel_id)
            if not self._state.reads_until(data.channel_id):
                who = self.question.user_id
                fact = f"Its thread moved to {data.channel_id}, which {who} cannot read"
                draft.access, draft.moved_away = None, by(fact, event, draft.at)

    def _is_asked_about(self, outcome: Outcome) -> bool:
        if self._is_timeline:
            return self._period.has(instant_of(outcome.time))
        return self.question.subject == "nid" and outcome.nid == self.question.value

    def _open(self, applied: Applied, own: list[Outcome]) -> Draft:
        event, notice = applied.event, applied.notice_for(self.question.user_id)
        draft = Draft(self._state.now, reference(event), title_of(event), event, notice)
        draft.access = self.provenance.access.get(draft.channel_id)
        nid = notification_id(origin_of(event), self.question.user_id, "")
        draft.is_in_feed = self._state.is_in_feed(notice, nid)
        if not any(each.event_id == event.id and not is_silent(each) for each in own):
            context = Context(self._state, self.provenance, notice, event, Outcome("", ""))
            draft.no_outcome = why_no_outcome(context, applied)
            if draft.no_outcome.reason == "held_by_run":
                self.holding_runs.add((thread_of(event), applied.withheld[-1]))
        return self._keep(draft)

    def _open_late(self, outcome: Outcome) -> Draft:
        """Start a draft for an outcome that belongs to no event's story.

        Either its event lies before the timeline, or it is a sync that a timer has started.
        """
        event, _ = self._origins.get(outcome.event_id, (None, None))
        ref = reference(event) if event else EventRef(outcome.event_id or "")
        about = f"{outcome.kind} {outcome.message_id or outcome.target_id or ''}".strip()
        title = "Badge sync" if is_silent(outcome) else title_of(event) if event else about
        return self._keep(Draft(instant_of(outcome.time), ref, title))

    def _keep(self, draft: Draft) -> Draft:
        self.drafts.append(draft)
        self._drafts_by_id.setdefault(draft.ref.id, []).append(draft)
        if len(self.drafts) > (MAX_IN_TIMELINE if self._is_timeline else MAX_STORIES):
            name = self.drafts.popleft().ref.id
            del self._drafts_by_id[name][0]
            if not self._drafts_by_id[name]:
                del self._drafts_by_id[name]
            if self._is_timeline:
                self.cut(self.drafts[0].at)
            else:
                self._is_cut = True
        return draft

    def _leads_to(self, applied: Applied, own: list[Outcome]) -> bool:
        """Whether the event continues a message's story, as an edit or the end of its run can."""
        data, question = applied.event.data, self.question
        if isinstance(data, events.MessageUpdated):
            concerns = question.user_id in (data.mentions or ()) or not all(map(is_silent, own))
            return concerns and (question.subject, question.value) == ("message", data.message_id)
        if not isinstance(data, events.RunStateChanged) or applied.withheld:
            return False
        run = (thread_of(applied.event), data.agent_id)
        if run in self.holding_runs and data.state in ENDED:
            self.holding_runs.remove(run)
            return True
        return run in self.holding_runs and bool(own)

    def _note_late_access(self, event: Event) -> None:
        for draft in self.drafts:
            access = self.provenance.access.get(draft.channel_id)
            is_late = draft.no_outcome is not None and draft.no_outcome.reason == "no_access"
            if is_late and draft.sequel is None and access and access.gained_by is event:
                draft.sequel = by("Access came only afterwards", event, draft.at)


def _names(event: Event, user_id: str, was_erased: bool) -> bool:
    if event.data is None or (was_erased and event.data.takes_away):
        return False
    return user_id in event.data.people(with_mentioned=not was_erased)
