"""Tocsin from the outside: its command, a Kafka producer, and phones that note what arrives."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from itertools import count, islice

from benchmarks.phones import Phones, open_phones
from benchmarks.rig import PATIENCE_SECONDS, Bench, Rig, open_rig
from benchmarks.workloads import Event, Script, Step, token_of, user
from tocsin.schemas.packing import pack_events
from tocsin.schemas.time import HOUR, SECOND, to_datetime, wall_clock
from tocsin.testing.processes import COMMAND, Process

# The first people, who get the DMs that show how far a worker is. They are in every partition.
TALKERS = 100
_ROOM = 50
_EVENTS_A_RECORD = 200


class Installation:
    """One workspace, whose workers have default settings."""

    def __init__(self, rig: Rig, phones: Phones) -> None:
        self.rig, self.phones, self.script = rig, phones, Script(wall_clock())
        self.workers: dict[str, Process] = {}
        self.events = 0
        # What a DM's push must show, once its thread counts too.
        self._badge = 2
        self._sent: dict[str, tuple[int, int]] = {}

    def start(self, name: str = "first") -> Process:
        """A worker of the same name finds its former folder."""
        self.workers[name] = self.launch(name, "worker")
        return self.workers[name]

    def launch(self, name: str, *arguments: object) -> Process:
        return self.rig.start([*COMMAND, *arguments], {"worker.state_dir": self.rig.folder / name})

    async def stop(self, name: str = "first") -> None:
        await asyncio.to_thread(self.workers.pop(name).stop)

    async def until(self, condition: Callable[[], object]) -> None:
        await self.rig.until(condition, *self.workers.values())

    async def send(self, events: Iterable[Event]) -> None:
        """Many in a record, as a backfill has them."""
        self.script.move_to(wall_clock())
        rest = iter(events)
        while part := list(islice(rest, _EVENTS_A_RECORD)):
            self.events += len(part)
            packed = pack_events((each.workspace, each.raw) for each in part)
            await self.rig.produce(Step("", [Event(name, part[0].at, raw) for name, raw in packed]))

    async def populate(self, people: int) -> None:
        """Each person has a phone, a DM, and an unread mention in a channel of 50."""
        script = self.script

        def events() -> Iterator[Event]:
            for first in range(0, people, _ROOM):
                numbers = range(first, min(first + _ROOM, people))
                yield from script.phones(map(user, numbers))
                for number in numbers:
                    pair = {"kind": "dm", "participants": [user(number), _friend(number)]}
                    yield script.event("channel.upserted", channel_id=f"dm{number}", **pair)
                yield from script.channel(f"room{first}", list(map(user, numbers)))
                yield script.message(f"room{first}", "host", True, mention_all=True)

        await self.send(events())

    async def live_in(self, people: int) -> None:
        """Each also has a zone, quiet hours that are hours away, a preference and a to-do."""
        await self.populate(people)
        later, self._badge = to_datetime(wall_clock() + 12 * HOUR), 3
        rules = [{"start": f"{later:%H}:00", "end": f"{later:%H}:30", "mode": "hold"}]

        def events(number: int) -> Iterator[Event]:
            room = {"scope": "channel", "scope_id": f"room{number - number % _ROOM}"}
            for name, data in {
                "user.upserted": {"time_zone": "Africa/Abidjan", "locale": "fr"},
                "quiet_hours.updated": {"rules": rules},
                "notification_pref.updated": room | {"level": "all"},
                "todo.created": {"todo_id": f"t{number}"},
            }.items():
                yield self.script.event(name, True, user_id=user(number), **data)

        await self.send(event for number in range(people) for event in events(number))

    async def dms(self, people: Iterable[int]) -> list[str]:
        """One record each. They come from an app, so each causes one push and no sync."""
        script, events, names = self.script, [], []
        script.move_to(wall_clock())
        for number in people:
            events.append(script.message(f"dm{number}", _friend(number), origin="app"))
            names.append(f"dm{number}-{script.seqs[f'dm{number}']}")
            self._sent[names[-1]] = script.at, number
        await self.rig.produce(Step("", events))
        return names

    async def waits(self, names: list[str]) -> list[float]:
        """The seconds from producing each DM to its push, which must be right.

        A push that is held up can be superseded by the thread's next, and then waits for that one.
        """
        arrived, missing, found = self.phones.dms, list(names), []

        def telling(name: str) -> str | None:
            thread_id, _, seq = name.partition("-")
            seqs = range(int(seq), self.script.seqs[thread_id] + 1)
            return next((each for n in seqs if (each := f"{thread_id}-{n}") in arrived), None)

        def have_arrived() -> bool:
            while missing and telling(missing[-1]):
                missing.pop()
            return not missing

        await self.until(have_arrived)
        for name in names:
            (sent_at, number), push = self._sent.pop(name), arrived[telling(name) or name]
            arrived.pop(name, None)
            if (push.token, push.badge) != (token_of(user(number)), self._badge):
                raise self.rig.failure(f"the push of {name} is wrong")
            found.append((push.at - sent_at) / SECOND)
        return found

    async def catch_up(self) -> float:
        """Wait until all earlier events are applied. Returns how long that took."""
        return max(await self.waits(await self.dms(range(TALKERS))))

    async def waits_while(self, rate: float, goes_on: Callable[[], bool]) -> list[float]:
        """Send DMs at a steady rate, and at least one."""
        start, names = time.monotonic(), []
        for number in count():
            self.rig.check(start + PATIENCE_SECONDS)
            await asyncio.sleep(start + number / rate - time.monotonic())
            if names and not goes_on():
                break
            names += await self.dms([number % TALKERS])
        return await self.waits(names)

    async def waits_for(self, rate: float, seconds: float) -> list[float]:
        end = time.monotonic() + seconds
        return await self.waits_while(rate, lambda: time.monotonic() < end)


def _friend(number: int) -> str:
    return f"friend{number % 1000}"


@asynccontextmanager
async def open_installation(
    bench: Bench, values: Mapping[str, object] = {}
) -> AsyncIterator[Installation]:
    async with (
        open_phones() as phones,
        open_rig(bench, phones.settings | dict(values)) as rig,
    ):
        await rig.create_ours()
        yield Installation(rig, phones)
