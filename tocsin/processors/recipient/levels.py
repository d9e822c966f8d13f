"""The level ladder, and what a level or switch forbids."""

from tocsin.processors.recipient.step import Moment
from tocsin.schemas.kinds import KINDS, Kind
from tocsin.schemas.vocabulary import Level
from tocsin.tables.compact import with_name, without_name
from tocsin.tables.people import Person, Preference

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
    moment: Moment, person: Person, channel_id: str, thread_id: str | None
) -> tuple[Level, str]:
    """The level, and the rung that gave it. Without a thread, that of the channel as a whole."""
    channel = moment.tenant.channels[channel_id]
    if person.preferences:
        rungs = ("thread", thread_id), ("channel", channel_id), ("space", channel.space_id)
        for scope, scope_id in rungs:
            if scope_id is not None:
                key = f"{scope}:{scope_id}"
                if level := standing_level(person.preferences.get(key), moment.now):
                    return level, key
    if channel.default_level:
        return channel.default_level, "channel_default"
    if channel.dm:
        return "all", "dm_default"
    if person.profile.default_level:
        return person.profile.default_level, "person_default"
    return moment.settings.notify.default_level, "default"


def allows(level: Level, kind: Kind) -> bool:
    return _STRICTNESS[level] <= _STRICTNESS[KINDS[kind].level]


def admin_enabled(moment: Moment, person: Person) -> bool:
    own = person.profile.admin_enabled
    return moment.settings.notify.default_admin_enabled if own is None else own


def update_subscription(moment: Moment, person: Person, channel_id: str) -> bool:
    """Bring the channel's index of readers at `all` up to date, and say whether it changed."""
    audience = moment.tenant.audiences[channel_id]
    # Every reader of a DM is a candidate, so it needs no index.
    hears = (
        not moment.tenant.channels[channel_id].dm
        and level_in(moment, person, channel_id, None)[0] == "all"
    )
    if hears == (person.id in audience.subscribers):
        return False
    audience.subscribers = (with_name if hears else without_name)(audience.subscribers, person.id)
    return True
