"""Facts about channels, access and groups."""

from msgspec.structs import replace

from tocsin.processors.recipient import access, badge, entries, losses
from tocsin.processors.recipient.fanout import before_recount, catch_up
from tocsin.processors.recipient.levels import (
    forget_subscribers,
    subscribers_of,
    update_subscription,
)
from tocsin.processors.recipient.preferences import recount_channel, set_preference
from tocsin.processors.recipient.step import Step
from tocsin.runtime.state.views import Groups
from tocsin.schemas import facts
from tocsin.tables.common import MAX_TERMS, Channel, Link, Terms
from tocsin.tables.people import Membership, as_link
from tocsin.tables.scopes import channel_in
from tocsin.tables.tenant import Tenant


def channel_declared(step: Step, fact: facts.ChannelDeclared) -> None:
    tenant, channel_id = step.tenant, fact.channel_id
    old = tenant.channels.get(channel_id)
    if old is None:
        tenant.channels[channel_id] = Channel(fact.dm, fact.space_id, fact.default_level, fact.pair)
        return
    new = replace(
        old, dm=fact.dm, space_id=fact.space_id, default_level=fact.default_level, pair=fact.pair
    )
    if new == old:
        return
    user_ids = losses.people_at_stake(step, channel_id)
    for user_id in sorted(user_ids):
        before_recount(step, user_id)
    tenant.channels[channel_id] = new
    forget_subscribers(step, channel_id)
    if tenant.threads_of[channel_id]:
        for user_id in sorted(user_ids):
            recount_channel(step, user_id, channel_id)
        # New subscribers lose nothing, and may be everybody. So only their indexes are updated, as
        # in a restore, and no row is written.
        newcomers = sorted(set(subscribers_of(step, channel_id)) - user_ids)
        for user_id in newcomers:
            recount_channel(replace(step, is_restoring=True), user_id, channel_id)
        if newcomers:
            tenant.channels[channel_id] = replace(new, loud_since=step.now)
        if newcomers or new.dm != old.dm:
            entries.outdate_all(step)


def channel_opened(step: Step, fact: facts.ChannelOpened) -> None:
    tenant, channel_id = step.tenant, fact.channel_id
    old = tenant.channels[channel_id]
    _reach_epoch(tenant, fact.epoch)
    ended = [
        (s, since, fact.epoch) for s, since in sorted(old.scopes.items()) if s not in fact.scopes
    ]
    new = replace(
        old,
        scopes={scope: old.scopes.get(scope, fact.epoch) for scope in fact.scopes},
        former_scopes=(*old.former_scopes, *ended)[-MAX_TERMS:],
        restated=old.restated or (fact.epoch if fact.restates else 0),
    )
    if not (ended or old.dm):
        tenant.channels[channel_id] = new
        return
    with losses.of_a_channel(step, channel_id):
        tenant.channels[channel_id] = new


def access_changed(step: Step, fact: facts.AccessChanged) -> None:
    tenant, channel_id = step.tenant, fact.channel_id
    # If the channel has no direct readers yet, there is no need to look each person up.
    is_empty = len(fact.until) > 1 and not tenant.readers.has_any(channel_id)
    is_referred = any(
        tenant.holders.has_any(scope) or tenant.group_grants[scope]
        for scope in tenant.channels[channel_id].scopes
    )
    is_indexed = channel_id in tenant.subscribed
    for user_id, until in fact.until.items():
        if until <= step.now:
            end_membership(step, user_id, channel_id)
            continue
        if user_id in tenant.backlog:
            catch_up(step, user_id)
        key = user_id, channel_id
        is_new = is_empty or key not in tenant.memberships
        if (is_referred or not is_new) and access.can_read(tenant, *key):
            since = access.reads_since(tenant, *key)
            tenant.memberships[key] = Membership(since, until, fact.direct)
            continue
        row = Membership(fact.epoch, until, fact.direct)
        if is_new:
            tenant.memberships.add(key, row)
        else:
            tenant.memberships[key] = row
        if is_indexed:
            update_subscription(step, *key)


def end_membership(step: Step, user_id: str, channel_id: str) -> None:
    """End direct access. If the person still reads by reference, keep the earlier start."""
    tenant, key = step.tenant, (user_id, channel_id)
    if key not in tenant.memberships:
        return
    since = access.reads_since(tenant, *key)
    with losses.of_a_reader(step, *key):
        tenant.memberships[key] = None
        if access.can_read(tenant, *key) and since < access.reads_since(tenant, *key):
            tenant.former_links[user_id, f"reader:{channel_id}"] = ((since, tenant.epoch.row),)


