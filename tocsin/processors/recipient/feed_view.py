"""A person's feed as they see it: its counts, its pages, and what has changed in it."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from typing import cast

from tocsin.processors.recipient import badge, categories, lookups
from tocsin.processors.recipient.entries import THREAD, entry_of, thread_in
from tocsin.processors.recipient.feed import actor_count, is_in_badge
from tocsin.processors.recipient.levels import level_in
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Reply
from tocsin.schemas.feed import (
    LARGEST_PAGE,
    AnswerView,
    Because,
    Counts,
    EntryView,
    FeedFilter,
    FeedPage,
)
from tocsin.schemas.kinds import KINDS, Kind
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import PreferenceScope, Source
from tocsin.tables import spans
from tocsin.tables.entries import ORDER_LENGTH, Entry, Subject

_SHOWN_ACTORS = 3
_SOURCES: dict[str, Source] = {
    "channel_default": "channel",
    "person_default": "person",
    "workspace_default": "workspace",
}

# An entry with its order and its key.
_Listed = tuple[str, str, Entry]
# The threads in the badge, each with its entry if one is stored.
_Threads = dict[str, Entry | None]


def counts_of(moment: Moment, user_id: str) -> Counts:
    return _counts(moment, user_id, _unread_threads(moment, user_id))


def _unread_threads(moment: Moment, user_id: str) -> _Threads:
    cursors = moment.tenant.cursors
    return {name: cursors[user_id, name].entry for name in badge.counting_threads(moment, user_id)}


def _counts(moment: Moment, user_id: str, threads: _Threads) -> Counts:
    """Count the unread and unseen entries, without looking at any that is read."""
    tenant, seen = moment.tenant, moment.tenant.feeds[user_id].seen
    orders = [each.order if each and not each.seen else "" for each in threads.values()]
    others = tenant.unread_entries[user_id]
    if tenant.profiles[user_id].reachable:
        orders += others.values()
        orders += [
            "" for t in tenant.todos[user_id] if (user_id, f"todo:{t}") not in tenant.entries
        ]
    else:
        orders += [
            order for key, order in others.items() if not tenant.entries[user_id, key].badge_only
        ]
    unseen = sum([order > seen for order in orders])
    return Counts(len(orders), unseen, badge.badge_of(moment, user_id))


def page_of(moment: Moment, user_id: str, wanted: FeedFilter, as_of: int) -> FeedPage:
    threads = _unread_threads(moment, user_id)
    counts, total = _counts(moment, user_id, threads), badge.total_badge_of(moment, user_id)
    page = FeedPage(
        entries=[],
        unread=counts.unread,
        unseen=counts.unseen,
        badge=counts.badge,
        as_of=as_of,
        total_badge=total,
    )
    if wanted.since is not None and wanted.since <= as_of:
        changes = _changes(moment, user_id, threads, wanted.since)
        if changes is not None:
            page.entries, page.removed = changes
            return page
    rows = (
        row
        for row in _walk(moment, user_id, threads, wanted.below)
        if _fits(moment, user_id, row, wanted)
    )
    found = list(islice(rows, wanted.limit + 1))
    page.entries = [
        view_entry(moment, user_id, key, entry) for _, key, entry in found[: wanted.limit]
    ]
    page.cursor = found[wanted.limit - 1][0] if len(found) > wanted.limit else None
    return page


def find_entry(moment: Moment, user_id: str, key: str) -> Entry | None:
    """Return a listed or archived entry. For a subject in the badge with no row, make one up."""
    tenant = moment.tenant
    entry = entry_of(tenant, user_id, key)
    if entry is not None:
        return entry if not entry.badge_only or is_in_badge(moment, user_id, key, entry) else None
    began, (kind, _, name) = tenant.state.progress.began or moment.now, key.partition(":")
    if kind == "thread" and badge.is_counting(moment, user_id, name):
        time = max(tenant.threads[name].listed_at or began, _loud_since(moment, user_id, name))
        return Entry(time, 0, 0, "message", badge_only=True, seen=True)
    if kind == "todo" and name in badge.counting_todos(moment, user_id):
        subject = Subject("todo", target_id=name)
        return Entry(began, 0, 0, "todo", subject=subject, badge_only=True, seen=True)
    return None


def _loud_since(moment: Moment, user_id: str, thread_id: str) -> int:
    """Return when a change of a default level put the thread in the badge, or zero.

    Such a change affects many readers, so it writes no entry for each of them.
    """
    channel_id = moment.tenant.threads[thread_id].channel_id
    level, rung = level_in(moment, user_id, channel_id, thread_id)
    if level != "all" or rung.startswith(("thread:", "channel:")):
        return 0
    since = moment.tenant.channels[channel_id].loud_since
    is_default = rung in ("workspace_default", "default")
    return max(since, moment.tenant.defaults.row.loud_since) if is_default else since


def is_hidden(moment: Moment, user_id: str, key: str, entry: Entry) -> bool:
    return (entry.archived or entry.badge_only) and not is_in_badge(moment, user_id, key, entry)


def _walk(moment: Moment, user_id: str, threads: _Threads, below: str | None) -> Iterator[_Listed]:
    """Yield the feed's entries newest first, including those that have no row."""
    tenant = moment.tenant
    keys = [THREAD + name for name, entry in threads.items() if entry is None]
    todos = (f"todo:{name}" for name in badge.counting_todos(moment, user_id))
    keys += [key for key in todos if (user_id, key) not in tenant.entries]
    unstored = [
        (entry.order + key.encode().hex(), key, entry)
        for key in keys
        if (entry := find_entry(moment, user_id, key))
        and (below is None or entry.order + key.encode().hex() < below)
    ]
    stored = (
        (order, key, cast(Entry, entry_of(tenant, user_id, key)))
        for order, key in tenant.feed_order.walk(
            user_id, below and below[:ORDER_LENGTH], backwards=True
        )
    )
    return merge(stored, sorted(unstored, reverse=True), reverse=True) if unstored else stored


