"""How a worker's partitions are doing: for the control topic, the health checks and the gauges."""

from time import monotonic
from typing import Any, Literal

from aiokafka import TopicPartition

from tocsin.schemas.control import PartitionReport
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.streams.context import Context
from tocsin.streams.partition import Partition
from tocsin.streams.recipient_partition import RecipientPartition
from tocsin.streams.stage import Stage


def report_partition(
    context: Context, stage: Stage[Any], partition: Partition, ends: dict[TopicPartition, int]
) -> PartitionReport:
    """`ends` are the inputs' end offsets, as far as they are known."""
    now, limit = monotonic(), context.settings.worker.stall_timeout / SECOND
    behind = {p: ends[p] - at for p, at in partition.applied.items() if ends.get(p, 0) > at}
    caught_up = partition.running and partition.is_quiet and all(map(partition.is_held, behind))
    if caught_up or partition.is_queued:
        partition.progressed_at = now
    if partition.running and partition.has_committed:
        stage.faults.pop(partition.number, None)

    failing_since, fault = stage.faults.get(partition.number, (now, None))
    state: Literal["loading", "running", "stalled", "failed"]
    if now - min(partition.progressed_at, failing_since) > limit:
        state = "stalled"
    elif partition.running:
        state = "running"
    else:
        state = "loading" if fault is None else "failed"

    pending = sending = 0
    if isinstance(partition, RecipientPartition) and partition.running:
        pending = partition.state.pending_deliveries
        sending, due = partition.sending, partition.recipient.next_due()
        has_due_timer = due is not None and due < min(wall_clock(), context.ends_at)
        caught_up &= not (sending or has_due_timer or partition.recipient.needs_resume)
    return PartitionReport(
        partition.stage,
        partition.number,
        state,
        round(partition.loaded, 3),
        sum(behind.values()),
        pending,
        sending,
        caught_up and ends.keys() >= partition.inputs.keys(),
        fault and fault.partition("\n")[0],
    )
