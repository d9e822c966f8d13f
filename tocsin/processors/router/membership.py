"""Events about people, groups, channels and grants."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from tocsin.processors.router import access, runs
from tocsin.processors.router.routing import Routing, declaration, in_parts
from tocsin.schemas import events, facts
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.time import NEVER, to_instant
from tocsin.tables.compact import shared
from tocsin.tables.directory import (
    ORDINARY_USER,
    WORKSPACE_SCOPE,
    Channel,
    LinkTable,
    User,
)


def user_upserted(routing: Routing, data: events.UserUpserted) -> None:
    directory, user_id = routing.directory, data.user_id
    old = directory.users.get(user_id, ORDINARY_USER)
    new = User(
        data.kind or old.kind,
        old.active if data.active is None else data.active,
        old.owner if data.workspace_owner is None else data.workspace_owner,
    )
    routing.tell(user_id, facts.ProfileChanged(user_id, new.reachable, data.time_zone))
    if new != old:
        near = access.channels_near(directory, user_id, as_owner=old.owner or new.owner)
        with access.reporting_access(routing, near, [user_id]):
            directory.set_user(user_id, new)


def user_erased(routing: Routing, data: events.UserErased) -> None:
    directory, user_id = routing.directory, data.user_id
    directory.set_user(user_id, ORDINARY_USER)
    for table in ("user_grants", "members"):
        for target in list(directory.held[table].get(user_id, ())):
            directory.unlink(table, target, user_id)
    for fingerprint in [f for f, owner in directory.tokens.items() if owner.user_id == user_id]:
        del directory.tokens[fingerprint]
        directory.save("tokens", None, fingerprint)
    runs.forget_person(directory, user_id)
    routing.tell(user_id, facts.Erased(user_id))


def members_added(routing: Routing, data: events.GroupMembersAdded) -> None:
    _set_members(routing, data.group_id, data.user_ids, _end(data.expires_at))


def members_removed(routing: Routing, data: events.GroupMembersRemoved) -> None:
    _set_members(routing, data.group_id, data.user_ids, 0)


def access_granted(routing: Routing, data: events.AccessGranted) -> None:
    _set_grants(routing, data, _end(data.expires_at))


def access_revoked(routing: Routing, data: events.AccessRevoked) -> None:
    _set_grants(routing, data, 0)


def channel_upserted(routing: Routing, data: events.ChannelUpserted) -> None:
    directory, channel_id = routing.directory, data.channel_id
    thread = directory.threads.get(channel_id)
    if thread is not None and thread.channel_id != channel_id:
        cause = f"is the ID of a thread in channel {thread.channel_id!r}"
        raise InvalidEvent("data.channel_id", cause)

    old = directory.channels.get(channel_id)
    new = replace(old) if old else Channel()
    new.kind = data.kind or new.kind
    if data.space_id is not None:
        new.space_id = data.space_id or None
    if data.default_level is not None:
        new.default_level = None if data.default_level == "inherit" else data.default_level

    near = set(data.participants or ())
    # Applications declare a channel again for any reason, and it may have a great many readers.
    if old is None or new.kind == "dm" or (old.kind, old.space_id) != (new.kind, new.space_id):
        for version in filter(None, (old, new)):
            near |= access.people_near(directory, channel_id, version)
    with access.reporting_access(routing, [channel_id], near):
        if old:
            directory.unlist_channel(channel_id, old)
        directory.channels[shared(channel_id)] = new
        directory.list_channel(channel_id, new)
        directory.save("channels", new, channel_id)
        if data.participants is not None:
            scope = f"dm:{channel_id}"
            former = sorted(directory.user_grants.get(scope, {}).keys() - set(data.participants))
            _set_links(routing, "user_grants", scope, former, 0)
            _set_links(routing, "user_grants", scope, data.participants, NEVER)
    # After the losses, so that a higher level never counts for somebody who is leaving.
    if old and declaration(channel_id, old) != declaration(channel_id, new):
        routing.send_to_each(old.reach, declaration(channel_id, new))


def channel_deleted(routing: Routing, data: events.ChannelDeleted) -> None:
    directory, channel_id = routing.directory, data.channel_id
    for scope in (f"channel:{channel_id}", f"dm:{channel_id}"):
        for table in ("user_grants", "group_grants"):
            _set_links(routing, table, scope, list(directory.links(table).get(scope, ())), 0)
    channel = directory.channels.pop(channel_id, None)
    if channel is None:
        return
    directory.unlist_channel(channel_id, channel)
    directory.save("channels", None, channel_id)
    thread_ids = [channel_id, *sorted(directory.side_threads.pop(channel_id, ()))]
    for thread_id in thread_ids:
        if directory.threads.pop(thread_id, None):
            directory.save("threads", None, thread_id)
        for agent_id in directory.runs.pop(thread_id, ()):
            directory.save("runs", None, thread_id, agent_id)
    routing.send_to_each(channel.reach, facts.ChannelGone(channel_id))
    # Anybody may hold a read position, and it would swallow the messages of a reused ID.
    for part in in_parts(thread_ids):
        routing.send_to_each((1 << routing.partitions) - 1, facts.ThreadsGone(part))


def _end(expires_at: datetime | None) -> int:
    return NEVER if expires_at is None else to_instant(expires_at)


def _set_links(
    routing: Routing, table: LinkTable, target: str, holders: Iterable[str], until: int
) -> None:
    for holder in holders:
        if until > routing.now:
            routing.directory.link(table, target, holder, until)
        else:
            routing.directory.unlink(table, target, holder)


def _set_members(routing: Routing, group_id: str, user_ids: tuple[str, ...], until: int) -> None:
    directory = routing.directory
    opened = access.channels_under(directory, directory.held["group_grants"].get(group_id, ()))
    with access.reporting_access(routing, opened, user_ids):
        _set_links(routing, "members", group_id, user_ids, until)
    for partition, here in routing.by_partition(user_ids).items():
        for part in in_parts(here):
            routing.send(partition, facts.GroupChanged(group_id, until, part))


def _set_grants(
    routing: Routing, data: events.AccessGranted | events.AccessRevoked, until: int
) -> None:
    directory = routing.directory
    scope = WORKSPACE_SCOPE if data.scope == "workspace" else f"{data.scope}:{data.scope_id}"
    people = set(data.user_ids)
    for group_id in data.group_ids:
        people.update(directory.members.get(group_id, ()))
    with access.reporting_access(routing, access.channels_under(directory, [scope]), people):
        _set_links(routing, "user_grants", scope, data.user_ids, until)
        _set_links(routing, "group_grants", scope, data.group_ids, until)
