"""A person's next badge sync: when it falls due, and what it tells their phones to clear."""

from typing import Literal

from msgspec.structs import replace

from tocsin.processors.recipient.step import Step
from tocsin.tables.people import MAX_CLEARED, Sync

# None stands for too many to list.
Names = tuple[str, ...] | None


def require(step: Step, user_id: str, *, at_once: bool = False) -> Sync | None:
    """The sync that will tell of a change. An expiry has none, and a backfill starts none."""
    sync = step.tenant.syncs.get(user_id) or Sync(0)
    if step.origin is None or (sync.origin is None and step.backfill):
        return None
    if sync.origin is None:
        earliest = sync.due and sync.due + step.settings.notify.badge_sync_min_interval
        sync = Sync(max(step.now, earliest), step.origin, shown_keys=sync.shown_keys)
    if at_once and not step.backfill:
        sync = replace(sync, due=min(sync.due, step.now))
    step.tenant.syncs[user_id] = sync
    return sync


def clear(
    step: Step,
    user_id: str,
    what: Literal["threads", "todos", "messages", "keys"],
    name: str,
    *,
    at_once: bool = False,
) -> None:
    if sync := require(step, user_id, at_once=at_once):
        step.tenant.syncs[user_id] = replace(sync, **{what: joined(getattr(sync, what), (name,))})


def joined(one: Names, other: Names) -> Names:
    if one is None or other is None:
        return None
    names = {*one, *other}
    return tuple(sorted(names)) if len(names) <= MAX_CLEARED else None
