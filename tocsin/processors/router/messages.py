"""Events about messages, floors and read positions."""

from typing import Literal

from msgspec.structs import replace

from tocsin.processors.router import runs, threads
from tocsin.processors.router.routing import Routing, content_of, partitions_in
from tocsin.schemas import events, facts
from tocsin.schemas.errors import InvalidEvent
from tocsin.tables import spans
from tocsin.tables.directory import RECENT_MESSAGES, Channel, RunMessage, Thread


def message_created(routing: Routing, data: events.MessageCreated) -> None:
    directory, channel_id = routing.directory, data.channel_id
    thread_id = data.thread_id or channel_id
    channel, thread = threads.locate(directory, channel_id, thread_id)
    if thread is None:
        thread = Thread(channel_id)
    elif data.message_id in thread.recent_ids:
        routing.withheld = ("repeated_message", thread_id, data.message_id)
        return

    seq = data.seq or thread.highest + 1
    countable = data.kind == "text" and data.origin not in ("import", "system")
    thread = replace(
        thread,
        highest=max(thread.highest, seq),
        recent_ids=(*thread.recent_ids[1 - RECENT_MESSAGES :], data.message_id),
        recent_seqs=(*thread.recent_seqs[1 - RECENT_MESSAGES :], seq if countable else 0),
    )
    if data.origin == "human":
        follows = data.thread_kind == "thread" if data.thread_kind else thread_id != channel_id
        routing.tell(data.author_id, facts.Read(data.author_id, thread_id, seq, follows=follows))
    if countable:
        thread = threads.share_history(routing, channel, thread_id, thread)
        newest_id = data.message_id if seq >= spans.highest(thread.spans) else thread.newest_id
        grown = spans.added(thread.spans, seq, channel.epoch)
        thread = replace(thread, spans=grown, newest_id=newest_id)
        _post(routing, data, channel, thread_id, seq)
    else:
        routing.withheld = ("uncounted", data.kind, data.origin)
    directory.threads[thread_id] = thread


def _post(
    routing: Routing, data: events.MessageCreated, channel: Channel, thread_id: str, seq: int
) -> None:
    content = content_of(data.preview)
    alerts: Literal["readers", "mentioned", "nobody"] = "nobody" if data.silent else "readers"
    if data.silent:
        routing.withheld = ("silent",)
    elif (thread_id, data.author_id) in routing.directory.runs:
        message = RunMessage(data.message_id, seq, channel.epoch, content)
        if runs.take_message(routing, thread_id, data.author_id, message):
            alerts = "mentioned"
    posted = facts.Posted(
        data.channel_id,
        thread_id,
        data.message_id,
        seq,
        channel.epoch,
        data.author_id,
        alerts,
        content,
        (),
        data.mention_groups,
        data.mention_all,
    )
    named = routing.by_partition(data.mentions) if data.mentions else {}
    for partition in partitions_in(channel.reach):
        here = named.get(partition)
        routing.send(partition, replace(posted, mentions=tuple(here)) if here else posted)


def message_deleted(routing: Routing, data: events.MessageDeleted) -> None:
    thread_id = data.thread_id or data.channel_id
    _, thread = threads.locate(routing.directory, data.channel_id, thread_id)
    if thread is None:
        return
    if data.message_id in thread.recent_ids:
        place = thread.recent_ids.index(data.message_id)
        seqs = thread.recent_seqs
        seq, thread = (
            seqs[place],
            replace(thread, recent_seqs=(*seqs[:place], 0, *seqs[place + 1 :])),
        )
    elif len(thread.recent_ids) < RECENT_MESSAGES:
        return  # every message of the thread is known, and this is none of them
    elif data.seq is None:
        cause = f"is required: the message is not among the thread's newest {RECENT_MESSAGES}"
        raise InvalidEvent("data.seq", cause)
    else:
        seq = data.seq
    if not seq:
        return

    was_newest = seq == spans.highest(thread.spans)
    thread = replace(thread, spans=spans.removed(thread.spans, seq))
    if was_newest:
        thread = replace(thread, newest_id=_recent_id(thread, spans.highest(thread.spans)))
    routing.directory.threads[thread_id] = thread
    runs.forget_message(routing.directory, thread_id, data.message_id)
    routing.send_to_each(thread.reach, facts.Retracted(thread_id, seq, thread.newest_id))


def _recent_id(thread: Thread, seq: int) -> str | None:
    recent = dict(zip(thread.recent_seqs, thread.recent_ids, strict=True))
    return recent.get(seq) if seq else None


def thread_updated(routing: Routing, data: events.ThreadUpdated) -> None:
    directory = routing.directory
    _, thread = threads.locate(directory, data.channel_id, data.thread_id)
    thread = replace(thread or Thread(data.channel_id), floor=data.unread_floor_seq)
    directory.threads[data.thread_id] = thread
    routing.send_to_each(thread.reach, facts.FloorMoved(data.thread_id, thread.floor))


def read_state_updated(routing: Routing, data: events.ReadStateUpdated) -> None:
    position = data.last_read_seq
    if position is None:
        thread = routing.directory.threads.get(data.thread_id)
        position = thread.highest if thread else 0
    routing.tell(data.user_id, facts.Read(data.user_id, data.thread_id, position, data.mark_unread))
