"""Facts about channels, access and groups."""

from tocsin.processors.recipient import badge, windows
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.fanout import caught_up
from tocsin.processors.recipient.levels import update_subscription
from tocsin.processors.recipient.preferences import review_by, set_preference
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.tables.compact import shared, with_name, without_name
from tocsin.tables.people import Person, membership_of
from tocsin.tables.tenant import Audience, channel_of, unlist


def channel_declared(step: Step, fact: facts.ChannelDeclared) -> None:
    tenant, channel_id = step.tenant, shared(fact.channel_id)
    audience = tenant.audiences.setdefault(channel_id, Audience())
    readers = [caught_up(step, user_id) for user_id in sorted(audience.readers)]
    old = tenant.channels.get(channel_id)
    new = tenant.channels[channel_id] = channel_of(fact.dm, fact.space_id, fact.default_level)
    tenant.save("channels", new, channel_id)
    for person in readers:
        if update_subscription(step, person, channel_id) or (old and old.dm != new.dm):
            badge.recount(step, person, audience.threads)


def access_changed(step: Step, fact: facts.AccessChanged) -> None:
    tenant, channel_id = step.tenant, shared(fact.channel_id)
    audience = tenant.audiences[channel_id]
    for user_id, until in fact.until.items():
        person = caught_up(step, user_id)
        if until <= step.now:
            lose_access(step, person, channel_id)
            continue
        held = person.memberships.get(channel_id)
        membership = membership_of(held.since if held else fact.epoch, until)
        person.memberships[channel_id] = membership
        tenant.save("memberships", membership, person.id, channel_id)
        audience.readers = with_name(audience.readers, person.id)
        update_subscription(step, person, channel_id)
        review_by(step, person, until)


def lose_access(step: Step, person: Person, channel_id: str) -> None:
    tenant = step.tenant
    if person.memberships.pop(channel_id, None) is None:
        return
    tenant.save("memberships", None, person.id, channel_id)
    audience = tenant.audiences[channel_id]
    audience.readers = without_name(audience.readers, person.id)
    audience.subscribers = without_name(audience.subscribers, person.id)

    thread_ids, counting = audience.threads, badge.counting_threads(step, person)
    if len(thread_ids) > len(person.cursors) + len(counting):
        known = {*counting, *person.cursors} & tenant.threads.keys()
        thread_ids = [name for name in known if tenant.threads[name].channel_id == channel_id]
    for thread_id in thread_ids:
        cursor = person.cursors.get(thread_id)
        if cursor is not None and (cursor.window_end or cursor.mentions):
            windows.close(step, person, thread_id)
            cursor.mentions = ()
    badge.recount(step, person, thread_ids)
    deliveries.drop_all(step, person, "no_access", lambda d: d.notice.channel_id == channel_id)


def channel_gone(step: Step, fact: facts.ChannelGone) -> None:
    tenant, channel_id = step.tenant, fact.channel_id
    audience = tenant.audiences[channel_id]
    for user_id in sorted(audience.readers):
        lose_access(step, caught_up(step, user_id), channel_id)
    for thread_id in audience.threads:
        del tenant.threads[thread_id]
        tenant.save("threads", None, thread_id)
    del tenant.audiences[channel_id], tenant.channels[channel_id]
    tenant.save("channels", None, channel_id)


def threads_gone(step: Step, fact: facts.ThreadsGone) -> None:
    tenant, gone = step.tenant, set(fact.thread_ids)
    for person in tenant.people.values():
        if not gone.isdisjoint(person.cursors):
            for thread_id in gone.intersection(person.cursors):
                del person.cursors[thread_id]
                tenant.save("cursors", None, person.id, thread_id)
    for thread_id in fact.thread_ids:
        for user_id in sorted(tenant.thread_preferences.get(thread_id, ())):
            set_preference(step, caught_up(step, user_id), "thread", thread_id, None)


def group_changed(step: Step, fact: facts.GroupChanged) -> None:
    for user_id in fact.user_ids:
        set_group(step, step.tenant.person(user_id), fact.group_id, fact.until)


def set_group(step: Step, person: Person, group_id: str, until: int) -> None:
    tenant = step.tenant
    if until > step.now:
        person.own("groups")[group_id] = until
        tenant.group_members.setdefault(group_id, set()).add(person.id)
        tenant.save("groups", until, person.id, group_id)
        review_by(step, person, until)
    elif person.groups.pop(group_id, None):
        unlist(tenant.group_members, group_id, person.id)
        tenant.save("groups", None, person.id, group_id)
