"""`chat` and `router`: a recorded conversation, and the ceiling of one workspace."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.figures import Result, cost_row, rounded
from benchmarks.ours import up_to_deliveries, worker_on_own_time
from benchmarks.rig import ROOT, Bench, Cost, memory_mb
from benchmarks.workloads import READS_PER_MESSAGE, Event, Script, Step, user
from tocsin.recovery.playback.files import open_events, read_entries
from tocsin.schemas.envelope import decode_event, read_event
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.time import DAY, format_instant, wall_clock

_DEFAULT_FILE = ROOT / "examples" / "story.jsonl"
_EVENTS_A_STEP = 2000
_ROOM = 50
_WEEK = 7 * DAY

# A workspace, an instant and the event.
Recorded = tuple[str, int, dict[str, Any]]


async def chat(bench: Bench) -> Result:
    file = bench.file or _DEFAULT_FILE
    recording = read_recording(file)
    copies = math.ceil(bench.sizes.chat_events / len(recording))
    costs, sent = [], 0
    async with up_to_deliveries(bench) as side:
        await side.play(next(_steps(recording, "warm-up", copies)), False)
        for repeat in range(bench.repeats):
            costs.append(Cost())
            for step in list(_steps(recording, str(repeat), copies)):
                cost, sends = await side.play(step, True)
                costs[-1].add(cost)
                sent += len(sends)
        events = len(recording) * copies
        row = cost_row(bench, costs, events, memory_mb(side.pid))
    row |= {"sends": rounded(sent / events / bench.repeats), "events": events}
    result = Result(f"chat: for each event of {file.name}, up to the deliveries topic")
    result.rows["ours"] = row
    result.keys["chat_events_per_cpu_second"] = rounded(1e6 / result.figure("ours", "cpu_us"))
    return result


def read_recording(file: Path) -> list[Recorded]:
    """The file's events on a clock that never goes back, moved by whole weeks into the past."""
    recording: list[Recorded] = []
    clock = 0
    with open_events(str(file)) as stream:
        for entry in read_entries(stream):
            try:
                document = decode_event(entry.content())
                event = read_event(document)
            except InvalidEvent as fault:
                raise TocsinError(f"{file}, line {entry.line}: {fault}") from None
            clock = max(clock, event.time)
            recording.append((event.workspace, clock, document))
    if not recording:
        raise TocsinError(f"{file} holds no events")
    shift = max(0, math.ceil((clock - wall_clock()) / _WEEK)) * _WEEK
    return [
        (workspace, at - shift, document | {"time": format_instant(at - shift)})
        for workspace, at, document in recording
    ]


def _steps(recording: list[Recorded], run: str, copies: int) -> Iterator[Step]:
    events = []
    for workspace, at, document in recording:
        for copy in range(copies):
            name = f"{workspace}-{run}-{copy}"
            events.append(Event(name, at, msgspec.json.encode(document | {"workspace": name})))
            if len(events) == _EVENTS_A_STEP:
                yield Step("chat", events)
                events = []
    if events:
        yield Step("chat", events)


async def router(bench: Bench) -> Result:
    events, script = bench.sizes.router_events, Script()
    people = [user(number) for number in range(events // 3)]
    rooms = {f"c{n}": people[n : n + _ROOM] for n in range(0, len(people) - _ROOM + 1, _ROOM)}

    def talk() -> Step:
        """As in a chat, a few channels have most of the messages."""
        weights = [1 / rank for rank in range(1, len(rooms) + 1)]
        names = script.random.choices(list(rooms), weights, k=events // (1 + READS_PER_MESSAGE))
        traffic = (script.traffic(name, rooms[name], n) for n, name in enumerate(names))
        return Step("talk", [event for each in traffic for event in each])

    async with worker_on_own_time(bench, "router") as worker:
        channels = [event for room in rooms.items() for event in script.channel(*room)]
        await worker.play(Step("population", [*script.phones(people), *channels]))
        # The window of event IDs fills up, so that each new one pushes an old one out.
        for _ in range(2 * bench.sizes.warm_up_rounds):
            await worker.play(talk())
        costs = [await worker.play(talk(), measured=True) for _ in range(bench.repeats)]
        row = cost_row(bench, costs, events, memory_mb(worker.process.pid))
    result = Result("router: for each message or read of one workspace", {"ours": row})
    result.keys["router_events_per_second"] = result.figure("ours", "per_second")
    return result
