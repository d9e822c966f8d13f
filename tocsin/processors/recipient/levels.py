"""The level ladder, and what a level or switch forbids."""

from collections.abc import Collection

from tocsin.processors.recipient.step import Moment
from tocsin.schemas.kinds import KINDS, Kind
from tocsin.schemas.vocabulary import Level
from tocsin.tables.people import Preference

_STRICTNESS = {"all": 0, "mentions": 1, "mute": 2}


def standing_level(preference: Preference | None, now: int) -> Level | None:
    """What a preference says now, or None if it says nothing any more."""
    if preference is None:
        return None
    if preference.muted_until is None:
        return preference.level
    if now < preference.muted_until:
        return "mute"
    return None if preference.level == "mute" else preference.level


def level_in(
    moment: Moment, user_id: str, channel_id: str, thread_id: str | None
) -> tuple[Level, str]:
    """The level, and the rung that gave it. Without a thread, that of the channel as a whole."""
    tenant = moment.tenant
    channel = tenant.channels[channel_id]
    rungs = ("thread:", thread_id), ("channel:", channel_id), ("space:", channel.space_id)
    for scope, scope_id in () if tenant.preferences.is_unused else rungs:
        if scope_id is not None:
            preference = tenant.preferences.get((user_id, scope + scope_id))
            if preference is not None and (level := standing_level(preference, moment.now)):
                return level, scope + scope_id
    if channel.default_level:
        return channel.default_level, "channel_default"
    if channel.dm:
        return "all", "dm_default"
    if level := tenant.profiles[user_id].default_level:
        return level, "person_default"
    return moment.settings.notify.default_level, "default"


def allows(level: Level, kind: Kind) -> bool:
    return _STRICTNESS[level] <= _STRICTNESS[KINDS[kind].level]


def admin_enabled(moment: Moment, user_id: str) -> bool:
    own = moment.tenant.profiles[user_id].admin_enabled
    return moment.settings.notify.default_admin_enabled if own is None else own


def is_at_all(moment: Moment, user_id: str, channel_id: str, thread_id: str | None) -> bool:
    """For the indexes, which follow from the rows alone: a mute stands until its timer ends it."""
    before_any_end = Moment(moment.settings, moment.tenant, 0)
    return level_in(before_any_end, user_id, channel_id, thread_id)[0] == "all"


def is_subscribed(moment: Moment, user_id: str, channel_id: str) -> bool:
    """Whether the person reads the channel as a whole at level `all`."""
    is_reader = (user_id, channel_id) in moment.tenant.memberships
    return is_reader and is_at_all(moment, user_id, channel_id, None)


def subscribers_of(moment: Moment, channel_id: str) -> Collection[str]:
    """A DM's readers, or a channel's at level `all`. The others cost a plain message nothing."""
    tenant = moment.tenant
    if tenant.channels[channel_id].dm:
        return tenant.readers[channel_id]
    if channel_id not in tenant.subscribed:
        for user_id in list(tenant.readers[channel_id]):
            if is_subscribed(moment, user_id, channel_id):
                tenant.subscribers[channel_id, user_id] = True
        tenant.subscribed[channel_id] = True
    return tenant.subscribers[channel_id]


def update_subscription(moment: Moment, user_id: str, channel_id: str) -> bool:
    """Follow a change of the person's level or access. False if it surely made no difference."""
    tenant = moment.tenant
    if channel_id not in tenant.subscribed:
        return True
    subscribed = is_subscribed(moment, user_id, channel_id)
    if subscribed == (user_id in tenant.subscribers[channel_id]):
        return False
    tenant.subscribers[channel_id, user_id] = subscribed or None
    return True


def forget_subscribers(moment: Moment, channel_id: str) -> None:
    tenant = moment.tenant
    if channel_id in tenant.subscribed:
        tenant.subscribed[channel_id] = None
        for user_id in list(tenant.subscribers[channel_id]):
            tenant.subscribers[channel_id, user_id] = None
