"""Completing erasures by trimming the log. Only the owner of router partition 0 does it.

The work is as heavy as a rebuild, so it runs in a low-priority child process, which executes
`recovery/erasing.py`. If a former owner's child is still running, the new child fences it when it
opens the base's writer.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tocsin.connectors.kafka.erasure import CAUSE, Inspection, inspect, lateness, oldest_pending
from tocsin.runtime.partition import Partition
from tocsin.runtime.waiting import ASK_SECONDS
from tocsin.schemas.control import REBUILD_SILENCE, REPORT_LIFETIME
from tocsin.schemas.errors import Trouble
from tocsin.schemas.time import HOUR, MINUTE, SECOND, clock_correction, wall_clock
from tocsin.settings import Settings
from tocsin.settings.text import TextSettings
from tocsin.streams.context import Context

logger = logging.getLogger(__name__)

# With -P, no module is taken from the current folder.
_COMMAND = (sys.executable, "-P", "-m", "tocsin.recovery.erasing")
_NICENESS = 10
_LOOK_SECONDS = 1.0
_INSPECTION_INTERVAL = 5 * MINUTE
# The wait after a failure, and also between two trims. The base's segments roll hourly, and each
# base must start a new segment.
_RETRY_AFTER = HOUR + MINUTE


class Eraser:
    def __init__(self, context: Context, routers: Mapping[int, Partition]) -> None:
        self._context, self._routers = context, routers
        self._deadline = context.settings.erasure.deadline
        self._inspection: Inspection | None = None
        self._inspect_at = self._retry_at = 0
        self._failure: Trouble | None = None

    def troubles(self) -> list[Trouble]:
        if (oldest := self._oldest()) is None:
            return []
        late, inspection = lateness(oldest, self._deadline, wall_clock()), self._inspection
        lasting = [*inspection.refusals, *inspection.overstays] if inspection else []
        return [*filter(None, [late, self._failure, self._abandoned_rebuild()]), *lasting]

    async def look(self) -> None:
        """Trim the log if a pending erasure is due. Call this in a loop."""
        await asyncio.sleep(_LOOK_SECONDS)
        if (oldest := self._oldest()) is None:
            self._failure = None
            return
        inspection = await self._inspected()
        due, now = inspection.timetable.due(oldest), wall_clock()
        if now < max(due, self._retry_at) or inspection.refusals or not self._may_work():
            return
        # Wait an hour after the last trim. Once the erasure is overdue, wait only for a running
        # trim, so that hourly trims cannot postpone it for ever.
        rest = _RETRY_AFTER if now < due + self._deadline // 20 else REBUILD_SILENCE
        if now > self._context.control.trimmed_at + rest:
            await self._carry_out()

    def _leads(self) -> bool:
        context = self._context
        return 0 in self._routers and not context.warming and not context.draining

    def _may_work(self) -> bool:
        generations = self._context.control.generations
        is_active = generations.active == self._context.topics.generation
        return self._leads() and is_active and generations.building is None

    def _oldest(self) -> int | None:
        control, generation = self._context.control, self._context.topics.generation
        if not self._leads():
            return None
        since = control.refreshed_at - REPORT_LIFETIME
        alive = (r for r in control.reports.values() if r.time > since)
        own = (report for report in alive if report.generation == generation)
        return oldest_pending(own, control.carried_out_before(self._context.generation))

    def _abandoned_rebuild(self) -> Trouble | None:
        control = self._context.control
        is_silent = control.rebuild.time < control.refreshed_at - MINUTE
        if control.generations.building is None or not is_silent:
            return None
        message = "no erasure can be completed while a rebuild is left unfinished"
        remedy = "run tocsin rebuild again, or run tocsin rebuild --abort"
        return Trouble(CAUSE, message, remedy, False)

    async def _inspected(self) -> Inspection:
        context = self._context
        if self._inspection is None or wall_clock() > self._inspect_at:
            async with asyncio.timeout(ASK_SECONDS):
                self._inspection = await inspect(context.admin, context.settings, context.topics)
            self._inspect_at = wall_clock() + min(_INSPECTION_INTERVAL, self._deadline // 4)
        return self._inspection

    async def _carry_out(self) -> None:
        logger.info("trimming the log to complete an erasure")
        try:
            async with self._context.state_dir.scratch() as folder:
                cause = await self._run_child(folder)
        except OSError as error:
            cause = f"its process could not be run: {error.strerror}"
        self._failure = None
        if cause is not None:
            remedy = "mend that, and the worker tries again within about an hour"
            self._failure = Trouble(CAUSE, f"completing an erasure failed: {cause}", remedy, False)
        self._retry_at = wall_clock() + min(_RETRY_AFTER, max(SECOND, self._deadline // 30))
        await self._context.control.refresh()

    async def _run_child(self, folder: Path) -> str | None:
        """Run the child process, and return why it failed, if it did.

        It is killed if a rebuild starts, or if this worker loses partition 0.
        """
        async with _child(_for_the_child(self._context.settings, folder)) as child:
            while child.poll() is None:
                if not self._may_work():
                    return None
                await asyncio.sleep(_LOOK_SECONDS / 4)
            assert child.stdout is not None
            said = child.stdout.read().decode(errors="replace").strip()
        if not child.returncode:
            return None
        return said or f"its process ended with status {child.returncode}"


def _for_the_child(settings: Settings, folder: Path) -> bytes:
    """Pickle the child's settings, without the loaded catalogues, which cannot be pickled."""
    text = TextSettings.model_validate(settings.text.model_dump())
    worker = settings.worker.model_copy(update={"state_dir": folder})
    own = settings.model_copy(update={"text": text, "worker": worker})
    return pickle.dumps((own, clock_correction()))


@asynccontextmanager
async def _child(given: bytes) -> AsyncIterator[subprocess.Popen[bytes]]:
    """Start the child with `Popen`. The event loop's way would fork, stalling a large process."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    pipe = subprocess.PIPE
    child = subprocess.Popen(_COMMAND, 0, stdin=pipe, stdout=pipe, env=environment)  # noqa: ASYNC220
    assert child.stdin is not None and child.stdout is not None
    with child.stdin, child.stdout:
        try:
            with suppress(OSError):  # it has ended already, and its status says so
                own = os.getpriority(os.PRIO_PROCESS, 0)
                os.setpriority(os.PRIO_PROCESS, child.pid, own + _NICENESS)
                await asyncio.to_thread(child.stdin.write, given)
            yield child
        finally:
            child.kill()
            await asyncio.to_thread(child.wait)
