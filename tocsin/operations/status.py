"""The stages at a glance, from the workers' reports and the event log."""

import asyncio
from contextlib import AsyncExitStack, suppress

from aiokafka.errors import KafkaError
from msgspec import Struct

from tocsin.connectors.kafka.control import Control, Damaged, open_control
from tocsin.connectors.kafka.damage import check_generation, growth_trouble
from tocsin.connectors.postgres.connection import connect_briefly
from tocsin.connectors.postgres.log import leader_silence, log_status
from tocsin.operations.backlog import backlog_of, has_mirror
from tocsin.recovery.activity import owned_partitions
from tocsin.schemas.control import (
    BUSIEST,
    REPORT_LIFETIME,
    Generations,
    PartitionReport,
    StageName,
    StandbyReport,
    WorkerReport,
)
from tocsin.schemas.errors import TocsinError, Trouble
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.push import ProviderState
from tocsin.schemas.time import SECOND, format_instant, wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings
from tocsin.settings.postgres import PostgresSettings

_PATIENCE_SECONDS = 30
_BACKLOG_SECONDS = 5


class MirrorStatus(Struct):
    unmirrored: int | None = None
    oldest_seconds: float | None = None
    error: str | None = None
    # The time since the leading mirror's last query. It makes one every second. None if none leads.
    silent_seconds: float | None = None


class StageStatus(Struct):
    stage: StageName
    partitions: int
    running: int
    unowned: list[int]
    # None if the lag is not known.
    lag: int | None
    pending: int
    sending: int
    # The owned partitions that are not running.
    unsettled: list[PartitionReport]
    # How many partitions have a standby that has loaded, and the total lag of all standbys.
    with_standby: int
    standby_lag: int

    @property
    def lag_in_words(self) -> str:
        return "unknown" if self.lag is None else f"{self.lag:,}"


class WorkerStatus(Struct):
    worker: str
    address: str
    router: list[int]
    recipient: list[int]
    shadow: bool
    standbys: tuple[StandbyReport, ...]


class BusyWorkspace(Struct):
    workspace: str
    partition: int
    events_per_second: float


class UnknownStatus(Struct):
    type: str
    field: str | None
    nearest: str
    last_seen: str | None


class ProviderStatus(Struct):
    provider: str
    app_id: str | None
    environment: str | None
    paused_since: str | None
    detail: str | None
    last_accepted: str | None
    failing_since: str | None

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.provider, self.app_id, self.environment)))


class Status(Struct):
    prefix: str
    generation: int
    cut_over_at: str | None
    # None where no mirror has ever run, and no database is set.
    mirror: MirrorStatus | None
    stages: list[StageStatus]
    workers: list[WorkerStatus]
    providers: list[ProviderStatus]
    busiest: list[BusyWorkspace]
    unknown: list[UnknownStatus]
    troubles: list[Trouble]
    lost_workers: list[str]


async def read_status(settings: Settings) -> Status:
    """Raises if Kafka cannot be reached. An unreachable database is only reported in the status."""
    async with AsyncExitStack() as stack:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            control = await stack.enter_async_context(open_control(settings.kafka))
        return await status_of(settings, control)


async def status_of(settings: Settings, control: Control) -> Status:
    generations, workers = control.generations, control.workers()
    mirror, stages, topic_troubles = await asyncio.gather(
        mirror_in_use(settings),
        measured_stages(settings.kafka, generations, workers),
        _topic_troubles(settings.kafka, control),
    )
    return Status(
        settings.kafka.prefix,
        generations.active,
        _instant(generations.ends_at),
        mirror,
        stages,
        [_worker(report) for report in sorted(workers, key=lambda report: report.worker)],
        providers_of(workers),
        _busiest(generations, workers),
        [
            UnknownStatus(name.type, name.field or None, name.nearest, _instant(at))
            for name, at in control.unknown_names().items()
        ],
        list(dict.fromkeys([*topic_troubles, *troubles_of(workers)])),
        lost_workers(control),
    )


async def _topic_troubles(kafka: KafkaSettings, control: Control) -> list[Trouble]:
    """Check the topics directly, because their troubles may have stopped every worker."""
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            counts = await check_generation(kafka, control, control.generations.active)
    except Damaged as damage:
        return [damage.trouble]
    except (TocsinError, KafkaError, TimeoutError):
        return []
    return list(filter(None, [growth_trouble(kafka.prefix, control.generations, counts)]))


