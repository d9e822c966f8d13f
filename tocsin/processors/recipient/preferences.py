"""Changing a person's levels, and following each change through to the badge."""

from collections.abc import Iterable

from tocsin.processors.recipient.badge import recount
from tocsin.processors.recipient.levels import list_as_hearing, standing_level
from tocsin.processors.recipient.turn import Moment, Turn
from tocsin.schemas.time import NEVER
from tocsin.tables.people import Person, Preference
from tocsin.tables.tenant import unlist


def review_by(moment: Moment, person: Person, instant: int) -> None:
    """Make sure that the person's expiries are looked at no later than `instant`."""
    if instant < (NEVER if person.review_at is None else person.review_at):
        person.review_at = instant
        moment.tenant.timers.add_expiry(instant, person.id)


def set_preference(
    turn: Turn, person: Person, scope: str, scope_id: str, preference: Preference | None
) -> None:
    tenant, key = turn.tenant, f"{scope}:{scope_id}"
    if preference is not None and preference.muted_until is not None:
        if turn.now < preference.muted_until:
            review_by(turn, person, preference.muted_until)
        else:
            level = standing_level(preference, turn.now)
            preference = None if level is None else Preference(level)
    if preference is not None:
        person.own("preferences")[key] = preference
    elif person.preferences.pop(key, None) is None:
        return
    tenant.save("preferences", preference, person.id, key)

    if scope == "thread":
        if preference is None:
            unlist(tenant.opinions, scope_id, person.id)
        else:
            tenant.opinions.setdefault(scope_id, set()).add(person.id)
        recount(turn, person, [scope_id])
    elif scope == "channel" and scope_id in person.memberships:
        relevel(turn, person, [scope_id])
    elif scope == "space":
        within = [c for c in person.memberships if tenant.channels[c].space_id == scope_id]
        relevel(turn, person, within)


def relevel(turn: Turn, person: Person, channel_ids: Iterable[str]) -> None:
    for channel_id in channel_ids:
        if list_as_hearing(turn, person, channel_id):
            recount(turn, person, turn.tenant.audiences[channel_id].threads)
