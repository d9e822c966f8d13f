"""What stands in for aiokafka's clients and for Faust's app."""

import asyncio
from types import SimpleNamespace

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError
from msgspec.structs import replace

from tests.simulation.loop import PROCESS
from tocsin.runtime.faust_overrides import Fetch
from tocsin.runtime.inputs import Batch
from tocsin.runtime.placement import Share
from tocsin.runtime.replica import Replica
from tocsin.runtime.waiting import wait_for

_HEARTBEAT_SECONDS = 0.3
_POLL_SECONDS = 1.0


class _Client:
    def __init__(self, kafka, **options):
        self.kafka, self.options = kafka, options

    async def start(self):
        pass

    async def stop(self):
        pass


class _ProducerBatch:
    def __init__(self, size):
        self.records, self.headers, self._size = [], (), size

    @property
    def _builder(self):
        return self

    def append(self, _offset, _time, key, value, headers):
        if len(self.records) == self._size:
            return None
        self.records.append((key, value))
        self.headers = headers
        return True

    def record_count(self):
        return len(self.records)


class Producer(_Client):
    _transactor = None

    @property
    def client(self):
        return SimpleNamespace(set_topics=_nothing, cluster=self)

    async def start(self):
        if (name := self.options["transactional_id"]) is not None:
            transactor = self._transactor = self.kafka.transactors[name]
            transactor.timeout = self.options["transaction_timeout_ms"] / 1000
            self._epoch = await self.kafka.request(transactor.fence)
            if (wait := transactor.marked_at - self.kafka.loop.now) > 0:
                await asyncio.sleep(wait)

    def leader_for_partition(self, tp):
        return 0

    async def partitions_for(self, topic):
        return set(range(len(self.kafka.topics[topic])))

    def create_batch(self):
        return _ProducerBatch(self.kafka.batch_size)

    async def send_batch(self, batch, topic, *, partition):
        return self._write(self.kafka.logs[topic, partition], batch.records, batch.headers)

    async def send(self, topic, value, key=None, partition=None, headers=()):
        return self._write(self.kafka.logs[topic, partition], [(key, value)], headers)

    async def send_and_wait(self, *arguments, **options):
        return await (await self.send(*arguments, **options))

    async def begin_transaction(self):
        pass

    async def add_group(self, group):
        pass

    async def send_offsets(self, membership, offsets):
        group = self.kafka.group(membership.group)
        await self._in_transaction(lambda it: group.add_to(it, membership, dict(offsets)))

    async def commit_transaction(self):
        await self._in_transaction(lambda _: self._transactor.end(is_committed=True))

    def _write(self, log, records, headers):
        def write(transaction):
            transaction.logs[log] = None
            return log.append(records, headers, transaction)

        if self._transactor is None:
            return self.kafka.request(log.append, records, headers)
        return self._in_transaction(write)

    def _in_transaction(self, action):
        transactor = self._transactor
        return self.kafka.request(
            lambda: action(transactor.open(self._epoch)), not_before=transactor.marked_at
        )


class Consumer(_Client):
    is_cut_off = False

    def __init__(self, kafka, **options):
        super().__init__(kafka, **options)
        self._positions = {}
        self._committed_only = options["isolation_level"] == "read_committed"

    def assign(self, tps):
        self._positions = dict.fromkeys(tps, 0)

    def seek(self, tp, offset):
        self._positions[tp] = offset

    async def position(self, tp):
        return self._positions[tp]

    def pause(self, *tps):
        pass

    resume = pause

    async def beginning_offsets(self, tps):
        return dict.fromkeys(tps, 0)

    async def end_offsets(self, tps):
        kafka, which = self.kafka, 0 if self._committed_only else 1
        return await kafka.request(lambda: {p: kafka.ends(kafka.logs[p])[which] for p in tps})

    async def getmany(self, tp=None, timeout_ms=0, max_records=None):
        if tp is None:
            return {}
        log, position = self.kafka.logs[tp], self._positions[tp]
        if self._committed_only and log.stable <= position:
            log.waiting[news := asyncio.Event()] = None
            await wait_for(news, _POLL_SECONDS)
        await asyncio.sleep(self.kafka.delay(PROCESS.get()))
        records, _, self._positions[tp] = self.kafka.fetch(
            log, position, max_records, committed_only=self._committed_only
        )
        return {tp: records}

    def subscribe(self, topics, listener):
        """For a rebuild, which has one process here."""
        listener.on_partitions_assigned([log.tp for log in self.kafka.topics[topics[0]]])

    async def commit_any(self, offsets):
        await self.kafka.request(self.kafka.group(self.options["group_id"]).store, offsets)


