"""The resources that a worker's stages share, and the specification of each stage."""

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
    # The input topics. The group assigns their partitions of the same number together.
    sources: list[str]
    # Every topic that the stage may write to.
    outputs: list[str]
    changelog: str
    partitions: int
    # The generation of the topics. Its creation time tells it apart from an earlier generation with
    # the same topic names.
    generation: int
    created_at: int
    open_state: Callable[[Store], PartitionState[Any]]
    standbys: int
    session_timeout: int
    # Above 1, the stage pauses between transactions, which leaves time for the stage that reads its
    # output. See `transactions.next_start`.
    spacing: float = 1

    def transactional_id(self, worker: str) -> str:
        return f"{self.group}-{worker}"


@dataclass(kw_only=True)
class Runtime(ABC):
    # The name of this process. No other process has ever had it.
    worker: str
    kafka: KafkaSettings
    state_dir: StateDir
    # The producer for writes that need no transaction.
    producer: AIOKafkaProducer
    # These consumers only look up offsets, so no look-up waits behind a long poll. The first
    # returns high watermarks, and the second last stable offsets.
    offsets: AIOKafkaConsumer
    committed_offsets: AIOKafkaConsumer
    admin: AIOKafkaAdminClient
    # While this is set, the worker treats its assigned partitions as standbys.
    warming: bool = False
    # While this is set, each batch is committed at once, without waiting for more records.
    draining: bool = False
    # How many owned partitions are being restored.
    restoring: int = 0
    turns: Turns = field(default_factory=Turns)

    @abstractmethod
    def known_workers(self) -> set[str]:
        """The workers that run or ran recently, and so may have left a transaction open."""

    @abstractmethod
    def changelog_lost(self, topic: str) -> TocsinError:
        """Note that a changelog has lost committed records, and return the error to raise."""

    async def end_offsets(self, tps: list[TopicPartition]) -> dict[TopicPartition, int]:
        async with asyncio.timeout(ASK_SECONDS):
            ends: dict[TopicPartition, int] = await self.offsets.end_offsets(tps)
        return ends

    async def proven_end(
        self, tp: TopicPartition, value: bytes | None, key: bytes | None = None
    ) -> int:
        """Append a record and return its offset, which proves where the partition ends.

        Asking for the end is not enough: a broker that is cut off from its cluster still answers,
        with too low an offset.
        """
        async with asyncio.timeout(ASK_SECONDS):
            written = await self.producer.send_and_wait(tp.topic, value, key, tp.partition)
        return int(written.offset)

    async def committed_ends(self, tps: list[TopicPartition]) -> dict[TopicPartition, int]:
        async with asyncio.timeout(ASK_SECONDS):
            ends: dict[TopicPartition, int] = await self.committed_offsets.end_offsets(tps)
        return ends
