"""Reports on a worker's partitions, for the control topic, the health checks and the gauges."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, cast

from aiokafka import TopicPartition

from tocsin.runtime.partition import Partition
from tocsin.runtime.replica import Replica
from tocsin.runtime.stage import Stage
from tocsin.schemas.control import PartitionReport, StageName, StandbyReport, WarmUp
from tocsin.schemas.time import SECOND, monotonic, wall_clock
from tocsin.streams.context import Context
from tocsin.streams.recipient_partition import RecipientPartition
from tocsin.streams.router_partition import RouterPartition

# A partition with work that has made no progress for this long is reported as stalled. The worker
# is restarted only after `worker.stall_timeout`, since a broker's failover can take this long too.
STALLED_AFTER = 20 * SECOND


def report_partition(
    context: Context, stage: Stage[Any], partition: Partition, ends: dict[TopicPartition, int]
) -> PartitionReport:
    """`ends` are the inputs' end offsets, as far as they are known."""
    now, limit = monotonic(), min(STALLED_AFTER, context.settings.worker.stall_timeout) / SECOND
    applied = partition.inputs.applied
    behind = {p: ends[p] - at for p, at in applied.items() if ends.get(p, 0) > at}
    caught_up = partition.running and partition.is_quiet and all(map(partition.is_held, behind))
    if caught_up:
        partition.progressed_at = now
    progressed_at = max(partition.progressed_at, partition.replica.progressed_at)

    pending = sending = 0
    if isinstance(partition, RecipientPartition) and partition.running:
        pending, sending = partition.state.pending_deliveries, partition.state.issued_deliveries
        due = partition.recipient.next_due()
        has_due_timer = due is not None and due < min(wall_clock(), context.ends_at)
        caught_up &= not (sending or has_due_timer or partition.recipient.needs_resume)
        progressed_at = min(progressed_at, partition.dispatcher.starved_since or now)

    failing_since, fault = stage.faults.get(partition.number, (now, None))
    # A restore that makes progress after a fault does not count as stalled.
    failing_since = max(failing_since, partition.replica.advanced_at)
    # A disk fault is never reported as a stall, because the resulting restart would not fix the
    # disk.
    has_disk_fault = partition.number in stage.disk_faults
    state: Literal["loading", "running", "stalled", "failed"]
    stalled_for = now - min(progressed_at, failing_since)
    if stalled_for > limit and not has_disk_fault:
        state = "stalled"
    elif partition.running and not has_disk_fault:
        state = "running"
    else:
        state = "loading" if fault is None else "failed"

    return PartitionReport(
        cast(StageName, stage.name),
        partition.number,
        state,
        round(partition.replica.loaded, 3),
        sum(behind.values()),
        pending,
        sending,
        caught_up and ends.keys() >= partition.names.keys(),
        fault and fault.partition("\n")[0],
        round(stalled_for * SECOND) if state == "stalled" else 0,
        partition.erasure if isinstance(partition, RouterPartition) else None,
    )


def report_standby(stage: Stage[Any], replica: Replica) -> StandbyReport:
    _, fault = stage.faults.get(replica.number, (0, ""))
    cause = fault.partition("\n")[0] or None
    return StandbyReport(
        cast(StageName, stage.name), replica.number, replica.has_caught_up, replica.lag, cause
    )


def report_warm_up(stages: Sequence[Stage[Any]]) -> WarmUp:
    """Report how far this worker has loaded the partitions that it would take over."""
    wanted = [(s, each) for s in stages for n, each in s.replicas.items() if n in s.share.actives]
    loaded = [1 if replica.has_caught_up else replica.loaded for _, replica in wanted]
    faults = ((replica.name, report_standby(stage, replica).fault) for stage, replica in wanted)
    fault = next((f"{name}: {cause}" for name, cause in faults if cause), None)
    return WarmUp(round(fmean(loaded or [0]), 3), fault)