def _fits(moment: Moment, user_id: str, row: _Listed, wanted: FeedFilter) -> bool:
    _, key, entry = row
    if is_hidden(moment, user_id, key, entry) != wanted.archived or (
        wanted.archived and entry.badge_only
    ):
        return False
    subject, thread_id = entry.subject, thread_in(key) or ""
    if wanted.unread is not None:
        is_unread = not subject.read if subject else badge.is_counting(moment, user_id, thread_id)
        if is_unread != wanted.unread:
            return False
    return wanted.category is None or wanted.category == (
        subject.category if subject else _kind_of(moment, user_id, thread_id, entry)
    )


def _changes(
    moment: Moment, user_id: str, threads: _Threads, since: int
) -> tuple[list[EntryView], list[str]] | None:
    """Return the entries changed and the keys removed after `since`.

    It returns None if the feed's history does not reach back that far, or too much has changed.
    """
    tenant, feed = moment.tenant, moment.tenant.feeds[user_id]
    if since < max(feed.horizon, tenant.feed_horizon.row):
        return None
    removed, changed = {key for key, as_of in feed.removed if as_of > since}, {}
    for _, key, entry in _walk(moment, user_id, threads, None):
        last = entry.changed
        if (thread_id := thread_in(key)) is not None:
            last = max(last, tenant.threads[thread_id].changed)
        if isinstance(entry.preview, str):
            last = max(last, tenant.previews[entry.preview].changed)
        if last > since and is_hidden(moment, user_id, key, entry):
            removed.add(key)
        elif last > since:
            changed[key] = entry
    if len(changed) > LARGEST_PAGE:
        return None
    views = [view_entry(moment, user_id, *each) for each in changed.items()]
    return views, sorted(removed - changed.keys())


