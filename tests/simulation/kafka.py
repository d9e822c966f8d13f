"""The brokers: logs, transactions and groups, and the network that leads to them."""

from bisect import bisect_left
from collections import defaultdict
from math import inf
from operator import attrgetter

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, ProducerFenced, RequestTimedOutError
from aiokafka.structs import OffsetAndMetadata

from tests.simulation.loop import PROCESS
from tocsin.runtime.kafka.fencing import Evicted, Membership
from tocsin.runtime.placement import place as place_partitions

_OFFSET = attrgetter("offset")


class Record:
    __slots__ = (
        *("headers", "is_compacted", "key", "offset", "partition"),
        *("timestamp", "transaction", "value"),
    )
    timestamp_type = 1

    def __init__(self, log, key, value, headers, timestamp, transaction):
        self.partition, self.offset, self.timestamp = log.tp.partition, log.end, timestamp
        self.key, self.value, self.headers = key, value, headers
        self.transaction, self.is_compacted = transaction, False

    @property
    def is_committed(self):
        return self.transaction is None or self.transaction.is_committed


class Log:
    """One partition. Compacted records stay in it, hidden, for the checkers."""

    def __init__(self, loop, tp):
        self.tp, self.records, self.end = tp, [], 0
        # The first offset of each transaction whose marker has yet to come.
        self.open = {}
        # The stable offset and the end, as a deposed leader still has them.
        self.deposed = None
        self.waiting = {}
        self._loop = loop

    @property
    def stable(self):
        return min(self.open.values()) if self.open else self.end

    def append(self, records, headers=(), transaction=None):
        timestamp, first = self._loop.time_ns() // 10**6, self.end
        if transaction is not None:
            self.open.setdefault(transaction, first)
        for key, value in records:
            self.records.append(Record(self, key, value, headers, timestamp, transaction))
            self.end += 1
        if not self.open:
            self._wake()
        return self.records[-len(records)]

    def mark(self, transaction):
        self.end += 1
        del self.open[transaction]
        self._wake()

    def read(self, start, end, most, *, committed_only=True):
        """The records from `start` on, and the offset at which the next read starts."""
        found, records = [], self.records
        for index in range(bisect_left(records, start, key=_OFFSET), len(records)):
            record = records[index]
            if record.offset >= end:
                break
            if len(found) == most:
                return found, record.offset
            if not record.is_compacted and (record.is_committed or not committed_only):
                found.append(record)
        return found, max(start, end)

    def committed(self):
        return [record for record in self.records if record.is_committed]

    def compact(self):
        stable, newest = self.stable, {}
        for record in self.committed():
            if record.offset < stable:
                if record.key in newest:
                    newest[record.key].is_compacted = True
                newest[record.key] = record

    def _wake(self):
        waiting, self.waiting = self.waiting, {}
        for event in waiting:
            event.set()


class Transaction:
    def __init__(self):
        self.is_committed, self.ended_at = False, inf
        self.logs = {}
        # The group, and the offsets that it gets at the commit.
        self.offsets = None


class Transactor:
    """What the coordinator knows of one transactional ID."""

    def __init__(self, kafka):
        self.epoch, self.transaction, self.timeout = 0, None, 0
        # The ID can do nothing new until the markers of its last transaction are written.
        self.marked_at = 0.0
        self._kafka = kafka

    def fence(self):
        self.epoch += 1
        self.end(is_committed=False)
        return self.epoch

    def open(self, epoch):
        if epoch != self.epoch:
            raise ProducerFenced
        if self.transaction is None:
            self.transaction = Transaction()
            self._kafka.loop.outside(self.timeout, self._expire, self.transaction)
        return self.transaction

    def end(self, *, is_committed):
        """It answers before the markers are written."""
        kafka, transaction, self.transaction = self._kafka, self.transaction, None
        if transaction is None:
            return
        transaction.is_committed, transaction.ended_at = is_committed, kafka.loop.now
        for log in transaction.logs:
            is_late = kafka.random.random() < kafka.late_markers
            delay = kafka.random.random() * (0.4 if is_late else 0.002)
            self.marked_at = max(self.marked_at, kafka.loop.now + delay)
            kafka.loop.outside(delay, log.mark, transaction)
        if is_committed and transaction.offsets:
            group, offsets = transaction.offsets
            group.store(offsets)

    def _expire(self, transaction):
        if self.transaction is transaction:
            self.fence()


