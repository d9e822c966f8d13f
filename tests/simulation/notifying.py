"""The dear scenarios: whole workers that send pushes, and a rebuild that cuts over beside them."""

import asyncio
from contextlib import nullcontext
from functools import cache, partial
from types import SimpleNamespace

import msgspec

from tests.simulation import checkers
from tests.simulation.loop import PROCESS, Process
from tests.simulation.world import World
from tocsin.connectors.kafka.control import set_up_topics
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.providers import plugins
from tocsin.processors.recipient import fanout
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild import steps, waiting
from tocsin.recovery.scratch import Scratch
from tocsin.runtime.state.store import MemoryStore
from tocsin.runtime.waiting import KAFKA_FAULTS
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.push import Answer
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.settings import settings_from
from tocsin.streams import worker
from tocsin.streams.sinks import dispatcher, lanes
from tocsin.testing.scenario import Scenario

_PEOPLE = ["ann", "bob", "cat", "dan"]
_WORKSPACES = ["north", "east"]
_CHANNELS = ["one", "two", "three"]
# A held push stands for ten thousand, and takes as long as those to read.
_HELD_ROW_SECONDS = 0.1
_SLEEPERS = 20


@cache
def _settings(partitions, standbys):
    values = {
        "kafka.partitions": partitions,
        "worker.standbys": standbys,
        "worker.session_timeout": "2s",
        "worker.tick_grace": "1s",
        "push.retry_base": "200ms",
        "push.retry_cap": "1s",
        "push.max_concurrent_requests": 2,
        "push.max_consecutive_failures": 1000,
        "rate_limit.max": 10_000,
    }
    return settings_from(values)


class Backend(Scenario):
    """It appends events, and knows which pushes they owe."""

    def __init__(self, world):
        super().__init__()
        self.owed, self.owners, self._world = set(), {}, world
        # The pushes that race a revocation, with their person and that event's ID.
        self.racing = {}

    def _clock(self):
        return wall_clock()

    def _append(self, workspace, raw):
        topics = self._world.topics
        logs = self._world.kafka.topics[topics.presence if b'"presence.' in raw else topics.events]
        logs[workspace_partition(workspace, len(logs))].append([(workspace.encode(), raw)])

    def _outcomes(self):
        return ()

    def add_phone(self, user_id):
        self.owners[super().add_phone(user_id)] = user_id

    def set_up(self):
        for self.workspace in _WORKSPACES:
            for person in _PEOPLE:
                self.add_phone(person)
            for channel in _CHANNELS:
                self.send("channel.upserted", channel_id=channel)

    def act(self):
        random = self._world.random
        self.workspace = random.choice(_WORKSPACES)
        acts = self._open_todos, self.grant, self._grant_and_revoke, self.race
        random.choice([self._open_todos, *acts])()
        report = {"user_id": "visitor", "device_id": "desk", "platform": "web"}
        self.send("presence.updated", id=f"presence-{next(self._numbers)}", **report)

    def hold_pushes(self):
        sleepers = [f"sleeper-{number}" for number in range(_SLEEPERS)]
        for person in sleepers:
            self.add_phone(person)
            rule = {"start": "09:00", "end": "18:00", "time_zone": "UTC", "mode": "hold"}
            self.send("quiet_hours.updated", user_id=person, rules=[rule])
            self.send("todo.created", user_id=person, todo_id="in the evening")

    def _open_todos(self):
        for _ in range(self._world.random.choice([1, 1, 6])):
            name, person = f"todo-{next(self._numbers)}", self._world.random.choice(_PEOPLE)
            self.send("todo.created", user_id=person, todo_id=name)
            self.owed.add(f"{name} to {person}")

    def grant(self):
        self.owed.update(self._mention_after("access.granted"))

    def _grant_and_revoke(self):
        self._mention_after("access.granted", "access.revoked")

    def race(self):
        """A mention, and its reader's revocation a few round trips later."""
        world, number = self._world, next(self._numbers)
        name, person, event_id = f"message-{number}", f"reader-{number}", f"revocation-{number}"
        reader = {"scope": "channel", "scope_id": "one", "user_ids": [person]}
        self.add_phone(person)
        self.send("access.granted", **reader)
        self._mention(name, "one", [person])
        self.racing[f"{name} to {person}"] = person, event_id
        envelope = {"id": event_id, "workspace": self.workspace}
        revoke = partial(self.send, "access.revoked", **envelope, **reader)
        world.loop.outside(world.random.random() * 4 * world.kafka.latency, revoke)

    def _mention_after(self, *changes):
        """The message reaches enough people to be dealt with in slices."""
        name = f"message-{next(self._numbers)}"
        people = [f"reader-{next(self._numbers)}" for _ in range(3)]
        for person in people:
            self.add_phone(person)
        for change in changes:
            self.send(change, scope="workspace", user_ids=people)
        self._mention(name, self._world.random.choice(_CHANNELS), people)
        return [f"{name} to {person}" for person in people]

    def _mention(self, name, channel, people):
        message = {"message_id": name, "thread_id": name, "channel_id": channel}
        self.send("message.created", **message, author_id="ann", mentions=people)


