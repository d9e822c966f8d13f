"""The findings that the checks return."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Check = Literal[
    "settings",
    "catalogues",
    "credentials",
    "mail",
    "broker",
    "topics",
    "clock",
    "workers",
    "events",
    "providers",
    "erasure",
    "database",
]


class Finding(Struct, frozen=True):
    check: Check
    level: Literal["ok", "warning", "fault"]
    message: str
    remedy: str | None = None


def ok(check: Check, message: str) -> Finding:
    return Finding(check, "ok", message)


def warning(check: Check, message: str, remedy: str) -> Finding:
    """Tocsin works, but with a risk or in a way that may not be meant."""
    return Finding(check, "warning", message, remedy)


def fault(check: Check, message: str, remedy: str) -> Finding:
    """Pushes are not going out, or a guarantee does not hold."""
    return Finding(check, "fault", message, remedy)


def fault_from(check: Check, error: object, remedy: str) -> Finding:
    """A fault made from an error. If the error ends with its own remedy, that replaces `remedy`."""
    message, _, ending = str(error).rpartition(": ")
    if message and ending.startswith(("run ", "check ", "upgrade ", "pip install ")):
        return fault(check, message, ending)
    return fault(check, str(error), remedy)


def listed(names: Iterable[object], limit: int = 12) -> str:
    words = [str(name) for name in names]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more
