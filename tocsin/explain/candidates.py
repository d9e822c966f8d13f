"""What an event has to do with the person, and why it left them no outcome."""

from typing import NamedTuple

from msgspec.structs import replace

from tocsin.explain.model import Cause
from tocsin.explain.sentences import Context, word
from tocsin.explain.words import by, joined, listed
from tocsin.processors.recipient import gates
from tocsin.processors.recipient.access import news_since
from tocsin.processors.recipient.levels import level_in
from tocsin.schemas import events, facts
from tocsin.schemas.envelope import Event
from tocsin.schemas.identity import author_hash
from tocsin.schemas.kinds import KINDS

# The kinds of notification for which the router's fact has no `Notice`.
PLAIN = next(kind for kind, traits in KINDS.items() if traits.level == "all")
_TODO = next(kind for kind, traits in KINDS.items() if traits.todo)
_OF_EDITS = (
    "An edit notifies only those whom it newly mentions, if they could read the message when it "
    "was written, and it is neither silent nor in a DM."
)
_WITHHELD = {
    "unknown_type": "unknown_type",
    "repeated_event": "duplicate",
    "repeated_message": "duplicate",
    "repeated_run": "duplicate",
    "message": "deleted",
    "silent": "silent",
    "uncounted": "silent",
    "active_run": "held_by_run",
}


class Applied(NamedTuple):
    """An event, the facts that the router made of it, and its reason if it withheld the event."""

    event: Event
    made: list[facts.Fact]
    withheld: tuple[str, ...]

    @property
    def reason(self) -> str | None:
        return _WITHHELD.get(self.withheld[0], "no_notification") if self.withheld else None

    def notice_for(self, user_id: str) -> facts.Notice:
        """The notice that the gates checked for this person, or would have checked."""
        origin = facts.Origin(self.event.id, 0, self.event.time)
        for fact in self.made:
            match fact:
                case facts.Announced() if user_id in fact.user_ids or fact.audience:
                    return fact.notice
                case facts.RunEnded():
                    return fact.notice
                case facts.Posted() | facts.Edited():
                    author = getattr(fact, "author", 0)
                    if isinstance(fact, facts.Posted):
                        author = author_hash(self.event.workspace, fact.author_id)
                    message = fact.channel_id, fact.thread_id, fact.message_id, fact.seq
                    return facts.Notice(PLAIN, origin, *message, author=author)
                case facts.TodoOpened():
                    notice = facts.Notice(_TODO, origin, fact.channel_id, target_id=fact.todo_id)
                    return replace(notice, category=fact.category)
        return facts.Notice(PLAIN, origin, getattr(self.event.data, "channel_id", None))


class NoOutcome(NamedTuple):
    """Why an event left no outcome: `skipped` by a gate, or `none` for a non-candidate."""

    reason: str
    cause: Cause
    outcome: str = "none"


def addressees(event: Event) -> tuple[str, ...] | None:
    """The people whom the event notifies by name, or None if its type names none."""
    if (data := event.data) is None or data.notifies is None:
        return None
    named = getattr(data, data.notifies) or ()
    author_id = getattr(data, "author_id", None)
    return (named,) if isinstance(named, str) else tuple(u for u in named if u != author_id)


def why_no_outcome(c: Context, applied: Applied) -> NoOutcome:
    event, who, data = applied.event, c.who, applied.event.data
    withheld = applied.reason and NoOutcome(applied.reason, word(c, applied.withheld))
    if withheld and withheld.reason in ("unknown_type", "duplicate"):
        return withheld
    if isinstance(data, events.MessageCreated) and data.author_id == who:
        return NoOutcome("author", Cause(f"{who} wrote it."))
    if event.backfill:
        return NoOutcome("backfill", Cause("The event is a backfill, which notifies nobody."))
    if withheld and withheld.reason == "silent":
        return withheld
    if isinstance(data, events.MessageCreated | events.MessageUpdated | events.RunStateChanged):
        if refusal := c.state.refusal(c.notice, [gates.access]):
            return NoOutcome("no_access", word(c, refusal.evidence), "skipped")
        if withheld and withheld.reason == "deleted":
            return withheld._replace(outcome="skipped")
        return withheld or _of_a_reader(c, applied)
    if isinstance(data, events.TodoCreated) and data.user_id == who:
        fact = f"The to-do {data.todo_id} was already open"
        return NoOutcome("duplicate", c.by(fact, "todo", data.todo_id))
    if isinstance(data, events.NotificationRequested):
        return _not_requested(c, data)
    if addressees(event) is not None:
        other = getattr(data, "user_id", "those in its user_ids")
        return NoOutcome("not_addressed", Cause(f"It is for {other}, not for {who}."))
    fact = f"An event of type {event.type} starts no notification."
    return NoOutcome("no_notification", Cause(fact))


def _not_requested(c: Context, data: events.NotificationRequested) -> NoOutcome:
    who, channel_id = c.who, data.channel_id or ""
    if who == data.actor_id:
        return NoOutcome("author", Cause(f"{who} is its actor."))
    if who in data.except_ids:
        return NoOutcome("not_addressed", Cause(f"{who} is in its except_ids."))
    if data.audience in ("readers", "followers"):
        if not c.state.reads_until(channel_id):
            return NoOutcome("no_access", word(c, ("membership", channel_id)), "skipped")
        level, rung = level_in(c.state.moment, who, channel_id, data.thread_id or channel_id)
        fact = Cause(f"It is for the followers of {data.thread_id or channel_id}.")
        return NoOutcome("not_addressed", joined(fact, word(c, ("level", rung, level))))
    if data.audience is not None:
        return NoOutcome("not_addressed", Cause(f"No event had named {who} yet."))
    groups = f" and the members of {listed(data.group_ids)}" if data.group_ids else ""
    fact = Cause(f"It is for those in its user_ids{groups}, not for {who}.")
    return NoOutcome("not_addressed", fact)


def _of_a_reader(c: Context, applied: Applied) -> NoOutcome:
    who, channel_id, data = c.who, c.notice.channel_id or "", applied.event.data
    if isinstance(data, events.MessageUpdated):
        if who in (data.mentions or ()) and (muted := c.state.muted_author(c.notice)):
            return NoOutcome("preference", word(c, ("level", muted, "mute")), "skipped")
        return NoOutcome("no_notification", Cause(_OF_EDITS))
    if isinstance(data, events.RunStateChanged):
        ended = next((fact for fact in applied.made if isinstance(fact, facts.RunEnded)), None)
        if ended is None and data.state == "waiting_input":
            fact = f"Only whoever started the run {data.run_id} is asked for input."
            return NoOutcome("not_addressed", Cause(fact))
        if ended is None:
            fact = f"The run {data.run_id} is {data.state}, with no message to tell its readers of."
            return NoOutcome("no_notification", Cause(fact))
        if who in ended.except_ids:
            return NoOutcome("author", Cause(f"{who} is the agent of the run {data.run_id}."))
        if news_since(c.state.tenant, who, channel_id, c.notice.thread_id or "") > ended.epoch:
            fact = f"{who} gained access to {channel_id} only after the run's last message"
            cause = by(fact, c.provenance.access[channel_id].gained_by, c.state.now)
            return NoOutcome("no_access", cause, "skipped")
    if (refusal := c.state.refusal(c.notice, gates.DECISION)) and refusal.reason:
        return NoOutcome(refusal.reason, word(c, refusal.evidence or (refusal.reason,)), "skipped")
    return NoOutcome("no_notification", Cause(f"The rules made {who} no candidate."))
