"""From an event's outcomes to its story."""

from dataclasses import dataclass, field

from tocsin.explain.book import Entry, Trail
from tocsin.explain.candidacy import Silence, thread_of
from tocsin.explain.ledger import Access
from tocsin.explain.model import Basis, Cause, Delivery, EventRef, Step, Story
from tocsin.explain.words import (
    clock,
    counted,
    instant_of,
    joined,
    listed,
    provider_name,
)
from tocsin.schemas.envelope import Event
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import LIVE

# Of a notification's deliveries, the one that tells its fate.
_PRECEDENCE = ("sent", "retrying", "deferred", "failed", "skipped", "collected")
_ATTEMPTS = ("sent", "retrying", "failed")
_UNRECORDED = (
    "The event is in the log, but has no outcome yet: a worker is behind (see tocsin status), "
    "or a provider has yet to answer."
)


@dataclass(slots=True)
class Case:
    """An event that is being explained."""

    at: int
    ref: EventRef
    title: str
    # None if it is invalid, or known from an outcome only.
    event: Event | None = None
    nids: set[str] = field(default_factory=set)
    silence: Silence | None = None
    replayed: Trail = field(default_factory=Trail)
    recorded: Trail = field(default_factory=Trail)
    # The person's access to its channel at the time. Losing it later shows here too.
    access: Access | None = None
    # What happened afterwards: access came too late, or went while a window was open.
    sequel: Cause | None = None
    dropped: Cause | None = None


def tell(case: Case, basis: Basis) -> Story:
    entries = (case.recorded if basis == "recorded" else case.replayed).entries
    data = case.event.data if case.event else None
    story = Story(
        time=format_instant(case.at),
        title=case.title,
        outcome="pending",
        verdict="Not notified yet: pending.",
        cause=Cause(_UNRECORDED),
        basis=basis,
        event=case.ref,
        steps=[],
        deliveries=[],
        thread_id=thread_of(case.event) if case.event else None,
        message_id=getattr(data, "message_id", None),
        target_id=getattr(data, "todo_id", None),
    )
    if entries:
        _tell_outcomes(story, case, entries)
    elif (silence := case.silence) is not None:
        story.outcome, story.reason = silence.outcome, silence.reason
        story.verdict = "" if silence.reason == "change" else f"Not notified: {silence.reason}."
        story.cause = joined(silence.cause, case.sequel) if case.sequel else silence.cause
    return story


def _tell_outcomes(story: Story, case: Case, entries: list[Entry]) -> None:
    routes: dict[tuple[str | None, ...], list[Entry]] = {}
    for entry in entries:
        outcome = entry.outcome
        if outcome.route is None:
            story.steps.append(_step(entry, story.basis))
        else:
            routes.setdefault((outcome.nid, outcome.route, outcome.device_id), []).append(entry)
    story.deliveries = [_delivery(each, story.basis) for each in routes.values()]

    ends = [each[-1] for each in routes.values()] + [e for e in entries if not e.outcome.route]
    # A rate limit's summary, and a badge sync, are not the notification that was asked about.
    ends = [end for end in ends if end.outcome.kind not in ("summary", "sync")] or ends
    decisive = min(ends, key=lambda end: _PRECEDENCE.index(end.outcome.outcome or "skipped"))
    outcome = decisive.outcome
    story.outcome, story.reason = outcome.outcome or "", outcome.reason
    story.kind, story.nid, story.thread_id = outcome.kind, outcome.nid, outcome.thread_id
    story.message_id = story.message_id or outcome.message_id
    story.target_id = outcome.target_id
    was_collected = entries[0].outcome.outcome == "collected"

    if outcome.outcome == "sent":
        story.verdict = "Badge updated." if outcome.kind == "sync" else f"Notified: {outcome.kind}."
        how = "Collected, then sent" if was_collected else "Sent"
        quietly = " quietly" if outcome.quiet else ""
        shadow = " In shadow mode nothing leaves Tocsin." if outcome.shadow else ""
        sent = Cause(f"{how}{quietly} {_arrivals(ends, case.at)}.{shadow}")
        story.cause = joined(*filter(None, [entries[0].ground, sent]))
    elif outcome.outcome == "collected" and case.dropped is not None:
        story.outcome, story.reason = "skipped", "no_access"
        story.verdict = "Not notified: no_access."
        story.cause = joined(Cause("It was collected, and its window was dropped."), case.dropped)
    else:
        lead = "Badge not updated" if outcome.kind == "sync" else "Not notified"
        story.verdict = (
            f"{lead}: {outcome.reason}." if outcome.reason else f"{lead} yet: {outcome.outcome}."
        )
        told = Cause(_text(outcome, story.basis))
        parts = [decisive.cause] if outcome.reason else [told, decisive.cause]
        story.cause = joined(*filter(None, parts)) if any(parts) else told


def _arrivals(ends: list[Entry], now: int) -> str:
    sent = (end.outcome for end in ends if end.outcome.outcome == "sent")
    by_time: dict[str, list[str]] = {}
    for outcome in sorted(sent, key=lambda each: instant_of(each.time)):
        by_time.setdefault(clock(instant_of(outcome.time), now), []).append(_device(outcome))
    return ", and ".join(f"to {listed(names)} at {when}" for when, names in by_time.items())


def _device(outcome: Outcome) -> str:
    return "live connections" if outcome.route == LIVE else outcome.device_id or ""


def _delivery(entries: list[Entry], basis: Basis) -> Delivery:
    last = entries[-1].outcome
    # A retry that would come too late ends the delivery, with the provider's answer as its detail.
    ran_out = last.reason == "expired" and last.detail not in (None, "quiet_hours")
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


def _step(entry: Entry, basis: Basis) -> Step:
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
            return f"{outcome.thread_id} had just notified, so this waits for the window's end."
        case "deferred":
            return f"Waits until {until}."
        case "retrying":
            answer = f"answered {outcome.detail}" if outcome.detail else "did not accept it"
            return f"{name} {answer}. Next attempt at {until}."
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
    if outcome.kind == "summary":
        parts.append("as the rate limit's summary")
    if outcome.count and outcome.count > 1:
        parts.append(f"for {counted(outcome.count, 'unread message')}")
    # A replay leaves out the person's other threads, so its badge would be wrong.
    if basis != "replayed":
        parts.append(f"badge {outcome.badge}")
    if cleared := [*(outcome.cleared or ()), *(outcome.cleared_todos or ())]:
        parts.append(f"clears {listed(cleared)}")
    return ", ".join(parts) + (", quiet." if outcome.quiet else ".")
