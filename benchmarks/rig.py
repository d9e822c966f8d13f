"""What every part needs: topics of its own, processes, and the meters on them."""

import asyncio
import os
import re
import secrets
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from aiokafka import AIOKafkaConsumer, TopicPartition

from benchmarks.sizes import Sizes
from benchmarks.workloads import Step
from tocsin.connectors.kafka.control import set_up_topics
from tocsin.connectors.kafka.topics import (
    Topics,
    TopicSpec,
    create_missing,
    partition_counts,
    shared_topics,
)
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer, new_producer
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.time import MILLISECOND
from tocsin.settings import settings_from
from tocsin.testing.processes import Process, environment_for
from tocsin.testing.services import Postgres

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_SECONDS = 900


@dataclass(frozen=True)
class Bench:
    """One run: the command line's choices, and the broker."""

    sizes: Sizes
    repeats: int
    sides: frozenset[str]
    file: Path | None
    brokers: str
    broker_pid: int | None
    # Only if a part needs it.
    postgres: Postgres | None
    profile: Path | None = None

    def broker_cpu(self) -> float:
        return 0.0 if self.broker_pid is None else cpu_seconds(self.broker_pid)


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads: the total of /proc/PID/stat, without its 10 ms steps."""
    return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid(3) returns on Linux


def compiler_seconds(pid: int) -> float:
    """The CPU time of a JVM's compiler threads, which have nothing left to do in a steady state."""
    ticks = 0
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):  # the thread has ended
            name, _, fields = (task / "stat").read_text().rpartition(")")
            if "CompilerThre" in name:
                ticks += sum(map(int, fields.split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_mb(pid: int, field: str = "VmHWM") -> float:
    """The peak resident memory. VmRSS is the present one, and RssAnon that without files."""
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found is not None
    return int(found[1]) / 1024


def bytes_in(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a compaction has replaced it
            total += file.stat().st_size
    return total


class Rig:
    """A topic prefix, a folder and some processes, none of which outlive it."""

    def __init__(self, bench: Bench, stack: AsyncExitStack, values: Mapping[str, object]) -> None:
        self.bench = bench
        self.stack = stack
        self.partitions = bench.sizes.partitions
        self.topics = Topics(f"bench-{secrets.token_hex(4)}")
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tocsin-")))
        self.state_dir = self.folder / "state"
        self.values = {
            "kafka.brokers": bench.brokers,
            "kafka.prefix": self.topics.prefix,
            "kafka.partitions": self.partitions,
            "worker.state_dir": str(self.state_dir),
            **values,
        }
        self.settings = settings_from(self.values)
        self.kafka = self.settings.kafka
        self.admin = new_admin(self.kafka)
        self.producer = new_producer(self.kafka)
        self.offsets = new_consumer(self.kafka, isolation_level="read_uncommitted")
        self._processes: list[Process] = []

    async def create(self, *names: str, config: Mapping[str, str] | None = None) -> None:
        specs = [TopicSpec(name, self.partitions, dict(config or {})) for name in names]
        await create_missing(self.admin, self.kafka, specs)

    async def create_events_on_own_time(self) -> None:
        """An `events` topic that keeps each record's timestamp, so a workload sets the clock."""
        specs = shared_topics(self.kafka, self.partitions)
        spec = next(each for each in specs if each.name == self.topics.events)
        config = spec.config | {"message.timestamp.type": "CreateTime"}
        await create_missing(self.admin, self.kafka, [replace(spec, config=config)])

    async def create_ours(self) -> None:
        await set_up_topics(self.kafka)

    def start(self, command: Sequence[object], more: Mapping[str, object] = {}) -> Process:
        environment = environment_for({**self.values, **more}) | {"PYTHONPATH": str(ROOT)}
        log_file = self.folder / f"{len(self._processes)}.log"
        process = Process(list(map(str, command)), environment, log_file)
        self._processes.append(process)
        self.stack.callback(process.kill)
        return process

    def start_module(self, module: str, *arguments: object) -> Process:
        return self.start([sys.executable, "-m", module, *arguments])

    async def until(self, condition: Callable[[], object], *needed: Process) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            self.check(deadline, *needed)
            await asyncio.sleep(0.02)

    async def until_ready(self, *processes: Process) -> None:
        await self.until(lambda: all("ready" in p.log.splitlines() for p in processes), *processes)

    def check(self, deadline: float, *needed: Process) -> None:
        if any(process.status is not None for process in needed):
            raise self.failure("a process has ended")
        if time.monotonic() > deadline:
            raise self.failure(f"no end in {PATIENCE_SECONDS} s")

    def failure(self, cause: str) -> TocsinError:
        logs = "".join(f"\n--- process {p.pid}\n{p.log[-3000:]}" for p in self._processes)
        return TocsinError(f"{cause}{logs}")

    async def reader(self, topic: str) -> AIOKafkaConsumer:
        consumer = new_consumer(self.kafka, fetch_max_wait_ms=20)
        await self.stack.enter_async_context(connected(consumer, self.kafka))
        consumer.assign(self.tps(topic))
        return consumer

    async def end_offsets(self, topic: str) -> dict[TopicPartition, int]:
        ends: dict[TopicPartition, int] = await self.offsets.end_offsets(self.tps(topic))
        return ends

    def tps(self, topic: str) -> list[TopicPartition]:
        return [TopicPartition(topic, number) for number in range(self.partitions)]

    async def produce(self, step: Step) -> None:
        """One record for each event."""
        await self.write(
            self.topics.events,
            (
                (
                    workspace_partition(space, self.partitions),
                    at // MILLISECOND,
                    space.encode(),
                    raw,
                )
                for space, at, raw in step.events
            ),
        )

    async def write(
        self, topic: str, records: Iterable[tuple[int, int | None, bytes, bytes]]
    ) -> None:
        """Records of partition, timestamp, key and value."""
        producer, batches, sent = self.producer, {}, []
        for partition, timestamp, key, value in records:
            if partition not in batches:
                batches[partition] = producer.create_batch()
            while batches[partition].append(timestamp=timestamp, key=key, value=value) is None:
                sent.append(
                    await producer.send_batch(batches[partition], topic, partition=partition)
                )
                batches[partition] = producer.create_batch()
        for partition, batch in batches.items():
            sent.append(await producer.send_batch(batch, topic, partition=partition))
        await asyncio.gather(*sent)

    async def delete_topics(self) -> None:
        await self.admin.delete_topics(list(await partition_counts(self.admin, self.kafka.prefix)))


@asynccontextmanager
async def open_rig(bench: Bench, values: Mapping[str, object] | None = None) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        rig = Rig(bench, stack, values or {})
        await stack.enter_async_context(connected(rig.admin, rig.kafka))
        stack.push_async_callback(rig.delete_topics)
        await stack.enter_async_context(connected(rig.producer, rig.kafka))
        await stack.enter_async_context(connected(rig.offsets, rig.kafka))
        yield rig


@dataclass
class Cost:
    cpu: float = 0.0
    wall: float = 0.0
    broker_cpu: float = 0.0

    def add(self, other: "Cost", weight: float = 1) -> None:
        self.cpu += other.cpu * weight
        self.wall += other.wall * weight
        self.broker_cpu += other.broker_cpu * weight


@asynccontextmanager
async def metered(bench: Bench, pid: int) -> AsyncIterator[Cost]:
    """What the process and the broker spend on the block. It is filled in at the end."""
    cost = Cost()
    cpu, broker_cpu, wall = cpu_seconds(pid), bench.broker_cpu(), time.perf_counter()
    yield cost
    cost.wall = time.perf_counter() - wall
    cost.cpu, cost.broker_cpu = cpu_seconds(pid) - cpu, bench.broker_cpu() - broker_cpu
