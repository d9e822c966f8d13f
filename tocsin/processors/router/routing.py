"""One event on its way through the router."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import Preview
from tocsin.schemas.facts import ChannelDeclared, ChannelOpened, Fact, Joined, Origin, ThreadHistory
from tocsin.schemas.fields import MAX_ID_BYTES, RoutingValue
from tocsin.schemas.identity import author_hash
from tocsin.schemas.partitioning import EVERY_WORKSPACE, person_partition
from tocsin.schemas.push import MAX_PREVIEW_CHARACTERS, Content
from tocsin.schemas.upcasting import Meaning
from tocsin.settings import Settings
from tocsin.tables.directory import Channel, Directory, Thread
from tocsin.tables.scopes import OWNERS_SCOPE, WORKSPACE_SCOPE
from tocsin.text import cut

# This keeps a fact far below a record's size limit, even with the longest IDs.
IDS_PER_FACT = 1000
MAX_ARGUMENTS = 32

_T = TypeVar("_T")


class Routing:
    """What a handler works with, and the facts that it has sent so far."""

    def __init__(self, settings: Settings, partitions: int, providers: frozenset[str]) -> None:
        self.settings = settings
        self.partitions = partitions
        self.providers = providers
        self.shares = settings.notify.shared_accounts
        self.directory: Directory
        self.origin: Origin
        self.source = ""
        self.now = 0
        # The epoch of this event's changes of access. It is above that of every message so far.
        self.epoch = 0
        self.meaning = Meaning()
        self.backfill = False
        self.facts: dict[int, list[Fact]] = {}
        # Why the event alerts no readers, in the form of a `Refusal`'s evidence.
        self.withheld: tuple[str, ...] = ()

    def partition_of(self, user_id: str) -> int:
        scope = EVERY_WORKSPACE if self.shares else self.directory.id
        return person_partition(scope, user_id, self.partitions)

    def by_partition(self, user_ids: Iterable[str]) -> dict[int, list[str]]:
        grouped: dict[int, list[str]] = {}
        for user_id in dict.fromkeys(user_ids):
            grouped.setdefault(self.partition_of(user_id), []).append(user_id)
        return grouped

    def author_hash(self, user_id: str) -> int:
        return author_hash(self.directory.id, user_id)

    def send(self, partition: int, fact: Fact) -> None:
        self.facts.setdefault(partition, []).append(fact)

    def tell(self, user_id: str, fact: Fact) -> None:
        self.send(self.partition_of(user_id), fact)

    def send_to_each(self, reach: int, fact: Fact) -> None:
        for partition in partitions_in(reach):
            self.send(partition, fact)

    def send_to_all(self, fact: Fact) -> None:
        self.send_to_each((1 << self.partitions) - 1, fact)

    def admit(self, user_ids: Iterable[str]) -> None:
        """Add the people who are named for the first time to the workspace, before other facts."""
        joined = self.directory.joined
        if newcomers := [user_id for user_id in user_ids if user_id not in joined]:
            for user_id in newcomers:
                joined[user_id] = True
            self.tell_joined(newcomers)

    def tell_joined(self, user_ids: Iterable[str]) -> None:
        for partition, here in self.by_partition(user_ids).items():
            parts = in_parts(here)
            self.facts.setdefault(partition, [])[:0] = (Joined(part, self.epoch) for part in parts)

    def introduce(self, channel_id: str, partition: int) -> Channel:
        """Make sure that a partition knows the channel, and gets its facts from now on."""
        return self.introduce_to_each(channel_id, 1 << partition)

    def introduce_to_each(self, channel_id: str, reach: int) -> Channel:
        channel = self.directory.channels[channel_id]
        if newcomers := reach & ~channel.reach:
            channel = replace(channel, reach=channel.reach | newcomers)
            self.directory.channels[channel_id] = channel
            self.send_to_each(newcomers, declaration(channel_id, channel))
            if channel.kind != "dm":
                self.send_to_each(
                    newcomers, opening(channel_id, channel, self.epoch, restates=True)
                )
        return channel

    def locate(self, channel_id: str, thread_id: str) -> tuple[Channel, Thread | None]:
        """Return the channel, and the thread if it is known.

        It refuses a thread ID that belongs elsewhere, which could reach another channel's readers.
        """
        channel = self.directory.channels.get(channel_id)
        thread = self.directory.threads.get(thread_id)
        if channel is None:
            cause = f"channel {channel_id!r} is unknown: declare it with channel.upserted first"
            raise InvalidEvent("data.channel_id", cause)
        if thread_id != channel_id and thread_id in self.directory.channels:
            cause = f"{thread_id!r} is a channel, so it cannot be a thread of {channel_id!r}"
            raise InvalidEvent("data.thread_id", cause)
        if thread is not None and thread.channel_id != channel_id:
            cause = f"{thread_id!r} belongs to channel {thread.channel_id!r}, not to {channel_id!r}"
            raise InvalidEvent("data.thread_id", cause)
        return channel, thread

    def share_history(self, channel: Channel, thread_id: str, thread: Thread) -> Thread:
        """Send the thread's history to the partitions that know its channel but not the thread."""
        if newcomers := channel.reach & ~thread.reach:
            history = thread.channel_id, thread_id, thread.floor, thread.spans, thread.newest_id
            self.send_to_each(newcomers, ThreadHistory(*history))
            return replace(thread, reach=channel.reach)
        return thread


