"""A person's window for a collapse key: opening it, collecting in it, and closing it."""

from collections.abc import Callable

from msgspec.structs import replace

from tocsin.processors.recipient import categories
from tocsin.processors.recipient.step import Step
from tocsin.schemas.facts import Notice
from tocsin.schemas.identity import notification_id
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.vocabulary import SkipReason
from tocsin.tables.entries import MAX_COLLECTED, KeyWindow


def collect_if_open(step: Step, user_id: str, collapse_key: str, notice: Notice) -> bool:
    if notice.urgency == "high" or notice.question or not notice.origin.is_recent:
        return False
    window = step.tenant.key_windows.get((user_id, collapse_key))
    if window is None or (step.now >= window.end and not window.collected):
        return False
    others = (each for each in window.collected if each.author != notice.author)
    collected = (*others, notice)[-MAX_COLLECTED:]
    step.tenant.key_windows[user_id, collapse_key] = KeyWindow(window.end, collected)
    return True


def note_sent(step: Step, user_id: str, collapse_key: str, notice: Notice) -> None:
    """Update the key's window for a request that got deliveries.

    It opens a window if none is open. An open one stays open, but loses what it has collected.
    """
    drop_collected(step, user_id, collapse_key, "superseded")
    length = categories.declared(step, notice.category or notice.kind).window
    length = step.settings.notify.coalesce_window if length is None else length
    window = step.tenant.key_windows.get((user_id, collapse_key))
    if length and notice.origin.is_recent and (window is None or step.now >= window.end):
        step.tenant.key_windows[user_id, collapse_key] = KeyWindow(step.now + length)


def drop_collected(
    step: Step,
    user_id: str,
    collapse_key: str,
    reason: SkipReason,
    which: Callable[[Notice], bool] = lambda _: True,
) -> None:
    window = step.tenant.key_windows.get((user_id, collapse_key))
    if window is not None and window.collected:
        for notice in filter(which, window.collected):
            step.skip(user_id, notice, notification_id(notice.origin, user_id), Refusal(reason))
        kept = tuple(each for each in window.collected if not which(each))
        step.tenant.key_windows[user_id, collapse_key] = replace(window, collected=kept)


def rewrite(
    step: Step, user_id: str, collapse_key: str, change: Callable[[Notice], Notice]
) -> None:
    window = step.tenant.key_windows[user_id, collapse_key]
    collected = tuple(map(change, window.collected))
    step.tenant.key_windows[user_id, collapse_key] = replace(window, collected=collected)


def mark_read(step: Step, user_id: str, collapse_key: str) -> None:
    window = step.tenant.key_windows.get((user_id, collapse_key))
    if window is not None and window.collected:
        step.tenant.key_windows[user_id, collapse_key] = replace(window, read=True)
