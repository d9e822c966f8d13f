"""Where a pass gets its events: from the whole log (slow), or by look-ups (quick)."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tocsin.explain.period import Period
from tocsin.explain.question import Peek, Question, peek
from tocsin.explain.selection import Selection
from tocsin.operations.records import Records
from tocsin.recovery.event_log import EventLog
from tocsin.recovery.log_entries import Entry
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
    """What a pass needs, besides the person's lasting facts and the question's subject."""

    # A timeline's period, and its recorded outcomes.
    period: Period | None
    outcomes: Sequence[Outcome]
    # Presence is bulky, so it is read from this instant on, or not at all.
    presence_from: int | None
    # Also read the subject's thread from before the subject.
    whole_thread: bool


class Source(Protocol):
    # Notes to add to the answer.
    notes: list[str]

    def items(self, selection: Selection, wish: Wish) -> AsyncIterator[Logged | Journaled]:
        """The events that the selection admits, in log order. It may change between two items."""

    def presence(self, since: int, before: int | None) -> AsyncIterator[Logged]:
        """The presence events of that time. They include the person's, and may include others."""


class NeedsTheLog(Exception):
    """The question cannot be looked up. The text says why."""


def merged(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """Sort the spans, and join those that overlap or are at most `gap` apart."""
    whole: list[Span] = []
    for start, end in sorted(spans):
        if whole and start <= whole[-1][1] + gap:
            whole[-1] = whole[-1][0], max(end, whole[-1][1])
        elif start < end:
            whole.append((start, end))
    return whole
