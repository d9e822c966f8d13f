"""What the health line is made of. A service that hangs is reported, and not waited for."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from tocsin.operations.doctor.database import LONGEST_WAIT
from tocsin.operations.doctor.workers import HIGH_LAG
from tocsin.operations.status import MirrorStatus, mirror_status, providers_of, stages_of
from tocsin.schemas.control import REPORT_LIFETIME
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.server.backend import Backend, Unavailable

PATIENCE_SECONDS = 4

_T = TypeVar("_T")


class Status:
    def __init__(self, backend: Backend) -> None:
        postgres = backend.settings.postgres
        self._has_mirror = postgres.url is not None
        self._control = _Probe(backend.control)
        self._mirror = _Probe(lambda: asyncio.to_thread(mirror_status, postgres))

    async def read(self) -> dict[str, object]:
        control, mirror = await asyncio.gather(self._control.result(), self._read_mirror())
        if control is None:
            raise Unavailable(f"Kafka has not answered for {PATIENCE_SECONDS} seconds")
        workers, lately = control.workers(), wall_clock() - REPORT_LIFETIME // 2
        return {
            "generation": control.generations.active,
            "workers": len(workers),
            "silent": sum(worker.time < lately for worker in workers),
            "shadow": any(worker.shadow for worker in workers),
            "mirror": mirror,
            "stages": stages_of(control.generations, workers),
            "providers": providers_of(workers),
            "limits": {"lag": HIGH_LAG, "mirror_seconds": LONGEST_WAIT / SECOND},
        }

    async def _read_mirror(self) -> MirrorStatus | None:
        if not self._has_mirror:
            return None
        return await self._mirror.result() or MirrorStatus(error="PostgreSQL does not answer")


class _Probe(Generic[_T]):
    """Callers share one call at a time, so that calls to a hung service do not pile up."""

    def __init__(self, call: Callable[[], Coroutine[Any, Any, _T]]) -> None:
        self._call = call
        self._task: asyncio.Task[_T] | None = None

    async def result(self) -> _T | None:
        """None if it takes too long."""
        task = self._task
        if task is None or task.done():
            task = self._task = asyncio.create_task(self._call())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task], timeout=PATIENCE_SECONDS)
        return task.result() if task.done() else None
