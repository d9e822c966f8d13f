"""`commands`: how long the command takes to start, and to go through a file of events."""

import asyncio
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from statistics import median

from benchmarks.figures import Result, Row, rounded
from benchmarks.rig import Bench
from benchmarks.workloads import Event, Script, user
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import SECOND
from tocsin.testing.processes import COMMAND, environment_for

_ROOM = 20
_EVENTS_A_PERSON = 50
_BASELINE = "json.tool"


async def commands(bench: Bench) -> Result:
    return await asyncio.to_thread(_measure, bench)


def _measure(bench: Bench) -> Result:
    result = Result("commands: seconds of CPU, from the process's start to its end")
    result.rows["python"] = _run(bench, [sys.executable, "-c", ""])
    result.rows["--version"] = _run(bench, [*COMMAND, "--version"])
    result.ratio("start_vs_python", "cpu_s", "--version", "python")
    with tempfile.TemporaryDirectory(prefix="tocsin-") as folder:
        file, large = Path(folder, "events.jsonl"), bench.sizes.events_in_a_file
        for size, events in ("small", large // 1000), ("medium", large // 10), ("large", large):
            file.write_bytes(b"".join(each.raw + b"\n" for each in islice(_chat(events), events)))
            for name, command in {
                _BASELINE: [sys.executable, "-m", _BASELINE, "--json-lines", "--compact"],
                "simulate": [*COMMAND, "simulate"],
                "replay": [*COMMAND, "replay", "--set", "notify.coalesce_window=2m"],
            }.items():
                row = f"{name}, {size}"
                result.rows[row] = {"events": events} | _run(bench, [*command, str(file)])
                if name != _BASELINE:
                    result.ratio(f"{name}_{size}_vs_json", "cpu_s", row, f"{_BASELINE}, {size}")
    return result


def _chat(events: int) -> Iterator[Event]:
    """Channels of people with phones, and then a message with its reads in each second."""
    script, rooms = Script(), max(1, events // _EVENTS_A_PERSON // _ROOM)
    readers = [[user(room * _ROOM + n) for n in range(_ROOM)] for room in range(rooms)]
    for room, people in enumerate(readers):
        yield from script.phones(people)
        yield from script.level_all(people[::4])
        yield from script.channel(f"c{room}", people)
    for number in count():
        script.move_to(script.at + SECOND)
        room = script.random.randrange(rooms)
        yield from script.traffic(f"c{room}", readers[room], number)


def _run(bench: Bench, command: Sequence[str]) -> Row:
    seconds = []
    for _ in range(bench.repeats):
        with subprocess.Popen(command, env=environment_for({}), stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise TocsinError(f"{' '.join(command)} failed")
        seconds.append(usage.ru_utime + usage.ru_stime)
    return {"cpu_s": rounded(median(seconds))}
