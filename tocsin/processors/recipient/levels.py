"""Finding a person's level from their preferences and the defaults, and what a level allows."""

from collections.abc import Collection

from tocsin.processors.recipient import access
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import GROUP_DM, Notice
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.vocabulary import Level
from tocsin.tables.people import Preference
from tocsin.tables.scopes import channel_in

STRICTNESS = {"all": 0, "mentions": 1, "mute": 2}


def standing_level(preference: Preference | None, now: int) -> Level | None:
    """Return a preference's level at this time, or None if it no longer sets one."""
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
    """Return the person's level, and its rung: the preference or default that set it.

    Without a thread, it returns the level of the channel as a whole.
    """
    tenant = moment.tenant
    channel = tenant.channels[channel_id]
    if not tenant.preferences.is_unused:
        keys = [f"channel:{channel_id}"]
        if thread_id is not None and user_id in tenant.thread_preferences[thread_id]:
            keys.insert(0, f"thread:{thread_id}")
        if channel.space_id is not None:
            keys.append(f"space:{channel.space_id}")
        for key in keys:
            preference = tenant.preferences.get((user_id, key))
            if preference is not None and (level := standing_level(preference, moment.now)):
                return level, key
    if channel.default_level:
        return channel.default_level, "channel_default"
    if channel.dm:
        return "all", "dm_default"
    if level := tenant.profiles[user_id].default_level:
        return level, "person_default"
    if level := tenant.defaults.row.default_level:
        return level, "workspace_default"
    return moment.settings.notify.default_level, "default"


def default_level(moment: Moment) -> Level:
    """Return the default level for a person who has none of their own."""
    return moment.tenant.defaults.row.default_level or moment.settings.notify.default_level


def allows(moment: Moment, user_id: str, level: Level, notice: Notice) -> bool:
    traits, tenant = KINDS[notice.kind], moment.tenant
    if level == "mentions" and traits.chat and notice.channel_id and notice.thread_id:
        channel = tenant.channels[notice.channel_id]
        if channel.dm and channel.pair == GROUP_DM:
            return notice.seq in tenant.cursors[user_id, notice.thread_id].mentions
    return STRICTNESS[level] <= STRICTNESS[traits.level]


def muting(moment: Moment, user_id: str, author: int) -> str | None:
    """Return the key of the preference by which the person has muted this author, if any."""
    key = moment.tenant.authors_of[user_id].get(author) if author else None
    preference = key and moment.tenant.preferences.get((user_id, key))
    return key if preference and standing_level(preference, moment.now) == "mute" else None


def admin_enabled(moment: Moment, user_id: str) -> bool:
    own = moment.tenant.profiles[user_id].admin_enabled
    return moment.settings.notify.default_admin_enabled if own is None else own


def by_rows(moment: Moment) -> Moment:
    """Return a moment at time zero, at which a mute counts until its timer removes it.

    The indexes use this, because they must follow from the rows alone.
    """
    return Moment(moment.settings, moment.tenant, 0)


def is_at_all(moment: Moment, user_id: str, channel_id: str, thread_id: str | None) -> bool:
    return level_in(by_rows(moment), user_id, channel_id, thread_id)[0] == "all"


def is_subscribed(moment: Moment, user_id: str, channel_id: str) -> bool:
    """Whether the person reads the channel as a whole at level `all`. A DM never counts."""
    channel = moment.tenant.channels.get(channel_id)
    return (
        channel is not None
        and not channel.dm
        and is_at_all(moment, user_id, channel_id, None)
        and access.can_read(moment.tenant, user_id, channel_id)
    )


def subscribers_of(moment: Moment, channel_id: str) -> Collection[str]:
    """Return a DM's readers, or a channel's readers at level `all`.

    A plain message is decided only for these, so the other readers cost nothing.
    """
    tenant = moment.tenant
    channel = tenant.channels[channel_id]
    if channel.dm:
        return access.readers_of(tenant, channel_id)
    if tenant.subscribed.get(channel_id) != tenant.gains.row:
        among = None
        if (channel.default_level or default_level(moment)) != "all":
            among = set(tenant.level_preferences[f"channel:{channel_id}"])
            if channel.space_id is not None:
                among.update(tenant.level_preferences[f"space:{channel.space_id}"])
            if channel.default_level is None:
                among.update(tenant.hearing_all[tenant.id])
        readers = access.readers_of(tenant, channel_id, among) if among != set() else ()
        for user_id in set(readers).difference(tenant.subscribers[channel_id]):
            if is_at_all(moment, user_id, channel_id, None):
                tenant.subscribers[channel_id, user_id] = True
        tenant.subscribed[channel_id] = tenant.gains.row
    return tenant.subscribers[channel_id]


def channels_maybe_heard(moment: Moment, user_id: str) -> set[str]:
    """Return the channels that the person reads by reference at level `all`, and maybe others."""
    tenant, found = moment.tenant, set[str]()
    if not (scopes := access.scopes_held(tenant, user_id)):
        return found
    level = tenant.profiles[user_id].default_level or default_level(moment)
    for scope in scopes:
        is_any = level == "all" or channel_in(scope) is not None
        found.update(
            access.channels_under(tenant, scope) if is_any else tenant.loud_channels[scope]
        )
    for key in tenant.preferences.of(user_id):
        kind, _, name = key.partition(":")
        if kind in ("channel", "space"):
            found.update([name] if kind == "channel" else tenant.channels_in_space[name])
    return found


def update_subscription(moment: Moment, user_id: str, channel_id: str) -> bool:
    """Update the subscriber index after a change of the person's level or access.

    It returns False only if their subscription has certainly not changed.
    """
    tenant, subscribed = moment.tenant, is_subscribed(moment, user_id, channel_id)
    if subscribed == (user_id in tenant.subscribers[channel_id]):
        return tenant.subscribed.get(channel_id) != tenant.gains.row
    tenant.subscribers[channel_id, user_id] = subscribed or None
    return True


def forget_subscribers(moment: Moment, channel_id: str) -> None:
    tenant = moment.tenant
    tenant.subscribed[channel_id] = None
    for user_id in list(tenant.subscribers[channel_id]):
        tenant.subscribers[channel_id, user_id] = None
