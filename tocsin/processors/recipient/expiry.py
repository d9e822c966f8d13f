"""What ends by itself: grants, memberships, timed mutes and stale registrations."""

from tocsin.processors.recipient import audience
from tocsin.processors.recipient.devices import remove_registrations
from tocsin.processors.recipient.fanout import caught_up
from tocsin.processors.recipient.preferences import review_by, set_preference
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas.time import NEVER
from tocsin.tables.people import Person


def next_expiry(moment: Moment, person: Person) -> int:
    ends = [NEVER, *person.groups.values()]
    ends += [membership.until for membership in person.memberships.values()]
    ends += [p.muted_until for p in person.preferences.values() if p.muted_until is not None]
    if person.registrations:
        ends.append(person.registrations[0].registered_at + moment.settings.push.stale_after)
    return min(ends)


def review(step: Step, person: Person) -> None:
    """Apply what has expired. The step has no event, so no sync falls due."""
    person.review_at = None
    if next_expiry(step, person) <= step.now:
        _expire(step, caught_up(step, person.id))
    review_by(step, person, next_expiry(step, person))


def _expire(step: Step, person: Person) -> None:
    now = step.now
    for channel_id in sorted(c for c, held in person.memberships.items() if held.until <= now):
        audience.lose_access(step, person, channel_id)
    for group_id, until in list(person.groups.items()):
        if until <= now:
            audience.set_group(step, person, group_id, until)
    for key, preference in list(person.preferences.items()):
        if preference.muted_until is not None and preference.muted_until <= now:
            scope, _, scope_id = key.partition(":")
            set_preference(step, person, scope, scope_id, preference)
    oldest = now - step.settings.push.stale_after
    remove_registrations(step, person, lambda registration: registration.registered_at <= oldest)
