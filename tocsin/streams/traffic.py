"""Statistics from a worker's routers: the busiest workspaces, and unknown types and fields."""

from collections import Counter
from time import monotonic

from tocsin.schemas.control import BUSIEST
from tocsin.schemas.envelope import Event
from tocsin.schemas.time import DAY, MINUTE
from tocsin.schemas.unknown import MAX_UNKNOWN_NAMES, UnknownName, unknown_names

_WINDOW_SECONDS = 5
_LONGEST_KEY = 256
_UNKNOWN_FOR = DAY


class Traffic:
    """Events are counted by their record's key, so that a flood of invalid ones shows too."""

    def __init__(self) -> None:
        self._events = Counter[bytes]()
        self._since = monotonic()
        self._busiest: dict[str, float] = {}
        self._unknown: dict[UnknownName, int] = {}

    def count(self, key: bytes | None, events: int) -> None:
        self._events[(key or b"")[:_LONGEST_KEY]] += events

    def note_unknown(self, event: Event, at: int) -> None:
        for name in unknown_names(event):
            if name in self._unknown or len(self._unknown) < MAX_UNKNOWN_NAMES:
                self._unknown[name] = at

    def unknown_news(
        self, listed: dict[UnknownName, int], now: int
    ) -> dict[UnknownName, int | None]:
        """Return the changes to the control topic's list of unknown names. None removes a name."""
        oldest = now - _UNKNOWN_FOR
        news: dict[UnknownName, int | None] = {n: None for n, at in listed.items() if at < oldest}
        room = MAX_UNKNOWN_NAMES - len(listed)
        for name, at in self._unknown.items():
            if at > max(oldest, listed.get(name, 0) + MINUTE):
                room -= name not in listed
                if name in listed or room >= 0:
                    news[name] = at
        self._unknown = {}
        return news

    def busiest(self) -> dict[str, float]:
        """Return the busiest workspaces' events a second, in the last complete window."""
        if (seconds := monotonic() - self._since) >= _WINDOW_SECONDS:
            self._busiest = {
                key.decode(errors="replace"): round(events / seconds, 1)
                for key, events in self._events.most_common(BUSIEST)
                if events
            }
            self._events, self._since = Counter(), monotonic()
        return self._busiest
