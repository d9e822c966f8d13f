"""Events about messages, their edits, deletions and moves, and about floors and read positions."""

from typing import Literal

from msgspec.structs import replace

from tocsin.processors.router import runs
from tocsin.processors.router.access import message_epoch
from tocsin.processors.router.membership import pair_of
from tocsin.processors.router.routing import Routing, content_of, declaration, partitions_in
from tocsin.schemas import events, facts
from tocsin.schemas.errors import InvalidEvent
from tocsin.tables import spans
from tocsin.tables.directory import (
    FORMER_CHANNELS,
    RECENT_MESSAGES,
    Channel,
    Known,
    RunMessage,
    Thread,
)


def message_created(routing: Routing, data: events.MessageCreated) -> None:
    directory, channel_id = routing.directory, data.channel_id
    thread_id = data.thread_id or channel_id
    channel, thread = routing.locate(channel_id, thread_id)
    if thread is None:
        thread = Thread(channel_id)
    elif data.message_id in thread.recent_ids:
        routing.withheld = ("repeated_message", thread_id, data.message_id)
        return

    seq = data.seq or thread.highest + 1
    countable = data.kind == "text" and data.origin not in ("import", "system")
    born_deleted = (data.message_id, channel_id) in directory.early_deletions
    countable, authors = countable and not born_deleted, thread.recent_authors
    if routing.meaning.tracks_messages:
        author = routing.author_hash(data.author_id)
        authors = (*authors[1 - RECENT_MESSAGES :], -author if data.silent else author)
        if thread_id != channel_id:
            directory.know(Known(data.message_id, thread_id))
        elif len(thread.recent_ids) == RECENT_MESSAGES:
            directory.know(Known(thread.recent_ids[0], thread_id))
        if channel.kind == "dm" and not channel.pair:
            channel = replace(channel, pair=pair_of(routing, channel_id, channel))
            directory.channels[channel_id] = channel
            routing.send_to_each(channel.reach, declaration(channel_id, channel))
    thread = replace(
        thread,
        recent_authors=authors,
        highest=max(thread.highest, seq),
        recent_ids=(*thread.recent_ids[1 - RECENT_MESSAGES :], data.message_id),
        recent_seqs=(*thread.recent_seqs[1 - RECENT_MESSAGES :], seq if countable else 0),
    )
    if data.origin == "human":
        read = facts.Read(data.author_id, thread_id, seq, follows=is_reply(data))
        routing.tell(data.author_id, read)
    if countable:
        thread = routing.share_history(channel, thread_id, thread)
        newest_id = data.message_id if seq >= spans.highest(thread.spans) else thread.newest_id
        epoch = message_epoch(directory, channel_id, channel)
        thread = replace(thread, spans=spans.added(thread.spans, seq, epoch), newest_id=newest_id)
        _post(routing, data, channel, thread_id, seq, epoch)
    elif born_deleted:
        routing.withheld = ("message", data.message_id)
    else:
        routing.withheld = ("uncounted", data.kind, data.origin)
    directory.threads[thread_id] = thread


def is_reply(data: events.MessageCreated) -> bool:
    if data.thread_kind:
        return data.thread_kind == "thread"
    return data.thread_id not in (None, data.channel_id)


