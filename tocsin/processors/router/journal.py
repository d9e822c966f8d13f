"""Keeping the events that set lasting facts, and finding those that concern a person.

An event's slot is its type, what it is about, and the fields that it gives. Replaying the newest
event of each slot, in order, gives the current facts. A replaced event is kept for
`kafka.retention`, so that the facts of any moment in that time can be rebuilt. So is an event whose
fact has ended, or whose channel has been deleted.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from tocsin.processors.router.routing import Routing
from tocsin.schemas import events, facts
from tocsin.schemas.envelope import Event
from tocsin.schemas.identity import token_fingerprint
from tocsin.schemas.lookup import MAX_FACTS, FactQuery, Kept
from tocsin.schemas.time import parse_timestamp, to_instant
from tocsin.schemas.upcasting import MEANINGS, upcast
from tocsin.schemas.vocabulary import ADDRESS_ROUTES
from tocsin.tables.directory import Directory
from tocsin.tables.journal import (
    OF_CHANNEL,
    OF_FOLLOWER,
    OF_GROUP,
    OF_KEY,
    OF_PERSON,
    OF_THREAD,
    OF_WORKSPACE,
)
from tocsin.tables.scopes import WORKSPACE_SCOPE

# This replaces an erased person's ID in the events that are kept.
ERASED = "(erased)"
_FOLLOWS_KEPT = 8
_EXPIRED_AN_EVENT = 1000
_SUBJECTS = {
    "scope",
    "scope_id",
    "group_id",
    "channel_id",
    "device_id",
    "provider",
    "app_id",
    "deleted",
}
_OF_A_FOLLOW = {"message_id", "channel_id", "author_id", "thread_id", "thread_kind", "seq", "kind"}

# When an event was appended, its record's offset, and its position in the record.
Location = tuple[int, int, int]


def keep(routing: Routing, event: Event, location: Location) -> None:
    """Journal an event of a `lasting` type that has just been applied."""
    directory, data = routing.directory, event.data
    assert data is not None
    given = data.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"keys"})
    if isinstance(data, events.UserErased):
        _erase(directory, data.user_id)
    elif data.lasting == "token":
        _keep_token(routing, event, location, given)
    elif data.lasting == "holders":
        people, groups = given.pop("user_ids", ()), given.pop("group_ids", ())
        owners = [OF_PERSON + name for name in people] + [OF_GROUP + name for name in groups]
        _put(routing, dict.fromkeys(owners), _kept(event, location, given))
    elif data.lasting == "channel":
        _keep_channel(routing, OF_CHANNEL + given["channel_id"], _kept(event, location, given))
    elif data.lasting == "thread":
        _end_all(routing, owner := OF_THREAD + given["thread_id"])
        directory.journal[owner, f"{location}"] = _kept(event, location, given)
    elif data.lasting == "person":
        _put(routing, [OF_PERSON + given["user_id"]], kept := _kept(event, location, given))
        if given.get("scope") == "thread":
            _keep_after_follow(routing, (given["user_id"], given["scope_id"]), kept)
    else:
        _put(routing, [OF_WORKSPACE], _kept(event, location, given))


def keep_answer(routing: Routing, event: Event, location: Location) -> None:
    """Journal a winning answer, because a replay of another person's events could not judge it."""
    assert isinstance(event.data, events.NotificationAnswered)
    if (key := event.data.collapse_key) is not None:
        given = event.data.model_dump(mode="json", exclude_none=True)
        kept = _ending(routing, _kept(event, location, given))
        routing.directory.journal[OF_KEY + key, f"{location}"] = kept


def keep_follow(
    directory: Directory, event: Event, location: Location, key: tuple[str, str]
) -> None:
    """Journal a reply that may make its author follow the thread.

    It does so unless they have a preference for the thread.
    """
    assert isinstance(event.data, events.MessageCreated)
    row = directory.follows.get(key) or ()
    # A channel's deletion ends its follows, and its IDs may be used again.
    created = row and directory.journal.get((OF_CHANNEL + event.data.channel_id, "created"))
    if not _is_following(row, location[0]) or (created and created.offset > row[-1].offset):
        given = event.data.model_dump(
            mode="json", exclude_unset=True, exclude_none=True, include=_OF_A_FOLLOW
        )
        directory.follows[key] = (*row[1 - _FOLLOWS_KEPT :], _kept(event, location, given))


def forget_ended(routing: Routing) -> None:
    directory, retention = routing.directory, routing.settings.kafka.retention
    for _ in range(_EXPIRED_AN_EVENT):
        if directory.journal_expiries.first_due > routing.now:
            return
        _, owner, slot = directory.journal_expiries.first
        if owner.startswith(OF_FOLLOWER):
            directory.follows[owner[1:], slot] = None
        elif _is_followed(directory, owner, slot, routing.now - retention):
            kept = directory.journal[owner, slot]
            directory.journal[owner, slot] = replace(kept, until=routing.now + retention)
        else:
            directory.journal[owner, slot] = None


