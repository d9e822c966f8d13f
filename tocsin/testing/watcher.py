"""Following Tocsin's public topics from a test."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.topics import Topics
from tocsin.schemas.public import (
    AccessEnded,
    Change,
    DeadLetter,
    LiveRecord,
    NotificationCreated,
    Outcome,
)

_outcomes = msgspec.json.Decoder(list[Outcome]).decode
_live = msgspec.json.Decoder(list[LiveRecord]).decode


class Watcher:
    def __init__(self, consumer: AIOKafkaConsumer, topics: Topics, counts: dict[str, int]) -> None:
        self.outcomes: list[Outcome] = []
        self.live: list[LiveRecord] = []
        self.changes: list[Change] = []
        self.dead_letters: list[DeadLetter] = []
        self._consumer = consumer
        self._takers: dict[str, Callable[[bytes], Any]] = {
            topics.outcomes: lambda value: self.outcomes.extend(
                each for outcome in _outcomes(value) for each in outcome.per_person()
            ),
            topics.live: lambda value: self.live.extend(
                each for each in _live(value) if isinstance(each, NotificationCreated | AccessEnded)
            ),
            topics.changes: lambda value: self.changes.append(
                msgspec.json.decode(value, type=Change)
            ),
            topics.dead_letters: lambda value: self.dead_letters.append(
                msgspec.json.decode(value, type=DeadLetter)
            ),
        }
        self.tps = [TopicPartition(t, number) for t in self._takers for number in range(counts[t])]
        consumer.assign(self.tps)

    async def run(self) -> None:
        while True:
            try:
                fetched = await self._consumer.getmany(timeout_ms=500)
            except (KafkaError, OSError):
                await asyncio.sleep(0.1)  # a test may restart the broker
                continue
            for tp, records in fetched.items():
                for record in records:
                    self._takers[tp.topic](record.value)

    async def has_reached(self, ends: dict[TopicPartition, int]) -> bool:
        return all([await self._consumer.position(tp) >= ends[tp] for tp in self.tps])
