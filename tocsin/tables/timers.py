"""The recipient stage's timers. A timer is an index entry for the row that it will change."""

from enum import IntEnum

from tocsin.runtime.state.schedule import Schedule
from tocsin.runtime.state.tables import Table
from tocsin.schemas.time import NEVER
from tocsin.tables.owned import OwnedTables


class Phase(IntEnum):
    """The kinds of timer, in the order in which they fire at one instant."""

    MEMBERSHIP = 0
    GROUP = 1
    GRANT = 2
    GROUP_GRANT = 3
    PREFERENCE = 4
    REGISTRATION = 5
    ENTRY = 6
    FEED = 7
    WINDOW = 8
    KEY_WINDOW = 9
    SYNC = 10
    PLANNED = 11
    DELIVERY = 12
    CLAIM = 13
    TENURE = 14
    ERASURE = 15


# A timer is its due time, its phase, its rank within the phase, a person or scope, and the row's
# second ID if that is a string.
Timer = tuple[int, Phase, int, str, str]
Pair = tuple[str, str]


class TimedTables(OwnedTables):
    # The timers that may lead to a push.
    timers = Table(Schedule[Timer], index=True)
    # The timers that only end a row. Everybody has one, so in `timers` they would slow down every
    # look-up.
    expiries = Table(Schedule[Timer], index=True)

    @property
    def first_due(self) -> int:
        timer, expiry = self.timers.first_due, self.expiries.first_due
        return timer if timer < expiry else expiry

    @property
    def first_timer(self) -> Timer:
        return (
            self.timers if self.timers.first_due < self.expiries.first_due else self.expiries
        ).first

    def _expire(self, phase: Phase, key: Pair, old: int | None, new: int | None) -> None:
        if old != new:
            self.expiries.move(timer_at(old, phase, key), timer_at(new, phase, key))


def timer_at(due: int | None, phase: Phase, key: Pair) -> Timer | None:
    return None if due is None or due >= NEVER else (due, phase, 0, *key)
