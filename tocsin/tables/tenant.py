"""The recipient stage's tables: one workspace's share of an inbox partition."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from tocsin.schemas.facts import Notice
from tocsin.schemas.push import Content
from tocsin.schemas.vocabulary import Level
from tocsin.tables.compact import Names, shared, with_name
from tocsin.tables.people import DEFAULT_PROFILE, Person, lone_mention, membership_of
from tocsin.tables.spans import Spans
from tocsin.tables.store import Changes, Key, PartitionState, Table, WorkspaceRows
from tocsin.tables.timers import NOTHING_DUE, Phase, Timers


class Counters(Struct, array_like=True, gc=False):
    # The newest event's append time.
    clock: int = 0
    # Numbers deliveries, registrations and slices in the order of their making.
    serial: int = 0


class Rollout(Struct, frozen=True, array_like=True, gc=False):
    percent: float
    user_ids: dict[str, bool]


class Channel(Struct, frozen=True, array_like=True, gc=False):
    dm: bool
    space_id: str | None
    default_level: Level | None


# Most DMs' are alike.
channel_of = lru_cache(maxsize=4096)(Channel)


class Thread(Struct, array_like=True, gc=False):
    channel_id: str
    floor: int = 0
    spans: Spans = []
    newest_id: str | None = None
    # The newest message's preview is kept only while some window here has collected.
    collecting: int = 0
    newest_content: Content | None = None


class FanOut(Struct, frozen=True, array_like=True, gc=False):
    """What one event asks to be done for each of some people."""

    notice: Notice
    alerts: bool = True
    raises_badge: bool = False
    mentions: bool = False


class Slice(Struct, array_like=True, gc=False):
    """People whom a large fan-out has yet to reach."""

    job: FanOut
    user_ids: list[str]


class Audience:
    """Derived: a channel's threads and readers here, and those who hear every message."""

    __slots__ = ("readers", "subscribers", "threads")

    def __init__(self) -> None:
        self.readers: Names = ()
        self.subscribers: Names = ()
        self.threads: list[str] = []


class Tenant(WorkspaceRows):
    TABLES = {  # noqa: RUF012
        "counters": Table(Counters),
        "rollout": Table(Rollout),
        "channels": Table(Channel, 1),
        "threads": Table(Thread, 1),
        "slices": Table(Slice, 1),
    }

    def __init__(self, workspace: str, changes: Changes) -> None:
        super().__init__(workspace, changes)
        self.counters = Counters()
        self.rollout: Rollout | None = None
        self.channels: dict[str, Channel] = {}
        self.threads: dict[str, Thread] = {}
        self.slices: dict[int, Slice] = {}
        self.people: dict[str, Person] = {}

        # Derived.
        self.audiences: dict[str, Audience] = {}
        self.group_members: dict[str, set[str]] = {}
        # By thread: the people with a preference for it.
        self.thread_preferences: dict[str, set[str]] = {}
        # By thread: people for whom one more plain message is collected and changes nothing.
        self.settled: dict[str, set[str]] = {}
        # By person: the slices that name them, oldest first.
        self.backlog: dict[str, tuple[int, ...]] = {}
        self.timers = Timers()
        self.listed_at = NOTHING_DUE
        self.pending_deliveries = 0

    def person(self, user_id: str) -> Person:
        found = self.people.get(user_id)
        if found is None:
            found = Person(shared(user_id))
            self.people[found.id] = found
        return found

    def forget_if_blank(self, person: Person) -> None:
        if not (person.memberships or person.registrations or any(self.rows_of(person))):
            self.people.pop(person.id, None)

    def next_serial(self) -> int:
        self.counters.serial += 1
        self.changes["counters", self.id] = self.counters
        return self.counters.serial

    def put(self, table: str, ids: Any, row: object) -> None:
        if table in Person.TABLES:
            self.person(ids[0]).put(table, ids[1:], row)
        else:
            super().put(table, ids, row)

    def get(self, table: str, ids: Any) -> object:
        if table in Person.TABLES:
            return self.people[ids[0]].get(table, ids[1:])
        return super().get(table, ids)

    def rows(self, *owner: str) -> Iterator[tuple[Key, object]]:
        yield from super().rows(*owner)
        for person in self.people.values():
            yield from self.rows_of(person)

    def rows_of(self, person: Person) -> Iterator[tuple[Key, object]]:
        for key, row in person.rows(self.id, person.id):
            if row != DEFAULT_PROFILE and row != ():
                yield key, row

    def reindexing(self) -> Iterator[None]:
        for channel_id, channel in self.channels.items():
            self.channels[channel_id] = channel_of(*astuple(channel))
            self.audiences[channel_id] = Audience()
            yield
        for thread_id, thread in self.threads.items():
            thread.channel_id = shared(thread.channel_id)
            self.audiences[thread.channel_id].threads.append(thread_id)
            yield
        self.slices = dict(sorted(self.slices.items()))
        for number, waiting in self.slices.items():
            for user_id in waiting.user_ids:
                self.backlog[user_id] = (*self.backlog.get(user_id, ()), number)
        for person in self.people.values():
            self._reindex_person(person)
            yield

    def _reindex_person(self, person: Person) -> None:
        user_id = person.id
        for channel_id, held in person.memberships.items():
            person.memberships[channel_id] = membership_of(held.since, held.until)
            audience = self.audiences[channel_id]
            audience.readers = with_name(audience.readers, user_id)
        for group_id in person.groups:
            self.group_members.setdefault(group_id, set()).add(user_id)
        for key in person.preferences:
            if key.startswith("thread:"):
                self.thread_preferences.setdefault(key.removeprefix("thread:"), set()).add(user_id)
        for thread_id, cursor in person.cursors.items():
            if len(cursor.mentions) == 1:
                cursor.mentions = lone_mention(*cursor.mentions)
            if cursor.collected_by is not None:
                self.timers.add(cursor.window_end, Phase.WINDOW, user_id, thread_id=thread_id)
        if person.sync is not None and person.sync.origin is not None:
            self.timers.add(person.sync.due, Phase.SYNC, user_id)
        if person.deliveries:
            person.deliveries = dict(sorted(person.deliveries.items()))
            self.pending_deliveries += len(person.deliveries)
            for number, delivery in person.deliveries.items():
                if delivery.state != "issued":
                    self.timers.add(delivery.due, Phase.DELIVERY, user_id, rank=-number)


def unlist(index: dict[str, set[str]], key: str, user_id: str) -> None:
    listed = index.get(key)
    if listed is not None:
        listed.discard(user_id)
        if not listed:
            del index[key]


class RecipientState(PartitionState[Tenant]):
    def __init__(self) -> None:
        super().__init__(Tenant, Tenant.TABLES | Person.TABLES)
