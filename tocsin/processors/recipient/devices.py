"""Facts about devices: their state, registrations and connections."""

from collections.abc import Callable

from tocsin.processors.identity import token_fingerprint
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.badge import unsettle
from tocsin.processors.recipient.fanout import caught_up
from tocsin.processors.recipient.preferences import review_by
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.public import AccessEnded
from tocsin.schemas.time import format_instant
from tocsin.tables.people import (
    AWAITING_ACK,
    MAX_CONNECTIONS,
    MAX_INACTIVE_DEVICES,
    Devices,
    Person,
    Registration,
)


def registered(step: Step, fact: facts.Registered) -> None:
    person, target = caught_up(step, fact.user_id), fact.target
    fingerprint = token_fingerprint(target.provider, target.token)
    place = (fact.device_id, target.provider, target.app_id)
    replaced = {
        old.number
        for old in person.registrations
        if old.fingerprint == fingerprint
        or (old.device_id, old.target.provider, old.target.app_id) == place
    }
    number = min(replaced) if replaced else step.tenant.next_serial()
    for serial, delivery in person.deliveries.items():
        if delivery.registration in replaced:
            delivery.registration, delivery.device_id = number, fact.device_id
            deliveries.save(step, person, serial)

    new = Registration(number, fact.device_id, target, fingerprint, step.appended_at)
    person.registrations = (*(r for r in person.registrations if r.number not in replaced), new)
    step.tenant.save("registrations", person.registrations, person.id)
    if surplus := person.registrations[: -step.settings.push.max_registrations]:
        remove_registrations(step, person, surplus.__contains__)
    review_by(step, person, new.registered_at + step.settings.push.stale_after)


def unregistered(step: Step, fact: facts.Unregistered) -> None:
    person = caught_up(step, fact.user_id)
    remove_registrations(step, person, lambda r: r.fingerprint == fact.fingerprint)
    step.tenant.forget_if_blank(person)


def remove_registrations(step: Step, person: Person, which: Callable[[Registration], bool]) -> None:
    if gone := {registration.number for registration in filter(which, person.registrations)}:
        person.registrations = tuple(r for r in person.registrations if r.number not in gone)
        step.tenant.save("registrations", person.registrations or None, person.id)
        deliveries.drop_all(step, person, "no_registration", lambda d: d.registration in gone)


def token_disabled(step: Step, fact: facts.TokenDisabled) -> None:
    person = caught_up(step, fact.user_id)
    for registration in person.registrations:
        if (
            registration.fingerprint == fact.fingerprint
            and registration.registered_at <= fact.since
        ):
            registration.disabled = fact.reason
            step.tenant.save("registrations", person.registrations, person.id)
    step.tenant.forget_if_blank(person)


def device_changed(step: Step, fact: facts.DeviceChanged) -> None:
    person, device_id = caught_up(step, fact.user_id), fact.device_id
    devices = person.devices or Devices()
    devices.states.pop(device_id, None)
    if fact.state != "active":
        devices.states[device_id] = fact.state
        end_connections(step, person, device_id)
    if fact.state == "revoked":
        devices.connections.pop(device_id, None)
        remove_registrations(step, person, lambda r: r.device_id == device_id)
    if len(devices.states) > MAX_INACTIVE_DEVICES:
        del devices.states[next(iter(devices.states))]
    _save_devices(step, person, devices)


def end_connections(step: Step, person: Person, device_id: str | None = None) -> None:
    step.out.live.append(
        AccessEnded(format_instant(step.now), step.tenant.id, person.id, device_id)
    )


def presence_changed(step: Step, fact: facts.PresenceChanged) -> None:
    person = caught_up(step, fact.user_id)
    devices = person.devices or Devices()
    kept = {name: link for name, link in devices.connections.items() if step.now < link.until}
    held, new = kept.pop(fact.device_id, None), fact.connection
    if held and held.connected_at and new.connected_at and new.connected_at < held.connected_at:
        return
    if fact.connected:
        kept[fact.device_id] = new
    if len(kept) > MAX_CONNECTIONS:
        del kept[next(iter(kept))]
    devices.connections = kept
    _save_devices(step, person, devices)


def _save_devices(step: Step, person: Person, devices: Devices) -> None:
    person.devices = devices if devices.states or devices.connections else None
    step.tenant.save("devices", person.devices, person.id)
    for connection in devices.connections.values():
        for thread_id in connection.focus:
            unsettle(step, person, thread_id)
    step.tenant.forget_if_blank(person)


def acknowledged(step: Step, fact: facts.Acknowledged) -> None:
    person = step.tenant.people.get(fact.user_id)
    if person is None:
        return
    awaited = (AWAITING_ACK, fact.nid, fact.device_id)
    for number, delivery in list(person.deliveries.items()):
        if (delivery.state, delivery.nid, delivery.device_id) == awaited:
            deliveries.remove(step, person, number)
