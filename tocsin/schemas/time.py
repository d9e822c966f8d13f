"""Instants and durations. Inside Tocsin both are integers, in microseconds."""

import re
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_LAST = datetime(9999, 12, 31, tzinfo=UTC)
NEVER = (_LAST - _EPOCH) // _TICK

_TIMESTAMP = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d):(\d\d)(\.\d+)? ?([Zz]|UTC|[+-]\d\d(?::?\d\d){0,2})?",
    re.ASCII,
)
_USUAL = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)", re.ASCII)
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": MILLISECOND}
_DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*(ms|s|m|h|d)\s*", re.ASCII)


class Clock:
    """Where all time comes from. A simulation puts its own `source` here."""

    source = time
    # Workers set this, so that a jump of the machine's clock affects no timer and no push's age.
    offset: int | None = None
    correction = 0


def monotonic() -> float:
    """In seconds."""
    return Clock.source.monotonic()


def machine_clock() -> int:
    return Clock.source.time_ns() // 1000


def wall_clock() -> int:
    source, offset = Clock.source, Clock.offset
    return source.time_ns() // 1000 if offset is None else source.monotonic_ns() // 1000 + offset


def correct_clock(correction: int) -> None:
    """Set `wall_clock` to the machine's time plus `correction`, and let it run monotonically."""
    Clock.correction = correction
    Clock.offset = machine_clock() + correction - Clock.source.monotonic_ns() // 1000


def clock_correction() -> int:
    return Clock.correction


def to_instant(moment: datetime) -> int:
    since = moment - _EPOCH
    instant = since.days * DAY + since.seconds * SECOND + since.microseconds
    return instant if instant < NEVER else NEVER


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=min(instant, NEVER))


def parse_timestamp(text: str) -> datetime:
    """Read RFC 3339, Postgres's spelling of a `timestamptz`, or a time that ends in UTC."""
    if _USUAL.fullmatch(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass  # a leap second, or a fault that is named below
    found = _TIMESTAMP.fullmatch(text)
    if found is None:
        if text == "infinity":
            return _LAST
        raise ValueError("must be an RFC 3339 time such as 2026-03-02T09:00:00Z")
    day, minute, second, fraction, offset = found.groups("")
    if not offset:
        raise ValueError("has no UTC offset: end it with Z or one such as +02:00")
    offset = offset.replace("UTC", "Z")
    second = "59" if second == "60" else second  # a leap second
    try:
        return datetime.fromisoformat(f"{day}T{minute}:{second}{fraction[:7]}{offset.upper()}")
    except ValueError as error:
        raise ValueError(f"is not a real time: {error}") from None


@lru_cache(maxsize=256)
def format_instant(instant: int) -> str:
    return to_datetime(instant).isoformat().replace("+00:00", "Z")


def parse_duration(text: str) -> int:
    """Read `90s`, `1h30m` and the like. Only zero may go without a unit."""
    text = text.strip().lower()
    if text == "0":
        return 0
    if not text or _DURATION_PART.sub("", text):
        raise ValueError("must be a duration with a unit, such as 500ms, 60s, 5m, 1h or 90d")
    return sum(round(float(n) * _UNITS[unit]) for n, unit in _DURATION_PART.findall(text))


def format_duration(duration: int) -> str:
    parts = []
    for unit, size in _UNITS.items():
        count, duration = divmod(duration, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"
