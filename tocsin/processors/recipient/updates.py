"""Telling a person's connections that their badge, their feed or their choices have changed."""

from msgspec.structs import replace

from tocsin.processors.recipient import feed_view
from tocsin.processors.recipient.badge import badge_of, counts, total_badge_of
from tocsin.processors.recipient.entries import THREAD
from tocsin.processors.recipient.levels import subscribers_of
from tocsin.processors.recipient.lookups import unread_count
from tocsin.processors.recipient.presence import counting
from tocsin.processors.recipient.step import Moment, Outputs, Step
from tocsin.schemas.public import (
    BadgeUpdated,
    Choices,
    FeedChanged,
    PreferencesUpdated,
    ThreadCounted,
)
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import LIVE
from tocsin.tables.tenant import TenantState

# The first two keep a record far below its size limit. If more than `_MOST_ENTRIES` change, clients
# read the feed again.
_ENTRIES_A_RECORD, _COUNTS_A_RECORD, _MOST_ENTRIES = 10, 500, 1000


def tell_badges(state: TenantState, out: Outputs) -> None:
    """Send the changed badges to connected people, at the end of a step."""
    watched, out.watched = out.watched, set()
    for workspace, user_id in sorted(watched):
        tenant = state.workspace(workspace)
        moment = Moment(state.settings, tenant, tenant.clock)
        devices = tenant.devices[user_id]
        if not _is_connected(moment, user_id):
            # Forget the badge that was last sent, so that the next presence report sends the new
            # one if the lease is renewed.
            if devices.badges and devices.badges != _badges(moment, user_id):
                tenant.devices[user_id] = replace(devices, badges=None)
            continue
        # Let an issued live notification go first. Its result makes the badge be checked again.
        if any((d.route, d.state) == (LIVE, "issued") for d in tenant.deliveries[user_id].values()):
            continue
        badges = _badges(moment, user_id)
        if badges != devices.badges:
            tenant.devices[user_id] = replace(devices, badges=badges)
            time = format_instant(moment.now)
            out.live.append(BadgeUpdated(time, workspace, user_id, moment.as_of, *badges))


def tell_feeds(state: TenantState, out: Outputs) -> None:
    """Send the changes of their feeds to connected people, at the end of a step."""
    watched, out.watched_feeds = out.watched_feeds, {}
    for (workspace, user_id), keys in sorted(watched.items()):
        tenant = state.workspace(workspace)
        moment = Moment(state.settings, tenant, tenant.clock)
        if _is_connected(moment, user_id):
            out.live += _feed_records(moment, user_id, keys)


def _feed_records(moment: Moment, user_id: str, keys: set[str] | None) -> list[FeedChanged]:
    time, own = format_instant(moment.now), feed_view.counts_of(moment, user_id)
    plain = FeedChanged(
        time,
        moment.tenant.id,
        user_id,
        as_of=moment.as_of,
        unread=own.unread,
        unseen=own.unseen,
        badge=own.badge,
        total_badge=total_badge_of(moment, user_id),
    )
    if keys is None or len(keys) > _MOST_ENTRIES:
        return [replace(plain, refresh=True)]
    listed, removed = [], []
    for key in sorted(keys):
        entry = feed_view.find_entry(moment, user_id, key)
        if entry is None or feed_view.is_hidden(moment, user_id, key, entry):
            removed.append(key)
        else:
            listed.append(feed_view.view_entry(moment, user_id, key, entry))
    records = [
        replace(plain, entries=tuple(listed[start : start + _ENTRIES_A_RECORD]))
        for start in range(0, len(listed) or 1, _ENTRIES_A_RECORD)
    ]
    records[0].removed = tuple(removed)
    return records


def tell_count(step: Step, thread_id: str, author_id: str | None = None) -> None:
    """Send a thread's new unread count to the connected people who have it in their badge.

    One record serves many of them, so that a busy channel does not send each a whole entry for
    every message.
    """
    tenant, key = step.tenant, THREAD + thread_id
    if not (connected := tenant.connected[tenant.id].keys()):
        return
    holders = tenant.cursor_holders[thread_id]
    found = {user_id for user_id in connected & holders.keys() if holders[user_id]}
    found |= connected & tenant.thread_preferences[thread_id].keys()
    hearing = subscribers_of(step, tenant.threads[thread_id].channel_id)
    found |= connected & (hearing.keys() if isinstance(hearing, dict) else hearing)
    told = []
    for user_id in sorted(found):
        watched = step.out.watched_feeds.get((tenant.id, user_id), ())
        if watched is None or key in watched or not _is_connected(step, user_id):
            continue
        if counts(step, user_id, thread_id):
            if user_id == author_id:
                step.watch_entry(user_id, key)  # an app wrote in their name, so it is unread
            else:
                told.append((user_id, unread_count(step, user_id, thread_id)))
    for start in range(0, len(told), _COUNTS_A_RECORD):
        part = dict(told[start : start + _COUNTS_A_RECORD])
        step.out.live.append(
            ThreadCounted(format_instant(step.now), tenant.id, step.as_of, key, part)
        )


def tell_choices(step: Step, user_id: str, changed: Choices) -> None:
    if _is_connected(step, user_id):
        time = format_instant(step.now)
        step.out.live.append(PreferencesUpdated(time, step.tenant.id, user_id, changed))


def _badges(moment: Moment, user_id: str) -> tuple[int, int | None]:
    return badge_of(moment, user_id), total_badge_of(moment, user_id)


def _is_connected(moment: Moment, user_id: str) -> bool:
    connections = moment.tenant.devices[user_id].connections
    return any(counting(moment, each) for each in connections.values())
