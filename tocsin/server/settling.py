"""Appending a mark or an answer, and waiting until the person's worker has applied it."""

import asyncio
from contextlib import suppress
from uuid import uuid4

from tocsin.schemas.events import FeedUpdated, NotificationAnswered
from tocsin.schemas.feed import Settled
from tocsin.schemas.identity import event_digest
from tocsin.schemas.own_events import own_event
from tocsin.schemas.queries import SettledQuery
from tocsin.server.backend import Backend, Unavailable

PATIENCE_SECONDS = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25


async def settle(
    backend: Backend, source: str, workspace: str, data: FeedUpdated | NotificationAnswered
) -> Settled:
    """Append the event and wait for it. `Unavailable` means that the append may have failed."""
    event_id, fields = uuid4().hex, data.model_dump(mode="json", exclude_none=True)
    await backend.append([own_event(source, workspace, type(data), fields, event_id)])
    query = SettledQuery(workspace, data.user_id, event_digest(workspace, source, event_id))
    pause = _FIRST_PAUSE
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                with suppress(Unavailable):
                    if (settled := await backend.ask(query)).is_applied:
                        return settled
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
    return Settled(is_applied=False)
