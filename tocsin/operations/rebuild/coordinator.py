"""Leading a generation from its first row to its cut-over, whichever processes build it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.clients import connected, new_producer
from tocsin.connectors.kafka.control import write_rebuild_report
from tocsin.connectors.kafka.generation_writer import GenerationWriter, TakenOver
from tocsin.connectors.kafka.topics import Topics
from tocsin.operations.event_log import EVENTS, EventLog
from tocsin.operations.progress import Progress
from tocsin.operations.rebuild import cutover
from tocsin.operations.rebuild.group import TaskReport, read_reports
from tocsin.operations.rebuild.leftovers import Leftovers
from tocsin.schemas.control import REPORT_INTERVAL, Generation, Growth, RebuildReport
from tocsin.schemas.events import LATEST_READING
from tocsin.schemas.time import NEVER, SECOND, format_instant, wall_clock
from tocsin.settings.kafka import KafkaSettings

# Tasks that are no further behind can finish within the cut-over's notice.
_NEARLY_CAUGHT_UP = 5 * SECOND
# How long notifications pause for tasks that are not complete, before the cut-over is put off.
COMPLETE_SECONDS = 5.0
_POLL_SECONDS = 0.05
_SLOW_POLL_SECONDS = 0.25


class Heartbeat:
    warm_up: int | None = None


@asynccontextmanager
async def keep_reporting(kafka: KafkaSettings) -> AsyncIterator[Heartbeat]:
    """Tell the workers that a rebuild is alive, from before it takes the writer."""
    heartbeat = Heartbeat()

    async def report() -> None:
        with suppress(KafkaError):
            own = RebuildReport(wall_clock(), heartbeat.warm_up)
            await write_rebuild_report(producer, Topics(kafka.prefix), own)

    async def go_on() -> None:
        while True:
            await asyncio.sleep(REPORT_INTERVAL / SECOND)
            await report()

    async with connected(new_producer(kafka, enable_idempotence=False), kafka) as producer:
        await report()
        reporting = asyncio.create_task(go_on())
        try:
            yield heartbeat
        finally:
            reporting.cancel()


class Coordinator:
    def __init__(
        self,
        kafka: KafkaSettings,
        generation: Generation,
        log: EventLog,
        writer: GenerationWriter,
        admin: AIOKafkaAdminClient,
        leftovers: Leftovers | None,
        progress: Progress,
    ) -> None:
        """Without `leftovers`, the old generation's state is gone."""
        self._kafka, self._log, self._writer = kafka, log, writer
        self._generation, self._topics = generation, Topics(kafka.prefix, generation.number)
        self._admin, self._leftovers, self._progress = admin, leftovers, progress
        self._began = wall_clock()
        # Whether any has loaded the generation, which a dead one's last report cannot say.
        self._has_workers = False

    async def cut_over(self, heartbeat: Heartbeat, patience: int) -> int:
        """At the instant that is recorded already, or else as soon as all is ready. Returns it."""
        writer, leftovers = self._writer, self._leftovers
        if (instant := writer.generations.ends_at) is None:
            instant = await self._complete_soon(heartbeat)
        else:
            await self._pass(instant)
            await self._await_complete(instant, _SLOW_POLL_SECONDS)
        if leftovers is not None:
            is_idle = await cutover.await_idle(
                writer.control, instant, patience, expected=self._has_workers
            )
            if not is_idle:
                self._progress.note(
                    "the old workers have not finished in time: going on without them"
                )
            await self._follow_leftovers()
        async with writer.transaction(
            active=self._generation.number,
            event_partitions=self._log.partitions,
            growth=self._growth(instant) or self._log.growth,
            ends_at=None,
            building=None,
            restore=None,
        ):
            if leftovers is not None:
                await leftovers.carry(writer.producer, instant, is_idle=is_idle)
        return instant

    async def _complete_soon(self, heartbeat: Heartbeat) -> int:
        """All that takes long comes before the announcement."""
        while True:
            await self._await_caught_up()
            heartbeat.warm_up = self._topics.generation
            await self._await_warm()
            await self._follow_leftovers()
            await self._await_caught_up()
            instant = await cutover.announce(self._writer)
            await self._follow_leftovers()
            await self._pass(instant)
            try:
                async with asyncio.timeout(COMPLETE_SECONDS):
                    await self._await_complete(instant, _POLL_SECONDS)
                return instant
            except TimeoutError:
                await self._writer.update(ends_at=None)
                self._progress.note("a partition was not built in time: the cut-over is put off")

    async def _follow_leftovers(self) -> None:
        if self._leftovers is not None:
            await self._leftovers.follow(has_workers=self._has_workers)

    async def _pass(self, instant: int) -> None:
        self._progress.note(f"the cut-over is at {format_instant(instant)}")
        await cutover.await_log_time(
            self._kafka, self._log.partitions, instant, self._growth(instant)
        )

    def _growth(self, instant: int) -> Growth | None:
        """The one that this cut-over completes."""
        growth = self._log.growth
        return Growth(growth.smallest, instant) if growth and growth.until == NEVER else None

    async def _await_caught_up(self) -> None:
        await self._await_tasks(
            lambda task: task.caught_up_at > max(self._began, wall_clock() - _NEARLY_CAUGHT_UP),
            _SLOW_POLL_SECONDS,
        )

    async def _await_complete(self, instant: int, pause: float) -> None:
        await self._await_tasks(
            lambda task: task.complete_for == instant and task.caught_up_at > self._began, pause
        )

    async def _await_tasks(self, is_ready: Callable[[TaskReport], bool], pause: float) -> None:
        partitions = range(self._log.partitions)
        while True:
            await self._require_lead()
            reports = await read_reports(self._admin, self._topics)
            if all(n in reports and is_ready(reports[n][1]) for n in partitions):
                return
            if pause >= _SLOW_POLL_SECONDS:
                done = total = 0
                for number in partitions:
                    first = (await self._log.starts(number))[EVENTS]
                    done += max(0, reports[number][0] - first) if number in reports else 0
                    total += (await self._log.ends(number))[EVENTS] - first
                self._progress.advance("applying the log", done, total)
            await asyncio.sleep(pause)

    async def _await_warm(self) -> None:
        told: set[str] = set()
        while True:
            await self._require_lead()
            able = [w for w in self._writer.control.workers() if w.reading >= LATEST_READING]
            cold = [w for w in able if w.warming != self._topics.generation or not w.is_warm]
            self._has_workers |= len(cold) < len(able)
            if not cold:
                return
            faults = {f"worker {w.worker}: {w.warm_up.fault}" for w in cold if w.warm_up.fault}
            for fault in sorted(faults - told):
                self._progress.note(fault)
            told |= faults
            last = min(cold, key=lambda each: each.warm_up.loaded)
            what = f"workers that have loaded it, with {last.worker} at {last.warm_up.loaded:.0%}"
            self._progress.advance(what, len(able) - len(cold), len(able))
            await asyncio.sleep(_SLOW_POLL_SECONDS)

    async def _require_lead(self) -> None:
        await self._writer.control.refresh()
        if self._writer.control.generations != self._writer.generations:
            raise TakenOver
