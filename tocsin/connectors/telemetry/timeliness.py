"""Whether a worker sends in time, judged by its outcomes and the length of its queues."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from math import inf
from time import monotonic
from typing import NamedTuple

from tocsin.schemas.errors import Trouble
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import SECOND, format_duration

# How long an expiry is reported, so that an operator or an alert can see even a single one.
EXPIRY_SHOWN_SECONDS = 15 * 60
# The rate of sending is measured over this long, or a quarter of `push.max_age` if that is less.
RATE_SECONDS = 60

# These expiries are not reported, because the person or the sender asked for them.
_INTENDED = ("quiet_hours", "expires_at")
_RUNBOOK = 'see "Notifications that expire" in docs/runbook.md'


class _Sample(NamedTuple):
    at: float
    queued: int
    answered: int
    longest_wait: int


class Timeliness:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._answered = self._expired = self._longest_wait = 0
        self._expired_at = -inf
        self._samples: deque[_Sample] = deque()

    def count(self, outcomes: Iterable[Outcome]) -> None:
        for each in outcomes:
            if each.route is not None and each.outcome != "deferred":
                self._answered += 1
            if each.reason == "expired" and each.detail not in _INTENDED:
                self._expired, self._expired_at = self._expired + 1, self._clock()

    def note_wait(self, since_due: int) -> None:
        self._longest_wait = max(self._longest_wait, since_due)

    def troubles(self, worker: str, queued: int, max_age: int) -> Iterator[Trouble]:
        """Yield the troubles for a report. `queued` counts the deliveries waiting or in flight."""
        now = self._clock()
        if now - self._expired_at > EXPIRY_SHOWN_SECONDS:
            self._expired = 0
        if self._expired:
            # Round down to a power of ten, because each change of the message is logged.
            least = 10 ** (len(str(self._expired)) - 1)
            message = f"notifications have expired unsent on worker {worker}, at least {least:,}"
            yield Trouble("expired", message, _RUNBOOK, is_fault=False)
        if self._is_behind(now, queued, max_age):
            age = format_duration(max_age)
            message = f"worker {worker} has more queued than it can send within {age}"
            yield Trouble("queue", f"{message} (push.max_age)", _RUNBOOK, is_fault=False)

    def _is_behind(self, now: float, queued: int, max_age: int) -> bool:
        samples, window = self._samples, min(RATE_SECONDS, max_age / SECOND / 4)
        samples.append(_Sample(now, queued, self._answered, self._longest_wait))
        self._longest_wait = 0
        while len(samples) > 1 and samples[1].at <= now - window:
            samples.popleft()
        seconds, standing = now - samples[0].at, min(each.queued for each in samples)
        if seconds < window or not standing:
            return False
        rate = (self._answered - samples[0].answered) / seconds
        # Check the waits too, because a fast provider's rate can hide a slow provider's queue.
        is_late = max(each.longest_wait for each in samples) > max_age / 2
        return is_late or standing > rate * max_age / SECOND


# There is one for the whole process, like the instruments that feed it.
timeliness = Timeliness()
