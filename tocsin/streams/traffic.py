"""Which workspaces keep a worker's routers busy."""

from collections import Counter
from time import monotonic

from tocsin.schemas.control import BUSIEST

_WINDOW_SECONDS = 5
_LONGEST_KEY = 256


class Traffic:
    """Counts by the records' keys, so that a flood of invalid events shows too."""

    def __init__(self) -> None:
        self._events = Counter[bytes]()
        self._since = monotonic()
        self._busiest: dict[str, float] = {}

    def count(self, key: bytes | None, events: int) -> None:
        self._events[(key or b"")[:_LONGEST_KEY]] += events

    def busiest(self) -> dict[str, float]:
        """Events a second, in the last whole window."""
        if (seconds := monotonic() - self._since) >= _WINDOW_SECONDS:
            self._busiest = {
                key.decode(errors="replace"): round(events / seconds, 1)
                for key, events in self._events.most_common(BUSIEST)
                if events
            }
            self._events, self._since = Counter(), monotonic()
        return self._busiest
