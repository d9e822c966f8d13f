"""Finding an event's thread, and keeping its history where it is needed."""

from msgspec.structs import replace

from tocsin.processors.router.routing import Routing
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.facts import ThreadHistory
from tocsin.tables.directory import Channel, Directory, Thread


def locate(directory: Directory, channel_id: str, thread_id: str) -> tuple[Channel, Thread | None]:
    """The channel, and the thread if it is known. No ID may reach another channel's readers."""
    channel = directory.channels.get(channel_id)
    if channel is None:
        cause = f"channel {channel_id!r} is unknown: declare it with channel.upserted first"
        raise InvalidEvent("data.channel_id", cause)
    thread = directory.threads.get(thread_id)
    if thread_id != channel_id and thread_id in directory.channels:
        cause = f"{thread_id!r} is a channel, so it cannot be a thread of {channel_id!r}"
        raise InvalidEvent("data.thread_id", cause)
    if thread is not None and thread.channel_id != channel_id:
        cause = f"{thread_id!r} belongs to channel {thread.channel_id!r}, not to {channel_id!r}"
        raise InvalidEvent("data.thread_id", cause)
    return channel, thread


def share_history(routing: Routing, channel: Channel, thread_id: str, thread: Thread) -> Thread:
    """Bring the partitions that joined the channel since the thread's last event up to date."""
    if newcomers := channel.reach & ~thread.reach:
        history = ThreadHistory(
            thread.channel_id, thread_id, thread.floor, thread.spans, thread.newest_id
        )
        routing.send_to_each(newcomers, history)
        return replace(thread, reach=channel.reach)
    return thread
