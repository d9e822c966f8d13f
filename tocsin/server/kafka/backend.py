"""What the server's parts ask of Kafka and of the workers, each within a bounded time."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from itertools import chain
from typing import Any, Generic, TypeVar

import aiohttp
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from tocsin.connectors.kafka.control import Control, open_control
from tocsin.connectors.kafka.events import EventWriter, open_event_writer
from tocsin.connectors.workers import Workers
from tocsin.runtime.kafka.clients import BrokerUnreachable
from tocsin.runtime.kafka.network import ignore_outcome
from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.schemas.queries import A, PersonQuery
from tocsin.server import gateway
from tocsin.server.backend import (
    DEADLINE_SECONDS,
    NO_KAFKA,
    RETRY_SECONDS,
    Deliver,
    Insight,
    Unavailable,
)
from tocsin.server.kafka.insight import KafkaInsight
from tocsin.server.kafka.live import LiveReader
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_Rows = list[tuple[str, bytes]]


class KafkaBackend:
    """Connects on first use, and again after a fault."""

    def __init__(self, settings: Settings) -> None:
        if gateway.is_configured(settings) and settings.worker.internal_key is None:
            raise SettingsError(
                "setting worker.internal_key: the gateway needs it, "
                "the same here and on the workers"
            )
        self.settings = settings
        self.insight: Insight = KafkaInsight(settings, self.control, self.workers)
        self.fault: str | None = "not connected to Kafka yet"
        self._writer = _Link(open_event_writer, settings.kafka)
        self._control = _Link(open_control, settings.kafka)
        self._lanes = {ephemeral: _Lane(self._writer, ephemeral) for ephemeral in (False, True)}
        self._session: aiohttp.ClientSession | None = None

    async def append(self, rows: Iterable[tuple[str, bytes]], ephemeral: bool = False) -> None:
        await self._lanes[ephemeral].append(list(rows))

    async def announce(self, heartbeats: Mapping[str, int | None]) -> bool:
        async with self._writer.use() as writer:
            try:
                await _outlasting(writer.announce(heartbeats))
            except TopicAuthorizationFailedError:
                return False
            return True

    async def control(self) -> Control:
        async with self._control.use() as control:
            await control.refresh()
            control.generations  # noqa: B018 (raises unless the topics are set up)
            return control

    async def heartbeats(self) -> Mapping[str, int]:
        return (await self.control()).gateways

    async def ask(self, query: PersonQuery[A]) -> A:
        async with self.workers() as workers:
            return await workers.ask(query)

    async def follow(self, deliver: Deliver, on_current: Callable[[bool], None]) -> None:
        await LiveReader(self.settings, deliver).follow(on_current)

    @asynccontextmanager
    async def workers(self) -> AsyncIterator[Workers]:
        # While Kafka is down, the last known addresses of the workers are used.
        control = self._control.client or await self.control()
        self._session = self._session or aiohttp.ClientSession()
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                yield Workers(self.settings, control, self._session)
        except TocsinError as fault:
            raise Unavailable(str(fault)) from None
        except TimeoutError:
            raise Unavailable("no worker answered in time") from None

    async def watch(self) -> None:
        """Keep `fault` current for ever, with a log line for each change."""
        while True:
            try:
                await self.control()
                async with self._writer.use():
                    fault = None
            except Unavailable as error:
                fault = str(error.__cause__ or error)
            if fault is None and self.fault is not None:
                logger.info("connected to Kafka")
            elif fault != self.fault:
                logger.error("%s; trying again every second", fault)
            self.fault = fault
            await asyncio.sleep(RETRY_SECONDS)

    async def close(self) -> None:
        for lane in self._lanes.values():
            lane.close()
        await asyncio.gather(self._writer.close(), self._control.close())
        if self._session:
            await self._session.close()


class _Link(Generic[_T]):
    """A Kafka client that its callers share. One that has failed is closed and replaced."""

    def __init__(
        self,
        open_client: Callable[[KafkaSettings], AbstractAsyncContextManager[_T]],
        kafka: KafkaSettings,
    ) -> None:
        self.client: _T | None = None
        self._open_client = open_client
        self._kafka = kafka
        self._opening: asyncio.Future[_T | Exception] | None = None
        self._holder: asyncio.Task[None] | None = None
        self._holders: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def use(self) -> AsyncIterator[_T]:
        if self._opening is None:
            self._opening = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._opening))
            self._holders.add(self._holder)
            self._holder.add_done_callback(self._holders.discard)
        opening = self._opening
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                opened = await asyncio.shield(opening)
                if isinstance(opened, Exception):
                    raise Unavailable(NO_KAFKA) from opened
                yield opened
        except Unavailable:
            raise
        except Exception as error:
            # A closed aiokafka client fails its other callers with errors of any class.
            if self._opening is opening:
                self._drop()
                if not isinstance(error, KafkaError | OSError | TocsinError):
                    raise
            raise Unavailable(NO_KAFKA) from self._explained(error)

    async def close(self) -> None:
        self._drop()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _hold(self, opening: asyncio.Future[_T | Exception]) -> None:
        fault: Exception = BrokerUnreachable(self._kafka)
        try:
            async with self._open_client(self._kafka) as client:
                self.client = client
                opening.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            fault = self._explained(error)
        finally:
            if self._opening is opening:
                self.client = self._opening = self._holder = None
            with suppress(asyncio.InvalidStateError):
                opening.set_result(fault)

    def _drop(self) -> None:
        if self._holder:
            self._holder.cancel()
        self.client = self._opening = self._holder = None

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, OSError) or getattr(error, "retriable", False):
            return BrokerUnreachable(self._kafka)
        return error


class _Lane:
    """Appends to one topic in the order of the calls. Waiting calls share the next write."""

    def __init__(self, writer: _Link[EventWriter], ephemeral: bool) -> None:
        self._writer = writer
        self._ephemeral = ephemeral
        self._waiting: dict[asyncio.Future[Exception | None], _Rows] = {}
        self._writing: asyncio.Task[None] | None = None
        self._refusal: type | None = None

    async def append(self, rows: _Rows) -> None:
        if not rows:
            return
        written: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._waiting[written] = rows
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write())
        try:
            await asyncio.wait([written], timeout=DEADLINE_SECONDS)
        finally:
            self._waiting.pop(written, None)
        if not written.done() or isinstance(written.result(), Unavailable):
            raise Unavailable(NO_KAFKA)
        if fault := written.result():
            raise fault

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()

    async def _write(self) -> None:
        while self._waiting:
            taken, self._waiting = self._waiting, {}
            fault = None
            try:
                async with self._writer.use() as writer:
                    rows = chain.from_iterable(taken.values())
                    await _outlasting(writer.append(rows, ephemeral=self._ephemeral))
            except Exception as error:
                fault = error
                cause = error.__cause__
                if isinstance(cause, KafkaError) and type(cause) is not self._refusal:
                    # The probe cannot see faults such as a missing ACL or an oversized record.
                    logger.error("Kafka refuses to take events: %s", cause)
                self._refusal = type(cause)
            for written in taken:
                written.set_result(fault)


async def _outlasting(work: Coroutine[Any, Any, None]) -> None:
    """Run a write that continues for a while if its caller is cancelled.

    The write must see its producer close, or asyncio logs an unretrieved exception.
    """
    task = asyncio.create_task(work)
    task.add_done_callback(ignore_outcome)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        asyncio.get_running_loop().call_later(DEADLINE_SECONDS, task.cancel)
        raise
    task.result()
