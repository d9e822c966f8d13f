"""How entries come into a feed and leave it: raising, the limits, expiry and deleted messages."""

from msgspec.structs import replace

from tocsin.processors.recipient import badge, categories, entries, lookups
from tocsin.processors.recipient.entries import THREAD, entry_of
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas.facts import Notice, Request
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Content
from tocsin.schemas.time import NEVER
from tocsin.tables.entries import MAX_ACTORS, Entry, Preview, Subject

_PLAIN = Request()


def raise_entry(step: Step, user_id: str, notice: Notice, nid: str, bulk: bool) -> Entry | None:
    """Put a notification at the top of the feed. With `bulk`, the entries share one preview."""
    tenant, key = step.tenant, entries.key_of(notice, nid)
    if key is None:
        return None
    old, is_chat = entry_of(tenant, user_id, key), KINDS[notice.kind].chat
    keeps_entries, preview = step.settings.feed.max_entries > 0, None
    if not keeps_entries and is_chat and not badge.counts(step, user_id, notice.thread_id or ""):
        return None
    if notice.by_edit and notice.content is None and old is not None and old.seq == notice.seq:
        preview = old.preview
    elif keeps_entries and not (notice.first_seq and lookups.hides_author(step, user_id, notice)):
        preview = _preview(step, notice, bulk)
    new = Entry(
        step.now,
        tenant.next_serial(),
        step.as_of,
        notice.kind,
        nid,
        notice.origin.event_id,
        notice.message_id,
        notice.seq,
        preview,
        None if is_chat else _subject(step, notice, old),
        not keeps_entries,
        False,
        not _is_news(step, notice),
    )
    entries.put(step, user_id, key, new)
    if (old is None or old.badge_only) and tenant.feeds[
        user_id
    ].size > step.settings.feed.max_entries:
        trim(step, user_id)
    return new


def _is_news(moment: Moment, notice: Notice) -> bool:
    """Whether the entry starts unread.

    A notification from before there was a feed enters it only by a rebuild, as read and seen.
    """
    if notice.origin.is_recent:
        return True
    return 0 < moment.tenant.state.progress.feed_since <= max(notice.not_before, notice.flushed_at)


def _preview(step: Step, notice: Notice, is_shared: bool) -> Preview | str:
    own = Preview(notice.content, notice.author, notice.author_id)
    if not is_shared or (notice.content is None and notice.author_id is None):
        return own
    if KINDS[notice.kind].chat:
        name = _shared_name(notice.thread_id or "", notice.message_id or "")
    else:
        name = f"{notice.origin.digest:x}"
    held = step.tenant.previews.get(name)
    if held is not None and notice.content is None and held != own:
        return own
    if held is None or held.content != notice.content:
        step.tenant.previews[name] = own
    return name


def _shared_name(thread_id: str, message_id: str) -> str:
    return f"{len(thread_id)}:{thread_id}{message_id}"


def _subject(moment: Moment, notice: Notice, old: Entry | None) -> Subject:
    request, category = notice.request or _PLAIN, notice.category or notice.kind
    until = NEVER if notice.expires_at is None else notice.expires_at
    new = Subject(
        category,
        notice.channel_id,
        notice.thread_id or request.thread_id,
        notice.target_id,
        read=not (_is_news(moment, notice) or KINDS[notice.kind].todo),
        badge=categories.declared(moment, category).badge
        if request.badge is None
        else request.badge,
        until=until,
        actor_ids=(notice.author_id,) if notice.author_id else (),
        question=request.question,
        question_until=until,
        is_recent=notice.origin.is_recent,
    )
    if old is None or old.subject is None or notice.collapse_key is None:
        return new
    if old.awaits_answer:
        new = _still_asking(old.subject, new)
    return new if old.subject.read else _added_up(old.subject, new)


def _still_asking(old: Subject, new: Subject) -> Subject:
    """Merge a new request with the entry's open question.

    A request without actions keeps that question, and a repeat of the question prolongs it.
    """
    if new.question is None:
        new = replace(new, question=old.question, question_until=old.question_until)
        if new.channel_id is None:
            new = replace(new, channel_id=old.channel_id, thread_id=old.thread_id)
        asked_in = old.asked_in or (old.channel_id and (old.channel_id, old.thread_id))
        if asked_in and asked_in != (new.channel_id, new.thread_id):
            new = replace(new, asked_in=asked_in)
    elif old.question is not None and new.question.id == old.question.id:
        new = replace(new, question_until=max(old.question_until, new.question_until))
    return replace(new, until=max(new.until, new.question_until))


