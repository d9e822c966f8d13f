"""Tocsin's side: the harness's end of `benchmarks.worker`."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, Self

import msgspec
from aiokafka import AIOKafkaConsumer

from benchmarks.rig import PATIENCE_SECONDS, Bench, Cost, Rig, metered, open_rig
from benchmarks.workloads import Step
from tocsin.runtime.kafka.reader import read_until
from tocsin.schemas.public import Outcome
from tocsin.testing.processes import Process

# The workloads' clock runs in the past, and a sink judges age by the real one.
ON_OWN_TIME = {"worker.shadow": "true", "push.max_age": "3650d", "push.ttl": "3650d"}

_decode_outcomes = msgspec.json.Decoder(list[Outcome]).decode


class Send(NamedTuple):
    user_id: str
    kind: str
    thread_id: str | None
    message_id: str | None
    count: int | None
    badge: int | None


class Worker:
    def __init__(
        self, rig: Rig, process: Process, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.rig = rig
        self.process = process
        self.load = Cost()
        self._reader = reader
        self._writer = writer

    @classmethod
    async def start(
        cls, rig: Rig, stages: str = "router,recipient", *, own_time: bool = False
    ) -> Self:
        socket = rig.folder / secrets.token_hex(2)
        options = ["--own-time"] if own_time else []
        if rig.bench.profile:
            options += ["--profile", str(rig.bench.profile)]
        process = rig.start_module("benchmarks.worker", socket, stages, *options)
        await rig.until_ready(process)
        reader, writer = await asyncio.open_unix_connection(socket)
        rig.stack.callback(writer.close)
        worker = cls(rig, process, reader, writer)
        worker.load = Cost(**await worker.ask("load"))
        await worker.ask("settle")
        return worker

    async def ask(self, request: str) -> Any:
        self._writer.write(f"{request}\n".encode())
        try:
            answer = await asyncio.wait_for(self._reader.readline(), PATIENCE_SECONDS)
        except (TimeoutError, ConnectionError):
            answer = b""
        if not answer:
            raise self.rig.failure(f"the worker did not answer '{request}'")
        return json.loads(answer)

    async def stop(self) -> None:
        self._writer.close()
        await asyncio.to_thread(self.process.stop)

    @asynccontextmanager
    async def profiled(self, wanted: bool = True) -> AsyncIterator[None]:
        wanted &= self.rig.bench.profile is not None
        if wanted:
            await self.ask("start_profile")
        yield
        if wanted:
            await self.ask("stop_profile")

    async def play(self, step: Step, measured: bool = False) -> Cost:
        async with self.profiled(measured), metered(self.rig.bench, self.process.pid) as cost:
            await self.rig.produce(step)
            await self.ask("settle")
        return cost


@asynccontextmanager
async def worker_on_own_time(
    bench: Bench, stages: str = "router,recipient"
) -> AsyncIterator[Worker]:
    """A worker in shadow mode, on topics of its own."""
    async with open_rig(bench, ON_OWN_TIME) as rig:
        await rig.create_events_on_own_time()
        await rig.create_ours()
        yield await Worker.start(rig, stages, own_time=True)


class UpToDeliveries:
    """The sinks are held while a step is measured. They then end its deliveries, off the clock."""

    def __init__(self, worker: Worker, outcomes: AIOKafkaConsumer) -> None:
        self.pid = worker.process.pid
        self._worker = worker
        self._outcomes = outcomes

    async def play(self, step: Step, measured: bool) -> tuple[Cost, list[Send]]:
        await self._worker.ask("hold_sinks")
        cost = await self._worker.play(step, measured)
        await self._worker.ask("release_sinks")
        await self._worker.ask("settle")
        return cost, [send async for send in self._ended()]

    async def _ended(self) -> AsyncIterator[Send]:
        """One for each delivery that was issued, whatever the sink's later check made of it."""
        rig = self._worker.rig
        ends = await rig.end_offsets(rig.topics.outcomes)
        for tp, end in ends.items():
            async for records in read_until(self._outcomes, tp, end):
                for record in records:
                    for o in _decode_outcomes(record.value):
                        if o.route and o.user_id and o.outcome in ("sent", "skipped"):
                            yield Send(
                                o.user_id, o.kind, o.thread_id, o.message_id, o.count, o.badge
                            )


@asynccontextmanager
async def up_to_deliveries(bench: Bench) -> AsyncIterator[UpToDeliveries]:
    async with worker_on_own_time(bench) as worker:
        yield UpToDeliveries(worker, await worker.rig.reader(worker.rig.topics.outcomes))
