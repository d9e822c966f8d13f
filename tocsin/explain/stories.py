"""From an event's outcomes, and the receipts of the person's devices, to its story."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import FIFOCache

from tocsin.explain.candidates import NoOutcome
from tocsin.explain.model import Basis, Cause, Delivery, EventRef, Step, Story
from tocsin.explain.outcomes import is_silent
from tocsin.explain.provenance import Access
from tocsin.explain.words import (
    clock,
    counted,
    instant_of,
    joined,
    listed,
    provider_name,
    reference,
    thread_of,
)
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import NotificationAcknowledged, NotificationAnswered
from tocsin.schemas.facts import Notice
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import LIVE

# Of a notification's deliveries, the one whose outcome comes first here gives the verdict.
_PRECEDENCE = ("sent", "retrying", "deferred", "failed", "skipped", "collected")
_ATTEMPTS = ("sent", "retrying", "failed")
# The reasons that end a delivery before its wait is over.
_EARLY = ("superseded", "withdrawn", "no_access")
# These reasons stop an alert, but leave its entry in the feed.
_STILL_LISTED = ("no_registration", "no_provider", "paused", "rate_limited")
_UNRECORDED = (
    "The event is in the log, but has no outcome yet: a worker is behind (see tocsin status), "
    "or a provider has yet to answer."
)


class Explained(NamedTuple):
    outcome: Outcome
    cause: Cause | None
    # Why the person was a candidate. Only an event's first outcome has it.
    ground: Cause | None


@dataclass(slots=True, eq=False)
class Draft:
    """A story that is still being gathered."""

    at: int
    ref: EventRef
    title: str
    # None if the event is invalid, or is known only from an outcome.
    event: Event | None = None
    notice: Notice | None = None
    no_outcome: NoOutcome | None = None
    # The event's outcomes, including those of the flush of a window that collected it.
    replayed: list[Explained] = field(default_factory=list)
    recorded: list[Explained] = field(default_factory=list)
    # The person's access to its channel at the time, and access that came too late.
    access: Access | None = None
    sequel: Cause | None = None
    # Set if the event's thread moved to a channel that the person cannot read.
    moved_away: Cause | None = None
    # For a question: the answer that has won. For an answer: what became of it.
    answer: Step | None = None
    is_in_feed: bool = False

    @property
    def channel_id(self) -> str:
        return (self.notice and self.notice.channel_id) or ""

    @property
    def thread_id(self) -> str | None:
        return (self.notice and self.notice.thread_id) or thread_of(self.event)

    @property
    def collapse_key(self) -> str | None:
        return self.notice.collapse_key if self.notice else None

    def steps(self, recorded: bool) -> list[Explained]:
        return self.recorded if recorded else self.replayed

    def is_shown_by(self, outcome: Outcome, earlier: Iterable[Outcome]) -> bool:
        """Whether a push shows this draft's message in place of its own.

        When a push's message is deleted, the push takes the message of one that it had superseded.
        """
        own = (self.thread_id, (self.notice and self.notice.message_id) or "")
        return (outcome.thread_id, outcome.message_id) == own and any(
            (each.reason, each.device_id) == ("superseded", outcome.device_id) for each in earlier
        )

    def refuse(self, fault: InvalidEvent, location: str) -> None:
        cause = Cause(f"The event at {location} is invalid. {fault}.", self.ref)
        self.no_outcome, self.replayed = NoOutcome("dead_letter", cause), []


def tell(draft: Draft, basis: Basis, lost_access: Cause | None) -> Story:
    entries = draft.steps(basis == "recorded")
    data = draft.event.data if draft.event else None
    story = Story(
        time=format_instant(draft.at),
        title=draft.title,
        outcome="pending",
        verdict="Not notified yet: pending.",
        cause=Cause(_UNRECORDED),
        basis=basis,
        event=draft.ref,
        steps=[],
        deliveries=[],
        thread_id=draft.thread_id,
        message_id=getattr(data or draft.notice, "message_id", None),
        target_id=getattr(data, "todo_id", None),
        channel_id=getattr(data or draft.notice, "channel_id", None),
        category=getattr(data, "category", None),
    )
    if entries:
        _tell_outcomes(story, draft.at, entries, lost_access)
        if draft.is_in_feed and (story.outcome == "failed" or story.reason in _STILL_LISTED):
            story.cause = joined(story.cause, Cause("It went to their feed all the same."))
    elif (found := draft.no_outcome) is not None:
        story.outcome, story.reason = found.outcome, found.reason
        story.verdict = "" if found.reason == "change" else f"Not notified: {found.reason}."
        story.cause = joined(found.cause, draft.sequel) if draft.sequel else found.cause
        if found.outcome == "skipped" and draft.notice is not None:
            story.category = story.category or draft.notice.kind
    if (answer := draft.answer) is not None and answer.cause is not None:
        if isinstance(data, NotificationAnswered):
            story.verdict, story.cause = f"Answered: {answer.reason}.", answer.cause
            story.reason = answer.reason if story.outcome == "none" else story.reason
        else:
            story.steps.append(answer)
            story.cause = joined(story.cause, answer.cause)
    return story


def _tell_outcomes(
    story: Story, at: int, entries: list[Explained], lost_access: Cause | None
) -> None:
    routes: dict[tuple[str | None, ...], list[Explained]] = {}
    for entry in entries:
        outcome = entry.outcome
        if outcome.route is None:
            story.steps.append(_step(entry, story.basis))
        else:
            routes.setdefault((outcome.nid, outcome.route, outcome.device_id), []).append(entry)
    story.deliveries = [_delivery(each, story.basis) for each in routes.values()]

    ends = [each[-1] for each in routes.values()] + [
        # A planned request's wait is over once anything follows it.
        e
        for e in entries
        if not e.outcome.route and (not e.outcome.until or e is entries[-1])
    ]
    # A rate limit's summary, and a badge sync, are not the notification that was asked about.
    first = min(entries, key=lambda entry: is_silent(entry.outcome))
    ends = [e for e in ends if e.outcome.kind == first.outcome.kind and not _has_moved(e, ends)]
    decisive = min(ends, key=lambda end: _PRECEDENCE.index(end.outcome.outcome or "skipped"))
    outcome = decisive.outcome
    story.outcome, story.reason = outcome.outcome or "", outcome.reason
    story.kind, story.nid, story.thread_id = outcome.kind, outcome.nid, outcome.thread_id
    story.message_id = story.message_id or outcome.message_id
    story.target_id, story.category = outcome.target_id, outcome.category or outcome.kind
    was_collected = entries[0].outcome.outcome == "collected"

    if outcome.outcome == "sent":
        story.verdict = "Badge updated." if is_silent(outcome) else f"Notified: {outcome.kind}."
        how = "Collected, then sent" if was_collected else "Sent"
        quietly = " quietly" if outcome.quiet else ""
        shadow = " In shadow mode nothing leaves Tocsin." if outcome.shadow else ""
        sent = Cause(f"{how}{quietly} {_arrivals(ends, at)}.{shadow}")
        if not was_collected and outcome.message_id not in (story.message_id, None):
            other = f"Its message was gone by then, so it showed {outcome.message_id} instead."
            sent = joined(sent, Cause(other))
        story.cause = joined(*filter(None, [entries[0].ground, sent]))
    elif outcome.outcome == "collected" and lost_access is not None:
        story.outcome, story.reason = "skipped", "no_access"
        story.verdict = "Not notified: no_access."
        story.cause = joined(Cause("It was collected, and its window was dropped."), lost_access)
    else:
        lead = "Badge not updated" if is_silent(outcome) else "Not notified"
        story.verdict = (
            f"{lead}: {outcome.reason}." if outcome.reason else f"{lead} yet: {outcome.outcome}."
        )
        told = Cause(_text(outcome, story.basis))
        parts = [decisive.cause] if outcome.reason else [told, decisive.cause]
        story.cause = joined(*filter(None, parts)) if any(parts) else told


def _has_moved(end: Explained, ends: list[Explained]) -> bool:
    """Whether a waiting delivery followed its token to another device, and continued there."""
    waits = end.outcome
    others = (e.outcome for e in ends if e.outcome.route == waits.route and e is not end)
    return waits.until is not None and any(
        instant_of(other.time) >= instant_of(waits.time if other.reason in _EARLY else waits.until)
        for other in others
    )


def _arrivals(ends: list[Explained], now: int) -> str:
    sent = (end.outcome for end in ends if end.outcome.outcome == "sent")
    by_time: dict[str, list[str]] = {}
    for outcome in sorted(sent, key=lambda each: instant_of(each.time)):
        by_time.setdefault(clock(instant_of(outcome.time), now), []).append(_device(outcome))
    return ", and ".join(f"to {listed(names)} at {when}" for when, names in by_time.items())


def _device(outcome: Outcome) -> str:
    return "live connections" if outcome.route == LIVE else outcome.device_id or ""


def _delivery(entries: list[Explained], basis: Basis) -> Delivery:
    last = entries[-1].outcome
    # A retry that would come too late ends the delivery, with the provider's answer as its detail.
    ran_out = last.reason == "expired" and last.detail not in (None, "quiet_hours", "expires_at")
    return Delivery(
        route=last.route or "",
        device_id=last.device_id,
        nid=last.nid,
        kind=last.kind,
        outcome=last.outcome or "",
        reason=last.reason,
        attempts=sum(entry.outcome.outcome in _ATTEMPTS for entry in entries) + ran_out,
        steps=[_step(entry, basis) for entry in entries],
    )


def _step(entry: Explained, basis: Basis) -> Step:
    outcome, cause = entry.outcome, entry.cause
    text = _text(outcome, basis)
    if cause is not None:
        text = f"{text} {cause.text}"
    return Step(
        time=outcome.time,
        outcome=outcome.outcome or "",
        text=text,
        reason=outcome.reason,
        cause=cause,
        until=outcome.until,
        detail=outcome.detail,
    )


def _text(outcome: Outcome, basis: Basis) -> str:
    name = provider_name(outcome.route)
    until = clock(instant_of(outcome.until), instant_of(outcome.time)) if outcome.until else ""
    match outcome.outcome:
        case "collected":
            subject = outcome.thread_id or f"A request with the key {outcome.collapse_key}"
            return f"{subject} had just notified, so this waits for the window's end."
        case "deferred":
            return f"Waits until {until}."
        case "retrying":
            why = f": {outcome.detail}" if outcome.detail else ""
            return f"{name} did not accept it{why}. Next attempt at {until}."
        case "sent":
            return _sent(outcome, basis)
    return f"{outcome.reason}."


def _sent(outcome: Outcome, basis: Basis) -> str:
    if outcome.shadow:
        parts = ["Counted as sent, in shadow mode"]
    elif outcome.route == LIVE:
        parts = ["Shown live"]
    else:
        verb = "Due to go through" if basis == "replayed" else "Accepted by"
        parts = [f"{verb} {provider_name(outcome.route)}"]
    if outcome.actor_count and outcome.actor_count > 1:
        parts.append(f"for {outcome.actor_count:,} actors")
    if outcome.count and outcome.count > 1:
        parts.append(f"for {counted(outcome.count, 'unread message')}")
    # A replay leaves out the person's other threads, so its badge would be wrong.
    if basis != "replayed":
        parts.append(f"badge {outcome.badge}")
        if outcome.total_badge is not None:
            parts.append(f"{outcome.total_badge} in all")
    taken_back = outcome.cleared_messages, outcome.cleared_keys, outcome.cleared_runs
    lists = outcome.cleared, outcome.cleared_todos, outcome.cleared_entries, *taken_back
    every = (name.removeprefix("key:") for names in lists for name in names or ())
    if cleared := dict.fromkeys(every):
        parts.append(f"clears {listed(cleared)}")
    return ", ".join(parts) + (", quiet." if outcome.quiet else ".")


MAX_NOTIFICATIONS = 2000
MAX_RECEIPTS_OF_ONE = 100


class Receipts:
    def __init__(self, user_id: str) -> None:
        self._user_id = user_id
        # The first receipt, by `nid` and then by device and state.
        self._found = FIFOCache[str, dict[tuple[str, str], Event]](MAX_NOTIFICATIONS)

    def note(self, event: Event) -> None:
        data = event.data
        if not isinstance(data, NotificationAcknowledged) or data.user_id != self._user_id:
            return
        if state := data.receipt(event.source):
            own = self._found.setdefault(data.nid, {})
            if len(own) < MAX_RECEIPTS_OF_ONE:
                own.setdefault((data.device_id, state), event)

    def add_to(self, story: Story) -> Story:
        """Add each receipt as a last step of its device's delivery, or else of the live one."""
        for nid in dict.fromkeys(each.nid or "" for each in story.deliveries):
            routes = {d.device_id or d.route: d for d in story.deliveries if d.nid == nid}
            for (device_id, state), event in self._found.get(nid, {}).items():
                if delivery := routes.get(device_id) or routes.get(LIVE):
                    time, text = format_instant(event.time), f"{state.title()} on {device_id}"
                    cause = Cause(f"{text}.", reference(event))
                    delivery.steps.append(
                        Step(time=time, outcome=state, text=cause.text, cause=cause)
                    )
                    if nid == story.nid:
                        when = clock(event.time, instant_of(story.time))
                        story.cause = joined(story.cause, Cause(f"{text} at {when}."))
        return story