def _added_up(old: Subject, new: Subject) -> Subject:
    """Merge the actors and the badge flag of an entry that is still unread into the new one."""
    new = replace(new, badge=new.badge or old.badge)
    if old.channel_id != new.channel_id:
        return new
    actors = (*new.actor_ids, *(each for each in old.actor_ids if each not in new.actor_ids))
    more = old.more_actors + (len(actors) > MAX_ACTORS)
    return replace(new, actor_ids=actors[:MAX_ACTORS], more_actors=more)


def actor_count(entry: Entry | None) -> int:
    subject = entry and entry.subject
    return len(subject.actor_ids) + subject.more_actors if subject else 0


def is_in_badge(moment: Moment, user_id: str, key: str, entry: Entry) -> bool:
    if (thread_id := entries.thread_in(key)) is not None:
        return badge.is_counting(moment, user_id, thread_id)
    tenant = moment.tenant
    return entries.counts_by_itself(tenant, user_id, entry) and tenant.profiles[user_id].reachable


def trim(step: Step, user_id: str) -> None:
    """Remove the entries that are too old or too many. One in the badge stays until it leaves."""
    tenant, limits = step.tenant, step.settings.feed
    while (feed := tenant.feeds[user_id]).size:
        order, key = next(tenant.feed_order.walk(user_id, feed.floor))
        entry = entry_of(tenant, user_id, key)
        assert entry is not None
        is_within = feed.size <= limits.max_entries and step.now < entry.time + limits.max_age
        if is_within and not entry.badge_only:
            tenant.feeds[user_id] = replace(feed, oldest=entry.time)
            return
        tenant.feeds[user_id] = replace(feed, floor=order)
        if not entry.badge_only:
            preview = entry.preview if limits.max_entries else None
            kept = replace(entry, badge_only=True, preview=preview)
            is_gone = entry.subject is None and not is_in_badge(step, user_id, key, entry)
            entries.put(step, user_id, key, None if is_gone else kept)


def expire(step: Step, user_id: str, key: str) -> None:
    """Remove an expired entry, or only its question if a later request keeps the entry alive."""
    entry = step.tenant.entries[user_id, key]
    assert entry.subject is not None
    rest = replace(entry, subject=replace(entry.subject, question=None))
    entries.put(step, user_id, key, rest if step.now < entry.subject.until else None)


def forget_message(
    step: Step, user_id: str, thread_id: str, seq: int, *, was_counting: bool, is_deleted: bool
) -> None:
    """Update a thread's entry for a message that is deleted, or no longer mentions the person.

    Call it after the badge has been recounted.
    """
    key, entry = THREAD + thread_id, step.tenant.cursors[user_id, thread_id].entry
    is_counting = badge.is_counting(step, user_id, thread_id)
    if entry is not None and entry.seq == seq and (is_deleted or entry.kind == "mention"):
        bare = replace(entry, nid=None, event_id=None, message_id=None, seq=0, preview=None)
        entries.put(step, user_id, key, bare if is_counting else None)
    elif entry is not None and not entry.seq and was_counting and not is_counting:
        entries.put(step, user_id, key, None)  # its last unread message is gone
    elif is_counting:
        entries.touch(step, user_id, thread_id)


def edit_preview(
    step: Step, user_id: str, thread_id: str, seq: int, content: Content, author: int
) -> None:
    tenant, entry = step.tenant, step.tenant.cursors[user_id, thread_id].entry
    if entry is None or entry.seq != seq or (preview := entry.preview) is None:
        return
    old = tenant.previews[preview] if isinstance(preview, str) else preview
    new = replace(old, content=content.with_routing_of(old.content), author=old.author or author)
    if isinstance(preview, str):
        tenant.previews[preview] = replace(new, changed=step.as_of)
        step.watch_entry(user_id, THREAD + thread_id)
    else:
        entries.put(step, user_id, THREAD + thread_id, replace(entry, preview=new))
