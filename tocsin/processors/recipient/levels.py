"""The level ladder, and what a level or switch forbids."""

from tocsin.processors.recipient.turn import Moment
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.vocabulary import Level
from tocsin.tables.compact import with_name, without_name
from tocsin.tables.people import Person, Preference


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


def forbidden(moment: Moment, person: Person, notice: Notice) -> Refusal | None:
    kind = notice.kind
    if notice.channel_id is not None:
        level, rung = level_in(moment, person, notice.channel_id, notice.thread_id)
        if (level == "mute" and kind != "input_needed") or (level != "all" and kind == "message"):
            return Refusal("preference", rung)
    elif notice.category is not None:
        key = f"category:{notice.category}"
        if standing_level(person.preferences.get(key), moment.now) == "mute":
            return Refusal("opted_out", key)
    elif kind == "admin" and not admin_enabled(moment, person):
        return Refusal("preference", "admin_enabled")
    return None


def admin_enabled(moment: Moment, person: Person) -> bool:
    own = person.profile.admin_enabled
    return moment.settings.notify.default_admin_enabled if own is None else own


def list_as_hearing(moment: Moment, person: Person, channel_id: str) -> bool:
    """Bring the channel's index of readers at `all` up to date, and say whether it changed."""
    audience = moment.tenant.audiences[channel_id]
    # Every reader of a DM is a candidate, so it needs no index.
    hears = (
        not moment.tenant.channels[channel_id].dm
        and level_in(moment, person, channel_id, None)[0] == "all"
    )
    if hears == (person.id in audience.hearing):
        return False
    audience.hearing = (with_name if hears else without_name)(audience.hearing, person.id)
    return True
