"""A worker's answers to the look-ups of the server and of explain."""

import asyncio
from typing import Any

from tocsin.processors.recipient.queries import answer
from tocsin.processors.router import journal
from tocsin.runtime.partition import Partition
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.lookup import (
    MAX_FACTS,
    Facts,
    HomeQuery,
    NameQuery,
    Query,
    SpanQuery,
    Spans,
)
from tocsin.schemas.queries import A, PersonQuery
from tocsin.schemas.time import wall_clock
from tocsin.streams.session import Session
from tocsin.tables.directory import RouterState
from tocsin.tables.names import names_near, search_homes
from tocsin.tables.offset_index import Search

_NONE_KEPT = "the state was built by release 0.1.0, and has no look-ups until a tocsin rebuild"
_TOO_MANY = f"over {MAX_FACTS:,} lasting facts concern the question"


async def look_up(session: Session, query: Query | PersonQuery[Any]) -> object | None:
    """Answer a query, or return None if this worker does not own the partition."""
    if isinstance(query, PersonQuery):
        return _about_person(session, query)
    if (partition := _owned(session, query)) is None:
        return None
    state = partition.state
    if isinstance(query, SpanQuery):
        search, found = Search(state.store, query.index), []
        for wanted in query.keys:
            found.append(search.find(wanted))
            await asyncio.sleep(0)
            if not partition.running:
                return None
        return Spans(search.first, search.through, search.begun_by, found)
    if isinstance(query, HomeQuery):
        homes = set()
        for workspace in search_homes(state.store, query.stage, query.user_id):
            homes.add(workspace)
            await asyncio.sleep(0)
            if not partition.running:
                return None
        return list(homes - {None})
    if isinstance(query, NameQuery):
        return names_near(state.store, query)
    assert isinstance(state, RouterState)
    if not state.offset_index("events").has_begun:
        return Facts(False, [], _NONE_KEPT)
    directory = state.workspace(query.workspace)
    kept = journal.find(directory, query)
    return Facts(
        bool(directory.counters.row.events), kept or [], _TOO_MANY if kept is None else None
    )


def _about_person(session: Session, query: PersonQuery[A]) -> A | None:
    if session.sinks is None:
        return None
    number = session.context.generation.partition_of(query.workspace, query.user_id)
    stage = session.sinks.stage
    partition = stage.partitions.get(number)
    if partition is None or not partition.running or not stage.has_lease:
        return None
    try:
        return answer(partition.recipient, query, wall_clock())
    except TocsinError as unreadable:
        partition.fail(unreadable)
        return None


def _owned(session: Session, query: Query) -> Partition | None:
    held = (s.partitions for s in session.stages if s.name == query.stage and s.has_lease)
    partition = next(held, {}).get(query.partition)
    return partition if partition and partition.running else None
