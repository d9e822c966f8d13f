"""Committing a stage's batches. Its partitions on one worker share a producer and transactions.

The brokers fence a partition's former owner, as they do for Kafka Streams (KIP-447):

1. The transaction's records are written.
2. Its input offsets are sent to the consumer group, with the group's epoch under which this worker
   got the partitions. The group's coordinator refuses any epoch but the current one.
3. The transaction is committed.

So a transaction can commit only if all its records were written before the group chose a new
owner. Those records lie before the new owner's probe in the changelog, so its restore waits until
the transaction has committed or aborted.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

from aiokafka import AIOKafkaProducer, TopicPartition

from tocsin.runtime.context import Runtime, StageSpec
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.runtime.kafka.fencing import Evicted, Membership
from tocsin.runtime.kafka.transactions import Ends, Writes
from tocsin.runtime.waiting import KAFKA_FAULTS, describe, is_cancelling, wait_for
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import monotonic
from tocsin.settings.kafka import KafkaSettings

logger = logging.getLogger(__name__)

_COMMIT_SECONDS = 60
_REOPEN_SECONDS = 0.25
_LONGEST_GATHER_SECONDS = 0.1
# Roughly how long it takes to fetch and apply a few records.
_FETCH_SECONDS = 0.005
# A transaction takes no further batch once it has this many outputs.
_SHARED_OUTPUTS = 10_000


@dataclass
class Sealed:
    """A sealed batch: one partition's encoded outputs and changed rows, ready to be committed."""

    writes: Writes
    outputs: int
    # The next offset of each input.
    offsets: dict[TopicPartition, int]
    # Called once the transaction is committed.
    afterwards: Callable[[Ends], None]
    # Whether somebody is waiting for the outputs. If so, bulk work pauses during the transaction.
    is_awaited: bool
    at: float = field(default_factory=monotonic)
    # Set when a transaction with this batch has failed. The batch is then retried alone.
    is_suspect: bool = False


class Writer(Protocol):
    """A partition, as its committer sees it."""

    sealed: Sealed | None

    @property
    def running(self) -> bool: ...

    def is_awaited(self) -> bool: ...

    def commit_due(self) -> float | None: ...

    def seal(self) -> None: ...

    def committed(self, ends: Ends) -> None: ...

    def fail(self, fault: Exception) -> None: ...


class Group(Protocol):
    def confirmed(self, since: float, offsets: dict[TopicPartition, int]) -> None:
        """Note that the group accepted these offsets, in a transaction that began at `since`."""

    def evicted(self) -> None:
        """Note that the group coordinator has rejected this worker's membership."""


