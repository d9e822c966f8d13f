"""The server's interface to the engine, which is Kafka with its workers, or `tocsin dev`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Protocol

from msgspec import Struct

from tocsin.explain.model import Explanation
from tocsin.explain.question import Question
from tocsin.operations.dead_letters import Summary
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.lookup import Names
from tocsin.schemas.public import LiveRecord
from tocsin.schemas.queries import A, PersonQuery
from tocsin.server.tally import Charts
from tocsin.settings import Settings

DEADLINE_SECONDS = 10
RETRY_SECONDS = 1
# Clients see this. The brokers' addresses and the cause go to the log.
NO_KAFKA = "Kafka cannot be used right now"
MAX_LISTED_LETTERS = 200
NEW_LETTER_MINUTES = 15

Deliver = Callable[[LiveRecord], Awaitable[None]]


class Unavailable(TocsinError):
    """The engine cannot answer now. It is worth trying again."""


class Listing(Struct):
    """The newest dead letters, and how many there are."""

    newest: list[Summary]
    total: int
    # True if there are older dead letters, which are not counted.
    has_more: bool
    new: int
    new_minutes: int = NEW_LETTER_MINUTES


class Insight(Protocol):
    """The queries that only the console uses."""

    async def status(self) -> dict[str, object]: ...

    async def charts(self, span: int) -> Charts: ...

    async def dead_letters(self) -> Listing: ...

    async def names(self, workspace: str, user_id: str) -> list[Names]: ...

    async def homes(self, user_id: str) -> list[str]: ...

    async def explain(self, question: Question) -> Explanation: ...


class Backend(Protocol):
    """A call that cannot be answered within `DEADLINE_SECONDS` raises `Unavailable`."""

    settings: Settings
    insight: Insight
    # Why the engine cannot be used, as of the last probe.
    fault: str | None

    async def append(self, rows: Iterable[tuple[str, bytes]], ephemeral: bool = False) -> None:
        """Append (workspace, JSON) rows durably. If it raises, some may still have been written."""

    async def ask(self, query: PersonQuery[A]) -> A:
        """Answer a query about a person. The answer may not yet reflect the newest events."""

    async def follow(self, deliver: Deliver, on_current: Callable[[bool], None]) -> None:
        """Deliver every live record from now on, and raise when one may have been missed.

        `on_current` gets True before the first record, and False as soon as there is a gap.
        """

    async def heartbeats(self) -> Mapping[str, int]:
        """When each gateway node was last heard of."""

    async def announce(self, heartbeats: Mapping[str, int | None]) -> bool:
        """Write gateway nodes' heartbeats. False means that this node cannot hold a lease."""

    async def watch(self) -> None:
        """Keep `fault` current, until cancelled."""

    async def close(self) -> None: ...