def group_changed(step: Step, fact: facts.GroupChanged) -> None:
    groups = step.tenant.groups
    _reach_epoch(step.tenant, fact.epoch)
    for user_id in fact.user_ids:
        if fact.until <= step.now:
            leave_group(step, user_id, fact.group_id)
        else:
            held = groups[user_id].get(fact.group_id)
            groups[user_id, fact.group_id] = _renewed(as_link(held) if held else None, fact)


def grant_changed(step: Step, fact: facts.GrantChanged) -> None:
    tenant, scope = step.tenant, fact.scope
    _reach_epoch(tenant, fact.epoch)
    for user_id in fact.user_ids:
        if fact.until <= step.now:
            end_grant(step, user_id, scope)
        else:
            tenant.grants[user_id, scope] = _renewed(tenant.grants[user_id].get(scope), fact)
    for group_id in fact.group_ids:
        if fact.until <= step.now:
            end_group_grant(step, scope, group_id)
        else:
            held = tenant.group_grants[scope].get(group_id)
            tenant.group_grants[scope, group_id] = _renewed(held, fact)


def leave_group(step: Step, user_id: str, group_id: str) -> None:
    if member := step.tenant.groups[user_id].get(group_id):
        with losses.of_a_person(step, user_id):
            step.tenant.groups[user_id, group_id] = None
            _note_former(step.tenant, user_id, f"group:{group_id}", as_link(member))


def end_grant(step: Step, user_id: str, scope: str) -> None:
    if grant := step.tenant.grants[user_id].get(scope):
        with losses.of_a_person(step, user_id):
            step.tenant.grants[user_id, scope] = None
            _note_former(step.tenant, user_id, scope, grant)


def end_group_grant(step: Step, scope: str, group_id: str) -> None:
    tenant = step.tenant
    if grant := tenant.group_grants[scope].get(group_id):
        with losses.of_a_group(step, scope, group_id):
            tenant.group_grants[scope, group_id] = None
            if (channel_id := channel_in(scope)) is None or channel_id in tenant.channels:
                _add_term(tenant, tenant.former_grants, (scope, group_id), grant)


def _renewed(held: Link | None, fact: facts.GroupChanged | facts.GrantChanged) -> Link:
    return Link(held.since if held else fact.epoch, fact.until)


def _reach_epoch(tenant: Tenant, epoch: int) -> None:
    if epoch > tenant.epoch.row:
        tenant.epoch.set(epoch)


def _note_former(tenant: Tenant, user_id: str, name: str, ended: Link) -> None:
    """Keep an ended link's term. If the person has no link left, forget all their terms.

    Former terms only matter as the earlier part of an access that still goes on.
    """
    if access.has_links(tenant, user_id):
        _add_term(tenant, tenant.former_links, (user_id, name), ended)
        return
    for other in list(tenant.former_links[user_id]):
        tenant.former_links[user_id, other] = None


def _add_term(tenant: Tenant, table: Groups[str, Terms], key: tuple[str, str], ended: Link) -> None:
    earlier = table[key[0]].get(key[1], ())
    table[key] = (*earlier, (ended.since, tenant.epoch.row))[-MAX_TERMS:]


def channel_gone(step: Step, fact: facts.ChannelGone) -> None:
    """Delete a channel's rows. It may have grants even if it was never declared."""
    tenant, channel_id = step.tenant, fact.channel_id
    if channel_id in tenant.channels:
        with losses.of_a_channel(step, channel_id):
            tenant.channels[channel_id] = None
            named = sorted(tenant.readers[channel_id])
            for user_id in named:
                tenant.memberships[user_id, channel_id] = None
        for user_id in named:
            badge.forget_if_alone(step, user_id)
    for thread_id in list(tenant.threads_of[channel_id]):
        tenant.threads[thread_id] = None
    for table in tenant.group_grants, tenant.former_grants:
        for group_id in list(table[scope := f"channel:{channel_id}"]):
            table[scope, group_id] = None


def threads_gone(step: Step, fact: facts.ThreadsGone) -> None:
    tenant = step.tenant
    for thread_id in fact.thread_ids:
        for user_id in tenant.cursor_holders.of(thread_id):
            tenant.cursors[user_id, thread_id] = None
        for user_id in tenant.thread_preferences.of(thread_id):
            before_recount(step, user_id)
            set_preference(step, user_id, f"thread:{thread_id}", None)
