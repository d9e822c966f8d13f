"""Marking entries of a feed as seen, read, unread or archived."""

from msgspec.structs import replace

from tocsin.processors.recipient import badge, conversation, entries, key_windows, syncs
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.entries import THREAD
from tocsin.processors.recipient.fanout import before_recount
from tocsin.processors.recipient.feed_view import find_entry
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.events import ReadStateUpdated
from tocsin.schemas.identity import digest_of
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.vocabulary import EntryState
from tocsin.tables import spans
from tocsin.tables.entries import LAST_SERIAL, Entry, order_of
from tocsin.tables.people import Delivery


def feed_marked(step: Step, fact: facts.FeedMarked) -> None:
    user_id, state, read = fact.user_id, fact.state, set[str]()
    before_recount(step, user_id)
    step.tenant.state.settled_events[step.event.digest] = None
    if state == "seen" and fact.keys is None:
        _see_all(step, user_id, fact.until)
        return
    for key in dict.fromkeys(_all_keys(step, user_id, state) if fact.keys is None else fact.keys):
        entry = find_entry(step, user_id, key)
        if entry is None or (fact.until is not None and entry.time > fact.until):
            continue
        if fact.keys is None and state == "unread" and entry.archived:
            continue
        if state == "seen":
            if not entry.seen:
                entries.put(step, user_id, key, replace(entry, seen=True))
        elif (thread_id := entries.thread_in(key)) is not None:
            _mark_thread(step, user_id, thread_id, state)
        elif _mark_other(step, user_id, key, entry, state):
            read.add(key)

    def is_spared(delivery: Delivery) -> bool:
        notice = delivery.notice
        is_asking = notice.question is not None or KINDS[notice.kind].interrupts
        return not is_asking and entries.key_of(notice, delivery.nid) in read

    if read:
        deliveries.amend(step, user_id, is_spared, marked_read=True)


def _see_all(step: Step, user_id: str, until: int | None) -> None:
    tenant = step.tenant
    seen = order_of(step.now, tenant.counters.row.serial)
    if until is not None:
        seen = min(seen, order_of(max(until, 0), LAST_SERIAL))
    if user_id in tenant.feeds or tenant.feed_order.has_any(user_id):
        feed = tenant.feeds[user_id]
        tenant.feeds[user_id] = replace(feed, seen=max(feed.seen, seen))
        step.watch_entry(user_id, None)


def _all_keys(step: Step, user_id: str, state: EntryState) -> list[str]:
    """Return the keys that a mark without keys affects. For `read`, only those that it changes."""
    tenant = step.tenant
    stored = (
        [*tenant.unread_entries[user_id], *_threads_with_unread(step, user_id)]
        if state == "read"
        else tenant.feed_order.of(user_id).values()
    )
    threads = (THREAD + name for name in badge.counting_threads(step, user_id))
    return sorted({*stored, *threads, *(f"todo:{name}" for name in tenant.todos[user_id])})


def _threads_with_unread(step: Step, user_id: str) -> list[str]:
    """Return the keys of the threads' entries that have unread messages, in the badge or not.

    An index of these would slow down every message. So this looks through the person's cursors or
    their feed, whichever is shorter.
    """
    tenant = step.tenant
    cursors = tenant.cursors.at_most(user_id, tenant.feeds[user_id].size)
    if cursors is None:
        listed = filter(None, map(entries.thread_in, tenant.feed_order.of(user_id).values()))
        cursors = {name: tenant.cursors[user_id, name] for name in listed}
    return [
        THREAD + name
        for name, cursor in cursors.items()
        if cursor.entry is not None and cursor.position < spans.highest(tenant.threads[name].spans)
    ]


def _mark_thread(step: Step, user_id: str, thread_id: str, state: EntryState) -> None:
    tenant, is_unread = step.tenant, state == "unread"
    before = tenant.cursors[user_id, thread_id].position
    position = max(spans.highest(tenant.threads[thread_id].spans) - is_unread, 0)
    if position > before or (is_unread and position < before):
        conversation.read(step, facts.Read(user_id, thread_id, position, is_unread))
        data = {"user_id": user_id, "thread_id": thread_id, "last_read_seq": position}
        if not step.backfill:
            change_id = f"marked-{step.event.hex_digest}-{digest_of(thread_id)}"
            step.publish(change_id, ReadStateUpdated.type, data | {"mark_unread": is_unread})
    entry = tenant.cursors[user_id, thread_id].entry
    if entry is not None and state != "read" and entry.archived == is_unread:
        entries.put(step, user_id, THREAD + thread_id, replace(entry, archived=not is_unread))


def _mark_other(step: Step, user_id: str, key: str, old: Entry, state: EntryState) -> bool:
    """Mark an entry that is not a thread's. Return whether it went from unread to read."""
    assert old.subject is not None
    is_read = state != "unread"
    archived = state == "archived" or (is_read and old.archived)
    new = replace(old, archived=archived, subject=replace(old.subject, read=is_read))
    if new == old:
        return False
    entries.put(step, user_id, key, replace(new, serial=new.serial or step.tenant.next_serial()))
    if new.is_counted_request > old.is_counted_request:
        syncs.require(step, user_id)
    if old.subject.read or not is_read:
        return False
    if old.kind == "custom":
        syncs.clear(step, user_id, "entries", key)
    if key.startswith("key:"):
        key_windows.mark_read(step, user_id, key.removeprefix("key:"))
    return True
