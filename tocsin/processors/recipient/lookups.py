"""Small questions about a person that several rules ask."""

from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Connection, Notice
from tocsin.tables.people import Delivery, Person, Registration


def read_up_to(moment: Moment, person: Person, thread_id: str) -> int:
    cursor, floor = person.cursors.get(thread_id), moment.tenant.threads[thread_id].floor
    return floor if cursor is None or cursor.position < floor else cursor.position


def is_unread(moment: Moment, person: Person, notice: Notice) -> bool:
    """Whether the notice points at a message that the person has yet to read."""
    thread_id = notice.thread_id
    return thread_id is not None and notice.seq > read_up_to(moment, person, thread_id)


def is_usable(moment: Moment, person: Person, registration: Registration) -> bool:
    return (
        registration.disabled is None
        and moment.now < registration.registered_at + moment.settings.push.stale_after
        and (person.devices is None or registration.device_id not in person.devices.states)
    )


def registration_of(person: Person, delivery: Delivery) -> Registration | None:
    for registration in person.registrations:
        if registration.number == delivery.registration:
            return registration
    return None


def connections(moment: Moment, person: Person) -> dict[str, Connection]:
    devices = person.devices
    if devices is None:
        return {}
    return {
        device_id: connection
        for device_id, connection in devices.connections.items()
        if moment.now < connection.until and device_id not in devices.states
    }
