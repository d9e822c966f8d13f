"""Reading and changing one entry of a feed, with all that follows from a change.

Whether a thread's entry is read is stored nowhere: it is unread exactly while the thread is in the
badge. So the list, the bell and the badge cannot disagree.
"""

from msgspec.structs import replace

from tocsin.processors.recipient import syncs
from tocsin.processors.recipient.step import Step
from tocsin.schemas.facts import Notice, Origin
from tocsin.schemas.identity import event_digest
from tocsin.schemas.kinds import KINDS
from tocsin.tables.entries import MAX_REMOVED, Entry
from tocsin.tables.tenant import Tenant

THREAD = "thread:"


def key_of(notice: Notice, nid: str) -> str | None:
    """Return the key of a notification's feed entry, or None for a kind that no feed lists."""
    traits = KINDS[notice.kind]
    if traits.chat:
        return f"thread:{notice.thread_id}"
    if traits.run or traits.todo:
        return f"{'run' if traits.run else 'todo'}:{notice.target_id}"
    if notice.collapse_key is not None:
        return f"key:{notice.collapse_key}"
    return f"nid:{nid}" if traits.listed else None


def thread_in(key: str) -> str | None:
    return key[len(THREAD) :] if key.startswith(THREAD) else None


def entry_of(tenant: Tenant, user_id: str, key: str) -> Entry | None:
    if (thread_id := thread_in(key)) is None:
        return tenant.entries.get((user_id, key))
    return tenant.cursors[user_id, thread_id].entry


def counts_by_itself(tenant: Tenant, user_id: str, entry: Entry) -> bool:
    """Whether an entry other than a thread's counts in the badge, if the person is reachable."""
    if entry.subject is not None and KINDS[entry.kind].todo:
        return entry.subject.target_id in tenant.todos[user_id]
    return entry.is_counted_request


def put(step: Step, user_id: str, key: str, new: Entry | None) -> None:
    tenant, thread_id = step.tenant, thread_in(key)
    if new is not None and new.changed != step.as_of:
        new = replace(new, changed=step.as_of)
    if thread_id is None:
        if new is not None and new.badge_only and not counts_by_itself(tenant, user_id, new):
            new = None
        old = tenant.entries.get((user_id, key))
        if old and old.is_counted_request and not (new and new.is_counted_request):
            if new and new.subject and not new.subject.read:
                new = replace(new, subject=replace(new.subject, left_badge=True))
            if tenant.profiles[user_id].reachable:
                syncs.clear(_with_origin(step, key, old), user_id, "entries", key)
        tenant.entries[user_id, key] = new
        step.watch_badge(user_id)
    else:
        cursor = tenant.cursors[user_id, thread_id]
        old, tenant.cursors[user_id, thread_id] = cursor.entry, replace(cursor, entry=new)
    if old is None and new is None:
        return
    if old is not None and type(old.preview) is str and not tenant.preview_uses[old.preview]:
        tenant.previews[old.preview] = None
    _keep_size(tenant, user_id, old, new)
    if new is None:
        _note_removal(step, user_id, key)
    step.watch_entry(user_id, key)


def _with_origin(step: Step, key: str, entry: Entry) -> Step:
    """Give a timer's step the entry's event as its origin.

    A request that expires out of the badge starts a sync, and a sync must name an event.
    """
    if step.origin is not None:
        return step
    event_id = entry.event_id or ""
    origin = Origin(event_id, event_digest(step.tenant.id, key, event_id), step.now)
    return replace(step, origin=origin, backfill=False)


def touch(step: Step, user_id: str, thread_id: str) -> None:
    """Mark a thread's entry as changed, when its view differs although its own row does not."""
    if (entry := step.tenant.cursors[user_id, thread_id].entry) is not None:
        put(step, user_id, THREAD + thread_id, entry)
        return
    if (user_id, thread_id) in step.tenant.counting:
        # It is listed without a row, so only a whole page can tell a client that was away.
        feeds = step.tenant.feeds
        feeds[user_id] = replace(feeds[user_id], removed=(), horizon=step.as_of)
    step.watch_entry(user_id, THREAD + thread_id)


def enter_badge(step: Step, user_id: str, thread_id: str) -> None:
    """List a thread that has entered the badge without a notification."""
    tenant = step.tenant
    entry = tenant.cursors[user_id, thread_id].entry
    if entry is None or entry.badge_only:
        entry = Entry(step.now, tenant.next_serial(), 0, "message", badge_only=True, seen=True)
    put(step, user_id, THREAD + thread_id, entry)


def leave_badge(step: Step, user_id: str, thread_id: str) -> None:
    key, entry = THREAD + thread_id, step.tenant.cursors[user_id, thread_id].entry
    if entry is not None:
        put(step, user_id, key, None if entry.badge_only else entry)
    else:
        note_gone(step, user_id, key)


def note_gone(step: Step, user_id: str, key: str) -> None:
    """Record the removal of an entry that had no row, and was listed only for the badge."""
    if not step.backfill:
        _note_removal(step, user_id, key)
    step.watch_entry(user_id, key)


def remove_all(step: Step, user_id: str) -> None:
    for key in step.tenant.feed_order.of(user_id).values():
        put(step, user_id, key, None)


def outdate(step: Step, user_id: str) -> None:
    """Have the person's clients read the whole feed again."""
    feeds = step.tenant.feeds
    if user_id in feeds:
        feeds[user_id] = replace(feeds[user_id], removed=(), horizon=step.as_of)
    step.refresh_feed(user_id)


def outdate_all(step: Step) -> None:
    step.tenant.feed_horizon.set(step.as_of)
    for user_id in list(step.tenant.connected[step.tenant.id]):
        step.refresh_feed(user_id)


def _keep_size(tenant: Tenant, user_id: str, old: Entry | None, new: Entry | None) -> None:
    was, is_now = old is not None and not old.badge_only, new is not None and not new.badge_only
    if was == is_now:
        return
    feed = tenant.feeds[user_id]
    if new is None or was:
        tenant.feeds[user_id] = replace(feed, size=feed.size - 1)
    else:
        oldest = feed.oldest if feed.size else new.time
        tenant.feeds[user_id] = replace(feed, size=feed.size + 1, oldest=oldest)


def _note_removal(step: Step, user_id: str, key: str) -> None:
    feed = step.tenant.feeds[user_id]
    removed, horizon = [each for each in feed.removed if each[0] != key], feed.horizon
    if len(removed) == MAX_REMOVED:
        _, horizon = removed.pop(0)
    step.tenant.feeds[user_id] = replace(
        feed, removed=(*removed, (key, step.as_of)), horizon=horizon
    )
