"""`fanout` and `dm`: the cost of an event up to the deliveries topic, on every side."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from itertools import zip_longest
from statistics import median
from typing import Protocol

from benchmarks import baselines, workloads
from benchmarks.figures import Result, Row, cost_row, rounded
from benchmarks.ours import Send, up_to_deliveries
from benchmarks.rig import Bench, Cost, memory_mb
from benchmarks.workloads import Round, Step, Workload
from tocsin.schemas.errors import TocsinError

_SIDES = ("ours", "kafka_streams", "kafka_streams_at_least_once", "plain_faust")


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
    meters: dict[str, _Meter] = {}
    async with AsyncExitStack() as held:
        for side_name in (each for each in _SIDES if each in bench.sides):
            if side_name == "plain_faust":
                before, measured = workload.short[:1], workload.short[1:]
            else:
                before, measured = workload.short + workload.warm_up, workload.measured
            side = await held.enter_async_context(_open(bench, side_name, workload))
            for step in [workload.population, *(s for each in before for s in each.steps)]:
                agreement.check(side_name, step, (await side.play(step, False))[1])
            meters[side_name] = _Meter(side, measured)
        # The sides take turns, so that each meets the machine's changes of speed.
        for turn in zip_longest(*(meter.steps for meter in meters.values())):
            for (side_name, meter), placed in zip(meters.items(), turn, strict=True):
                if placed is not None:
                    agreement.check(side_name, placed[1], await meter.play(*placed))
        result.rows |= {side_name: meter.row(bench) for side_name, meter in meters.items()}
    for side_name in (each for each in meters if each != "ours"):
        result.ratio(f"{name}_vs_{side_name}", "cpu_us", side_name, "ours")
    return result


def _open(bench: Bench, name: str, workload: Workload) -> AbstractAsyncContextManager[Side]:
    if name == "ours":
        return up_to_deliveries(bench)
    if name == "plain_faust":
        return baselines.plain_faust(bench, workload)
    guarantee = "exactly_once_v2" if name == "kafka_streams" else "at_least_once"
    return baselines.kafka_streams(bench, workload, guarantee)


class _Meter:
    """One side's measured rounds."""

    def __init__(self, side: Side, rounds: list[Round]) -> None:
        self.steps = [(number, step) for number, each in enumerate(rounds) for step in each.steps]
        self._side, self._events, self._sent = side, rounds[0].events, 0.0
        self._costs = [Cost() for _ in rounds]
        self._shares = [defaultdict[str, float](float) for _ in rounds]

    async def play(self, number: int, step: Step) -> list[Send]:
        cost, sends = await self._side.play(step, True)
        self._costs[number].add(cost, step.weight)
        self._shares[number][step.name] += cost.cpu * step.weight
        self._sent += len(sends) * step.weight
        return sends

    def row(self, bench: Bench) -> Row:
        row = cost_row(bench, self._costs, self._events, memory_mb(self._side.pid))
        row["sends"] = rounded(self._sent / self._events / len(self._costs))
        for step_name in self._shares[0] if len(self._shares[0]) > 1 else ():
            cpu = median(share[step_name] for share in self._shares)
            row[f"{step_name}_cpu_us"] = rounded(cpu / self._events * 1e6)
        return row
