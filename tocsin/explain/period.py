"""A timeline's start and end, as somebody types them or as they were printed."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import NEVER, parse_duration, to_datetime, to_instant

_TYPED = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d|today|yesterday)?[t ]?"
    r"((?P<hour>\d\d?):(?P<rest>\d\d(:\d\d(\.\d+)?)?) ?"
    r"(?P<zone>z|utc|(utc)?(?P<sign>[+-])(?P<hours>\d\d?)(:?(?P<minutes>\d\d))?)?)?"
    r"( on (?P<on>\d{4}-\d\d-\d\d))?",
    re.ASCII,
)
_FORMS = "must be a duration such as 2h, a day such as today or 2026-03-02, or a time such as 9:00"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_ONE_DAY = timedelta(days=1)


class Period(NamedTuple):
    """A span of time that includes `since` and excludes `until`."""

    since: int = 0
    until: int = NEVER

    def has(self, instant: int) -> bool:
        return self.since <= instant < self.until


def period_of(since: str, until: str | None, zone: tzinfo, now: int) -> Period:
    start = _instant("since", since, zone, now, None)
    return Period(start, NEVER if until is None else _instant("until", until, zone, now, start))


def _instant(field: str, text: str, zone: tzinfo, now: int, start: int | None) -> int:
    """Parse the start or the end of a period.

    As a start, a time without a day means its last occurrence. As an end it means the first one
    after `start`, and a day without a time includes that day.
    """
    with suppress(ValueError):
        return max(0, now - parse_duration(text))
    typed = _TYPED.fullmatch(text.strip().lower().replace("this morning", "today"))
    if typed is None or not (typed["day"] or typed["hour"]):
        raise TocsinError(f"{field}: {_FORMS}")
    try:
        return max(0, to_instant(_moment(typed, zone, now, start)))
    except (ValueError, OverflowError):
        raise TocsinError(f"{field}: must be a day and a time that exist") from None


def _moment(typed: re.Match[str], zone: tzinfo, now: int, start: int | None) -> datetime:
    if typed["sign"]:
        offset = f"{typed['sign']}{typed['hours']:0>2}{typed['minutes'] or '00'}"
        zone = datetime.strptime(offset, "%z").tzinfo or UTC
    elif typed["zone"]:
        zone = UTC
    shown = time.fromisoformat(f"{typed['hour']:0>2}:{typed['rest']}") if typed["hour"] else time()
    if named := typed["day"] or typed["on"]:
        if named in _DAYS_AGO:
            day = to_datetime(now).astimezone(zone).date() - _DAYS_AGO[named] * _ONE_DAY
        else:
            day = date.fromisoformat(named)
        is_included = start is not None and not typed["hour"]
        return datetime.combine(day + is_included * _ONE_DAY, shown, zone)
    near = to_datetime(now if start is None else start).astimezone(zone)
    moment = datetime.combine(near.date(), shown, zone)
    if start is None:
        return moment if moment <= near else moment - _ONE_DAY
    return moment if moment > near else moment + _ONE_DAY
