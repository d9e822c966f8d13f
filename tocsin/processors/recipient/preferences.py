"""Changing a person's levels, and following each change through to the badge."""

from collections.abc import Iterable

from tocsin.processors.recipient.badge import recount
from tocsin.processors.recipient.levels import standing_level, update_subscription
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas.time import NEVER
from tocsin.tables.people import Person, Preference
from tocsin.tables.tenant import unlist


def review_by(moment: Moment, person: Person, instant: int) -> None:
    """Make sure that the person's expiries are looked at no later than `instant`."""
    if instant < (NEVER if person.review_at is None else person.review_at):
        person.review_at = instant
        moment.tenant.timers.add_expiry(instant, person.id)


def set_preference(
    step: Step, person: Person, scope: str, scope_id: str, preference: Preference | None
) -> None:
    tenant, key = step.tenant, f"{scope}:{scope_id}"
    if preference is not None and preference.muted_until is not None:
        if step.now < preference.muted_until:
            review_by(step, person, preference.muted_until)
        else:
            level = standing_level(preference, step.now)
            preference = None if level is None else Preference(level)
    if preference is not None:
        person.own("preferences")[key] = preference
    elif person.preferences.pop(key, None) is None:
        return
    tenant.save("preferences", preference, person.id, key)

    if scope == "thread":
        if preference is None:
            unlist(tenant.thread_preferences, scope_id, person.id)
        else:
            tenant.thread_preferences.setdefault(scope_id, set()).add(person.id)
        recount(step, person, [scope_id])
    elif scope == "channel" and scope_id in person.memberships:
        relevel(step, person, [scope_id])
    elif scope == "space":
        within = [c for c in person.memberships if tenant.channels[c].space_id == scope_id]
        relevel(step, person, within)


def relevel(step: Step, person: Person, channel_ids: Iterable[str]) -> None:
    for channel_id in channel_ids:
        if update_subscription(step, person, channel_id):
            recount(step, person, step.tenant.audiences[channel_id].threads)
