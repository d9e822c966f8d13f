"""The questions that both the decision and the check before an attempt ask."""

from tocsin.processors.identity import stable_fraction
from tocsin.processors.recipient.turn import Moment
from tocsin.schemas.facts import Connection, Notice
from tocsin.tables.people import Person, Registration


def in_rollout(moment: Moment, person: Person) -> bool:
    rollout = moment.tenant.rollout
    percent = moment.settings.rollout.percent if rollout is None else rollout.percent
    if percent >= 100 or (rollout is not None and person.id in rollout.user_ids):
        return True
    return stable_fraction(person.id) * 100 < percent


def has_access(moment: Moment, person: Person, channel_id: str | None) -> bool:
    if channel_id is None:
        return person.profile.reachable
    membership = person.memberships.get(channel_id)
    return membership is not None and moment.now < membership.until


def is_expired(moment: Moment, notice: Notice, age_from: int) -> bool:
    if moment.now - age_from > moment.settings.push.max_age:
        return True
    return notice.expires_at is not None and moment.now >= notice.expires_at


def read_up_to(moment: Moment, person: Person, thread_id: str) -> int:
    cursor, floor = person.cursors.get(thread_id), moment.tenant.threads[thread_id].floor
    return floor if cursor is None or cursor.position < floor else cursor.position


def is_unread(moment: Moment, person: Person, notice: Notice) -> bool:
    """Whether the notice points at a message that the person has yet to read."""
    return notice.thread_id is not None and notice.seq > read_up_to(
        moment, person, notice.thread_id
    )


def is_usable(moment: Moment, person: Person, registration: Registration) -> bool:
    return (
        registration.disabled is None
        and moment.now < registration.registered_at + moment.settings.push.stale_after
        and (person.devices is None or registration.device_id not in person.devices.states)
    )


def connections(moment: Moment, person: Person) -> dict[str, Connection]:
    devices = person.devices
    if devices is None:
        return {}
    return {
        device_id: connection
        for device_id, connection in devices.connections.items()
        if moment.now < connection.until and device_id not in devices.states
    }
