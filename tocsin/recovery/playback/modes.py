"""Changing `notify.shared_accounts` for a state whose events are no longer in the log.

The state must have one recipient partition, and no fan-out under way.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.processors.recipient.devices import registration_name
from tocsin.processors.recipient.sharing import record_write
from tocsin.processors.recipient.step import Step
from tocsin.recovery.playback.engine import save_if_many
from tocsin.runtime.state.store import decode_key, encode_key
from tocsin.runtime.state.tables import Table
from tocsin.schemas import events, facts
from tocsin.schemas.control import StageName
from tocsin.schemas.inbox import Routed
from tocsin.schemas.lookup import Kept
from tocsin.schemas.partitioning import EVERY_WORKSPACE
from tocsin.schemas.time import NEVER
from tocsin.schemas.vocabulary import ADDRESS_ROUTES
from tocsin.tables.common import Counters
from tocsin.tables.directory import Directory, RouterState, TokenOwner
from tocsin.tables.journal import OF_PERSON
from tocsin.tables.people import SHARED_PROFILE, Devices, Profile, Registration, Shown
from tocsin.tables.tenant import Tenant


class _WriteTime(NamedTuple):
    user_id: str
    name: str


# Yields a stage, a workspace and a row, or None so that the caller can let an event loop run.
Converted = Iterator[tuple[StageName, str, tuple[bytes, bytes]] | None]
# Yields a workspace, an append time, and what was set at that time.
_Dated = Iterator[tuple[str, int, facts.Fact | _WriteTime]]

_LONG_AGO = 1
_NO_EVENT = facts.Origin("", 0, 0)
_FACTS_A_PAUSE = 200
# If a person has a row in one of these tables, some event has named them in that workspace.
_NAMING = [
    table
    for table in Tenant.owned_by("person").values()
    if table not in (Tenant.devices, Tenant.syncs, Tenant.deliveries)
]
_PROFILE_FIELDS = {
    (events.UserUpserted.type, "time_zone"): "time_zone",
    (events.UserUpserted.type, "locale"): "locale",
    (events.SettingsUpdated.type, "paused_until"): "paused_until",
    (events.QuietHoursUpdated.type, "rules"): "quiet",
}


def merged(
    routers: Sequence[RouterState], old: RecipientState, scratch: RecipientState
) -> Converted:
    """Convert a state with separate accounts to rows with shared accounts.

    Each workspace's rows are turned back into facts, dated by the router's journal, and applied to
    `scratch`. So the rules merge them as they would have merged the events. `scratch` must be
    empty, and its settings must have shared accounts on.
    """
    rules = Recipient(scratch)
    for count, (workspace, at, fact) in enumerate(_retold(routers, old), 1):
        if isinstance(fact, _WriteTime):
            record_write(
                Step(rules.settings, scratch.workspace(workspace), at, rules.out), *fact, at
            )
            continue
        items = [Routed(workspace, at, _NO_EVENT, fact, True, False, False)]
        while items:
            rules.apply(items.pop(0))
            items += (item for _, item in rules.take_outputs().forwards)
        if not count % _FACTS_A_PAUSE:
            save_if_many([scratch])
            yield None
    scratch.save()
    account = scratch.workspace(EVERY_WORKSPACE)
    for router in routers:
        yield from (("router", _workspace(row), row) for row in router.stored_rows())
    for row in scratch.stored_rows():
        if _workspace(row) == EVERY_WORKSPACE:
            yield "recipient", EVERY_WORKSPACE, row
    for (_, _, user_id, workspace), _ in _rows(scratch, Tenant.workspaces):
        yield _row("router", Directory.joined, workspace, user_id, True)
        shared = {name: getattr(account.profiles[user_id], name) for name in SHARED_PROFILE}
        if (own := replace(old.workspace(workspace).profiles[user_id], **shared)) != Profile():
            yield _row("recipient", Tenant.profiles, workspace, user_id, own)
    for row in old.stored_rows():
        key: Any = decode_key(row[0])
        table, workspace = Tenant.TABLES[key[0]], key[1]
        if table is Tenant.devices:
            if (devices := table.decode(row[1])).connections:
                yield _row("recipient", table, workspace, key[2], replace(devices, states={}))
        elif table in (Tenant.deliveries, Tenant.cursors, Tenant.syncs):
            numbers = _new_numbers(
                old.workspace(workspace).registrations[key[2]], account.registrations[key[2]]
            )
            value = table.encode(_renumbered(table, table.decode(row[1]), numbers))
            yield "recipient", workspace, (row[0], value)
        elif table not in (Tenant.profiles, Tenant.registrations):
            yield "recipient", workspace, row


def split(routers: Sequence[RouterState], old: RecipientState) -> Converted:
    """Convert shared accounts to separate ones, by copying each account into its workspaces."""
    account = old.workspace(EVERY_WORKSPACE)
    for router in routers:
        for row in router.stored_rows():
            if decode_key(row[0])[0] != Directory.tokens.name:
                yield "router", _workspace(row), row
    for row in old.stored_rows():
        key: Any = decode_key(row[0])
        table, workspace = Tenant.TABLES[key[0]], key[1]
        if workspace == EVERY_WORKSPACE:
            continue
        if table is Tenant.counters:
            # The registrations keep their numbers, so the workspace must not give those out again.
            own = table.decode(row[1])
            counters = Counters(own.clock, max(own.serial, account.counters.row.serial))
            yield "recipient", workspace, (row[0], table.encode(counters))
        elif table is not Tenant.devices or workspace not in account.workspaces[key[2]]:
            yield "recipient", workspace, row
    for (_, _, user_id, workspace), _ in _rows(old, Tenant.workspaces):
        devices = replace(
            old.workspace(workspace).devices[user_id], states=account.devices[user_id].states
        )
        if devices != Devices():
            yield _row("recipient", Tenant.devices, workspace, user_id, devices)
        if held := account.registrations[user_id]:
            yield _row("recipient", Tenant.registrations, workspace, user_id, held)
        for each in held:
            at = NEVER if each.target.is_address else each.registered_at
            owner = TokenOwner(user_id, each.device_id, at)
            yield _row("router", Directory.tokens, workspace, each.fingerprint, owner)


def _retold(routers: Sequence[RouterState], old: RecipientState) -> _Dated:
    """Turn the state back into the facts that would produce it.

    The current values come last, because the later of two facts with the same time wins.
    """
    for workspace, user_id, journal in _journals(routers):
        if any(
            not events.CATALOGUE[kept.type].takes_away
            and kept.data.get("user_id", user_id) == user_id
            for kept in journal
        ):
            yield workspace, _LONG_AGO, facts.Joined((user_id,))
    for table in _NAMING:
        for (workspace, user_id), _ in groupby(key[1:3] for key, _ in _rows(old, table)):
            yield workspace, _LONG_AGO, facts.Joined((user_id,))
    for workspace, user_id, journal in _journals(routers):
        for kept in journal:
            for fact in _facts_of(kept, old.workspace(workspace), user_id):
                yield workspace, kept.at, fact
    for (_, workspace, user_id), profile in _rows(old, Tenant.profiles):
        own = {n: v for n in SHARED_PROFILE if (v := getattr(profile, n)) != getattr(Profile(), n)}
        yield workspace, _LONG_AGO, facts.ProfileChanged(user_id, **own)
    for (_, workspace, user_id), devices in _rows(old, Tenant.devices):
        for device_id, state in devices.states.items():
            yield workspace, _LONG_AGO, facts.DeviceChanged(user_id, device_id, state)
    for (_, workspace, user_id), held in _rows(old, Tenant.registrations):
        for each in held:
            at, name = each.registered_at, each.fingerprint
            yield workspace, at, facts.Registered(user_id, each.device_id, each.target)
            yield workspace, at, facts.TokenClaimed(user_id, name, each.target.is_address)
            if each.gets_essentials:
                yield workspace, at, facts.Unsubscribed(user_id, name, None)
            elif each.disabled:
                yield workspace, at, facts.TokenDisabled(user_id, name, each.disabled, at)


def _facts_of(kept: Kept, tenant: Tenant, user_id: str) -> Iterator[facts.Fact | _WriteTime]:
    """The facts for one journal entry.

    They carry the current value, even if the entry set an older one. The entry supplies the time.
    """
    data, model = kept.data, events.CATALOGUE[kept.type]
    for (type_name, field), name in _PROFILE_FIELDS.items():
        if kept.type == type_name and field in data:
            yield facts.ProfileChanged(user_id, **{name: getattr(tenant.profiles[user_id], name)})
    if model is events.DeviceRevoked:
        yield facts.DeviceChanged(user_id, data["device_id"], "revoked")
    if model in (events.DeviceRevoked, events.DevicePending, events.DeviceActivated):
        state = tenant.devices[user_id].states.get(data["device_id"], "active")
        yield facts.DeviceChanged(user_id, data["device_id"], state)
    elif model is events.RegistrationUpserted and data["user_id"] == user_id:
        yield facts.TokenClaimed(user_id, data["token"], data["platform"] in ADDRESS_ROUTES)
        yield _WriteTime(
            user_id, registration_name(data["device_id"], data["provider"], data.get("app_id"))
        )
    # Remove the token. If it is still registered, `_retold` registers it again afterwards. If not,
    # this event has ended the earlier registrations of that token.
    if model in (events.RegistrationUpserted, events.RegistrationRemoved):
        yield facts.Unregistered(user_id, data["token"])


def _journals(routers: Sequence[RouterState]) -> Iterator[tuple[str, str, list[Kept]]]:
    for router in routers:
        for (workspace, owner), rows in groupby(
            _rows(router, Directory.journal), lambda row: row[0][1:3]
        ):
            if owner.startswith(OF_PERSON):
                entries = sorted((kept for _, kept in rows), key=lambda k: (k.offset, k.position))
                yield workspace, owner.removeprefix(OF_PERSON), entries


def _new_numbers(before: Sequence[Registration], after: Sequence[Registration]) -> dict[int, int]:
    pairs = [(old, new) for old in before for new in after]
    by_destination = {a.number: b.number for a, b in pairs if a.destination == b.destination}
    by_token = {a.number: b.number for a, b in pairs if a.fingerprint == b.fingerprint}
    return by_destination | by_token


def _renumbered(table: Table[Any], row: Any, numbers: dict[int, int]) -> Any:
    """The row with its registration numbers changed to those of the shared account.

    A registration that is gone gets a negative number, which matches no other. Zero, which means
    the live route, stays zero.
    """

    def new(number: int) -> int:
        return numbers.get(number, -number)

    def each_of(items: tuple[Shown, ...]) -> tuple[Shown, ...]:
        return tuple(replace(each, registration=new(each.registration)) for each in items)

    if table is Tenant.cursors:
        return replace(row, sounds=each_of(row.sounds), shown_on=tuple(map(new, row.shown_on)))
    if table is Tenant.syncs:
        return replace(
            row, shown_requests=each_of(row.shown_requests), replaces=each_of(row.replaces)
        )
    return replace(row, registration=new(row.registration), replaces=each_of(row.replaces))


def _rows(state: RouterState | RecipientState, table: Table[Any]) -> Iterator[tuple[Any, Any]]:
    return state.rows(table.name)


def _row(
    stage: StageName, table: Table[Any], workspace: str, name: str, value: object
) -> tuple[StageName, str, tuple[bytes, bytes]]:
    return stage, workspace, (encode_key((table.name, workspace, name)), table.encode(value))


def _workspace(row: tuple[bytes, bytes]) -> str:
    return str(decode_key(row[0])[1])
