"""The sentence for each piece of evidence. It also names the event that set the fact.

A gate's evidence is a fact's name and its arguments. `SENTENCES` has a row for each name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from tocsin.explain.model import Cause, EventRef
from tocsin.explain.provenance import Access, Provenance
from tocsin.explain.state import PersonState
from tocsin.explain.words import (
    by,
    clock,
    instant_of,
    joined,
    listed,
    provider_name,
    span,
    thread_of,
    told_zone,
)
from tocsin.processors.recipient import gates
from tocsin.processors.recipient.lookups import connections
from tocsin.processors.recipient.routes import at_desk
from tocsin.schemas import events
from tocsin.schemas.envelope import Event
from tocsin.schemas.facts import Notice
from tocsin.schemas.public import Outcome
from tocsin.schemas.vocabulary import EMAIL, ROUTES, UNSUBSCRIBED
from tocsin.tables.people import MAX_DELIVERIES, MAX_PLANNED

_MOST_TOKENS_TOLD = 3
_TOKEN_FAULTS = {
    "bounced": "a mail to it came back",
    "token_invalid": "the token is no longer valid",
    "topic_mismatch": "the token belongs to another app",
    "sender_mismatch": "the token belongs to another sender",
    "repeated_failures": "too many attempts in a row failed",
}


@dataclass(slots=True)
class Context:
    """What a sentence is about: a notification, and its outcome if it has one."""

    state: PersonState
    provenance: Provenance
    notice: Notice
    event: Event | None
    outcome: Outcome

    @property
    def who(self) -> str:
        return self.state.user_id

    def by(self, fact: str, *key: str | None) -> Cause:
        return by(fact, self.provenance.event(*key), self.state.now)


def word(c: Context, evidence: tuple[str, ...]) -> Cause:
    """Put a piece of evidence into words."""
    name, *arguments = evidence
    sentence = SENTENCES.get(name)
    if sentence is None:
        fact = " ".join([name.replace("_", " "), *filter(None, arguments)])
        return c.by(f"For {c.who}, this decided: {fact}", *evidence)
    if isinstance(sentence, str):
        return c.by(sentence.format(*arguments, who=c.who, thread=c.notice.thread_id), *evidence)
    return sentence(c, *arguments)


def failure_of(outcome: Outcome) -> Cause:
    """What the provider held against a delivery that failed."""
    name, answer = provider_name(outcome.route), _aside(outcome.detail)
    if fault := _TOKEN_FAULTS.get(outcome.reason or ""):
        return Cause(f"{name} says that {fault}{answer}.")
    is_config = outcome.reason == "config_error"
    what = "the credentials or the app's settings" if is_config else "the request itself"
    return Cause(f"{name} refused {what}{answer}.")


def ended_access(who: str, channel_id: str, known: Access, now: int) -> Cause:
    if known.lost_by is None:
        ended = f"{who}'s access to {channel_id} expired at {clock(known.until, now)}"
        return by(f"{ended}. That end was set", known.renewed_by, now, comma=False)
    match data := known.lost_by.data:
        case events.ChannelDeleted():
            fact = f"The channel {channel_id} was deleted"
        case events.GroupMembersRemoved():
            fact = f"{who} left the group {data.group_id}, and so lost access to {channel_id}"
        case events.AccessRevoked():
            fact = f"{who}'s access to {channel_id} was revoked"
        case _:
            fact = f"{who} lost access to {channel_id}"
    return by(fact, known.lost_by, now)


def _aside(detail: str | None) -> str:
    return f" ({detail})" if detail else ""


def _rollout(c: Context) -> Cause:
    if (percent := c.provenance.value("rollout")) is not None:
        return c.by(f"{c.who} is outside the rollout of {percent:g}%", "rollout")
    percent = c.state.settings.rollout.percent
    return Cause(f"{c.who} is outside the rollout of {percent:g}% (rollout.percent).")


def _reachable(c: Context) -> Cause:
    if c.provenance.value("active") is False:
        return c.by(f"{c.who} is deactivated", "active")
    return c.by(f"Only humans are notified, and {c.who} is an {c.provenance.value('kind')}", "kind")


def _membership(c: Context, channel_id: str) -> Cause:
    thread_id, cause = c.notice.thread_id, _no_grant(c, channel_id)
    moved = c.provenance.event("moved", thread_id, channel_id)
    if moved is None or getattr(c.event and c.event.data, "channel_id", None) == channel_id:
        return cause
    return joined(by(f"The thread {thread_id} moved to {channel_id}", moved, c.state.now), cause)


def _no_grant(c: Context, channel_id: str) -> Cause:
    if known := c.provenance.access.get(channel_id):
        return ended_access(c.who, channel_id, known, c.state.now)
    channel = c.state.channel(channel_id)
    if channel is not None and channel.kind == "dm":
        return Cause(f"{c.who} is not a participant of the DM {channel_id}.")
    if channel is not None and channel.kind == "private":
        return Cause(f"The channel {channel_id} is private, and {c.who} has no grant on it.")
    space = f", its space {channel.space_id}" if channel and channel.space_id else ""
    return Cause(f"{c.who} has no grant on the channel {channel_id}{space} or the workspace.")


def _level(c: Context, rung: str, level: str) -> Cause:
    if level == "mentions" and (muted := c.state.muted_author(c.notice)):
        rung, level = muted, "mute"
    scope, _, name = rung.partition(":")
    event, channel_id = c.provenance.event("level", rung), c.notice.channel_id
    if isinstance(until := c.provenance.value("timed_mute", rung), int) and c.state.now < until:
        ends = clock(until, c.state.now)
        fact = c.by(f"The {scope} {name} is muted until {ends}", "timed_mute", rung)
    elif event is not None and isinstance(event.data, events.MessageCreated):
        fact = c.by(f"{c.who} follows the thread since writing in it", "level", rung)
    elif name:
        words = "is muted" if level == "mute" else f"is set to {level}"
        fact = c.by(f"The {scope} {name} {words}", "level", rung)
    elif rung == "channel_default":
        fact = c.by(f"The default level of {channel_id} is {level}", rung, channel_id)
    elif rung == "workspace_default":
        fact = c.by(f"The workspace's default level is {level}", "workspace", "default_level")
    elif rung == "person_default":
        fact = c.by(f"{c.who}'s default level is {level}", "default_level")
    else:
        fact = Cause(f"{c.who} is at the default level, {level} (notify.default_level).")
    if level != "mentions" or isinstance(c.event and c.event.data, events.NotificationRequested):
        return fact
    to_all = getattr(c.event and c.event.data, "mention_all", False)
    if to_all and c.provenance.value("ignore_mention_all"):
        return joined(c.by(f"{c.who} ignores mentions of everybody", "ignore_mention_all"), fact)
    return joined(fact, Cause(f"The message does not mention {c.who}."))


def _route(c: Context, source: str, route: str, level: str) -> Cause:
    words = f"the route {route} {'is muted' if level == 'mute' else f'is set to {level}'}"
    if source == "unasked":
        how = "mailed" if route == EMAIL else f"sent by {route}"
        return Cause(
            f"A request is {how} only if it, or the category's preference, has routes.{route}."
        )
    if source == "request":
        return by(f"For this request, {words}", c.event, c.state.now)
    category = c.notice.category or c.notice.kind
    if source == "route_default":
        return Cause(f"By default, {words}.")
    if source == "settings_category":
        return Cause(f"For the category {category}, {words} (categories.{category}.routes).")
    if source == "workspace_routes":
        return c.by(f"For this workspace, {words}", "workspace", "routes")
    if source in ("workspace_category", "lock"):
        which = "locked category" if source == "lock" else "workspace's category"
        return c.by(f"For the {which} {category}, {words}", "workspace", "categories")
    if source == "routes":
        return c.by(f"For {c.who}, {words}", "routes")
    return c.by(f"For the {source.replace(':', ' ', 1)}, {words}", "routes", source)


def _pause(c: Context) -> Cause:
    until = c.provenance.value("paused_until")
    ends = f" until {clock(until, c.state.now)}" if isinstance(until, datetime) else ""
    return c.by(f"{c.who} has paused all notifications{ends}", "paused_until")


def _message(c: Context, message_id: str) -> Cause:
    # A deletion that comes before its message may name only the channel.
    containers = (c.notice.thread_id, thread_of(c.event), c.notice.channel_id)
    found = (c.provenance.event("message", container, message_id) for container in containers)
    return by("The message was deleted", next(filter(None, found), None), c.state.now)


def _burst(c: Context) -> Cause:
    kind, thread_id = c.notice.kind, c.notice.thread_id
    fact = f"It is quiet (notify.quiet_bursts): another {kind} in {thread_id} had just sounded"
    return c.by(fact, "sounded", c.outcome.route, c.outcome.device_id, thread_id)


def _admin_enabled(c: Context) -> Cause:
    if c.provenance.event("admin_enabled") is None:
        return Cause("Admin notifications are off by default (notify.default_admin_enabled).")
    return c.by(f"{c.who} has admin notifications turned off", "admin_enabled")


def _expires_at(c: Context) -> Cause:
    now = c.state.now
    return by(f"It was set to expire at {clock(c.notice.expires_at or 0, now)}", c.event, now)


def _max_age(c: Context) -> Cause:
    most, outcome = gates.max_age_of(c.state.moment, c.notice), c.outcome
    limit = f"{span(most)} (push.{'max_age' if most == c.state.settings.push.max_age else 'ttl'})"
    if outcome.route is None:
        age = span(c.state.now - c.notice.origin.time)
        return Cause(f"The event was {age} old on arrival, and the limit is {limit}.")
    answer = f" The last attempt ended with: {outcome.detail}." if outcome.detail else ""
    return Cause(f"{provider_name(outcome.route)} had not accepted it within {limit}.{answer}")


def _position(c: Context, thread_id: str) -> Cause:
    event = c.provenance.event("position", thread_id)
    wrote = event is not None and isinstance(event.data, events.MessageCreated)
    fact = f"had read it: they wrote in {thread_id}" if wrote else "had already read it"
    return by(f"{c.who} {fact}", event, c.state.now)


def _floor(c: Context, thread_id: str) -> Cause:
    event = c.provenance.event("floor", thread_id)
    floor = getattr(event and event.data, "unread_floor_seq", c.notice.seq)
    fact = f"Nothing up to seq {floor} in {thread_id} is unread for anybody"
    return by(fact, event, c.state.now)


def _registrations(c: Context) -> Cause:
    if c.outcome.route is not None:
        return _registration(c, c.outcome.device_id, c.outcome.route)
    newest = list(reversed(c.provenance.tokens))[:_MOST_TOKENS_TOLD]
    if not newest:
        return Cause(f"{c.who} has registered no device, and none is connected.")
    return joined(*(_registration(c, *key) for key in newest))


def _registration(c: Context, device_id: str | None, provider: str | None) -> Cause:
    token, now = c.provenance.tokens.get((device_id, provider)), c.state.now
    subject = f"The {provider_name(provider)} token of {device_id}"
    if token is None:
        return Cause(f"{subject} could not be used.")
    if token.removed_by is not None:
        match data := token.removed_by.data:
            case events.DeviceRevoked():
                fact = f"The device {device_id} was revoked"
            case events.RegistrationUpserted() if data.user_id != c.who:
                fact = f"{subject} now belongs to {data.user_id}"
            case events.RegistrationUpserted():
                fact = f"{subject} gave way to a newer registration"
            case _:
                fact = f"{subject} was removed (a logout)"
        return by(fact, token.removed_by, now)
    if now >= token.stale_at:
        age = f"{span(c.state.settings.push.stale_after)} (push.stale_after)"
        fact = f"{subject} went stale after {age}. It was last registered"
        return by(fact, token.registered_by, now, comma=False)
    changed = c.provenance.event("device", device_id)
    if changed is not None and not isinstance(changed.data, events.DeviceActivated):
        is_pending = isinstance(changed.data, events.DevicePending)
        words = "awaits approval" if is_pending else "was revoked"
        return by(f"The device {device_id} {words}", changed, now)
    failure = token.failure
    reason, at, event = token.disabled or (failure and failure.reason, None, None)
    if not reason:
        return Cause(f"{subject} could not be used.")
    if reason == UNSUBSCRIBED:
        return by(f"{c.who} unsubscribed the address of {device_id}", event, now)
    when = "" if at is None else f" at {clock(at, now)}"
    why = f"{reason}, {_TOKEN_FAULTS[reason]}" if reason in _TOKEN_FAULTS else reason
    text = f"{subject} was disabled{when}: {why}{_aside(failure.detail if failure else None)}."
    return Cause(text, by("", event, now).event)


def _allowance(c: Context, until: str = "") -> Cause:
    limit, tally = c.state.settings.rate_limit, gates.tally_of(c.state.moment, c.who, c.notice)
    if c.outcome.detail == "planned":
        return Cause(f"{MAX_PLANNED:,} requests were already planned for {c.who}.")
    if c.outcome.route is not None:
        return Cause(f"More than {MAX_DELIVERIES:,} deliveries were waiting for {c.who}.")
    fact = f"{c.who} had reached the limit of {limit.max} in {span(limit.window)}"
    end = instant_of(until) if until else tally.used and tally.end
    lifts = f" It lifts at {clock(end, c.state.now)}." if end else ""
    return Cause(f"{fact} for the category {tally.category} (rate_limit.max).{lifts}")


def _quiet_hours(c: Context) -> Cause:
    if c.outcome.reason is not None:
        return c.by("Quiet hours would hold it for more than 8 days", "quiet_hours")
    event, zone = c.provenance.event("quiet_hours"), c.provenance.value("time_zone") or "UTC"
    rules = [each for each in getattr(event and event.data, "rules", ()) if each.enabled]
    spans = listed(f"{each.start} to {each.end} {each.time_zone or zone}" for each in rules)
    cause = c.by(f"{c.who} has quiet hours{spans and ' from '}{spans}", "quiet_hours")
    if all((each.time_zone or zone) == told_zone() for each in rules):
        return cause
    return joined(cause, Cause(f"The other times are in {told_zone()}."))


def _wait(c: Context, setting: str) -> Cause:
    if setting == "mail_schedule":
        own = c.state.tenant.profiles[c.who].mail_schedule
        whose, key = (f"{c.who}'s", ()) if own else ("this workspace's", ("workspace",))
        return c.by(f"Mail waits for {whose} digest", *key, setting)
    delay = span(attrgetter(setting)(c.state.settings))
    if setting != ROUTES["mobile"].wait:
        what = "Mail" if c.outcome.route == EMAIL else f"The route {c.outcome.route}"
        return Cause(f"{what} waits {delay} ({setting}).")
    desk = at_desk(connections(c.state.moment, c.who))
    who = f"The route {c.outcome.route} waits" if c.outcome.route in ROUTES else "Phones wait"
    return c.by(f"{who} {delay} while {desk or 'a desktop'} is in use", "focus", desk)


def _active_run(c: Context, run_id: str, state: str, agent_id: str) -> Cause:
    rule = Cause("During a run, an agent's messages notify only those whom they mention.")
    return joined(c.by(f"{agent_id}'s run {run_id} was {state}", "active_run", run_id), rule)


def _superseded(c: Context, event_id: str = "") -> Cause:
    outcome = c.outcome
    if outcome.route is None:
        return Cause(f"A newer request with the key {outcome.collapse_key} took its place.")
    fact = f"A newer push to {outcome.device_id} took its place"
    if event_id in ("", outcome.event_id):
        return Cause(f"{fact}.")
    return Cause(f"{fact}, by event {event_id}.", EventRef(event_id))


def _no_provider(c: Context) -> Cause:
    name, device_id = provider_name(c.outcome.route), c.outcome.device_id
    if c.outcome.route == EMAIL:
        return Cause("The worker has no mail server (email.host).")
    return Cause(f"The worker has no {name} credentials for the app of {device_id}.")


# In a plain text, `{0}` is the first argument. `word` adds the event that set the fact.
SENTENCES: dict[str, str | Callable[..., Cause]] = {
    # Evidence from the gates.
    "rollout": _rollout,
    "reachable": _reachable,
    "membership": _membership,
    "registration": _registration,
    "registrations": _registrations,
    "expires_at": _expires_at,
    "max_age": _max_age,
    "message": _message,
    "edit": "An edit took the mention of {who} out of the message",
    "pause": _pause,
    "route": _route,
    "run": "The run {0} no longer waited for input",
    "todo": "The to-do {0} was resolved",
    "level": _level,
    "admin_enabled": _admin_enabled,
    "position": _position,
    "floor": _floor,
    "marked": "{who} had marked it as read in their feed",
    "focus": "{0} had {thread} in focus",
    "allowance": _allowance,
    "quiet_hours": _quiet_hours,
    # Evidence from the router.
    "unknown_type": "Tocsin ignores events of type {0}",
    "repeated_event": "An earlier event had the same source and the same ID, {0}",
    "repeated_message": "{0} already had a message {1}",
    "repeated_run": "The run {0} was already {1}",
    "silent": "The message is silent: it counts as unread, and notifies nobody",
    "uncounted": "A message of kind {0} and origin {1} notifies nobody",
    "not_recent": "The message {0} is deleted, uncounted, or not among its thread's newest",
    "active_run": _active_run,
    "answer": "The answer did not count",
    # Evidence for what no gate decides.
    "wait": _wait,
    "not_before": lambda c: by("It was planned for then", c.event, c.state.now),
    "burst": _burst,
    "withdrawn": lambda c: c.by("It was cancelled", "cancelled", c.notice.collapse_key),
    "answered": "The question of {0} was answered",
    "superseded": _superseded,
    "no_provider": _no_provider,
    "read": "Nothing in {thread} was left for {who} to read",
}
