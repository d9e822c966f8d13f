"""`steady`, `pushes`, `crowd` and `holds`: what a push costs a worker, and how long a DM waits."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from statistics import median

from benchmarks.figures import Result, Row, latency_row, rounded
from benchmarks.installation import TALKERS, Installation, open_installation
from benchmarks.rig import Bench, cpu_seconds, memory_mb, metered
from benchmarks.workloads import Event, Script, user
from tocsin.schemas.time import MINUTE, SECOND, to_datetime, wall_clock

SLOW_RATE = 20
_PEOPLE_A_REQUEST = 500


async def steady(bench: Bench) -> Result:
    result, sizes = (
        Result("steady: from producing a DM to its request; and an idle worker"),
        bench.sizes,
    )
    async with open_installation(bench) as tocsin:
        await tocsin.populate(TALKERS)
        pid = tocsin.start().pid
        await tocsin.catch_up()
        await tocsin.waits_for(sizes.rate, sizes.latency_seconds)  # it warms the broker
        for rate in (SLOW_RATE, sizes.rate):
            async with metered(bench, pid) as cost:
                waits = [
                    await tocsin.waits_for(rate, sizes.latency_seconds)
                    for _ in range(bench.repeats)
                ]
            row = result.rows[f"{rate} a second"] = latency_row(waits)
            row |= _cores(bench, cost.cpu, cost.broker_cpu, cost.wall)
            result.keys |= {f"{key}_at_{rate}": row[key] for key in ("p50_ms", "p99_ms")}
        await asyncio.sleep(2 * sizes.rest_seconds)
        async with metered(bench, pid) as idle:
            await asyncio.sleep(sizes.latency_seconds * bench.repeats)
        await tocsin.stop()
        before = bench.broker_cpu()
        await asyncio.sleep(idle.wall)
        for_worker = idle.broker_cpu - (bench.broker_cpu() - before)
    result.rows["idle"] = _cores(bench, idle.cpu, for_worker, idle.wall)
    result.keys["idle_cores"] = rounded((idle.cpu + for_worker) / idle.wall)
    return result


def _cores(bench: Bench, cpu: float, broker_cpu: float, seconds: float) -> Row:
    broker = None if bench.broker_pid is None else rounded(broker_cpu / seconds)
    return {"cores": rounded(cpu / seconds), "broker_cores": broker}


class _Costs:
    """A worker's CPU for each unit of some kinds of work, beside the plain sender's for a push."""

    def __init__(self, tocsin: Installation, pid: int) -> None:
        self._tocsin, self._pid = tocsin, pid
        self._samples: dict[str, list[tuple[float, float]]] = {}
        self._plain: list[float] = []

    async def measure(self, name: str, units: int, work: Awaitable[object]) -> None:
        sizes, before, start = (
            self._tocsin.rig.bench.sizes,
            cpu_seconds(self._pid),
            time.monotonic(),
        )
        await work
        seconds = time.monotonic() - start
        await asyncio.sleep(sizes.rest_seconds)  # the last results become outcomes
        cpu = cpu_seconds(self._pid) - before
        self._samples.setdefault(name, []).append((cpu / units * 1e6, units / seconds))
        self._plain.append(await self._tocsin.phones.plain_cpu_us(sizes.pushes))

    def add_to(self, result: Result, key: str) -> None:
        result.rows["plain sender"] = {"cpu_us": rounded(median(self._plain))}
        for name, samples in self._samples.items():
            cpu, rate = (rounded(median(each)) for each in zip(*samples, strict=True))
            result.rows[name] = {"cpu_us": cpu, "per_second": rate}
            result.ratio(key.format(name), "cpu_us", name, "plain sender")


async def _dms(tocsin: Installation, people: list[int]) -> None:
    await tocsin.waits(await tocsin.dms(people))


async def _open_to_all(tocsin: Installation, people: int) -> int:
    """The talkers stay outside, so that their badges stay. Returns the number of readers."""
    readers = [user(number) for number in range(TALKERS, people)]
    await tocsin.send(tocsin.script.channel("all", readers))
    await tocsin.catch_up()
    return len(readers)


async def _to_all(tocsin: Installation, event: Event, readers: int) -> None:
    tocsin.phones.others.clear()
    await tocsin.send([event])
    await tocsin.until(lambda: len(tocsin.phones.others) >= readers)


def _mention_all(script: Script) -> Event:
    script.move_to(wall_clock())
    return script.message("all", "host", mention_all=True)


async def pushes(bench: Bench) -> Result:
    people = bench.sizes.pushes
    result = Result(f"pushes: a worker's CPU for a push and its outcome, among {people:,} people")
    async with open_installation(bench) as tocsin:
        await tocsin.populate(people)
        costs = _Costs(tocsin, tocsin.start().pid)
        await tocsin.catch_up()
        for _ in range(bench.repeats):
            await costs.measure("dm", people, _dms(tocsin, list(range(people))))
        readers = await _open_to_all(tocsin, people)
        for _ in range(bench.repeats):
            broadcast = _to_all(tocsin, _mention_all(tocsin.script), readers)
            await costs.measure("broadcast", readers, broadcast)
    costs.add_to(result, "{}_cost_vs_plain_sender")
    return result


async def crowd(bench: Bench) -> Result:
    sizes, people = bench.sizes, bench.sizes.people
    result = Result(f"crowd: one workspace of {people:,} people, in which no table is empty")
    async with open_installation(bench) as tocsin:
        await tocsin.live_in(people)
        costs = _Costs(tocsin, pid := tocsin.start().pid)
        await costs.measure("load", tocsin.events, tocsin.catch_up())
        # Nobody gets two, so each is read from the disk.
        drawn = tocsin.script.random.sample(range(people), people)
        for repeat in range(bench.repeats):
            some = drawn[repeat :: bench.repeats][: sizes.pushes]
            await costs.measure("dm", len(some), _dms(tocsin, some))
        readers = await _open_to_all(tocsin, people)
        await asyncio.sleep(sizes.rest_seconds)
        idle, busy = await tocsin.waits_for(SLOW_RATE, sizes.latency_seconds), list[float]()

        async def broadcast() -> None:
            await tocsin.send([_mention_all(tocsin.script)])
            others = tocsin.phones.others
            busy.extend(await tocsin.waits_while(SLOW_RATE, lambda: len(others) < readers))

        await costs.measure("broadcast", readers, broadcast())
        result.keys["crowd_memory_mb"] = round(memory_mb(pid, "RssAnon"))
    costs.add_to(result, "crowd_{}_vs_plain_sender")
    _compare_waits(result, "crowd_busy_vs_idle", idle, busy)
    return result


def _compare_waits(result: Result, key: str, idle: list[float], busy: list[float]) -> None:
    for name, waits in ("a DM, idle", idle), ("a DM, meanwhile", busy):
        result.rows[name] = {
            "p50_ms": rounded(median(waits) * 1000),
            "longest_ms": rounded(max(waits) * 1000),
        }
    result.ratio(key, "p50_ms", "a DM, meanwhile", "a DM, idle")


def holding(script: Script, user_ids: list[str], until: int) -> Iterator[Event]:
    """Quiet hours that hold a request for each person, up to a whole minute within 23 hours."""
    start, end = (f"{to_datetime(at):%H:%M}" for at in (wall_clock() - MINUTE, until))
    rules = [{"start": start, "end": end, "mode": "hold"}]
    for first in range(0, len(user_ids), _PEOPLE_A_REQUEST):
        part = user_ids[first : first + _PEOPLE_A_REQUEST]
        yield from (script.event("quiet_hours.updated", user_id=u, rules=rules) for u in part)
        yield script.event("notification.requested", user_ids=part, category="news")


async def holds(bench: Bench) -> Result:
    sleepers = [f"sleeper{number}" for number in range(bench.sizes.held_people)]
    result = Result(f"holds: quiet hours end for {len(sleepers):,} people, each with a push")
    async with open_installation(bench) as tocsin:
        await tocsin.populate(TALKERS)
        pid, arrived = tocsin.start().pid, tocsin.phones.others
        await tocsin.catch_up()
        idle, began = await tocsin.waits_for(SLOW_RATE, bench.sizes.latency_seconds), wall_clock()
        await tocsin.send(tocsin.script.phones(sleepers))
        await tocsin.catch_up()
        # Holding the pushes takes up to twice as long as loading the phones did.
        morning = ((3 * wall_clock() - 2 * began + 5 * SECOND) // MINUTE + 1) * MINUTE
        await tocsin.send(holding(tocsin.script, sleepers, morning))
        await tocsin.catch_up()
        if arrived or wall_clock() > morning:
            raise tocsin.rig.failure("the quiet hours ended before all pushes were held")
        await asyncio.sleep((morning - wall_clock()) / SECOND)
        async with metered(bench, pid) as cost:
            busy = await tocsin.waits_while(SLOW_RATE, lambda: len(arrived) < len(sleepers))
    result.rows["held pushes"] = {
        "cpu_us": rounded(cost.cpu / len(sleepers) * 1e6),
        "per_second": rounded(len(sleepers) / cost.wall),
    }
    _compare_waits(result, "holds_busy_vs_idle", idle, busy)
    return result
