"""Facts about messages, their edits, deletions and moves, and about runs and read positions."""

from functools import partial
from itertools import filterfalse
from typing import Literal

from msgspec.structs import asdict, replace

from tocsin.processors.recipient import badge, endings, entries, feed, losses, shown, syncs, updates
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.access import can_read, news_since, readers_of
from tocsin.processors.recipient.fanout import before_recount, catch_up, fan_out
from tocsin.processors.recipient.levels import level_in, muting, subscribers_of
from tocsin.processors.recipient.lookups import read_up_to
from tocsin.processors.recipient.preferences import set_preference
from tocsin.processors.recipient.routes import route_of
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.events import NotificationPrefUpdated
from tocsin.schemas.identity import author_hash
from tocsin.schemas.kinds import KINDS, Kind
from tocsin.schemas.push import Content
from tocsin.tables import spans
from tocsin.tables.common import FanOut, Thread
from tocsin.tables.people import MAX_CURSORS, Delivery, Preference, Superseded

_NOBODY: dict[str, None] = {}


def thread_history(step: Step, fact: facts.ThreadHistory) -> None:
    thread = Thread(fact.channel_id, fact.floor, fact.spans, fact.newest_id)
    step.tenant.threads[fact.thread_id] = thread


def posted(step: Step, fact: facts.Posted) -> None:
    tenant, thread_id = step.tenant, fact.thread_id
    thread, dm = tenant.threads[thread_id], tenant.channels[fact.channel_id].dm
    is_newest = fact.seq >= spans.highest(thread.spans)
    author, grown = (
        author_hash(tenant.id, fact.author_id),
        spans.added(thread.spans, fact.seq, fact.epoch),
    )
    if is_newest and thread.collecting:
        thread = replace(
            thread,
            newest_content=fact.content,
            newest_author=author,
            newest_author_id=fact.author_id,
        )
    newest_id = fact.message_id if is_newest else thread.newest_id
    listed_at = min(step.event.time, step.now) if step.backfill else thread.listed_at
    tenant.threads[thread_id] = replace(
        thread,
        spans=grown,
        newest_id=newest_id,
        listed_at=listed_at or step.now,
        changed=step.as_of,
    )
    badge.count_new_message(step, fact.author_id, thread_id)
    if not (dm and {fact.author_id}.issuperset(readers_of(tenant, fact.channel_id))):
        _tell_readers(step, fact, author, is_newest)
    if not tenant.connected.is_unused:
        updates.tell_count(step, thread_id, fact.author_id)


def _tell_readers(step: Step, fact: facts.Posted, author: int, is_newest: bool) -> None:
    tenant, thread_id = step.tenant, fact.thread_id
    dm = tenant.channels[fact.channel_id].dm
    kind: Kind = "dm" if dm else "message"
    notice = facts.Notice(
        kind,
        step.event,
        fact.channel_id,
        thread_id,
        fact.message_id,
        fact.seq,
        fact.content,
        author=author,
        author_id=fact.author_id,
    )
    names_anybody = fact.mentions or fact.mention_groups or fact.mention_all
    mentioned = mentioned_by(step, fact, author) - {fact.author_id} if names_anybody else set()
    if mentioned:
        alerts = fact.alerts != "nobody" and not step.backfill
        mention = notice if dm else replace(notice, kind="mention")
        fan_out(step, FanOut(mention, alerts, raises_badge=True, mentions=True), mentioned)

    passed_over = mentioned | {fact.author_id}
    if fact.alerts != "readers" or step.backfill:
        for user_id in sorted(_listeners(step, notice, passed_over)):
            badge.count_new_message(step, user_id, thread_id)
            if step.backfill:
                step.watch_entry(user_id, entries.THREAD + thread_id)
            elif badge.is_raised_by(step, user_id, notice):
                entries.enter_badge(step, user_id, thread_id)
        return
    collecting = tenant.collecting.get(thread_id, _NOBODY)
    if collecting and is_newest and step.now - step.event.time <= step.settings.push.max_age:
        collecting = collecting.copy()
        for others in passed_over, tenant.author_preferences[str(author)], tenant.backlog:
            for user_id in collecting.keys() & others if others else ():
                del collecting[user_id]
        passed_over.update(collecting)
    else:
        collecting = _NOBODY
    listeners = _listeners(step, notice, passed_over)
    if listeners or collecting:
        fan_out(step, FanOut(notice, raises_badge=True), listeners, collecting)