class _Provider:
    def __init__(self, world):
        self.accepted, self._world = [], world
        self.is_up = asyncio.Event()
        self.is_up.set()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    def serves(self, target):
        return True

    def states(self):
        return []

    async def next_dead_tokens(self):
        await asyncio.Event().wait()

    async def send(self, target, push):
        world, chance = self._world, self._world.random.random
        await self.is_up.wait()
        is_failing = world.is_faulty and chance() < 0.2
        if not is_failing and push.kind != "sync":
            name = f"{push.target_id or push.message_id} to {world.backend.owners[target.token]}"
            self.accepted.append((name, push.nid))
            world.note(f"{PROCESS.get().name} pushes {name}")
        await asyncio.sleep(chance() * (3 if world.is_faulty and chance() < 0.1 else 0.03))
        return Answer("retry" if is_failing else "accepted")


class Notifying(World):
    session_timeout = 2.0

    async def play(self):
        await self._set_up()
        self._act(seconds=4, count=6)
        await self.make_trouble(4, self.random.randint(1, 5))
        await self._finish(may_repeat=False)
        self._check_races()
        checkers.check_presence_routed_once(self.kafka.topics[self.topics.inbox])

    async def work(self, process):
        running = worker.Worker(self.settings, ["router", "recipient"])
        leaving = asyncio.create_task(process.leave.wait())
        leaving.add_done_callback(lambda _: running.stop())
        await running.run()

    async def _set_up(self):
        random = self.random
        self.settings = _settings(random.choice([1, 2]), random.choice([0, 1]))
        self.topics = Topics(self.settings.kafka.prefix)
        self.backend, self.provider = Backend(self), _Provider(self)
        self._plug_workers_in()
        await set_up_topics(self.settings.kafka)
        self.backend.set_up()
        for _ in range(random.choice([1, 2])):
            self.start_worker()

    def _act(self, seconds, count):
        for _ in range(count):
            self.loop.outside(self.random.random() * seconds, self.backend.act)

    async def _finish(self, *, may_repeat):
        self.backend.act()
        await checkers.await_progress(self._unfinished)
        await asyncio.sleep(0.5)
        self._check(may_repeat=may_repeat)

    def _check(self, *, may_repeat):
        checkers.check_no_dead_letters(self.kafka.logs[self.topics.dead_letters, 0])
        accepted, owed = self.provider.accepted, self.backend.owed
        racing = self.backend.racing
        checkers.check_pushes(accepted, self._sent(), owed, racing.keys(), may_repeat=may_repeat)

    def _check_races(self):
        """The check before an attempt believes the inbox's end, even from a deposed broker."""
        logs = self.kafka.topics[self.topics.inbox], self.kafka.topics[self.topics.deliveries]
        for name, _ in () if "depose_leader" in self.faults else self.provider.accepted:
            if name in self.backend.racing:
                checkers.check_fresh(*logs, *self.backend.racing[name])

    def _unfinished(self):
        checkers.check_no_dead_letters(self.kafka.logs[self.topics.dead_letters, 0])
        left = self.backend.owed - set(self._sent())
        return left and f"{min(left)} has no outcome"

    def _sent(self):
        logs = self.kafka.topics[self.topics.outcomes]
        records = (msgspec.json.decode(each.value) for log in logs for each in log.committed())
        outcomes = (outcome for record in records for outcome in record)
        sent = (each for each in outcomes if each["outcome"] == "sent" and each["kind"] != "sync")
        return [f"{o.get('target_id') or o['message_id']} to {o['user_id']}" for o in sent]

    def _plug_workers_in(self):
        random = self.random
        self.patch(worker, "Providers", lambda _: self.provider)
        self.patch(worker, "locked", lambda *_: nullcontext(PROCESS.get().disk))
        self.patch(worker, "worker_api", lambda *_: nullcontext(""))
        self.patch(worker, "observe_worker", lambda _: None)
        self.patch(worker, "secrets", SimpleNamespace(token_hex=lambda _: PROCESS.get().name))
        self.patch(plugins, "_entry_points", dict)
        self.patch(fanout, "BULK_FROM", 2)
        self.patch(fanout, "SLICE_SIZE", 1)
        self.patch(fanout, "PUT_ASIDE_FROM", 2)
        self.patch(lanes, "MAX_QUEUED", random.choice([2, 4, 4096]))
        self.patch(dispatcher, "_PAGE_COMMANDS", random.choice([1, 256]))


