"""A person's next badge sync: when it falls due, and what it tells their phones to clear."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Literal

from msgspec.structs import replace

from tocsin.processors.recipient.step import Step
from tocsin.tables.people import MAX_CLEARED, MAX_SHOWN_KEYS, Shown, Sync

# None stands for too many to list.
Names = tuple[str, ...] | None
_NUMBER = attrgetter("number")


def require(step: Step, user_id: str, *, at_once: bool = False) -> Sync | None:
    """Make sure that a sync is waiting, and return it.

    It returns None for a step without an event, such as an expiry. A backfill only adds to a sync
    that is already waiting.
    """
    sync = step.tenant.syncs.get(user_id) or Sync(0)
    if step.origin is None or (sync.origin is None and step.backfill):
        return None
    if sync.origin is None:
        earliest = sync.due and sync.due + step.settings.notify.badge_sync_min_interval
        sync = sync.anew(max(step.now, earliest), step.origin)
    if at_once and not step.backfill:
        sync = replace(sync, due=min(sync.due, step.now))
    step.tenant.syncs[user_id] = sync
    return sync


def clear(
    step: Step,
    user_id: str,
    what: Literal["threads", "todos", "messages", "keys", "runs", "entries"],
    name: str,
    *,
    at_once: bool = False,
    replaces: Iterable[Shown] = (),
) -> None:
    if sync := require(step, user_id, at_once=at_once):
        step.tenant.syncs[user_id] = replace(
            sync,
            replaces=newest_per_slot(*sync.replaces, *replaces),
            **{what: joined(getattr(sync, what), (name,))},
        )


def newest_per_slot(*pushes: Shown) -> tuple[Shown, ...]:
    """Return the newest push of each slot and registration, oldest first."""
    by_slot = {(each.slot, each.registration): each for each in sorted(pushes, key=_NUMBER)}
    return tuple(sorted(by_slot.values(), key=_NUMBER)[-MAX_SHOWN_KEYS:])


def joined(one: Names, other: Names) -> Names:
    if one is None or other is None:
        return None
    names = {*one, *other}
    return tuple(sorted(names)) if len(names) <= MAX_CLEARED else None
