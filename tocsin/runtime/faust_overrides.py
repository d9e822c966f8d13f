"""Every override of Faust's internals.

Faust still runs the consumer group, the agents and the tables. These parts are replaced:

- Fetching. Faust costs a quarter of a millisecond per record, hides transaction markers, and can
  skip records when it seeks or pauses. Here one message carries a whole fetch, and each batch says
  where it starts and ends, so its receiver can prove that it missed nothing.
- Recovery. Faust hangs if a changelog ends with a transaction marker, reloads partitions that it
  kept, and resumes before it seeks. Here a partition's owner restores it, and says where to fetch.
- The consumer's thread. Here the consumer runs on the worker's event loop, because contention for
  the GIL would add a millisecond or more to every request to Kafka.
- Placement, in `assignor.py`. Faust gives a worker partitions before it has their state.
- Commits and the producer, in `committer.py`. Offsets are stored with the state.
"""

import asyncio
import logging
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from faust.app.base import BootStrategy
from faust.serializers.schemas import Schema
from faust.stores.base import Store
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types.tuples import TP, ConsumerMessage
from mode import Service
from mode.utils.futures import maybe_async

from tocsin.runtime.assignor import Assignor
from tocsin.runtime.context import Runtime, StageSpec
from tocsin.runtime.inputs import Batch
from tocsin.runtime.kafka.aiokafka_overrides import BARE_RECORDS
from tocsin.runtime.kafka.clients import close, new_consumer
from tocsin.runtime.kafka.fencing import Membership
from tocsin.runtime.placement import Member, Share
from tocsin.runtime.replica import Replica
from tocsin.runtime.state.store import Key
from tocsin.schemas.time import MILLISECOND

# Silence Faust's services, which log each start and stop under the module of their class.
logging.getLogger(__name__).setLevel(logging.CRITICAL)

_POLL_SECONDS = 1.0
# This is also the longest delay before fetching resumes for a partition that was full or restoring.
_FETCH_WAIT_MS = 100
# The longer wait applies once no partition is paused, and none has had a record for a while.
_IDLE_FETCH_WAIT_MS, _IDLE_AFTER_SECONDS = 800, 2.0
# The limit for each partition. Compressed records take several times as much memory once
# decompressed.
_FETCH_BYTES = 128 * 1024
# Heartbeats are frequent because a member learns of a rebalance from one, and the whole group waits
# until it has.
_HEARTBEAT_MS = 300
# A rebalance waits this much longer than the session timeout for a member that seems alive but does
# not rejoin. Nothing is sent meanwhile, and a healthy member needs two seconds at most.
_REJOIN_MS = 5000
# A request to join waits for the rebalance, and then for the coordinator's answer.
_JOIN_ANSWER_MS = 30_000


@dataclass(slots=True)
class Fetch:
    """The message that makes the agent run once. It has no batches if only old work is left."""

    # Any assigned partition. Faust uses it to route the message to the agent.
    tp: TopicPartition
    batches: list[Batch]
    taken: asyncio.Event = field(default_factory=asyncio.Event)


