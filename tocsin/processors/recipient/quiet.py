"""Quiet hours, on the wall clock of each rule's zone."""

from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tocsin.processors.recipient.categories import breaks_through
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Notice, QuietSpan
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.time import DAY, MINUTE, NEVER, to_datetime

LONGEST_HOLD = 8 * DAY
_MINUTES_A_DAY = DAY // MINUTE


class Quiet(NamedTuple):
    passive: bool = False
    # When the last matching `hold` rule ends, or `NEVER` if that is beyond `LONGEST_HOLD`.
    held_until: int | None = None


_LOUD = Quiet()


def quiet_for(moment: Moment, user_id: str, notice: Notice) -> Quiet:
    profile = moment.tenant.profiles[user_id]
    if not profile.quiet or KINDS[notice.kind].silent:
        return _LOUD
    quiet = _quiet_at(profile.quiet, profile.time_zone, moment.now // MINUTE)
    return _LOUD if quiet == _LOUD or breaks_through(moment, user_id, notice) else quiet


@lru_cache(maxsize=8192)
def _quiet_at(rules: tuple[QuietSpan, ...], own_zone: str, minute: int) -> Quiet:
    passive = any(
        _minutes_left(rule, own_zone, minute) for rule in rules if rule.enabled and not rule.hold
    )
    holds = [rule for rule in rules if rule.enabled and rule.hold]
    end = minute
    while step := max((_sure_minutes(rule, own_zone, end) for rule in holds), default=0):
        end += step
        if (end - minute) * MINUTE > LONGEST_HOLD:
            return Quiet(passive, NEVER)
    return Quiet(passive, end * MINUTE if end > minute else None)


def _minutes_left(rule: QuietSpan, own_zone: str, minute: int) -> int:
    """Return the wall-clock minutes to the rule's end, or zero if it does not match."""
    local = to_datetime(minute * MINUTE).astimezone(ZoneInfo(rule.time_zone or own_zone))
    of_day = local.hour * 60 + local.minute
    started_on = (local.weekday() - (of_day < rule.start)) % 7
    length = (rule.end - rule.start) % _MINUTES_A_DAY or _MINUTES_A_DAY
    elapsed = (of_day - rule.start) % _MINUTES_A_DAY
    return max(0, length - elapsed) if rule.days >> started_on & 1 else 0


def _sure_minutes(rule: QuietSpan, own_zone: str, minute: int) -> int:
    """Return for how many minutes the rule surely matches: to its end, or a change of clocks."""
    zone = ZoneInfo(rule.time_zone or own_zone)

    def offset(after: int) -> object:
        return to_datetime((minute + after) * MINUTE).astimezone(zone).utcoffset()

    left = _minutes_left(rule, own_zone, minute)
    while left > 1 and offset(left - 1) != offset(0):
        left //= 2
    return left
