"""Whether the workers have anything left to do."""

from collections.abc import Iterable

from tocsin.schemas.control import Generations, PartitionReport, WorkerReport


def owned_partitions(workers: Iterable[WorkerReport]) -> dict[tuple[str, int], PartitionReport]:
    """Each partition as its owner last saw it. Of two claims, the newer report's counts."""
    ordered = sorted(workers, key=lambda worker: worker.time)
    return {(each.stage, each.partition): each for worker in ordered for each in worker.partitions}


def all_idle(generations: Generations, workers: Iterable[WorkerReport], since: int) -> bool:
    """Whether every partition has been reported idle after `since`."""
    owned = owned_partitions(worker for worker in workers if worker.time > since)
    expected = generations.event_partitions + generations.partitions
    return len(owned) == expected and all(report.idle for report in owned.values())
