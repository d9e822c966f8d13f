"""One person's recorded outcomes."""

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from heapq import merge

import msgspec
from aiokafka import TopicPartition

from tocsin.explain.outcomes import MAX_STEPS, Windows, coalesces, own_outcomes, still_waits
from tocsin.explain.stories import Draft
from tocsin.explain.words import instant_of
from tocsin.operations.records import Records, outcomes_in
from tocsin.schemas.control import Generations
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import MILLISECOND, MINUTE
from tocsin.settings import Settings

MAX_OUTCOMES = 10_000
# Room for clocks that differ, and for a window that is longer at the workers than here.
_MARGIN = 10 * MINUTE


class PersonOutcomes:
    """What is recorded of one person, in the partition that each generation gave them."""

    def __init__(
        self,
        records: Records,
        settings: Settings,
        generations: Generations,
        workspace: str,
        user_id: str,
    ) -> None:
        self._records, self._settings, self._generations = records, settings, generations
        self._workspace, self._user_id = workspace, user_id
        numbers = {
            each.partition_of(workspace, user_id) % records.outcome_partitions
            for each in generations.known
        }
        self._places = [TopicPartition(records.topics.outcomes, n) for n in sorted(numbers)]
        self._lead = settings.notify.coalesce_window + _MARGIN

    async def kept_from(self) -> int:
        """An event from this instant on has its outcomes, once the workers have got to it."""
        known, active = self._generations.known, self._generations.active
        # A rebuild records nothing for the events that it replays.
        began = next(each.created_at for each in known if each.number == active)
        oldest = [await self._records.oldest_time(place) for place in self._places]
        return max(began, *oldest)

    async def since(self, start: int) -> tuple[list[Outcome], bool]:
        """The newest outcomes, and whether older ones were left out."""
        found = []
        for place in self._places:
            kept: deque[Outcome] = deque(maxlen=MAX_OUTCOMES)
            async for _, outcomes in self._read(place, start - self._lead):
                kept += outcomes
            found.append(kept)
        return _in_order(found), any(len(kept) == MAX_OUTCOMES for kept in found)

    async def around(self, draft: Draft) -> list[Outcome]:
        """The event's outcomes, with those that tie it to a window or tell of a refused token."""
        return _in_order([await self._around(place, draft) for place in self._places])

    async def _around(self, place: TopicPartition, draft: Draft) -> deque[Outcome]:
        thread_id = draft.thread_id
        kept: deque[Outcome] = deque(maxlen=MAX_OUTCOMES)
        own: deque[Outcome] = deque(maxlen=MAX_STEPS)
        windows, is_decided = Windows(), False
        patience = self._settings.push.max_age + _MARGIN
        # An event that should leave no outcome is not looked for to the end of the topic.
        until = draft.at + patience if draft.no_outcome else None
        async with aclosing(self._read(place, draft.at - self._lead)) as reading:
            async for at, outcomes in reading:
                if until is not None and at > until:
                    break
                for outcome in outcomes:
                    if draft.ref.id in windows.events_of(outcome) or draft.is_shown_by(
                        outcome, own
                    ):
                        kept.append(outcome)
                        own.append(outcome)
                        is_decided |= outcome.nid is not None
                        until = None if still_waits(own) else at + patience
                    elif not is_decided and (
                        outcome.outcome == "failed"
                        or (coalesces(outcome) and outcome.thread_id == thread_id)
                    ):
                        kept.append(outcome)
        return kept

    async def _read(
        self, place: TopicPartition, since: int
    ) -> AsyncGenerator[tuple[int, list[Outcome]]]:
        # Outcomes are written by this encoder, so an ID has one spelling in them.
        needle = msgspec.json.encode(self._user_id)
        start = await self._records.offset_at(place, since)
        async with aclosing(self._records.read(place, start)) as records:
            async for record in records:
                outcomes = outcomes_in(record) if needle in (record.value or b"") else ()
                own = own_outcomes(outcomes, self._workspace, self._user_id)
                yield record.timestamp * MILLISECOND, own


def _in_order(runs: list[deque[Outcome]]) -> list[Outcome]:
    return list(merge(*runs, key=lambda outcome: instant_of(outcome.time)))
