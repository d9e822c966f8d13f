"""Gates: every reason not to notify, in order. The decision and each attempt run this list.

A gate only reads. It returns None, or a refusal with its reason and its evidence, which is the fact
that decided. The outcome records both, and explain turns them into sentences.
"""

from collections.abc import Callable, Sequence
from enum import Flag, auto

from msgspec import Struct

from tocsin.processors.recipient import categories, lookups
from tocsin.processors.recipient.access import can_be_told
from tocsin.processors.recipient.levels import (
    admin_enabled,
    allows,
    level_in,
    muting,
)
from tocsin.processors.recipient.quiet import quiet_for
from tocsin.processors.recipient.routes import route_of
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Notice
from tocsin.schemas.identity import stable_fraction
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.time import NEVER, format_instant
from tocsin.schemas.vocabulary import RouteClass
from tocsin.tables.people import Allowance, Delivery, Profile, Tally


class Case(Struct, gc=False):
    """A notification for one person, as the gates see it.

    `deliveries` is empty at the decision, has all planned ones at dispatch, and one at an attempt.
    """

    user_id: str
    profile: Profile
    notice: Notice
    age_from: int
    deliveries: Sequence[Delivery] = ()


MARKED_READ = Refusal("read", evidence=("marked",))

Gate = Callable[[Moment, Case], Refusal | None]


class When(Flag):
    # These gates run before an open window may collect the notification.
    DECISION = auto()
    # These run afterwards, once the routes have planned the deliveries.
    DISPATCH = auto()
    ATTEMPT = auto()


def dropped(_: Moment, case: Case) -> Refusal | None:
    reason = case.deliveries[0].dropped
    return reason and Refusal(reason)


def rollout(moment: Moment, case: Case) -> Refusal | None:
    own, user_id = moment.tenant.rollout.row, case.user_id
    percent = moment.settings.rollout.percent if own is None else own.percent
    if percent >= 100 or (own is not None and user_id in own.user_ids):
        return None
    if stable_fraction(user_id) * 100 < percent:
        return None
    return Refusal("disabled", evidence=("rollout",))


def reachable(moment: Moment, case: Case) -> Refusal | None:
    delivery = case.deliveries[0]
    return route_of(delivery).refusal(moment, case.user_id, delivery)


def age(moment: Moment, case: Case) -> Refusal | None:
    if case.notice.expires_at is not None and moment.now >= case.notice.expires_at:
        return Refusal("expired", "expires_at", evidence=("expires_at",))
    if moment.now - case.age_from > max_age_of(moment, case.notice):
        if any(d.digest and (d.state == "issued" or not d.retries) for d in case.deliveries):
            return None  # all digests fall due together, and may queue for hours
        return Refusal("expired", evidence=("max_age",))
    return None


def access(moment: Moment, case: Case) -> Refusal | None:
    tenant, channel_id = moment.tenant, case.notice.channel_id
    if channel_id is not None and can_be_told(tenant, case.user_id, channel_id, moment.now):
        return None
    # A sync goes to a deactivated person too, to clear their phone.
    if not case.profile.reachable and not KINDS[case.notice.kind].silent:
        return Refusal("no_access", evidence=("reachable",))
    return None if channel_id is None else Refusal("no_access", evidence=("membership", channel_id))


def still_stands(moment: Moment, case: Case) -> Refusal | None:
    notice, obsolete = case.notice, case.deliveries[0].obsolete
    if obsolete == "deleted":
        return Refusal(obsolete, evidence=("message", notice.message_id or ""))
    if obsolete == "withdrawn":
        return Refusal(obsolete, evidence=("edit", notice.message_id or ""))
    if obsolete == "resolved":
        return Refusal(obsolete, evidence=("run", notice.target_id or ""))
    if KINDS[notice.kind].todo and notice.target_id not in moment.tenant.todos[case.user_id]:
        return Refusal("resolved", evidence=("todo", notice.target_id or ""))
    return None


