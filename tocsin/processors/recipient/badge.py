"""Which threads count in a person's badge, and keeping that count up to date."""

from collections.abc import Collection, Iterable

from tocsin.processors.recipient import entries, syncs
from tocsin.processors.recipient.access import (
    can_read,
    channels_once_direct,
    has_links,
    news_since,
    readers_of,
)
from tocsin.processors.recipient.levels import (
    by_rows,
    channels_maybe_heard,
    is_at_all,
    is_subscribed,
    muting,
    subscribers_of,
)
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas.facts import GROUP_DM, Notice
from tocsin.schemas.identity import author_hash
from tocsin.tables import spans

# Up to this many threads, checking each one is cheaper than listing a person's rows.
_FEW_THREADS = 8


def counts(moment: Moment, user_id: str, thread_id: str, news: int = 0) -> bool:
    """Whether the thread counts in the person's badge.

    `news` only saves work. It is the `seq` of a message known to be written while they could read.
    """
    tenant = moment.tenant
    thread = tenant.threads.get(thread_id)
    if thread is None or not (news or can_read(tenant, user_id, thread.channel_id)):
        return False
    cursor, channel = tenant.cursors[user_id, thread_id], tenant.channels.get(thread.channel_id)
    position = max(cursor.position, thread.floor)
    is_mentioned = bool(cursor.mentions) and cursor.mentions[-1] > position
    # During a restore, a channel may already be deleted while its threads are not.
    if channel is None or not (is_mentioned or spans.highest(thread.spans) > position):
        return False
    is_pair = channel.dm and channel.pair != GROUP_DM
    if is_pair and tenant.authors_of[user_id]:
        other = channel.pair ^ author_hash(tenant.id, user_id)
        if muting(by_rows(moment), user_id, other):
            return False
    if is_mentioned:
        return True
    if not (is_pair or is_at_all(moment, user_id, thread.channel_id, thread_id)):
        return False
    return news > position or spans.any_above(
        thread.spans, position, news_since(tenant, user_id, thread.channel_id, thread_id)
    )


def is_raised_by(moment: Moment, user_id: str, notice: Notice) -> bool:
    """Whether this message, or this edit's mention, is what put its thread in the badge.

    Later messages are ignored, because a slice may run after they have arrived.
    """
    tenant, thread_id, seq = moment.tenant, notice.thread_id or "", notice.seq
    thread, cursor = tenant.threads[thread_id], tenant.cursors[user_id, thread_id]
    position = max(cursor.position, thread.floor)
    if seq <= position or not counts(moment, user_id, thread_id):
        return False
    if any(other > position for other in cursor.mentions if other != seq):
        return False
    channel = tenant.channels[thread.channel_id]
    is_pair = channel.dm and channel.pair != GROUP_DM
    if not (is_pair or is_at_all(moment, user_id, thread.channel_id, thread_id)):
        return seq in cursor.mentions
    if notice.by_edit:
        return False
    earlier = spans.highest_below(thread.spans, seq)
    epoch = spans.epoch_of(thread.spans, earlier) if earlier > position else None
    return epoch is None or epoch < news_since(tenant, user_id, thread.channel_id, thread_id)


def count_threads(moment: Moment, user_id: str) -> int:
    """Return the number of threads in the badge, counting them if that has not been done.

    Call it before a change, so that the change's effect on the badge can be noticed.
    """
    tenant = moment.tenant
    count = tenant.badges.get(user_id)
    if count is None:
        channel_ids = set(tenant.memberships.of(user_id))
        if not channel_ids and not has_links(tenant, user_id):
            return 0  # store nothing, so that an erased person leaves no trace
        # While a DM is being turned into a channel, its participants may read it by reference.
        channel_ids.update(channels_once_direct(tenant, user_id))
        candidates = set(own_threads(moment, user_id) or ())
        for channel_id in channels_maybe_heard(moment, user_id).union(channel_ids):
            if tenant.threads_of[channel_id] and _hears_all(moment, user_id, channel_id):
                candidates.update(tenant.threads_of[channel_id])
        found = [thread_id for thread_id in candidates if counts(moment, user_id, thread_id)]
        for thread_id in found:
            tenant.counting.add((user_id, thread_id), True)
            _list_subscriber(moment, user_id, thread_id)
        count = tenant.badges[user_id] = len(found)
    elif user_id in tenant.backlog:
        count = _count_backlog(moment, user_id)
    return count


