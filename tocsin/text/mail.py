"""The default words of a mail, and of the pages that it links to. A catalogue can replace them."""

import re
from functools import lru_cache

from tocsin.schemas.time import format_instant
from tocsin.text.message import Arguments, Message

ENGLISH = {
    "TOCSIN_MAIL_SUBJECT": "{count, plural, one {# notification} other {# notifications}} for you",
    "TOCSIN_MAIL_MORE": "And {count, number} more.",
    "TOCSIN_MAIL_OPEN": "Open",
    "TOCSIN_MAIL_WHY": "You get this mail because notifications by mail are on for your account.",
    "TOCSIN_MAIL_UNSUBSCRIBE": "Unsubscribe",
    "TOCSIN_MAIL_CONVERSATIONS": "Conversations",
    "TOCSIN_MAIL_ACTORS": "{name} and {count, plural, one {# other} other {# others}}",
    "TOCSIN_MAIL_OTHERS": "And {count, plural, one {# other} other {# others}}",
    "TOCSIN_MAIL_CONFIRM": "Stop all mail to your address, except what is required?",
    "TOCSIN_MAIL_CONFIRM_CATEGORY": "Stop mail about “{name}”?",
    "TOCSIN_MAIL_UNSUBSCRIBED": "You are unsubscribed.",
    "TOCSIN_MAIL_CHOICES": "Your mail",
    "TOCSIN_MAIL_SCHEDULE": "Your digest comes at {time} ({days}).",
    "TOCSIN_MAIL_OFF": "Off",
    "TOCSIN_MAIL_REQUIRED": "Required",
    "TOCSIN_MAIL_STOP_ALL": "Stop all that is not required",
    "TOCSIN_MAIL_CONFIRM_ANSWER": "Answer with “{name}”?",
    "TOCSIN_MAIL_ANSWERED": "Your answer “{name}” has counted.",
    "TOCSIN_MAIL_ANSWERED_BEFORE": "You have already answered, with “{name}”.",
    "TOCSIN_MAIL_ANSWERED_BY": "{user} answered first, with “{name}”.",
    "TOCSIN_MAIL_CLOSED": "This question is no longer open.",
    "TOCSIN_MAIL_PENDING": "Your answer was received. It counts unless somebody was first.",
}

_message = lru_cache(1024)(Message)


def in_english(name: str, arguments: Arguments) -> str:
    return _message(ENGLISH[name], "en").render(arguments, "UTC") or ""


def arguments_of(name: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(re.findall(r"\{(\w+)[,}]", ENGLISH[name])))


def weekday_name(number: int, locale: str) -> str:
    """The short name of a day of the week. Monday is 0."""
    day = f"2024-01-0{number + 1}T12:00:00Z"
    return _message("{at, date, ::E}", locale).render({"at": day}, "UTC") or ""


def day_and_time(instant: int, locale: str, time_zone: str) -> str:
    pattern = _message("{at, date, ::MMMdjmm}", locale)
    return pattern.render({"at": format_instant(instant)}, time_zone) or ""
