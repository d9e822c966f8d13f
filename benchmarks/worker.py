"""The production worker, with a socket on which the harness steers it and asks how far it is.

    python -m benchmarks.worker SOCKET STAGES [--own-time] [--profile FILE]

With --own-time it appends no ticks, so that the events' timestamps are its only clock.
"""
# ruff: noqa: ASYNC110 - it polls, so that the worker needs no hooks

import argparse
import asyncio
import cProfile
import json
import time
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from tocsin.cli.options import run, settings_of, start_process
from tocsin.schemas.time import NEVER
from tocsin.streams import ticker, worker
from tocsin.streams.session import Session

_POLL_SECONDS = 0.01


class Steering:
    """Each public method is a request, of one line each way."""

    def __init__(self, profile: str | None) -> None:
        self.worker: worker.Worker | None = None
        self._profile_file = profile
        self._profile = cProfile.Profile(time.thread_time)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while request := (await reader.readline()).decode().strip():
                writer.write(json.dumps(await getattr(self, request)()).encode() + b"\n")
        finally:
            writer.close()

    async def load(self) -> dict[str, float]:
        """The time from the first assignment until every partition runs."""
        while not (self.worker and self.worker.session and self._partitions()):
            await asyncio.sleep(0.002)
        cpu, wall = time.process_time(), time.perf_counter()
        while not (
            all(stage.partitions for stage in self._session.stages)
            and all(partition.running for partition in self._partitions())
        ):
            await asyncio.sleep(_POLL_SECONDS)
        return {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}

    async def hold_sinks(self) -> None:
        """Commands are still fetched and queued, as in a drain, but none is checked or sent."""
        assert self._session.sinks is not None
        self._session.sinks.stopped = True

    async def release_sinks(self) -> None:
        assert self._session.sinks is not None
        self._session.sinks.stopped = False
        self._session.sinks.stage.on_lease()

    async def settle(self) -> None:
        """Return once all input so far is applied, and its outputs and rows are committed."""
        session = self._session
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self._is_busy():
                continue
            # No more is coming to share the last commit, so it need not wait for any.
            session.context.draining = True
            session.wake()
            while not (self._is_busy() or self._is_quiet()):
                await asyncio.sleep(0.002)
            session.context.draining = False
            tps = [tp for partition in self._partitions() for tp in partition.names]
            was_quiet = self._is_quiet() and not self._is_busy()
            applied = {
                p: at for each in self._partitions() for p, at in each.inputs.applied.items()
            }
            if was_quiet and applied == await session.context.end_offsets(tps):
                return

    async def start_profile(self) -> None:
        self._profile.enable()

    async def stop_profile(self) -> None:
        assert self._profile_file is not None
        self._profile.dump_stats(self._profile_file)

    @property
    def _session(self) -> Session:
        assert self.worker is not None and self.worker.session is not None
        return self.worker.session

    def _partitions(self) -> list[Any]:
        return [each for stage in self._session.stages for each in stage.partitions.values()]

    def _is_quiet(self) -> bool:
        return all(partition.is_quiet for partition in self._partitions())

    def _is_busy(self) -> bool:
        if any(not p.running or p.inputs.applied != p.inputs.fetched for p in self._partitions()):
            return True
        sinks = self._session.sinks
        return sinks is not None and (
            sinks.writer.unwritten > 0
            or any(
                partition.recipient.needs_resume
                or (partition.state.issued_deliveries and not sinks.stopped)
                for partition in sinks.stage.partitions.values()
            )
        )


async def _main(options: argparse.Namespace) -> None:
    settings = settings_of(None, None)
    start_process(settings, "worker")
    steering = Steering(options.profile)

    class Steered(worker.Worker):
        async def run(self) -> None:
            steering.worker = self
            await super().run()

    with ExitStack() as patches:
        patches.enter_context(patch.object(worker, "Worker", Steered))
        if options.own_time:
            patches.enter_context(patch.object(ticker, "_next_tick", lambda _: NEVER))
        async with await asyncio.start_unix_server(steering.serve, options.socket):
            print("ready", flush=True)
            await worker.run_worker(settings, options.stages.split(","))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("socket")
    parser.add_argument("stages")
    parser.add_argument("--own-time", action="store_true")
    parser.add_argument("--profile")
    run(_main(parser.parse_args()))
