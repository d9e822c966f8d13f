"""Helpers for waiting, retrying, sharing the event loop, and describing faults."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from aiokafka.errors import KafkaError, ProducerFenced

from tocsin.runtime import open_files
from tocsin.schemas.errors import TocsinError, frames_of
from tocsin.schemas.time import monotonic

logger = logging.getLogger(__name__)

KAFKA_FAULTS = (KafkaError, OSError)
# The time limit for a request to Kafka. It is longer than a cluster takes to replace a silent
# broker.
ASK_SECONDS = 30
# One turn: how long a piece of work may block the event loop, which also sends the group's
# heartbeats.
TURN_SECONDS = 0.004
# The Kafka client needs about this many iterations of the event loop to get from an answer to its
# next request.
_FREE_TURNS = 6
_STANDSTILL_SHARE, _LONGEST_STANDSTILL_SECONDS = 0.5, 0.05
_RETRY_SECONDS = 0.25
_EARLY_SECONDS = 0.002


async def keep_going(step: Callable[[], Awaitable[None]]) -> NoReturn:
    """Repeat a step for ever, retrying after Kafka faults.

    It logs them only at debug level, because the worker's control loop reports an outage once.
    """
    while True:
        try:
            await step()
        except KAFKA_FAULTS as error:
            logger.debug("%s will be tried again after %s", step.__qualname__, type(error).__name__)
            await asyncio.sleep(_RETRY_SECONDS)


@asynccontextmanager
async def beside(*helpers: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run the helpers for as long as the block runs. The first error of any ends them all."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(helper) for helper in helpers]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        raise (first := errors.exceptions[0]) from first.__cause__


async def wait_for(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
        event.clear()
    finally:
        if timer is not None:
            timer.cancel()


async def until_beat(seconds: float) -> None:
    """Sleep until the clock's next multiple of `seconds`, so that idle loops wake together."""
    # Timers have a resolution of a millisecond, and may fire slightly early.
    await asyncio.sleep(seconds - (monotonic() + _EARLY_SECONDS) % seconds + _EARLY_SECONDS)


class Turns:
    """Schedules long work in pieces, one at a time, and lets other tasks run between them.

    Bulk work also pauses during a transaction that somebody is waiting for, for up to half of the
    time. A push needs about fifteen answers from Kafka, and each could otherwise wait for a piece.
    """

    def __init__(self) -> None:
        self._queue, self._bulk_queue = asyncio.Lock(), asyncio.Lock()
        self._awaited: set[object] = set()
        self._has_ended = asyncio.Event()
        # How much longer bulk work may be paused, and when that was computed.
        self._allowance, self._counted_at = 0.0, 0.0

    def begin_awaited(self, work: object) -> None:
        self._awaited.add(work)

    def end_awaited(self, work: object) -> None:
        self._awaited.discard(work)
        self._has_ended.set()

    async def take(self, *, is_bulk: bool = False) -> None:
        """Wait for a turn. Call this before each piece of work."""
        if is_bulk:
            async with self._bulk_queue:
                await self._stand_still()
                await self.take()
            return
        async with self._queue:
            for _ in range(_FREE_TURNS):
                await asyncio.sleep(0)

    async def _stand_still(self) -> None:
        now = monotonic()
        earned = (now - self._counted_at) * _STANDSTILL_SHARE
        until = now + min(self._allowance + earned, _LONGEST_STANDSTILL_SECONDS)
        self._counted_at = now
        while self._awaited and (left := until - monotonic()) > _EARLY_SECONDS:
            await wait_for(self._has_ended, left)
        self._allowance = until - monotonic()


def run_for_a_turn(steps: Iterator[object]) -> bool:
    """Advance a generator for one turn. Return whether it may have more to do."""
    pause_at = monotonic() + TURN_SECONDS
    return any(monotonic() > pause_at for _ in steps)


def is_cancelling() -> bool:
    """Whether this task is being cancelled. A closed client can raise `CancelledError` too."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def describe(error: BaseException) -> str:
    """Describe a fault safely for a log. The first line gives the cause."""
    if isinstance(error, TocsinError):
        return str(error)
    if isinstance(error, KAFKA_FAULTS) and (cause := open_files.explain(error)):
        return cause
    if isinstance(error, ProducerFenced):
        return "its transaction was aborted, by another worker or for its age"
    if isinstance(error, TimeoutError):
        return "Kafka gave no answer in time"
    if isinstance(error, KAFKA_FAULTS):
        return f"Kafka failed with {type(error.__cause__ or error).__name__}"
    return frames_of(error)
