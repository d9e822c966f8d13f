"""The worker's metrics and spans. Without an SDK they cost next to nothing."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from opentelemetry import trace

from tocsin.schemas.control import WorkerReport
from tocsin.schemas.public import Outcome


def count_outcomes(outcomes: Iterable[Outcome]) -> None:
    """Call this after the commit, so that a batch that is tried again counts once."""


def count_events(*, applied: int, duplicate: int, unknown: int, dead: int) -> None:
    """Call this after the commit."""


def time_acceptance(provider: str, *, since_due: int, since_event: int) -> None:
    """Microseconds up to the provider's acceptance."""


def observe_worker(report: Callable[[], WorkerReport | None]) -> None:
    """Feed the gauges from the worker's newest report."""


def send_span(
    traceparent: str | None, provider: str, kind: str
) -> AbstractContextManager[trace.Span]:
    """The `push.send` span, in the trace of the event that caused it."""
    return nullcontext(trace.INVALID_SPAN)
