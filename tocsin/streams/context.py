"""The resources that a worker's parts share while it runs one generation."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from tocsin.connectors.kafka.control import Control, Damaged
from tocsin.connectors.kafka.damage import emptied
from tocsin.connectors.kafka.topics import Topics, shared_topics
from tocsin.processors.recipient import RecipientState
from tocsin.runtime.context import Runtime, StageSpec
from tocsin.runtime.kafka.clock import agreed_skew, skews
from tocsin.runtime.state.cache import Cache
from tocsin.schemas.control import CUTOVER_NOTICE, StageName
from tocsin.schemas.time import NEVER, correct_clock
from tocsin.settings import Settings
from tocsin.tables.directory import RouterState


@dataclass(kw_only=True)
class Context(Runtime):
    settings: Settings
    topics: Topics
    partition_counts: dict[str, int]
    control: Control
    cache: Cache
    # Set when a partition finds that its changelog has lost committed records.
    damage: Damaged | None = None
    damaged: asyncio.Event = field(default_factory=asyncio.Event)
    _ends_at: int = NEVER

    def __post_init__(self) -> None:
        self.warming = self.control.generations.active != self.topics.generation
        known = self.control.generations.known
        self.generation = next(each for each in known if each.number == self.topics.generation)
        self.settings = self.settings.sharing(self.generation.shared_accounts)

    @property
    def ends_at(self) -> int:
        """The time of the cut-over that ends this generation, or `NEVER` if none is known."""
        generations = self.control.generations
        if generations.active == self.topics.generation:
            self._ends_at = generations.ends_at or NEVER
        elif self._ends_at == NEVER:
            self._ends_at = 0  # the cut-over happened between two refreshes
        return self._ends_at

    @property
    def horizon(self) -> int:
        """Events and timers before this time certainly belong to this generation.

        A cut-over is announced ahead, so none can fall soon after the control topic was last read.
        """
        return min(self.ends_at, self.control.refreshed_at + CUTOVER_NOTICE)

    def stage_spec(self, name: StageName, sources: list[str]) -> StageSpec:
        state_type, topics = RouterState if name == "router" else RecipientState, self.topics
        shared = [spec.name for spec in shared_topics(self.kafka, 1)]
        return StageSpec(
            name=name,
            group=topics.group(name),
            sources=sources,
            outputs=[*shared, topics.inbox, topics.deliveries, topics.changelog(name)],
            changelog=topics.changelog(name),
            partitions=self.partition_counts[topics.changelog(name)],
            generation=topics.generation,
            created_at=self.generation.created_at,
            open_state=partial(state_type, settings=self.settings, cache=self.cache),
            standbys=self.settings.worker.standbys,
            session_timeout=self.settings.worker.session_timeout,
            # The router pauses between transactions, because a sink's check has to wait for any
            # that is open.
            spacing=2.5 if name == "router" else 1,
        )

    def known_workers(self) -> set[str]:
        return set(self.control.reports)

    def changelog_lost(self, topic: str) -> Damaged:
        self.damage = self.damage or emptied(topic)
        self.damaged.set()
        return self.damage

    async def set_clock(self) -> None:
        """Correct this process's clock to the brokers' time, which gives events their time."""
        if found := await skews(self.producer, self.topics.deliveries):
            correct_clock(-agreed_skew(found))
