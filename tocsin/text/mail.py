"""The words of a mail, and of the page behind its link, unless a catalogue has them."""

from functools import lru_cache

from tocsin.schemas.time import format_instant
from tocsin.text.message import Message

ENGLISH = {
    "TOCSIN_MAIL_SUBJECT": "{count, plural, one {# notification} other {# notifications}} for you",
    "TOCSIN_MAIL_MORE": "And {count, number} more.",
    "TOCSIN_MAIL_OPEN": "Open",
    "TOCSIN_MAIL_WHY": "You get this mail because notifications by mail are on for your account.",
    "TOCSIN_MAIL_UNSUBSCRIBE": "Unsubscribe",
    "TOCSIN_MAIL_CONFIRM": "Stop these mails to your address?",
    "TOCSIN_MAIL_UNSUBSCRIBED": "You are unsubscribed.",
}

_message = lru_cache(1024)(Message)


def in_english(name: str, count: int) -> str:
    return _message(ENGLISH[name], "en").render({"count": count}, "UTC") or ""


def day_and_time(instant: int, locale: str, time_zone: str) -> str:
    pattern = _message("{at, date, ::MMMdjmm}", locale)
    return pattern.render({"at": format_instant(instant)}, time_zone) or ""
