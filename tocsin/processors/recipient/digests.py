"""When mail is due: at once, after `email.delay`, or with the digest."""

from msgspec.structs import replace

from tocsin.processors.recipient import categories
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Notice, Schedule
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.time import MINUTE
from tocsin.schemas.wall_time import next_wall_time
from tocsin.tables.people import Delivery


def schedule_of(moment: Moment, user_id: str) -> Schedule | None:
    """Return the person's mail schedule, or else the workspace's. None means no digest."""
    tenant = moment.tenant
    schedule = tenant.profiles[user_id].mail_schedule or tenant.defaults.row.mail_schedule
    return schedule if schedule and schedule.days else None


def timed(moment: Moment, user_id: str, draft: Delivery) -> Delivery:
    """Set the due time of a mail that has just been decided."""
    if (due := _next_digest(moment, user_id, draft.notice)) is not None:
        return replace(draft, due=due, age_from=due, digest=True, bulk=True)
    due = moment.now + _delay(moment, draft.notice)
    return replace(draft, due=due, age_from=due) if due > moment.now else draft


def moved(moment: Moment, user_id: str, waiting: Delivery) -> Delivery:
    """Return a waiting mail, rescheduled for the current schedule and time zone."""
    notice = waiting.notice
    if _next_digest(moment, user_id, notice) is not None:
        return timed(moment, user_id, waiting)
    if not waiting.digest:
        return waiting
    # It keeps its `digest` flag, so that the requests which have piled up go in one mail.
    decided = min(moment.now, max(notice.origin.time, notice.not_before, notice.flushed_at))
    due = max(moment.now, decided + _delay(moment, notice))
    return replace(waiting, due=due, age_from=due)


def _next_digest(moment: Moment, user_id: str, notice: Notice) -> int | None:
    schedule = schedule_of(moment, user_id)
    if schedule is None or KINDS[notice.kind].essential or notice.urgency == "high":
        return None
    if notice.question or not categories.declared(moment, notice.category or notice.kind).digest:
        return None
    # A flush or a planned request that falls due with the digest is still part of it. An event of
    # that instant is not.
    is_in_time = moment.now in (notice.flushed_at, notice.not_before)
    start = ((moment.now - is_in_time) // MINUTE + 1) * MINUTE
    zone = moment.tenant.profiles[user_id].time_zone
    return next_wall_time(start, zone, schedule.minute, schedule.days)


def _delay(moment: Moment, notice: Notice) -> int:
    return 0 if KINDS[notice.kind].goes_alone else moment.settings.email.delay
