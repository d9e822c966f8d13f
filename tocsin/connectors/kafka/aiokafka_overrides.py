"""Every override of aiokafka's internals. Importing this applies them to the whole process."""

from collections.abc import Iterator, Sequence
from typing import Any

from aiokafka import codec
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.producer import sender
from aiokafka.producer.message_accumulator import BatchBuilder, MessageAccumulator
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from tocsin.schemas.time import MILLISECOND, wall_clock

Record = tuple[bytes | None, bytes | None]
Headers = list[tuple[str, bytes]]

# Options for a consumer whose records need only an offset, timestamp, key, value and headers.
# It spares aiokafka's copy of each into a `ConsumerRecord`.
BARE_RECORDS: dict[str, Any] = {"key_deserializer": lambda key: key}

_fail_all = MessageAccumulator.fail_all


def fill(batch: BatchBuilder, records: Sequence[Record], start: int, headers: Headers) -> int:
    """Add records from `start` on to an empty batch, and return how many it took: at least one.

    It calls the compiled builder, past the Python that `BatchBuilder.append` runs for each record.
    """
    append, now, taken = batch._builder.append, wall_clock() // MILLISECOND, 0
    for index in range(start, len(records)):
        key, value = records[index]
        if append(taken, now, key, value, headers) is None:
            break
        taken += 1
    batch._relative_offset = taken
    return taken


def _iterate(fetched: Any) -> Any:
    if fetched._key_deserializer is not BARE_RECORDS["key_deserializer"]:
        return fetched
    fetched._consumer_record = lambda _, record: record
    return fetched._records_iterator


def _contains_abort_marker(_: object, batch: Iterator[Any]) -> bool:
    """Compaction can leave a marker's batch empty. aiokafka would raise there, on every load."""
    marker = next(batch, None)
    return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)


def _fail_all_with_retries(accumulator: Any, error: Exception) -> None:
    """aiokafka raises a KeyError in a callback for each batch that was waiting for a retry."""
    for batches in accumulator._batches.values():
        accumulator._pending_batches.update(batches)
    _fail_all(accumulator, error)


PartitionRecords.__iter__ = _iterate
PartitionRecords._contains_abort_marker = _contains_abort_marker
MessageAccumulator.fail_all = _fail_all_with_retries
# A transaction that begins while the last one's markers are being written is told to try again.
# They take a millisecond or two, and aiokafka would wait for twenty.
sender.BACKOFF_OVERRIDE = 0.003
# aiokafka has no setting for its lz4 level of 9, which takes seven times the CPU to save a sixth.
codec.lz4_encode.__defaults__ = (1,)
