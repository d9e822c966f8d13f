"""The router's tables: who is who in a workspace, who may read what, and its threads."""

from collections.abc import Iterator
from heapq import heapify, heappush
from typing import Literal

from msgspec import Struct

from tocsin.schemas.push import Content
from tocsin.schemas.time import NEVER
from tocsin.schemas.vocabulary import ChannelKind, Level, RunState
from tocsin.tables.compact import Names, shared, with_name, without_name
from tocsin.tables.spans import Spans
from tocsin.tables.store import Changes, PartitionState, Table, WorkspaceRows

SEEN_EVENTS = 100_000
RECENT_MESSAGES = 100
RECENT_RUNS = 100
_SEEN_BUCKET = 64

# A scope is what a grant is on: the workspace, "space:ID", "channel:ID" or "dm:ID".
WORKSPACE_SCOPE = "workspace"
# Each maps a scope or group to its holders, and those to the instant at which the link ends.
LinkTable = Literal["user_grants", "group_grants", "members"]
_LINK_TABLES: tuple[LinkTable, ...] = ("user_grants", "group_grants", "members")


class Counters(Struct, array_like=True, gc=False):
    clock: int = 0
    events: int = 0


class User(Struct, frozen=True, array_like=True, gc=False):
    kind: str = "human"
    active: bool = True
    owner: bool = False

    @property
    def reachable(self) -> bool:
        return self.active and self.kind == "human"


ORDINARY_USER = User()


class Channel(Struct, array_like=True, gc=False):
    kind: ChannelKind = "channel"
    space_id: str | None = None
    default_level: Level | None = None
    # Counts the changes of the audience.
    epoch: int = 0
    # A bit for each inbox partition that has been told of the channel.
    reach: int = 0


class Thread(Struct, array_like=True, gc=False):
    channel_id: str
    highest: int = 0
    floor: int = 0
    spans: Spans = []
    # The newest messages in log order. The seq of one that is not countable is zero.
    recent_ids: list[str] = []
    recent_seqs: list[int] = []
    # The countable message with the highest seq.
    newest_id: str | None = None
    # A bit for each inbox partition that has the history.
    reach: int = 0


class RunMessage(Struct, frozen=True, array_like=True, gc=False):
    message_id: str
    seq: int
    epoch: int
    content: Content | None


class Run(Struct, array_like=True, gc=False):
    run_id: str
    state: RunState
    changed_at: int = 0
    starter_id: str | None = None
    message: RunMessage | None = None


class TokenOwner(Struct, frozen=True, array_like=True, gc=False):
    user_id: str
    device_id: str
    registered_at: int


