"""`tocsin worker`: it serves the active generation, and follows a rebuild to the next."""

import asyncio
import gc
import logging
import secrets
import signal
import socket
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from tocsin.connectors.kafka.control import Damaged, unknown_name_writes, write_report
from tocsin.connectors.providers import Providers
from tocsin.connectors.telemetry.instruments import begin_counters, observe_worker
from tocsin.runtime import open_files
from tocsin.runtime.kafka.clients import BrokerUnreachable
from tocsin.runtime.kafka.transactions import send
from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state_dir import StateDir, locked
from tocsin.runtime.waiting import KAFKA_FAULTS, keep_going, wait_for
from tocsin.schemas.control import (
    NO_GENERATION,
    Generation,
    PartitionReport,
    StageName,
    StandbyReport,
    WorkerReport,
)
from tocsin.schemas.errors import NewerFormat, SettingsError, TocsinError, Trouble
from tocsin.schemas.lookup import Query
from tocsin.schemas.queries import PersonQuery
from tocsin.schemas.time import MINUTE, NEVER, SECOND, wall_clock
from tocsin.schemas.versions import FORMAT
from tocsin.settings import Settings
from tocsin.streams import peers
from tocsin.streams.context import Context
from tocsin.streams.lookup_answers import look_up
from tocsin.streams.rebuild_follower import RebuildFollower
from tocsin.streams.self_check import SelfCheck
from tocsin.streams.session import Session, StageCrashed, open_context
from tocsin.streams.session_task import SessionTask
from tocsin.streams.worker_api import worker_api

logger = logging.getLogger(__name__)

# Collections are rare, because rows are many and long-lived, and hardly any garbage has cycles. The
# second number limits the pause in which the collector walks a growing state.
GC_THRESHOLDS = (100_000, 4, 250)

_RETRY_SECONDS = 1.0
_ANSWER_SECONDS = 5
# The shorter interval between reports while notifications pause for a cut-over.
_CUT_OVER_INTERVAL = SECOND // 5
_ABANDONED_AFTER = 10 * MINUTE


