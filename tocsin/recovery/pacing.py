"""Running long computations without blocking the event loop, which also sends heartbeats."""

import asyncio
from collections.abc import Iterable
from time import thread_time

# How long a computation runs before it yields to the event loop. A request to Kafka takes a dozen
# turns of the loop, so it waits a dozen times this long.
_TURN_SECONDS = 0.01
_BURST_SECONDS = 0.002


class Pacer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._due = self._loop.time() + _TURN_SECONDS

    async def pause(self) -> None:
        """Yield to the event loop, if the computation has had its turn."""
        if self._loop.time() > self._due:
            await asyncio.sleep(0)
            self._due = self._loop.time() + _TURN_SECONDS

    async def run(self, steps: Iterable[object]) -> None:
        for _ in steps:
            await self.pause()


class Throttle:
    """Makes background work sleep after each short burst, so that it does not delay other tasks."""

    def __init__(self) -> None:
        self._began = thread_time()

    async def pause(self) -> None:
        if thread_time() > self._began + _BURST_SECONDS:
            await asyncio.sleep(_BURST_SECONDS)
            self._began = thread_time()
