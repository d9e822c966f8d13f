"""Sending changes of access to the inbox partitions.

The router computes only who reads a channel directly. Groups, wider grants and a channel's scopes
are passed on as they are, and the partitions join them: see `recipient/access.py`.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from msgspec.structs import replace

from tocsin.processors.router.routing import Routing, in_parts, opening
from tocsin.schemas import facts
from tocsin.tables.directory import Channel, Directory, LinkTable
from tocsin.tables.scopes import OWNERS_SCOPE, WORKSPACE_SCOPE, channel_in

_EXPIRIES_AN_EVENT = 1000


def direct_scope(channel_id: str, channel: Channel) -> str:
    """The scope whose holders read the channel directly."""
    return f"{'dm' if channel.kind == 'dm' else 'channel'}:{channel_id}"


def is_referred(directory: Directory, channel_id: str, channel: Channel) -> bool:
    """Whether anybody may read the channel by reference."""
    if channel.kind == "private":
        return bool(directory.group_grants[f"channel:{channel_id}"])
    return channel.kind == "channel"


def can_read(routing: Routing, user_id: str, channel_id: str) -> bool:
    """Whether the person can read the channel. Only questions need this in the router.

    For everything else, access is checked in the person's own partition.
    """
    directory = routing.directory
    channel, user = directory.channels.get(channel_id), directory.users[user_id]
    if channel is None or not user.reachable:
        return False
    return any(
        (scope == OWNERS_SCOPE and user.owner)
        or routing.now < (directory.user_grants.get((scope, user_id)) or 0)
        or any(
            routing.now < min(until, directory.members.get((group_id, user_id)) or 0)
            for group_id, until in directory.group_grants[scope].items()
        )
        for scope in _scopes(channel_id, channel)
    )


def readers_of(routing: Routing, channel_id: str) -> Iterator[str]:
    """Yield the channel's readers. A person may appear more than once."""
    directory, found = routing.directory, list[Iterable[str]]()
    for scope in _scopes(channel_id, directory.channels[channel_id]):
        found.append(user_id for user_id, _ in directory.user_grants.walk(scope))
        found += [members_of(routing, group_id) for group_id in directory.group_grants[scope]]
        if scope == OWNERS_SCOPE:
            found.append(user_id for user_id, user in directory.users.walk() if user.owner)
    return (user_id for user_id in chain(*found) if can_read(routing, user_id, channel_id))


def members_of(routing: Routing, group_id: str) -> Iterator[str]:
    members = routing.directory.members.walk(group_id)
    return (user_id for user_id, until in members if routing.now < until)


def _scopes(channel_id: str, channel: Channel) -> tuple[str, ...]:
    return opening(channel_id, channel, 0).scopes or (direct_scope(channel_id, channel),)


def message_epoch(directory: Directory, channel_id: str, channel: Channel) -> int:
    """Return the epoch for a new message: at least that of every gain of access to its channel."""
    gained = directory.counters.row.gained
    is_behind = gained > channel.epoch and is_referred(directory, channel_id, channel)
    return gained if is_behind else channel.epoch


def note_gain(routing: Routing) -> None:
    """Record that this event may have given somebody access by reference."""
    counters = routing.directory.counters
    counters.set(replace(counters.row, gained=routing.epoch))


def set_links(
    routing: Routing, table: LinkTable, target: str, holders: Iterable[str], until: int
) -> list[str]:
    """Set the links' end time, or delete them with zero. Return the holders whose link changed."""
    links, changed = routing.directory.links(table), []
    for holder in holders:
        if links.put((target, holder), until or None) != (until or None):
            changed.append(holder)
    return changed


def tell_readers(routing: Routing, channel_id: str, until: Mapping[str, int]) -> None:
    """Tell the partitions until when these people read the channel directly. Zero ends that."""
    directory = routing.directory
    if any(until.values()):
        directory.channels[channel_id] = replace(
            directory.channels[channel_id], epoch=routing.epoch
        )
    for partition, here in routing.by_partition(until).items():
        routing.introduce(channel_id, partition)
        for part in in_parts(here):
            ends = {user_id: until[user_id] for user_id in part}
            routing.send(partition, facts.AccessChanged(channel_id, routing.epoch, ends, True))


def reachable(routing: Routing, until: Mapping[str, int]) -> dict[str, int]:
    users = routing.directory.users
    return {user_id: end for user_id, end in until.items() if users[user_id].reachable}


def tell_holders(routing: Routing, scope: str, user_ids: Iterable[str], until: int) -> None:
    """Tell the partitions until when these people hold a scope wider than a channel."""
    for partition, here in linked(routing, user_ids).items():
        for part in in_parts(here):
            routing.send(partition, facts.GrantChanged(scope, routing.epoch, until, part))


def linked(routing: Routing, user_ids: Iterable[str]) -> dict[int, list[str]]:
    """Group the people by partition, and link those partitions.

    A linked partition is told of all access by reference from then on.
    """
    grouped = routing.by_partition(user_ids)
    for partition in grouped:
        _link(routing, partition)
    return grouped


def introduce_to_linked(routing: Routing, channel_id: str) -> None:
    directory = routing.directory
    channel = directory.channels.get(channel_id)
    if channel is not None and is_referred(directory, channel_id, channel):
        routing.introduce_to_each(channel_id, directory.counters.row.linked)


def _link(routing: Routing, partition: int) -> None:
    directory = routing.directory
    counters = directory.counters.row
    if counters.linked >> partition & 1:
        return
    directory.counters.set(replace(counters, linked=counters.linked | 1 << partition))
    channel_ids = set(directory.open_channels[WORKSPACE_SCOPE])
    for scope, group_id in directory.granted_groups.of(WORKSPACE_SCOPE).values():
        until = directory.group_grants[scope][group_id]
        routing.send(partition, facts.GrantChanged(scope, routing.epoch, until, (), (group_id,)))
        channel = directory.channels.get(channel_id := channel_in(scope) or "")
        if channel is not None and channel.kind == "private":
            channel_ids.add(channel_id)
    for channel_id in sorted(channel_ids):
        routing.introduce(channel_id, partition)


def forget_expired(directory: Directory, now: int) -> None:
    """Drop some expired grants and group memberships. The partitions already know their ends."""
    for _ in range(_EXPIRIES_AN_EVENT):
        if directory.expiries.first_due > now:
            return
        _, table, target, holder = directory.expiries.first
        directory.links(table)[target, holder] = None