class _SlowStore(MemoryStore):
    def __init__(self, loop):
        super().__init__()
        self._loop = loop

    def range(self, start, end):
        for key, value in super().range(start, end):
            if b'"held"' in value:
                self._loop.spent += _HELD_ROW_SECONDS
            yield key, value


class CuttingOver(Notifying):
    """At night with many held pushes, under lag, while the provider hangs, or amid faults."""

    def __init__(self, seed, trace=None, weather=None):
        super().__init__(seed, trace)
        self.weather = weather or self.random.choice(
            ["night", "lag", "hanging", "faults", "faults"]
        )
        self._rebuild, self._rebuilt = None, None
        self._partitions = self.random.choice([1, 2])

    async def play(self):
        await self._set_up()
        self.note(f"weather: {self.weather}")
        self.patch(waiting, "_ROWS_A_STEP", 2)
        self.patch(steps, "open_scratch", self._open_scratch)
        if self.weather == "night":
            self.backend.hold_pushes()
        await self._finish(may_repeat=False)
        self._start_rebuild()
        if self.weather == "hanging":
            self.provider.is_up.clear()
        self._act(seconds=12, count=8)
        if self.weather == "lag":
            self.loop.outside(self.random.uniform(3, 8), self._fall_behind)
        if self.weather == "faults":
            await self.make_trouble(12, self.random.randint(1, 5))
        else:
            await asyncio.sleep(12)
        await checkers.await_progress(lambda: not self._rebuilt and "the rebuild has not ended")
        self.provider.is_up.set()
        await self._finish(may_repeat=self.weather != "night")
        if self.weather == "night":
            self._check_timing()

    def possible_faults(self):
        return [*super().possible_faults(), self.kill_rebuild, self.pause_rebuild]

    def kill_rebuild(self, _):
        if self._rebuild is not None:
            self._rebuild.is_dead = True
            self._run_again()

    def pause_rebuild(self, _):
        if self._rebuild is not None:
            self._rebuild.pause(self.random.random() * 8)

    def _fall_behind(self):
        """One stage gets no input for a while, from just before or after it has taken an event."""
        random = self.random
        topic = random.choice([self.topics.events, self.topics.inbox])
        until = {topic: self.loop.now + random.uniform(5, 12)}
        self.loop.outside(
            random.choice([0, random.random() * 0.1]), self.kafka.held_back.update, until
        )
        self.loop.outside(0, self.backend.act)

    def _open_scratch(self, settings):
        return nullcontext(Scratch(settings, _SlowStore(self.loop)))

    def _start_rebuild(self):
        self._rebuild = Process(self.loop, "rebuild")
        plan = steps.Plan(partitions=self._partitions, patience=3 * SECOND)
        progress = Progress()
        progress.note = lambda text: self.note(f"rebuild: {text}")
        work = steps.rebuild(self.settings, plan, progress)
        self._rebuild.start(work).add_done_callback(self._rebuild_ended)

    def _run_again(self):
        self._rebuild = None
        self.loop.outside(self.random.random() * 7, self._start_rebuild)

    def _rebuild_ended(self, task):
        if self._rebuild is None:  # it was killed right after its last step
            return
        self._rebuild.is_dead = True
        error = task.exception()
        self.note(f"rebuild ended: {error!r}")
        if error is None:
            self._rebuild, self._rebuilt = None, task.result()
        elif self.weather == "faults" and isinstance(error, (TocsinError, *KAFKA_FAULTS)):
            self._run_again()
        else:
            if self.weather == "night":
                checkers.check_heartbeat(self._heartbeats())
            self.loop.fail(error)

    def _heartbeats(self):
        control = self.kafka.logs[self.topics.control, 0].committed()
        times = [each.timestamp / 1000 for each in control if each.key == b"rebuild"]
        return [*times, wall_clock() / SECOND] if self._rebuilt is None else times

    def _check_timing(self):
        checkers.check_heartbeat(self._heartbeats())
        control = self.kafka.logs[self.topics.control, 0].committed()
        *_, announced, done = (each for each in control if each.key == b"generations")
        instant = msgspec.json.decode(announced.value)[1]["ends_at"]
        checkers.check_pause(done.timestamp / 1000 - instant / SECOND)