def stages_of(generations: Generations, workers: list[WorkerReport]) -> list[StageStatus]:
    owned = owned_partitions(workers)

    def stage(name: StageName, count: int) -> StageStatus:
        reports = [owned[name, number] for number in range(count) if (name, number) in owned]
        running = [report for report in reports if report.state == "running"]
        standbys = [each for worker in workers for each in worker.standbys if each.stage == name]
        return StageStatus(
            name,
            count,
            len(running),
            [number for number in range(count) if (name, number) not in owned],
            sum(report.lag for report in running) if len(running) == count else None,
            sum(report.pending for report in reports),
            sum(report.sending for report in reports),
            [report for report in reports if report.state != "running"],
            len({standby.partition for standby in standbys if standby.ready}),
            sum(standby.lag for standby in standbys),
        )

    return [
        stage("router", generations.event_partitions),
        stage("recipient", generations.partitions),
    ]


async def measured_stages(
    kafka: KafkaSettings, generations: Generations, workers: list[WorkerReport]
) -> list[StageStatus]:
    """Like `stages_of`, but it asks Kafka for the backlog of partitions that are not running.

    If Kafka does not answer in time, the lag stays unknown.
    """
    stages, owned = stages_of(generations, workers), owned_partitions(workers)
    with suppress(KafkaError, OSError, TocsinError):
        async with asyncio.timeout(_BACKLOG_SECONDS):
            for stage in (each for each in stages if each.lag is None):
                idle = {*stage.unowned, *(report.partition for report in stage.unsettled)}
                waiting = await backlog_of(kafka, generations.active, stage.stage, idle)
                if waiting is not None:
                    running = set(range(stage.partitions)) - idle
                    stage.lag = waiting + sum(owned[stage.stage, n].lag for n in running)
    return stages


def lost_workers(control: Control) -> list[str]:
    """The workers that fell silent without leaving. The others forget them after ten minutes."""
    oldest = wall_clock() - REPORT_LIFETIME
    return sorted(each.worker for each in control.reports.values() if each.time <= oldest)


def troubles_of(workers: list[WorkerReport]) -> list[Trouble]:
    """The workers' troubles without duplicates, faults first."""
    found = {trouble for worker in workers for trouble in worker.troubles}
    return sorted(found, key=lambda each: (not each.is_fault, each.message))


def providers_of(workers: list[WorkerReport]) -> list[ProviderStatus]:
    """One status for each app and environment. It is paused or failing if any worker says so."""
    grouped: dict[tuple[str, str | None, str | None], list[ProviderState]] = {}
    for state in (state for worker in workers for state in worker.providers):
        grouped.setdefault((state.provider, state.app_id, state.environment), []).append(state)
    merged = []
    for key, states in grouped.items():
        pauses = [(s.paused_since, s.detail or "") for s in states if s.paused_since is not None]
        since, detail = min(pauses, default=(None, None))
        failures = [(s.failing_since, s.detail or "") for s in states if s.failing_since]
        failing_since, answer = min(failures, default=(None, None))
        accepted = max((s.last_accepted for s in states if s.last_accepted), default=None)
        times = _instant(accepted), _instant(failing_since)
        merged.append(ProviderStatus(*key, _instant(since), detail or answer or None, *times))
    return sorted(merged, key=lambda provider: provider.name)


def _busiest(generations: Generations, workers: list[WorkerReport]) -> list[BusyWorkspace]:
    rates = [(rate, name) for worker in workers for name, rate in worker.busiest.items()]
    return [
        BusyWorkspace(name, workspace_partition(name, generations.event_partitions), rate)
        for rate, name in sorted(rates, reverse=True)[:BUSIEST]
    ]


def _worker(report: WorkerReport) -> WorkerStatus:
    router, recipient = (
        [each.partition for each in report.partitions if each.stage == stage]
        for stage in ("router", "recipient")
    )
    return WorkerStatus(
        report.worker, report.address, router, recipient, report.shadow, report.standbys
    )


async def mirror_in_use(settings: Settings) -> MirrorStatus | None:
    if settings.postgres.url:
        return await asyncio.to_thread(_mirror, settings.postgres)
    with suppress(KafkaError, OSError):
        async with asyncio.timeout(_BACKLOG_SECONDS):
            if await has_mirror(settings.kafka):
                return MirrorStatus(error="set postgres.url to see what waits there")
    return None


def _mirror(postgres: PostgresSettings) -> MirrorStatus:
    try:
        with connect_briefly(postgres) as connection:
            log, silence = log_status(connection), leader_silence(connection)
    except TocsinError as error:
        return MirrorStatus(error=str(error))
    oldest = max(log.oldest_unmirrored_age or 0, 0) / SECOND
    return MirrorStatus(log.unmirrored, oldest, None, None if silence is None else silence / SECOND)


def _instant(instant: int | None) -> str | None:
    return None if instant is None else format_instant(instant - instant % SECOND)
