"""Who can read a channel, and telling the partitions when that changes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from heapq import heappop

from tocsin.processors.router.routing import Routing, in_parts
from tocsin.schemas.facts import AccessChanged
from tocsin.schemas.time import NEVER
from tocsin.tables.directory import WORKSPACE_SCOPE, Channel, Directory, wide_scopes


def scopes_of(channel_id: str, channel: Channel) -> tuple[str, ...]:
    """The scopes whose grants open a channel. A DM's participants hold its own scope."""
    if channel.kind == "dm":
        return (f"dm:{channel_id}",)
    return (f"channel:{channel_id}", *wide_scopes(channel))


def readers_among(
    directory: Directory, channel_id: str, user_ids: Iterable[str], now: int
) -> dict[str, int]:
    """Those who can read the channel, each with the end of their longest path to it."""
    channel = directory.channels.get(channel_id)
    if channel is None:
        return {}
    scopes = scopes_of(channel_id, channel)
    to_people = [directory.user_grants[s] for s in scopes if s in directory.user_grants]
    to_groups = [directory.group_grants[s] for s in scopes if s in directory.group_grants]
    groups_of = directory.held["members"]
    readers = {}
    for user_id in user_ids:
        user = directory.users.get(user_id)
        if user is not None and not user.reachable:
            continue
        until = NEVER if user is not None and user.owner and channel.kind == "channel" else 0
        for grants in to_people:
            until = max(until, grants.get(user_id, 0))
        for grants in to_groups:
            for group_id in groups_of.get(user_id, ()):
                if group_id in grants:
                    until = max(until, min(grants[group_id], directory.members[group_id][user_id]))
        if until > now:
            readers[user_id] = until
    return readers


def channels_under(directory: Directory, scopes: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for scope in scopes:
        kind, _, name = scope.partition(":")
        found.update(
            (name,) if kind in ("channel", "dm") else directory.open_channels.get(scope, ())
        )
    return found


def channels_near(directory: Directory, user_id: str, *, as_owner: bool) -> set[str]:
    """Every channel to which the person has a path."""
    scopes = list(directory.held["user_grants"].get(user_id, ()))
    for group_id in directory.held["members"].get(user_id, ()):
        scopes += directory.held["group_grants"].get(group_id, ())
    return channels_under(directory, [*scopes, WORKSPACE_SCOPE] if as_owner else scopes)


def people_near(directory: Directory, channel_id: str, channel: Channel) -> set[str]:
    """Everybody who has a path to the channel."""
    found = set(directory.owners) if channel.kind == "channel" else set()
    for scope in scopes_of(channel_id, channel):
        found.update(directory.user_grants.get(scope, ()))
        for group_id in directory.group_grants.get(scope, ()):
            found.update(directory.members.get(group_id, ()))
    return found


@contextmanager
def reporting_access(
    routing: Routing, channel_ids: Iterable[str], user_ids: Iterable[str]
) -> Iterator[None]:
    """Send whatever the enclosed change does to these people's access to these channels."""
    directory, now, people = routing.directory, routing.now, sorted(set(user_ids))
    before = {name: readers_among(directory, name, people, now) for name in sorted(channel_ids)}
    yield
    for channel_id, old in before.items():
        new = readers_among(directory, channel_id, people, now)
        if new == old:
            continue
        channel = directory.channels[channel_id]
        channel.epoch += 1
        directory.save("channels", channel, channel_id)
        changed = (user_id for user_id in people if old.get(user_id) != new.get(user_id))
        for partition, here in routing.by_partition(changed).items():
            routing.introduce(channel_id, channel, partition)
            for part in in_parts(here):
                until = {user_id: new.get(user_id, 0) for user_id in part}
                routing.send(partition, AccessChanged(channel_id, channel.epoch, until))


def forget_expired(directory: Directory, now: int) -> None:
    """Drop grants and memberships that have ended. The partitions know each end already."""
    while directory.expiries and directory.expiries[0][0] <= now:
        until, table, target, holder = heappop(directory.expiries)
        if directory.links(table).get(target, {}).get(holder) == until:
            directory.unlink(table, target, holder)
