"""Every override of Faust's internals.

Faust keeps the consumer group, the assignment, the agents and the tables. Replaced are:

- Fetching. Faust costs a quarter of a millisecond per record, hides transaction markers, and can
  skip records when it seeks or pauses. Here one message carries a whole fetch, and each batch says
  where it starts and ends, so its receiver can prove that it missed nothing.
- Recovery. Faust's hangs on a trailing marker, reloads partitions that it kept, and resumes before
  it seeks. Here the owner of a partition loads it, and says from where it wants records.
- The consumer's thread. Here it runs on the worker's event loop: threads that take turns at the
  interpreter lock cost every request to Kafka a millisecond or more.
- Placement, in `assignor.py`. Faust's gives a worker its share before it has any of the state.
- Commits and the producer. Offsets are stored with the state, in the owner's transaction.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from faust.app.base import BootStrategy
from faust.serializers.schemas import Schema
from faust.stores.base import Store
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types.tuples import TP, ConsumerMessage
from mode import Service
from mode.utils.futures import maybe_async

from tocsin.connectors.kafka.aiokafka_overrides import BARE_RECORDS
from tocsin.connectors.kafka.clients import close, new_consumer
from tocsin.schemas.time import MILLISECOND
from tocsin.settings import Settings
from tocsin.streams.assignor import Assignor
from tocsin.streams.placement import Member, Share
from tocsin.tables.state import PartitionState
from tocsin.tables.store import Key, encode_key

# Faust's services log each start and stop under the module of their class.
logging.getLogger(__name__).setLevel(logging.CRITICAL)

_POLL_SECONDS = 1.0
# Also the longest that a partition waits to be fetched again after it was full or loading.
_FETCH_WAIT_MS = 100
# For each partition. Compressed records take several times as much once they are read.
_FETCH_BYTES = 128 * 1024
# A member hears of a rebalance by its heartbeat, and the whole group waits for that.
_HEARTBEAT_MS = 300
_REBALANCE_TIMEOUT_MS = 120_000


@dataclass(slots=True)
class Batch:
    """Every committed record of the offsets from `start` up to `end`; `wanted` was asked for."""

    place: TopicPartition
    wanted: int
    start: int
    end: int
    records: list[ConsumerRecord]


@dataclass(slots=True)
class Fetch:
    batches: list[Batch]
    taken: asyncio.Event = field(default_factory=asyncio.Event)


class Owner(Protocol):
    """The stage behind an app."""

    def wanted(self) -> dict[TopicPartition, int]: ...

    async def joining(self) -> Member: ...

    def assigned(self, share: Share, group_generation: int) -> None: ...


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    """A plain service, for all its name."""

    app: "App"
    wait_for_shutdown = False
    start, maybe_start, stop = Service.start, Service.maybe_start, Service.stop
    crash = Service.crash  # type: ignore[assignment]
    _stop_children, _stop_futures = Service._stop_children, Service._stop_futures
    _is_interrupted = False

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        settings = self.app.settings
        session_ms = settings.worker.session_timeout // MILLISECOND
        return new_consumer(
            settings.kafka,
            group_id=self.app.conf.id,
            partition_assignment_strategy=[self.app.assignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(_HEARTBEAT_MS, session_ms // 4),
            rebalance_timeout_ms=_REBALANCE_TIMEOUT_MS,
            request_timeout_ms=_REBALANCE_TIMEOUT_MS + 10_000,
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
        """End the wait for records, because other partitions are wanted now."""
        self._is_interrupted = True
        if self._consumer is not None and (fetcher := self._consumer._fetcher) is not None:
            for waiter in fetcher._fetch_waiters:
                fetcher._notify(waiter)

    def rejoin(self) -> None:
        if self._consumer is not None:
            self._consumer._coordinator.request_rejoin()

    async def fetch(self, wanted: Mapping[TopicPartition, int]) -> list[Batch]:
        consumer = self._ensure_consumer()
        fetcher, subscriptions = consumer._fetcher, consumer._subscription
        consumer._coordinator.check_errors()
        with subscriptions.fetch_context():  # or aiokafka leaves the group as idle
            assignment = subscriptions.subscription and subscriptions.subscription.assignment
            if (
                assignment is None
                or not assignment.active
                or subscriptions.reassignment_in_progress
            ):
                await asyncio.sleep(0.05)
                return []
            _steer(consumer, assignment, wanted)
            if not fetcher._records and not self._is_interrupted:
                waiter = fetcher._create_fetch_waiter()
                timer = self.loop.call_later(_POLL_SECONDS, fetcher._notify, waiter)
                await waiter
                timer.cancel()
            self._is_interrupted = False
            if not assignment.active or subscriptions.reassignment_in_progress:
                return []
            # `getmany` would wait on after a fetch of markers alone, though the position moved.
            # Right after a rebalance, the buffer may still hold partitions that have gone.
            states = {p: assignment.state_value(p) for p in fetcher._records if p in assignment.tps}
            starts = {p: s.position for p, s in states.items() if s.has_valid_position}
            records = await fetcher.fetched_records((), timeout=0)
        return [
            Batch(place, wanted[place], start, states[place].position, records.get(place, []))
            for place, start in starts.items()
            if place in wanted and states[place].position != start
        ]


def _steer(
    consumer: AIOKafkaConsumer, assignment: Any, wanted: Mapping[TopicPartition, int]
) -> None:
    for place in assignment.tps:
        state, offset = assignment.state_value(place), wanted.get(place)
        if offset is None:
            if not state.paused:
                consumer.pause(place)
            continue
        if not state.has_valid_position or state.position != offset:
            consumer.seek(place, offset)
        if state.paused:
            consumer.resume(place)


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
            batches = await self._thread.fetch(self.app.owner.wanted())
            if not batches:
                continue
            fetch = Fetch(batches)
            await self.callback(self._message_of(fetch))
            # A rebalance empties Faust's queues. What was not taken is simply wanted again.
            timer = self.loop.call_later(_POLL_SECONDS, fetch.taken.set)
            await fetch.taken.wait()
            timer.cancel()

    def _message_of(self, fetch: Fetch) -> ConsumerMessage:
        first, value = fetch.batches[0], cast(bytes, fetch)
        return ConsumerMessage(
            first.place.topic,
            first.place.partition,
            first.start,
            timestamp=0.0,
            timestamp_type=1,
            headers=None,
            key=None,
            value=value,
            checksum=None,
            serialized_value_size=0,
            generation_id=self.app.consumer_generation_id,
        )

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's watchdog goes by its own commits, so the worker has another."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Tables(TableManager):
    app: "App"

    async def on_start(self) -> None:
        self._tables_registered.set()
        await self.add_runtime_dependency(self.app._fetcher)

    def on_partitions_revoked(self, revoked: set[TP]) -> None:
        """The app tells the owner, for whom it can wait."""

    async def on_rebalance(
        self, assigned: set[TP], revoked: set[TP], newly_assigned: set[TP], generation_id: int = 0
    ) -> None:
        self.app.owner.assigned(self.app.assignor.share, generation_id)
        self.app.flow_control.resume()
        self.app.consumer.resume_flow()
        self.app.on_rebalance_end()


class _Rows(Mapping[Key, object]):
    def __init__(self, store: "PartitionedStore") -> None:
        self._store = store

    def __getitem__(self, key: Key) -> object:
        if isinstance(key, tuple) and len(key) > 1:
            for state in self._store.states():
                table = state.WORKSPACE.TABLES.get(str(key[0]))
                if table is not None and (stored := state.store.get(encode_key(key))) is not None:
                    return table.decode(stored)
        raise KeyError(key)

    def __iter__(self) -> Iterator[Key]:
        return (key for state in self._store.states() for key, _ in state.rows())

    def __len__(self) -> int:
        return sum(1 for _ in self)


class PartitionedStore(Store[Key, object]):
    """A table's committed rows in the partitions that this worker owns, read from their stores."""

    def __post_init__(self) -> None:
        self.states: Callable[[], list[PartitionState[Any]]] = list
        self.data = cast(Any, _Rows(self))

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("rows change only by a processor's step, and load only by their owner")

    __setitem__ = __delitem__ = apply_changelog_batch = _refuse
    backup_partition = restore_backup = reset_state = _refuse


