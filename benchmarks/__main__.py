"""`python -m benchmarks`: a table for each part, and then every key as one line of JSON."""

import argparse
import asyncio
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import nullcontext
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import uvloop

from benchmarks import (
    chat,
    commands,
    disk,
    feed,
    giant,
    http_api,
    latency,
    million,
    operating,
    pieces,
    planned,
    sending,
    state,
    throughput,
)
from benchmarks.figures import Result
from benchmarks.rig import ROOT, Bench
from benchmarks.sizes import SMOKE, Sizes
from tocsin.schemas.errors import TocsinError
from tocsin.testing.services import KAFKA_VARIABLE, kafka, postgres

PARTS: dict[str, Callable[[Bench], Awaitable[Result]]] = {
    "holds": sending.holds,
    "steady": sending.steady,
    "pushes": sending.pushes,
    "crowd": sending.crowd,
    "restart": operating.restart,
    "failover": operating.failover,
    "rebuild": operating.rebuild,
    "history": operating.history,
    "latency": latency.latency,
    "fanout": throughput.fanout,
    "dm": throughput.dm,
    "restore": state.restore,
    "million": million.million,
    "chat": chat.chat,
    "router": chat.router,
    "http": http_api.http,
    "commands": commands.commands,
    "disk": disk.disk,
    "feed": feed.feed,
    "giant": giant.giant,
    "planned": planned.planned,
    "apns": pieces.apns,
    "append": pieces.append,
}
SIDES = ("ours", "plain_faust", "kafka_streams", "kafka_streams_at_least_once", "bare_relay")
_ONLY_BY_NAME = {"million"}
_NEED_POSTGRES = {"latency"}
# A smoke run measures nothing, and is mostly waiting for processes to start.
_SMOKE_PARTS_AT_ONCE = 4


def main() -> None:
    options = _parser().parse_args()
    sizes = replace(SMOKE if options.smoke else Sizes(), **dict(options.size))
    names = options.only or [n for n in PARTS if options.smoke or n not in _ONLY_BY_NAME]
    repeats = options.repeats or (1 if options.smoke else 3)
    output = options.output or ROOT / "build" / f"{'smoke' if options.smoke else 'bench'}.json"
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    if options.file:
        chat.read_recording(options.file)  # a bad file is better found now than in ten minutes
    with (
        kafka(native=not os.environ.get(KAFKA_VARIABLE)) as broker,
        postgres() if _NEED_POSTGRES.intersection(names) else nullcontext() as database,
    ):
        bench = Bench(
            sizes,
            repeats,
            frozenset(options.sides),
            options.file,
            broker.brokers,
            _broker_pid(),
            database,
            options.profile and options.profile.resolve(),
        )
        at_once = _SMOKE_PARTS_AT_ONCE if options.smoke else 1
        keys = uvloop.run(_run(bench, names, output, at_once))
    print(json.dumps(keys))


async def _run(bench: Bench, names: list[str], output: Path, at_once: int) -> dict[str, float]:
    results: dict[str, Result] = {}
    waiting = iter(names)

    async def run_in_turn() -> None:
        for name in waiting:
            started = time.monotonic()
            result = results[name] = await PARTS[name](bench)
            seconds = round(time.monotonic() - started)
            print(f"[{seconds} s] {result.table()}", flush=True)
            run = {"seconds": seconds, "repeats": bench.repeats, "sizes": asdict(bench.sizes)}
            _save(output, name, asdict(result) | run)

    # Raised as an exception, the signal could end a Kafka client's task and leave the run waiting.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    await asyncio.gather(*(run_in_turn() for _ in range(at_once)))
    return {key: value for name in names for key, value in results[name].keys.items()}


def _save(output: Path, name: str, result: dict[str, Any]) -> None:
    """Parts that were run earlier stay in the file."""
    output.parent.mkdir(parents=True, exist_ok=True)
    parts = json.loads(output.read_text())["parts"] if output.exists() else {}
    parts[name] = result
    keys = {key: value for part in parts.values() for key, value in part["keys"].items()}
    output.write_text(json.dumps({"keys": keys, "parts": parts}, indent=1) + "\n")


def _broker_pid() -> int | None:
    """The broker that this process has started, if any."""
    for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
        if b"kafka.Kafka" in Path(f"/proc/{pid}/cmdline").read_bytes():
            return int(pid)
    return None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", type=_some_of(PARTS), metavar="NAME[,NAME]", help=f"of {', '.join(PARTS)}")
    add("--sides", type=_some_of(SIDES), default=SIDES, help=f"of {', '.join(SIDES)}")
    add("--repeats", type=_positive, metavar="N", help="3 by default")
    add("--file", type=Path, metavar="EVENTS", help="the events of the chat workload")
    add("--smoke", action="store_true", help="tiny sizes: check only that everything works")
    add("--size", type=_size, action="append", default=[], metavar="NAME=N", help="see sizes.py")
    add("--profile", type=Path, metavar="FILE", help="cProfile the worker's measured steps")
    add("--output", type=Path, metavar="FILE", help="build/bench.json by default")
    return parser


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return text.split(",")

    return parse


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    return _some_of([each.name for each in fields(Sizes)])(name)[0], _positive(value)


if __name__ == "__main__":
    # Unwind as for Ctrl-C, or the sides' processes would outlive the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except TocsinError as error:
        sys.exit(f"benchmarks: {error}")
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit(130)
