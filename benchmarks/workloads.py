"""The workloads: seeded, and encoded before anything is measured.

A workload is played in steps. The next step starts when a side has finished the last, and the
events of a step share one instant, so every side sees the same windows however fast it is.
"""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import count
from typing import NamedTuple

import msgspec

from benchmarks.sizes import Sizes
from tocsin.schemas.partitioning import person_partition, workspace_partition
from tocsin.schemas.time import DAY, MINUTE, format_instant, wall_clock

WORKSPACE = "acme"
WINDOW = MINUTE
PROBES = "probes"
READS_PER_MESSAGE = 4
MENTION_EVERY = 5

_IDS_PER_EVENT = 5000
_TEXT = "Could you look at the release notes before lunch?"


class Event(NamedTuple):
    workspace: str
    at: int
    raw: bytes


@dataclass
class Step:
    name: str
    events: list[Event]
    # How many times its cost counts in a round.
    weight: float = 1
    # Nothing in it changes a count or a badge between a decision and its send.
    exact: bool = False


@dataclass
class Round:
    steps: list[Step]
    # The events that it stands for, probes aside.
    events: int


@dataclass
class Workload:
    """Every side plays the short rounds, the first as a warm-up. The fast ones play on."""

    population: Step
    probes: int
    short: list[Round] = field(default_factory=list)
    warm_up: list[Round] = field(default_factory=list)
    measured: list[Round] = field(default_factory=list)


def user(number: int) -> str:
    return f"u{number}"


def token_of(user_id: str) -> str:
    return sha256(user_id.encode()).hexdigest()


def recipient_partition(workspace: str, user_id: str, partitions: int) -> int:
    """Where Kafka's default partitioner puts a baseline's record for this person."""
    return workspace_partition(f"{workspace}/{user_id}", partitions)


