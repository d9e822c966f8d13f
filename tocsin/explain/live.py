"""Explaining from the live system: by look-ups if the workers can answer, or else from the log."""

from contextlib import suppress
from typing import Protocol

import aiohttp

from tocsin.connectors.kafka.control import Control, open_control
from tocsin.connectors.workers import OwnerUnavailable, Workers
from tocsin.explain.backlog import note_backlogs
from tocsin.explain.log_pass import answer
from tocsin.explain.model import Explanation
from tocsin.explain.question import Question
from tocsin.explain.quick import LookedUp
from tocsin.explain.slow import WholeLog
from tocsin.explain.source import Inquiry, NeedsTheLog
from tocsin.explain.words import listed, telling_in
from tocsin.operations.records import open_records
from tocsin.recovery.event_log import open_event_log
from tocsin.schemas.time import wall_clock
from tocsin.settings import Settings

# Fetches are small, because a look-up reads scattered records.
_FETCH_BYTES = 64 * 1024


class Watcher(Protocol):
    def on_slow_way(self, why: str) -> None: ...

    def on_progress(self, done: int, total: int) -> None: ...


async def explain_live(
    settings: Settings,
    question: Question,
    watcher: Watcher | None = None,
    control: Control | None = None,
) -> Explanation:
    """Explain from the running installation.

    A question that is too old for a look-up is searched for in the log only if there is a
    `watcher`, since nobody else could interrupt that search.
    """
    if control is None:
        async with open_control(settings.kafka) as control:
            return await explain_live(settings, question, watcher, control)
    with telling_in(question.zone):
        return await _explain(settings, question, watcher, control)


async def _explain(
    settings: Settings, question: Question, watcher: Watcher | None, control: Control
) -> Explanation:
    async with (
        open_event_log(settings.kafka) as log,
        open_records(settings, _FETCH_BYTES) as records,
    ):
        settings = settings.sharing(control.generations.serving.shared_accounts)
        inquiry = Inquiry(settings, question, control.generations, log, records, wall_clock())
        try:
            found = await _look_up(inquiry, control, gives_up=watcher is not None)
        except (NeedsTheLog, OwnerUnavailable) as why:
            if watcher is not None:
                watcher.on_slow_way(str(why))
            source = WholeLog(inquiry, watcher.on_progress if watcher else lambda *_: None)
            found = await answer(inquiry, source, None)
            if watcher is None:
                found.notes.append(f"The whole log was read, which is slow, since {why}.")
    await note_backlogs(inquiry, control, found)
    return found


async def _look_up(inquiry: Inquiry, control: Control, *, gives_up: bool) -> Explanation:
    settings = inquiry.settings
    if settings.worker.internal_key is None:
        raise NeedsTheLog("worker.internal_key is not set, so the workers cannot be asked")
    async with aiohttp.ClientSession() as session, open_records(settings, _FETCH_BYTES) as records:
        workers = Workers(settings, control, session)
        source = LookedUp(inquiry, workers, records, gives_up=gives_up)
        found = await answer(inquiry, source, workers)
        is_stranger = found.reason in ("unknown_person", "unknown_workspace")
        if is_stranger and inquiry.question.workspace is None:
            with suppress(OwnerUnavailable):
                if homes := await workers.homes(found.user_id):
                    found.notes.append(f"Try --workspace: {found.user_id} is in {listed(homes)}.")
        return found
