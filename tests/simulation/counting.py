"""The cheap scenario: the runtime alone, under a stage that adds up numbers."""

import asyncio
from functools import partial

from tests.simulation.checkers import await_progress, check_applied_once
from tests.simulation.loop import Finding
from tests.simulation.world import World
from tocsin.runtime.context import Runtime, StageSpec
from tocsin.runtime.kafka.clients import new_admin, new_consumer, new_producer
from tocsin.runtime.kafka.transactions import unkeyed
from tocsin.runtime.partition import AT_ONCE, EVENTUALLY, Partition
from tocsin.runtime.stage import Stage
from tocsin.runtime.state.tables import PartitionState, Table, Workspace
from tocsin.runtime.state.views import Rows, SeldomRead
from tocsin.schemas.time import SECOND
from tocsin.settings.kafka import KafkaSettings

_KAFKA = KafkaSettings()
_KEYS = [b"a", b"b", b"c", b"d", b"e"]
_FAULTY_SECONDS = 1.2


class _Tables(Workspace):
    sums = Table(Rows[str, int])
    looked_at = Table(SeldomRead[int, int], index=True)


class _State(PartitionState):
    WORKSPACE = _Tables


class _Runtime(Runtime):
    def known_workers(self):
        return {f"w{number}" for number in range(1, int(self.worker[1:]))}

    def changelog_lost(self, topic):
        asyncio.get_running_loop().fail(finding := Finding(f"{topic} was taken for lost"))
        return finding


class _Sums(Partition):
    """It adds each number to its key's sum, and puts the sum out. A zero deletes the row."""

    def __init__(self, random, host, replica):
        super().__init__(host, replica, {"numbers": "numbers"})
        self._random, self._outputs = random, []

    async def prepare(self):
        self._tables = self.state.workspace("only")

    def apply(self, tp, records):
        sums = self._tables.sums
        for record in records:
            key, number = record.key.decode(), int(record.value)
            total = sums[key] = (sums.get(key) or 0) + number if number else None
            yield
            self._outputs.append(_line(record, total))

    def count_outputs(self):
        return self.state.changed + len(self._outputs)

    def patience(self):
        return AT_ONCE if self._outputs else EVENTUALLY

    def take_outputs(self, writes):
        writes.add("sums", self.number, unkeyed(self._outputs))
        self._outputs = []
        return self._look

    def _look(self, _):
        """Like a sink's check, which adds rows to an index with no input."""
        if self._random.random() < 0.1:
            for number in range(8):
                self._tables.looked_at[number] = 1


def _line(record, total):
    return b"%d: %s is %d" % (record.offset, record.key, total or 0)


class Counting(World):
    session_timeout = 0.4

    async def play(self):
        random, kafka = self.random, self.kafka
        self._partitions, self._standbys = random.choice([1, 2, 2, 3]), random.choice([0, 1, 1])
        for topic in "numbers", "sums", "changelog":
            kafka.create(topic, self._partitions)
        for _ in range(random.choice([1, 2, 2])):
            self.start_worker()
        for _ in range(random.randint(4, 10)):
            self.loop.outside(random.random() * _FAULTY_SECONDS, self._append)
        await self.make_trouble(_FAULTY_SECONDS, random.randint(1, 4))
        self._append()
        await await_progress(self._unfinished)
        # A former owner may still be at work.
        quiet_at = max([max(w.paused_until, w.cut_off_until) for w in self.workers], default=0)
        if quiet_at > self.loop.now:
            await asyncio.sleep(quiet_at - self.loop.now + 0.3)
        self._check(is_final=True)

    async def work(self, process):
        runtime = _Runtime(
            worker=process.name,
            kafka=_KAFKA,
            state_dir=process.disk,
            producer=new_producer(_KAFKA),
            offsets=new_consumer(_KAFKA, isolation_level="read_uncommitted"),
            committed_offsets=new_consumer(_KAFKA),
            admin=new_admin(_KAFKA),
        )
        spec = StageSpec(
            name="sums",
            group="sums",
            sources=["numbers"],
            outputs=["sums", "changelog"],
            changelog="changelog",
            partitions=self._partitions,
            generation=1,
            created_at=0,
            open_state=_State,
            standbys=self._standbys,
            session_timeout=int(self.session_timeout * SECOND),
        )
        stage = Stage(runtime, spec, partial(_Sums, self.random))
        chores = [asyncio.create_task(chore) for chore in stage.chores()]
        for chore in chores:
            chore.add_done_callback(lambda it: it.cancelled() or self.loop.fail(it.exception()))
        await stage.app.start()
        await process.leave.wait()
        for chore in chores:
            chore.cancel()
        await stage.release_all()
        await stage.app.stop()

    def _append(self):
        random = self.random
        numbers = range(random.randint(1, 3))
        records = [(random.choice(_KEYS), b"%d" % random.randrange(10)) for _ in numbers]
        random.choice(self.kafka.topics["numbers"]).append(records)

    def _unfinished(self):
        self._check(is_final=False)
        for inputs, outputs in self._logs():
            if left := inputs.end - len(outputs.committed()):
                return f"{left} numbers of partition {inputs.tp.partition} are not applied"
        return None

    def _logs(self):
        return zip(self.kafka.topics["numbers"], self.kafka.topics["sums"], strict=True)

    def _check(self, *, is_final):
        for inputs, outputs in self._logs():
            sums, expected = {}, []
            for record in inputs.records:
                number = int(record.value)
                sums[record.key] = number and sums.get(record.key, 0) + number
                expected.append(_line(record, sums[record.key]))
            found = [record.value for record in outputs.committed()]
            check_applied_once(found, expected, is_final=is_final)
