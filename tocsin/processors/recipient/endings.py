"""How requests and to-dos end early: a cancellation, an answer, a loss of access or an erasure."""

from collections.abc import Callable

from msgspec.structs import replace

from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient import entries, feed, key_windows, shown, syncs
from tocsin.processors.recipient.lookups import bare, with_actor_count
from tocsin.processors.recipient.step import Step
from tocsin.schemas.facts import Ending, Notice, Reply
from tocsin.schemas.identity import author_hash, notification_id
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.vocabulary import SkipReason
from tocsin.tables.entries import Entry, Preview
from tocsin.tables.feeds import BY_AUTHOR, IN_CHANNEL, OF_PERSON, Holding


def end_requests(step: Step, user_id: str, collapse_key: str, ending: Ending) -> None:
    reason: SkipReason = "withdrawn" if ending.reply is None else "resolved"

    def is_hit(notice: Notice) -> bool:
        return notice.collapse_key == collapse_key and ending.actor in (0, notice.author)

    drop_planned(step, user_id, reason, collapse_key, is_hit)
    key_windows.drop_collected(step, user_id, collapse_key, reason, is_hit)
    deliveries.drop_all(step, user_id, reason, lambda each: is_hit(each.notice))
    if ending.actor and _goes_on_without(step, user_id, collapse_key, ending):
        return
    key_windows.drop_collected(step, user_id, collapse_key, reason)
    deliveries.drop_all(step, user_id, reason, lambda d: d.notice.collapse_key == collapse_key)
    step.tenant.key_windows[user_id, collapse_key] = None
    shown.take_back_request(step, user_id, collapse_key)
    if ending.reply is None:
        entries.put(step, user_id, f"key:{collapse_key}", None)
    else:
        settle_entry(step, user_id, f"key:{collapse_key}", ending.reply)


def _goes_on_without(step: Step, user_id: str, collapse_key: str, ending: Ending) -> bool:
    """Remove one actor from the key's entry. Return whether anything of the key remains.

    If the entry has no other actor and no open question, it is left for the caller to end.
    """
    tenant, key = step.tenant, f"key:{collapse_key}"
    if (entry := tenant.entries.get((user_id, key))) is None:
        window = tenant.key_windows.get((user_id, collapse_key))
        return bool(window and window.collected) or any(
            each.notice.collapse_key == collapse_key and not each.dropped
            for each in tenant.deliveries[user_id].values()
        )
    rest = _without(step, entry, ending.actor)
    rest = asking_only(step, rest, ending.question_id, ending.question_until)
    if rest == entry:
        return True
    if not (count := feed.actor_count(rest)) and not rest.awaits_answer:
        return False
    entries.put(step, user_id, key, rest)
    for number, each in list(tenant.deliveries[user_id].items()):
        if each.notice.collapse_key == collapse_key and each.notice.actor_count > count:
            notice = with_actor_count(each.notice, count)
            tenant.deliveries[user_id, number] = replace(each, notice=notice)
    return True


def asking_only(step: Step, entry: Entry, question_id: str | None, until: int) -> Entry:
    """Drop the entry's open question unless it is `question_id`, which then ends by `until`."""
    if (subject := entry.subject) is None or subject.question is None or subject.reply:
        return entry
    until = min(subject.question_until, until)
    if subject.question.id == question_id and step.now < until:
        return replace(entry, subject=replace(subject, question_until=until))
    return replace(entry, subject=replace(subject, question=None))


def _without(step: Step, entry: Entry, actor: int) -> Entry:
    tenant, preview = step.tenant, entry.preview
    preview = tenant.previews[preview] if isinstance(preview, str) else preview
    if preview is not None and preview.author == actor:
        entry = replace(entry, preview=None)
    if (subject := entry.subject) is None:
        return entry
    others = tuple(name for name in subject.actor_ids if author_hash(tenant.id, name) != actor)
    return replace(entry, subject=replace(subject, actor_ids=others))


def settle_entry(step: Step, user_id: str, key: str, reply: Reply | None) -> None:
    """Mark an entry read, and record its answer. Without an answer it loses its buttons."""
    entry = step.tenant.entries.get((user_id, key))
    if entry is None or (subject := entry.subject) is None:
        return
    reply, question = reply or subject.reply, subject.question
    if question is not None and not (reply and reply.question_id == question.id):
        question = None
    ended = replace(subject, read=True, question=question, reply=reply)
    entries.put(step, user_id, key, replace(entry, subject=ended))
    if entry.kind == "custom" and not subject.read:
        syncs.clear(step, user_id, "entries", key)


def drop_planned(
    step: Step,
    user_id: str,
    reason: SkipReason,
    collapse_key: str | None = None,
    which: Callable[[Notice], bool] = lambda _: True,
) -> None:
    """Drop the person's planned requests of a collapse key, or of any key if none is given."""
    for number in step.tenant.planned_numbers(user_id, collapse_key):
        notice = step.tenant.planned[user_id, number]
        if which(notice):
            step.tenant.planned[user_id, number] = None
            step.skip(user_id, notice, notification_id(notice.origin, user_id), Refusal(reason))