def preference(moment: Moment, case: Case) -> Refusal | None:
    user_id, notice = case.user_id, case.notice
    if notice.channel_id is not None and (notice.thread_id is not None or _can_be_muted(notice)):
        level, rung = level_in(moment, user_id, notice.channel_id, notice.about)
        if level != "all" and not allows(moment, user_id, level, notice):
            return Refusal("preference", rung, evidence=("level", rung, level))
    elif KINDS[notice.kind].admin and not admin_enabled(moment, user_id):
        return Refusal("preference", "admin_enabled", evidence=("admin_enabled",))
    return None


def _can_be_muted(notice: Notice) -> bool:
    """Whether this is a request that a mute of its thread or actor stops. A question is not."""
    return notice.kind == "custom" and notice.question is None


def category(moment: Moment, case: Case) -> Refusal | None:
    name = case.notice.category or case.notice.kind
    if not categories.is_muted(moment, case.user_id, name):
        return None
    key, traits = f"category:{name}", KINDS[case.notice.kind]
    if traits.essential or traits.silent:
        return None
    return Refusal("opted_out", key, evidence=("level", key, "mute"))


def author(moment: Moment, case: Case) -> Refusal | None:
    """Refuse a muted author. A thread's flush passes, since it covers other authors too."""
    notice = case.notice
    if notice.first_seq or moment.tenant.authors_of.is_unused:
        return None
    is_concerned = KINDS[notice.kind].chat or _can_be_muted(notice)
    key = muting(moment, case.user_id, notice.author) if is_concerned else None
    return Refusal("preference", key, evidence=("level", key, "mute")) if key else None


def pause(moment: Moment, case: Case) -> Refusal | None:
    if moment.now >= case.profile.paused_until:
        return None
    traits = KINDS[case.notice.kind]
    if (
        traits.essential
        or traits.silent
        or categories.breaks_through(moment, case.user_id, case.notice)
    ):
        return None
    return Refusal("paused", evidence=("pause",))


def unread(moment: Moment, case: Case) -> Refusal | None:
    notice, thread_id = case.notice, case.notice.thread_id
    planned = case.deliveries
    if planned and planned[0].marked_read:
        return MARKED_READ
    applies = planned[0].ends_when_read if planned else lookups.is_void_once_read(notice)
    if not applies or thread_id is None:
        return None
    is_own = moment.tenant.cursors[case.user_id, thread_id].position >= notice.seq
    if not is_own and moment.tenant.threads[thread_id].floor < notice.seq:
        return None
    return Refusal("read", evidence=("position" if is_own else "floor", thread_id))


def focus(moment: Moment, case: Case) -> Refusal | None:
    if moment.tenant.devices.is_unused:
        return None
    for device_id, connection in lookups.connections(moment, case.user_id).items():
        if not connection.idle and case.notice.thread_id in connection.focus:
            return Refusal("active_in_thread", device_id, evidence=("focus", device_id))
    return None


def any_route(_: Moment, case: Case) -> Refusal | None:
    return None if case.deliveries else Refusal("no_registration", evidence=("registrations",))


def route_levels(moment: Moment, case: Case) -> Refusal | None:
    """Refuse the notification if no route's level allows it."""
    refusal, has_own = None, categories.has_route_levels(moment, case.profile, case.notice)
    for delivery in case.deliveries:
        if not (has_own or delivery.to_address):
            return None  # by default, only the routes to addresses have a level
        if (refusal := route_refusal(moment, case.user_id, delivery)) is None:
            break
    return refusal


def route_refusal(moment: Moment, user_id: str, delivery: Delivery) -> Refusal | None:
    route = route_of(delivery).class_of(moment, user_id, delivery)
    return None if route is None else _level_refusal(moment, user_id, delivery.notice, route)


def _level_refusal(
    moment: Moment, user_id: str, notice: Notice, route: RouteClass
) -> Refusal | None:
    if KINDS[notice.kind].essential or KINDS[notice.kind].silent:
        return None
    level, source = categories.route_level(moment, user_id, notice, route)
    # Even `mute` lets a question through, unless that is what the person has unsubscribed from.
    is_unsubscribed = (route, level) == ("email", "mute") and source.startswith("category:")
    if allows(moment, user_id, level, notice) and not is_unsubscribed:
        return None
    return Refusal("preference", f"route:{route}", evidence=("route", source, route, level))


