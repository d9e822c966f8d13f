"""One workspace's timers in a partition. They are derived from its rows, and never stored."""

from enum import IntEnum
from heapq import heappop, heappush

# Later than any instant.
NOTHING_DUE = 2**80


class Phase(IntEnum):
    """The order of timers that are due at one instant."""

    EXPIRY = 0
    WINDOW = 1
    SYNC = 2
    DELIVERY = 3


# Due, phase, rank within the phase, person, thread. One that no longer matches its row is stale.
Timer = tuple[int, Phase, int, str, str]


class Timers:
    """Expiries are kept apart. Everybody has one, and each delivery would climb past them all."""

    __slots__ = ("_expiries", "first_due", "waiting")

    def __init__(self) -> None:
        self.first_due = NOTHING_DUE
        # A heap of the windows, syncs and deliveries.
        self.waiting: list[Timer] = []
        self._expiries: list[tuple[int, str]] = []

    def add(self, due: int, phase: Phase, user_id: str, rank: int = 0, thread_id: str = "") -> None:
        heappush(self.waiting, (due, phase, rank, user_id, thread_id))
        if due < self.first_due:
            self.first_due = due

    def add_expiry(self, due: int, user_id: str) -> None:
        heappush(self._expiries, (due, user_id))
        if due < self.first_due:
            self.first_due = due

    def pop(self) -> Timer:
        waiting, expiries = self.waiting, self._expiries
        if expiries and expiries[0][0] == self.first_due:
            due, user_id = heappop(expiries)
            timer = due, Phase.EXPIRY, 0, user_id, ""
        else:
            timer = heappop(waiting)
        self.first_due = expiries[0][0] if expiries else NOTHING_DUE
        if waiting and waiting[0][0] < self.first_due:
            self.first_due = waiting[0][0]
        return timer
