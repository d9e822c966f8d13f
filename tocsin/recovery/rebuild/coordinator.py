"""Leading a generation from its first row to its cut-over, whichever processes build it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.control import open_control, write_rebuild_report
from tocsin.connectors.kafka.generation_writer import GenerationWriter, TakenOver
from tocsin.connectors.kafka.topics import Topics
from tocsin.recovery.activity import owned_partitions, unserved_partitions
from tocsin.recovery.event_log import EVENTS, EventLog
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild import cutover
from tocsin.recovery.rebuild.group import TaskReport, read_reports
from tocsin.recovery.rebuild.leftovers import Leftovers
from tocsin.recovery.rebuild.outage import await_reports
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.schemas.control import REPORT_INTERVAL, Generation, Growth, RebuildReport, WorkerReport
from tocsin.schemas.time import NEVER, SECOND, format_instant, wall_clock
from tocsin.settings.kafka import KafkaSettings

# A task that lags by no more than this can finish between the cut-over's announcement and its
# instant.
_NEARLY_CAUGHT_UP = 5 * SECOND
# How long notifications may pause for unfinished tasks before the cut-over is postponed.
COMPLETE_SECONDS = 5.0
# If the cut-over is postponed at least this long before its instant, no worker pauses.
_LAST_CALL = 2 * SECOND
_POLL_SECONDS = 0.05
_SLOW_POLL_SECONDS = 0.25
_BACKLOG_POLL_SECONDS = 2.0


class WorkersStopped(Exception):
    """The old workers stopped during the rebuild, so it must start over.

    The new generation treats the pushes that they have missed since as sent.
    """


class Heartbeat:
    warm_up: int | None = None


@asynccontextmanager
async def keep_reporting(kafka: KafkaSettings) -> AsyncIterator[Heartbeat]:
    """Keep telling the workers that a rebuild is alive. Enter this before opening the writer."""
    heartbeat = Heartbeat()
    # Keep the warm-up request of a rebuild that died. Otherwise the workers would drop the
    # generation that this one is about to resume.
    async with open_control(kafka) as control:
        if control.is_set_up and control.rebuild.warm_up == control.generations.building:
            heartbeat.warm_up = control.rebuild.warm_up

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
        """`leftovers` is None if the old generation's state is gone."""
        self._kafka, self._log, self._writer = kafka, log, writer
        self._generation, self._topics = generation, Topics(kafka.prefix, generation.number)
        self._admin, self._leftovers, self._progress = admin, leftovers, progress
        self._began = wall_clock()
        # The partitions that no worker served. The new generation sends what they have missed.
        self._stopped = generation.outage.partitions if generation.outage else set()
        # Whether any worker has loaded the new generation. That shows that it was alive, while a
        # recent report could be a dead worker's last.
        self._has_workers = False

    async def cut_over(self, heartbeat: Heartbeat, patience: int, *, is_served: bool) -> int:
        """Make the new generation active, and return the instant of the cut-over.

        That is the instant already recorded, or else the earliest at which everything is ready.
        `is_served` says that the new generation relies on workers to serve the old one until then.
        """
        writer, leftovers = self._writer, self._leftovers
        if (instant := writer.generations.ends_at) is None:
            instant, is_idle = await self._complete_soon(heartbeat, patience, is_served=is_served)
        else:
            self._progress.note(f"the cut-over is at {format_instant(instant)}")
            await self._pass(instant)
            await self._await_complete(instant, _SLOW_POLL_SECONDS)
            is_idle = await self._await_idle(instant, patience)
        if not is_idle and is_served and not self._is_served():
            await writer.update(ends_at=None)
            raise WorkersStopped
        if not is_idle and self._generation.outage is None:
            self._progress.note("the old workers have not finished in time: going on without them")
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

    async def _complete_soon(
        self, heartbeat: Heartbeat, patience: int, *, is_served: bool
    ) -> tuple[int, bool]:
        """Announce a cut-over and wait for the tasks to reach it, postponing it as often as needed.

        Returns the instant, and whether the old workers have finished. All slow work is done before
        the announcement.
        """
        while True:
            await self._await_caught_up()
            heartbeat.warm_up = self._topics.generation
            await self._await_warm()
            if is_served:
                await self._require_served(patience)
            await self._catch_up_on_leftovers()
            await self._await_caught_up()
            instant = await cutover.announce(self._writer)
            self._progress.note(f"the cut-over is at {format_instant(instant)}")
            if not await self._stays_warm(instant - _LAST_CALL):
                await self._writer.update(ends_at=None)
                self._progress.note("a worker is not ready after all: the cut-over is put off")
                continue
            await self._pass(instant)
            idling = asyncio.create_task(self._await_idle(instant, patience))
            try:
                async with asyncio.timeout(COMPLETE_SECONDS):
                    await self._await_complete(instant, _POLL_SECONDS)
            except TimeoutError:
                await self._writer.update(ends_at=None)
                self._progress.note("a partition was not built in time: the cut-over is put off")
                continue
            else:
                is_idle = await idling
            finally:
                idling.cancel()
            if is_idle or not is_served or not await self._would_lose_pushes(instant):
                return instant, is_idle
            await self._writer.update(ends_at=None)
            self._progress.note("the old workers lag: the cut-over is put off until they catch up")
            while self._is_served() and await self._has_backlog(instant):
                await asyncio.sleep(_BACKLOG_POLL_SECONDS)
                await self._require_lead()
            # Wait longer next time. Otherwise workers that always lag by more than `patience` would
            # prevent the cut-over for ever.
            patience = max(2 * patience, SECOND)

    async def _would_lose_pushes(self, instant: int) -> bool:
        """Whether the old workers have undecided work that a cut-over now would lose.

        Deliveries that wait for a provider are carried over. The new generation treats all else as
        done.
        """
        has_backlog = await self._has_backlog(instant)
        owned = owned_partitions(self._writer.control.workers()).items()
        is_busy = any(not (it.idle or it.sending or name in self._stopped) for name, it in owned)
        return self._is_served() and (has_backlog or is_busy)

    async def _has_backlog(self, instant: int) -> bool:
        leftovers = self._leftovers
        return leftovers is not None and await leftovers.has_backlog(instant, self._stopped)

    async def _await_idle(self, instant: int, patience: int) -> bool:
        if self._leftovers is None:
            return True
        control, outage = self._writer.control, self._generation.outage
        return await cutover.await_idle(
            control, instant, patience, outage, expected=self._has_workers
        )

    async def _require_served(self, patience: int) -> None:
        """Raise `WorkersStopped` unless workers serve the old generation within `patience`.

        Waiting for a worker to restart is quicker than starting the rebuild over.
        """
        if not await await_reports(self._writer.control, self._is_served, patience):
            raise WorkersStopped
        await self._await_warm()

    def _is_served(self) -> bool:
        control = self._writer.control
        return unserved_partitions(control.generations, control.workers()) <= self._stopped

    async def _stays_warm(self, until: int) -> bool:
        """Whether every worker keeps the new generation loaded until then.

        A worker may have restarted since its last report, and new workers may join.
        """
        while True:
            await self._follow_leftovers()
            await self._require_lead()
            if self._cold_workers():
                return False
            if (left := until - wall_clock()) <= 0:
                return True
            await asyncio.sleep(min(left / SECOND, 1))

    async def _catch_up_on_leftovers(self) -> None:
        """Read the changelogs in rounds, until one takes under a second or is not twice as fast."""
        last = NEVER
        while self._leftovers is not None:
            began = wall_clock()
            await self._follow_leftovers()
            if not SECOND < (took := wall_clock() - began) < last / 2:
                await self._leftovers.tidy()
                return
            last = took

    async def _follow_leftovers(self) -> None:
        if self._leftovers is not None:
            await self._leftovers.follow(has_workers=self._has_workers)

    async def _pass(self, instant: int) -> None:
        await cutover.await_log_time(
            self._kafka, self._log.partitions, instant, self._growth(instant)
        )

    def _growth(self, instant: int) -> Growth | None:
        """The growth of the log that this cut-over completes, if partitions were added."""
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
            alive, cold = len(self._writer.control.workers()), self._cold_workers()
            self._has_workers |= len(cold) < alive
            if not cold:
                return
            faults = {f"worker {w.worker}: {w.warm_up.fault}" for w in cold if w.warm_up.fault}
            for fault in sorted(faults - told):
                self._progress.note(fault)
            told |= faults
            last = min(cold, key=lambda each: each.warm_up.loaded)
            what = f"workers that have loaded it, with {last.worker} at {last.warm_up.loaded:.0%}"
            self._progress.advance(what, alive - len(cold), alive)
            await asyncio.sleep(_SLOW_POLL_SECONDS)

    def _cold_workers(self) -> list[WorkerReport]:
        workers = self._writer.control.workers()
        return [w for w in workers if w.warming != self._topics.generation or not w.is_warm]

    async def _require_lead(self) -> None:
        await self._writer.control.refresh()
        if self._writer.control.generations != self._writer.generations:
            raise TakenOver
