"""A stage: a Faust app with one agent and one table, and the partitions that its group assigns."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Literal, TypeVar

from aiokafka import TopicPartition
from msgspec.structs import replace

from tocsin.runtime.committer import Committer, fence
from tocsin.runtime.context import Runtime, StageSpec
from tocsin.runtime.faust_overrides import App, Fetch
from tocsin.runtime.kafka.clients import BrokerUnreachable
from tocsin.runtime.kafka.fencing import Membership
from tocsin.runtime.partition import Host, Partition
from tocsin.runtime.placement import Member, Share
from tocsin.runtime.replica import Distrusted, Replica
from tocsin.runtime.state.rocks import StoreFault
from tocsin.runtime.waiting import (
    ASK_SECONDS,
    TURN_SECONDS,
    describe,
    is_cancelling,
    keep_going,
    until_beat,
    wait_for,
)
from tocsin.schemas.errors import NewerFormat
from tocsin.schemas.time import SECOND, monotonic

logger = logging.getLogger(__name__)

_OFFSET_INTERVAL_SECONDS = 0.1
_REVIEW_SECONDS = 0.5
_FEW_RECORDS = 16
_LONGEST_LEASE_SECONDS = 3.0
_LONGEST_RETRY_SECONDS = 5.0
# How long a rebalance waits for the requests and the commits that are under way.
_SUSPEND_SECONDS = 2.0
# How long a worker declines partitions after giving one up because of a disk fault. Each new try
# costs a rebalance.
_DISK_RETRY_SECONDS = 60

_P = TypeVar("_P", bound=Partition)
_Role = Literal["active", "standby"] | None


class Stage(Generic[_P]):
    def __init__(
        self, runtime: Runtime, spec: StageSpec, new_partition: Callable[[Host, Replica], _P]
    ) -> None:
        self.name = spec.name
        self.share = Share()
        self.partitions: dict[int, _P] = {}
        # By partition: since when it has been failing, and why.
        self.faults: dict[int, tuple[float, str]] = {}
        # The partitions with a record in too new a format, and when each partition's store last
        # failed.
        self.unreadable: set[int] = set()
        self.disk_faults: dict[int, float] = {}
        # While this is set, the worker keeps its partitions only until others can take them.
        self.is_leaving = False
        self.on_lease: Callable[[], None] = lambda: None
        self.before_rebalance: Callable[[], Awaitable[None]] | None = None
        self.app = App(runtime, spec, self)
        self.committer = Committer(runtime, spec, self.partitions, self)
        self._runtime, self._spec, self._new_partition = runtime, spec, new_partition
        self._roles: dict[int, _Role] = {}
        # By partition: the task of its present role, and those of former ones that have yet to end.
        self._tasks: defaultdict[int, set[asyncio.Task[None]]] = defaultdict(set)
        self._member = Member()
        self._has_settled = False
        # The latest membership. Unlike the committer's, it is kept during a rebalance.
        self._membership = Membership(spec.group, -1, "")
        self._lease_seconds = min(_LONGEST_LEASE_SECONDS, spec.session_timeout / SECOND / 2)
        self._lease_ends = 0.0
        self._published: dict[TopicPartition, int] = {}
        # `_has_moved` signals that the offsets to publish may have changed, and `_poke` that they
        # should be published at once.
        self._has_moved, self._poke = asyncio.Event(), asyncio.Event()
        # The workers that are not in the group, and whether their transactions have been aborted.
        self._departed: dict[str, bool] = {}
        self._has_departures = asyncio.Event()

    @property
    def replicas(self) -> dict[int, Replica]:
        return self.app.table.data.replicas

    @property
    def joined(self) -> bool:
        return self.committer.membership is not None

    @property
    def has_settled(self) -> bool:
        """Whether the stage has ever run its full share. A new worker first gets only standbys."""
        self._has_settled |= (
            self.joined
            and self.share.is_final(self._spec.partitions)
            and all(n in self.partitions and self.partitions[n].running for n in self.share.actives)
        )
        return self._has_settled

    @property
    def has_lease(self) -> bool:
        """Whether the group has recently confirmed that this worker still owns its partitions."""
        return self.joined and monotonic() < self._lease_ends

    @property
    def has_work(self) -> bool:
        return any(partition.has_work for partition in self.partitions.values())

    def chores(self) -> list[Coroutine[None, None, None]]:
        """Return the background loops that must run alongside the Faust app."""
        loops = keep_going(self._publish_offsets), keep_going(self._fence_departed)
        return [self.committer.run(), self._review(), *loops]

    def wanted(self) -> dict[TopicPartition, int]:
        return {
            tp: offset
            for partition in self.partitions.values()
            for tp, offset in partition.wanted().items()
        }

    async def agent(self, fetches: AsyncIterable[Fetch]) -> None:
        """The Faust agent. It applies the input of all partitions, for a few milliseconds each."""
        async for fetch in fetches:
            for batch in fetch.batches:
                if (partition := self.partitions.get(batch.tp.partition)) and partition.running:
                    with _failing(partition):
                        partition.offer(batch)
            pause_at = monotonic() + TURN_SECONDS
            for partition in list(self.partitions.values()):
                if partition.has_work:
                    with _failing(partition):
                        partition.process()
                    if monotonic() > pause_at or partition.is_amid_record:
                        await self._runtime.turns.take(is_bulk=partition.gives_way)
                        pause_at = monotonic() + TURN_SECONDS
            self.committer.wake()
            self._has_moved.set()
            is_trickle = 0 < sum([len(batch.records) for batch in fetch.batches]) < _FEW_RECORDS
            if is_trickle and self._spec.spacing > 1 and not self.has_work:
                await self.committer.let_input_gather()
            fetch.taken.set()

    def wake_agent(self) -> None:
        self.app.wake_agent()

    def wake(self) -> None:
        """Call this when an outside change may have made input admissible, or a commit due."""
        self.committer.wake()
        if self.has_work:
            self.wake_agent()

    async def joining(self) -> Member:
        """Finish the work in flight before a rebalance, and describe this worker to the group.

        Finishing it keeps a partition that moves from repeating work or failing a commit.
        """
        self.committer.membership = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_SUSPEND_SECONDS):
                if self.before_rebalance is not None:
                    await self.before_rebalance()
                await self.committer.finish()
        on_disk = self._runtime.state_dir.partitions(self._spec.generation, self.name)
        self._member = replace(
            self._describe_member(), copies=frozenset({*self.replicas, *on_disk})
        )
        return self._member

    def assigned(self, share: Share, membership: Membership) -> None:
        is_unbroken = membership.follows(self._membership)
        roles: dict[int, _Role] = dict.fromkeys(share.standbys - self.unreadable, "standby")
        roles |= dict.fromkeys(share.actives, "standby" if self._runtime.warming else "active")
        for number in sorted(roles.keys() | self._roles.keys()):
            role = roles.get(number)
            if role != self._roles.get(number) or (role == "active" and not is_unbroken):
                self._change_role(number, role)
        known = self._runtime.known_workers() | self.share.workers
        known |= {worker for worker, is_fenced in self._departed.items() if not is_fenced}
        self._departed = {w: self._departed.get(w, False) for w in sorted(known - share.workers)}
        self.share, self._membership, self.committer.membership = share, membership, membership
        self._lease_ends, self._published = 0.0, {}
        self._has_moved.set()
        self._poke.set()
        self._has_departures.set()
        self.wake()
        actives, standbys = sorted(share.actives), sorted(share.standbys)
        logger.info("%s owns partitions %s, and has standbys of %s", self.name, actives, standbys)

    def confirmed(self, since: float, offsets: dict[TopicPartition, int]) -> None:
        self._has_moved.set()
        self._renew_lease(since, offsets)

    def _renew_lease(self, since: float, offsets: dict[TopicPartition, int]) -> None:
        had_lease = self.has_lease
        self._published = self._published | offsets
        self._lease_ends = max(self._lease_ends, since + self._lease_seconds)
        if not had_lease:
            self.on_lease()

    def evicted(self) -> None:
        self.app.rejoin()

    def take_over(self) -> None:
        """Start running the assigned partitions, now that their generation is the active one.

        During a rebalance it does nothing, because `assigned` will start them.
        """
        for number in sorted(self.share.actives) if self.joined else ():
            self._change_role(number, "active")

    def standbys(self) -> dict[int, Replica]:
        return {n: self.replicas[n] for n, role in self._roles.items() if role == "standby"}

    async def _review(self) -> None:
        while True:
            await until_beat(_REVIEW_SECONDS)
            self._rejoin_with_news()

    def _rejoin_with_news(self) -> None:
        for number in (self.faults.keys() | self.disk_faults.keys()) & self.replicas.keys():
            partition = self.partitions.get(number)
            if self.replicas[number].has_caught_up and (not partition or partition.has_committed):
                self.faults.pop(number, None)
                self.disk_faults.pop(number, None)
        for number, at in list(self.disk_faults.items()):
            if number not in self._roles and monotonic() - at > _DISK_RETRY_SECONDS:
                del self.disk_faults[number]
        now, warm_ups = self._describe_member(), self.share.warm_ups
        is_warm = bool(warm_ups) and warm_ups <= now.caught_up | now.declined
        has_news = (now.declined, now.leaving) != (self._member.declined, self._member.leaving)
        if self.joined and (has_news or (is_warm and warm_ups & now.caught_up)):
            self.app.rejoin()

    async def release_all(self) -> None:
        self.committer.membership = None
        for number in list(self._roles):
            self._change_role(number, None)
        await asyncio.gather(*set().union(*self._tasks.values()), return_exceptions=True)

    def _describe_member(self) -> Member:
        spec = self._spec
        # After a disk fault every partition is declined, because the next store would fail too.
        declined = frozenset(range(spec.partitions) if self.disk_faults else self.unreadable)
        caught_up = {n for n, replica in self.standbys().items() if replica.is_caught_up}
        caught_up |= {n for n, partition in self.partitions.items() if partition.running}
        return Member(
            name=self._runtime.worker,
            group_epoch=self._membership.group_epoch,
            caught_up=frozenset(caught_up - declined),
            declined=declined,
            standbys=spec.standbys,
            leaving=self.is_leaving,
        )

    def _change_role(self, number: int, role: _Role) -> None:
        former = set(self._tasks[number])
        for task in former:
            if not task.cancelling():
                task.cancel()
        if partition := self.partitions.pop(number, None):
            partition.stop()
        if role is None or number not in self.disk_faults:
            self.faults.pop(number, None)
        replica = self.app.table.data.replica(number)
        if role == "active":
            self.partitions[number] = self._new_partition(self, replica)
        self._roles[number] = role
        task = asyncio.create_task(self._hold(number, role, former))
        self._tasks[number].add(task)
        task.add_done_callback(self._tasks[number].discard)

    async def _hold(self, number: int, role: _Role, former: set[asyncio.Task[None]]) -> None:
        replica, pause = self.replicas[number], 0.1
        if former:
            await asyncio.wait(former)
            former.clear()
        if role is None:
            await replica.close()
            del self._roles[number], self.replicas[number]
            return
        while not is_cancelling():
            started = monotonic()
            try:
                if role == "active":
                    await self.partitions[number].run()
                await replica.follow()
            except (Exception, asyncio.CancelledError) as error:
                if is_cancelling():
                    raise
                self._failed(number, error)
                is_wiped = isinstance(error, Distrusted)
            pause = 0.2 if monotonic() - started > 30 else min(2 * pause, _LONGEST_RETRY_SECONDS)
            await asyncio.sleep(pause / 4 if is_wiped else pause)
            if role == "active":
                self.partitions[number] = self._new_partition(self, replica)

    def _failed(self, number: int, error: BaseException) -> None:
        if isinstance(error, NewerFormat):
            self.unreadable.add(number)
        elif isinstance(error, StoreFault):
            self.disk_faults[number] = monotonic()
        is_closed = isinstance(error, asyncio.CancelledError)
        cause = "its Kafka client was closed" if is_closed else describe(error)
        since, known = self.faults.get(number, (monotonic(), None))
        self.faults[number] = since, cause
        if cause != known:
            logger.warning("%s partition %d will be loaded again: %s", self.name, number, cause)

    async def _fence_departed(self) -> None:
        await wait_for(self._has_departures, None if all(self._departed.values()) else 0)
        if worker := next((w for w, is_fenced in self._departed.items() if not is_fenced), None):
            try:
                async with asyncio.timeout(ASK_SECONDS):
                    await fence(self._runtime.kafka, self._spec.transactional_id(worker))
            except BrokerUnreachable as error:
                raise ConnectionError from error
            if worker in self._departed:
                self._departed[worker] = True

    async def _publish_offsets(self) -> None:
        """Commit the input offsets to the consumer group, which also renews the lease.

        A partition resumes from the offsets in its state. The group's offsets only show the lag,
        and let other stages keep pace.
        """
        renew_at = self._lease_ends - self._lease_seconds * 2 / 3
        await wait_for(self._has_moved, max(0, renew_at - monotonic() - _OFFSET_INTERVAL_SECONDS))
        await wait_for(self._poke, _OFFSET_INTERVAL_SECONDS)
        offsets = self._published | {
            tp: offset
            for partition in self.partitions.values()
            for tp, offset in partition.inputs.done.items()
        }
        started, membership = monotonic(), self._membership
        is_fresh = started < self._lease_ends - self._lease_seconds * 2 / 3
        if not (self.joined and offsets) or (is_fresh and offsets == self._published):
            return
        async with asyncio.timeout(ASK_SECONDS):
            await self.app.commit_offsets(offsets)
        if membership == self._membership:
            self._renew_lease(started, offsets)


@contextmanager
def _failing(partition: Partition) -> Iterator[None]:
    """Catch an exception and fail only this partition, so that the agent goes on."""
    try:
        yield
    except Exception as fault:
        partition.fail(fault)
