"""The console's questions, answered from the topics and by the workers."""

from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any

from tocsin.connectors.kafka.control import Control
from tocsin.connectors.workers import Workers
from tocsin.explain.live import explain_live
from tocsin.explain.model import Explanation
from tocsin.explain.question import Question
from tocsin.schemas.lookup import Names
from tocsin.server.backend import Listing
from tocsin.server.kafka.activity import Activity
from tocsin.server.kafka.status import Status
from tocsin.server.tally import Charts
from tocsin.settings import Settings


class KafkaInsight:
    def __init__(
        self,
        settings: Settings,
        control: Callable[[], Coroutine[Any, Any, Control]],
        workers: Callable[[], AbstractAsyncContextManager[Workers]],
    ) -> None:
        self._settings, self._control, self._workers = settings, control, workers
        self._activity = Activity(settings)
        self._status = Status(settings, control)

    async def status(self) -> dict[str, object]:
        return await self._status.read()

    async def charts(self, span: int) -> Charts:
        return await self._activity.charts(span)

    async def dead_letters(self) -> Listing:
        return await self._activity.dead_letters()

    async def names(self, workspace: str, user_id: str) -> list[Names]:
        async with self._workers() as workers:
            return await workers.names(workspace, user_id)

    async def homes(self, user_id: str) -> list[str]:
        async with self._workers() as workers:
            return await workers.homes(user_id)

    async def explain(self, question: Question) -> Explanation:
        return await explain_live(self._settings, question, control=await self._control())