def _count_backlog(moment: Moment, user_id: str) -> int:
    """Add the messages whose slices have yet to run, so that the count equals a fresh one."""
    tenant = moment.tenant
    for number in tenant.backlog[user_id]:
        key = user_id, tenant.slices[number].job.notice.thread_id or ""
        if key not in tenant.counting and counts(moment, *key):
            tenant.counting[key] = True
            tenant.badges[user_id] += 1
            _list_subscriber(moment, *key)
    return tenant.badges[user_id]


def badge_of(moment: Moment, user_id: str) -> int:
    others = len(moment.tenant.todos[user_id]) + len(moment.tenant.counted_requests[user_id])
    is_active = others and moment.tenant.profiles[user_id].reachable
    return count_threads(moment, user_id) + (others if is_active else 0)


def total_badge_of(moment: Moment, user_id: str) -> int | None:
    """Return the sum of the person's badges in all workspaces, or None without shared accounts.

    Once it has been computed, the tables keep it up to date.
    """
    if not moment.tenant.shares:
        return None
    account = moment.tenant.account
    total = account.totals.get(user_id)
    if total is None:
        tenants = [account.state.workspace(name) for name in account.workspaces[user_id]]
        total = sum([badge_of(Moment(moment.settings, t, moment.now), user_id) for t in tenants])
        account.totals[user_id] = total if tenants else None
    return total


def counting_todos(moment: Moment, user_id: str) -> Collection[str]:
    todos = moment.tenant.todos[user_id]
    return todos if not todos or moment.tenant.profiles[user_id].reachable else ()


def is_counting(moment: Moment, user_id: str, thread_id: str) -> bool:
    return count_threads(moment, user_id) > 0 and (user_id, thread_id) in moment.tenant.counting


def counting_threads(moment: Moment, user_id: str) -> list[str]:
    return list(moment.tenant.counting.of(user_id)) if count_threads(moment, user_id) else []


def count_new_message(step: Step, user_id: str, thread_id: str, news: int = 0) -> None:
    tenant, key = step.tenant, (user_id, thread_id)
    if user_id not in tenant.badges:
        step.watch_badge(user_id)
    elif key not in tenant.counting and counts(step, *key, news):
        tenant.counting[key] = True
        tenant.badges[user_id] += 1
        step.watch_badge(user_id)
    elif user_id in tenant.backlog:
        step.watch_badge(user_id)


def recount(step: Step, user_id: str, thread_ids: Iterable[str]) -> None:
    """Update the badge after a change that may have made these threads start or stop counting."""
    tenant = step.tenant
    count = count_threads(step, user_id)
    step.watch_badge(user_id)
    if user_id not in tenant.badges:
        return
    for thread_id in sorted(thread_ids):
        stop_collecting(step, user_id, thread_id)
        if is_in := counts(step, user_id, thread_id):
            _list_subscriber(step, user_id, thread_id)
        if is_in != ((user_id, thread_id) in tenant.counting):
            tenant.counting[user_id, thread_id] = is_in or None
            count += 1 if is_in else -1
            _follow_in_feed(step, user_id, thread_id, is_in)
    tenant.badges[user_id] = count


def _follow_in_feed(step: Step, user_id: str, thread_id: str, is_in: bool) -> None:
    if step.is_restoring:
        return  # the changelog brings the entries too
    if not is_in:
        syncs.clear(step, user_id, "threads", thread_id)
        entries.leave_badge(step, user_id, thread_id)
    elif not step.backfill:
        entries.enter_badge(step, user_id, thread_id)


