"""The last hour's outcomes, counted for the charts in bounded memory."""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from tocsin.explain.question import time_of_nid
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import HOUR, MILLISECOND, MINUTE, SECOND, format_instant, to_instant
from tocsin.schemas.vocabulary import LIVE

SPAN = HOUR
SLOT = 10 * SECOND
POINTS = 60
MAX_REMEMBERED = 200_000
# Latencies are counted in bins that are 9% apart.
_BINS_PER_DOUBLING = 8


class Latency(Struct, omit_defaults=True):
    count: int
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None


class Point(Struct):
    time: str
    sent: dict[str, int]
    latency: Latency


class Charts(Struct):
    step_seconds: int
    points: list[Point]
    outcomes: dict[str, int]
    skipped: dict[str, int]
    failed: dict[str, int]
    latency: Latency
    # Sends that a window, a delay or quiet hours held back, or whose event is older than the tally.
    waited: int
    # The routes that have had more retries and failures than sends within the last minute.
    failing: list[str]
    # Set while the newer outcomes have not been read yet.
    read_up_to: str | None = None


@dataclass(slots=True)
class _Slot:
    outcomes: Counter[str] = field(default_factory=Counter)
    sent: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    bins: Counter[int] = field(default_factory=Counter)
    waited: int = 0


class Tally:
    """Feed it each partition's outcomes in order, from `start` on."""

    def __init__(self, start: int, ack_timeout: int) -> None:
        self._ack_timeout = ack_timeout
        self._slots: dict[int, _Slot] = {}
        # What marks a wait as intended, each with the time at which it was seen.
        self._marks: OrderedDict[Hashable, int] = OrderedDict()
        # The marks of an older event may have been missed or forgotten.
        self._complete_from = start

    def add(self, at: int, outcomes: Iterable[Outcome]) -> None:
        slot = self._slots.get(at // SLOT) or self._slots.setdefault(at // SLOT, _Slot())
        for outcome in outcomes:
            name = outcome.outcome or ""
            slot.outcomes[name] += len(outcome.user_ids) if outcome.user_ids else 1
            if name == "collected":
                self._mark(("collected", outcome.workspace, outcome.event_id), at)
            elif name == "deferred":
                self._mark((outcome.nid, outcome.device_id), at)
            elif name == "sent":
                slot.sent[outcome.route or ""] += 1
                self._time(slot, outcome, at)
            elif name in ("skipped", "failed"):
                (slot.skipped if name == "skipped" else slot.failed)[outcome.reason or ""] += 1
            # A token that is gone is no fault of its provider's.
            if name == "retrying" or outcome.reason in ("config_error", "program_error"):
                slot.refused[outcome.route or ""] += 1

    def charts(self, now: int, span: int) -> Charts:
        self._slots = {n: s for n, s in self._slots.items() if n * SLOT > now - 2 * SPAN}
        width = max(1, span // POINTS // SLOT)
        first = (now // SLOT // width - POINTS + 1) * width
        whole, points = _Slot(), []
        for start in range(first, first + POINTS * width, width):
            sent: Counter[str] = Counter()
            bins: Counter[int] = Counter()
            for slot in filter(None, map(self._slots.get, range(start, start + width))):
                sent += slot.sent
                bins += slot.bins
                whole.outcomes += slot.outcomes
                whole.skipped += slot.skipped
                whole.failed += slot.failed
                whole.waited += slot.waited
            whole.bins += bins
            points.append(Point(format_instant(start * SLOT), dict(sent), _latency(bins)))
        return Charts(
            width * SLOT // SECOND,
            points,
            dict(whole.outcomes),
            dict(whole.skipped.most_common()),
            dict(whole.failed.most_common()),
            _latency(whole.bins),
            whole.waited,
            self._failing(now),
        )

    def _failing(self, now: int) -> list[str]:
        balance: Counter[str] = Counter()
        for number, slot in self._slots.items():
            if number >= (now - MINUTE) // SLOT:
                balance.update(slot.refused)
                balance.subtract(slot.sent)
        return sorted(+balance)

    def _time(self, slot: _Slot, outcome: Outcome, at: int) -> None:
        if outcome.nid is None or outcome.kind == "sync":
            return
        began, marks = time_of_nid(outcome.nid), self._marks
        taken = to_instant(datetime.fromisoformat(outcome.time)) - began
        if outcome.route == LIVE:
            self._mark(outcome.nid, at)
        # The end of a window has the ID of an event that it collected. Somebody else may have got
        # that event at once, and is then left out too.
        is_flush = ("collected", outcome.workspace, outcome.event_id) in marks
        is_fallback = outcome.route != LIVE and outcome.nid in marks and taken >= self._ack_timeout
        if (
            began < self._complete_from
            or (outcome.nid, outcome.device_id) in marks
            or (is_flush and outcome.kind == "message")
            or is_fallback
        ):
            slot.waited += 1
        else:
            slot.bins[round(math.log2(max(taken / MILLISECOND, 1)) * _BINS_PER_DOUBLING)] += 1

    def _mark(self, key: Hashable, at: int) -> None:
        self._marks[key] = at
        if len(self._marks) > MAX_REMEMBERED:
            self._complete_from = max(self._complete_from, self._marks.popitem(last=False)[1] + 1)


def _latency(bins: Counter[int]) -> Latency:
    total = bins.total()

    def quantile(share: float) -> float | None:
        left = share * total
        for number in sorted(bins):
            if (left := left - bins[number]) <= 0:
                return round(math.pow(2, number / _BINS_PER_DOUBLING), 1)
        return None

    return Latency(total, quantile(0.5), quantile(0.95), quantile(0.99))
