"""Who can read a channel, and since when.

A person reads a channel directly or by reference. Direct access is one row for the person and the
channel: they take part in the DM, or a grant names them both. Access by reference is a path of
links, each stored once: from the person, perhaps through a group, to a scope that opens the
channel.

Every link records the epoch at which it began. An ended link leaves its term: its first and last
epoch. A path gave access while all of its links existed, and a person's access counts as unbroken
for as far back as the terms of their paths touch or overlap.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from tocsin.schemas.time import NEVER
from tocsin.tables.common import Link, Terms
from tocsin.tables.people import Membership, as_link
from tocsin.tables.scopes import OWNERS_SCOPE, WORKSPACE_SCOPE, channel_in
from tocsin.tables.tenant import Tenant


def can_read(tenant: Tenant, user_id: str, channel_id: str, at: int = 0) -> bool:
    """Whether the person can read the channel.

    Without `at`, an expired grant still counts until its timer removes it.
    """
    row = tenant.memberships.get((user_id, channel_id))
    if row is not None and at < row.until and (row.direct or not _is_restated(tenant, channel_id)):
        return True
    return at < _referred_until(tenant, user_id, channel_id)


def can_be_told(tenant: Tenant, user_id: str, channel_id: str, at: int = 0) -> bool:
    """A faster `can_read` for fan-outs, which reads no row for a listed subscriber.

    Do not use it in the middle of a change of access, when that list may be out of date.
    """
    is_listed = (
        not tenant.subscribers.is_unused
        and (channel := tenant.channels.get(channel_id)) is not None
        and not channel.dm
        and user_id in tenant.subscribers[channel_id]
    )
    return (is_listed and at < tenant.expiries.first_due) or can_read(
        tenant, user_id, channel_id, at
    )


def reads_until(tenant: Tenant, user_id: str, channel_id: str) -> int:
    """Return when the person's longest-lasting access ends, or zero if they have none."""
    row = direct_access(tenant, user_id, channel_id)
    return max(row.until if row else 0, _referred_until(tenant, user_id, channel_id))


def direct_access(tenant: Tenant, user_id: str, channel_id: str) -> Membership | None:
    row = tenant.memberships.get((user_id, channel_id))
    return row if row is None or row.direct or not _is_restated(tenant, channel_id) else None


def _is_restated(tenant: Tenant, channel_id: str) -> bool:
    channel = tenant.channels.get(channel_id)
    return channel is not None and channel.restated > 0


def _referred_until(tenant: Tenant, user_id: str, channel_id: str) -> int:
    channel = tenant.channels.get(channel_id)
    if channel is None or not channel.scopes:
        return 0
    until, own = 0, tenant.grants[user_id]
    for scope in channel.scopes:
        if scope in own:
            until = max(until, own[scope].until)
        if grants := tenant.group_grants[scope]:
            groups = tenant.groups[user_id]
            for group_id in groups if len(groups) < len(grants) else grants:
                if group_id in groups and group_id in grants:
                    until = max(until, min(grants[group_id].until, as_link(groups[group_id]).until))
        if until == NEVER:
            break
    return until if until and tenant.profiles[user_id].reachable else 0


def reads_since(tenant: Tenant, user_id: str, channel_id: str) -> int:
    """Return the epoch at which a current reader last gained access."""
    if (row := direct_access(tenant, user_id, channel_id)) is not None:
        return row.since
    since = NEVER
    terms = _terms_of_access(tenant, user_id, channel_id)
    for start, end in sorted(terms, key=lambda term: term[1], reverse=True):
        if start < since <= end:
            since = start
    return max(since, tenant.profiles[user_id].since)


def news_since(tenant: Tenant, user_id: str, channel_id: str, thread_id: str) -> int:
    """Return the first epoch whose messages in the thread can be unread for this reader."""
    carried = tenant.cursors[user_id, thread_id].since
    return reads_since(tenant, user_id, channel_id) if carried is None else carried


