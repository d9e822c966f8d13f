"""Following one person through one workspace's log."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from tocsin.explain import candidacy, causes
from tocsin.explain.book import Entry, Trail, Windows
from tocsin.explain.candidacy import Silence, none, thread_of
from tocsin.explain.causes import Scene
from tocsin.explain.ledger import Ledger, Recent
from tocsin.explain.model import Basis, Cause, EventRef, Explanation, Story
from tocsin.explain.question import SUBJECT_NAMES, Peek, Question, nids_of
from tocsin.explain.stories import Case, tell
from tocsin.explain.words import by, counted, instant_of, reference
from tocsin.processors.recipient import Outputs
from tocsin.schemas import events, facts
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import format_instant

MAX_STORIES = 200


@dataclass(slots=True)
class Applied:
    """An event, and what the router made of it."""

    event: Event
    at: int
    made: list[facts.Fact]
    # What it repeats, if it changed nothing for that reason: the "event", "message" or "run".
    repeats: str | None = None


class Explainer:
    """`look` gives the rules' state as it stands. `since` is where a timeline begins."""

    def __init__(
        self, question: Question, workspace: str, look: Callable[[Ledger], Scene], since: int = 0
    ) -> None:
        self.question = question
        self.workspace = workspace
        self.ledger = Ledger(question.user_id)
        self.cases: deque[Case] = deque()
        self.knows_person = False
        # The IDs of events whose outcomes are recorded: a timeline shows them in any case.
        self.expected: set[str | None] = set()
        self._look = look
        self._since = since
        self._is_timeline = question.subject == "since"
        self._left_out = 0
        self._by_event: dict[str, list[Case]] = {}
        self._windows = {False: Windows(), True: Windows()}
        self._origins: Recent[Event] = Recent()
        self.holding_runs: set[tuple[str | None, str]] = set()

    def saw(self, applied: Applied, outputs: Outputs) -> Case | None:
        """Take in an event with the outputs that it caused. Returns its case, if it is one."""
        event, who = applied.event, self.question.user_id
        scene, own = self._look(self.ledger), self._own(outputs.outcomes)
        change = None
        if applied.repeats is None:
            change = self.ledger.note(event, scene.moment, scene.person)
            self._note_run(applied)
            if change:
                self._note_sequels(event)
        is_addressed = candidacy.is_addressed(event, who)
        self.knows_person |= bool(own or is_addressed or who in scene.moment.tenant.people)
        if own or event.id in self.expected:
            self._origins.put((event.id,), event)

        case = None
        if self._is_timeline:
            matters = own or is_addressed or change or event.id in self.expected
            if matters and applied.at >= self._since:
                case = self._open_for(applied, scene, own)
            if case and change and not is_addressed:
                case.title, case.silence = change.removesuffix("."), none("change", change)
        elif self.question.means(event) or self._ends_hold(applied, own):
            case = self._open_for(applied, scene, own)
            if change and case.silence and case.silence.reason == "no_notification":
                case.silence = none("no_notification", f"{case.silence.cause.text} {change}")
        self.replayed(outputs, event)
        return case

    def refused(self, seen: Peek, fault: InvalidEvent, at: int, place: str) -> Case:
        """Take in an invalid event that is the one asked about."""
        ref = EventRef(str(seen.id)[:256], seen.type_name[:256] or None)
        case = Case(at, ref, ref.type or "An event", silence=dead_letter(ref, fault, place))
        self._keep(case)
        return case

    def replayed(self, outputs: Outputs, cause: Event | None = None) -> None:
        """Take in what the rules have just put out here."""
        own = self._own(outputs.outcomes)
        for outcome in own:
            origin = self._origins.get((outcome.event_id,))
            if origin is not None and outcome.outcome in ("sent", "retrying", "failed"):
                self.ledger.recent.put(causes.slot_key(self.ledger, outcome), origin)
        for change in outputs.changes:
            if change.workspace == self.workspace:
                self.ledger.note_change(change, cause)
        for outcome in own:
            self.take(outcome, recorded=False)

    def take(self, outcome: Outcome, *, recorded: bool) -> None:
        """Take in one of the person's outcomes, with the log replayed up to it."""
        scene = self._look(self.ledger)
        if outcome.outcome == "failed" and not (outcome.reason or "").endswith("_error"):
            self.ledger.note_refusal(outcome)
        if channel_id := scene.channel_of(outcome.thread_id):
            self.ledger.channel_ids.put((outcome.thread_id,), channel_id)
        cases = [
            case
            for event_id in self._windows[recorded].events_of(outcome)
            for case in self._by_event.get(event_id, ())
            if self._answers(outcome, case)
        ]
        if not cases and self._is_timeline and instant_of(outcome.time) >= self._since:
            cases = [self._open_late(outcome)]
        if cases:
            cause = causes.cause_of(scene, outcome)
            for case in cases:
                trail: Trail = case.recorded if recorded else case.replayed
                is_first = not trail.entries
                ground = candidacy.ground_of(scene, case.event, outcome) if is_first else None
                trail.add(Entry(outcome, cause, ground))

    def close(self) -> None:
        """After the last event. The end of access drops a window, and leaves no outcome."""
        now, who = self._look(self.ledger).moment.now, self.question.user_id
        for case in self.cases:
            if (access := case.access) and (access.lost_by or access.until <= now):
                case.dropped = causes.ended_access(who, _channel_of(case.event), access, case.at)

    def cut(self, since: int) -> None:
        """Begin the timeline later."""
        self._since = since
        if self.cases and self.cases[0].at < since:
            self._left_out = 0
        self.cases = deque(case for case in self.cases if case.at >= since)

    def explanation(self, basis_of: Callable[[Case], Basis], notes: Iterable[str]) -> Explanation:
        question, notes = self.question, list(notes)
        told = ((case, tell(case, basis_of(case))) for case in self.cases)
        stories = [s for case, s in told if not self._is_timeline or self._belongs(case, s)]
        stories.sort(key=lambda story: instant_of(story.time))
        if self._left_out:
            notes.append(f"Only the newest {MAX_STORIES} events are shown.")
        if not self.knows_person:
            notes.append(f"No event of the workspace {self.workspace} names {question.user_id}.")
        answer = Explanation(
            workspace=self.workspace,
            user_id=question.user_id,
            summary="",
            stories=stories,
            notes=notes,
        )
        if self._is_timeline:
            answer.summary = self._tally(stories)
        elif stories:
            main = max(stories, key=self._weight)
            answer.outcome, answer.reason, answer.cause = main.outcome, main.reason, main.cause
            answer.summary = f"{main.verdict} {main.cause.text}"
        else:
            name = f"{SUBJECT_NAMES[question.subject]} {question.value}"
            whose = f" for {question.user_id}" if question.subject == "nid" else ""
            answer.cause = Cause(f"The workspace {self.workspace} has no {name}{whose} in its log.")
            answer.outcome, answer.reason = "none", "unknown_id"
            answer.summary = f"Not notified: unknown_id. {answer.cause.text}"
        return answer

    def _belongs(self, case: Case, story: Story) -> bool:
        """A partial replay has badge syncs of its own, which say nothing of the real ones."""
        if story.steps or story.deliveries or story.reason == "change":
            return True
        who = self.question.user_id
        return case.event is not None and (
            case.silence is None or candidacy.is_addressed(case.event, who)
        )

    def _tally(self, stories: list[Story]) -> str:
        told = [story for story in stories if story.verdict and story.kind != "sync"]
        sent = sum(story.outcome == "sent" for story in told)
        tally = f"{self.question.user_id} was notified of {sent} of {counted(len(told), 'event')}"
        start = format_instant(self._since)[:19].replace("T", " ")
        return f"{tally} since {start} UTC." if self._since else f"{tally}."

    def _weight(self, story: Story) -> tuple[bool, ...]:
        """The end of a run answers for a held message only if it points at that message."""
        question = self.question
        return (
            question.subject != "message" or story.message_id == question.value,
            story.reason not in ("duplicate", "dead_letter", "not_addressed"),
            story.outcome == "sent",
            bool(story.steps or story.deliveries),
        )

    def _own(self, outcomes: list[Outcome]) -> list[Outcome]:
        return own_outcomes(outcomes, self.workspace, self.question.user_id)

    def _answers(self, outcome: Outcome, case: Case) -> bool:
        if case.silence is not None and case.silence.reason in ("duplicate", "dead_letter"):
            return False
        if self.question.subject == "nid":
            return outcome.nid in (self.question.value, None)
        if outcome.kind == "sync" and self.question.subject in ("message", "todo"):
            return False
        if case.event is None or outcome.event_id != case.ref.id:
            return True
        # Two sources may use one ID.
        if outcome.nid is None:
            return outcome.thread_id == thread_of(case.event)
        return outcome.nid in case.nids

    def _open_for(self, applied: Applied, scene: Scene, own: list[Outcome]) -> Case:
        event = applied.event
        nids = nids_of(event, self.question.user_id)
        case = Case(applied.at, reference(event), candidacy.title_of(event), event, nids)
        case.access = self.ledger.access.get(_channel_of(event))
        if applied.repeats is not None:
            case.silence = _repetition(applied)
        elif not any(each.event_id == event.id and each.kind != "sync" for each in own):
            case.silence = candidacy.silence_of(scene, event, applied.made)
            if case.silence.reason == "held_by_run":
                assert isinstance(event.data, events.MessageCreated)
                self.holding_runs.add((thread_of(event), event.data.author_id))
        self._keep(case)
        return case

    def _open_late(self, outcome: Outcome) -> Case:
        """For an outcome in the timeline whose event lies before it."""
        origin = self._origins.get((outcome.event_id,))
        ref = reference(origin) if origin else EventRef(outcome.event_id or "")
        about = outcome.message_id or outcome.target_id or ""
        title = candidacy.title_of(origin) if origin else f"{outcome.kind} {about}".strip()
        if outcome.kind == "sync":
            title = "Badge sync"
        case = Case(instant_of(outcome.time), ref, title)
        self._keep(case)
        return case

    def _keep(self, case: Case) -> None:
        self.cases.append(case)
        self._by_event.setdefault(case.ref.id, []).append(case)
        if len(self.cases) > MAX_STORIES:
            self._left_out += 1
            name = self.cases.popleft().ref.id
            del self._by_event[name][0]
            if not self._by_event[name]:
                del self._by_event[name]

    def _ends_hold(self, applied: Applied, own: list[Outcome]) -> bool:
        data = applied.event.data
        if not isinstance(data, events.RunStateChanged) or applied.repeats:
            return False
        run = (thread_of(applied.event), data.agent_id)
        if run not in self.holding_runs:
            return False
        if data.state in ("completed", "failed", "cancelled"):
            self.holding_runs.remove(run)
            return True
        return bool(own)

    def _note_run(self, applied: Applied) -> None:
        event, recent = applied.event, self.ledger.recent
        if isinstance(event.data, events.RunStateChanged):
            recent.put(("run", event.data.run_id), event)
            closed = candidacy.first_of(facts.QuestionClosed, applied.made)
            if closed is not None:
                recent.put(("answered", closed.run_id), event)

    def _note_sequels(self, event: Event) -> None:
        for case in self.cases:
            if case.sequel is None and case.silence and case.silence.reason == "no_access":
                access = self.ledger.access.get(_channel_of(case.event))
                if access is not None and access.gained_by is event:
                    case.sequel = by("Access came only afterwards", event, case.at)


def _channel_of(event: Event | None) -> str:
    return getattr(event.data, "channel_id", "") if event else ""


def own_outcomes(outcomes: Iterable[Outcome], workspace: str, user_id: str) -> list[Outcome]:
    return [
        each if each.user_ids is None else replace(each, user_id=user_id, user_ids=None)
        for each in outcomes
        if (each.user_id == user_id or user_id in (each.user_ids or ()))
        and each.workspace == workspace
    ]


def dead_letter(event: EventRef, fault: InvalidEvent, place: str) -> Silence:
    return none("dead_letter", Cause(f"The event at {place} is invalid. {fault}.", event))


def _repetition(applied: Applied) -> Silence:
    event, data = applied.event, applied.event.data
    if isinstance(data, events.MessageCreated) and applied.repeats == "message":
        return none("duplicate", f"{thread_of(event)} already had a message {data.message_id}.")
    if isinstance(data, events.RunStateChanged) and applied.repeats == "run":
        return none("duplicate", f"The run {data.run_id} was already {data.state}, or had ended.")
    return none("duplicate", f"An earlier event had the same source and the same ID, {event.id}.")
