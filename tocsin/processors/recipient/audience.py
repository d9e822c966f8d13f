"""Facts about channels, access and groups."""

from tocsin.processors.recipient import badge, windows
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.fanout import attend
from tocsin.processors.recipient.levels import list_as_hearing
from tocsin.processors.recipient.preferences import review_by, set_preference
from tocsin.processors.recipient.turn import Turn
from tocsin.schemas import facts
from tocsin.tables.compact import shared, with_name, without_name
from tocsin.tables.people import Person, membership_of
from tocsin.tables.tenant import Audience, channel_of, unlist


def channel_declared(turn: Turn, fact: facts.ChannelDeclared) -> None:
    tenant, channel_id = turn.tenant, shared(fact.channel_id)
    audience = tenant.audiences.setdefault(channel_id, Audience())
    readers = [attend(turn, user_id) for user_id in sorted(audience.readers)]
    old = tenant.channels.get(channel_id)
    new = tenant.channels[channel_id] = channel_of(fact.dm, fact.space_id, fact.default_level)
    tenant.save("channels", new, channel_id)
    for person in readers:
        if list_as_hearing(turn, person, channel_id) or (old and old.dm != new.dm):
            badge.recount(turn, person, audience.threads)


def access_changed(turn: Turn, fact: facts.AccessChanged) -> None:
    tenant, channel_id = turn.tenant, shared(fact.channel_id)
    audience = tenant.audiences[channel_id]
    for user_id, until in fact.until.items():
        person = attend(turn, user_id)
        if until <= turn.now:
            lose_access(turn, person, channel_id)
            continue
        held = person.memberships.get(channel_id)
        membership = membership_of(held.since if held else fact.epoch, until)
        person.memberships[channel_id] = membership
        tenant.save("memberships", membership, person.id, channel_id)
        audience.readers = with_name(audience.readers, person.id)
        list_as_hearing(turn, person, channel_id)
        review_by(turn, person, until)


def lose_access(turn: Turn, person: Person, channel_id: str) -> None:
    tenant = turn.tenant
    if person.memberships.pop(channel_id, None) is None:
        return
    tenant.save("memberships", None, person.id, channel_id)
    audience = tenant.audiences[channel_id]
    audience.readers = without_name(audience.readers, person.id)
    audience.hearing = without_name(audience.hearing, person.id)

    thread_ids, counting = audience.threads, badge.counting_threads(turn, person)
    if len(thread_ids) > len(person.cursors) + len(counting):
        known = {*counting, *person.cursors} & tenant.threads.keys()
        thread_ids = [name for name in known if tenant.threads[name].channel_id == channel_id]
    for thread_id in thread_ids:
        cursor = person.cursors.get(thread_id)
        if cursor is not None and (cursor.window_end or cursor.mentions):
            windows.close(turn, person, thread_id)
            cursor.mentions = ()
    badge.recount(turn, person, thread_ids)
    deliveries.drop_all(turn, person, "no_access", lambda d: d.notice.channel_id == channel_id)


def channel_gone(turn: Turn, fact: facts.ChannelGone) -> None:
    tenant, channel_id = turn.tenant, fact.channel_id
    audience = tenant.audiences[channel_id]
    for user_id in sorted(audience.readers):
        lose_access(turn, attend(turn, user_id), channel_id)
    for thread_id in audience.threads:
        del tenant.threads[thread_id]
        tenant.save("threads", None, thread_id)
    del tenant.audiences[channel_id], tenant.channels[channel_id]
    tenant.save("channels", None, channel_id)


def threads_gone(turn: Turn, fact: facts.ThreadsGone) -> None:
    tenant, gone = turn.tenant, set(fact.thread_ids)
    for person in tenant.people.values():
        if not gone.isdisjoint(person.cursors):
            for thread_id in gone.intersection(person.cursors):
                del person.cursors[thread_id]
                tenant.save("cursors", None, person.id, thread_id)
    for thread_id in fact.thread_ids:
        for user_id in sorted(tenant.opinions.get(thread_id, ())):
            set_preference(turn, attend(turn, user_id), "thread", thread_id, None)


def group_changed(turn: Turn, fact: facts.GroupChanged) -> None:
    for user_id in fact.user_ids:
        set_group(turn, turn.tenant.person(user_id), fact.group_id, fact.until)


def set_group(turn: Turn, person: Person, group_id: str, until: int) -> None:
    tenant = turn.tenant
    if until > turn.now:
        person.own("groups")[group_id] = until
        tenant.group_members.setdefault(group_id, set()).add(person.id)
        tenant.save("groups", until, person.id, group_id)
        review_by(turn, person, until)
    elif person.groups.pop(group_id, None):
        unlist(tenant.group_members, group_id, person.id)
        tenant.save("groups", None, person.id, group_id)
