"""Events about people, groups, channels and grants."""

from collections.abc import Iterable
from datetime import datetime
from functools import reduce
from operator import xor

from msgspec.structs import replace

from tocsin.processors.router import access, questions, runs
from tocsin.processors.router.routing import Routing, declaration, in_parts, opening
from tocsin.schemas import events, facts
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.time import NEVER, to_instant
from tocsin.tables.directory import Channel, User
from tocsin.tables.scopes import OWNERS_SCOPE, WORKSPACE_SCOPE, channel_in


def user_upserted(routing: Routing, data: events.UserUpserted) -> None:
    directory, user_id = routing.directory, data.user_id
    old = directory.users[user_id]
    new = User(
        data.kind or old.kind,
        old.active if data.active is None else data.active,
        old.owner if data.workspace_owner is None else data.workspace_owner,
    )
    directory.users[user_id], is_back = new, new.reachable and not old.reachable
    if data.time_zone is not None:
        directory.zones[user_id] = data.time_zone
    changed = facts.ProfileChanged(user_id, new.reachable, data.time_zone, locale=data.locale)
    routing.tell(user_id, replace(changed, since=routing.epoch) if is_back else changed)
    if new.owner != old.owner:
        access.tell_holders(routing, OWNERS_SCOPE, [user_id], NEVER if new.owner else 0)
    if is_back or new.owner > old.owner:
        access.note_gain(routing)
    for scope in directory.scopes_of_user.of(user_id) if old.reachable != new.reachable else ():
        until = directory.user_grants[scope, user_id] if is_back else 0
        _tell_if_direct(routing, scope, {user_id: until})


def user_erased(routing: Routing, data: events.UserErased) -> None:
    directory, user_id = routing.directory, data.user_id
    questions.forget_person(directory, user_id)
    directory.forget(user_id)
    runs.forget_person(directory, user_id)
    routing.tell(user_id, facts.Erased(user_id))
    if routing.meaning.erases_everywhere:
        routing.send_to_all(facts.AuthorErased(user_id))
    if routing.meaning.completes_erasures:
        directory.erasures[routing.now] = True


def members_added(routing: Routing, data: events.GroupMembersAdded) -> None:
    _set_members(routing, data.group_id, data.user_ids, _end(routing, data.expires_at))


def members_removed(routing: Routing, data: events.GroupMembersRemoved) -> None:
    _set_members(routing, data.group_id, data.user_ids, 0)


def access_granted(routing: Routing, data: events.AccessGranted) -> None:
    _set_grants(routing, data, _end(routing, data.expires_at))


def access_revoked(routing: Routing, data: events.AccessRevoked) -> None:
    _set_grants(routing, data, 0)


def channel_upserted(routing: Routing, data: events.ChannelUpserted) -> None:
    directory, channel_id = routing.directory, data.channel_id
    thread = directory.threads.get(channel_id)
    if thread is not None and thread.channel_id != channel_id:
        cause = f"is the ID of a thread in channel {thread.channel_id!r}"
        raise InvalidEvent("data.channel_id", cause)

    old = directory.channels.get(channel_id)
    new = replace(old or Channel(), kind=data.kind or (old or Channel()).kind)
    if data.space_id is not None:
        new = replace(new, space_id=data.space_id or None)
    if (level := data.default_level) is not None:
        new = replace(new, default_level=None if level == "inherit" else level)

    if routing.meaning.pairs_dms and (data.participants is not None or not new.pair):
        new = replace(new, pair=pair_of(routing, channel_id, new, data.participants))

    opened = opening(channel_id, new, routing.epoch)
    is_reopened = old is None or opened != opening(channel_id, old, routing.epoch)
    directory.channels[channel_id] = replace(new, epoch=routing.epoch) if is_reopened else new
    changes = access.reachable(routing, _set_direct(routing, channel_id, old, data.participants))
    # Send gains first and losses last, so that nobody who stays is without access in between.
    access.tell_readers(routing, channel_id, {u: end for u, end in changes.items() if end})
    if old and is_reopened:
        routing.send_to_each(old.reach, replace(opened, restates=old.kind == "dm"))
    access.introduce_to_linked(routing, channel_id)
    access.tell_readers(routing, channel_id, {u: 0 for u, end in changes.items() if not end})
    # Send this after the losses, so that a higher level never applies to somebody who is leaving.
    if old and declaration(channel_id, old) != declaration(channel_id, new):
        routing.send_to_each(old.reach, declaration(channel_id, new))


