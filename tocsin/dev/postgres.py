"""Following the Postgres event log, in the mirror's place."""

import asyncio
import logging

import msgspec
import psycopg

from tocsin.connectors.postgres.connection import DatabaseError
from tocsin.connectors.postgres.leader import LogIdentity, LogSession, log_session
from tocsin.dev.engine import LocalEngine
from tocsin.schemas.envelope import each_in_batch
from tocsin.schemas.errors import TocsinError
from tocsin.server.backend import RETRY_SECONDS

logger = logging.getLogger(__name__)

_MIRRORED = (
    "this database is mirrored to Kafka, so following it would notify everybody twice: use "
    "another, or stop the mirror for good and run tocsin log new-epoch"
)


async def follow_log(engine: LocalEngine) -> None:
    """Apply the Postgres log. The cursor is stored only locally, so no row counts as mirrored."""
    settings, said = engine.settings, None
    while True:
        try:
            async with log_session(settings.postgres, settings.mirror.lease) as log:
                identity = await log.try_to_lead()
                if identity is None:
                    raise TocsinError("a mirror or another tocsin dev is reading it")
                if identity.mirrored > identity.epoch_start:
                    raise TocsinError(_MIRRORED)
                position = await _resume_from(engine, log, identity)
                said = None
                await _copy(engine, log, identity.log_id.encode(), position)
        except (TocsinError, psycopg.Error, OSError) as error:
            fault = str(DatabaseError(error) if isinstance(error, psycopg.Error) else error)
            if fault != said:
                logger.warning("cannot follow the Postgres log: %s; trying again", fault)
            said = fault
        await asyncio.sleep(RETRY_SECONDS)


async def _resume_from(engine: LocalEngine, log: LogSession, identity: LogIdentity) -> int:
    """Where to resume. A restored log is read again, and the router drops the duplicates."""
    if cursor := engine.database.rows("notes").get(identity.log_id.encode()):
        position, fingerprint = msgspec.json.decode(cursor, type=tuple[int, str])
        if (row := await log.row_at(position)) and row.fingerprint() == fingerprint:
            return position
    return identity.epoch_start


async def _copy(engine: LocalEngine, log: LogSession, key: bytes, position: int) -> None:
    while True:
        if rows := await log.rows_after(position):
            position = rows[-1].position
            with engine.transaction():
                for row in rows:
                    for raw in each_in_batch(row.body):
                        engine.apply(raw)
                cursor = msgspec.json.encode((position, rows[-1].fingerprint()))
                engine.database.put("notes", [(key, cursor)])
        if not log.has_more(position):
            mirror = engine.settings.mirror
            await log.wait_for_wake_up(min(mirror.poll_interval, mirror.lease // 4))
