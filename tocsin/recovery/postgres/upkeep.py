"""What a leading mirror does beside mirroring, on connections of its own. Each round:

1. It notes how far the log is mirrored.
2. It notes the erasures among the log's new rows.
3. It saves the topic's new events that Postgres lacks, and notes the erasures among those.
4. It continues a pass that removes erased people from the rows and the saved events, or begins one.

A pass that is interrupted begins again, and skips the rows that it has already changed. A fault
here never stops the mirroring.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

import psycopg

from tocsin.connectors.kafka.control import shares_accounts
from tocsin.connectors.postgres import erasures
from tocsin.connectors.postgres.connection import AsyncConnection, DatabaseError
from tocsin.connectors.postgres.erasures import Horizon
from tocsin.connectors.postgres.scanning import FIRST_ROW, FIRST_SAVED, scan, upkeep_session
from tocsin.recovery.pacing import Throttle
from tocsin.recovery.postgres.saving import PartitionsAdded, open_saver, search_rows
from tocsin.recovery.postgres.scrub import Scrub
from tocsin.runtime.waiting import describe, is_cancelling
from tocsin.schemas.time import monotonic
from tocsin.settings import Settings

_ROUND_SECONDS = 0.5
_RETRY_SECONDS = 3
# A pass reads the whole log. So an erasure waits for 1/30 of its deadline, to let later erasures
# share the pass.
_PASSES_A_DEADLINE = 30

logger = logging.getLogger(__name__)


async def keep_up(settings: Settings) -> None:
    """Run rounds until cancelled. After a fault, log it once and try again."""
    told = None
    while True:
        try:
            async with aclosing(_rounds(settings)) as rounds:
                async for _ in rounds:
                    told = None
        except PartitionsAdded:
            await asyncio.sleep(_ROUND_SECONDS)
        except (Exception, asyncio.CancelledError) as error:
            if is_cancelling():
                raise asyncio.CancelledError from None
            fault = describe(DatabaseError(error) if isinstance(error, psycopg.Error) else error)
            if fault != told:
                logger.warning("cannot save events or carry out erasures: %s; retrying", fault)
            told = fault
            await asyncio.sleep(_RETRY_SECONDS)


async def _rounds(settings: Settings) -> AsyncGenerator[None, None]:
    throttle, work = Throttle(), None
    async with upkeep_session(settings.postgres, settings.mirror.lease) as conn:
        # Search before connecting to Kafka, so that an erasure shows as pending even if Kafka
        # refuses.
        await search_rows(conn, throttle)
        async with open_saver(conn, settings.kafka) as saver:
            while True:
                seen = await erasures.horizon(conn)
                await saver.catch_up(throttle)
                work = work or scrub_log(conn, settings, seen, throttle)
                until = monotonic() + _ROUND_SECONDS
                async for _ in work:
                    if monotonic() > until:
                        break
                else:
                    work = None
                    await asyncio.sleep(_ROUND_SECONDS)
                yield


async def scrub_log(
    conn: AsyncConnection, settings: Settings, seen: Horizon, throttle: Throttle
) -> AsyncGenerator[None, None]:
    """Remove the erased people from the log, if a pass is due. It yields between transactions."""
    if not (due := await erasures.due(conn, seen, settings.erasure.deadline // _PASSES_A_DEADLINE)):
        return
    shares = await shares_accounts(settings)
    scrub, began, changed = Scrub(due, shared_accounts=shares), monotonic(), 0
    needs_rows = shares or not all(each.is_early for each in due)
    starts = (FIRST_ROW, FIRST_SAVED) if needs_rows else (FIRST_SAVED,)
    for start in starts:
        async for rows, _ in scan(conn, start, seen.mirrored, scrub.names):
            for row in rows:
                scrub.survey(row.location, row.body)
                await throttle.pause()
            yield
    for start in starts:
        async for rows, _ in scan(conn, start, seen.mirrored, scrub.texts):
            changes = []
            for row in rows:
                if (body := scrub.cleaned(row.location, row.body)) != row.body:
                    changes.append((row, body))
                await throttle.pause()
            await erasures.replace(conn, changes)
            changed += len(changes)
            yield
    await erasures.finish(conn, due, scrub.whole)
    count, seconds = sum(not each.done for each in due), monotonic() - began
    logger.info("erasures carried out: %d, in %d rows and %.1f s", count, changed, seconds)