def close_todo(step: Step, user_id: str, todo_id: str) -> None:
    tenant, key = step.tenant, f"todo:{todo_id}"
    if todo_id not in tenant.todos[user_id]:
        return
    tenant.todos[user_id, todo_id] = None
    step.watch_badge(user_id)
    if tenant.profiles[user_id].reachable:
        syncs.clear(step, user_id, "todos", todo_id)
    if (user_id, key) in tenant.entries:
        settle_entry(step, user_id, key, None)
    else:
        entries.note_gone(step, user_id, key)


def held_by(step: Step, user_id: str) -> list[Holding]:
    """Return the person's entries, windows and deliveries in any channel, except for chat."""
    return sorted(step.tenant.holdings[OF_PERSON + user_id].values(), key=str)


def leave_channel(step: Step, user_id: str, channel_id: str) -> None:
    for held in held_by(step, user_id):
        if held.channel_id == channel_id:
            _lose(step, held, lambda notice: notice.channel_id == channel_id)


def _lose(step: Step, held: Holding, which: Callable[[Notice], bool]) -> None:
    user_id, name = held.user_id, str(held.name)
    if held.table == "window":
        key_windows.drop_collected(step, user_id, name, "no_access", which)
    elif held.table == "delivery":
        deliveries.drop_all(step, user_id, "no_access", lambda each: which(each.notice))
    elif held.table == "question":
        if (asking := step.tenant.entries.get((user_id, name))) is not None:
            entries.put(step, user_id, name, asking_only(step, asking, None, 0))
    else:
        entry = step.tenant.entries[user_id, name]
        if entry.subject is not None and KINDS[entry.kind].todo:
            close_todo(step, user_id, entry.subject.target_id or "")
        entries.put(step, user_id, name, None)


def follow_thread(
    step: Step,
    thread_id: str,
    old_channel: str,
    new_channel: str,
    can_follow: Callable[[str], bool],
) -> None:
    """Move a thread's requests to its new channel, and end them for those who cannot read it."""
    tenant = step.tenant

    def is_about(notice: Notice) -> bool:
        return notice.request is not None and notice.request.thread_id == thread_id

    def moved(notice: Notice) -> Notice:
        return replace(notice, channel_id=new_channel) if is_about(notice) else notice

    for held in sorted(tenant.holdings.of(IN_CHANNEL + old_channel).values(), key=str):
        user_id, name = held.user_id, held.name
        if held.table in ("entry", "question"):
            _follow_in_entry(step, held, thread_id, new_channel, can_follow)
        elif not can_follow(user_id):
            _lose(step, held, is_about)
        elif held.table == "window":
            key_windows.rewrite(step, user_id, str(name), moved)
        else:
            pending = tenant.deliveries[user_id][int(name)]
            tenant.deliveries[user_id, int(name)] = replace(pending, notice=moved(pending.notice))


def _follow_in_entry(
    step: Step, held: Holding, thread_id: str, new_channel: str, can_follow: Callable[[str], bool]
) -> None:
    user_id, key = held.user_id, str(held.name)
    entry = step.tenant.entries.get((user_id, key))
    if entry is None or (subject := entry.subject) is None:
        return
    if held.table == "entry":
        about, moved = subject.thread_id, replace(subject, channel_id=new_channel)
    else:
        about = subject.asked_in[1] if subject.asked_in else None
        moved = replace(subject, asked_in=(new_channel, thread_id))
    if about != thread_id:
        return
    if can_follow(user_id):
        entries.put(step, user_id, key, replace(entry, subject=moved))
    else:
        _lose(step, held, lambda _: True)


def forget_author(step: Step, author_id: str) -> None:
    """Take an erased person's previews and ID out of everybody's feed and requests."""
    tenant, author = step.tenant, author_hash(step.tenant.id, author_id)

    def unnamed(notice: Notice) -> Notice:
        return bare(notice) if notice.author == author else notice

    for held in sorted(tenant.holdings.of(f"{BY_AUTHOR}{author}").values(), key=str):
        user_id, name = held.user_id, str(held.name)
        if held.table == "planned":
            tenant.planned[user_id, int(name)] = bare(tenant.planned[user_id, int(name)])
        elif held.table == "window":
            key_windows.rewrite(step, user_id, name, unnamed)
        elif held.table == "preview" and name in tenant.previews:
            tenant.previews[name] = Preview(None)
            entries.outdate_all(step)
        elif held.table == "entry" and (entry := entries.entry_of(tenant, user_id, name)):
            rest = _without(step, entry, author)
            if (subject := rest.subject) and subject.reply:
                rest = replace(
                    rest, subject=replace(subject, reply=subject.reply.without(author_id))
                )
            entries.put(step, user_id, name, rest)
