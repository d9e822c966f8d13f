"""Owning one partition of one stage. The order of these steps is what makes a crash harmless:

1. Append a probe to the changelog. Whatever a former owner can still commit lies before it.
2. Restore the local copy up to the probe. Its progress row names each input's next offset.
3. Apply input from there, in memory.
4. Commit a transaction with the outputs, the changed rows and the progress row.
5. Write those rows to the local copy.

Steps 3 to 5 repeat, and overlap. After a fault of this partition, what is only in memory is thrown
away, and it all starts again from step 1.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import Any, Protocol

from aiokafka import ConsumerRecord, TopicPartition

from tocsin.runtime.committer import Committer, Sealed
from tocsin.runtime.inputs import Batch, InputLost, Inputs
from tocsin.runtime.kafka.transactions import Ends, Writes
from tocsin.runtime.replica import Replica
from tocsin.runtime.state.tables import PartitionState
from tocsin.runtime.waiting import ASK_SECONDS, TURN_SECONDS
from tocsin.schemas.time import monotonic, wall_clock

# How many seconds a batch may wait for more records to share its commit. A batch that somebody is
# waiting for is committed at once.
AT_ONCE, SOON, EVENTUALLY = 0.0, 0.2, 1.0

# With this much input waiting, outputs are late anyway, and larger batches catch up sooner.
_BACKLOG_BYTES = 128 * 1024
_BACKLOG_PATIENCE_SECONDS = 0.75
# The next three limits are for a whole stage. Each partition gets an equal share, between a half
# and a 16th.
_BUFFERED_BYTES = 4 * 1024 * 1024
_UNCOMMITTED_BYTES = 8 * 1024 * 1024
# A little input can make much output, which takes memory until it is committed.
_UNCOMMITTED_OUTPUTS = 24_000
_FEWEST_SHARES, _MOST_SHARES = 2, 16
_RECORDS_A_STEP = 2000
_BULK_TURN_SECONDS = TURN_SECONDS * 3 / 4
# A partition's bulk work yields to other work for this long. After that, the records queued behind
# it matter more.
_GIVING_WAY_SECONDS = 0.25
# An idle partition commits too, which keeps its copies' checkpoints fresh, and lets the broker
# close and compact the changelog's last segment.
_IDLE_COMMIT_SECONDS = 300

# A generator that yields wherever its work may pause for the event loop.
Steps = Iterator[None]


class Phase(Enum):
    RESTORING = auto()
    RUNNING = auto()
    # The partition applies no more input, and commits what it has applied.
    CLOSING = auto()
    # This is final. After a fault, a new object takes the partition over.
    STOPPED = auto()


class Host(Protocol):
    """The stage that runs a partition."""

    committer: Committer

    def wake_agent(self) -> None:
        """Tell the agent that the partition has work, or wants other records fetched."""


class Partition(ABC):
    state: PartitionState[Any]
    # Whether the record being applied is bulk work, which can wait for other work.
    is_doing_bulk = False

    def __init__(self, host: Host, replica: Replica, topics: dict[str, str]) -> None:
        """`topics` maps the name under which an input's offset is stored to the input's topic."""
        self.host, self.replica, self.number = host, replica, replica.number
        self.names = {TopicPartition(topic, self.number): name for name, topic in topics.items()}
        self.phase = Phase.RESTORING
        self.inputs = Inputs({})
        self.progressed_at = monotonic()
        self._stopped: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

        # The paused generator of the records that are being applied, if there is one.
        self._step: Steps | None = None
        self._pause_at = self._busy_since = 0.0

        # The batch that is being committed. Applying goes on meanwhile, into the next one.
        self.sealed: Sealed | None = None
        self.has_committed = False
        self._sealed_at = monotonic()
        self._dirty_since: float | None = None
        self._uncommitted_bytes = 0

    @abstractmethod
    async def prepare(self) -> None:
        """Get ready to apply input, now that the state is restored."""

    @abstractmethod
    def apply(self, tp: TopicPartition, records: Iterable[ConsumerRecord]) -> Steps:
        """Apply records, pausing now and then."""

    @abstractmethod
    def count_outputs(self) -> int:
        """Count the unsealed outputs and changed rows, in units of a few hundred bytes."""

    @abstractmethod
    def patience(self) -> float:
        """Return how many seconds the unsealed outputs may wait for their commit."""

    @abstractmethod
    def take_outputs(self, writes: Writes) -> Callable[[Ends], None]:
        """Move the unsealed outputs to `writes`, and return a callback for after their commit."""

    def admissible(self, records: list[ConsumerRecord]) -> int:
        """Return how many of these records, counting from the first, may be applied now."""
        return len(records)

    async def resume_at(self, tp: TopicPartition, offset: int, first: int, end: int) -> int:
        """Return where to resume if the stored `offset` is outside the input's range, or raise."""
        raise InputLost(
            f"{tp.topic} holds offsets {first} to {end}, but the state needs {offset} next: "
            "run tocsin rebuild"
        )

    def is_awaited(self) -> bool:
        """Whether the unsealed outputs are urgent. Under a backlog they are not."""
        return self.patience() == AT_ONCE and self.inputs.buffered_bytes <= _BACKLOG_BYTES

    def offsets(self) -> dict[str, int]:
        """Return the input offsets to store in the progress row."""
        return {name: self.inputs.applied[tp] for tp, name in self.names.items()}

    def on_applied(self) -> None:
        return

    async def accompany(self) -> None:
        """Do background work for as long as the partition runs.

        An exception fails the partition.
        """
        return

    @property
    def running(self) -> bool:
        return self.phase is Phase.RUNNING or self.phase is Phase.CLOSING

    @property
    def has_work(self) -> bool:
        """Whether `process` would do something now."""
        if self._step is not None:
            return self.running
        return self._next_input() is not None and self._has_room()

    @property
    def gives_way(self) -> bool:
        return self.is_doing_bulk and monotonic() < self._busy_since + _GIVING_WAY_SECONDS

    @property
    def is_amid_record(self) -> bool:
        return self._step is not None

    @property
    def is_quiet(self) -> bool:
        """Whether everything that may be applied has been, and is committed."""
        return self._dirty_since is None and self.sealed is None and self._next_input() is None

    def is_held(self, tp: TopicPartition) -> bool:
        """Whether the input's next record may not be applied yet."""
        queue = self.inputs.queues[tp]
        first = queue[0].records[:1] if queue else []
        return self.phase is not Phase.RUNNING or (bool(first) and not self.admissible(first))

    async def run(self) -> None:
        """Own the partition until cancelled, or raise the fault that stops it."""
        try:
            # Wait for the open transaction. Otherwise a batch from before a fault could be written
            # after the probe, and still commit.
            await self.host.committer.finish()
            async with self.replica.restored() as self.state:
                self.inputs = Inputs(await self._first_offsets())
                await self.prepare()
                self.phase, self.progressed_at = Phase.RUNNING, monotonic()
                self.mark_dirty()
                self.host.wake_agent()
                companion = asyncio.create_task(self.accompany())
                companion.add_done_callback(self._fail_with)
                try:
                    raise await self._stopped
                finally:
                    self.stop()
                    companion.cancel()
        finally:
            self.stop()

    def close(self) -> None:
        if self.phase is Phase.RUNNING:
            self.phase = Phase.CLOSING

    def stop(self) -> None:
        self.phase = Phase.STOPPED

    def fail(self, fault: Exception) -> None:
        self.stop()
        if not self._stopped.done():
            self._stopped.set_result(fault)

    def wanted(self) -> dict[TopicPartition, int]:
        """Return the offset to fetch next from each input, or nothing if fetching should pause."""
        is_full = self.inputs.buffered_bytes * self._shares() >= _BUFFERED_BYTES
        return self.inputs.fetched if self.running and not is_full else {}

    def offer(self, batch: Batch) -> None:
        if self._next_input() is None:
            self._busy_since = monotonic()
        self.inputs.add(batch)

    def process(self) -> None:
        """Apply input for one turn of the event loop."""
        now = self.progressed_at = monotonic()
        # Pausing between records is preferred, because a batch can be sealed only there.
        self._pause_at = now + TURN_SECONDS
        while self.has_work and monotonic() <= self._pause_at:
            if self._step is None:
                self._step = self._apply_next()
            for _ in self._step:
                spent = monotonic() - now
                if spent > 2 * TURN_SECONDS or (spent > _BULK_TURN_SECONDS and self.gives_way):
                    return
            self._step = None
            self._note_done()
            self.on_applied()
            self.host.committer.look_at(self)

    def mark_dirty(self) -> None:
        if self._dirty_since is None:
            self._dirty_since = monotonic()
            self.host.committer.wake()

    def commit_due(self) -> float | None:
        """When the next batch should be sealed, or None if it cannot be now."""
        if not self.running or self.sealed is not None or self._step is not None:
            return None
        # Even a read of the state can add index rows, so a batch can fill up without any input.
        if not self._has_room() or not self.has_committed:
            return 0.0
        if self._dirty_since is None:
            return self._sealed_at + _IDLE_COMMIT_SECONDS
        patience = self.patience()
        if self.inputs.buffered_bytes > _BACKLOG_BYTES:
            patience = max(patience, _BACKLOG_PATIENCE_SECONDS)
        if self.replica.runtime.draining:
            return 0.0
        if not patience:
            return self.host.committer.rests_until
        # Round up to a multiple of the patience, so that partitions fall due together and share a
        # transaction.
        return (self._dirty_since // patience + 1) * patience

    def seal(self) -> None:
        """Encode the outputs and the changed rows, which the committer then takes."""
        writes, reached, outputs = Writes(), dict(self.inputs.applied), self.count_outputs()
        is_awaited, after_outputs = self.is_awaited(), self.take_outputs(writes)
        self.state.progress.offsets = self.offsets()
        commit, sealed_at = self.state.seal(), wall_clock()
        writes.add(self.replica.changelog.topic, self.number, commit.rows)

        def afterwards(ends: Ends) -> None:
            self.replica.flush(commit, ends[self.replica.changelog], sealed_at)
            self.inputs.done.update(reached)
            self.has_committed = True
            after_outputs(ends)

        self.sealed = Sealed(writes, outputs, reached, afterwards, is_awaited)
        self._dirty_since, self._uncommitted_bytes, self._sealed_at = None, 0, monotonic()
        if self.has_work:
            self.host.wake_agent()

    def committed(self, ends: Ends) -> None:
        sealed, self.sealed = self.sealed, None
        assert sealed is not None
        sealed.afterwards(ends)
        self.progressed_at = monotonic()
        self._note_done()

    async def _first_offsets(self) -> dict[TopicPartition, int]:
        runtime, tps = self.replica.runtime, list(self.names)
        ends = await runtime.end_offsets(tps)
        async with asyncio.timeout(ASK_SECONDS):
            firsts = await runtime.offsets.beginning_offsets(tps)
        offsets = {}
        for tp, name in self.names.items():
            offset = self.state.progress.offsets.get(name, 0)
            if not firsts[tp] <= offset <= ends[tp]:
                offset = await self.resume_at(tp, offset, firsts[tp], ends[tp])
            offsets[tp] = offset
        return offsets

    def _next_input(self) -> TopicPartition | None:
        for tp, queue in self.inputs.queues.items():
            if queue and not self.is_held(tp):
                return tp
        return None

    def _apply_next(self) -> Steps:
        tp, count = self._next_input(), 0
        assert tp is not None
        offered = self.inputs.queues[tp][0].records[:_RECORDS_A_STEP]

        def while_there_is_room() -> Iterator[ConsumerRecord]:
            nonlocal count
            for record in offered[: self.admissible(offered)]:
                count += 1
                yield record
                if monotonic() > self._pause_at or not self._has_room():
                    return

        self.mark_dirty()
        yield from self.apply(tp, while_there_is_room())
        self._uncommitted_bytes += self.inputs.advance(tp, count)

    def _fail_with(self, ended: asyncio.Future[None]) -> None:
        if not ended.cancelled() and isinstance(fault := ended.exception(), Exception):
            self.fail(fault)

    def _note_done(self) -> None:
        """Count the applied input as done before its commit, if it has produced no output."""
        is_between = self.has_committed and self.sealed is None and self._step is None
        if is_between and self.patience() == EVENTUALLY:
            self.inputs.done.update(self.inputs.applied)

    def _shares(self) -> int:
        return min(max(len(self.host.committer.partitions), _FEWEST_SHARES), _MOST_SHARES)

    def _has_room(self) -> bool:
        shares = self._shares()
        return (
            self._uncommitted_bytes * shares < _UNCOMMITTED_BYTES
            and self.count_outputs() * shares < _UNCOMMITTED_OUTPUTS
        )
