"""The mirror's main loop: stand by, lead, and start over after any fault.

A leader takes these steps, and a crash between any two loses and repeats nothing:

1. It takes the database's advisory lock, so that only one session gives out positions.
2. It fences the former leader in Kafka, and only then reads the cursor there.
3. It checks that the cursor's row is in this database.
4. It gives the committed rows their positions, and commits those.
5. It publishes the rows after the cursor, with the new cursor, in one Kafka transaction.
6. It notes the cursor in the database, for pruning and for the lag.

Steps 4 to 6 repeat. Each transaction in the database also checks that the log has not been restored
since the last one. If it has, the leader starts again at step 1.
"""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import psycopg
from aiokafka.errors import KafkaError, ProducerFenced

from tocsin.connectors.postgres.connection import DatabaseError, conninfo
from tocsin.connectors.postgres.leader import LogIdentity, LogSession, log_session
from tocsin.connectors.postgres.log import LogDiverged
from tocsin.connectors.telemetry.mirror_gauges import observe_mirror
from tocsin.runtime.kafka.clients import BrokerUnreachable
from tocsin.runtime.kafka.transactions import next_start
from tocsin.runtime.waiting import beside
from tocsin.schemas.base import Cursor
from tocsin.schemas.errors import NewerFormat, SettingsError, TocsinError
from tocsin.schemas.time import MILLISECOND, SECOND
from tocsin.settings import Settings
from tocsin.streams.mirror.health import health_endpoint
from tocsin.streams.mirror.publisher import Publisher, event_partitions, publisher_of

State = Literal["starting", "standby", "leading", "retrying", "stopped"]
# Background work that the leader runs alongside mirroring, until it is cancelled.
Upkeep = Callable[[Settings], Coroutine[Any, Any, None]]

_FIRST_RETRY = 200 * MILLISECOND
_LONGEST_RETRY = 3 * SECOND
_LEADER_CHECK_INTERVAL = 250 * MILLISECOND
_BOOKKEEPING_INTERVAL = SECOND
_STOP_GRACE = 5 * SECOND
# This allows for another database's dead mirror, whose open transaction hides the cursor until the
# broker times it out.
_TAKEOVER_TIMEOUT = 120 * SECOND

logger = logging.getLogger(__name__)


