"""Finding a time of day on the wall clock of a zone."""

from datetime import datetime, time, timedelta
from functools import lru_cache
from itertools import count
from typing import get_args
from zoneinfo import ZoneInfo

from tocsin.schemas.time import MINUTE, to_datetime, to_instant
from tocsin.schemas.vocabulary import Weekday

EVERY_DAY = 0b1111111


def minute_of_day(text: str) -> int:
    """The minutes since midnight of a time written as `HH:MM`."""
    return int(text[:2]) % 24 * 60 + int(text[3:])


def time_of_day(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


def day_names(days: int) -> list[Weekday]:
    return [day for number, day in enumerate(get_args(Weekday)) if days >> number & 1]


@lru_cache(maxsize=4096)
def next_wall_time(start: int, zone: str, minute: int, days: int = EVERY_DAY) -> int:
    """The first instant from `start` on at which the zone's clocks show that minute of the day.

    Bit 0 of `days` is Monday, and at least one bit must be set. A day is passed over if a clock
    change skips that minute.
    """
    zone_info, shown = ZoneInfo(zone), time(*divmod(minute, 60))
    today = to_datetime(start).astimezone(zone_info).date()
    for day in (today + timedelta(days=ahead) for ahead in count()):
        for fold in (0, 1) if days >> day.weekday() & 1 else ():
            instant = to_instant(datetime.combine(day, shown.replace(fold=fold), zone_info))
            if (
                start < instant + MINUTE
                and to_datetime(instant).astimezone(zone_info).time() == shown
            ):
                return max(start, instant)
    raise AssertionError
