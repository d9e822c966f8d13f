"""Facts about devices: their state, registrations and connections."""

from collections.abc import Callable

from msgspec.structs import replace

from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient import presence
from tocsin.processors.recipient.badge import unsettle
from tocsin.processors.recipient.fanout import catch_up
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.identity import token_fingerprint
from tocsin.schemas.public import AccessEnded
from tocsin.schemas.time import format_instant
from tocsin.tables.people import MAX_CONNECTIONS, MAX_INACTIVE_DEVICES, Devices, Registration


def registered(step: Step, fact: facts.Registered) -> None:
    tenant, user_id, target = step.tenant, fact.user_id, fact.target
    catch_up(step, user_id)
    fingerprint, held = (
        token_fingerprint(target.provider, target.token),
        tenant.registrations[user_id],
    )
    place = (fact.device_id, target.provider, target.app_id)
    replaced = {
        old.number
        for old in held
        if old.fingerprint == fingerprint
        or (old.device_id, old.target.provider, old.target.app_id) == place
    }
    number = min(replaced) if replaced else tenant.next_serial()
    if replaced:
        moved = {"registration": number, "device_id": fact.device_id}
        deliveries.amend(step, user_id, lambda d: d.registration in replaced, **moved)

    new = Registration(number, fact.device_id, target, fingerprint, step.appended_at)
    held = tenant.registrations[user_id] = (*(r for r in held if r.number not in replaced), new)
    if surplus := held[: -step.settings.push.max_registrations]:
        remove_registrations(step, user_id, surplus.__contains__)


def unregistered(step: Step, fact: facts.Unregistered) -> None:
    remove_registrations(step, fact.user_id, lambda r: r.fingerprint == fact.fingerprint)


def remove_registrations(step: Step, user_id: str, which: Callable[[Registration], bool]) -> None:
    catch_up(step, user_id)
    held = step.tenant.registrations[user_id]
    if gone := {registration.number for registration in filter(which, held)}:
        step.tenant.registrations[user_id] = tuple(r for r in held if r.number not in gone)
        deliveries.drop_all(step, user_id, "no_registration", lambda d: d.registration in gone)


def token_disabled(step: Step, fact: facts.TokenDisabled) -> None:
    catch_up(step, fact.user_id)
    step.tenant.registrations[fact.user_id] = tuple(
        replace(each, disabled=fact.reason)
        if each.fingerprint == fact.fingerprint and each.registered_at <= fact.since
        else each
        for each in step.tenant.registrations[fact.user_id]
    )


def device_changed(step: Step, fact: facts.DeviceChanged) -> None:
    user_id, device_id = fact.user_id, fact.device_id
    catch_up(step, user_id)
    devices = step.tenant.devices[user_id]
    states, connections = dict(devices.states), dict(devices.connections)
    states.pop(device_id, None)
    if fact.state != "active":
        states[device_id] = fact.state
        end_connections(step, user_id, device_id)
    if fact.state == "revoked":
        connections.pop(device_id, None)
        remove_registrations(step, user_id, lambda r: r.device_id == device_id)
    if len(states) > MAX_INACTIVE_DEVICES:
        del states[next(iter(states))]
    _set_devices(step, user_id, Devices(states, connections))


def end_connections(step: Step, user_id: str, device_id: str | None = None) -> None:
    step.out.live.append(AccessEnded(format_instant(step.now), step.tenant.id, user_id, device_id))


def presence_changed(step: Step, fact: facts.PresenceChanged) -> None:
    catch_up(step, fact.user_id)
    devices = step.tenant.devices[fact.user_id]
    kept = {n: link for n, link in devices.connections.items() if presence.may_count(step, link)}
    if connection := presence.reported(step, kept.pop(fact.device_id, None), fact):
        kept[fact.device_id] = connection
    if len(kept) > MAX_CONNECTIONS:
        del kept[next(iter(kept))]
    _set_devices(step, fact.user_id, Devices(devices.states, kept))


def _set_devices(step: Step, user_id: str, devices: Devices) -> None:
    step.tenant.devices[user_id] = devices
    for connection in devices.connections.values():
        for thread_id in connection.focus:
            unsettle(step, user_id, thread_id)


def acknowledged(step: Step, fact: facts.Acknowledged) -> None:
    deliveries.acknowledge(step, fact.user_id, fact.nid, fact.device_id)
