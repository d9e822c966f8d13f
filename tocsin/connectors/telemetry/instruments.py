"""The worker's metrics and spans. Without an SDK they cost next to nothing.

Every attribute comes from a fixed vocabulary, or is a partition's number or an installed
provider's name.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import attrgetter
from random import random
from time import monotonic

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Observation

from tocsin.connectors.telemetry.timeliness import timeliness
from tocsin.schemas.control import REPORT_LIFETIME, WorkerReport
from tocsin.schemas.events import NotificationAcknowledged
from tocsin.schemas.public import ALL_MAIL, Change, Outcome
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.settings.telemetry import TelemetrySettings

# The buckets go up to a day, because quiet hours can hold a push for that long.
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600, 3600, 86400)
_STATES = ("loading", "running", "stalled", "failed")
_EVENT_RESULTS = ("applied", "duplicate", "unknown", "dead")
_CAUSES = (
    "settings",
    "providers",
    "clock",
    "partitions",
    "state",
    "open_files",
    "expired",
    "queue",
    "erasure",
)
_DELIVERY_OUTCOMES = ("sent", "failed", "retrying")
_LATE = 30 * SECOND
_RECEIPT = NotificationAcknowledged.type
_NO_SPAN = nullcontext(trace.INVALID_SPAN)
_NO_CONTEXT = Context()
_tallied = attrgetter("outcome", "route", "kind", "reason", "shadow", "category")

meter = metrics.get_meter("tocsin")
_tracer = trace.get_tracer("tocsin")
_events = meter.create_counter("tocsin.events", "{event}", "Events read, by what became of them")
_ignored_fields = meter.create_counter(
    "tocsin.ignored_fields", "{event}", "Events with a field that had no effect"
)
_deliveries = meter.create_counter(
    "tocsin.deliveries", "{outcome}", "Deliveries sent, failed, retrying or deferred"
)
_skipped = meter.create_counter("tocsin.skipped", "{outcome}", "Notifications skipped, by reason")
_receipts = meter.create_counter(
    "tocsin.receipts", "{receipt}", "Pushes that devices reported as received or opened"
)
_unsubscribes = meter.create_counter(
    "tocsin.unsubscribes", "{person}", "People who stopped the mail of a category, or all mail"
)
_late = meter.create_counter(
    "tocsin.push.late", "{push}", "Pushes accepted over 30 s after their due time"
)
_since_due = meter.create_histogram(
    "tocsin.push.since_due",
    "s",
    "From a push's due time to the provider's acceptance",
    explicit_bucket_boundaries_advisory=_BUCKETS,
)
_since_event = meter.create_histogram(
    "tocsin.push.since_event",
    "s",
    "From an event's own time to the provider's acceptance",
    explicit_bucket_boundaries_advisory=_BUCKETS,
)


class _Switches:
    """Which signals are on.

    Spans are sampled here, since the SDK takes microseconds to drop one.
    """

    def __init__(self) -> None:
        self.metrics = False
        self.sample_ratio = 0.0
        self.spans_per_second = 0
        self._second = 0
        self._spans = 0

    def admits_span(self) -> bool:
        if (second := int(monotonic())) != self._second:
            self._second, self._spans = second, 0
        self._spans += 1
        return self._spans <= self.spans_per_second


_on = _Switches()


def turn_on(telemetry: TelemetrySettings, *, traces: bool, metrics: bool) -> None:
    """Say which signals have an SDK behind them."""
    _on.metrics = metrics
    _on.sample_ratio = telemetry.sample_ratio
    _on.spans_per_second = telemetry.max_spans_per_second if traces else 0


def count_outcomes(outcomes: Sequence[Outcome], declared: Container[str]) -> None:
    """Call this after the commit, so that a batch that is tried again counts once."""
    timeliness.count(outcomes)
    if not _on.metrics:
        return
    for tallied, count in Counter(map(_tallied, outcomes)).items():
        name, route, kind, reason, shadow, category = tallied
        about = {"kind": kind, "category": _label(category, declared)}
        if name == "skipped":
            _skipped.add(count, about | {"reason": reason})
        elif name not in ("collected", "opened"):
            outcome = "shadow" if shadow and name == "sent" else name
            _deliveries.add(count, about | {"provider": route or "none", "outcome": outcome})


def count_changes(changes: Iterable[Change], declared: Container[str]) -> None:
    """Call this after the commit."""
    for change in changes if _on.metrics else ():
        if change.type == _RECEIPT:
            category = _label(change.data.get("category"), declared)
            _receipts.add(1, {"state": change.data["state"], "category": category})
        elif (name := change.unsubscribed_from) is not None:
            _unsubscribes.add(1, {"category": name if name == ALL_MAIL else _label(name, declared)})


def _label(category: str | None, declared: Container[str]) -> str:
    """The category's label in metrics, which is `other` unless the settings declare it.

    Events can name any number of categories, and each label makes a new series.
    """
    return category if category is not None and category in declared else "other"


def count_events(*, applied: int, duplicate: int, unknown: int, dead: int) -> None:
    """Call this after the commit."""
    if _on.metrics:
        for result, count in zip(_EVENT_RESULTS, (applied, duplicate, unknown, dead), strict=True):
            if count:
                _events.add(count, {"result": result})


def count_ignored_fields(events: int) -> None:
    if _on.metrics and events:
        _ignored_fields.add(events)


def time_acceptance(provider: str, *, since_due: int, since_event: int) -> None:
    """Record how long a push took until the provider accepted it.

    Both times are in microseconds.
    """
    timeliness.note_wait(since_due)
    if _on.metrics:
        attributes = {"provider": provider}
        if since_due > _LATE:
            _late.add(1, attributes)
        # Both instants come from other machines' clocks, which may be ahead.
        _since_due.record(max(since_due, 0) / SECOND, attributes)
        _since_event.record(max(since_event, 0) / SECOND, attributes)


def observe_worker(report: Callable[[], WorkerReport | None]) -> None:
    """Feed the gauges from the worker's newest report."""

    def fresh() -> WorkerReport | None:
        newest = report()
        return newest if newest and newest.time > wall_clock() - REPORT_LIFETIME else None

    def read(gauge: _Gauge, _: CallbackOptions) -> Iterable[Observation]:
        # Report nothing rather than a stale value from before an outage.
        return gauge(newest) if (newest := fresh()) else ()

    for name, (gauge, description) in _GAUGES.items():
        meter.create_observable_gauge(name, [partial(read, gauge)], description=description)
    meter.create_observable_gauge(
        "tocsin.worker.connected",
        [lambda _: [Observation(int(fresh() is not None))]],
        description="1 while the worker is in touch with Kafka",
    )