def _terms_of_access(tenant: Tenant, user_id: str, channel_id: str) -> Iterator[tuple[int, int]]:
    channel, former = tenant.channels[channel_id], tenant.former_links[user_id]
    if (row := tenant.memberships.get((user_id, channel_id))) is not None:
        yield row.since, channel.restated
    yield from former.get(f"reader:{channel_id}", ())
    openings = [(scope, start, NEVER) for scope, start in channel.scopes.items()]
    for scope, *opening in (*openings, *channel.former_scopes):
        held = _terms(tenant.grants[user_id].get(scope), former.get(scope))
        grants, former_grants = tenant.group_grants[scope], tenant.former_grants[scope]
        for group_id in grants.keys() | former_grants.keys() if grants or former_grants else ():
            member, was_member = (
                tenant.groups[user_id].get(group_id),
                former.get(f"group:{group_id}"),
            )
            if member or was_member:
                inside = _terms(as_link(member) if member else None, was_member)
                held += _overlaps(inside, _terms(grants.get(group_id), former_grants.get(group_id)))
        yield from _overlaps(held, [(opening[0], opening[1])])


def _terms(standing: Link | None, ended: Terms | None) -> list[tuple[int, int]]:
    return [*(ended or ()), *([(standing.since, NEVER)] if standing else ())]


def _overlaps(one: list[tuple[int, int]], other: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(max(a, c), min(b, d)) for a, b in one for c, d in other if a <= d and c <= b]


def readers_of(tenant: Tenant, channel_id: str, among: set[str] | None = None) -> Collection[str]:
    """Return the channel's readers from the indexes, without reading any person's rows."""
    channel, named = tenant.channels[channel_id], tenant.readers[channel_id]
    if among is None and not channel.restated and not channel.scopes:
        return named

    def some(people: Mapping[str, bool]) -> Iterable[str]:
        return people if among is None else people.keys() & among

    found: set[str] = set()
    for scope in channel.scopes:
        found.update(some(tenant.holders[scope]))
        for group_id in list(tenant.group_grants[scope]):
            found.update(some(tenant.group_members[group_id]))
    if found:
        found -= tenant.unreachable[tenant.id].keys() & found
    found.update(u for u in some(named) if named[u] or not channel.restated)
    return found


def has_links(tenant: Tenant, user_id: str) -> bool:
    return bool(tenant.groups[user_id] or tenant.grants[user_id])


def scopes_held(tenant: Tenant, user_id: str) -> set[str]:
    found = set(tenant.grants[user_id])
    for group_id in list(tenant.groups[user_id]):
        found.update(tenant.scopes_of_group[group_id])
    return {WORKSPACE_SCOPE if scope == OWNERS_SCOPE else scope for scope in found}


def channels_under(tenant: Tenant, scope: str) -> list[str]:
    if (channel_id := channel_in(scope)) is None:
        return list(tenant.open_channels[WORKSPACE_SCOPE if scope == OWNERS_SCOPE else scope])
    channel = tenant.channels.get(channel_id)
    return [channel_id] if channel is not None and scope in channel.scopes else []


def channels_of(tenant: Tenant, user_id: str) -> list[str]:
    """Return every channel that the person can read. There may be thousands."""
    found = {c for c in tenant.memberships.of(user_id) if direct_access(tenant, user_id, c)}
    return sorted(found | channels_referred(tenant, user_id))


def channels_referred(tenant: Tenant, user_id: str) -> set[str]:
    found: set[str] = set()
    for scope in scopes_held(tenant, user_id) if tenant.profiles[user_id].reachable else ():
        found.update(channels_under(tenant, scope))
    return found


def channels_once_direct(tenant: Tenant, user_id: str) -> set[str]:
    """Return the channels where the person's access by reference may have begun as direct."""
    names = (name.partition(":") for name in tenant.former_links[user_id])
    return {channel_id for kind, _, channel_id in names if kind == "reader"}
