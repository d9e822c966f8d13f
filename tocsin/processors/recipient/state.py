"""A recipient partition's state, with the indexes that only the rules can compute."""

from collections.abc import Callable, Iterator
from itertools import groupby, islice
from typing import Any

from tocsin.processors.recipient import badge, defaults, levels, losses, preferences
from tocsin.processors.recipient.access import readers_of
from tocsin.processors.recipient.step import Outputs, Step
from tocsin.runtime.state.store import bounds, decode_key
from tocsin.runtime.state.tables import Change, Table
from tocsin.tables.common import Channel, Defaults, Slice, Thread
from tocsin.tables.people import Cursor, Membership, Profile
from tocsin.tables.tenant import Tenant, TenantState

# With more threads than this, a channel's subscribers have their badges counted at the start,
# because a first count looks at every thread.
_MANY_THREADS = 64


class RecipientState(TenantState):
    def follow(self, workspace: Tenant, changes: list[Change]) -> None:
        step = self._between_events(workspace)
        for table, follow in _FOLLOWERS:
            for change in changes:
                if change.table == table.name and change.old != change.new:
                    follow(step, change.old, change.new, *change.ids)

    def finish_indexes(self) -> Iterator[None]:
        """Count in advance the badges that are so slow to count that they would delay a push."""
        for workspace, channel_id in self._channels_of_many_threads():
            step = self._between_events(self.workspace(workspace))
            if channel_id in step.tenant.channels:
                for user_id in list(levels.subscribers_of(step, channel_id)):
                    badge.count_threads(step, user_id)
                    yield

    def _channels_of_many_threads(self) -> Iterator[tuple[str, str]]:
        keys = (decode_key(key) for key, _ in self.store.range(*bounds(Tenant.threads_of.name)))
        for (workspace, channel_id), threads in groupby(keys, lambda key: key[1:3]):
            if next(islice(threads, _MANY_THREADS, None), None):
                yield str(workspace), str(channel_id)

    def _between_events(self, tenant: Tenant) -> Step:
        """Make a step for updating indexes. It has no event, so it starts no sync."""
        return Step(self.settings, tenant, 0, Outputs(), is_restoring=True)


def _defaults(step: Step, old: Defaults, new: Defaults | None) -> None:
    if old.default_level != (new or Defaults()).default_level:
        defaults.forget_all_badges(step)


def _thread_gone(step: Step, old: Thread | None, new: Thread | None, thread_id: str) -> None:
    if old and not (new and new.channel_id == old.channel_id):
        user_ids = badge.people_involved(step, thread_id)
        for user_id in user_ids.union(_listed_in(step, old.channel_id)):
            badge.recount(step, user_id, [thread_id])


def _listed_in(step: Step, channel_id: str) -> set[str]:
    """Return the people in whose badge any thread of the channel may count."""
    return {*step.tenant.subscribers[channel_id], *step.tenant.readers[channel_id]}


def _channel(step: Step, old: Channel | None, new: Channel | None, channel_id: str) -> None:
    was_dm = any(row and row.dm for row in (old, new))
    user_ids = _listed_in(step, channel_id) if was_dm else set()
    if was_dm and new:
        user_ids.update(u for u in readers_of(step.tenant, channel_id) if u in step.tenant.badges)
    _review_channel(step, channel_id, user_ids)


def _review_channel(step: Step, channel_id: str, user_ids: set[str]) -> None:
    """Recount a channel whose readers or levels may have changed in any way."""
    tenant = step.tenant
    user_ids.update(tenant.subscribers[channel_id])
    levels.forget_subscribers(step, channel_id)
    for thread_id in list(tenant.threads_of[channel_id]):
        for user_id in badge.people_involved(step, thread_id):
            badge.recount(step, user_id, [thread_id])
    if tenant.threads_of[channel_id] and channel_id in tenant.channels:
        user_ids.update(levels.subscribers_of(step, channel_id))
    for user_id in user_ids:
        preferences.recount_channel(step, user_id, channel_id)


def _review_person(step: Step, user_id: str) -> None:
    """Update the indexes of a person whose access by reference may have changed in any way."""
    for channel_id in step.tenant.subscriptions.of(user_id):
        levels.update_subscription(step, user_id, channel_id)
    badge.forget(step, user_id)


def _link(step: Step, _old: object, _new: object, user_id: str, _: str) -> None:
    _review_person(step, user_id)


def _group_grant(step: Step, _old: object, _new: object, scope: str, group_id: str) -> None:
    members = list(step.tenant.group_members[group_id])
    channel_ids = losses.channels_if_cheaper(step, scope, len(members))
    for user_id in members if channel_ids is None else ():
        _review_person(step, user_id)
    for channel_id in channel_ids or ():
        _review_channel(step, channel_id, set())


def _membership(
    step: Step, _: object, new: Membership | None, user_id: str, channel_id: str
) -> None:
    levels.update_subscription(step, user_id, channel_id)
    if new is None:
        # Recount the whole badge, because the channel's threads may already be deleted.
        badge.recount(step, user_id, badge.counting_threads(step, user_id))
        badge.forget_if_alone(step, user_id)
    preferences.recount_channel(step, user_id, channel_id)


def _profile(step: Step, old: Profile | None, new: Profile | None, user_id: str) -> None:
    old, new = old or Profile(), new or Profile()
    if (old.reachable, old.since) != (new.reachable, new.since):
        _review_person(step, user_id)
    if old.default_level != new.default_level:
        preferences.follow_default_level(step, user_id)


def _preference(step: Step, _old: object, _new: object, user_id: str, key: str) -> None:
    preferences.follow_preference(step, user_id, key)


def _cursor(
    step: Step, old: Cursor | None, new: Cursor | None, user_id: str, thread_id: str
) -> None:
    old, new = old or Cursor(), new or Cursor()
    if (old.position, old.mentions, old.since) != (new.position, new.mentions, new.since):
        badge.recount(step, user_id, [thread_id])


def _thread(step: Step, old: Thread | None, new: Thread | None, thread_id: str) -> None:
    tenant, user_ids = step.tenant, set[str]()
    if new and new.channel_id in tenant.channels:
        if not old or (old.channel_id, old.floor) != (new.channel_id, new.floor):
            user_ids.update(badge.people_touched(step, new.channel_id, thread_id))
        elif old.spans != new.spans:
            user_ids.update(levels.subscribers_of(step, new.channel_id))
            user_ids.update(tenant.thread_preferences[thread_id])
    for user_id in user_ids:
        badge.recount(step, user_id, [thread_id])


def _slice(step: Step, old: Slice | None, new: Slice | None, _: int) -> None:
    """Count a slice's message for the people who have left the slice.

    The store of the partition's former owner has not yet counted it for them.
    """
    if old and (thread_id := old.job.notice.thread_id):
        for user_id in set(old.user_ids).difference(new.user_ids if new else ()):
            badge.count_new_message(step, user_id, thread_id)


# The order matters. A thread that has left its channel comes first, while the former subscribers
# are still listed.
_FOLLOWERS: list[tuple[Table[Any], Callable[..., None]]] = [
    (Tenant.threads, _thread_gone),
    (Tenant.defaults, _defaults),
    (Tenant.groups, _link),
    (Tenant.grants, _link),
    (Tenant.former_links, _link),
    (Tenant.profiles, _profile),
    (Tenant.channels, _channel),
    (Tenant.group_grants, _group_grant),
    (Tenant.former_grants, _group_grant),
    (Tenant.memberships, _membership),
    (Tenant.preferences, _preference),
    (Tenant.cursors, _cursor),
    (Tenant.threads, _thread),
    (Tenant.slices, _slice),
]