def _post(
    routing: Routing,
    data: events.MessageCreated,
    channel: Channel,
    thread_id: str,
    seq: int,
    epoch: int,
) -> None:
    content = content_of(data.preview, data.routing)
    alerts: Literal["readers", "mentioned", "nobody"] = "nobody" if data.silent else "readers"
    if data.silent:
        routing.withheld = ("silent",)
    elif (thread_id, data.author_id) in routing.directory.runs:
        message = RunMessage(data.message_id, seq, epoch, content)
        if runs.take_message(routing, thread_id, data.author_id, message):
            alerts = "mentioned"
    posted = facts.Posted(
        data.channel_id,
        thread_id,
        data.message_id,
        seq,
        epoch,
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


def thread_updated(routing: Routing, data: events.ThreadUpdated) -> None:
    _, thread = routing.locate(data.channel_id, data.thread_id)
    thread = replace(thread or Thread(data.channel_id), floor=data.unread_floor_seq)
    routing.directory.threads[data.thread_id] = thread
    routing.send_to_each(thread.reach, facts.FloorMoved(data.thread_id, thread.floor))


def read_state_updated(routing: Routing, data: events.ReadStateUpdated) -> None:
    position, may_lower = data.last_read_seq, data.mark_unread
    if position is None:
        thread = routing.directory.threads.get(data.thread_id) or Thread("")
        position = thread.highest
        if may_lower and routing.meaning.unreads_newest:
            newest = spans.highest(thread.spans)
            position, may_lower = max(newest - 1, 0), newest > 0
    routing.tell(data.user_id, facts.Read(data.user_id, data.thread_id, position, may_lower))


def message_updated(routing: Routing, data: events.MessageUpdated) -> None:
    thread_id, thread = _locate(routing, data)
    index = _index_of(thread, data.message_id)
    if index is None or not (seq := thread.recent_seqs[index]):
        routing.withheld = ("not_recent", data.message_id)
        return
    content = content_of(data.preview)
    if content is not None:
        runs.change_message(routing.directory, thread_id, data.message_id, content)
    # The author is unknown for a message that an earlier release applied.
    from_end = len(thread.recent_ids) - index
    author = thread.recent_authors[-from_end] if from_end <= len(thread.recent_authors) else 0
    edited = facts.Edited(
        thread.channel_id,
        thread_id,
        data.message_id,
        seq,
        spans.epoch_of(thread.spans, seq) or 0,
        abs(author),
        author >= 0,
        content,
        None,
        data.mention_groups or (),
        bool(data.mention_all),
    )
    keeps_mentions = (data.mentions, data.mention_groups, data.mention_all) == (None, None, None)
    named = routing.by_partition(data.mentions or ())
    for partition in partitions_in(thread.reach):
        here = None if keeps_mentions else tuple(named.get(partition, ()))
        routing.send(partition, replace(edited, mentions=here))


def message_deleted(routing: Routing, data: events.MessageDeleted) -> None:
    directory, message_id = routing.directory, data.message_id
    thread_id, thread = _locate(routing, data)
    if (index := _index_of(thread, message_id)) is not None:
        seqs = thread.recent_seqs
        seq = seqs[index]
        thread = replace(thread, recent_seqs=(*seqs[:index], 0, *seqs[index + 1 :]))
    elif not _may_be_older(routing, data, thread_id, thread):
        if routing.meaning.tracks_messages and (
            (message_id, thread.channel_id) not in directory.early_deletions
        ):
            directory.know(Known(message_id, thread.channel_id, deleted=True))
        return
    elif data.seq is None:
        cause = f"is required: the message is not among the thread's newest {RECENT_MESSAGES}"
        raise InvalidEvent("data.seq", cause)
    else:
        seq = data.seq
    if not seq:
        return

    rest = spans.removed(thread.spans, seq)
    previous = spans.highest_below(rest, seq)
    ids = dict(zip(thread.recent_seqs, thread.recent_ids, strict=True))
    newest_id = thread.newest_id
    if seq == spans.highest(thread.spans):
        newest_id = ids.get(spans.highest(rest)) if rest else None
    directory.threads[thread_id] = replace(thread, spans=rest, newest_id=newest_id)
    runs.change_message(directory, thread_id, message_id, None)
    previous_id = ids.get(previous) if previous else None
    retracted = facts.Retracted(thread_id, seq, newest_id, message_id, previous, previous_id)
    routing.send_to_each(thread.reach, retracted)


def thread_moved(routing: Routing, data: events.ThreadMoved) -> None:
    directory, thread_id, channel_id = routing.directory, data.thread_id, data.channel_id
    if thread_id in directory.channels:
        raise InvalidEvent("data.thread_id", f"{thread_id!r} is a channel, which cannot move")
    routing.locate(channel_id, channel_id)
    thread = directory.threads.get(thread_id) or Thread(channel_id)
    if thread.channel_id != channel_id:
        shift = routing.epoch
        former = (name for name in thread.former_channel_ids if name != thread.channel_id)
        thread = replace(
            thread,
            channel_id=channel_id,
            spans=spans.shifted(thread.spans, shift),
            former_channel_ids=(*former, thread.channel_id)[-FORMER_CHANNELS:],
        )
        runs.shift_epochs(directory, thread_id, shift)
        for partition in partitions_in(thread.reach):
            routing.introduce(channel_id, partition)
            routing.send(partition, facts.ThreadMoved(thread_id, channel_id, shift))
    directory.threads[thread_id] = thread


def _locate(
    routing: Routing, data: events.MessageUpdated | events.MessageDeleted
) -> tuple[str, Thread]:
    """Find the message's thread, which may have moved out of the named channel.

    An unknown thread is returned empty.
    """
    directory, channel_id = routing.directory, data.channel_id
    if routing.meaning.tracks_messages:
        main = directory.threads.get(channel_id)
        if data.thread_id is not None:
            candidates = [data.thread_id]
        elif main is None or data.message_id not in main.recent_ids:
            candidates = list(directory.threads_with.of(data.message_id).values())
        else:
            candidates = []
        for thread_id in candidates:
            thread = directory.threads.get(thread_id)
            if thread and channel_id in (thread.channel_id, *thread.former_channel_ids):
                return thread_id, thread
    thread_id = data.thread_id or channel_id
    return thread_id, routing.locate(channel_id, thread_id)[1] or Thread(channel_id)


def _index_of(thread: Thread, message_id: str) -> int | None:
    return thread.recent_ids.index(message_id) if message_id in thread.recent_ids else None


def _may_be_older(
    routing: Routing, data: events.MessageDeleted, thread_id: str, thread: Thread
) -> bool:
    """Whether a message that is not among the newest may be older, rather than still to come."""
    if len(thread.recent_ids) < RECENT_MESSAGES:
        return False
    if not routing.meaning.tracks_messages:
        return True
    if thread_id in routing.directory.threads_with.of(data.message_id).values():
        return True
    return data.seq is not None and spans.epoch_of(thread.spans, data.seq) is not None