def rate_limit(moment: Moment, case: Case) -> Refusal | None:
    if not is_rate_limited(moment, case.notice):
        return None
    tally = tally_of(moment, case.user_id, case.notice)
    if tally.used < moment.settings.rate_limit.max:
        return None
    return Refusal("rate_limited", evidence=("allowance", format_instant(tally.end)))


def quiet_hours(moment: Moment, case: Case) -> Refusal | None:
    """Hold a delivery during quiet hours. A hold is a refusal with an end and no reason."""
    if not case.profile.quiet:
        return None
    kind = case.notice.kind
    until = quiet_for(moment, case.user_id, case.notice).held_until
    if until is None or KINDS[kind].essential or not route_of(case.deliveries[0]).can_be_held:
        return None
    if until == NEVER:
        return Refusal("expired", "quiet_hours", evidence=("quiet_hours",))
    return Refusal(None, "quiet_hours", until, ("quiet_hours",))


GATES: tuple[tuple[Gate, When], ...] = (
    (dropped, When.ATTEMPT),
    (rollout, When.DECISION | When.ATTEMPT),
    (reachable, When.ATTEMPT),
    # `age` is listed twice: an attempt checks it before access, and the decision after.
    (age, When.ATTEMPT),
    (access, When.DECISION | When.ATTEMPT),
    (age, When.DECISION),
    (still_stands, When.ATTEMPT),
    (preference, When.DECISION | When.ATTEMPT),
    (author, When.DECISION | When.ATTEMPT),
    (category, When.DECISION | When.ATTEMPT),
    (pause, When.DECISION | When.ATTEMPT),
    (unread, When.DECISION | When.ATTEMPT),
    (focus, When.DECISION),
    (any_route, When.DISPATCH),
    (route_levels, When.DISPATCH | When.ATTEMPT),
    (rate_limit, When.DISPATCH),
    (quiet_hours, When.ATTEMPT),
)
DECISION, DISPATCH, ATTEMPT = (tuple(g for g, when in GATES if each in when) for each in When)
# The gates that remain for an attempt which directly follows its decision.
FIRST_ATTEMPT = tuple(gate for gate in ATTEMPT if gate not in DECISION + DISPATCH)


def first_refusal(gates: Sequence[Gate], moment: Moment, case: Case) -> Refusal | None:
    for gate in gates:
        if (refusal := gate(moment, case)) is not None:
            return refusal
    return None


def reaches_feed(moment: Moment, case: Case, refusal: Refusal | None) -> bool:
    """Whether the notification goes in the feed.

    A refused one still does, unless the person has no access or does not want it, is outside the
    rollout, or its `expires_at` has passed.
    """
    if refusal is not None:
        if refusal.reason == "expired" and refusal.detail is None:
            refusal = first_refusal((preference, author, category), moment, case)
        if refusal and refusal.reason in (
            "disabled",
            "no_access",
            "expired",
            "preference",
            "opted_out",
        ):
            return False
    return not (
        categories.has_route_levels(moment, case.profile, case.notice)
        and _level_refusal(moment, case.user_id, case.notice, "feed")
    )


def is_rate_limited(moment: Moment, notice: Notice) -> bool:
    """Whether the rate limit applies. It never does to its own summary, or to a key's flush."""
    is_listed = notice.kind in moment.settings.rate_limit.kinds
    return is_listed and notice.kind != "summary" and not lookups.is_key_flush(notice)


def tally_of(moment: Moment, user_id: str, notice: Notice) -> Tally:
    """Return the rate limit's open window for the notice's category, or a new one."""
    own = notice.category or notice.kind, notice.urgency == "high"
    for tally in (moment.tenant.allowances.get(user_id) or Allowance()).tallies:
        if (tally.category, tally.urgent) == own and moment.now < tally.end:
            return tally
    return Tally(*own, moment.now + moment.settings.rate_limit.window)


def max_age_of(moment: Moment, notice: Notice) -> int:
    """Return how long the notification is worth sending.

    A sync always carries the current badge, so it may be as old as `push.ttl`.
    """
    push = moment.settings.push
    return push.ttl if KINDS[notice.kind].silent and push.ttl else push.max_age