class Admin(_Client):
    async def describe_topics(self):
        topics = await self.kafka.request(self.kafka.topics.copy)
        return [{"topic": name, "partitions": logs} for name, logs in topics.items()]

    async def create_topics(self, topics):
        for topic in topics:
            self.kafka.create(topic.name, topic.num_partitions)
        return SimpleNamespace(topic_errors=[(topic.name, 0, "") for topic in topics])

    async def delete_topics(self, names):
        for name in names:
            del self.kafka.topics[name]
        return SimpleNamespace(topic_error_codes=[])

    async def describe_configs(self, resources):
        return []

    async def list_consumer_groups(self):
        return [(name,) for name in self.kafka.groups]

    async def list_consumer_group_offsets(self, group):
        return await self.kafka.request(self.kafka.group(group).offsets.copy)


class App:
    """A member of a stage's group, which hands fetches to the stage's agent."""

    def __init__(self, kafka, runtime, spec, owner):
        self.spec, self.process, self.member_id = spec, PROCESS.get(), ""
        self.table = SimpleNamespace(data=self)
        self.replicas, self.has_consumer = {}, False
        self.on_crash = kafka.loop.fail
        self._kafka, self._runtime, self._owner = kafka, runtime, owner
        self._group, self._membership = kafka.group(spec.group), None
        self._wake, self._must_rejoin = asyncio.Event(), asyncio.Event()
        self._tasks = []

    def replica(self, number):
        if number not in self.replicas:
            self.replicas[number] = Replica(self._runtime, self.spec, number)
        return self.replicas[number]

    async def start(self):
        for work in self._stay_in_group(), self._owner.agent(self._fetches()):
            self._tasks.append(task := asyncio.create_task(work))
            task.add_done_callback(lambda t: t.cancelled() or self.on_crash(t.exception()))

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        await self._kafka.request(lambda: self._group.remove(self.member_id), can_fail=False)

    def wake_agent(self):
        self._wake.set()

    def rejoin(self):
        self._must_rejoin.set()

    async def commit_offsets(self, offsets):
        if self._membership is None:
            raise CommitFailedError
        await self._kafka.request(self._group.commit, self._membership, offsets)

    def hear(self, answer, assignment):
        """From the group: the answer to a join, or else that its next heartbeat is refused."""
        kafka, known = self._kafka, self._group.generation
        delay = kafka.delay(self.process)
        if answer is not None:
            kafka.loop.outside(delay, lambda: answer.done() or answer.set_result(assignment))
            return

        def refused():
            if self._membership is None or self._membership.group_epoch <= known:
                self.rejoin()

        beat = kafka.random.random() * _HEARTBEAT_SECONDS
        context = self.process.context
        kafka.loop.call_later(delay, kafka.loop.call_later, beat, refused, context=context)

    async def _stay_in_group(self):
        share = Share()
        while True:
            self._membership = assignment = None
            member = replace(await self._owner.joining(), actives=frozenset(share.actives))
            # A member that is slow to ask for its share may find the next rebalance under way.
            while assignment is None or (
                not self._is_current(assignment[1]) and self._kafka.random.random() < 0.5
            ):
                answer = self._kafka.loop.create_future()
                self._kafka.request(self._group.join, self, member, answer, can_fail=False)
                assignment = await answer
            share, self._membership = assignment
            self._must_rejoin.clear()
            if not self._is_current(self._membership):
                self.hear(None, None)
            self._owner.assigned(share, self._membership)
            self._wake.set()
            await self._must_rejoin.wait()

    def _is_current(self, membership):
        return self._group.has(membership) and self._group.joined is None

    async def _fetches(self):
        kafka, owner, anywhere = self._kafka, self._owner, TopicPartition(self.spec.sources[0], 0)
        while True:
            self._wake.clear()
            if self._membership is None:
                await self._wake.wait()
                continue
            wanted, batches = owner.wanted(), []
            for tp, offset in wanted.items():
                log = kafka.logs[tp]
                log.waiting[self._wake] = None
                if kafka.held_back.get(tp.topic, 0) <= kafka.loop.now:
                    records, start, end = kafka.fetch(log, offset)
                    if end != start:
                        batches.append(Batch(tp, offset, start, end, records))
            if batches or owner.has_work:
                await asyncio.sleep(kafka.delay(self.process) if batches else 0)
                if self._membership is not None:
                    yield Fetch(anywhere, batches)
            else:
                await wait_for(self._wake, _POLL_SECONDS)


async def _nothing(*_):
    pass
