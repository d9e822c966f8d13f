"""`million`: one worker with far more people than its cache holds."""

import shutil
from itertools import islice
from statistics import median

from benchmarks.figures import Result, Row, rounded
from benchmarks.ours import Worker, worker_on_own_time
from benchmarks.rig import Bench, Cost, bytes_in, memory_mb, metered
from benchmarks.workloads import WINDOW, Script, Step, community, user

_PEOPLE_AT_A_TIME = 10_000
# The worker is waited for this often, so that no wait outlasts the harness's patience.
_PEOPLE_A_BACKLOG = 100_000
# Few enough that a thread's memory of message IDs, like the workspace's of event IDs, fills up.
_STEADY_THREADS = 1000
_STEADY_ROUNDS = 8


async def million(bench: Bench) -> Result:
    people, script = bench.sizes.million_people, Script()
    result = Result(f"million: {people:,} people on one worker, with their state on disk")
    rows, keys = result.rows, result.keys
    async with worker_on_own_time(bench) as worker:
        rig = worker.rig
        rows["taken in"] = _row(worker, await _populate(worker, script, people))
        for name, micros in (await _push_costs(worker, script, people)).items():
            rows[f"a push, {name}"] = {"cpu_us": micros}
            keys[f"{name}_push_cpu_us"] = micros
        keys["steady_stream_growth_mb"] = await _steady_growth(worker, script, people)
        rows["after a steady stream"] = _row(worker)
        await worker.stop()
        worker = await Worker.start(rig, own_time=True)
        rows["restarted on its folder"] = _row(worker, worker.load)
        await worker.stop()
        shutil.rmtree(rig.state_dir)
        worker = await Worker.start(rig, own_time=True)
        rows["loaded from the changelogs"] = _row(worker, worker.load)
    peaks = [result.figure(name, "peak_mb") for name, row in rows.items() if "peak_mb" in row]
    keys["million_people_peak_mb"] = max(peaks)
    keys["million_people_disk_mb"] = result.figure("after a steady stream", "disk_mb")
    return result


def _row(worker: Worker, cost: Cost | None = None) -> Row:
    pid = worker.process.pid
    return {
        "rss_mb": round(memory_mb(pid, "VmRSS")),
        "peak_mb": round(memory_mb(pid)),
        "disk_mb": rounded(bytes_in(worker.rig.state_dir) / 2**20),
        "cpu_s": cost and rounded(cost.cpu),
        "wall_s": cost and rounded(cost.wall),
    }


async def _populate(worker: Worker, script: Script, people: int) -> Cost:
    """The events are made and written while the worker applies the earlier ones."""
    async with metered(worker.rig.bench, worker.process.pid) as cost:
        for first in range(0, people, _PEOPLE_AT_A_TIME):
            events = list(community(script, min(_PEOPLE_AT_A_TIME, people - first), first))
            if not first % _PEOPLE_A_BACKLOG:
                await worker.ask("settle")
            await worker.rig.produce(Step("population", events))
        await worker.ask("settle")
    return cost


async def _push_costs(worker: Worker, script: Script, people: int) -> dict[str, float]:
    """DMs to people from all over, who must come from the disk, and then to the same again."""
    bench, pairs = worker.rig.bench, range(0, people, 2)
    size = min(bench.sizes.cold_dms, len(pairs) // bench.repeats)
    drawn = iter(script.random.sample(pairs, size * bench.repeats))
    costs: dict[str, list[float]] = {"cold": [], "warm": []}
    while numbers := list(islice(drawn, size)):
        for name, samples in costs.items():
            cost = await worker.play(_dms(script, numbers), measured=name == "cold")
            samples.append(cost.cpu / size * 1e6)
    return {name: rounded(median(samples)) for name, samples in costs.items()}


async def _steady_growth(worker: Worker, script: Script, people: int) -> float:
    pairs, resident = range(0, min(2 * _STEADY_THREADS, people), 2), []
    for _ in range(_STEADY_ROUNDS):
        numbers = script.random.choices(pairs, k=worker.rig.bench.sizes.steady_events)
        await worker.play(_dms(script, numbers))
        resident.append(memory_mb(worker.process.pid, "VmRSS"))
    return rounded(resident[-1] - resident[_STEADY_ROUNDS // 2 - 1])


def _dms(script: Script, numbers: list[int]) -> Step:
    script.move_to(script.at + WINDOW)
    return Step("dms", [script.message(f"dm{number}", user(number + 1)) for number in numbers])