def mentioned_by(step: Step, fact: facts.Posted | facts.Edited, author: int) -> set[str]:
    """Return the readers whom a message mentions, which may include its author."""
    tenant = step.tenant
    named = set(fact.mentions or ())
    for group_id in fact.mention_groups:
        named.update(tenant.group_members[group_id])
    found = {user_id for user_id in named if can_read(tenant, user_id, fact.channel_id)}
    if fact.mention_all:
        found |= set(readers_of(tenant, fact.channel_id)).difference(tenant.ignoring_all[tenant.id])
    with_preference = found.intersection(tenant.author_preferences[str(author)])
    return found.difference(u for u in with_preference if muting(step, u, author))


def _listeners(step: Step, notice: facts.Notice, passed_over: set[str]) -> set[str]:
    """Return a DM's readers, or a thread's readers at level `all`, except `passed_over`."""
    tenant, channel_id, thread_id = step.tenant, notice.channel_id, notice.thread_id
    assert channel_id is not None and thread_id is not None
    found = set(filterfalse(passed_over.__contains__, subscribers_of(step, channel_id)))
    if KINDS[notice.kind].level == "all":
        for user_id in tenant.thread_preferences[thread_id].keys() - passed_over:
            if can_read(tenant, user_id, channel_id):
                level, _ = level_in(step, user_id, channel_id, thread_id)
                (found.add if level == "all" else found.discard)(user_id)
    return found


def run_ended(step: Step, fact: facts.RunEnded) -> None:
    if step.backfill:
        return
    tenant, channel_id, thread_id = step.tenant, fact.notice.channel_id, fact.notice.thread_id
    assert channel_id is not None and thread_id is not None
    listeners = _listeners(step, fact.notice, set(fact.except_ids))
    in_time = (u for u in listeners if news_since(tenant, u, channel_id, thread_id) <= fact.epoch)
    fan_out(step, FanOut(fact.notice), in_time)


def question_closed(step: Step, fact: facts.QuestionClosed) -> None:
    def asks(delivery: Delivery) -> bool:
        notice, asked = delivery.notice, ("input_needed", fact.thread_id, fact.run_id)
        return (notice.kind, notice.thread_id, notice.target_id) == asked

    catch_up(step, fact.user_id)
    deliveries.amend(step, fact.user_id, asks, obsolete="resolved")
    endings.settle_entry(step, fact.user_id, f"run:{fact.run_id}", fact.reply)
    if not fact.asks_again:
        # Drop the issued deliveries too, so that any that was already sent is taken back when its
        # result arrives.
        deliveries.drop_all(
            step, fact.user_id, "resolved", lambda each: each.state == "issued" and asks(each)
        )
        shown.take_back_question(step, fact.user_id, fact.thread_id, fact.run_id)


def floor_moved(step: Step, fact: facts.FloorMoved) -> None:
    threads, touched = step.tenant.threads, touched_by(step, fact.thread_id)
    low, high = sorted((threads[fact.thread_id].floor, fact.floor))
    threads[fact.thread_id] = replace(threads[fact.thread_id], floor=fact.floor, changed=step.as_of)
    for user_id in touched:
        badge.recount(step, user_id, [fact.thread_id])
        if any(low < seq <= high for seq in step.tenant.cursors[user_id, fact.thread_id].mentions):
            entries.touch(step, user_id, fact.thread_id)  # its kind may have changed
    updates.tell_count(step, fact.thread_id)


def touched_by(step: Step, thread_id: str) -> list[str]:
    user_ids = badge.people_touched(step, step.tenant.threads[thread_id].channel_id, thread_id)
    for user_id in user_ids:
        before_recount(step, user_id)
    return user_ids


