"""Who is in the audience of a request. It is walked in ID order, and never held in memory.

An audience has the members that it had when its event was applied. Somebody who leaves later has
the request decided first, and somebody who joins later is left out by their later epoch.
"""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby

from tocsin.processors.recipient.access import can_read, reads_since
from tocsin.processors.recipient.levels import default_level, level_in, subscribers_of
from tocsin.processors.recipient.step import Moment
from tocsin.runtime.state.store import encode_key
from tocsin.schemas.facts import Audience, Notice
from tocsin.tables.people import as_link


def walk(
    moment: Moment, notice: Notice, audience: Audience, after: str | None
) -> Iterator[tuple[str, bool]]:
    """Yield the audience's candidates after an ID, in order, each with whether they are in it."""
    tenant = moment.tenant
    if audience.name == "everyone":
        for user_id, since in tenant.people.walk(after):
            yield user_id, since <= audience.epoch and user_id not in audience.except_ids
        return
    sources = [tenant.group_members.walk(name, after) for name in audience.group_ids]
    lists: list[Iterable[str]] = [(user_id for user_id, _ in each) for each in sources]
    if audience.name is not None and (notice.channel_id or "") in tenant.channels:
        lists += _possible_readers(moment, notice, audience, after)
    for user_id, _ in groupby(merge(*lists, key=encode_key)):
        yield user_id, includes(moment, notice, audience, user_id)


def _possible_readers(
    moment: Moment, notice: Notice, audience: Audience, after: str | None
) -> list[Iterable[str]]:
    tenant, channel_id = moment.tenant, notice.channel_id or ""
    channel = tenant.channels[channel_id]
    if audience.name == "followers" and (channel.default_level or default_level(moment)) != "all":
        # Walk only those who have chosen to follow, who are far fewer than the readers.
        subscribers_of(moment, channel_id)  # this updates the index of subscribers
        listed = tenant.readers if channel.dm else tenant.subscribers
        by_thread = tenant.thread_preferences.walk(notice.about or "", after)
        sources = [listed.walk(channel_id, after), by_thread]
    else:
        sources = [tenant.readers.walk(channel_id, after)]
        for scope in channel.scopes:
            sources.append(tenant.holders.walk(scope, after))
            groups = tenant.group_grants[scope]
            sources += [tenant.group_members.walk(name, after) for name in groups]
    return [(user_id for user_id, _ in each) for each in sources]


def includes(moment: Moment, notice: Notice, audience: Audience, user_id: str) -> bool:
    tenant, channel_id = moment.tenant, notice.channel_id or ""
    if user_id in audience.except_ids:
        return False
    if audience.name == "everyone":
        return user_id in tenant.people and tenant.people[user_id] <= audience.epoch
    for group_id in audience.group_ids:
        member = tenant.groups[user_id].get(group_id)
        if member and as_link(member).since <= audience.epoch:
            return True
    return (
        audience.name is not None
        and channel_id in tenant.channels
        and can_read(tenant, user_id, channel_id)
        and reads_since(tenant, user_id, channel_id) <= audience.epoch
        and (
            audience.name == "readers"
            or level_in(moment, user_id, channel_id, notice.about)[0] == "all"
        )
    )


def is_passed(user_id: str, after: str | None) -> bool:
    return after is not None and encode_key(user_id) <= encode_key(after)