class Owner(Protocol):
    """The stage, as its Faust app sees it."""

    @property
    def has_work(self) -> bool: ...

    def wanted(self) -> dict[TopicPartition, int]: ...

    async def agent(self, fetches: AsyncIterable[Fetch]) -> None: ...

    async def joining(self) -> Member: ...

    def assigned(self, share: Share, membership: Membership) -> None: ...


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    """Faust's consumer thread, turned into a plain service on the worker's event loop."""

    app: "App"
    wait_for_shutdown = False
    start, maybe_start, stop = Service.start, Service.maybe_start, Service.stop
    crash = Service.crash  # type: ignore[assignment]
    _stop_children, _stop_futures = Service._stop_children, Service._stop_futures
    _is_interrupted = False
    _busy_at = 0.0

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        session_ms = self.app.spec.session_timeout // MILLISECOND
        return new_consumer(
            self.app.runtime.kafka,
            group_id=self.app.conf.id,
            partition_assignment_strategy=[self.app.assignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(_HEARTBEAT_MS, session_ms // 4),
            rebalance_timeout_ms=session_ms + _REJOIN_MS,
            request_timeout_ms=session_ms + _REJOIN_MS + _JOIN_ANSWER_MS,
            fetch_max_wait_ms=_FETCH_WAIT_MS,
            max_partition_fetch_bytes=_FETCH_BYTES,
            **BARE_RECORDS,
        )

    async def on_stop(self) -> None:
        if self._consumer is not None:
            await close(self._consumer)
        self._consumer = None

    async def call_thread(self, fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return await maybe_async(fun(*args, **kwargs))

    def interrupt(self) -> None:
        """End the wait for records, because the agent has work or wants other partitions."""
        self._is_interrupted = True
        if self._consumer is not None and (fetcher := self._consumer._fetcher) is not None:
            for waiter in fetcher._fetch_waiters:
                fetcher._notify(waiter)

    def rejoin(self) -> None:
        if self._consumer is not None:
            self._consumer._coordinator.request_rejoin()

    def membership(self) -> Membership:
        coordinator = self._ensure_consumer()._coordinator
        return Membership(coordinator.group_id, coordinator.generation, coordinator.member_id)

    async def fetch(self, owner: Owner) -> Fetch | None:
        consumer, wanted = self._ensure_consumer(), owner.wanted()
        fetcher, subscriptions = consumer._fetcher, consumer._subscription
        consumer._coordinator.check_errors()
        with subscriptions.fetch_context():  # or aiokafka leaves the group as idle
            assignment = subscriptions.subscription and subscriptions.subscription.assignment
            if (
                assignment is None
                or not assignment.active
                or subscriptions.reassignment_in_progress
                # Faust learns of new partitions after aiokafka, and crashes on a message for one.
                or self.app.rebalancing
            ):
                await asyncio.sleep(0.05)
                return None
            _steer(consumer, assignment, wanted)
            if not (fetcher._records or self._is_interrupted or owner.has_work):
                waiter = fetcher._create_fetch_waiter()
                timer = self.loop.call_later(_POLL_SECONDS, fetcher._notify, waiter)
                await waiter
                timer.cancel()
            self._is_interrupted = False
            if not assignment.active or subscriptions.reassignment_in_progress:
                return None
            # `getmany` is not used, because it keeps waiting after a fetch that held only
            # transaction markers, although the position has moved. Right after a rebalance, the
            # buffer may still hold revoked partitions.
            states = {p: assignment.state_value(p) for p in fetcher._records if p in assignment.tps}
            starts = {p: s.position for p, s in states.items() if s.has_valid_position}
            records = await fetcher.fetched_records((), timeout=0)
        if starts or len(wanted) < len(assignment.tps):
            self._busy_at = self.loop.time()
        is_idle = self.loop.time() > self._busy_at + _IDLE_AFTER_SECONDS
        fetcher._fetch_max_wait_ms = _IDLE_FETCH_WAIT_MS if is_idle else _FETCH_WAIT_MS
        batches = [
            Batch(tp, wanted[tp], start, states[tp].position, records.get(tp, []))
            for tp, start in starts.items()
            if tp in wanted and states[tp].position != start
        ]
        if assignment.tps and (batches or owner.has_work):
            return Fetch(next(iter(assignment.tps)), batches)
        return None


def _steer(
    consumer: AIOKafkaConsumer, assignment: Any, wanted: Mapping[TopicPartition, int]
) -> None:
    for tp in assignment.tps:
        state, offset = assignment.state_value(tp), wanted.get(tp)
        if offset is None:
            if not state.paused:
                consumer.pause(tp)
            continue
        if not state.has_valid_position or state.position != offset:
            consumer.seek(tp, offset)
        if state.paused:
            consumer.resume(tp)


class _Consumer(driver.Consumer):
    app: "App"
    _thread: _ConsumerThread

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    async def threadsafe_partitions_revoked(self, receiver_loop: Any, revoked: set[TP]) -> None:
        await self.on_partitions_revoked(revoked)

    async def threadsafe_partitions_assigned(
        self, receiver_loop: Any, assigned: set[TP], generation_id: int = 0
    ) -> None:
        await self.on_partitions_assigned(assigned, generation_id)

    async def _drain_messages(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            if (fetch := await self._thread.fetch(self.app.owner)) is None:
                continue
            await self.callback(self._message_of(fetch))
            # A rebalance empties Faust's queues, so the agent may never get this fetch. Its records
            # are then fetched again.
            timer = self.loop.call_later(_POLL_SECONDS, fetch.taken.set)
            await fetch.taken.wait()
            timer.cancel()

    def _message_of(self, fetch: Fetch) -> ConsumerMessage:
        return ConsumerMessage(
            fetch.tp.topic,
            fetch.tp.partition,
            offset=0,
            timestamp=0.0,
            timestamp_type=1,
            headers=None,
            key=None,
            value=cast(bytes, fetch),
            checksum=None,
            serialized_value_size=0,
            generation_id=self.app.consumer_generation_id,
        )

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Turn off Faust's watchdog, which relies on Faust's commits. The worker has its own."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Tables(TableManager):
    app: "App"

    async def on_start(self) -> None:
        self._tables_registered.set()
        await self.add_runtime_dependency(self.app._fetcher)

    def on_partitions_revoked(self, revoked: set[TP]) -> None:
        """Do nothing. `App._on_partitions_revoked` tells the stage, because it can wait for it."""

    async def on_rebalance(
        self, assigned: set[TP], revoked: set[TP], newly_assigned: set[TP], generation_id: int = 0
    ) -> None:
        self.app.owner.assigned(self.app.assignor.share, self.app._consumer_thread.membership())
        self.app.flow_control.resume()
        self.app.consumer.resume_flow()
        self.app.on_rebalance_end()


class _Rows(Mapping[Key, object]):
    """The committed rows of the copies that have caught up."""

    def __init__(self, replicas: Mapping[int, Replica]) -> None:
        self._replicas = replicas.values()

    def __getitem__(self, key: Key) -> object:
        for replica in self._replicas:
            if replica.has_caught_up and (row := replica.state.row(key)) is not None:
                return row
        raise KeyError(key)

    def __iter__(self) -> Iterator[Key]:
        return (key for r in self._replicas if r.has_caught_up for key, _ in r.state.rows())

    def __len__(self) -> int:
        return sum(1 for _ in self)


class ReplicaStore(Store[Key, object]):
    """A table's store: this worker's copy of each partition that it owns or is a standby of."""

    app: "App"

    def __post_init__(self) -> None:
        self.replicas: dict[int, Replica] = {}
        self.data = cast(Any, _Rows(self.replicas))

    def replica(self, number: int) -> Replica:
        if number not in self.replicas:
            self.replicas[number] = Replica(self.app.runtime, self.app.spec, number)
        return self.replicas[number]

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("rows change only by a processor's step, and load only by their owner")

    __setitem__ = __delitem__ = apply_changelog_batch = _refuse
    backup_partition = restore_backup = reset_state = _refuse


class Table(faust.Table[Key, object]):
    data: ReplicaStore

    def _new_store(self) -> ReplicaStore:
        return ReplicaStore("memory://", self.app, self, loop=self.loop)


class _AsFetched(Schema[Any, Any]):
    """A schema that passes a `Fetch` to the agent without deserialising it."""

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False
    enable_web = False


class App(faust.App):
    BootStrategy = _ConsumerOnly
    assignor: Assignor

    def __init__(self, runtime: Runtime, spec: StageSpec, owner: Owner) -> None:
        self.runtime, self.spec, self.owner = runtime, spec, owner
        super().__init__(
            spec.group,
            loop=asyncio.get_running_loop(),
            Table=Table,
            TableManager=_Tables,
            PartitionAssignor=Assignor,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            web_enabled=False,
        )
        self.on_crash: Callable[[BaseException], None] = lambda _: None
        self.assignor.partitions = spec.partitions
        table = self.Table(spec.name, changelog_topic=self.topic(spec.changelog, acks=False))
        assert isinstance(table, Table)
        self.table = table
        source = self.topic(*spec.sources, schema=_AsFetched(), acks=False)
        self.agent(source, name=spec.name)(owner.agent)

    @property
    def has_consumer(self) -> bool:
        return self._consumer_thread._consumer is not None

    def wake_agent(self) -> None:
        self._consumer_thread.interrupt()

    def rejoin(self) -> None:
        self._consumer_thread.rejoin()

    async def commit_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Commit offsets outside a transaction. It raises if this worker has left its group."""
        await self._consumer_thread._ensure_consumer().commit(dict(offsets))

    async def _on_partitions_revoked(self, revoked: set[TP]) -> None:
        """Let the stage prepare for the rebalance. The consumer rejoins once this returns."""
        self.assignor.member = await self.owner.joining()
        await super()._on_partitions_revoked(revoked)

    def _crash(self, reason: BaseException) -> None:
        """Report a crash. Faust calls this when any of the app's services crashes."""
        self.on_crash(reason)
        super()._crash(reason)

    @property
    def _consumer_thread(self) -> _ConsumerThread:
        assert isinstance(self.consumer, _Consumer)
        return self.consumer._thread

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Create no directories. Faust stores nothing, and the file system may be read-only."""

    async def _producer_flush(self, logger: Any) -> None:
        """Do nothing, because Faust's producer is turned off."""
