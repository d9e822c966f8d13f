"""Requests and to-dos, and their cancellations."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tocsin.processors.router import access, questions
from tocsin.processors.router.routing import Routing, content_of, in_parts
from tocsin.schemas import events, facts
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.time import DAY, NEVER, to_instant
from tocsin.schemas.wall_time import minute_of_day, next_wall_time
from tocsin.tables.directory import Thread
from tocsin.tables.questions import Ask

MAX_PLANNED_AHEAD = 366 * DAY
# The most people that a question may ask. The router stores each of them, to judge their answers.
MAX_ASKED = 100_000


def notification_requested(routing: Routing, data: events.NotificationRequested) -> None:
    notice = _notice_of(routing, data)
    local_time = None if data.local_time is None else minute_of_day(data.local_time)
    left_out = dict.fromkeys(filter(None, (*data.except_ids, data.actor_id)), True)
    named = [user_id for user_id in data.user_ids or () if user_id not in left_out]
    reach = _reach_of_audience(routing, data)
    if data.actions:
        named, reach = _everybody_asked(routing, data, named, left_out), 0
    if routing.backfill:
        return
    reports = _is_time_unsure(routing, data)
    if data.actions:
        notice = _asking(routing, notice, data, named, local_time, is_time_unsure=reports)
    listed, excepted = routing.by_partition(named), routing.by_partition(left_out)
    for partition in range(routing.partitions) if reach else listed:
        audience = None
        if reach >> partition & 1:
            others = dict.fromkeys(excepted.get(partition, ()), True)
            audience = facts.Audience(routing.epoch, data.group_ids or (), data.audience, others)
        elif partition not in listed:
            continue
        if data.channel_id is not None:
            _introduce(routing, data.channel_id, notice.about, partition)
        here = listed.get(partition, [])
        for part in in_parts(here) if data.actions else [tuple(here)]:
            routing.send(partition, facts.Announced(notice, part, audience, local_time, reports))


def _notice_of(routing: Routing, data: events.NotificationRequested) -> facts.Notice:
    not_before = 0 if data.not_before is None else to_instant(data.not_before)
    if not_before > routing.now + MAX_PLANNED_AHEAD:
        raise InvalidEvent("data.not_before", f"is more than {MAX_PLANNED_AHEAD // DAY} days ahead")
    if data.channel_id is not None:
        routing.locate(data.channel_id, data.thread_id or data.channel_id)
    thread_id = None if data.thread_id == data.channel_id else data.thread_id
    is_plain = thread_id is None and data.badge is None
    return facts.Notice(
        "custom",
        routing.origin,
        data.channel_id,
        content=content_of(data.preview, data.routing),
        category=data.category,
        collapse_key=data.collapse_key,
        urgency=data.urgency,
        expires_at=None if data.expires_at is None else to_instant(data.expires_at),
        author=0 if data.actor_id is None else routing.author_hash(data.actor_id),
        not_before=not_before if data.local_time is None else max(not_before, routing.now),
        routes=data.routes,
        author_id=data.actor_id,
        request=None if is_plain else facts.Request(thread_id, data.badge),
    )


def _reach_of_audience(routing: Routing, data: events.NotificationRequested) -> int:
    """Return a bit for each partition that may have members of the groups or the audience."""
    directory = routing.directory
    if data.audience == "everyone":
        return (1 << routing.partitions) - 1
    reach = directory.counters.row.linked if data.group_ids else 0
    return reach | (directory.channels[data.channel_id or ""].reach if data.audience else 0)


def _introduce(routing: Routing, channel_id: str, thread_id: str, partition: int) -> None:
    """Tell the partition of the channel and thread, so that it learns if the thread moves.

    That must work even while the request is still planned.
    """
    channel = routing.introduce(channel_id, partition)
    if thread_id != channel_id:
        thread = routing.directory.threads.get(thread_id) or Thread(channel_id)
        routing.directory.threads[thread_id] = routing.share_history(channel, thread_id, thread)


def _everybody_asked(
    routing: Routing,
    data: events.NotificationRequested,
    named: list[str],
    left_out: dict[str, bool],
) -> list[str]:
    found = dict.fromkeys(named)
    for user_id in _unlisted(routing, data):
        if user_id not in left_out:
            found[user_id] = None
        if len(found) > MAX_ASKED:
            raise InvalidEvent("data.actions", f"would ask more than {MAX_ASKED:,} people")
    return list(found)


def _unlisted(routing: Routing, data: events.NotificationRequested) -> Iterator[str]:
    for group_id in data.group_ids or ():
        yield from access.members_of(routing, group_id)
    if data.audience == "everyone":
        yield from (user_id for user_id, _ in routing.directory.joined.walk())
    elif data.audience is not None:
        yield from access.readers_of(routing, data.channel_id or "")


def _asking(
    routing: Routing,
    notice: facts.Notice,
    data: events.NotificationRequested,
    user_ids: Iterable[str],
    local_time: int | None,
    *,
    is_time_unsure: bool,
) -> facts.Notice:
    subject, request = f"key:{data.collapse_key}", notice.request or facts.Request()
    until = NEVER if notice.expires_at is None else max(notice.expires_at, 1)
    former = questions.open_question(routing, subject)
    question = questions.ask(routing, subject, questions.actions_of(data.actions or ()), until)
    if former is not None and former[0] != question.id:
        routing.send_to_all(facts.QuestionReplaced(data.collapse_key or "", former[0], until))
    unsure = routing.origin.hex_digest if is_time_unsure else None
    for user_id in user_ids:
        since = notice.not_before
        if local_time is not None:
            since = next_wall_time(since, routing.directory.zones.get(user_id) or "UTC", local_time)
        own = Ask(notice.channel_id, request.thread_id, notice.author, since, until, unsure)
        questions.name(routing.directory, question.id, user_id, own)
    return replace(notice, request=replace(request, question=question))


def _is_time_unsure(routing: Routing, data: events.NotificationRequested) -> bool:
    """Whether the question's time depends on time zones that only the inbox partitions may know.

    Another workspace with shared accounts, or an earlier release, may have been told a zone.
    """
    knows_zones = not (routing.shares or routing.directory.counters.row.restated_after)
    return bool(data.actions) and data.local_time is not None and not knows_zones


def notification_cancelled(routing: Routing, data: events.NotificationCancelled) -> None:
    ending = facts.Ending(0 if data.actor_id is None else routing.author_hash(data.actor_id))
    subject = f"key:{data.collapse_key}"
    losers = questions.withdraw(routing, subject, data.user_ids, ending.actor)
    if ending.actor and (left := questions.open_question(routing, subject)):
        ending = replace(ending, question_id=left[0], question_until=NEVER)
        for until, user_ids in losers.items():
            _cancel_for(routing, data.collapse_key, user_ids, replace(ending, question_until=until))
    if data.user_ids is None:
        routing.send_to_all(facts.Cancelled(data.collapse_key, None, ending))
    _cancel_for(routing, data.collapse_key, data.user_ids or (), ending)


def _cancel_for(
    routing: Routing, collapse_key: str, user_ids: Iterable[str], ending: facts.Ending
) -> None:
    for partition, here in routing.by_partition(user_ids).items():
        for part in in_parts(here):
            routing.send(partition, facts.Cancelled(collapse_key, part, ending))


def todo_created(routing: Routing, data: events.TodoCreated) -> None:
    if data.channel_id is not None:
        routing.locate(data.channel_id, data.channel_id)
    content, category = content_of(data.preview, data.routing), data.category or "todo"
    opened = data.user_id, data.todo_id, content, category, data.channel_id, data.actor_id
    routing.tell(data.user_id, facts.TodoOpened(*opened))


def todo_resolved(routing: Routing, data: events.TodoResolved) -> None:
    routing.tell(data.user_id, facts.TodoClosed(data.user_id, data.todo_id))
