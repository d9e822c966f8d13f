"""Facts about devices: their state, registrations and connections."""

from collections.abc import Callable
from operator import attrgetter

from msgspec.structs import replace

from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient import presence, tokens
from tocsin.processors.recipient.badge import stop_collecting
from tocsin.processors.recipient.fanout import catch_up
from tocsin.processors.recipient.sharing import everywhere, record_write, write_times_of
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.identity import token_fingerprint
from tocsin.schemas.public import AccessEnded
from tocsin.schemas.push import Target
from tocsin.schemas.time import NEVER, format_instant
from tocsin.schemas.vocabulary import UNSUBSCRIBED
from tocsin.tables.people import (
    MAX_ADDRESSES,
    MAX_CONNECTIONS,
    MAX_INACTIVE_DEVICES,
    Devices,
    Registration,
)

_AGE = attrgetter("registered_at")


def registered(step: Step, fact: facts.Registered) -> None:
    account, user_id, target, at = step.tenant.account, fact.user_id, fact.target, step.appended_at
    steps, held = everywhere(step, user_id), account.registrations[user_id]
    fingerprint = token_fingerprint(target.provider, target.token)
    destination = (fact.device_id, target.provider, target.app_id)
    replaced = {
        old.number
        for old in held
        if (old.registered_at <= at or not account.shares)
        and (old.fingerprint == fingerprint or old.destination == destination)
    }
    if account.shares and _is_outdated(step, fact, fingerprint):
        remove_registrations(step, user_id, lambda each: each.number in replaced)
        return
    number = min(replaced) if replaced else account.next_serial()
    moved = {"registration": number, "device_id": fact.device_id}
    for each in steps if replaced else ():
        deliveries.amend(each, user_id, lambda d: d.registration in replaced, **moved)

    disabled = _disabled_since(step, user_id, fingerprint)
    new = Registration(number, fact.device_id, target, fingerprint, at, disabled)
    for old in held if target.is_address else ():
        if (old.fingerprint, old.disabled) == (fingerprint, UNSUBSCRIBED):
            new = replace(new, disabled=UNSUBSCRIBED, gets_essentials=old.gets_essentials)
    kept = sorted([*(r for r in held if r.number not in replaced), new], key=_AGE)
    account.registrations[user_id] = tuple(kept)
    most = MAX_ADDRESSES if target.is_address else step.settings.push.max_registrations
    if surplus := [r for r in kept if _limited_with(r.target) == _limited_with(target)][:-most]:
        remove_registrations(step, user_id, surplus.__contains__)


def _limited_with(target: Target) -> str | None:
    """Return which limit a target counts against: its route's for an address, or the devices'."""
    return target.platform if target.is_address else None


def registration_name(device_id: str, provider: str, app_id: str | None) -> str:
    """The name under which the write time is kept for a device, a provider and an app.

    A newer registration with the same name replaces the older one.
    """
    return f"place:{len(device_id)}:{device_id}:{provider}:{app_id or ''}"


def _is_outdated(step: Step, fact: facts.Registered, fingerprint: str) -> bool:
    """Record a registration's write time, and say whether a newer event has outdated it."""
    user_id, device_id, target = fact.user_id, fact.device_id, fact.target
    names = f"token:{fingerprint}", registration_name(device_id, target.provider, target.app_id)
    is_newest = [record_write(step, user_id, name) for name in names]
    write_times = write_times_of(step, user_id)
    ends = (f"removed:{fingerprint}:", f"removed:{fingerprint}:{device_id}", f"revoked:{device_id}")
    return not all(is_newest) or any(write_times.get(name, 0) > step.appended_at for name in ends)


def _disabled_since(step: Step, user_id: str, fingerprint: str) -> str | None:
    """Return the reason, if a later verdict on this token arrived before the registration."""
    start = f"disabled:{fingerprint}:"
    for name, since in write_times_of(step, user_id).items():
        if name.startswith(start) and since > step.appended_at:
            return name.removeprefix(start)
    return None


