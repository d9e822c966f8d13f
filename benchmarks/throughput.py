"""`fanout` and `dm`: the cost of an event up to the deliveries topic, on every side."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from statistics import median
from typing import Protocol

from benchmarks import baselines, workloads
from benchmarks.figures import Result, Row, cost_row, rounded
from benchmarks.ours import Send, up_to_deliveries
from benchmarks.rig import Bench, Cost, memory_mb
from benchmarks.workloads import Round, Step, Workload
from tocsin.schemas.errors import TocsinError


class Side(Protocol):
    pid: int

    async def play(self, step: Step, measured: bool) -> tuple[Cost, list[Send]]: ...


class Agreement:
    """Holds every side to the sends of the first one that played a step."""

    def __init__(self) -> None:
        self._first: dict[int, tuple[str, Counter[tuple[object, ...]]]] = {}

    def check(self, side: str, step: Step, sends: Iterable[Send]) -> None:
        # Tocsin counts at the send, and the baselines at the decision.
        found = Counter(send if step.exact else send[:4] for send in sends)
        first, expected = self._first.setdefault(id(step), (side, found))
        if found != expected:
            missing, extra = expected - found, found - expected
            raise TocsinError(
                f"{side} and {first} disagree in a step '{step.name}': {side} lacks "
                f"{missing.total()} sends, such as {list(missing)[:3]}, and adds "
                f"{extra.total()}, such as {list(extra)[:3]}"
            )


async def fanout(bench: Bench) -> Result:
    return await _compare(bench, "fanout", workloads.fanout(bench.sizes, bench.repeats))


async def dm(bench: Bench) -> Result:
    return await _compare(bench, "dm", workloads.dm(bench.sizes, bench.repeats))


async def _compare(bench: Bench, name: str, workload: Workload) -> Result:
    result, agreement = Result(f"{name}: for each event, up to the deliveries topic"), Agreement()
    for side_name in ("ours", "kafka_streams", "kafka_streams_at_least_once", "plain_faust"):
        if side_name not in bench.sides:
            continue
        if side_name == "plain_faust":
            before, measured = workload.short[:1], workload.short[1:]
        else:
            before, measured = workload.short + workload.warm_up, workload.measured
        async with _open(bench, side_name, workload) as side:
            for step in [workload.population, *(s for each in before for s in each.steps)]:
                agreement.check(side_name, step, (await side.play(step, False))[1])
            result.rows[side_name] = await _measure(bench, side_name, side, measured, agreement)
        if side_name != "ours":
            result.ratio(f"{name}_vs_{side_name}", "cpu_us", side_name, "ours")
    return result


def _open(bench: Bench, name: str, workload: Workload) -> AbstractAsyncContextManager[Side]:
    if name == "ours":
        return up_to_deliveries(bench)
    if name == "plain_faust":
        return baselines.plain_faust(bench, workload)
    guarantee = "exactly_once_v2" if name == "kafka_streams" else "at_least_once"
    return baselines.kafka_streams(bench, workload, guarantee)


async def _measure(
    bench: Bench, name: str, side: Side, rounds: list[Round], agreement: Agreement
) -> Row:
    costs, shares, sent = [], [], 0.0
    for each in rounds:
        costs.append(Cost())
        shares.append(defaultdict[str, float](float))
        for step in each.steps:
            cost, sends = await side.play(step, True)
            agreement.check(name, step, sends)
            costs[-1].add(cost, step.weight)
            shares[-1][step.name] += cost.cpu * step.weight
            sent += len(sends) * step.weight
    events = rounds[0].events
    row = cost_row(bench, costs, events, memory_mb(side.pid))
    row["sends"] = rounded(sent / events / len(rounds))
    if len(shares[0]) > 1:
        for step_name in shares[0]:
            cpu = median(share[step_name] for share in shares)
            row[f"{step_name}_cpu_us"] = rounded(cpu / events * 1e6)
    return row
