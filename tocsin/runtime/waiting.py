"""Waiting, trying again, and naming the fault."""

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
# Longer than a cluster takes to replace a silent broker.
ASK_SECONDS = 30
# How long a piece of work may hold the event loop, on which the group's heartbeats run too.
TURN_SECONDS = 0.004
# It takes the Kafka client about this many turns to get from an answer to its next request.
_FREE_TURNS = 6
_STANDSTILL_SHARE, _LONGEST_STANDSTILL_SECONDS = 0.5, 0.05
_RETRY_SECONDS = 0.25
_EARLY_SECONDS = 0.002


async def keep_going(step: Callable[[], Awaitable[None]]) -> NoReturn:
    """Repeat a step for ever, through Kafka's faults. The control loop reports an outage, once."""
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
    """Sleep until the clock's next multiple of this time, so that an idle process wakes seldom."""
    # Timers have whole milliseconds, and may ring a little before their time.
    await asyncio.sleep(seconds - (monotonic() + _EARLY_SECONDS) % seconds + _EARLY_SECONDS)


class Turns:
    """Long work goes in pieces, one at a time, and lets all else in the event loop run between.

    A push needs about fifteen answers from Kafka, and each may have to wait for a piece. So bulk
    work also stands still during a transaction that somebody waits for, for up to half of the time.
    """

    def __init__(self) -> None:
        self._queue, self._bulk_queue = asyncio.Lock(), asyncio.Lock()
        self._awaited: set[object] = set()
        self._has_ended = asyncio.Event()
        # For how long bulk work may still stand still, and when that was worked out.
        self._allowance, self._counted_at = 0.0, 0.0

    def begin_awaited(self, work: object) -> None:
        self._awaited.add(work)

    def end_awaited(self, work: object) -> None:
        self._awaited.discard(work)
        self._has_ended.set()

    async def take(self, *, is_bulk: bool = False) -> None:
        """Call this before a piece of work."""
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
    """Run work that pauses often. Returns whether there may be more of it."""
    pause_at = monotonic() + TURN_SECONDS
    return any(monotonic() > pause_at for _ in steps)


def is_cancelling() -> bool:
    """Whether a `CancelledError` is meant for this task, and is not a closed client's."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def describe(error: BaseException) -> str:
    """A fault's cause in its first line. Fit for a log."""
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