def unregistered(step: Step, fact: facts.Unregistered) -> None:
    record_write(step, fact.user_id, f"removed:{fact.fingerprint}:{fact.device_id or ''}")
    _end_registrations(
        step,
        fact.user_id,
        lambda r: r.fingerprint == fact.fingerprint and fact.device_id in (None, r.device_id),
    )


def _end_registrations(step: Step, user_id: str, which: Callable[[Registration], bool]) -> None:
    """Remove the matching registrations, except any that are newer than the event."""
    up_to = step.appended_at if step.tenant.shares else NEVER
    remove_registrations(step, user_id, lambda each: each.registered_at <= up_to and which(each))


def remove_registrations(step: Step, user_id: str, which: Callable[[Registration], bool]) -> None:
    steps, held = everywhere(step, user_id), step.tenant.registrations[user_id]
    if gone := {registration.number for registration in filter(which, held)}:
        step.tenant.registrations[user_id] = tuple(r for r in held if r.number not in gone)
        for each in steps:
            deliveries.drop_all(each, user_id, "no_registration", lambda d: d.registration in gone)


def token_disabled(step: Step, fact: facts.TokenDisabled) -> None:
    everywhere(step, fact.user_id)
    for held in step.tenant.registrations[fact.user_id]:
        is_named = held.fingerprint == fact.fingerprint and held.target.is_address
        if is_named and UNSUBSCRIBED in (fact.reason, held.disabled):
            tokens.unsubscribe(step, fact.user_id, held, from_all=True)
            return
    record_write(step, fact.user_id, f"disabled:{fact.fingerprint}:{fact.reason}", fact.since)
    for held in step.tenant.registrations[fact.user_id]:
        if held.fingerprint == fact.fingerprint and held.registered_at <= fact.since:
            tokens.disable(step, fact.user_id, held, fact.reason, fact.since)


def device_changed(step: Step, fact: facts.DeviceChanged) -> None:
    user_id, device_id, rows = fact.user_id, fact.device_id, step.tenant.account.devices
    steps = everywhere(step, user_id)
    if fact.state == "revoked":
        record_write(step, user_id, f"revoked:{device_id}")
        _end_registrations(step, user_id, lambda r: r.device_id == device_id)
    if not record_write(step, user_id, f"device:{device_id}"):
        return
    states = {name: state for name, state in rows[user_id].states.items() if name != device_id}
    if fact.state != "active":
        states[device_id] = fact.state
    if len(states) > MAX_INACTIVE_DEVICES:
        del states[next(iter(states))]
    rows[user_id] = replace(rows[user_id], states=states)
    for each in steps:
        devices = each.tenant.devices[user_id]
        if fact.state != "active":
            end_connections(each, user_id, device_id)
        if fact.state == "revoked":
            others = {n: link for n, link in devices.connections.items() if n != device_id}
            devices = replace(devices, connections=others)
        _set_devices(each, user_id, devices)


def end_connections(step: Step, user_id: str, device_id: str | None = None) -> None:
    step.out.live.append(AccessEnded(format_instant(step.now), step.tenant.id, user_id, device_id))


def presence_changed(step: Step, fact: facts.PresenceChanged) -> None:
    catch_up(step, fact.user_id)
    devices = step.tenant.devices[fact.user_id]
    kept = {n: link for n, link in devices.connections.items() if presence.may_count(step, link)}
    held = kept.pop(fact.device_id, None)
    is_known = held is not None and presence.goes_on(step, held, fact.connection)
    if connection := presence.reported(step, held, fact):
        kept[fact.device_id] = connection
    if len(kept) > MAX_CONNECTIONS:
        del kept[next(iter(kept))]
    # Send a new connection the badge, which may have changed since the device asked for it.
    badges = devices.badges if is_known and kept else None
    _set_devices(step, fact.user_id, Devices(devices.states, kept, badges))
    if badges is None:
        step.watch_badge(fact.user_id)
    if fact.connected and not is_known:
        step.refresh_feed(fact.user_id)


def _set_devices(step: Step, user_id: str, devices: Devices) -> None:
    step.tenant.devices[user_id] = devices
    for connection in devices.connections.values():
        for thread_id in connection.focus:
            stop_collecting(step, user_id, thread_id)