def read(step: Step, fact: facts.Read) -> None:
    tenant, user_id, thread_id = step.tenant, fact.user_id, fact.thread_id
    before_recount(step, user_id)
    if (
        (user_id, thread_id) not in tenant.cursors
        and thread_id not in tenant.threads
        and tenant.count_cursors(user_id) >= MAX_CURSORS
    ):
        return  # devices report reads, and can make up thread IDs
    cursor = tenant.cursors[user_id, thread_id]
    if fact.position > cursor.position or (fact.may_lower and fact.position < cursor.position):
        tenant.cursors[user_id, thread_id] = replace(cursor, position=fact.position)
        is_lowered = fact.position < cursor.position
        may_start = is_lowered and not badge.is_counting(step, user_id, thread_id)
        badge.recount(step, user_id, [thread_id])
        if cursor.entry is not None or badge.is_counting(step, user_id, thread_id):
            thread = tenant.threads[thread_id]
            if spans.highest(thread.spans) > min(cursor.position, fact.position):
                entries.touch(step, user_id, thread_id)  # its count has changed
        if may_start and badge.is_counting(step, user_id, thread_id):
            syncs.require(step, user_id)
    if fact.follows and (user_id, f"thread:{thread_id}") not in tenant.preferences:
        set_preference(step, user_id, f"thread:{thread_id}", Preference("all"))
        data = {"user_id": user_id, "scope": "thread", "scope_id": thread_id, "level": "all"}
        step.publish(f"follow-{step.event.hex_digest}", NotificationPrefUpdated.type, data)


def retracted(step: Step, fact: facts.Retracted) -> None:
    tenant, thread_id = step.tenant, fact.thread_id
    touched = touched_by(step, thread_id)
    thread = tenant.threads[thread_id]
    if fact.newest_id != thread.newest_id:
        thread = replace(thread.without_preview(), newest_id=fact.newest_id)
    rest = spans.removed(thread.spans, fact.seq)
    tenant.threads[thread_id] = replace(thread, spans=rest, changed=step.as_of)
    for user_id in touched:
        _unmention(step, user_id, thread_id, fact.seq, is_deleted=True)
        deliveries.rewrite(
            step, user_id, thread_id, partial(_without, step, user_id, fact, "deleted")
        )
        if fact.message_id is not None:
            shown.take_back_message(step, user_id, thread_id, fact.seq, fact.message_id)


def edited(step: Step, fact: facts.Edited) -> None:
    if fact.content is not None:
        _replace_preview(step, fact, fact.content)
    if fact.mentions is None:
        return
    tenant, thread_id = step.tenant, fact.thread_id
    is_dm, touched = tenant.channels[fact.channel_id].dm, touched_by(step, thread_id)
    before = {u for u in touched if fact.seq in tenant.cursors[u, thread_id].mentions}
    now = mentioned_by(step, fact, fact.author)
    withdrawal = facts.Retracted(thread_id, fact.seq, None)
    for user_id in sorted(before - now):
        _unmention(step, user_id, thread_id, fact.seq, is_deleted=False)
        if not is_dm:
            change = partial(_without, step, user_id, withdrawal, "withdrawn")
            deliveries.rewrite(step, user_id, thread_id, change)
            shown.take_back_message(step, user_id, thread_id, fact.seq, fact.message_id)
    newly = (
        user_id
        for user_id in now - before
        if author_hash(tenant.id, user_id) != fact.author
        and news_since(tenant, user_id, fact.channel_id, thread_id) <= fact.epoch
    )
    notice = facts.Notice(
        "mention",
        step.event,
        fact.channel_id,
        thread_id,
        fact.message_id,
        fact.seq,
        fact.content,
        author=fact.author,
        by_edit=True,
    )
    alerts = fact.alerts and not is_dm and not step.backfill
    fan_out(step, FanOut(notice, alerts, raises_badge=True, mentions=True), newly)


def thread_moved(step: Step, fact: facts.ThreadMoved) -> None:
    """Move a thread. Only those who can read both channels keep more than a read position."""
    tenant, thread_id = step.tenant, fact.thread_id
    thread = tenant.threads[thread_id]
    old_channel, readers = thread.channel_id, sorted(readers_of(tenant, thread.channel_id))
    for user_id in readers:
        before_recount(step, user_id)
    moved = spans.shifted(tenant.threads[thread_id].spans, fact.shift)
    tenant.threads[thread_id] = replace(
        tenant.threads[thread_id], channel_id=fact.channel_id, spans=moved, changed=step.as_of
    )
    can_follow = partial(can_read, tenant, channel_id=fact.channel_id)
    endings.follow_thread(step, thread_id, old_channel, fact.channel_id, can_follow)

    def follow(delivery: Delivery) -> Delivery:
        return replace(delivery, notice=replace(delivery.notice, channel_id=fact.channel_id))

    for user_id in readers:
        if can_follow(user_id):
            since = news_since(tenant, user_id, old_channel, thread_id)
            cursor = tenant.cursors[user_id, thread_id]
            tenant.cursors[user_id, thread_id] = replace(cursor, since=since - fact.shift)
            deliveries.rewrite(step, user_id, thread_id, follow)
            if cursor.entry is not None or (user_id, thread_id) in tenant.counting:
                step.watch_entry(user_id, entries.THREAD + thread_id)
        else:
            losses.leave_thread(step, user_id, thread_id)
            deliveries.drop_all(
                step, user_id, "no_access", lambda d: d.notice.thread_id == thread_id
            )
        badge.recount(step, user_id, [thread_id])