def _list_subscriber(moment: Moment, user_id: str, thread_id: str) -> None:
    """List the person as a subscriber, so that a standby finds them when they lose access."""
    tenant, channel_id = moment.tenant, moment.tenant.threads[thread_id].channel_id
    is_done = tenant.channels[channel_id].dm or user_id in tenant.subscribers[channel_id]
    if not is_done and is_at_all(moment, user_id, channel_id, None):
        tenant.subscribers[channel_id, user_id] = True


def forget_if_alone(moment: Moment, user_id: str) -> None:
    """Drop the indexes of somebody who has lost their last channel, group and grant."""
    tenant = moment.tenant
    if user_id in tenant.badges and not (
        has_links(tenant, user_id) or tenant.memberships.has_any(user_id)
    ):
        forget(moment, user_id)


def forget(moment: Moment, user_id: str) -> None:
    """Drop the person's badge from the indexes. It is counted again when it is next needed."""
    tenant = moment.tenant
    if user_id in tenant.badges:
        tenant.badges[user_id] = None
        if tenant.shares:
            tenant.account.totals[user_id] = None
        for thread_id in tenant.counting.of(user_id):
            tenant.counting[user_id, thread_id] = None


def threads_touching(moment: Moment, user_id: str, channel_id: str) -> list[str]:
    """Return the channel's threads that are in the person's badge or rows, and maybe others."""
    thread_ids = moment.tenant.threads_of[channel_id]
    if len(thread_ids) <= _FEW_THREADS:
        return sorted(thread_ids)
    own = own_threads(moment, user_id, len(thread_ids))
    counting = moment.tenant.counting.at_most(user_id, len(thread_ids))
    if own is None or counting is None:
        return sorted(thread_ids)
    return sorted(name for name in {*own, *counting} if name in thread_ids)


def threads_to_count(moment: Moment, user_id: str, channel_id: str) -> Collection[str]:
    """Return the channel's threads that are in the person's badge, or may belong there."""
    if moment.tenant.threads_of[channel_id] and _hears_all(moment, user_id, channel_id):
        return moment.tenant.threads_of[channel_id]
    return threads_touching(moment, user_id, channel_id)


def people_touched(moment: Moment, channel_id: str, thread_id: str) -> list[str]:
    """Return the readers for whom the thread may count, or may have a window or a delivery."""
    tenant = moment.tenant
    found = people_involved(moment, thread_id).union(tenant.backlog)
    readers = readers_of(tenant, channel_id, found) if found else ()
    return sorted({*readers, *subscribers_of(moment, channel_id)})


def people_involved(moment: Moment, thread_id: str) -> set[str]:
    """Return the people whom the thread has notified, or who have a preference for it."""
    holders = moment.tenant.cursor_holders[thread_id]
    found = {user_id for user_id, notified in holders.items() if notified}
    return found.union(moment.tenant.thread_preferences[thread_id])


def stop_collecting(moment: Moment, user_id: str, thread_id: str) -> None:
    """Take the person out of `Tenant.collecting`, so that the next message is decided in full."""
    if collecting := moment.tenant.collecting.get(thread_id):
        collecting.pop(user_id, None)
        if not collecting:
            del moment.tenant.collecting[thread_id]


def stop_collecting_all(moment: Moment, user_id: str) -> None:
    for thread_id in list(moment.tenant.collecting):
        stop_collecting(moment, user_id, thread_id)


def _hears_all(moment: Moment, user_id: str, channel_id: str) -> bool:
    channel = moment.tenant.channels.get(channel_id)
    return channel is not None and (channel.dm or is_subscribed(moment, user_id, channel_id))


def own_threads(moment: Moment, user_id: str, most: int | None = None) -> list[str] | None:
    """Return the threads that have notified the person, or for which they have a preference.

    It returns None if they have more than `most` cursors or preferences.
    """
    cursors = moment.tenant.cursors.at_most(user_id, most)
    keys = moment.tenant.preferences.at_most(user_id, most)
    if cursors is None or keys is None:
        return None
    notified = [name for name, cursor in cursors.items() if cursor.is_involved]
    return notified + [key.removeprefix("thread:") for key in keys if key.startswith("thread:")]