def _is_followed(directory: Directory, owner: str, slot: str, before: int) -> bool:
    """Whether this move or deleted channel is still needed for an older reply's follow.

    The reply can be replayed only in the channel where its thread was at the time.
    """
    if not (owner.startswith(OF_THREAD) or slot.startswith(("created ", "deleted "))):
        return False
    moved_here = (key[0] for key in directory.journal_naming.of(owner).values())
    containers = {owner, *(name for name in moved_here if name.startswith(OF_THREAD))}
    rows = (
        directory.follows[k] for name in containers for k in directory.follows_in.of(name).values()
    )
    return any(row[0].at < before and not row[-1].until for row in rows)


def find(
    directory: Directory, query: FactQuery, limit: int | None = MAX_FACTS
) -> list[Kept] | None:
    """Return the events that concern the query in log order, or None if there are too many.

    Their lists of people and groups are cut down to this person and their groups.
    """
    found: dict[Location, Kept] = {}
    for kept in islice(_concerning(directory, query), limit):
        location = kept.at, kept.offset, kept.position
        if (other := found.get(location)) is not None and "group_ids" in kept.data:
            groups = [*other.data.get("group_ids", ()), *kept.data["group_ids"]]
            kept = replace(kept, data=other.data | {"group_ids": groups})
        found[location] = kept
    return [found[location] for location in sorted(found)] if len(found) != limit else None


def restored(kept: Kept, workspace: str) -> Event:
    """Rebuild a journalled event. A registration has no keys, and a fingerprint for its token."""
    model = events.CATALOGUE[kept.type]
    is_valid = model is not events.RegistrationUpserted
    data = model.model_validate(kept.data) if is_valid else model.model_construct(**kept.data)
    head = kept.id, kept.type, kept.time, workspace, kept.source, kept.backfill
    return Event(
        *head,
        None,
        upcast(data, kept.parser_version),
        kept.parser_version,
        MEANINGS[kept.parser_version],
    )


def _concerning(directory: Directory, query: FactQuery) -> Iterator[Kept]:
    def of(owner: str, listed_as: str = "") -> list[Kept]:
        rows = directory.journal.of(owner).values()
        return [
            replace(row, data=row.data | {listed_as: [owner[1:]]})
            if events.CATALOGUE[row.type].lasting == "holders"
            else row
            for row in rows
        ]

    own = of(OF_PERSON + query.user_id, "user_ids")
    for group_id in {row.data["group_id"] for row in own if "group_id" in row.data}:
        own += of(OF_GROUP + group_id, "group_ids")
    yield from own
    yield from of(OF_WORKSPACE)
    for key in query.collapse_keys:
        yield from of(OF_KEY + key)
    channel_ids = set(query.channel_ids)
    for thread_id in query.thread_ids:
        thread = directory.threads.get(thread_id)
        channel_ids.add(thread.channel_id if thread else thread_id)
        follows = directory.follows.get((query.user_id, thread_id)) or ()
        for row in (*of(OF_THREAD + thread_id), *follows):
            channel_ids.add(row.data.get("channel_id", thread_id))
            yield row
    since = query.changes_from
    if since is not None and any(row.at >= since and changes_access(row.type) for row in own):
        named = (row.data["scope_id"] for row in own if row.data.get("scope") == "channel")
        scopes = directory.scopes_of_user.of(query.user_id)
        channel_ids.update(named, (name[3:] for name in scopes if name.startswith("dm:")))
        if directory.users[query.user_id].owner or any(map(_opens_many, own)):
            channel_ids.update(directory.open_channels.of(WORKSPACE_SCOPE))
    for channel_id in channel_ids:
        yield from of(OF_CHANNEL + channel_id)


def changes_access(event_type: str) -> bool:
    model = events.CATALOGUE.get(event_type)
    return model is not None and (model.lasting == "holders" or model is events.UserUpserted)


def _opens_many(kept: Kept) -> bool:
    return kept.data.get("scope") in ("workspace", "space") or "workspace_owner" in kept.data


def _is_following(row: tuple[Kept, ...], now: int) -> bool:
    """Whether the journal already shows the person following the thread.

    A reply during a timed mute starts no follow, but the first one after the mute does.
    """
    if not row or row[-1].type != events.MessageCreated.type:
        return False
    ends = (each.data["muted_until"] for each in row if "muted_until" in each.data)
    return not any(row[-1].at < to_instant(parse_timestamp(end)) <= now for end in ends)


def _kept(event: Event, location: Location, data: dict[str, Any]) -> Kept:
    return Kept(
        *location,
        event.id,
        event.type,
        event.time,
        event.source,
        event.backfill,
        event.parser_version,
        data,
    )


