"""Changing a person's preferences, and updating their badge to match."""

from msgspec.structs import replace

from tocsin.processors.recipient.access import channels_of
from tocsin.processors.recipient.badge import recount, stop_collecting_all, threads_to_count
from tocsin.processors.recipient.levels import standing_level, update_subscription
from tocsin.processors.recipient.step import Step
from tocsin.processors.recipient.updates import tell_choices
from tocsin.schemas.identity import author_hash
from tocsin.tables.people import Preference


def set_preference(step: Step, user_id: str, key: str, preference: Preference | None) -> None:
    """Set or delete a preference. `key` is "scope:ID"."""
    if preference and preference.muted_until is not None and preference.muted_until <= step.now:
        preference = replace(
            preference, level=standing_level(preference, step.now), muted_until=None
        )
    if preference in (Preference(None), Preference(None, None, {})):
        preference = None
    if preference != step.tenant.preferences.get((user_id, key)):
        step.tenant.preferences[user_id, key] = preference
        follow_preference(step, user_id, key)
        tell_choices(step, user_id, "preferences")


def follow_preference(step: Step, user_id: str, key: str) -> None:
    tenant, (scope, _, scope_id) = step.tenant, key.partition(":")
    if scope == "thread":
        recount(step, user_id, [scope_id])
    elif scope == "channel":
        relevel(step, user_id, scope_id)
    elif scope == "author":
        pair = author_hash(tenant.id, user_id) ^ author_hash(tenant.id, scope_id)
        for channel_id in tenant.memberships.of(user_id):
            if (channel := tenant.channels.get(channel_id)) is not None and channel.pair == pair:
                relevel(step, user_id, channel_id)
    elif scope == "category":
        stop_collecting_all(step, user_id)
    elif scope == "space":
        for channel_id in sorted(tenant.channels_in_space[scope_id]):
            relevel(step, user_id, channel_id)


def follow_default_level(step: Step, user_id: str) -> None:
    for channel_id in channels_of(step.tenant, user_id):
        relevel(step, user_id, channel_id)


def relevel(step: Step, user_id: str, channel_id: str) -> None:
    if update_subscription(step, user_id, channel_id):
        recount_channel(step, user_id, channel_id)


def recount_channel(step: Step, user_id: str, channel_id: str) -> None:
    if thread_ids := threads_to_count(step, user_id, channel_id):
        recount(step, user_id, thread_ids)
