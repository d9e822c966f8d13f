"""What a worker's stages share, and what tells one stage from another."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from tocsin.runtime.state.store import Store
from tocsin.runtime.state.tables import PartitionState
from tocsin.runtime.state_dir import StateDir
from tocsin.runtime.waiting import ASK_SECONDS, Turns
from tocsin.schemas.errors import TocsinError
from tocsin.settings.kafka import KafkaSettings


@dataclass(frozen=True)
class StageSpec:
    name: str
    group: str
    # The topics whose partitions the group assigns together.
    sources: list[str]
    # Every topic that it may write to.
    outputs: list[str]
    changelog: str
    partitions: int
    # Which set of topics this is. The time tells it from an earlier set of the same names.
    generation: int
    created_at: int
    open_state: Callable[[Store], PartitionState[Any]]
    standbys: int
    session_timeout: int
    # Above 1, it rests between transactions, which leaves time for the stage that reads them.
    spacing: float = 1

    def transactional_id(self, worker: str) -> str:
        return f"{self.group}-{worker}"


@dataclass(kw_only=True)
class Runtime(ABC):
    # This process's name, which no other has had.
    worker: str
    kafka: KafkaSettings
    state_dir: StateDir
    # For what needs no transaction.
    producer: AIOKafkaProducer
    # These two fetch nothing, so no question waits behind a long poll. The first gives high
    # watermarks, and the second last stable offsets.
    offsets: AIOKafkaConsumer
    committed_offsets: AIOKafkaConsumer
    admin: AIOKafkaAdminClient
    # While it is set, assigned partitions are only followed, as standbys are.
    warming: bool = False
    # While it is set, no commit waits for more to share its cost.
    draining: bool = False
    # How many owned partitions are being restored.
    restoring: int = 0
    turns: Turns = field(default_factory=Turns)

    @abstractmethod
    def known_workers(self) -> set[str]:
        """Those that run or have lately run, and so may have left a transaction open."""

    @abstractmethod
    def changelog_lost(self, topic: str) -> TocsinError:
        """Note that a changelog has lost committed records, and return the error to raise."""

    async def end_offsets(self, places: list[TopicPartition]) -> dict[TopicPartition, int]:
        async with asyncio.timeout(ASK_SECONDS):
            ends: dict[TopicPartition, int] = await self.offsets.end_offsets(places)
        return ends

    async def proven_end(
        self, place: TopicPartition, value: bytes | None, key: bytes | None = None
    ) -> int:
        """The offset that this record gets. Only a replicated write proves where a log ends.

        A broker that is cut off from its cluster goes on answering questions, with too low an end.
        """
        async with asyncio.timeout(ASK_SECONDS):
            written = await self.producer.send_and_wait(place.topic, value, key, place.partition)
        return int(written.offset)

    async def committed_ends(self, places: list[TopicPartition]) -> dict[TopicPartition, int]:
        async with asyncio.timeout(ASK_SECONDS):
            ends: dict[TopicPartition, int] = await self.committed_offsets.end_offsets(places)
        return ends
