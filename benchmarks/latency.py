"""`latency`: the whole way from a commit in Postgres to a provider's request."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import count

import psycopg

from benchmarks.figures import Result, Row, latency_row, rounded
from benchmarks.ours import Worker
from benchmarks.phones import Phones, open_phones
from benchmarks.rig import Bench, Rig, cpu_seconds, memory_mb, open_rig
from benchmarks.workloads import Event, Script, Step
from tocsin.connectors.postgres.connection import connect
from tocsin.connectors.postgres.schema import migrate
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.testing.processes import Process

_WORKSPACES = 4
_TALKERS = 2000


@dataclass
class _Route:
    """From an application's connection to the phones. The relay reads our log's table too."""

    rig: Rig
    phones: Phones
    application: psycopg.AsyncConnection
    processes: list[Process] = field(default_factory=list)

    async def commit(self, event: Event) -> int:
        """Returns the instant at which the commit was asked for."""
        insert = "insert into tocsin.events (workspace, body) values (%s, %s)"
        await self.application.execute(insert, [event.workspace, event.raw])
        await self.application.execute("notify tocsin")
        asked_at = wall_clock()
        await self.application.commit()
        return asked_at

    async def for_a_while(
        self, next_dm: Callable[[], tuple[str, Event]], rate: int, seconds: float
    ) -> list[float]:
        """Commit DMs at a steady rate, and return their latencies."""
        committed, arrived, start = dict[str, int](), self.phones.dms, time.perf_counter()
        while len(committed) < rate * seconds:
            await asyncio.sleep(start + len(committed) / rate - time.perf_counter())
            message_id, event = next_dm()
            committed[message_id] = await self.commit(event)
        await self.rig.until(lambda: arrived.keys() >= committed.keys(), *self.processes)
        return [(arrived.pop(key).at - at) / SECOND for key, at in committed.items()]

    def cpu(self) -> float:
        return sum(cpu_seconds(process.pid) for process in self.processes)


@asynccontextmanager
async def _open_route(bench: Bench) -> AsyncIterator[_Route]:
    async with AsyncExitStack() as stack:
        assert bench.postgres is not None
        url = stack.enter_context(bench.postgres.database())
        phones = await stack.enter_async_context(open_phones())
        values = {**phones.settings, "postgres.url": url}
        rig = await stack.enter_async_context(open_rig(bench, values))
        await rig.create_ours()
        with connect(rig.settings.postgres) as connection:
            migrate(connection)
        application = await stack.enter_async_context(await psycopg.AsyncConnection.connect(url))
        yield _Route(rig, phones, application)


async def _start_ours(route: _Route, population: list[Event]) -> Worker:
    mirror = route.rig.start_module("tocsin", "mirror")
    worker = await Worker.start(route.rig)
    route.processes += [mirror, worker.process]
    await worker.play(Step("population", population))
    return worker


def _dms(scripts: Sequence[Script], people: int) -> Callable[[], tuple[str, Event]]:
    """DMs to the people in turn, so that none overtakes another to the same person."""
    numbers = count()

    def next_dm() -> tuple[str, Event]:
        number = next(numbers)
        script, recipient = scripts[number % people % len(scripts)], number % people
        script.move_to(wall_clock())
        event = script.dm(recipient, people)
        return f"dm{recipient}-{script.seqs[f'dm{recipient}']}", event

    return next_dm


async def latency(bench: Bench) -> Result:
    sizes = bench.sizes
    result = Result(f"latency: Postgres commit to provider request, {sizes.rate} events a second")
    for side in ("ours", "bare_relay"):
        if side in bench.sides:
            async with _open_route(bench) as route:
                result.rows[side] = await _latency_of(side, route)
    result.ratio("p99_vs_bare_relay", "p99_ms", "ours", "bare_relay")
    return result


async def _latency_of(side: str, route: _Route) -> Row:
    bench, rig = route.rig.bench, route.rig
    rate, seconds = bench.sizes.rate, bench.sizes.latency_seconds
    people = min(_TALKERS, bench.sizes.people)
    scripts = [Script(wall_clock(), f"workspace{number}") for number in range(_WORKSPACES)]
    next_dm = _dms(scripts, people)
    profiled: AbstractAsyncContextManager[None] = nullcontext()
    if side == "ours":
        worker = await _start_ours(route, [e for s in scripts for e in s.dm_ring(people)])
        profiled = worker.profiled()
    else:
        route.processes += [rig.start_module("benchmarks.relay", r) for r in ("mirror", "worker")]
        await rig.until_ready(*route.processes)
    await route.for_a_while(next_dm, rate, seconds / 2)
    async with profiled:
        cpu, broker_cpu = route.cpu(), bench.broker_cpu()
        repeats = [await route.for_a_while(next_dm, rate, seconds) for _ in range(bench.repeats)]
    events = sum(map(len, repeats))
    broker_cpu = rounded((bench.broker_cpu() - broker_cpu) / events * 1e6)
    return latency_row(repeats) | {
        "cpu_us": rounded((route.cpu() - cpu) / events * 1e6),
        "peak_mb": round(sum(memory_mb(process.pid) for process in route.processes)),
        "broker_cpu_us": None if bench.broker_pid is None else broker_cpu,
    }