def begin_counters(providers: Iterable[str]) -> None:
    """Start the counters' series at 0.

    A series that starts at 1 shows no increase, so its first count would raise no alert.
    """
    for result in _EVENT_RESULTS:
        _events.add(0, {"result": result})
    _ignored_fields.add(0)
    _unsubscribes.add(0, {"category": ALL_MAIL})
    about = {"kind": "message", "category": "other"}
    for provider in providers:
        _late.add(0, {"provider": provider})
        for outcome in _DELIVERY_OUTCOMES:
            _deliveries.add(0, about | {"provider": provider, "outcome": outcome})


def send_span(
    traceparent: str | None, provider: str, kind: str
) -> AbstractContextManager[trace.Span]:
    """The `push.send` span, in the trace of the event that caused it."""
    if not _on.spans_per_second:
        return _NO_SPAN
    sampled = int(traceparent[-1], 16) & 1 if traceparent else random() < _on.sample_ratio
    if not (sampled and _on.admits_span()):
        return _NO_SPAN
    return _tracer.start_span(
        "push.send",
        _context_of(traceparent) if traceparent else _NO_CONTEXT,
        trace.SpanKind.CLIENT,
        {"tocsin.provider": provider, "tocsin.kind": kind},
        # An exception's text may hold a token.
        record_exception=False,
        set_status_on_exception=False,
    )


def _context_of(traceparent: str) -> Context:
    _, trace_id, span_id, flags = (int(part, 16) for part in traceparent.split("-"))
    parent = trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(flags))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), _NO_CONTEXT)


_Gauge = Callable[[WorkerReport], Iterable[Observation]]


def _each_partition(field: str, report: WorkerReport) -> Iterator[Observation]:
    for each in report.partitions:
        yield Observation(getattr(each, field), {"stage": each.stage, "partition": each.partition})


def _total(field: str, report: WorkerReport) -> Iterator[Observation]:
    yield Observation(sum(getattr(each, field) for each in report.partitions))


def _each_standby(field: str, report: WorkerReport) -> Iterator[Observation]:
    for each in report.standbys:
        value = int(getattr(each, field))
        yield Observation(value, {"stage": each.stage, "partition": each.partition})


def _partition_states(report: WorkerReport) -> Iterator[Observation]:
    counts = Counter[tuple[str, str]]((each.stage, each.state) for each in report.partitions)
    for stage in ("router", "recipient"):
        for state in _STATES:
            yield Observation(counts[stage, state], {"stage": stage, "state": state})


def _paused_providers(report: WorkerReport) -> Iterator[Observation]:
    # Count by provider only. App IDs come from registrations, so they could make any number of
    # series.
    paused = Counter(each.provider for each in report.providers if each.paused_since is not None)
    for provider in {each.provider for each in report.providers}:
        yield Observation(paused[provider], {"provider": provider})


def _troubles(report: WorkerReport) -> Iterator[Observation]:
    counts = Counter(each.cause for each in report.troubles)
    return (Observation(counts[cause], {"cause": cause}) for cause in {*_CAUSES, *counts})


_GAUGES: dict[str, tuple[_Gauge, str]] = {
    "tocsin.stage.lag": (partial(_each_partition, "lag"), "Input offsets not yet applied"),
    "tocsin.stage.loaded": (partial(_each_partition, "loaded"), "State loaded, from 0 to 1"),
    "tocsin.stage.partitions": (_partition_states, "Partitions owned, by state"),
    "tocsin.standby.lag": (partial(_each_standby, "lag"), "Changelog offsets not yet copied"),
    "tocsin.standby.ready": (partial(_each_standby, "ready"), "1 once a standby has loaded"),
    "tocsin.deliveries.pending": (partial(_total, "pending"), "Deliveries that have not ended"),
    "tocsin.deliveries.sending": (partial(_total, "sending"), "Deliveries queued or in flight"),
    "tocsin.providers.paused": (_paused_providers, "Apps and environments that are paused"),
    "tocsin.worker.troubles": (_troubles, "Mistakes that the worker has noticed, by cause"),
}