class Script:
    """Writes the events of one workspace."""

    def __init__(self, at: int | None = None, workspace: str = WORKSPACE) -> None:
        self.random = random.Random(9)
        self.workspace = workspace
        self.seqs: Counter[str] = Counter()
        self._numbers = count(1)
        self.move_to((wall_clock() - DAY) // MINUTE * MINUTE if at is None else at)

    def move_to(self, at: int) -> None:
        self.at, self._time = at, format_instant(at)

    def event(self, type: str, backfill: bool = False, **data: object) -> Event:
        document: dict[str, object] = {
            "id": f"e{next(self._numbers)}",
            "type": type,
            "time": self._time,
            "workspace": self.workspace,
            "data": data,
        }
        if backfill:
            document["backfill"] = True
        return Event(self.workspace, self.at, msgspec.json.encode(document))

    def phones(self, user_ids: Iterable[str]) -> Iterator[Event]:
        for user_id in user_ids:
            yield self.event(
                "registration.upserted",
                user_id=user_id,
                device_id=f"{user_id}-phone",
                platform="ios",
                provider="apns",
                token=token_of(user_id),
            )

    def level_all(self, user_ids: Iterable[str]) -> Iterator[Event]:
        return (self.event("settings.updated", user_id=u, default_level="all") for u in user_ids)

    def channel(self, channel_id: str, readers: Sequence[str]) -> Iterator[Event]:
        yield self.event("channel.upserted", channel_id=channel_id)
        for start in range(0, len(readers), _IDS_PER_EVENT):
            part = readers[start : start + _IDS_PER_EVENT]
            yield self.event("access.granted", scope="channel", scope_id=channel_id, user_ids=part)

    def dm_channel(self, recipient: int, author: int) -> Event:
        people = [user(recipient), user(author)]
        return self.event(
            "channel.upserted", channel_id=f"dm{recipient}", kind="dm", participants=people
        )

    def message(
        self, channel_id: str, author_id: str, backfill: bool = False, **more: object
    ) -> Event:
        self.seqs[channel_id] += 1
        seq = self.seqs[channel_id]
        return self.event(
            "message.created",
            backfill,
            message_id=f"{channel_id}-{seq}",
            channel_id=channel_id,
            author_id=author_id,
            seq=seq,
            preview={"body": _TEXT},
            **more,
        )

    def read(self, user_id: str, thread_id: str) -> Event:
        seq = self.seqs[thread_id]
        return self.event(
            "read_state.updated", user_id=user_id, thread_id=thread_id, last_read_seq=seq
        )

    def dm_ring(self, people: int) -> Iterator[Event]:
        """Each person has a phone, and a DM in which the next person writes to them."""
        yield from self.phones(map(user, range(people)))
        yield from (self.dm_channel(number, (number + 1) % people) for number in range(people))

    def dm(self, recipient: int, people: int) -> Event:
        return self.message(f"dm{recipient}", user((recipient + 1) % people))

    def dms(self, how_many: int, people: int) -> list[Event]:
        """To different people of the ring."""
        return [self.dm(number, people) for number in self.random.sample(range(people), how_many)]

    def traffic(self, channel_id: str, readers: Sequence[str], number: int) -> Iterator[Event]:
        """A message, and the reads that follow it."""
        author, *others = self.random.sample(readers, 3 + READS_PER_MESSAGE)
        mentions = {"mentions": others[:2]} if number % MENTION_EVERY == MENTION_EVERY - 1 else {}
        yield self.message(channel_id, author, **mentions)
        yield from (self.read(reader, channel_id) for reader in others[2:])


class _Probes:
    """People in every partition of every side. A step ends with a message that mentions them all.

    It carries the clock to each partition, and its pushes show that all before it is done.
    """

    def __init__(self, script: Script, partitions: int) -> None:
        self._script = script
        by_partition: dict[tuple[object, int], str] = {}
        for user_id in (f"probe{number}" for number in count()):
            for place in (person_partition, recipient_partition):
                by_partition.setdefault((place, place(WORKSPACE, user_id, partitions)), user_id)
            if len(by_partition) == 2 * partitions:
                break
        self.people = sorted(set(by_partition.values()))

    def population(self, events: Iterable[Event]) -> Step:
        own = [*self._script.phones(self.people), *self._script.channel(PROBES, self.people)]
        return self.step("population", [*own, *events])

    def step(self, name: str, events: list[Event], weight: float = 1, exact: bool = False) -> Step:
        probe = self._script.message(PROBES, "prober", mentions=self.people)
        return Step(name, [*events, probe], weight, exact)


def fanout(sizes: Sizes, repeats: int) -> Workload:
    script = Script()
    probes = _Probes(script, sizes.partitions)
    people = [user(number) for number in range(sizes.channels * sizes.readers)]
    readers = {f"c{n}": people[n :: sizes.channels] for n in range(sizes.channels)}
    population = list(script.phones(people))
    for channel_id, members in readers.items():
        population += [*script.level_all(members[::2]), *script.channel(channel_id, members)]
    per_window = sizes.channels * sizes.messages * (1 + READS_PER_MESSAGE)

    def window(channels: list[str], messages: int) -> list[Step]:
        events = [
            event
            for number in range(messages)
            for channel_id in channels
            for event in script.traffic(channel_id, readers[channel_id], number)
        ]
        traffic = probes.step("traffic", events, per_window / len(events))
        script.move_to(script.at + WINDOW)
        return [traffic, probes.step("window_end", [], sizes.channels / len(channels), exact=True)]

    def whole() -> Round:
        windows = (window(list(readers), sizes.messages) for _ in range(sizes.windows))
        return Round([step for steps in windows for step in steps], per_window * sizes.windows)

    return Workload(
        probes.population(population),
        len(probes.people),
        [Round(window(["c0"], sizes.short_messages), per_window) for _ in range(1 + repeats)],
        [whole() for _ in range(sizes.warm_up_rounds)],
        [whole() for _ in range(repeats)],
    )


def dm(sizes: Sizes, repeats: int) -> Workload:
    script = Script()
    probes = _Probes(script, sizes.partitions)

    def rounds(how_many: int, dms: int) -> list[Round]:
        return [
            Round([probes.step("dms", script.dms(dms, sizes.people), exact=True)], dms)
            for _ in range(how_many)
        ]

    return Workload(
        probes.population(script.dm_ring(sizes.people)),
        len(probes.people),
        rounds(1 + repeats, sizes.short_dms),
        rounds(sizes.warm_up_rounds, sizes.dms),
        rounds(repeats, sizes.dms),
    )


def community(script: Script, people: int, first: int = 0) -> Iterator[Event]:
    """People with a phone and three unread threads: a DM, and two channels of 100 readers."""
    everybody = [user(number) for number in range(first, first + people)]
    yield from script.phones(everybody)
    for number in range(first, first + people, 2):
        yield script.dm_channel(number, number + 1)
        yield script.message(f"dm{number}", user(number + 1), True, mentions=[user(number)])
    for kind in ("team", "topic"):
        for start in range(0, people, 100):
            channel_id = f"{kind}{first + start}"
            yield from script.channel(channel_id, everybody[start : start + 100])
            yield script.message(channel_id, "announcer", True, mention_all=True)
        script.random.shuffle(everybody)
