"""One person's recorded outcomes."""

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from heapq import merge

import msgspec
from aiokafka import TopicPartition

from tocsin.connectors.workers import Workers
from tocsin.explain.outcomes import MAX_STEPS, Windows, coalesces, own_outcomes, still_waits
from tocsin.explain.period import Period
from tocsin.explain.question import time_of_nid
from tocsin.explain.source import Inquiry, merged
from tocsin.explain.stories import Draft
from tocsin.explain.words import instant_of
from tocsin.operations.records import outcomes_in
from tocsin.schemas.lookup import MAX_SPANS, Span, SpanQuery, Wanted
from tocsin.schemas.public import Outcome, check_format
from tocsin.schemas.time import MILLISECOND, MINUTE, SECOND

MAX_OUTCOMES = 10_000
# The allowed clock skew. A worker's clock dates an attempt, and the broker's dates the event.
SKEW = 5 * SECOND
# Room for clocks that differ, and for a window that is longer at the workers than here.
_MARGIN = 10 * MINUTE


class PersonOutcomes:
    """Reads a person's outcomes from each partition that a generation has put them in."""

    def __init__(self, inquiry: Inquiry, workers: Workers | None) -> None:
        records = self._records = inquiry.records
        self._settings, self._generations = inquiry.settings, inquiry.generations
        self._workspace, self._user_id = inquiry.workspace, inquiry.question.user_id
        self._workers = workers
        numbers = {
            each.partition_of(self._workspace, self._user_id) % records.outcome_partitions
            for each in inquiry.generations.known
        }
        self._tps = [TopicPartition(records.topics.outcomes, n) for n in sorted(numbers)]
        self._lead = inquiry.settings.notify.coalesce_window + _MARGIN

    async def of_nid(self, nid: str) -> list[Outcome]:
        found: list[deque[Outcome]] = []
        for tp in self._tps:
            found.append(deque(maxlen=MAX_STEPS))
            async for _, outcomes in self._read(tp, time_of_nid(nid) - self._lead):
                found[-1] += (each for each in outcomes if each.nid == nid)
        return _in_order(found)

    async def event_of(self, nid: str) -> str | None:
        for tp in self._tps:
            async with aclosing(self._read(tp, time_of_nid(nid) - self._lead)) as stream:
                async for _, outcomes in stream:
                    if found := [each.event_id for each in outcomes if each.nid == nid]:
                        return found[0]
        return None

    async def kept_from(self) -> int:
        """The instant from which every processed event still has its outcomes."""
        known, active = self._generations.known, self._generations.active
        # A rebuild records nothing for the events that it replays.
        began = next(each.created_at for each in known if each.number == active)
        oldest = [await self._records.oldest_time(tp) for tp in self._tps]
        return max(began, *oldest)

    async def within(self, period: Period) -> tuple[list[Outcome], bool]:
        """The newest outcomes of the period's events, and whether older ones were left out."""
        found = []
        for tp in self._tps:
            kept: deque[Outcome] = deque(maxlen=MAX_OUTCOMES)
            known: set[str | None] | None = None
            async for at, outcomes in self._read(tp, period.since - self._lead):
                if at < period.until + SKEW:
                    kept += outcomes
                    continue
                known = {each.event_id for each in kept} if known is None else known
                kept += (
                    each
                    for each in outcomes
                    if each.event_id in known or (each.nid and time_of_nid(each.nid) < period.until)
                )
            found.append(kept)
        return _in_order(found), any(len(kept) == MAX_OUTCOMES for kept in found)

    async def around(self, draft: Draft) -> list[Outcome]:
        """The event's outcomes, and nearby ones that explain its window or a refused token."""
        return _in_order([await self._around(tp, draft) for tp in self._tps])

    async def _around(self, tp: TopicPartition, draft: Draft) -> deque[Outcome]:
        thread_id, key = draft.thread_id, draft.collapse_key
        kept: deque[Outcome] = deque(maxlen=MAX_OUTCOMES)
        own: deque[Outcome] = deque(maxlen=MAX_STEPS)
        windows, is_decided = Windows(), False
        patience = self._settings.push.max_age + _MARGIN
        # If the event should leave no outcome, the search stops well before the end of the topic.
        until = draft.at + patience if draft.no_outcome else None
        async with aclosing(self._read(tp, draft.at - self._lead)) as stream:
            async for at, outcomes in stream:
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
                        or (key is not None and outcome.collapse_key == key)
                    ):
                        kept.append(outcome)
        return kept

    async def _read(
        self, tp: TopicPartition, since: int
    ) -> AsyncGenerator[tuple[int, list[Outcome]]]:
        # The same encoder writes the outcomes, so the ID can be searched for as bytes.
        needle = msgspec.json.encode(self._user_id)
        start, end = (
            await self._records.offset_at(tp, since),
            (await self._records.bounds(tp))[1],
        )
        spans = await self._spans(tp, start, end)
        async with aclosing(self._records.read_spans(tp, spans, end)) as records:
            async for record in records:
                check_format(record.topic, record.headers)
                outcomes = outcomes_in(record) if needle in (record.value or b"") else ()
                own = own_outcomes(outcomes, self._workspace, self._user_id)
                yield record.timestamp * MILLISECOND, own

    async def _spans(self, tp: TopicPartition, start: int, end: int) -> list[Span]:
        if self._workers is None or start >= end:
            return [(start, end)]
        partition = self._generations.serving.partition_of(self._workspace, self._user_id)
        wanted = Wanted(self._user_id, start)
        index = await self._workers.spans(SpanQuery("outcomes", partition, [wanted]))
        if tp.partition != partition % self._records.outcome_partitions:
            # This is a former generation's partition. Its outcomes ended before the index began.
            ended = index.begun_by and await self._records.offset_at(tp, index.begun_by + _MARGIN)
            return [(start, ended or end)]
        [found] = index.found
        through = found[-1][1] if len(found) >= MAX_SPANS else index.through
        spans = [(start, index.first), *found, (through, end)]
        return merged((max(first, start), last) for first, last in spans)


def _in_order(runs: list[deque[Outcome]]) -> list[Outcome]:
    return list(merge(*runs, key=lambda outcome: instant_of(outcome.time)))