class Table(faust.Table[Key, object]):
    data: PartitionedStore

    def _new_store(self) -> PartitionedStore:
        return PartitionedStore("memory://", self.app, self, loop=self.loop)


class AsFetched(Schema[Any, Any]):
    """Hands a `Fetch` to the agent as it is."""

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False
    enable_web = False


class App(faust.App):
    BootStrategy = _ConsumerOnly
    assignor: Assignor

    def __init__(self, group: str, settings: Settings, owner: Owner) -> None:
        self.settings = settings
        self.owner = owner
        super().__init__(
            group,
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

    @property
    def has_consumer(self) -> bool:
        return self._consumer_thread._consumer is not None

    def want_more(self) -> None:
        self._consumer_thread.interrupt()

    def rejoin(self) -> None:
        self._consumer_thread.rejoin()

    async def commit_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Raises unless this worker is still a member of its group."""
        await self._consumer_thread._ensure_consumer().commit(dict(offsets))

    async def _on_partitions_revoked(self, revoked: set[TP]) -> None:
        """The consumer joins the group once this returns."""
        self.assignor.member = await self.owner.joining()
        await super()._on_partitions_revoked(revoked)

    def _crash(self, reason: BaseException) -> None:
        """The crash of any of the app's services ends here."""
        self.on_crash(reason)
        super()._crash(reason)

    @property
    def _consumer_thread(self) -> _ConsumerThread:
        assert isinstance(self.consumer, _Consumer)
        return self.consumer._thread

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Nothing is kept on disk, which may be read-only."""

    async def _producer_flush(self, logger: Any) -> None:
        """There is no producer of Faust's to flush."""