class Group:
    """A consumer group. Its members are `clients.App`s, by their IDs."""

    def __init__(self, kafka, name):
        self.name, self.generation = name, 0
        self.members, self.offsets = {}, {}
        # During a rebalance: what each member has said of itself, and the answer that it awaits.
        self.joined = None
        self._kafka, self._ids, self._partitions = kafka, 0, 0

    def store(self, offsets):
        for tp, offset in offsets.items():
            is_bare = isinstance(offset, int)
            self.offsets[tp] = OffsetAndMetadata(offset, "") if is_bare else offset

    def has(self, membership):
        return membership.group_epoch == self.generation and membership.member_id in self.members

    def commit(self, membership, offsets):
        if not self.has(membership):
            raise CommitFailedError
        self.store(offsets)

    def add_to(self, transaction, membership, offsets):
        if not self.has(membership):
            raise Evicted
        transaction.offsets = self, offsets

    def join(self, app, member, answer):
        if app.member_id not in self.members:
            self._ids += 1
            app.member_id = f"member-{self._ids}"
            self.members[app.member_id] = app
            if app.process.is_dead:
                self.expire_later(app, inf)
        self._partitions = app.spec.partitions
        self._rebalance({app.member_id: (member, answer)})

    def remove(self, member_id):
        if (app := self.members.pop(member_id, None)) is not None:
            _, answer = (self.joined or {}).pop(member_id, (None, None))
            app.hear(answer, None)
            self._rebalance({})

    def expire_later(self, app, silence):
        """Heartbeats are not sent one by one: a silence that is long enough ends a membership."""
        timeout = app.spec.session_timeout / 1e6 * self._kafka.random.uniform(0.75, 1)
        if silence > timeout:
            self._kafka.loop.outside(timeout, self.remove, app.member_id)

    def _rebalance(self, joining):
        if self.joined is None:
            self.joined = {}
            for member_id, app in self.members.items():
                if member_id not in joining:
                    app.hear(None, None)
        self.joined |= joining
        if self.joined.keys() >= self.members.keys():
            joined, self.joined = self.joined, None
            self.generation += 1
            members = {member_id: member for member_id, (member, _) in joined.items()}
            shares = place_partitions(members, self._partitions) if members else {}
            for member_id, share in shares.items():
                membership = Membership(self.name, self.generation, member_id)
                self.members[member_id].hear(joined[member_id][1], (share, membership))


class Kafka:
    def __init__(self, loop, random):
        self.loop, self.random = loop, random
        self.topics, self.logs, self.groups = {}, {}, {}
        self.transactors = defaultdict(lambda: Transactor(self))
        self.latency = random.choice([0.002, 0.005, 0.02])
        # The most records in a producer's batch, and in the answer to a fetch.
        self.batch_size, self.fetch_size = random.choice([3, 1000]), random.choice([4, 1000])
        # The shares of markers that are late, and of requests that are slow or fail.
        self.late_markers = self.slow_requests = self.lost_requests = 0.0
        # Readers of these topics get nothing until then.
        self.held_back = {}

    def create(self, topic, partitions):
        self.topics[topic] = [Log(self.loop, TopicPartition(topic, n)) for n in range(partitions)]
        self.logs |= {log.tp: log for log in self.topics[topic]}

    def group(self, name):
        if name not in self.groups:
            self.groups[name] = Group(self, name)
        return self.groups[name]

    def note_silence(self, process, seconds):
        for group in self.groups.values():
            for app in group.members.values():
                if app.process is process:
                    group.expire_later(app, seconds)

    def ends(self, log):
        """The stable offset and the end, from whichever broker the client takes for the leader."""
        if log.deposed and self.random.random() < 0.7:
            return log.deposed
        return log.stable, log.end

    def fetch(self, log, offset, most=None, *, committed_only=True):
        """The records, and the offsets that they span. Out of range, a reader starts again."""
        stable, end = self.ends(log)
        start = offset if offset <= end else 0
        most, limit = min(most or inf, self.fetch_size), stable if committed_only else end
        records, end = log.read(start, limit, most, committed_only=committed_only)
        return records, start, end

    def delay(self, process):
        random = self.random.random
        delay = self.latency * (0.2 + random())
        if random() < self.slow_requests:
            delay += random() * 0.8
        return delay + max(0.0, process.cut_off_until - self.loop.now)

    def request(self, action, *arguments, not_before=0.0, can_fail=True):
        """A future for the action's result. After a failure it may still be carried out."""
        loop, random, answer = self.loop, self.random.random, self.loop.create_future()
        delay = self.delay(PROCESS.get()) + max(0.0, not_before - loop.now)
        if can_fail and random() < self.lost_requests:
            loop.outside(delay + random() * 0.1, _give, answer, None, RequestTimedOutError())
            if random() < 0.7:
                loop.outside(delay + random() ** 4, self._serve, None, action, arguments)
        else:
            loop.outside(delay, self._serve, answer, action, arguments)
        return answer

    def _serve(self, answer, action, arguments):
        result = error = None
        try:
            result = action(*arguments)
        except (ProducerFenced, CommitFailedError, Evicted) as refusal:
            error = refusal
        if self.random.random() < self.slow_requests:
            self.loop.outside(self.random.random() * 0.8, _give, answer, result, error)
        else:
            _give(answer, result, error)


def _give(answer, result, error):
    if answer is None or answer.done():
        return
    if error is None:
        answer.set_result(result)
    else:
        answer.set_exception(error)
