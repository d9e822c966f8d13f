"""The fact behind an outcome, told from the state and the ledger of that moment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from tocsin.explain.ledger import Access, Key, Ledger, Token
from tocsin.explain.model import Cause
from tocsin.explain.question import time_of_nid
from tocsin.explain.words import by, clock, joined, listed, provider_name, span
from tocsin.processors.recipient import lookups
from tocsin.processors.recipient.levels import level_in
from tocsin.processors.recipient.step import Moment
from tocsin.schemas import events
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import to_instant
from tocsin.schemas.vocabulary import MOBILE_PLATFORMS, DisableReason
from tocsin.tables.directory import Directory
from tocsin.tables.people import MAX_DELIVERIES, Person

_MOST_TOKENS_TOLD = 3
_TOKEN_FAULTS = {
    "token_invalid": "the token is no longer valid",
    "topic_mismatch": "the token belongs to another app",
    "sender_mismatch": "the token belongs to another sender",
    "repeated_failures": "too many attempts in a row failed",
}


@dataclass(slots=True)
class Scene:
    """One person in one workspace, at an instant of the log."""

    moment: Moment
    directory: Directory
    person: Person
    ledger: Ledger

    def by(self, fact: str, *key: str | None) -> Cause:
        event = self.ledger.facts.get(key) or self.ledger.recent.get(key)
        return by(fact, event, self.moment.now)

    def clock(self, instant: int) -> str:
        return clock(instant, self.moment.now)

    def channel_of(self, thread_id: str | None) -> str | None:
        if thread_id is None:
            return None
        thread = self.directory.threads.get(thread_id)
        return thread.channel_id if thread else self.ledger.channel_ids.get((thread_id,), thread_id)


def cause_of(scene: Scene, outcome: Outcome) -> Cause | None:
    if outcome.outcome == "skipped":
        tell = _SKIPS.get(outcome.reason or "")
        return tell(scene, outcome) if tell else None
    if outcome.outcome == "deferred":
        return _quiet_hours(scene) if outcome.detail == "quiet_hours" else _at_desk(scene)
    if outcome.outcome == "failed":
        return _failure(outcome)
    if outcome.outcome == "sent" and outcome.quiet:
        return _quiet_hours(scene)
    return None


def outside_rollout(scene: Scene) -> Cause:
    rollout, who = scene.moment.tenant.rollout, scene.person.id
    if rollout is None:
        percent = scene.moment.settings.rollout.percent
        return Cause(f"{who} is outside the rollout of {percent:g}% (rollout.percent).")
    return scene.by(f"{who} is outside the rollout of {rollout.percent:g}%", "rollout")


def no_access(scene: Scene, channel_id: str | None) -> Cause:
    who, now = scene.person.id, scene.moment.now
    user = scene.directory.users.get(who)
    if user is not None and not user.active:
        return scene.by(f"{who} is deactivated", "active")
    if user is not None and not user.reachable:
        return scene.by(f"Only humans are notified, and {who} is an {user.kind}", "kind")
    if channel_id is None:
        return scene.by(f"{who} was erased", "erased")
    known = scene.ledger.access.get(channel_id)
    if known is None:
        channel = scene.directory.channels.get(channel_id)
        if channel is not None and channel.kind == "dm":
            return Cause(f"{who} is not a participant of the DM {channel_id}.")
        if channel is not None and channel.kind == "private":
            return Cause(f"The channel {channel_id} is private, and {who} has no grant on it.")
        space = f", its space {channel.space_id}" if channel and channel.space_id else ""
        return Cause(f"{who} has no grant on the channel {channel_id}{space} or the workspace.")
    return ended_access(who, channel_id, known, now)


def ended_access(who: str, channel_id: str, known: Access, now: int) -> Cause:
    if known.lost_by is None:
        ended = f"{who}'s access to {channel_id} expired at {clock(known.until, now)}"
        return by(f"{ended}. That end was set", known.renewed_by, now, comma=False)
    match data := known.lost_by.data:
        case events.ChannelDeleted():
            fact = f"The channel {channel_id} was deleted"
        case events.UserErased():
            fact = f"{who} was erased"
        case events.GroupMembersRemoved():
            fact = f"{who} left the group {data.group_id}, and so lost access to {channel_id}"
        case events.AccessRevoked():
            fact = f"{who}'s access to {channel_id} was revoked"
        case _:
            fact = f"{who} lost access to {channel_id}"
    return by(fact, known.lost_by, now)


def rung_fact(scene: Scene, rung: str, channel_id: str | None, level: str) -> Cause:
    """One rung of the level ladder, or a category or switch, and who set it."""
    who, (scope, _, name) = scene.person.id, rung.partition(":")
    if name:
        event = scene.ledger.facts.get(("preference", rung))
        data = event.data if event else None
        if isinstance(data, events.MessageCreated) and level == "all":
            return scene.by(f"{who} follows the thread since writing in it", "preference", rung)
        state = "is muted" if level == "mute" else f"is set to {level}"
        if level == "mute" and (until := getattr(data, "muted_until", None)):
            state += f" until {scene.clock(to_instant(until))}"
        return scene.by(f"The {scope} {name} {state}", "preference", rung)
    match rung:
        case "channel_default":
            return scene.by(f"The default level of {channel_id} is {level}", rung, channel_id)
        case "person_default":
            return scene.by(f"{who}'s default level is {level}", "default_level")
        case "dm_default":
            return Cause("A DM is at level all.")
        case "admin_enabled" if scene.person.profile.admin_enabled is None:
            return Cause("Admin notifications are off by default (notify.default_admin_enabled).")
        case "admin_enabled":
            return scene.by(f"{who} has admin notifications turned off", rung)
    return Cause(f"{who} is at the default level, {level} (notify.default_level).")


def forbidding(scene: Scene, rung: str, thread_id: str | None, kind: str | None) -> Cause:
    channel_id, level = scene.channel_of(thread_id), "mute"
    if kind == "message" and channel_id in scene.moment.tenant.channels:
        assert channel_id is not None
        standing, standing_rung = level_in(scene.moment, scene.person, channel_id, thread_id)
        level = "mute" if (standing, standing_rung) == ("mute", rung) else "mentions"
    fact = rung_fact(scene, rung, channel_id, level)
    if level == "mute":
        return fact
    return joined(fact, Cause(f"The message does not mention {scene.person.id}."))


def slot_key(ledger: Ledger, outcome: Outcome) -> Key:
    """Names the pushes to one device that replace each other."""
    request = ledger.recent.get(("requested", outcome.event_id))
    collapse_key = getattr(request.data, "collapse_key", None) if request else None
    slot = outcome.thread_id or f"{outcome.kind}:{outcome.target_id or collapse_key}"
    return "pushed", outcome.route, outcome.device_id, slot


def _expired(scene: Scene, outcome: Outcome) -> Cause:
    now, limit = scene.moment.now, span(scene.moment.settings.push.max_age)
    if outcome.detail == "quiet_hours":
        return scene.by("Quiet hours would hold it for more than 8 days", "quiet")
    request = scene.ledger.recent.get(("requested", outcome.event_id))
    ends = getattr(request.data, "expires_at", None) if request else None
    if ends is not None and to_instant(ends) <= now:
        return by(f"It was set to expire at {scene.clock(to_instant(ends))}", request, now)
    if outcome.route is not None:
        answer = f" The last answer was {outcome.detail}." if outcome.detail else ""
        name = provider_name(outcome.route)
        return Cause(f"{name} had not accepted it within {limit} (push.max_age).{answer}")
    age = span(now - time_of_nid(outcome.nid)) if outcome.nid else "too"
    return Cause(f"The event was {age} old on arrival, and the limit is {limit} (push.max_age).")


def _read(scene: Scene, outcome: Outcome) -> Cause:
    who, thread_id = scene.person.id, outcome.thread_id or ""
    thread, cursor = scene.moment.tenant.threads.get(thread_id), scene.person.cursors.get(thread_id)
    if thread is not None and thread.floor > (cursor.position if cursor else 0):
        fact = f"Nothing up to seq {thread.floor} in {thread_id} is unread for anybody"
        return scene.by(fact, "floor", thread_id)
    event = scene.ledger.recent.get(("read", thread_id))
    if event is not None and isinstance(event.data, events.MessageCreated):
        return scene.by(f"{who} had read it: they wrote in {thread_id}", "read", thread_id)
    return scene.by(f"{who} had already read it", "read", thread_id)


def _in_focus(scene: Scene, outcome: Outcome) -> Cause:
    device_id, thread_id = outcome.detail, outcome.thread_id
    return scene.by(f"{device_id} had {thread_id} in focus", "focus", device_id, thread_id)


def _no_registration(scene: Scene, outcome: Outcome) -> Cause:
    newest = {
        (token.registration.device_id, token.registration.target.provider): token
        for token in scene.ledger.tokens.values()
    }
    if outcome.route is not None and (own := newest.get((outcome.device_id or "", outcome.route))):
        return _token_fate(scene, own)
    if not newest:
        return Cause(f"{scene.person.id} has registered no device, and none is connected.")
    told = list(newest.values())[::-1][:_MOST_TOKENS_TOLD]
    return joined(*(_token_fate(scene, token) for token in told))


def _token_fate(scene: Scene, token: Token) -> Cause:
    held, now, push = token.registration, scene.moment.now, scene.moment.settings.push
    device, name = held.device_id, provider_name(held.target.provider)
    subject = f"The {name} token of {device}"
    if token.removed_by is not None:
        match data := token.removed_by.data:
            case events.DeviceRevoked():
                fact = f"The device {device} was revoked"
            case events.UserErased():
                fact = f"{scene.person.id} was erased"
            case events.RegistrationUpserted() if data.user_id != scene.person.id:
                fact = f"{subject} now belongs to {data.user_id}"
            case events.RegistrationUpserted():
                fact = f"{subject} gave way to a newer registration"
            case _:
                fact = f"{subject} was removed (a logout)"
        return by(fact, token.removed_by, now)
    if now >= held.registered_at + push.stale_after:
        stale = f"{subject} went stale after {span(push.stale_after)} (push.stale_after)"
        return by(f"{stale}. It was last registered", token.registered_by, now, comma=False)
    states = scene.person.devices.states if scene.person.devices else {}
    if state := states.get(device):
        words = "awaits approval" if state == "pending" else "was revoked"
        return scene.by(f"The device {device} {words}", "device", device)
    refusal = token.refusal
    reason = held.disabled or (refusal.reason if refusal else None)
    if reason is None:
        return Cause(f"{subject} could not be used.")
    when = "" if token.disabled_at is None else f" at {scene.clock(token.disabled_at)}"
    answer = f" ({refusal.detail})" if refusal and refusal.detail else ""
    why = f"{reason}, {_TOKEN_FAULTS[reason]}" if reason in _TOKEN_FAULTS else reason
    event = by("", token.disabled_by, now).event
    return Cause(f"{subject} was disabled{when}: {why}{answer}.", event)


def _rate_limited(scene: Scene, outcome: Outcome) -> Cause:
    who, limit = scene.person.id, scene.moment.settings.rate_limit
    if outcome.route is not None:
        return Cause(f"More than {MAX_DELIVERIES:,} deliveries were waiting for {who}.")
    fact = (
        f"{who} had reached the limit of {limit.max} in {span(limit.window)} "
        f"for {listed(limit.kinds)} (rate_limit.max)."
    )
    if (allowance := scene.person.allowance) and allowance.window_end > scene.moment.now:
        fact += f" It lifts at {scene.clock(allowance.window_end)}."
    return Cause(fact)


def _resolved(scene: Scene, outcome: Outcome) -> Cause:
    target = outcome.target_id
    if outcome.kind == "todo":
        return scene.by(f"The to-do {target} was resolved", "resolved", target)
    return scene.by(f"The run {target} no longer waited for input", "answered", target)


def _superseded(scene: Scene, outcome: Outcome) -> Cause:
    newer = scene.ledger.recent.get(slot_key(scene.ledger, outcome))
    if newer is not None and newer.id == outcome.event_id:
        newer = None
    return by(f"A newer push to {outcome.device_id} took its place", newer, scene.moment.now)


def _failure(outcome: Outcome) -> Cause:
    name, reason = provider_name(outcome.route), outcome.reason or ""
    answer = f" ({outcome.detail})" if outcome.detail else ""
    if reason in get_args(DisableReason):
        return Cause(f"{name} says that {_TOKEN_FAULTS[reason]}{answer}.")
    if reason == "config_error":
        return Cause(f"{name} refused the credentials or the app's settings{answer}.")
    return Cause(f"{name} refused the request itself{answer}.")


def _quiet_hours(scene: Scene) -> Cause:
    event = scene.ledger.facts.get(("quiet",))
    if event is None or not isinstance(event.data, events.QuietHoursUpdated):
        return Cause(f"{scene.person.id} has quiet hours.")
    zone = scene.person.profile.time_zone
    rules = (f"{r.start} to {r.end} {r.time_zone or zone}" for r in event.data.rules if r.enabled)
    return scene.by(f"{scene.person.id} has quiet hours from {listed(rules)}", "quiet")


def _at_desk(scene: Scene) -> Cause:
    delay = span(scene.moment.settings.notify.mobile_delay)
    for device_id, link in lookups.connections(scene.moment, scene.person).items():
        if not link.idle and link.platform not in MOBILE_PLATFORMS:
            return scene.by(
                f"Phones wait {delay} while {device_id} is in use", "present", device_id
            )
    return Cause(f"Phones wait {delay} while a desktop is in use.")


_SKIPS: dict[str, Callable[[Scene, Outcome], Cause]] = {
    "disabled": lambda scene, _: outside_rollout(scene),
    "no_access": lambda scene, o: no_access(scene, scene.channel_of(o.thread_id)),
    "expired": _expired,
    "preference": lambda scene, o: forbidding(scene, o.detail or "", o.thread_id, o.kind),
    "opted_out": lambda scene, o: rung_fact(scene, o.detail or "", None, "mute"),
    "read": _read,
    "active_in_thread": _in_focus,
    "no_registration": _no_registration,
    "rate_limited": _rate_limited,
    "deleted": lambda scene, o: scene.by(
        "The message was deleted", "deleted", o.thread_id, o.message_id
    ),
    "resolved": _resolved,
    "superseded": _superseded,
    "no_provider": lambda _, o: Cause(
        f"The worker has no {provider_name(o.route)} credentials for the app of {o.device_id}."
    ),
}