class Committer:
    def __init__(
        self,
        runtime: Runtime,
        spec: StageSpec,
        partitions: Mapping[int, Writer],
        group: Group,
    ) -> None:
        self.partitions = partitions
        # None during a rebalance. Nothing is committed meanwhile.
        self.membership: Membership | None = None
        # The end of the pause between two transactions. Even an urgent batch waits for it, unless
        # the batch is full.
        self.rests_until = 0.0
        self._kafka, self._spec, self._group = runtime.kafka, spec, group
        self._turns = runtime.turns
        self._transactional_id = spec.transactional_id(runtime.worker)
        self._wake = asyncio.Event()
        self._is_between = asyncio.Event()
        self._is_between.set()
        # The partitions that were in the middle of a record when the last transaction began.
        self._passed_over: set[Writer] = set()

    def wake(self) -> None:
        self._wake.set()

    def look_at(self, partition: Writer) -> None:
        """Give the committer a chance to seal the partition's batch. Call it between two records.

        A batch can be sealed only between records, and the committer's own loop seldom finds a busy
        partition there.
        """
        if partition in self._passed_over:
            self._seal_if_due(partition)
        if not self._is_between.is_set() and partition.is_awaited():
            self._turns.begin_awaited(self)  # its batch goes in the next transaction
        self.wake()

    async def finish(self) -> None:
        """Wait for the end of the transaction that is under way."""
        await self._is_between.wait()

    async def let_input_gather(self) -> None:
        """Wait until the next transaction is near, so that one fetch brings several records."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_GATHER_SECONDS):
                await self.finish()
                if (rest := self.rests_until - _FETCH_SECONDS - monotonic()) > 0:
                    await asyncio.sleep(rest)

    async def run(self) -> NoReturn:
        """Commit batches for ever.

        After any failure it starts a new producer, which aborts the transaction that the last one
        left open.
        """
        while True:
            producer = new_producer(self._kafka, self._transactional_id)
            try:
                async with connected(producer, self._kafka):
                    # Fetch the metadata of all output topics now, to save a round trip in the
                    # middle of a transaction.
                    await producer.client.set_topics(self._spec.outputs)
                    while await self._commit(producer, *await self._next_batches()):
                        pass
            except (TocsinError, *KAFKA_FAULTS) as error:
                for partition in self._waiting():
                    partition.fail(error)
                await asyncio.sleep(_REOPEN_SECONDS)

    def _waiting(self) -> dict[Writer, Sealed]:
        return {p: p.sealed for p in self.partitions.values() if p.running and p.sealed}

    def _seal_if_due(self, partition: Writer) -> float | None:
        """Seal the partition's batch if it is due. If it is due later, return the seconds left."""
        if (due := partition.commit_due()) is None:
            return None
        if (wait := due - monotonic()) > 0:
            return wait
        self._passed_over.discard(partition)
        try:
            partition.seal()
        except Exception as fault:
            partition.fail(fault)
        return None

    async def _next_batches(self) -> tuple[dict[Writer, Sealed], Membership]:
        while True:
            waits = []
            if self.membership is not None:
                owned = self.partitions.values()
                self._passed_over = {p for p in owned if not p.sealed and p.commit_due() is None}
                waits = [wait for p in owned if (wait := self._seal_if_due(p)) is not None]
                if batches := _chosen(self._waiting()):
                    return batches, self.membership
            await wait_for(self._wake, min(waits, default=None))

    async def _commit(
        self, producer: AIOKafkaProducer, batches: dict[Writer, Sealed], membership: Membership
    ) -> bool:
        """Commit the batches in one transaction. Return whether the producer can be used again."""
        writes, offsets, started, may_have_committed = Writes(), {}, monotonic(), False
        for sealed in batches.values():
            writes.extend(sealed.writes)
            offsets.update(sealed.offsets)
            if sealed.is_awaited:
                self._turns.begin_awaited(self)
        self._is_between.clear()
        try:
            async with asyncio.timeout(_COMMIT_SECONDS):
                ends = await transactions.prepare(producer, writes, membership, offsets)
                may_have_committed = True
                await producer.commit_transaction()
        except Evicted:
            # If this worker keeps a partition, its batch is retried after the rebalance.
            if self.membership == membership:
                self.membership = None
                self._group.evicted()
            return False
        except (Exception, asyncio.CancelledError) as error:
            if is_cancelling():
                raise
            fault = error if isinstance(error, Exception) else TocsinError("its client was closed")
            logger.debug("a transaction failed: %s", describe(fault))
            for partition, sealed in batches.items():
                # If a commit got no answer, the partition restores again, because only the
                # changelog shows whether the commit took effect.
                if may_have_committed or sealed.is_suspect:
                    partition.fail(fault)
                sealed.is_suspect = True
            return False
        finally:
            self._is_between.set()
            self._turns.end_awaited(self)
        self.rests_until = transactions.next_start(started, monotonic(), self._spec.spacing)
        if self.membership == membership:
            self._group.confirmed(started, offsets)
        for partition in batches:
            try:
                if partition.running:
                    partition.committed(ends)
            except Exception as fault:
                partition.fail(fault)
        return True


def _chosen(waiting: dict[Writer, Sealed]) -> dict[Writer, Sealed]:
    """Choose the oldest batches that fit in one transaction. A suspect batch goes alone."""
    chosen: dict[Writer, Sealed] = {}
    outputs = 0
    for partition, sealed in sorted(waiting.items(), key=lambda each: each[1].at):
        if sealed.is_suspect:
            return chosen or {partition: sealed}
        chosen[partition] = sealed
        if (outputs := outputs + sealed.outputs) >= _SHARED_OUTPUTS:
            break
    return chosen


async def fence(kafka: KafkaSettings, transactional_id: str) -> None:
    """Abort the transaction that a departed worker left open, so that it blocks no consumer."""
    async with connected(new_producer(kafka, transactional_id), kafka):
        pass
