"""Asking the workers where a question's records lie, and for the facts that they keep."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tocsin.connectors.workers import OwnerUnavailable, Workers
from tocsin.schemas.lookup import (
    MAX_KEYS,
    FactQuery,
    Facts,
    IndexName,
    Span,
    SpanQuery,
    Spans,
    Wanted,
)


class NeedsTheLog(Exception):
    """The question cannot be looked up. The text says why."""


class Lookups:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    async def spans(self, index: IndexName, partition: int, keys: Sequence[Wanted]) -> Spans:
        with _asking():
            return await self._workers.spans(SpanQuery(index, partition, list(keys[:MAX_KEYS])))

    async def workspaces_of(self, workspace: str, user_id: str) -> list[str]:
        with _asking():
            return (await self._workers.person(workspace, user_id)).workspaces or []

    async def facts(self, query: FactQuery) -> Facts:
        with _asking():
            found = await self._workers.facts(query)
        if found.fault is not None:
            raise NeedsTheLog(found.fault)
        return found


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except OwnerUnavailable as error:
        raise NeedsTheLog(str(error)) from None


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, and without overlaps."""
    whole: list[Span] = []
    for start, end in sorted(spans):
        if whole and start <= whole[-1][1]:
            whole[-1] = whole[-1][0], max(end, whole[-1][1])
        elif start < end:
            whole.append((start, end))
    return whole