def _unmention(step: Step, user_id: str, thread_id: str, seq: int, *, is_deleted: bool) -> None:
    cursor = step.tenant.cursors[user_id, thread_id]
    if seq in cursor.mentions:
        others = tuple(other for other in cursor.mentions if other != seq)
        step.tenant.cursors[user_id, thread_id] = replace(cursor, mentions=others)
    was_counting = (user_id, thread_id) in step.tenant.counting
    badge.recount(step, user_id, [thread_id])
    feed.forget_message(
        step, user_id, thread_id, seq, was_counting=was_counting, is_deleted=is_deleted
    )


def _without(
    step: Step,
    user_id: str,
    gone: facts.Retracted,
    reason: Literal["deleted", "withdrawn"],
    delivery: Delivery,
) -> Delivery:
    """Remove a deleted message or a withdrawn mention from a delivery.

    If it was the delivery's own message, the delivery falls back to the newest unread one that it
    superseded or collected. If there is none, the delivery becomes obsolete.
    """

    def is_hit(part: Superseded | facts.Notice) -> bool:
        return part.seq == gone.seq and (reason == "deleted" or part.kind == "mention")

    def rest_of(part: Superseded | facts.Notice) -> list[Superseded]:
        """Return what is left of a flush: the earlier messages that it collected."""
        if not 0 < part.first_seq <= gone.previous_seq:
            return []
        return [Superseded(part.kind, gone.previous_id, gone.previous_seq, part.first_seq, 0)]

    notice = delivery.notice
    if not KINDS[notice.kind].chat or delivery.obsolete:
        return delivery
    parts = [
        left for old in delivery.stands_for for left in (rest_of(old) if is_hit(old) else [old])
    ]
    if not is_hit(notice):
        return replace(delivery, stands_for=tuple(parts))
    position = read_up_to(step, user_id, gone.thread_id)
    parts = sorted((p for p in [*parts, *rest_of(notice)] if p.seq > position), key=lambda p: p.seq)
    if not parts:
        return replace(delivery, obsolete=reason, stands_for=())
    *older, newest = parts
    unread = spans.count_above(step.tenant.threads[gone.thread_id].spans, position)
    notice = replace(
        notice,
        **asdict(newest),
        content=None,
        author_id=None,
        by_edit=False,
        count=unread if newest.first_seq else 1,
    )
    return replace(delivery, notice=notice, stands_for=tuple(older), ends_when_read=True)


def _replace_preview(step: Step, fact: facts.Edited, content: Content) -> None:
    tenant, thread_id = step.tenant, fact.thread_id

    def renewed(notice: facts.Notice) -> facts.Notice:
        if not KINDS[notice.kind].chat or (notice.thread_id, notice.seq) != (thread_id, fact.seq):
            return notice
        new = content.with_routing_of(notice.content)
        return replace(notice, content=new, author=notice.author or fact.author)

    def change(user_id: str, delivery: Delivery) -> Delivery:
        shows = route_of(delivery).shows_content(step, user_id, delivery)
        return replace(delivery, notice=renewed(delivery.notice)) if shows else delivery

    thread = tenant.threads[thread_id]
    if thread.collecting and thread.newest_id == fact.message_id:
        new = content.with_routing_of(thread.newest_content)
        tenant.threads[thread_id] = replace(thread, newest_content=new, newest_author=fact.author)
    for number in sorted(tenant.unfinished):
        waiting = tenant.slices[number]
        job = replace(waiting.job, notice=renewed(waiting.job.notice))
        tenant.slices[number] = replace(waiting, job=job)
    for user_id, is_involved in list(tenant.cursor_holders[thread_id].items()):
        if is_involved:
            deliveries.rewrite(step, user_id, thread_id, partial(change, user_id))
            feed.edit_preview(step, user_id, thread_id, fact.seq, content, fact.author)
