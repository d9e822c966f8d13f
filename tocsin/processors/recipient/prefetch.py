"""Reading in bulk the rows that the rules are about to need. This never changes a result."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tocsin.runtime.state.tables import Table
from tocsin.schemas import facts
from tocsin.schemas.inbox import InboxItem, Routed
from tocsin.tables.tenant import Tenant, TenantState
from tocsin.tables.timers import Pair, Phase, Timer

# Reading fewer rows than this together saves nothing.
_FEW = 4
# For each type of fact, the tables in which its handler reads the person's rows.
_PERSONAL: dict[type, tuple[Table[Any], ...]] = {
    facts.ProfileChanged: (Tenant.profiles, Tenant.devices, Tenant.feeds, Tenant.deliveries),
    facts.PreferenceChanged: (Tenant.profiles, Tenant.devices, Tenant.badges),
    facts.Registered: (Tenant.registrations,),
    facts.TodoOpened: (Tenant.devices, Tenant.todos),
    facts.Read: (Tenant.devices, Tenant.badges),
}
_NOTIFYING = (Phase.WINDOW, Phase.KEY_WINDOW, Phase.SYNC, Phase.PLANNED, Phase.DELIVERY)


def for_items(state: TenantState, items: Iterable[InboxItem]) -> None:
    alike: defaultdict[tuple[str, type], list[Any]] = defaultdict(list)
    for item in items:
        if isinstance(item, Routed):
            alike[item.workspace, type(item.fact)].append(item.fact)
    for (name, kind), own in alike.items():
        if len(own) < _FEW:
            continue
        tenant = state.workspace(name)
        for table in _PERSONAL.get(kind, ()):
            getattr(tenant, table.attribute).read_ahead([fact.user_id for fact in own])
        if kind is facts.Posted:
            _for_messages(tenant, own)
        elif kind is facts.Read:
            tenant.threads.read_ahead([fact.thread_id for fact in own])
            _for_threads(tenant, [(fact.user_id, fact.thread_id) for fact in own])
        elif kind is facts.ChannelDeclared:
            tenant.channels.read_ahead([fact.channel_id for fact in own])
        elif kind is facts.Joined:
            tenant.people.read_ahead([user_id for fact in own for user_id in fact.user_ids])
        elif kind is facts.Announced:
            _for_people(tenant, [u for fact in own for u in fact.user_ids[: _FEW - 1]])


def for_fan_out(tenant: Tenant, notice: facts.Notice, user_ids: Sequence[str]) -> None:
    if len(user_ids) < _FEW:
        return
    _for_people(tenant, user_ids)
    if notice.thread_id is None:
        tenant.allowances.read_ahead(user_ids)
    else:
        _for_threads(tenant, [(user_id, notice.thread_id) for user_id in user_ids])
    if notice.channel_id is not None:
        _for_readers(tenant, [(user_id, notice.channel_id) for user_id in user_ids])


def for_timers(tenant: Tenant, timers: Sequence[Timer]) -> None:
    if len(timers) >= _FEW:
        _for_people(tenant, [timer[3] for timer in timers if timer[1] in _NOTIFYING])
        _for_threads(tenant, [timer[3:] for timer in timers if timer[1] is Phase.WINDOW])


def _for_messages(tenant: Tenant, messages: list[facts.Posted]) -> None:
    channels = tenant.channels
    channels.read_ahead([fact.channel_id for fact in messages])
    tenant.threads.read_ahead([fact.thread_id for fact in messages])
    tenant.badges.read_ahead([fact.author_id for fact in messages])
    dms = [fact for fact in messages if (found := channels.get(fact.channel_id)) and found.dm]
    tenant.readers.read_ahead([fact.channel_id for fact in dms])
    told = [(u, fact) for fact in messages for u in fact.mentions[: _FEW - 1]]
    for fact in dms:
        if len(readers := tenant.readers[fact.channel_id]) <= _FEW:
            told += [(user_id, fact) for user_id in readers if user_id != fact.author_id]
    _for_people(tenant, [user_id for user_id, _ in told])
    _for_threads(tenant, [(user_id, fact.thread_id) for user_id, fact in told])
    _for_readers(tenant, [(user_id, fact.channel_id) for user_id, fact in told])


def _for_people(tenant: Tenant, user_ids: Sequence[str]) -> None:
    """Read the rows that a notification of each of these people needs."""
    tenant.profiles.read_ahead(user_ids)
    tenant.registrations.read_ahead(user_ids)
    tenant.devices.read_ahead(user_ids)
    tenant.feeds.read_ahead(user_ids)
    tenant.badges.read_ahead(user_ids)
    tenant.todos.read_ahead(user_ids)
    tenant.counted_requests.read_ahead(user_ids)
    tenant.deliveries.read_ahead(user_ids)


def _for_threads(tenant: Tenant, in_threads: list[Pair]) -> None:
    tenant.cursors.read_ahead(in_threads)
    tenant.counting.read_ahead(in_threads)


def _for_readers(tenant: Tenant, in_channels: list[Pair]) -> None:
    tenant.memberships.read_ahead(in_channels)
    if not tenant.preferences.is_unused:
        tenant.preferences.read_ahead([(u, f"channel:{name}") for u, name in in_channels])