def view_entry(moment: Moment, user_id: str, key: str, entry: Entry) -> EntryView:
    tenant, subject, thread_id = moment.tenant, entry.subject, thread_in(key) or ""
    in_badge = is_in_badge(moment, user_id, key, entry)
    kind = entry.kind if subject else _kind_of(moment, user_id, thread_id, entry)
    count = None if subject else lookups.unread_count(moment, user_id, thread_id)
    view = EntryView(
        key=key,
        time=format_instant(entry.time),
        order=entry.order,
        kind=kind,
        category=subject.category if subject else kind,
        read=subject.read if subject else not in_badge,
        in_badge=in_badge,
        text=lookups.translated_text(moment, user_id, kind, count or 1) or KINDS[kind].text,
        because=(
            _by_category(moment, user_id, subject.category, kind)
            if subject
            else _by_level(moment, user_id, thread_id)
        ),
        archived=entry.archived and not in_badge,
        nid=entry.nid,
        event_id=entry.event_id,
        message_id=entry.message_id,
        count=count,
    )
    preview = tenant.previews[entry.preview] if isinstance(entry.preview, str) else entry.preview
    if preview is not None:
        content = lookups.rendered(moment, user_id, preview.content, actor_count(entry))
        view.preview, view.routing = (
            lookups.live_preview(content),
            content.routing if content else None,
        )
        view.author_id = None if subject else preview.author_id
    if subject is None:
        view.channel_id, view.thread_id = tenant.threads[thread_id].channel_id, thread_id
    else:
        _add_subject(moment, user_id, view, entry, subject)
    return view


def _add_subject(
    moment: Moment, user_id: str, view: EntryView, entry: Entry, subject: Subject
) -> None:
    view.channel_id, view.thread_id = subject.channel_id, subject.thread_id
    view.target_id = subject.target_id
    view.collapse_key = view.key.removeprefix("key:") if view.key.startswith("key:") else None
    view.actor_ids = subject.actor_ids[:_SHOWN_ACTORS] or None
    view.actor_count = actor_count(entry) or None
    if (question := subject.question) is not None:
        view.actions = lookups.actions_of(moment, user_id, subject.category, question)
        view.question_id = question.id
    view.answer = view_answer(subject.reply) if subject.reply else None
    thread = moment.tenant.threads.get(subject.thread_id or "") if entry.message_id else None
    if thread is None or spans.epoch_of(thread.spans, entry.seq) is None:
        view.message_id = None  # a run's message, which has been deleted


def view_answer(reply: Reply) -> AnswerView:
    return AnswerView(
        user_id=reply.user_id, action_id=reply.action_id, time=format_instant(reply.time)
    )


def _kind_of(moment: Moment, user_id: str, thread_id: str, entry: Entry) -> Kind:
    tenant = moment.tenant
    mentions = tenant.cursors[user_id, thread_id].mentions
    if mentions and mentions[-1] > lookups.read_up_to(moment, user_id, thread_id):
        return "mention"
    if entry.seq:
        return entry.kind
    return "dm" if tenant.channels[tenant.threads[thread_id].channel_id].dm else "message"


def _by_level(moment: Moment, user_id: str, thread_id: str) -> Because:
    channel_id = moment.tenant.threads[thread_id].channel_id
    level, rung = level_in(moment, user_id, channel_id, thread_id)
    scope, is_own, scope_id = rung.partition(":")
    if is_own:
        return Because(cast(PreferenceScope, scope), scope_id, "person", level)
    return Because("channel", channel_id, _SOURCES.get(rung, "settings"), level)


def _by_category(moment: Moment, user_id: str, category: str, kind: Kind) -> Because:
    source: Source = "settings"
    if KINDS[kind].essential or categories.is_locked(moment, category):
        source = "lock"
    elif categories.choice_of(moment, user_id, category) is not None:
        source = "person"
    elif category in moment.tenant.defaults.row.categories:
        source = "workspace"
    return Because("category", category, source)
