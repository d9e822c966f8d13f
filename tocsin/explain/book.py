"""A person's outcomes, sorted to the events that they answer."""

from dataclasses import dataclass, field

from tocsin.explain.model import Cause
from tocsin.schemas.public import Outcome

# A day of retries on every device of a person is far below this.
MAX_ENTRIES = 2000
_MAX_COLLECTED = 10_000


@dataclass(slots=True)
class Entry:
    outcome: Outcome
    cause: Cause | None = None
    # Why the person was a candidate.
    ground: Cause | None = None


@dataclass(slots=True)
class Trail:
    """The outcomes of one event, and of the end of the window that collected it."""

    entries: list[Entry] = field(default_factory=list)

    def add(self, entry: Entry) -> None:
        if len(self.entries) >= MAX_ENTRIES:
            del self.entries[MAX_ENTRIES // 2]
        self.entries.append(entry)

    @property
    def is_open(self) -> bool:
        """Whether a window or a delivery still waits."""
        last = {(e.outcome.route, e.outcome.device_id): e.outcome.outcome for e in self.entries}
        if len(last) > 1:
            last.pop((None, None), None)
        return any(name in ("collected", "deferred", "retrying") for name in last.values())


class Windows:
    """Finds the events that an outcome answers.

    The outcomes of a window's end carry the ID of the first event that it collected.
    """

    def __init__(self) -> None:
        self._collected: dict[str | None, dict[str, None]] = {}
        self._flushed: dict[str, tuple[str, ...]] = {}

    def events_of(self, outcome: Outcome) -> tuple[str, ...]:
        event_id = outcome.event_id or ""
        if outcome.kind != "message":
            return (event_id,)
        if outcome.nid is None:
            waiting = self._collected.setdefault(outcome.thread_id, {})
            if len(waiting) < _MAX_COLLECTED:
                waiting[event_id] = None
        elif event_id in self._collected.get(outcome.thread_id, ()):
            # Whatever came before it was in a window that ended unseen, or was dropped.
            names = tuple(self._collected.pop(outcome.thread_id))
            self._flushed[outcome.nid] = names[names.index(event_id) :]
            if len(self._flushed) > MAX_ENTRIES:
                del self._flushed[next(iter(self._flushed))]
        return self._flushed.get(outcome.nid or "", (event_id,))