class Directory(WorkspaceRows):
    TABLES = {  # noqa: RUF012
        "counters": Table(Counters),
        "seen": Table(list[int], 1),
        "users": Table(User, 1),
        "channels": Table(Channel, 1),
        "threads": Table(Thread, 1),
        "runs": Table(list[Run], 2),
        "tokens": Table(TokenOwner, 1),
        "user_grants": Table(int, 2),
        "group_grants": Table(int, 2),
        "members": Table(int, 2),
    }

    def __init__(self, workspace: str, changes: Changes) -> None:
        super().__init__(workspace, changes)
        self.counters = Counters()
        self.seen: dict[int, list[int]] = {}
        self.users: dict[str, User] = {}
        self.channels: dict[str, Channel] = {}
        self.threads: dict[str, Thread] = {}
        # By thread and agent. The last of the list is the agent's run in that thread.
        self.runs: dict[str, dict[str, list[Run]]] = {}
        self.tokens: dict[str, TokenOwner] = {}
        self.user_grants: dict[str, dict[str, int]] = {}
        self.group_grants: dict[str, dict[str, int]] = {}
        self.members: dict[str, dict[str, int]] = {}

        # Derived.
        self.seen_digests: set[int] = set()
        self.owners: set[str] = set()
        self.open_channels: dict[str, set[str]] = {}
        self.side_threads: dict[str, list[str]] = {}
        self.held: dict[LinkTable, dict[str, Names]] = {table: {} for table in _LINK_TABLES}
        self.expiries: list[tuple[int, LinkTable, str, str]] = []

    def reindexing(self) -> Iterator[None]:
        oldest = self.counters.events - SEEN_EVENTS
        for number, bucket in self.seen.items():
            self.seen_digests.update(bucket[max(0, oldest - number * _SEEN_BUCKET) :])
        self.owners = {user_id for user_id, user in self.users.items() if user.owner}
        for channel_id, channel in self.channels.items():
            self.list_channel(channel_id, channel)
            yield
        for thread_id, thread in self.threads.items():
            self.list_thread(thread_id, thread)
            yield
        for table, held in self.held.items():
            for target, holders in self.links(table).items():
                for holder, until in holders.items():
                    held[holder] = with_name(held.get(holder, ()), target)
                    if until < NEVER:
                        self.expiries.append((until, table, target, holder))
                    else:
                        holders[holder] = NEVER  # one object for them all
                yield
        heapify(self.expiries)

    def remember(self, digest: int, at: int) -> None:
        """Count an event as applied, and forget the one that leaves the window."""
        counters = self.counters
        number = counters.events // _SEEN_BUCKET
        bucket = self.seen.setdefault(number, [])
        bucket.append(digest)
        self.seen_digests.add(digest)
        self.changes["seen", self.id, number] = bucket
        if counters.events >= SEEN_EVENTS:
            number, place = divmod(counters.events - SEEN_EVENTS, _SEEN_BUCKET)
            self.seen_digests.discard(self.seen[number][place])
            if place == _SEEN_BUCKET - 1:
                del self.seen[number]
                self.save("seen", None, number)
        counters.events += 1
        counters.clock = at
        self.changes["counters", self.id] = counters

    def links(self, table: LinkTable) -> dict[str, dict[str, int]]:
        found: dict[str, dict[str, int]] = getattr(self, table)
        return found

    def link(self, table: LinkTable, target: str, holder: str, until: int) -> None:
        target, holder, held = shared(target), shared(holder), self.held[table]
        holders = self.links(table).setdefault(target, {})
        held[holder] = with_name(held.get(holder, ()), target)
        if until < NEVER and holders.get(holder) != until:
            heappush(self.expiries, (until, table, target, holder))
        holders[holder] = until
        self.save(table, until, target, holder)

    def unlink(self, table: LinkTable, target: str, holder: str) -> None:
        links, held = self.links(table), self.held[table]
        if holder not in links.get(target, ()):
            return
        del links[target][holder]
        if not links[target]:
            del links[target]
        held[holder] = without_name(held[holder], target)
        if not held[holder]:
            del held[holder]
        self.save(table, None, target, holder)

    def set_user(self, user_id: str, user: User) -> None:
        (self.owners.add if user.owner else self.owners.discard)(user_id)
        if user != ORDINARY_USER:
            self.users[user_id] = user
            self.save("users", user, user_id)
        elif self.users.pop(user_id, None):
            self.save("users", None, user_id)

    def list_channel(self, channel_id: str, channel: Channel) -> None:
        for scope in wide_scopes(channel):
            self.open_channels.setdefault(scope, set()).add(channel_id)

    def unlist_channel(self, channel_id: str, channel: Channel) -> None:
        for scope in wide_scopes(channel):
            self.open_channels[scope].discard(channel_id)

    def list_thread(self, thread_id: str, thread: Thread) -> None:
        thread.channel_id = shared(thread.channel_id)
        if thread_id != thread.channel_id:
            self.side_threads.setdefault(thread.channel_id, []).append(thread_id)


def wide_scopes(channel: Channel) -> tuple[str, ...]:
    """The scopes above a channel whose grants open it."""
    if channel.kind != "channel":
        return ()
    if channel.space_id is None:
        return (WORKSPACE_SCOPE,)
    return (WORKSPACE_SCOPE, f"space:{channel.space_id}")


class RouterState(PartitionState[Directory]):
    def __init__(self) -> None:
        super().__init__(Directory, Directory.TABLES)
