"""Starting plain Faust and Kafka Streams, and playing steps to them."""

import asyncio
import os
import shutil
import subprocess
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import msgspec
from aiokafka import AIOKafkaConsumer

from benchmarks.ours import Send
from benchmarks.rig import (
    PATIENCE_SECONDS,
    ROOT,
    Bench,
    Cost,
    Rig,
    compiler_seconds,
    metered,
    open_rig,
)
from benchmarks.workloads import PROBES, Step, Workload
from tocsin.schemas.errors import TocsinError
from tocsin.testing.processes import Process
from tocsin.testing.services.kafka_jars import find_java

_PROJECT = ROOT / "benchmarks" / "kafka_streams"
# The collector for throughput, and a young generation large enough that it seldom runs.
_JAVA_OPTIONS = (
    "-XX:+UseParallelGC",
    "-Xms1g",
    "-Xmx2g",
    "-Xmn512m",
    "-XX:-UseDynamicNumberOfCompilerThreads",  # so that their CPU time can be read
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)
_PROBE = f'"{PROBES}"'.encode()
_building = threading.Lock()


class _Command(msgspec.Struct):
    user_id: str
    kind: str
    badge: int
    thread_id: str | None = None
    message_id: str | None = None
    count: int | None = None


_decode = msgspec.json.Decoder(_Command).decode


class Baseline:
    def __init__(
        self, rig: Rig, process: Process, deliveries: AIOKafkaConsumer, probes: int
    ) -> None:
        self.pid = process.pid
        # A step whose events, but for the probe, the process was given at its start.
        self.preloaded: Step | None = None
        self._rig = rig
        self._process = process
        self._deliveries = deliveries
        self._probes = probes

    async def play(self, step: Step, measured: bool) -> tuple[Cost, list[Send]]:
        if step is self.preloaded:
            step = replace(step, events=step.events[-1:])
        deadline, probes, values = time.monotonic() + PATIENCE_SECONDS, 0, []
        compiling = compiler_seconds(self.pid)
        async with metered(self._rig.bench, self.pid) as cost:
            await self._rig.produce(step)
            while probes < self._probes:
                self._rig.check(deadline, self._process)
                for records in (await self._deliveries.getmany(timeout_ms=200)).values():
                    values += [record.value for record in records]
                    probes += sum(_PROBE in record.value for record in records)
        cost.cpu -= compiler_seconds(self.pid) - compiling
        return cost, [
            Send(c.user_id, c.kind, c.thread_id, c.message_id, c.count, c.badge)
            for c in map(_decode, values)
        ]


@asynccontextmanager
async def plain_faust(bench: Bench, workload: Workload) -> AsyncIterator[Baseline]:
    async with open_rig(bench) as rig:
        prefix = rig.topics.prefix
        await rig.create_events_on_own_time()
        await rig.create(f"{prefix}.inbox", f"{prefix}.deliveries")
        changelogs = (f"{prefix}.{table}" for table in ("directory", "people"))
        await rig.create(*changelogs, config={"cleanup.policy": "compact"})
        file = rig.folder / "population.jsonl"
        file.write_bytes(b"\n".join(event.raw for event in workload.population.events[:-1]))
        process = rig.start_module("benchmarks.plain_faust", "notify", file)
        await rig.until_ready(process)
        side = Baseline(rig, process, await rig.reader(f"{prefix}.deliveries"), workload.probes)
        side.preloaded = workload.population
        yield side


@asynccontextmanager
async def kafka_streams(
    bench: Bench, workload: Workload, guarantee: str
) -> AsyncIterator[Baseline]:
    class_path = await asyncio.to_thread(_build)
    async with open_rig(bench) as rig:
        prefix = rig.topics.prefix
        await rig.create_events_on_own_time()
        await rig.create(f"{prefix}.deliveries")
        java = [find_java(), *_JAVA_OPTIONS, f"-Djava.io.tmpdir={rig.folder}", "-cp", class_path]
        java.append(f"-XX:TieredStopAtLevel={bench.sizes.java_compiler_tier}")
        process = rig.start([*java, "baseline.Main", bench.brokers, prefix, guarantee, rig.folder])
        yield Baseline(rig, process, await rig.reader(f"{prefix}.deliveries"), workload.probes)


def _build() -> str:
    """Compile the Java baseline if its sources have changed, and return its class path."""
    target = _PROJECT / "target"
    built, sources = target / "built", [_PROJECT / "pom.xml", *_PROJECT.rglob("*.java")]
    with _building:
        if not built.exists() or built.stat().st_mtime < max(s.stat().st_mtime for s in sources):
            if (maven := shutil.which("mvn")) is None:
                raise TocsinError("the Kafka Streams baseline needs Maven and a JDK, 17 or later")
            shutil.rmtree(target, ignore_errors=True)
            command = [maven, "-B", "-q", "compile", "dependency:copy-dependencies"]
            done = subprocess.run(command, cwd=_PROJECT, capture_output=True, text=True)
            if done.returncode:
                raise TocsinError(f"the Kafka Streams baseline does not build:\n{done.stdout}")
            built.touch()
    return f"{target / 'classes'}{os.pathsep}{target / 'dependency'}/*"