def _set_direct(
    routing: Routing, channel_id: str, old: Channel | None, participants: Iterable[str] | None
) -> dict[str, int]:
    """Set the participants, if given. Returns the changes among the channel's direct readers."""
    grants, own = routing.directory.user_grants, f"dm:{channel_id}"
    scope = access.direct_scope(channel_id, routing.directory.channels[channel_id])
    former_scope = old and access.direct_scope(channel_id, old)
    is_other = scope != former_scope
    changes = dict.fromkeys(grants.of(former_scope), 0) if former_scope and is_other else {}
    if participants is not None:
        # Only an existing channel can have participants, because they are deleted with it.
        gone = sorted(grants.of(own).keys() - set(participants)) if old else []
        left = access.set_links(routing, "user_grants", own, gone, 0)
        came = access.set_links(routing, "user_grants", own, participants, NEVER)
        if scope == own:
            changes |= ({} if is_other else dict.fromkeys(left, 0)) | dict.fromkeys(came, NEVER)
    if is_other and (old or scope != own):
        changes |= {user_id: end for user_id, end in grants.of(scope).items() if end > routing.now}
    return changes


def pair_of(
    routing: Routing, channel_id: str, channel: Channel, participants: Iterable[str] | None = None
) -> int:
    if participants is None and channel.kind != "dm":
        return 0
    if participants is None:
        participants = routing.directory.user_grants.of(f"dm:{channel_id}")
    hashes = set(map(routing.author_hash, participants))
    # The result is never zero, because zero means that it has not been computed.
    return facts.GROUP_DM if len(hashes) > 2 else reduce(xor, hashes, 0) or 1


def channel_deleted(routing: Routing, data: events.ChannelDeleted) -> None:
    directory, channel_id = routing.directory, data.channel_id
    channel = directory.channels.get(channel_id)
    reach = channel.reach if channel else 0
    if directory.group_grants[f"channel:{channel_id}"]:
        reach |= directory.counters.row.linked
    for scope in (f"channel:{channel_id}", f"dm:{channel_id}"):
        for table in ("user_grants", "group_grants"):
            access.set_links(routing, table, scope, directory.links(table).of(scope), 0)
    routing.send_to_each(reach, facts.ChannelGone(channel_id))
    if channel is None:
        return
    directory.channels[channel_id] = None
    thread_ids = [channel_id, *directory.side_threads.of(channel_id)]
    for thread_id in thread_ids:
        directory.threads[thread_id] = None
        for agent_id, known in directory.runs.of(thread_id).items():
            questions.close(directory, known[-1].question_id)
            directory.runs[thread_id, agent_id] = None
    # Tell every partition, because anybody may hold a read position. It would hide the messages of
    # a later thread with the same ID.
    for part in in_parts(thread_ids):
        routing.send_to_all(facts.ThreadsGone(part))


def _end(routing: Routing, expires_at: datetime | None) -> int:
    """Return the time at which a link ends, or zero if it already has."""
    until = NEVER if expires_at is None else to_instant(expires_at)
    return until if until > routing.now else 0


def _set_members(routing: Routing, group_id: str, user_ids: Iterable[str], until: int) -> None:
    changed = access.set_links(routing, "members", group_id, user_ids, until)
    if changed and until and routing.directory.scopes_of_group[group_id]:
        access.note_gain(routing)
    for partition, here in access.linked(routing, changed).items():
        for part in in_parts(here):
            routing.send(partition, facts.GroupChanged(group_id, until, part, routing.epoch))


def _set_grants(
    routing: Routing, data: events.AccessGranted | events.AccessRevoked, until: int
) -> None:
    scope = WORKSPACE_SCOPE if data.scope == "workspace" else f"{data.scope}:{data.scope_id}"
    channel_id = channel_in(scope)
    group_ids = access.set_links(routing, "group_grants", scope, data.group_ids, until)
    user_ids = access.set_links(routing, "user_grants", scope, data.user_ids, until)
    for part in in_parts(group_ids):
        changed = facts.GrantChanged(scope, routing.epoch, until, (), part)
        routing.send_to_each(routing.directory.counters.row.linked, changed)
    if until and (group_ids or (user_ids and channel_id is None)):
        access.note_gain(routing)
    if channel_id is None:
        access.tell_holders(routing, scope, user_ids, until)
        return
    if group_ids:
        access.introduce_to_linked(routing, channel_id)
    _tell_if_direct(routing, scope, access.reachable(routing, dict.fromkeys(user_ids, until)))


def _tell_if_direct(routing: Routing, scope: str, until: dict[str, int]) -> None:
    channel = routing.directory.channels.get(channel_id := channel_in(scope) or "")
    if channel is not None and scope == access.direct_scope(channel_id, channel):
        access.tell_readers(routing, channel_id, until)
