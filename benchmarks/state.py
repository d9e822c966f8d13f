"""`restore`: loading a worker's state from the changelogs."""

import json
import shutil
from collections.abc import Iterable
from itertools import islice

from benchmarks.figures import Result, Row, cost_row
from benchmarks.ours import Worker, worker_on_own_time
from benchmarks.rig import Bench, Cost, memory_mb, open_rig
from benchmarks.workloads import Event, Script, Step, community
from tocsin.runtime.kafka.reader import read_changelog

_EVENTS_A_STEP = 10_000

# A partition, a key and a value.
StoredRow = tuple[int, bytes, bytes]


async def restore(bench: Bench) -> Result:
    result = Result("restore: for each changelog row that a new process loads")
    async with worker_on_own_time(bench) as worker:
        rig, loads = worker.rig, []
        await _play(worker, community(Script(), bench.sizes.restore_people))
        rows = [
            (number, key, value)
            for stage in ("router", "recipient")
            for number in range(rig.partitions)
            for key, value in (
                await read_changelog(rig.kafka, rig.topics.changelog(stage), number)
            ).items()
        ]
        for _ in range(bench.repeats):
            await worker.stop()
            shutil.rmtree(rig.state_dir)
            worker = await Worker.start(rig, own_time=True)
            loads.append(worker.load)
        result.rows["ours"] = _load_row(bench, loads, len(rows), memory_mb(worker.process.pid))
    if "plain_faust" in bench.sides:
        # Evenly spread, to keep the mix. Every partition has a progress row under the same key.
        distinct = list({row[1]: row for row in rows}.values())
        sample = distinct[:: max(1, len(distinct) // bench.sizes.faust_restore_rows)]
        result.rows["plain_faust"] = await _faust_restore(bench, sample)
    result.ratio("restore_vs_plain_faust", "per_second", "ours", "plain_faust")
    return result


async def _faust_restore(bench: Bench, rows: list[StoredRow]) -> Row:
    async with open_rig(bench) as rig:
        changelog, loads = f"{rig.topics.prefix}.rows", []
        await rig.create(changelog, config={"cleanup.policy": "compact"})
        await rig.write(changelog, ((number, None, key, value) for number, key, value in rows))
        await rig.create(rig.topics.events)
        for _ in range(bench.repeats):
            process = rig.start_module("benchmarks.plain_faust", "restore", len(rows))
            await rig.until(lambda p=process: "}\n" in p.log, process)
            load = json.loads(process.log.splitlines()[-1])
            scale = len(rows) / load["rows"]
            loads.append(Cost(load["cpu"] * scale, load["wall"] * scale))
            peak_mb = memory_mb(process.pid)
            process.kill()
    return _load_row(bench, loads, len(rows), peak_mb)


def _load_row(bench: Bench, loads: list[Cost], rows: int, peak_mb: float) -> Row:
    row = cost_row(bench, loads, rows, peak_mb) | {"rows": rows}
    del row["broker_cpu_us"]
    return row


async def _play(worker: Worker, events: Iterable[Event]) -> None:
    rest = iter(events)
    while step := list(islice(rest, _EVENTS_A_STEP)):
        await worker.play(Step("events", step))