class Worker:
    def __init__(self, settings: Settings, stages: Collection[StageName]) -> None:
        self.id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self.address = ""
        self.session: Session | None = None
        self.report: WorkerReport | None = None
        self._settings = settings
        self._providers = Providers(settings)
        self._check = SelfCheck(self.id, settings, stages, self._providers)
        if "recipient" in stages:
            settings.text.loaded  # noqa: B018 (a faulty catalogue stops the start, not a partition)
        self._stopping = False
        self._has_served = False
        self._stopped = asyncio.Event()
        self._cache = Cache(settings.worker.cache_size)
        self._state_dir: StateDir
        self._serving: SessionTask | None = None
        self._rebuilds = RebuildFollower(settings.kafka, self.id, self._start_session)
        self._fault: str | None = None

    async def run(self) -> None:
        """Work until `stop` is called. It raises only errors that a retry cannot fix."""
        observe_worker(lambda: self.report)
        settings = self._settings.worker
        with locked(settings.state_dir, self._settings.kafka.prefix) as self._state_dir:
            async with self._providers, worker_api(settings, self) as self.address:
                begin_counters(state.provider for state in self._providers.states())
                logger.info("worker %s has its health checks at %s", self.id, self.address)
                while not self._stopping:
                    try:
                        await self._serve_generation()
                    except StageCrashed:
                        if not self._stopping:
                            raise
                    except (NewerFormat, SettingsError):
                        raise
                    except (TocsinError, *KAFKA_FAULTS) as error:
                        self._note_fault(error)
                        self._note_trouble(error)
                        await wait_for(self._stopped, _RETRY_SECONDS)
                with suppress(StageCrashed):
                    await self._rebuilds.end_warm_up()

    def stop(self) -> None:
        self._stopping = True
        self._stopped.set()
        if self._serving is not None:
            self._serving.leave.set()

    def partitions(self) -> tuple[PartitionReport, ...]:
        return self.session.reports() if self.session else ()

    def standbys(self) -> tuple[StandbyReport, ...]:
        return self.session.standbys() if self.session else ()

    def troubles(self) -> tuple[Trouble, ...]:
        return self.report.troubles if self.report else self._check.troubles

    def is_ready(self) -> bool:
        return (
            self.session is not None
            and self.report is not None
            and not any(trouble.is_fault for trouble in self.troubles())
            and self._fault is None
            and not self._stopping
            and all(stage.joined and not stage.disk_faults for stage in self.session.stages)
            and all(stage.has_settled for stage in self.session.stages)
            and all(report.state == "running" for report in self.partitions())
            and all(report.ready for report in self.standbys())
        )

    async def look_up(self, query: Query | PersonQuery[Any]) -> object | None:
        return None if self.session is None else await look_up(self.session, query)

    def _check_mode(self, generation: Generation) -> None:
        """Compare `notify.shared_accounts` with the generation's mode.

        If they differ, a starting worker refuses to run. A running one follows the rebuild that
        changed the mode, and logs a warning.
        """
        has_served, self._has_served = self._has_served, True
        if fault := generation.mode_fault(self._settings.notify.shared_accounts):
            if not has_served:
                raise SettingsError(fault)
            logger.warning("change the setting before this worker's next start: %s", fault)

    def _start_session(self, generation: int | None = None) -> SessionTask:
        opening = open_context(self.id, self._settings, self._state_dir, self._cache, generation)
        return SessionTask(opening, self._new_session)

    def _new_session(self, context: Context) -> Session:
        peers.require_no_older(context.control)
        self._check_mode(context.generation)
        return Session(context, self._check.stages(context.control), self._providers)

    async def _serve_generation(self) -> None:
        serving = self._serving = self._rebuilds.take_warm() or self._start_session()
        try:
            if (session := await serving.opened()) is not None:
                await self._watch_over(serving, session)
        finally:
            await serving.close()

    async def _watch_over(self, serving: SessionTask, session: Session) -> None:
        context, self.session, self.report = session.context, session, None
        logger.info("serving generation %d", context.topics.generation)
        watching = asyncio.create_task(keep_going(lambda: self._keep_in_touch(serving, session)))
        watching.add_done_callback(lambda _: serving.leave.set())
        try:
            await serving.ended()
            if watching.done():
                watching.result()
        finally:
            watching.cancel()
            self.session = self.report = None
            with suppress(*KAFKA_FAULTS):
                async with asyncio.timeout(1):
                    await write_report(context.producer, context.topics, self.id, None)
            if self._rebuilds.warming != context.control.generations.active:
                await self._rebuilds.end_warm_up()

    async def _keep_in_touch(self, serving: SessionTask, session: Session) -> None:
        context, control = session.context, session.context.control
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await control.refresh()
                session.wake()
                if control.generations.active == context.topics.generation:
                    session.take_over()
                elif not serving.leave.is_set():
                    await self._rebuilds.hand_over(control.generations.active)
                    serving.leave.set()
                await self._publish_report(session)
        except KAFKA_FAULTS as error:
            self._note_fault(error)
            raise
        if self._fault is not None:
            logger.info("Kafka is ready")
            self._fault = None
        if not serving.leave.is_set():
            self._rebuilds.follow(control)
        interval = self._settings.worker.report_interval
        is_cutting_over = (control.generations.ends_at or NEVER) < wall_clock() + interval
        pause = min(interval, _CUT_OVER_INTERVAL) if is_cutting_over else interval
        await asyncio.sleep(pause / SECOND)

    async def _publish_report(self, session: Session) -> None:
        context, now = session.context, wall_clock()
        await session.look_at_inputs()
        report = WorkerReport(
            self.id,
            now,
            context.topics.generation,
            self.address,
            session.reports(),
            tuple(self._providers.states()),
            context.control.generations.ends_at,
            self._settings.worker.shadow,
            session.standbys(),
            session.traffic.busiest(),
            format=FORMAT,
            warming=self._rebuilds.warming,
            is_warm=self._rebuilds.is_warm,
            warm_up=self._rebuilds.report(),
            troubles=(*session.topic_watch.troubles, *session.eraser.troubles()),
        )
        self.report = self._check.completed(report, context.control)
        if session.sinks is not None:
            session.sinks.stage.is_leaving = self._check.is_leaving
        await write_report(context.producer, context.topics, self.id, self.report)
        if news := session.traffic.unknown_news(context.control.unknown_names(), now):
            await send(context.producer, unknown_name_writes(context.topics, news))
        for other in list(context.control.reports.values()):
            if other.time < now - _ABANDONED_AFTER:
                await write_report(context.producer, context.topics, other.worker, None)

    def _note_trouble(self, error: Exception) -> None:
        """Keep a report of the error for the gauges and `/readyz`.

        It is not published to the control topic, because this worker is not serving.
        """
        self.report = None
        if isinstance(error, Damaged | peers.OlderWorkers):
            self.report = WorkerReport(
                self.id, wall_clock(), NO_GENERATION, self.address, (), troubles=(error.trouble,)
            )

    def _note_fault(self, error: Exception) -> None:
        is_cut_off = self.session is not None and self.session.context.control.is_cut_off
        if isinstance(error, TimeoutError) and not (is_cut_off or open_files.shortage()):
            known = "Kafka is slow to answer, as it is while a broker fails over"
        else:
            is_ours = isinstance(error, TocsinError)
            known = str(error if is_ours else BrokerUnreachable(self._settings.kafka))
        if known != self._fault:
            self._fault = known
            logger.warning("%s; trying again", known)


async def run_worker(settings: Settings, stages: Collection[StageName]) -> None:
    """Run until SIGTERM or SIGINT, then drain."""
    gc.set_threshold(*GC_THRESHOLDS)
    worker = Worker(settings, stages)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, worker.stop)
    await worker.run()
