"""The data of the console's health line. A service that hangs is reported, not waited for."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from tocsin.connectors.kafka.control import Control
from tocsin.operations.doctor.database import LONGEST_WAIT
from tocsin.operations.doctor.workers import HIGH_LAG
from tocsin.operations.status import (
    MirrorStatus,
    lost_workers,
    mirror_in_use,
    providers_of,
    stages_of,
    troubles_of,
)
from tocsin.runtime.kafka.network import ignore_outcome
from tocsin.schemas.control import REPORT_LIFETIME
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.server.backend import Unavailable
from tocsin.settings import Settings

PATIENCE_SECONDS = 4

_T = TypeVar("_T")


class Status:
    def __init__(
        self, settings: Settings, control: Callable[[], Coroutine[Any, Any, Control]]
    ) -> None:
        self._has_database = settings.postgres.url is not None
        self._control = _Probe(control)
        self._mirror = _Probe(lambda: mirror_in_use(settings))

    async def read(self) -> dict[str, object]:
        control, mirror = await asyncio.gather(
            self._control.result(None), self._mirror.result(MirrorStatus(error="no answer"))
        )
        if control is None:
            raise Unavailable(f"Kafka has not answered for {PATIENCE_SECONDS} seconds")
        workers, lately = control.workers(), wall_clock() - REPORT_LIFETIME // 2
        return {
            "generation": control.generations.active,
            "workers": len(workers),
            "silent": sum(worker.time < lately for worker in workers),
            "lost": lost_workers(control),
            "shadow": any(worker.shadow for worker in workers),
            "troubles": troubles_of(workers),
            "mirror": mirror,
            "has_database": self._has_database,
            "stages": stages_of(control.generations, workers),
            "providers": providers_of(workers),
            "limits": {"lag": HIGH_LAG, "mirror_seconds": LONGEST_WAIT / SECOND},
        }


class _Probe(Generic[_T]):
    """Callers share one call at a time, so that calls to a hung service do not pile up."""

    def __init__(self, call: Callable[[], Coroutine[Any, Any, _T]]) -> None:
        self._call = call
        self._task: asyncio.Task[_T] | None = None

    async def result(self, if_late: _T | None) -> _T | None:
        task = self._task
        if task is None or task.done():
            task = self._task = asyncio.create_task(self._call())
            task.add_done_callback(ignore_outcome)
        await asyncio.wait([task], timeout=PATIENCE_SECONDS)
        return task.result() if task.done() else if_late
