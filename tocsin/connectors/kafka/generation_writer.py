"""Changing the record of generations. A single transactional ID serves as its lock."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from msgspec.structs import replace

from tocsin.connectors.kafka.control import (
    Control,
    add_generations,
    open_control,
    partitions_of,
)
from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.runtime.kafka.reader import await_settled
from tocsin.runtime.kafka.transactions import Writes
from tocsin.schemas.control import Generations
from tocsin.schemas.errors import TocsinError
from tocsin.settings.kafka import KafkaSettings

_COMMIT_SECONDS = 60


class TakenOver(TocsinError):
    def __init__(self) -> None:
        super().__init__(
            "another tocsin rebuild has taken over or aborted this one, or the workers have "
            "called its cut-over off: see tocsin rebuild --list"
        )


class GenerationWriter:
    """The only writer of a prefix's generations. Opening it fences the previous writer."""

    def __init__(self, kafka: KafkaSettings, producer: AIOKafkaProducer, control: Control) -> None:
        self.control = control
        self.producer = producer
        self.generations: Generations
        self._kafka, self._topics = kafka, Topics(kafka.prefix)
        if control.is_set_up:
            self.generations = control.generations

    async def commit(self, writes: Writes, **changes: Any) -> None:
        async with self.transaction(**changes):
            await transactions.send(self.producer, writes)

    async def update(self, **changes: Any) -> None:
        async with self.transaction(**changes):
            pass

    @asynccontextmanager
    async def transaction(self, **changes: Any) -> AsyncIterator[None]:
        """Commit what the block sends together with these changes to the record of generations."""
        changed = replace(self.generations, **changes)
        try:
            async with asyncio.timeout(_COMMIT_SECONDS):
                await self.producer.begin_transaction()
                yield
                if changes:
                    writes = add_generations(Writes(), self._topics, changed)
                    await transactions.send(self.producer, writes)
                await self.producer.commit_transaction()
        except KafkaError as error:
            if transactions.is_fenced(error):
                raise TakenOver from None
            raise
        self.generations = changed
        if changes:
            # A commit returns before its marker is written, and so before anybody can read it.
            await await_settled(self._kafka, TopicPartition(self._topics.control, 0))


@asynccontextmanager
async def open_generation_writer(kafka: KafkaSettings) -> AsyncIterator[GenerationWriter]:
    producer = new_producer(
        kafka, f"{kafka.prefix}.rebuild", transaction_timeout_ms=_COMMIT_SECONDS * 1000
    )
    # Fence first, so that no earlier writer can change what is read next.
    async with connected(producer, kafka):
        await partitions_of(kafka, topic := Topics(kafka.prefix).control)
        await await_settled(kafka, TopicPartition(topic, 0))
        async with open_control(kafka) as control:
            yield GenerationWriter(kafka, producer, control)


async def call_off_cut_over(kafka: KafkaSettings) -> bool:
    """Cancel the cut-over if its rebuild has stopped reporting, and return whether it had.

    The rebuild is fenced first, so either it has already cut over or it never will.
    """
    async with open_generation_writer(kafka) as writer:
        if is_abandoned := writer.control.is_cut_over_abandoned:
            await writer.update(ends_at=None)
    return is_abandoned
