"""Losing access. A loss visits only the people who have something at stake in the channel.

That is a feed entry, a mention, a window, a delivery or the level `all`. Each context manager here
wraps a change: it finds such people first, and afterwards checks who can still read.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tocsin.processors.recipient import badge, endings, entries, windows
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.access import can_read, channels_under, readers_of
from tocsin.processors.recipient.fanout import before_recount
from tocsin.processors.recipient.levels import (
    forget_subscribers,
    subscribers_of,
    update_subscription,
)
from tocsin.processors.recipient.step import Moment, Step
from tocsin.tables.feeds import IN_CHANNEL
from tocsin.tables.people import Cursor


@contextmanager
def of_a_person(step: Step, user_id: str) -> Iterator[None]:
    with _visiting(step, {user_id: _channels_at_stake(step, user_id)}):
        yield


@contextmanager
def of_a_reader(step: Step, user_id: str, channel_id: str) -> Iterator[None]:
    with _visiting(step, {user_id: {channel_id}}):
        yield


@contextmanager
def of_a_channel(step: Step, channel_id: str) -> Iterator[None]:
    with _visiting(step, {u: {channel_id} for u in people_at_stake(step, channel_id)}):
        yield


@contextmanager
def of_a_group(step: Step, scope: str, group_id: str) -> Iterator[None]:
    stakes: dict[str, set[str]] = {}
    members = set(step.tenant.group_members[group_id])
    if (channel_ids := channels_if_cheaper(step, scope, len(members))) is None:
        stakes = {user_id: _channels_at_stake(step, user_id) for user_id in sorted(members)}
    for channel_id in channel_ids or ():
        for user_id in people_at_stake(step, channel_id) & members:
            stakes.setdefault(user_id, set()).add(channel_id)
    with _visiting(step, stakes):
        yield


def channels_if_cheaper(moment: Moment, scope: str, people: int) -> list[str] | None:
    """Return the scope's channels, or None if visiting this many people is cheaper."""
    channel_ids = channels_under(moment.tenant, scope) if people else []
    for channel_id in channel_ids:
        people -= 1 + len(moment.tenant.threads_of[channel_id])
        if people < 0:
            return None
    return channel_ids


def people_at_stake(moment: Moment, channel_id: str) -> set[str]:
    tenant = moment.tenant
    found = {held.user_id for held in tenant.holdings.of(IN_CHANNEL + channel_id).values()}
    for number in tenant.unfinished:
        if (waiting := tenant.slices[number]).job.notice.channel_id == channel_id:
            found.update(waiting.user_ids)
    if not tenant.threads_of[channel_id]:
        forget_subscribers(moment, channel_id)
        return found
    for thread_id in list(tenant.threads_of[channel_id]):
        found |= badge.people_involved(moment, thread_id)
    readers = readers_of(tenant, channel_id, found) if found else ()
    return {*readers, *subscribers_of(moment, channel_id)}


def leave_thread(step: Step, user_id: str, thread_id: str) -> None:
    """Remove all that the person has in a thread, except their read position."""
    windows.close(step, user_id, thread_id)
    if step.tenant.cursors[user_id, thread_id].entry is not None:
        entries.put(step, user_id, entries.THREAD + thread_id, None)
    if (cursor := step.tenant.cursors[user_id, thread_id]).is_involved:
        step.tenant.cursors[user_id, thread_id] = Cursor(
            cursor.position, taken_back=cursor.taken_back
        )


def _channels_at_stake(step: Step, user_id: str) -> set[str]:
    before_recount(step, user_id)
    tenant = step.tenant
    thread_ids = {*(badge.own_threads(step, user_id) or ()), *badge.counting_threads(step, user_id)}
    found = {thread.channel_id for name in thread_ids if (thread := tenant.threads.get(name))}
    held = (each.channel_id or "" for each in endings.held_by(step, user_id))
    return found.union(tenant.subscriptions.of(user_id), held)


@contextmanager
def _visiting(step: Step, stakes: Mapping[str, set[str]]) -> Iterator[None]:
    user_ids = sorted(stakes)
    for user_id in user_ids:
        before_recount(step, user_id)
    yield
    for user_id in user_ids:
        for channel_id in sorted(stakes[user_id]):
            if not can_read(step.tenant, user_id, channel_id):
                _leave_channel(step, user_id, channel_id)
            elif thread_ids := badge.threads_touching(step, user_id, channel_id):
                # Recount, because their access now starts later if an old term had to be forgotten.
                badge.recount(step, user_id, thread_ids)
        badge.forget_if_alone(step, user_id)


def _leave_channel(step: Step, user_id: str, channel_id: str) -> None:
    update_subscription(step, user_id, channel_id)
    thread_ids = badge.threads_touching(step, user_id, channel_id)
    for thread_id in thread_ids:
        leave_thread(step, user_id, thread_id)
    badge.recount(step, user_id, thread_ids)
    deliveries.drop_all(step, user_id, "no_access", lambda d: d.notice.channel_id == channel_id)
    endings.leave_channel(step, user_id, channel_id)
