"""One run's loop, Kafka and workers, and the faults that befall them. The seed decides them all."""

import asyncio
from contextlib import ExitStack
from functools import partial
from math import inf
from random import Random

from tests.simulation import clients
from tests.simulation.checkers import check_copy
from tests.simulation.disks import Disk
from tests.simulation.kafka import Kafka
from tests.simulation.loop import Loop, Process
from tocsin.runtime import partition, replica, stage
from tocsin.runtime.kafka import clients as real_clients

_MOST_WORKERS = 3


class World:
    """A scenario is a subclass with `play`, and with `work` for what a worker's process does."""

    # In seconds. Faults last up to a few times as long.
    session_timeout = 1.0

    def __init__(self, seed, trace=None):
        self.random = random = Random(seed)
        self.loop = Loop(look_seconds=random.choice([1e-6, 1e-6, 4e-4]))
        self.kafka = Kafka(self.loop, random)
        self.workers, self.disks, self.faults = [], [], []
        self.is_faulty = False
        self._trace, self._started = trace, 0
        self._patches = ExitStack()

    def run(self):
        """Raises a `Finding`. Returns what tells this run from any other."""
        with self._patches:
            self._plug_in()
            self.loop.run(self.play())
        for disk in self.disks:
            for copy in disk.copies.values():
                check_copy(self.kafka, copy.rows)
        ends = [log.end for log in self.kafka.logs.values()]
        return self.loop.steps, self.loop.now, ends, self.faults

    def patch(self, owner, name, value):
        self._patches.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def note(self, text):
        if self._trace:
            self._trace(f"{self.loop.now:9.3f} {text}")

    def start_worker(self, disk=None):
        if disk is None:
            self.disks.append(disk := Disk(self.kafka))
        self._started += 1
        process = Process(self.loop, f"w{self._started}")
        process.disk, process.leave = disk, asyncio.Event()
        self.workers.append(process)
        process.start(self.work(process)).add_done_callback(partial(self._ended, process))

    async def make_trouble(self, seconds, count):
        """Bring about `count` faults within the time, and then let all of them end."""
        kafka, random, self.is_faulty = self.kafka, self.random, True
        kafka.late_markers = random.choice([0, 0.1, 0.4])
        kafka.slow_requests = random.choice([0, 0, 0.03])
        kafka.lost_requests = random.choice([0, 0, 0.02, 0.08])
        for _ in range(count):
            self.loop.outside(random.random() * seconds, self._set_trap)
        await asyncio.sleep(seconds)
        self.is_faulty = False
        kafka.late_markers = kafka.slow_requests = kafka.lost_requests = 0

    def possible_faults(self):
        kinds = self.kill, self.kill, self.pause, self.cut_off, self.evict, self.stop, self.add
        return [*kinds, self.depose_leader, self.compact]

    def kill(self, process):
        process.is_dead = True
        self.workers.remove(process)
        self.kafka.note_silence(process, inf)
        disk = process.disk if self.random.random() < 0.8 else None
        self.loop.outside(self._duration() / 2, self.start_worker, disk)

    def pause(self, process):
        process.pause(seconds := self._duration())
        self.kafka.note_silence(process, seconds)

    def cut_off(self, process):
        process.cut_off_until = self.loop.now + (seconds := self._duration())
        self.kafka.note_silence(process, seconds)

    def evict(self, process):
        """As when its heartbeats alone are lost. It goes on working until it hears of it."""
        for group in self.kafka.groups.values():
            for member_id, app in list(group.members.items()):
                if app.process is process:
                    group.remove(member_id)

    def stop(self, process):
        process.leave.set()

    def add(self, _):
        if len(self.workers) < _MOST_WORKERS:
            self.start_worker()

    def depose_leader(self, _):
        for log in self.kafka.logs.values():
            if self.random.random() < 0.5:
                log.deposed = log.stable, log.end
                self.loop.outside(self._duration(), setattr, log, "deposed", None)

    def compact(self, _):
        for log in self.kafka.logs.values():
            if log.tp.topic.endswith("changelog"):
                log.compact()

    def _duration(self):
        return self.random.random() * 2 * self.session_timeout

    def _set_trap(self):
        """A fault strikes some steps later, and so mostly in the middle of some work."""
        if self.workers:
            process = self.random.choice(self.workers)
            process.trap = partial(
                self._strike, self.random.choice(self.possible_faults()), process
            )
            process.steps_to_trap = self.random.randint(1, 30)

    def _strike(self, fault, process):
        if self.is_faulty and process in self.workers:
            self.faults.append(fault.__name__)
            self.note(f"fault: {fault.__name__} {process.name}")
            fault(process)

    def _ended(self, process, task):
        if task.exception() is not None:
            self.loop.fail(task.exception())
        if process.is_dead:  # it was killed right after its last step
            return
        process.is_dead = True
        self.workers.remove(process)
        self.kafka.note_silence(process, inf)
        self.loop.outside(self._duration() / 2, self.start_worker, process.disk)

    def _plug_in(self):
        for name in "Producer", "Consumer", "Admin":
            self.patch(real_clients, name, partial(getattr(clients, name), self.kafka))
        self.patch(stage, "App", partial(clients.App, self.kafka))
        # Small limits, so that a small workload reaches them.
        self.patch(partition, "_UNCOMMITTED_OUTPUTS", self.random.choice([12, 40, 24_000]))
        self.patch(partition, "_BUFFERED_BYTES", self.random.choice([600, 4 << 20]))
        self.patch(replica, "_RECORDS_A_TURN", self.random.choice([3, 500]))
        # Fewer idle steps.
        self.patch(stage, "_OFFSET_INTERVAL_SECONDS", 0.5)
