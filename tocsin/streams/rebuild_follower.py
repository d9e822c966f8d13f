"""A worker's part in a rebuild: preloading the next generation, or cancelling a dead cut-over."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from tocsin.connectors.kafka.control import Control
from tocsin.connectors.kafka.generation_writer import call_off_cut_over
from tocsin.runtime.waiting import KAFKA_FAULTS, describe
from tocsin.schemas.control import REBUILD_SILENCE, WarmUp
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import MINUTE
from tocsin.settings.kafka import KafkaSettings
from tocsin.streams.reports import report_warm_up
from tocsin.streams.session import StageCrashed
from tocsin.streams.session_task import SessionTask

logger = logging.getLogger(__name__)

# How long the next generation stays loaded after the rebuild's last report. A rebuild that is soon
# run again need not wait for a new load.
_WARM_FOR = MINUTE
_HEAD_START_SECONDS = 1.0


class RebuildFollower:
    def __init__(
        self, kafka: KafkaSettings, worker: str, start_session: Callable[[int], SessionTask]
    ) -> None:
        # The generation that is being loaded.
        self.warming: int | None = None
        self._kafka, self._worker, self._start_session = kafka, worker, start_session
        self._next: SessionTask | None = None
        self._step: asyncio.Task[None] | None = None
        self._fault: str | None = None

    @property
    def is_warm(self) -> bool:
        return bool(self._next and self._next.session and self._next.session.is_warm)

    def report(self) -> WarmUp:
        if self._next and self._next.session:
            self._fault = None
            return report_warm_up(self._next.session.stages)
        return WarmUp(fault=self._fault)

    def follow(self, control: Control) -> None:
        """React to the rebuild's state. Call it after each refresh of the control topic.

        Slow work runs in a task, so that it does not delay the next refresh.
        """
        if self._step is not None:
            if not self._step.done():
                return
            finished, self._step = self._step, None
            finished.result()
        rebuild, building = control.rebuild, control.generations.building
        is_recent = rebuild.time > control.refreshed_at - _WARM_FOR
        wanted = building if is_recent and rebuild.warm_up == building else None
        if wanted is None:
            self._fault = None
        if control.is_cut_over_abandoned and self._is_first(control):
            self._step = asyncio.create_task(self._call_off())
        elif self._next is not None and (self.warming != wanted or self._next.has_ended):
            self._step = asyncio.create_task(self.end_warm_up())
        elif self._next is None and wanted is not None:
            logger.info("loading generation %d ahead of its cut-over", wanted)
            self.warming, self._next = wanted, self._start_session(wanted)

    async def hand_over(self, active: int) -> None:
        """Let the preloaded session take over, and give it a head start before the old one closes.

        In that time it works off the backlog from the cut-over's pause. Closing stores blocks the
        process, for longer the larger they are.
        """
        session = self._next and self._next.session
        if session and self.warming == active:
            with suppress(*KAFKA_FAULTS):
                async with asyncio.timeout(_HEAD_START_SECONDS):
                    await session.context.control.refresh()
                    if session.context.control.generations.active == active:
                        session.take_over()
                        await asyncio.Event().wait()

    def take_warm(self) -> SessionTask | None:
        taken, self._next, self.warming = self._next, None, None
        return taken

    async def end_warm_up(self) -> None:
        if (taken := self._next) is None:
            return
        self._next = None
        try:
            await taken.close()
        except StageCrashed:
            raise
        except (TocsinError, *KAFKA_FAULTS) as error:
            self._fault = describe(error)
            logger.warning("the next generation could not be loaded: %s", self._fault)
        finally:
            self.warming = None

    def _is_first(self, control: Control) -> bool:
        """Whether this worker's name sorts first among the live workers.

        Only that worker calls off a cut-over, because several at once would fence each other.
        """
        oldest = control.refreshed_at - REBUILD_SILENCE
        return all(self._worker <= r.worker for r in control.reports.values() if r.time > oldest)

    async def _call_off(self) -> None:
        with suppress(TocsinError, *KAFKA_FAULTS):
            if await call_off_cut_over(self._kafka):
                logger.warning("the rebuild has fallen silent, so its cut-over is called off")
