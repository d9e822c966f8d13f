"""One transaction for the small batches of all of a worker's partitions.

A partition's transactional ID is its lock: the last to initialise it is its only writer. A shared
transaction runs under one member's ID, which the broker checks itself. The others' are checked
here, after every record is written and before the commit. So a successor either came before the
check, and the transaction fails, or it finds the records in the changelog and waits for their fate.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple, NoReturn, Protocol

from aiokafka import AIOKafkaProducer

from tocsin.connectors.kafka import transactions
from tocsin.connectors.kafka.transactions import Ends, Writes

_COMMIT_SECONDS = 60
# The outputs of one shared transaction, beyond those of its last member.
_SHARED_OUTPUTS = 10_000
_SLOW_SECONDS = 1.0
_LINGER_SECONDS = 0.02


class Sealed(NamedTuple):
    writes: Writes
    outputs: int
    # Called once the transaction is committed.
    afterwards: Callable[[Ends], None]


class Member(Protocol):
    producer: AIOKafkaProducer

    def can_share(self) -> bool:
        """Whether its batch may be sealed now. If not, it asks again, or commits alone."""

    def seal(self) -> Sealed: ...

    def fail(self, fault: Exception) -> None: ...

    def is_behind(self, written: Ends) -> bool:
        """Whether it has yet to apply input that lies before these offsets."""

    def joined(self, transaction: asyncio.Task[Ends]) -> None: ...


class Committer:
    def __init__(self) -> None:
        # In the order in which their producers last carried a transaction.
        self.members: dict[Member, None] = {}
        self._waiting: dict[Member, None] = {}
        self._any = asyncio.Event()
        self._applied = asyncio.Event()

    def share(self, member: Member) -> None:
        """Take the member's batch, as it is by then, into the next shared transaction."""
        self._waiting[member] = None
        self._any.set()

    def on_applied(self) -> None:
        self._applied.set()

    def commit_alone(self, member: Member, sealed: Sealed) -> None:
        self._waiting.pop(member, None)
        self._start({member: sealed})

    async def run(self) -> NoReturn:
        while True:
            if not self._waiting:
                self._any.clear()
                await self._any.wait()
            if not (sealed := self._seal_waiting()):
                continue
            started = monotonic()
            await asyncio.wait([transaction := self._start(sealed)])
            if monotonic() - started > _SLOW_SECONDS:
                # Leaders may have moved, which each producer would find out in its own turn.
                for each in self.members:
                    each.producer.client.force_metadata_update()
            if not transaction.cancelled() and transaction.exception() is None:
                await self._linger(transaction.result())

    async def _linger(self, written: Ends) -> None:
        """What the routers have just committed is about to reach this worker's recipients. Without
        this wait it would miss the next transaction by a moment, and wait for the one after."""
        behind = list(self.members)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while behind := [member for member in behind if member.is_behind(written)]:
                    self._applied.clear()
                    await self._applied.wait()

    def _seal_waiting(self) -> dict[Member, Sealed]:
        sealed: dict[Member, Sealed] = {}
        while self._waiting and sum(each.outputs for each in sealed.values()) < _SHARED_OUTPUTS:
            del self._waiting[member := next(iter(self._waiting))]
            try:
                if member.can_share():
                    sealed[member] = member.seal()
            except Exception as fault:
                member.fail(fault)
        return sealed

    def _start(self, sealed: dict[Member, Sealed]) -> asyncio.Task[Ends]:
        # The one that has rested longest: a producer must wait for its last commit's markers.
        carrier = next(member for member in self.members if member in sealed)
        self.members[carrier] = self.members.pop(carrier)
        others = [member.producer for member in sealed if member is not carrier]
        transaction = asyncio.create_task(_commit(carrier.producer, others, list(sealed.values())))
        for member in sealed:
            member.joined(transaction)
        return transaction


async def _commit(
    carrier: AIOKafkaProducer, others: Sequence[AIOKafkaProducer], sealed: list[Sealed]
) -> Ends:
    writes = Writes()
    for each in sealed:
        for (topic, partition), (records, headers) in each.writes.by_place.items():
            writes.add(topic, partition, records, headers)
    async with asyncio.timeout(_COMMIT_SECONDS):
        ends = await transactions.commit(carrier, writes, others)
    for each in sealed:
        each.afterwards(ends)
    return ends
