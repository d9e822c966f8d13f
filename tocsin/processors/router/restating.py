"""Restating: sending the partitions the grants of a workspace that format 1 or 2 stored.

Those formats gave the partitions a row for every reader of every channel. The rows stay. If a
channel may have readers by reference, its direct readers are sent again, and the other rows then
only tell since when each person had been reading. Nobody's access changes.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from tocsin.processors.router import access
from tocsin.processors.router.routing import IDS_PER_FACT, Routing, opening
from tocsin.runtime.state.tables import Table
from tocsin.schemas import events
from tocsin.schemas.time import NEVER
from tocsin.tables.directory import Directory
from tocsin.tables.journal import OF_PERSON
from tocsin.tables.scopes import OWNERS_SCOPE, channel_in


def restate(routing: Routing, upcoming: events.EventData | None) -> Iterator[None]:
    """Restate the workspace's access, yielding after each row so that the caller can pause."""
    directory = routing.directory
    yield from _admit_everybody(routing)
    wide: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for (scope, user_id), until in _stored(directory, Directory.user_grants):
        if channel_in(scope) is None:
            wide[scope, until].append(user_id)
        yield
    for (user_id,), user in _stored(directory, Directory.users):
        if user.owner:
            wide[OWNERS_SCOPE, NEVER].append(user_id)
        yield
    for (scope, until), user_ids in wide.items():
        access.tell_holders(routing, scope, user_ids, until)
        yield
    for (_, user_id), _ in _stored(directory, Directory.members):
        access.linked(routing, [user_id])
        yield
    held = {scope for scope, _ in wide}
    for (channel_id,), channel in _stored(directory, Directory.channels):
        if scopes := (opened := opening(channel_id, channel, routing.epoch)).scopes:
            if _may_be_half_told(upcoming) or any(
                scope in held or directory.group_grants[scope] for scope in scopes
            ):
                # Send the scopes first, because a direct grant may have expired by the partition's
                # clock.
                routing.send_to_each(channel.reach, opened)
                named = directory.user_grants.of(access.direct_scope(channel_id, channel))
                standing = {user_id: end for user_id, end in named.items() if end > routing.now}
                access.tell_readers(routing, channel_id, access.reachable(routing, standing))
                opened = replace(opened, restates=True)
            routing.send_to_each(directory.channels[channel_id].reach, opened)
        yield
    counters = directory.counters.row
    directory.counters.set(replace(counters, restated_after=counters.events))


def _admit_everybody(routing: Routing) -> Iterator[None]:
    """Tell the partitions who is in the workspace.

    Formats 1 and 2 kept that list only with shared accounts, so otherwise it is collected from the
    other tables.
    """
    directory = routing.directory
    if routing.shares:
        named: Iterator[str] = (key[0] for key, _ in _stored(directory, Directory.joined))
    else:
        owners = (key[0] for key, _ in _stored(directory, Directory.journal))
        named = chain(
            (owner.removeprefix(OF_PERSON) for owner in owners if owner.startswith(OF_PERSON)),
            (key[0] for key, _ in _stored(directory, Directory.users)),
            (row.user_id for _, row in _stored(directory, Directory.tokens)),
            (key[1] for key, _ in _stored(directory, Directory.user_grants)),
            (key[1] for key, _ in _stored(directory, Directory.members)),
        )
    while part := list(islice(named, IDS_PER_FACT)):
        (routing.tell_joined if routing.shares else routing.admit)(part)
        yield


def _may_be_half_told(upcoming: events.EventData | None) -> bool:
    """Whether format 2 may have sent only a part of the upcoming event's grant.

    It sent a large grant in parts, before storing its own state. If it stopped midway, the
    partitions have rows for a grant of which the router knows nothing yet.
    """
    if isinstance(upcoming, events.ChannelUpserted):
        return upcoming.kind != "dm"
    return isinstance(upcoming, events.AccessGranted | events.UserUpserted)


def _stored(directory: Directory, table: Table[Any]) -> Iterator[tuple[Any, Any]]:
    return ((key[2:], row) for key, row in directory.state.rows(table.name, directory.id))
