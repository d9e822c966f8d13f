"""Watching a generation's topics. If state is lost the worker stops, or it would push wrongly."""

import asyncio
from collections.abc import Sequence
from typing import Any

from tocsin.connectors.kafka.control import Damaged, check_counts, write_damage
from tocsin.connectors.kafka.damage import growth_trouble
from tocsin.connectors.kafka.topics import partition_counts
from tocsin.runtime.stage import Stage
from tocsin.runtime.waiting import ASK_SECONDS, wait_for
from tocsin.schemas.errors import TocsinError, Trouble
from tocsin.schemas.time import SECOND
from tocsin.streams.context import Context

_REPORTS_A_LOOK = 5
_SECOND_LOOK_SECONDS = 1


class TopicWatch:
    def __init__(self, context: Context, stages: Sequence[Stage[Any]]) -> None:
        self.troubles: list[Trouble] = []
        self._context, self._stages = context, stages
        self._is_in_doubt = False

    async def look(self) -> None:
        """Check the topics, and raise `Damaged` if they have lost data. Call this in a loop."""
        context = self._context
        if context.damage is not None:
            # Store the finding, because the changelog may look intact again by the next start.
            await write_damage(context.producer, context.topics, context.damage)
            raise context.damage
        if (cause := context.control.damage.get(context.topics.generation)) is not None:
            raise Damaged(cause)
        if context.control.generations.active == context.topics.generation:
            async with asyncio.timeout(ASK_SECONDS):
                if await self._has_its_topics():
                    await self._compare_ends()
        usual = _REPORTS_A_LOOK * context.settings.worker.report_interval / SECOND
        await wait_for(context.damaged, _SECOND_LOOK_SECONDS if self._is_in_doubt else usual)

    async def _has_its_topics(self) -> bool:
        context = self._context
        kafka, generations = context.settings.kafka, context.control.generations
        counts = await partition_counts(context.admin, kafka.prefix)
        self.troubles = list(filter(None, [growth_trouble(kafka.prefix, generations, counts)]))
        # Damage counts only when it is seen twice, because a broker that has just started may not
        # know every topic yet.
        was_in_doubt, self._is_in_doubt = self._is_in_doubt, False
        try:
            check_counts(kafka, generations, counts)
        except TocsinError as fault:
            if was_in_doubt and isinstance(fault, Damaged):
                raise
            self._is_in_doubt = isinstance(fault, Damaged)
            return False
        return True

    async def _compare_ends(self) -> None:
        owned = (p for stage in self._stages for p in stage.partitions.values() if p.running)
        reached = {each.replica: each.replica.written for each in owned}
        ends = await self._context.end_offsets([r.changelog for r in reached]) if reached else {}
        for replica, written in reached.items():
            # Confirm with a probe. One broker's answer may be stale, and a finding of damage is
            # permanent.
            if ends[replica.changelog] < written and await replica.probe() < written:
                self._context.changelog_lost(replica.changelog.topic)