def _keep_channel(routing: Routing, owner: str, kept: Kept) -> None:
    """Journal a channel's event. Its creation is never replaced, since later events need it."""
    journal = routing.directory.journal
    created = journal.get((owner, "created"))
    if kept.type == events.ChannelDeleted.type:
        if created is not None:
            journal[owner, f"created {created.at, created.offset, created.position}"] = created
        journal[owner, f"deleted {kept.at, kept.offset, kept.position}"] = kept
        journal[owner, "created"] = None
        gone = (fact for fact in routing.facts.get(0, ()) if isinstance(fact, facts.ThreadsGone))
        for each in (owner, *(OF_THREAD + name for fact in gone for name in fact.thread_ids)):
            _forget_deleted(routing, each)
    elif created is None:
        journal[owner, "created"] = kept
    else:
        _put(routing, [owner], kept)


def _forget_deleted(routing: Routing, owner: str) -> None:
    """End the events of a deleted channel or thread, and its grants, preferences and follows."""
    directory = routing.directory
    _end_all(routing, owner)
    for key in directory.journal_naming.of(owner).values():
        directory.journal[key] = _ending(routing, directory.journal[key])
    for key in directory.follows_in.of(owner).values() if owner.startswith(OF_THREAD) else ():
        *earlier, last = directory.follows[key]
        directory.follows[key] = (*earlier, _ending(routing, last))


def _end_all(routing: Routing, owner: str) -> None:
    for slot, kept in routing.directory.journal.of(owner).items():
        if not kept.until:
            routing.directory.journal[owner, slot] = _ending(routing, kept)


def _ending(routing: Routing, kept: Kept) -> Kept:
    return replace(kept, until=kept.until or routing.now + routing.settings.kafka.retention)


def _keep_after_follow(routing: Routing, key: tuple[str, str], preference: Kept) -> None:
    """Journal a thread preference. A timed mute interrupts a follow, and any other ends it."""
    follows = routing.directory.follows
    row = follows.get(key) or ()
    if "muted_until" in preference.data:
        follows[key] = (*row[1 - _FOLLOWS_KEPT :], preference)
    elif row and not row[-1].until:
        follows[key] = (*row[1 - _FOLLOWS_KEPT :], _ending(routing, preference))


def _keep_token(routing: Routing, event: Event, location: Location, given: dict[str, Any]) -> None:
    """Journal an event about a token, with the token replaced by its fingerprint.

    A device's newest registration is kept. An event that ends a registration is kept until that
    would have gone stale anyway.
    """
    token = given["token"] = token_fingerprint(given["provider"], given["token"])
    kept, settings = _kept(event, location, given), routing.settings
    owner, told = given["user_id"], (fact for each in routing.facts.values() for fact in each)
    formers = [
        f.user_id for f in told if isinstance(f, facts.Unregistered) and f.fingerprint == token
    ]
    if event.type == events.RegistrationUpserted.type:
        _put(routing, [OF_PERSON + owner], kept)
    elif event.type == events.RegistrationDisabled.type:
        formers.append(owner)
    if given.get("platform", given["provider"]) in ADDRESS_ROUTES:
        _keep_address(routing.directory, kept)
    kept = replace(kept, until=routing.now + settings.push.stale_after + settings.kafka.retention)
    for user_id in formers:
        routing.directory.journal[OF_PERSON + user_id, f"token {location}"] = kept


def _keep_address(directory: Directory, kept: Kept) -> None:
    """Journal an event about an address, without an end time.

    An address never goes stale, and unsubscribing outlasts later registrations.
    """
    owner, name = OF_PERSON + kept.data["user_id"], f"address {kept.data['token']}"
    if kept.type != events.RegistrationUpserted.type:
        is_link = kept.type == events.RegistrationUnsubscribed.type
        cause = f"link {kept.data.get('category')}" if is_link else kept.data.get("reason")
        directory.journal[owner, f"{name} {cause}"] = kept
    elif directory.journal.get((owner, name)) is None:
        directory.journal[owner, name] = kept
    if kept.type == events.RegistrationRemoved.type:
        directory.journal[owner, name] = None


def _put(routing: Routing, owners: Iterable[str], kept: Kept) -> None:
    journal, data = routing.directory.journal, kept.data
    # The slot names the fields, because an event that gives other fields does not replace this one.
    fields = [f"{name}={data[name]!r}" if name in _SUBJECTS else name for name in sorted(data)]
    slot = " ".join([kept.type, *fields])
    for owner in owners:
        if (old := journal.get((owner, slot))) is not None:
            journal.add(
                (owner, f"replaced {old.at, old.offset, old.position}"), _ending(routing, old)
            )
        journal[owner, slot] = kept


def _erase(directory: Directory, user_id: str) -> None:
    """Remove an erased person from other owners' events. Their own went with their rows."""
    for key in directory.journal_naming.of(OF_PERSON + user_id).values():
        kept = directory.journal[key]
        data = {name: _without(user_id, name, value) for name, value in kept.data.items()}
        directory.journal[key] = None if data.get("scope") == "author" else replace(kept, data=data)


def _without(user_id: str, name: str, value: Any) -> Any:
    if name in ("participants", "user_ids"):
        return [ERASED if each == user_id else each for each in value]
    return ERASED if name == "user_id" else value