def declaration(channel_id: str, channel: Channel) -> ChannelDeclared:
    return ChannelDeclared(
        channel_id, channel.kind == "dm", channel.space_id, channel.default_level, channel.pair
    )


def opening(
    channel_id: str, channel: Channel, epoch: int, *, restates: bool = False
) -> ChannelOpened:
    scopes = [] if channel.kind == "dm" else [f"channel:{channel_id}"]
    if channel.kind == "channel":
        scopes = [WORKSPACE_SCOPE, OWNERS_SCOPE, *scopes]
        scopes += [] if channel.space_id is None else [f"space:{channel.space_id}"]
    return ChannelOpened(channel_id, epoch, tuple(scopes), restates)


@lru_cache(maxsize=4096)
def partitions_in(reach: int) -> tuple[int, ...]:
    return tuple(partition for partition in range(reach.bit_length()) if reach >> partition & 1)


def in_parts(items: list[_T]) -> Iterator[tuple[_T, ...]]:
    for start in range(0, len(items), IDS_PER_FACT):
        yield tuple(items[start : start + IDS_PER_FACT])


def content_of(
    preview: Preview | None, routing: dict[str, RoutingValue] | None = None
) -> Content | None:
    """Build a notification's content, with its texts cut to the limit.

    A URL or routing map that is too long is left out, because it would be wrong if cut.
    """
    limit = MAX_PREVIEW_CHARACTERS
    if not routing or sum(len(key) + len(str(value)) for key, value in routing.items()) > limit:
        routing = None
    if preview is None:
        return None if routing is None else Content(routing=routing)
    return Content(
        preview.title and cut(preview.title, limit),
        preview.subtitle and cut(preview.subtitle, limit),
        preview.body and cut(preview.body, limit),
        preview.url if preview.url and len(preview.url) <= limit else None,
        routing,
        preview.template,
        _arguments(preview.args) if preview.template and preview.args else None,
        preview.image if preview.image and len(preview.image) <= limit else None,
    )


def _arguments(given: dict[str, RoutingValue]) -> dict[str, RoutingValue]:
    """Cut the longest arguments, so that all of them together are no longer than one preview."""
    names = list(islice((name for name in given if len(name) <= MAX_ID_BYTES), MAX_ARGUMENTS))
    kept, room = {}, MAX_PREVIEW_CHARACTERS
    for done, name in enumerate(sorted(names, key=lambda name: len(str(given[name])))):
        value, share = given[name], room // (len(names) - done)
        kept[name] = value if len(str(value)) <= share else cut(str(value), share)
        room -= len(str(kept[name]))
    return kept
