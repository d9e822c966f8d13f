"""Where a reading gets its events: the slow way from the log, the quick way by look-ups."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tocsin.explain.period import Period
from tocsin.explain.question import Peek, Question, peek
from tocsin.explain.selection import Selection
from tocsin.operations.records import Records
from tocsin.recovery.event_log import Entry, EventLog
from tocsin.schemas.control import Generations
from tocsin.schemas.envelope import DEFAULT_WORKSPACE, Event
from tocsin.schemas.lookup import Kept, Span
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.public import Outcome
from tocsin.settings import Settings


@dataclass(frozen=True)
class Inquiry:
    """A question, and the installation that it is put to."""

    settings: Settings
    question: Question
    generations: Generations
    log: EventLog
    records: Records
    now: int

    @property
    def workspace(self) -> str:
        return self.question.workspace or DEFAULT_WORKSPACE

    @property
    def partition(self) -> int:
        return workspace_partition(self.workspace, self.log.partitions)


class Logged(NamedTuple):
    entry: Entry
    seen: Peek


def peeked(entries: Iterable[Entry]) -> list[Logged]:
    return [Logged(entry, seen) for entry in entries if (seen := peek(entry.raw)) is not None]


class Journaled(NamedTuple):
    kept: Kept
    event: Event


class Wish(NamedTuple):
    """What a reading needs beside the person's lasting facts and the question's subject."""

    # A timeline's period, and its recorded outcomes.
    period: Period | None
    outcomes: Sequence[Outcome]
    # Presence is bulky, so it is read from this instant on, or not at all.
    presence_from: int | None
    # The subject's thread, also before the subject.
    whole_thread: bool


class Source(Protocol):
    # For the answer.
    notes: list[str]

    def items(self, selection: Selection, wish: Wish) -> AsyncIterator[Logged | Journaled]:
        """What the selection admits, in the log's order. It may change between two items."""

    def presence(self, since: int, before: int | None) -> AsyncIterator[Logged]:
        """At least the person's events of the presence topic in that time."""


class NeedsTheLog(Exception):
    """The question cannot be looked up. The text says why."""


def merged(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """In order, and without overlaps. Those that are at most `gap` apart become one."""
    whole: list[Span] = []
    for start, end in sorted(spans):
        if whole and start <= whole[-1][1] + gap:
            whole[-1] = whole[-1][0], max(end, whole[-1][1])
        elif start < end:
            whole.append((start, end))
    return whole
