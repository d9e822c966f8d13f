"""Applying a workspace's defaults, and updating the badges when its default level changes."""

from msgspec.structs import replace

from tocsin.processors.recipient import badge, entries
from tocsin.processors.recipient.fanout import before_recount, catch_up, fan_out_to_audience
from tocsin.processors.recipient.levels import default_level, forget_subscribers, subscribers_of
from tocsin.processors.recipient.step import Moment, Step
from tocsin.processors.recipient.updates import tell_choices
from tocsin.schemas import facts
from tocsin.schemas.time import NEVER
from tocsin.tables.common import FanOut


def defaults_changed(step: Step, fact: facts.DefaultsChanged) -> None:
    tenant = step.tenant
    old = new = tenant.defaults.row
    if (level := fact.default_level) is not None:
        new = replace(new, default_level=None if level == "inherit" else level)
    if fact.routes is not None:
        new = replace(new, routes=fact.routes)
    if fact.categories is not None:
        new = replace(new, categories=fact.categories)
    if (schedule := fact.mail_schedule) is not None:
        new = replace(new, mail_schedule=None if schedule == "inherit" else schedule)
    if new == old:
        return
    was_all = default_level(step) == "all"
    is_all = (new.default_level or step.settings.notify.default_level) == "all"
    for user_id in sorted(tenant.backlog) if was_all != is_all else ():
        catch_up(step, user_id)
    hearing = sorted(_hearing_by_default(step)) if was_all > is_all else []
    for user_id in hearing:
        before_recount(step, user_id)
    tenant.defaults.set(replace(new, loud_since=step.now) if is_all > was_all else new)
    tenant.collecting.clear()
    if was_all > is_all:
        forget_all_subscribers(step)
        for user_id in hearing:
            badge.recount(step, user_id, badge.counting_threads(step, user_id))
    elif is_all > was_all:
        forget_all_badges(step)
        entries.outdate_all(step)
        for user_id in list(tenant.connected[tenant.id]):
            step.watch_badge(user_id)
    for user_id in sorted(tenant.connected[tenant.id]):
        tell_choices(step, user_id, "preferences")
        if new.mail_schedule != old.mail_schedule:
            tell_choices(step, user_id, "settings")
    if new.mail_schedule != old.mail_schedule:
        job = FanOut(facts.Notice("sync", step.event), moves_mail=True)
        fan_out_to_audience(step, job, (), facts.Audience(NEVER, (), "everyone", {}))


def forget_all_badges(moment: Moment) -> None:
    """Drop every badge from the indexes. Each is counted again when it is next needed."""
    forget_all_subscribers(moment)
    for user_id in moment.tenant.badges.all():
        badge.forget(moment, user_id)


def forget_all_subscribers(moment: Moment) -> None:
    for channel_id in _following_default(moment):
        forget_subscribers(moment, channel_id)


def _hearing_by_default(moment: Moment) -> set[str]:
    lively = (name for name in _following_default(moment) if moment.tenant.threads_of[name])
    return {user_id for name in lively for user_id in subscribers_of(moment, name)}


def _following_default(moment: Moment) -> list[str]:
    channels = moment.tenant.channels.walk()
    return [name for name, channel in channels if not (channel.dm or channel.default_level)]
