"""The mirror's gauges. The lag comes from the database, so it is right even while Kafka is down."""

from collections.abc import Callable, Iterator
from threading import Thread
from time import monotonic

from opentelemetry.metrics import CallbackOptions, Observation

from tocsin.connectors.postgres.connection import connect_briefly
from tocsin.connectors.postgres.erasures import overdue_erasure
from tocsin.connectors.postgres.log import LogStatus, log_status
from tocsin.connectors.telemetry.instruments import meter
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.settings import Settings
from tocsin.settings.postgres import PostgresSettings

_STATES = ("starting", "standby", "leading", "retrying")
_FRESH_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0


class _LogReader:
    """Reads the log's status when metrics are collected.

    It runs one query at a time in a thread, so that a hanging database cannot block a scrape.
    """

    def __init__(self, postgres: PostgresSettings) -> None:
        self._postgres = postgres
        self._status: LogStatus | None = None
        self.erased_at: int | None = None
        self._asking: Thread | None = None
        self._fresh_until = 0.0

    def status(self) -> LogStatus | None:
        if monotonic() > self._fresh_until and not (self._asking and self._asking.is_alive()):
            self._status = None
            self._asking = Thread(target=self._ask, name="mirror-lag", daemon=True)
            self._asking.start()
            self._asking.join(_PATIENCE_SECONDS)
        return self._status

    def _ask(self) -> None:
        try:
            with connect_briefly(self._postgres) as connection:
                status, self.erased_at = log_status(connection), overdue_erasure(connection)
                self._status = status
        except TocsinError:
            pass  # the mirror logs the same fault, and its state shows it
        self._fresh_until = monotonic() + _FRESH_SECONDS


def observe_mirror(settings: Settings, state: Callable[[], str]) -> None:
    reader = _LogReader(settings.postgres)

    def events(_: CallbackOptions) -> Iterator[Observation]:
        if status := reader.status():
            yield Observation(status.unmirrored)

    def age(_: CallbackOptions) -> Iterator[Observation]:
        if status := reader.status():
            yield Observation(max(status.oldest_unmirrored_age or 0, 0) / SECOND)

    def erasure(_: CallbackOptions) -> Iterator[Observation]:
        if reader.status():
            waited = wall_clock() - reader.erased_at if reader.erased_at else 0
            yield Observation(max(waited, 0) / settings.erasure.deadline)

    def states(_: CallbackOptions) -> Iterator[Observation]:
        current = state()
        return (Observation(int(name == current), {"state": name}) for name in _STATES)

    gauge = meter.create_observable_gauge
    gauge("tocsin.mirror.lag", [events], description="Committed events not yet in Kafka")
    gauge("tocsin.mirror.oldest", [age], "s", "How long the oldest of those has waited")
    gauge(
        "tocsin.mirror.erasure_waited",
        [erasure],
        description="The share of erasure.deadline for which the oldest erasure has waited",
    )
    gauge("tocsin.mirror.state", [states], description="1 for the state that the mirror is in")
