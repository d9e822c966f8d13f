"""Finding why a person was a candidate for a notification, and why it had its outcome."""

from typing import cast

from msgspec.structs import replace

from tocsin.explain.model import Cause
from tocsin.explain.sentences import Context, failure_of, word
from tocsin.explain.words import listed
from tocsin.processors.recipient.categories import route_level
from tocsin.processors.recipient.lookups import slot_of
from tocsin.processors.recipient.quiet import quiet_for
from tocsin.schemas import events
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.vocabulary import RouteClass

_FACTS_OF_REASONS = {
    "disabled": "rollout",
    "no_access": "reachable",
    "paused": "pause",
    "no_registration": "registrations",
    "rate_limited": "allowance",
}


def cause_of(c: Context) -> Cause | None:
    """The fact behind an outcome."""
    outcome = c.outcome
    if outcome.outcome == "failed":
        return failure_of(outcome)
    if outcome.outcome in ("skipped", "deferred"):
        return word(c, outcome.evidence or _implied_evidence(c))
    if not outcome.quiet:
        return None
    if c.notice.urgency in ("low", "very-low"):
        return Cause(f"It is quiet, because its urgency is {c.notice.urgency}.")
    if outcome.collapse_key and outcome.flushed_at:
        return Cause("It is quiet, because it only updates a request that had just sounded.")
    moments = (replace(c.state.moment, now=at) for at in (c.notice.origin.time, c.state.now))
    by_hours = any(any(quiet_for(moment, c.who, c.notice)) for moment in moments)
    return word(c, ("burst" if KINDS[c.notice.kind].bursts and not by_hours else "quiet_hours",))


def _implied_evidence(c: Context) -> tuple[str, ...]:
    """Derive evidence for an outcome that no gate decided, or that is from before 0.3.0."""
    notice, tenant, detail = c.notice, c.state.tenant, c.outcome.detail or ""
    thread_id, route = notice.thread_id or "", detail.removeprefix("route:")
    match c.outcome.reason or detail:
        case "no_access" if notice.channel_id and tenant.profiles[c.who].reachable:
            return "membership", notice.channel_id
        case "expired":
            return (detail if detail in ("expires_at", "quiet_hours") else "max_age",)
        case "preference" if detail == "admin_enabled":
            return (detail,)
        case "preference" if route != detail:
            level, source = route_level(c.state.moment, c.who, notice, cast(RouteClass, route))
            return "route", source, route, level
        case "preference" | "opted_out":
            found = c.state.level(notice)
            return "level", detail, found[0] if found and found[1] == detail else "mute"
        case "read" if tenant.cursors[c.who, thread_id].position >= notice.seq:
            return "position", thread_id
        case "read" if (thread := tenant.threads.get(thread_id)) and thread.floor >= notice.seq:
            return "floor", thread_id
        case "active_in_thread":
            return "focus", detail
        case "superseded":
            slot = c.outcome.route, c.outcome.device_id, slot_of(notice)
            newer = c.provenance.event("pushed", *slot)
            return "superseded", newer.id if newer else ""
        case "deleted":
            return "message", notice.message_id or ""
        case "withdrawn" if thread_id:
            return "edit", notice.message_id or ""
        case "resolved" if notice.collapse_key is not None:
            return "answered", notice.collapse_key
        case "resolved":
            return "run" if thread_id else "todo", c.outcome.target_id or ""
        case "mobile_delay" | "email_delay":
            return "wait", "email.delay" if detail == "email_delay" else f"notify.{detail}"
        case name:
            return (_FACTS_OF_REASONS.get(name, name),)


def ground_of(c: Context) -> Cause:
    """Why the person was a candidate for the notification."""
    traits, data = KINDS[c.notice.kind], c.event.data if c.event else None
    if traits.level == "all" and (found := c.state.level(c.notice)) and found[0] == "all":
        return word(c, ("level", found[1], "all"))
    if isinstance(data, events.NotificationRequested) and c.who not in (data.user_ids or ()):
        return _in_audience(c, data)
    author, mentioned = "The message", c.who
    if isinstance(data, events.MessageCreated | events.MessageUpdated):
        author = getattr(data, "author_id", "An edit")
        groups = [
            name for name in data.mention_groups or () if name in c.state.tenant.groups[c.who]
        ]
        if c.who not in (data.mentions or ()):
            mentioned = f"{listed(groups)}, which {c.who} is in" if groups else "everybody"
    names = {"who": c.who, "thread": c.outcome.thread_id, "target": c.outcome.target_id}
    return Cause(f"{traits.why}.".format(author=author, mentioned=mentioned, **names))


def _in_audience(c: Context, data: events.NotificationRequested) -> Cause:
    if groups := [name for name in data.group_ids or () if name in c.state.tenant.groups[c.who]]:
        return Cause(f"It is for {listed(groups)}, which {c.who} is in.")
    if data.audience in (None, "everyone"):
        return Cause(f"It is for {data.audience or listed(data.group_ids or ())}.")
    container = (
        data.thread_id if data.audience == "followers" and data.thread_id else data.channel_id
    )
    return Cause(f"It is for the {data.audience} of {container}, and {c.who} is one.")
