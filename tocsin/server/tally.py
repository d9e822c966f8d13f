"""The last hour's outcomes, counted for the charts in bounded memory."""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from tocsin.explain.outcomes import is_silent
from tocsin.explain.question import time_of_nid
from tocsin.explain.words import instant_of
from tocsin.schemas.public import Change, Outcome
from tocsin.schemas.time import HOUR, MILLISECOND, MINUTE, SECOND, format_instant, to_instant
from tocsin.schemas.vocabulary import LIVE

SPAN = HOUR
SLOT = 10 * SECOND
POINTS = 60
MAX_REMEMBERED = 200_000
# Events can name any number of categories. Those past this many are counted together.
MAX_CATEGORIES = 100
TREND_POINTS = 20
_OTHERS, _UNKNOWN = "(others)", "(not known)"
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


class Trend(Struct):
    """One category's counts in each of `TREND_POINTS` steps, oldest first. Syncs are left out."""

    sent: list[int]
    opened: list[int]
    unsubscribed: list[int]
    skipped: list[int]
    reasons: dict[str, int]


class Charts(Struct):
    step_seconds: int
    points: list[Point]
    outcomes: dict[str, int]
    skipped: dict[str, int]
    failed: dict[str, int]
    latency: Latency
    # Sends that a window, a delay or quiet hours held back, or whose event is older than the tally.
    waited: int
    # The routes that have had more retries and failures than sends within the last minute, and
    # those that have sent nothing since a retry that is still to come.
    failing: list[str]
    trends: dict[str, Trend]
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
    # Counts by category, member of `Trend`, and skip reason.
    trends: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    waited: int = 0


class Tally:
    """Counts outcomes. Give it each partition's outcomes in order, from `start` on."""

    def __init__(self, start: int, ack_timeout: int) -> None:
        self._ack_timeout = ack_timeout
        self._slots: dict[int, _Slot] = {}
        # Signs that a send was delayed on purpose, each with the time at which it was seen.
        self._remembered: OrderedDict[Hashable, int] = OrderedDict()
        # What became of an older event may have been missed or forgotten.
        self._complete_from = start
        self._categories: set[str] = set()
        # For each route: the time of its last send, and the time and due time of its last retry.
        self._sent_at: dict[str, int] = {}
        self._retries: dict[str, tuple[int, int]] = {}

    def add(self, at: int, outcomes: Iterable[Outcome]) -> None:
        slot = self._slot(at)
        for outcome in outcomes:
            name, route = outcome.outcome or "", outcome.route or ""
            if name in ("sent", "opened", "skipped") and not is_silent(outcome):
                self._count(slot, outcome.category or outcome.kind, name, outcome.reason)
            slot.outcomes[name] += len(outcome.user_ids) if outcome.user_ids else 1
            if name == "collected":
                self._remember(("collected", outcome.workspace, outcome.event_id), at)
            elif name == "deferred":
                self._remember((outcome.nid, outcome.device_id), at)
            elif name == "sent":
                slot.sent[route] += 1
                self._sent_at[route] = max(at, self._sent_at.get(route, 0))
                self._time(slot, outcome, at)
            elif name == "retrying" and outcome.until:
                last, due = self._retries.get(route, (0, 0))
                self._retries[route] = max(last, at), max(due, instant_of(outcome.until))
            elif name in ("skipped", "failed"):
                (slot.skipped if name == "skipped" else slot.failed)[outcome.reason or ""] += 1
            # An invalid token does not count against the provider.
            if name == "retrying" or outcome.reason in ("config_error", "program_error"):
                slot.refused[route] += 1

    def add_changes(self, at: int, changes: Iterable[Change]) -> None:
        for change in changes:
            if (category := change.unsubscribed_from) is not None:
                self._count(self._slot(at), category, "unsubscribed", None)

    def _slot(self, at: int) -> _Slot:
        return self._slots.get(at // SLOT) or self._slots.setdefault(at // SLOT, _Slot())

    def _count(self, slot: _Slot, category: str | None, name: str, reason: str | None) -> None:
        category = category or _UNKNOWN
        if len(self._categories) < MAX_CATEGORIES:
            self._categories.add(category)
        slot.trends[category if category in self._categories else _OTHERS, name, reason or ""] += 1

    def charts(self, now: int, span: int) -> Charts:
        self._slots = {n: s for n, s in self._slots.items() if n * SLOT > now - 2 * SPAN}
        self._categories = {key[0] for slot in self._slots.values() for key in slot.trends}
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
            self._trends(first, POINTS * width),
        )

    def _trends(self, first: int, slots: int) -> dict[str, Trend]:
        trends: dict[str, Trend] = {}
        for number in range(slots):
            slot = self._slots.get(first + number)
            for (category, name, reason), count in slot.trends.items() if slot else ():
                if (trend := trends.get(category)) is None:
                    sent, opened, unsubscribed, skipped = ([0] * TREND_POINTS for _ in range(4))
                    trend = trends[category] = Trend(sent, opened, unsubscribed, skipped, {})
                getattr(trend, name)[number * TREND_POINTS // slots] += count
                if reason:
                    trend.reasons[reason] = trend.reasons.get(reason, 0) + count
        return trends

    def _failing(self, now: int) -> list[str]:
        balance: Counter[str] = Counter()
        for number, slot in self._slots.items():
            if number >= (now - MINUTE) // SLOT:
                balance.update(slot.refused)
                balance.subtract(slot.sent)
        waiting = (
            route
            for route, (at, due) in self._retries.items()
            if at > self._sent_at.get(route, 0) and now < due + MINUTE
        )
        return sorted({*+balance, *waiting})

    def _time(self, slot: _Slot, outcome: Outcome, at: int) -> None:
        if outcome.nid is None or outcome.kind == "sync":
            return
        began, remembered = time_of_nid(outcome.nid), self._remembered
        taken = to_instant(datetime.fromisoformat(outcome.time)) - began
        if outcome.route == LIVE:
            self._remember(outcome.nid, at)
        # A window's flush has the ID of an event that it collected. If somebody else got that event
        # at once, their send is left out of the latencies too.
        is_flush = ("collected", outcome.workspace, outcome.event_id) in remembered
        is_fallback = (
            outcome.route != LIVE and outcome.nid in remembered and taken >= self._ack_timeout
        )
        if (
            began < self._complete_from
            or (outcome.nid, outcome.device_id) in remembered
            or (is_flush and outcome.kind == "message")
            or is_fallback
        ):
            slot.waited += 1
        else:
            slot.bins[round(math.log2(max(taken / MILLISECOND, 1)) * _BINS_PER_DOUBLING)] += 1

    def _remember(self, key: Hashable, at: int) -> None:
        self._remembered[key] = at
        if len(self._remembered) > MAX_REMEMBERED:
            self._complete_from = max(
                self._complete_from, self._remembered.popitem(last=False)[1] + 1
            )


def _latency(bins: Counter[int]) -> Latency:
    total = bins.total()

    def quantile(share: float) -> float | None:
        left = share * total
        for number in sorted(bins):
            if (left := left - bins[number]) <= 0:
                return round(math.pow(2, number / _BINS_PER_DOUBLING), 1)
        return None

    return Latency(total, quantile(0.5), quantile(0.95), quantile(0.99))
