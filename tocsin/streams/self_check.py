"""Checks of a worker against its peers and the brokers, for mistakes that look healthy."""

import logging
from collections.abc import Collection

from msgspec.structs import replace

from tocsin.connectors.kafka.control import Control
from tocsin.connectors.providers import Providers
from tocsin.connectors.telemetry.timeliness import timeliness
from tocsin.runtime import open_files
from tocsin.schemas.control import REPORT_LIFETIME, StageName, WorkerReport
from tocsin.schemas.errors import Trouble
from tocsin.schemas.time import SECOND, clock_correction, format_duration
from tocsin.settings import Settings
from tocsin.streams import peers

logger = logging.getLogger(__name__)


class SelfCheck:
    def __init__(
        self, worker: str, settings: Settings, stages: Collection[StageName], providers: Providers
    ) -> None:
        self.troubles: tuple[Trouble, ...] = ()
        # Whether this worker should hand its recipient partitions to the others.
        self.is_leaving = False
        self._worker = worker
        self._settings = settings
        self._compared = peers.compared_settings(settings)
        self._stages = stages
        self._providers = providers
        self._has_started = False
        # The providers that this worker lacked at its start. If there are any, it runs no stage,
        # even after the other workers have gone.
        self._lacked: list[str] = []

    def stages(self, control: Control) -> Collection[StageName]:
        """Return the stages that this worker may run. There are none if it lacks a provider."""
        if not self._has_started and not self._settings.worker.allow_missing_providers:
            self._lacked = self._missing(control)
        self._has_started = True
        return () if self._lacked else self._stages

    def completed(self, report: WorkerReport, control: Control) -> WorkerReport:
        """Add the compared settings, the providers and any troubles found here to the report."""
        report = replace(report, settings=self._compared, senders=self._senders())
        queued = sum(each.sending for each in report.partitions)
        found = [
            *report.troubles,
            *peers.differences([report, *self._peers(control)]),
            *self._clock(),
            *filter(None, [open_files.shortage()]),
            *timeliness.troubles(self._worker, queued, self._settings.push.max_age),
        ]
        is_allowed = self._settings.worker.allow_missing_providers
        if missing := self._lacked or self._missing(control):
            found.insert(0, peers.lack(self._worker, missing, is_allowed=is_allowed))
        for trouble in found:
            if trouble not in self.troubles:
                level = logging.ERROR if trouble.is_fault else logging.WARNING
                logger.log(level, "%s: %s", trouble.message, trouble.remedy)
        self.troubles, self.is_leaving = tuple(found), bool(missing) and not is_allowed
        return replace(report, troubles=self.troubles)

    def _peers(self, control: Control) -> list[WorkerReport]:
        oldest = control.refreshed_at - REPORT_LIFETIME
        return [r for r in control.reports.values() if r.time > oldest and r.worker != self._worker]

    def _senders(self) -> tuple[str, ...]:
        if self._lacked or "recipient" not in self._stages:
            return ()
        return peers.senders(self._settings, (each.provider for each in self._providers.states()))

    def _missing(self, control: Control) -> list[str]:
        if "recipient" not in self._stages:
            return []
        return peers.missing_senders(self._senders(), self._peers(control))

    def _clock(self) -> list[Trouble]:
        if not (correction := clock_correction()):
            return []
        # Round the amount, so that the message stays the same from one measurement to the next.
        seconds = round(abs(correction) / SECOND)
        amount = format_duration((round(seconds / 60) * 60 if seconds > 120 else seconds) * SECOND)
        side = "behind" if correction > 0 else "ahead of"
        message = f"the clock of worker {self._worker} is {amount} {side} the brokers'"
        remedy = "run NTP there; the worker goes by the brokers' time, but providers may refuse it"
        return [Trouble("clock", message, remedy, False)]
