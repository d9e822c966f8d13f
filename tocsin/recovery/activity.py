"""Whether the workers have anything left to do."""

from collections.abc import Iterable

from tocsin.schemas.control import Generations, PartitionReport, WorkerReport


def owned_partitions(workers: Iterable[WorkerReport]) -> dict[tuple[str, int], PartitionReport]:
    """The report of each partition's owner. If two workers claim one, the newer report wins."""
    ordered = sorted(workers, key=lambda worker: worker.time)
    return {(each.stage, each.partition): each for worker in ordered for each in worker.partitions}


def every_partition(generations: Generations) -> set[tuple[str, int]]:
    counts = {"router": generations.event_partitions, "recipient": generations.partitions}
    return {(stage, number) for stage, count in counts.items() for number in range(count)}


def unserved_partitions(
    generations: Generations, workers: Iterable[WorkerReport]
) -> set[tuple[str, int]]:
    """The partitions that no worker is running or loading."""
    owned = owned_partitions(workers).items()
    served = {name for name, report in owned if report.state in ("running", "loading")}
    return every_partition(generations) - served


def all_idle(generations: Generations, workers: Iterable[WorkerReport], since: int) -> bool:
    """Whether every partition has been reported idle after `since`."""
    owned = owned_partitions(worker for worker in workers if worker.time > since)
    expected = generations.event_partitions + generations.partitions
    return len(owned) == expected and all(report.idle for report in owned.values())