class Mirror:
    def __init__(self, settings: Settings, upkeep: Upkeep) -> None:
        self.state: State = "starting"
        self.position: int | None = None
        self._upkeep = partial(upkeep, settings)
        self._kafka = settings.kafka
        self._postgres = settings.postgres
        conninfo(self._postgres)  # a bad URL is refused before anything starts
        self._lease = settings.mirror.lease
        self._poll_interval = settings.mirror.poll_interval
        self._fault: str | None = None
        self._retry_delay = _FIRST_RETRY
        self._stopping = asyncio.Event()
        self._idling: asyncio.Timeout | None = None

    async def run(self) -> None:
        """Mirror until `stop` is called. It raises only errors that a retry cannot fix."""
        work = asyncio.create_task(self._keep_trying())
        stopping = asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
            if self.state == "leading":
                # Let the transaction finish. An abandoned one would block consumers until the next
                # leader starts.
                await asyncio.wait([work], timeout=_STOP_GRACE / SECOND)
        finally:
            stopping.cancel()
            work.cancel()
            self.state = "stopped"
            with suppress(asyncio.CancelledError):
                await work

    def stop(self) -> None:
        self._stopping.set()
        if self._idling is not None and not self._idling.expired():
            self._idling.reschedule(0)

    async def _keep_trying(self) -> None:
        while not self._stopping.is_set():
            try:
                await self._attempt()
            except (LogDiverged, NewerFormat, SettingsError):
                raise
            except (TocsinError, psycopg.Error, KafkaError, OSError) as error:
                await self._back_off(self._explain(error))
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                # This task was not cancelled. A closing aiokafka client has leaked the cancellation
                # of its own tasks.
                await self._back_off(str(BrokerUnreachable(self._kafka)))

    async def _attempt(self) -> None:
        # Check Kafka before taking the lock, so that a mirror which cannot publish does not keep
        # another from leading.
        async with asyncio.timeout(_TAKEOVER_TIMEOUT / SECOND):
            await event_partitions(self._kafka)
        async with log_session(self._postgres, self._lease) as log:
            while (identity := await log.try_to_lead()) is None:
                self._enter("standby", "another mirror leads: standing by")
                await asyncio.sleep(_LEADER_CHECK_INTERVAL / SECOND)
            async with publisher_of(self._kafka, identity.log_id) as publisher:
                cursor = await self._take_over(log, publisher)
                position = await _resume_from(log, identity, cursor)
                self._enter("leading", f"mirroring log {identity.log_id} after position {position}")
                async with beside(self._upkeep()):
                    await self._lead(log, publisher, position)

    async def _take_over(self, log: LogSession, publisher: Publisher) -> Cursor | None:
        takeover = asyncio.create_task(publisher.take_over())
        try:
            async with asyncio.timeout(_TAKEOVER_TIMEOUT / SECOND):
                while not takeover.done():
                    await asyncio.wait([takeover], timeout=_LEADER_CHECK_INTERVAL / SECOND)
                    await log.renew_lease()
            return takeover.result()
        finally:
            takeover.cancel()
            await asyncio.gather(takeover, return_exceptions=True)

    async def _lead(self, log: LogSession, publisher: Publisher, position: int) -> None:
        clock = asyncio.get_running_loop().time
        next_poll = next_bookkeeping = 0.0
        woken = True
        while not self._stopping.is_set():
            self.position = position
            if woken or log.has_more(position) or clock() >= next_poll:
                next_poll = clock() + self._poll_interval / SECOND
                if rows := await log.rows_after(position):
                    started = clock()
                    async with asyncio.timeout(self._lease / SECOND):
                        await publisher.publish(rows)
                    self.position = position = rows[-1].position
                    self._retry_delay = _FIRST_RETRY
                    if not log.has_more(position):
                        await asyncio.sleep(next_start(started, clock()) - clock())
            if clock() >= next_bookkeeping:
                next_bookkeeping = clock() + min(_BOOKKEEPING_INTERVAL, self._lease // 4) / SECOND
                await log.record_mirrored(position)
            pause = 0 if log.has_more(position) else min(next_poll, next_bookkeeping) - clock()
            woken = await self._idle(log, max(0, round(pause * SECOND)))
        await log.record_mirrored(position)

    async def _idle(self, log: LogSession, longest: int) -> bool:
        """Wait for a wake-up, in a way that `stop` can cut short."""
        try:
            async with asyncio.timeout(None) as self._idling:
                return not self._stopping.is_set() and await log.wait_for_wake_up(longest)
        except TimeoutError:
            return False
        finally:
            self._idling = None

    def _enter(self, state: State, message: str) -> None:
        if state != self.state:
            logger.info("%s", message)
        self.state, self._fault = state, None

    async def _back_off(self, fault: str) -> None:
        if fault != self._fault:
            logger.warning("%s; retrying", fault)
        self.state, self._fault = "retrying", fault
        await asyncio.sleep(self._retry_delay / SECOND)
        self._retry_delay = min(self._retry_delay * 2, _LONGEST_RETRY)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, psycopg.Error):
            return str(DatabaseError(error))
        if isinstance(error, TocsinError):
            return str(error)
        if isinstance(error, ProducerFenced):
            return "another mirror has taken the lead"
        cause = error.__cause__ if isinstance(error.__cause__, KafkaError) else error
        if isinstance(cause, KafkaError) and not cause.retriable:
            return f"Kafka refused the mirror: {cause}"
        return str(BrokerUnreachable(self._kafka))


async def _resume_from(log: LogSession, identity: LogIdentity, cursor: Cursor | None) -> int:
    if cursor is None:
        if identity.mirrored > identity.epoch_start:
            raise LogDiverged(
                f"this log was mirrored through position {identity.mirrored}, but Kafka has no "
                "record of that. Check kafka.brokers and kafka.prefix. If the topics are new, run "
                "tocsin log new-epoch to go on from there, or add --after 0 to send every kept row"
            )
        return identity.epoch_start
    row = await log.row_at(cursor.position)
    if row is None or not (
        row.fingerprint() == cursor.fingerprint or await log.had(row.position, cursor.fingerprint)
    ):
        raise LogDiverged(
            f"Kafka holds this log through position {cursor.position}, but the database has "
            f"{'no' if row is None else 'another'} event there, as happens after a restore or a "
            "failover. If this is the right database, run tocsin log new-epoch"
        )
    return cursor.position


async def run_mirror(settings: Settings, upkeep: Upkeep) -> None:
    """Run a mirror and its health endpoint until SIGTERM or Ctrl-C."""
    mirror = Mirror(settings, upkeep)
    observe_mirror(settings, lambda: mirror.state)
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, mirror.stop)
    async with health_endpoint(settings.mirror, lambda: mirror.state):
        await mirror.run()
    logger.info("stopped")
