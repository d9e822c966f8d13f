"""Tocsin's producer and consumer: aiokafka's, with overrides of its internals.

The overrides affect only these instances, because Tocsin also runs inside other people's processes.
aiokafka constructs its internal objects itself, so their classes are swapped afterwards. The
overrides of its connections are in `network.py`.
"""

import asyncio
import logging
import struct
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.client import CoordinationType
from aiokafka.codec import lz4_encode
from aiokafka.consumer.fetcher import Fetcher, FetchResult, PartitionRecords
from aiokafka.errors import CorruptRecordException, IllegalOperation, RecordTooLargeError
from aiokafka.producer.message_accumulator import BatchBuilder, MessageAccumulator
from aiokafka.producer.sender import BACKOFF_OVERRIDE, AddPartitionsToTxnHandler, Sender
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.util import calc_crc32c
from aiokafka.structs import OffsetAndMetadata

from tocsin.runtime.kafka.fencing import Membership, commit_offsets
from tocsin.runtime.kafka.network import Network
from tocsin.schemas.time import MILLISECOND, wall_clock

logger = logging.getLogger(__name__)

Record = tuple[bytes | None, bytes | None]
Headers = list[tuple[str, bytes]]

# Options for a consumer whose records need only an offset, timestamp, key, value and headers. They
# save aiokafka from copying each record into a `ConsumerRecord`.
BARE_RECORDS: dict[str, Any] = {"bare_records": True}

# Byte positions in the header of a record batch.
_LENGTH, _AFTER_LENGTH, _CRC, _ATTRIBUTES, _CODEC, _RECORDS = 8, 12, 17, 21, 22, 61
_NO_CODEC, _LZ4 = 0, 3
_WORTH_COMPRESSING_BYTES = 1024
_FIRST_MARKER_WAIT_SECONDS = 0.002
_LONGEST_MARKER_WAIT_SECONDS = 0.1
_REFETCH_SECONDS = 0.5


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        Network.take_over(self.client)
        self._message_accumulator.__class__ = _Accumulator
        self._sender.__class__ = _Sender

    async def send(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super().send(*arguments, **options)
        except IllegalOperation:
            self._raise_failure()
            raise

    async def send_batch(self, batch: BatchBuilder, topic: str, *, partition: int) -> Any:
        try:
            return await super().send_batch(batch, topic, partition=partition)
        except IllegalOperation:
            self._raise_failure()
            raise

    async def add_group(self, group: str) -> None:
        """Add the group to the transaction, so that its offsets can be sent afterwards."""
        self._ensure_transactional()
        await asyncio.shield(self._txn_manager.add_offsets_to_txn({}, group))

    async def send_offsets(
        self, membership: Membership, offsets: Mapping[TopicPartition, int]
    ) -> None:
        await commit_offsets(self._sender, membership, offsets)

    async def write_marker(self, tp: TopicPartition) -> None:
        """Commit a transaction without records. That appends a marker, which no consumer sees."""
        await self.begin_transaction()
        self._txn_manager.maybe_add_partition_to_txn(tp)
        await self.commit_transaction()

    def _ensure_transactional(self) -> None:
        super()._ensure_transactional()
        self._raise_failure()

    def _raise_failure(self) -> None:
        """Raise the producer's fatal error, if it has had one, such as being fenced.

        aiokafka would hide that cause, and report the next call as an illegal operation.
        """
        if (failure := self._message_accumulator._exception) is not None:
            raise failure


def fill(batch: BatchBuilder, records: Sequence[Record], start: int, headers: Headers) -> int:
    """Add records from `start` on to an empty batch, and return how many fitted: at least one.

    It calls the compiled builder directly, to skip the Python code that `BatchBuilder.append` runs
    for each record.
    """
    append, now, taken = batch._builder.append, wall_clock() // MILLISECOND, 0
    for index in range(start, len(records)):
        key, value = records[index]
        if append(taken, now, key, value, headers) is None:
            break
        taken += 1
    batch._relative_offset = taken
    return taken


class _QuickLz4Batch(BatchBuilder):  # type: ignore[misc]
    """A batch compressed at LZ4 level 1.

    aiokafka always uses level 9, which takes seven times the CPU to save a sixth of the size.
    """

    _buffer: bytearray | None

    def _build(self) -> bytearray:
        if self._buffer is None:
            self._buffer = _compressed(super()._build())
        return self._buffer


def _compressed(plain: bytearray) -> bytearray:
    if len(plain) < _WORTH_COMPRESSING_BYTES:
        return plain
    batch = plain[:_RECORDS]
    batch += lz4_encode(bytes(plain[_RECORDS:]), level=1)
    if len(batch) >= len(plain):
        return plain
    batch[_CODEC] |= _LZ4
    struct.pack_into(">i", batch, _LENGTH, len(batch) - _AFTER_LENGTH)
    struct.pack_into(">I", batch, _CRC, calc_crc32c(batch[_ATTRIBUTES:]))
    return batch


class _Accumulator(MessageAccumulator):  # type: ignore[misc]
    def create_builder(self, **serializers: Any) -> BatchBuilder:
        if self._compression_type != _LZ4:
            return super().create_builder(**serializers)
        is_transactional = getattr(self._txn_manager, "transactional_id", None) is not None
        return _QuickLz4Batch(
            self._batch_size, _NO_CODEC, is_transactional=is_transactional, **serializers
        )

    def fail_all(self, exception: Exception) -> None:
        """Fail every batch, without the KeyError that aiokafka raises for one awaiting a retry."""
        for batches in self._batches.values():
            self._pending_batches.update(batches)
        super().fail_all(exception)
        for batch in self._pending_batches:
            _keep_from_log(batch._drain_waiter)

    def reenqueue(self, batch: Any) -> None:
        """Queue a batch for a retry, unless `fail_all` has run: that would raise a KeyError."""
        if self._exception is None:
            super().reenqueue(batch)


def _keep_from_log(waiter: Any) -> None:
    """Stop asyncio from logging the future's exception. The caller gets it from a batch."""
    if waiter and waiter.done() and not waiter.cancelled():
        waiter.exception()


class _Sender(Sender):  # type: ignore[misc]
    marker_wait = _FIRST_MARKER_WAIT_SECONDS

    def _fail_all(self, task: Any) -> None:
        if (manager := self._txn_manager) and manager._transaction_waiter is None:
            # aiokafka uses this future here, but creates it only with the first transaction.
            manager._transaction_waiter = task.get_loop().create_future()
        super()._fail_all(task)
        _keep_from_log(self._txn_manager and self._txn_manager.wait_for_transaction_end())

    async def _do_txn_offset_commit(self, offsets: object, group_id: str) -> None:
        """Only signal that the group was added. `Producer.send_offsets` sends the offsets."""
        *_, added = self._txn_manager._pending_txn_offsets.popleft()
        added.set_result(None)

    async def _do_add_partitions_to_txn(self, tps: set[TopicPartition]) -> Any:
        owner = self._txn_manager.transactional_id
        node_id = await self._find_coordinator(CoordinationType.TRANSACTION, owner)
        return await _AddPartitions(self, tps).do(node_id)


class _AddPartitions(AddPartitionsToTxnHandler):  # type: ignore[misc]
    def handle_response(self, resp: Any) -> Any:
        """Retry sooner than aiokafka while the last transaction's markers are being written.

        The broker refuses a new transaction until then. The markers usually take a millisecond or
        two, and aiokafka would wait for twenty.
        """
        wait = super().handle_response(resp)
        if wait != BACKOFF_OVERRIDE:
            self._sender.marker_wait = _FIRST_MARKER_WAIT_SECONDS
            return wait
        wait = self._sender.marker_wait
        self._sender.marker_wait = min(
            self._sender.marker_wait * 1.25, _LONGEST_MARKER_WAIT_SECONDS
        )
        return wait


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    def __init__(self, *, bare_records: bool = False, **options: Any) -> None:
        self._bare_records = bare_records
        super().__init__(**options)
        Network.take_over(self._client)

    @property
    def is_cut_off(self) -> bool:
        """Whether no broker answers at all. The failover of a single broker does not count."""
        return bool(self._client.is_cut_off)

    async def commit_any(self, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        """As `commit`, but also for partitions that are not assigned to this member."""
        await self._coordinator.commit_offsets(self._subscription.subscription.assignment, offsets)

    @property
    def _fetcher(self) -> Any:
        return self._own_fetcher

    @_fetcher.setter
    def _fetcher(self, fetcher: Any) -> None:
        """Swap the fetcher's class on assignment, because `start` may fetch before it returns."""
        if fetcher is not None:
            fetcher.__class__ = _Fetcher
            fetcher.records_class = _BareRecords if self._bare_records else _Records
            fetcher.damaged = {}
        self._own_fetcher = fetcher


class _Fetcher(Fetcher):  # type: ignore[misc]
    """A fetcher that fetches a corrupt batch again until it is intact, while others go on.

    aiokafka would raise, and lose the records that it had just taken from the other partitions.
    """

    records_class: type["_Records"]
    # By partition: the offset of the last corrupt batch, and when to fetch it again.
    damaged: dict[TopicPartition, tuple[int, float]]

    def refuse(self, tp: TopicPartition, offset: int) -> None:
        if self.damaged.get(tp, (None,))[0] != offset:
            logger.error(
                "the records of %s, partition %d, at offset %d are damaged: fetching them again "
                "until they come whole. If that partition's lag grows, give it another leader",
                *tp,
                offset,
            )
        self.damaged[tp] = (offset, time.monotonic() + _REFETCH_SECONDS)

    def _get_actions_per_node(self, assignment: Any) -> Any:
        if self.damaged:
            now = time.monotonic()
            resting = {tp for tp, (_, until) in self.damaged.items() if now < until}
            tps = assignment.tps - resting
            assignment = SimpleNamespace(tps=tps, state_value=assignment.state_value)
        return super()._get_actions_per_node(assignment)

    async def _proc_fetch_request(self, assignment: Any, node_id: int, request: Any) -> Any:
        has_news = await super()._proc_fetch_request(assignment, node_id, request)
        for tp, fetched in list(self._records.items()):
            if type(fetched) is FetchResult:
                if type(records := fetched._partition_records) is PartitionRecords:
                    records.__class__ = self.records_class
                    records._records_iterator = records.until_damage(self)
                    # The records and their iterator form a reference cycle. Without this, a fetch
                    # that is dropped unread, as after a pause, would keep its buffer until the next
                    # full garbage collection, which is rare.
                    weakref.finalize(fetched, setattr, records, "_records_iterator", None)
            elif isinstance(fetched._error, RecordTooLargeError):
                # Brokers send the first batch whatever its size, so this error means that the
                # batch's length is corrupt. aiokafka has skipped a record, so step back.
                del self._records[tp]
                state = assignment.state_value(tp)
                state.consumed_to(state.position - 1)
                self.refuse(tp, state.position)
        return has_news


class _Records(PartitionRecords):  # type: ignore[misc]
    def __iter__(self) -> Any:
        return self._records_iterator

    def until_damage(self, fetcher: _Fetcher) -> Iterator[Any]:
        try:
            yield from self._unpack_records()
        except CorruptRecordException:
            fetcher.refuse(self._tp, self.next_fetch_offset)

    def _contains_abort_marker(self, next_batch: Iterator[Any]) -> bool:
        """Allow for a marker batch that compaction has emptied, on which aiokafka raises."""
        marker = next(next_batch, None)
        return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)


class _BareRecords(_Records):
    def _consumer_record(self, tp: TopicPartition, record: Any) -> Any:
        return record
