"""One run: append events while the faults strike, let everything settle, and judge."""

import asyncio
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from itertools import islice
from math import ceil
from pathlib import Path
from random import Random

import msgspec
import psycopg

from tests.chaos import compaction
from tests.chaos.checks import Fault, Verdict, judge
from tests.chaos.cluster import three_brokers
from tests.chaos.desks import Desks
from tests.chaos.evidence import Mirrored, gather
from tests.chaos.faults import PROVIDERS
from tests.chaos.fleet import PATIENCE_SECONDS, Fleet
from tests.chaos.workload import (
    BOARD,
    DESKS,
    HOME,
    POST,
    Board,
    Desk,
    Home,
    Post,
    Town,
    Workspace,
    interleaved,
)
from tests.gateway.rig import SECRET
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.postgres.connection import connect
from tocsin.connectors.postgres.schema import migrate
from tocsin.processors.recipient.fanout import PUT_ASIDE_FROM
from tocsin.schemas.time import wall_clock
from tocsin.settings import settings_from
from tocsin.streams.sinks.lanes import MAX_UNRECORDED
from tocsin.testing import Stack, services
from tocsin.testing.services.base import BROKER_PROPERTIES, free_port

_APPENDERS = 2
_WORKSPACES_EACH = 6
_APPEND_SECONDS = 0.1
_MOST_WORKERS = 3
_PARTITIONS = 4
_TOWN_SIZE = _PARTITIONS * PUT_ASIDE_FROM * 5 // 4
# How long each fault of the longest track takes, which sets the pace of the events.
_FAULT_SECONDS = 8
# In events. Behind more than this, a fault would wait too long for its broadcast or its push.
_LONGEST_BACKLOG = 25_000
_HASTENED = (
    "broker.heartbeat.interval.ms",
    "group.initial.rebalance.delay.ms",
    "group.min.session.timeout.ms",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms",
)
_APPEND = "select count(tocsin.append(event)) from unnest(%s::text[]) as event"


@contextmanager
def own_servers(brokers=1):
    # A killed broker can register again only once its former session has ended.
    properties = compaction.BROKER_PROPERTIES | {"broker.session.timeout.ms": 4000}
    if brokers == 1:
        starting = services.kafka(properties=properties)
    else:
        properties |= {name: BROKER_PROPERTIES[name] for name in _HASTENED}
        starting = three_brokers(properties, yielding=True)
    with starting as kafka, services.postgres(native=True) as postgres:
        yield kafka, postgres


def _workspaces_of(appender):
    return [f"w{appender}-{each}" for each in range(_WORKSPACES_EACH)]


class Run:
    request_limit = 32

    def __init__(
        self, kafka, postgres, seed, events, tracks, *, say=lambda _: None, planted=(), shared=False
    ):
        """`tracks` has lists of faults. Events go on past `events` while the faults last."""
        self.kafka, self.postgres = kafka, postgres
        self.longest_timer = 5 if events > 50_000 else 2
        # A load must fit into this, and the state grows with the events.
        self.tombstone_seconds = 30 * max(1, events // 200_000)
        self.faults = []
        self.appended = []
        self.logs = {}
        self._seed, self._events, self._tracks, self._planted = seed, events, tracks, planted
        self._say, self._shared = say, shared
        self._people = max(16, min(100, events // 2000))
        self._mended = dict.fromkeys(tracks, 0)
        self._answered = {name: 0 for n in range(_APPENDERS) for name in _workspaces_of(n)}

    def carry_out(self):
        """The verdict. A run that does not settle is `wrong`, and is not checked further."""
        with ExitStack() as held:
            self._set_up(held)
            try:
                self._strike()
                self._settle()
            except TimeoutError as error:
                return Verdict(wrong=[("stuck", str(error).partition("\n")[0] or "no answer")])
            finally:
                self.logs = self.fleet.logs()
                self.kafka.start()
                self.postgres.start()
            self._say("checking")
            state_dirs = {each.state_dir for role, each in self.fleet.started if role == "worker"}
            evidence = gather(self.stack, self.appended, state_dirs, self.mirrored)
        evidence.faults, evidence.logs, evidence.frames = self.faults, self.logs, self._desks.frames
        self.evidence, verdict = evidence, judge(evidence)
        verdict.wrong += [("a process failed", case) for case in self.fleet.complaints]
        return verdict

    def broadcast(self):
        if connection := self._commit(None, list(self._town.broadcast())):
            connection.close()

    async def hasten_compaction(self, generation=1):
        topics = Topics(self.stack.settings.kafka.prefix, generation)
        compacted = [topics.changelog("router"), topics.changelog("recipient")]
        compacted += [topics.mirror, topics.control]
        # Each pass of the cleaner copies all of a partition.
        segment_seconds = max(3, self._events // 50_000)
        await compaction.hasten(
            self.stack.settings.kafka, compacted, segment_seconds, self.tombstone_seconds
        )

    def _set_up(self, held):
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="tocsin-traps-")))
        (folder / "tombstone-seconds").write_text(str(self.tombstone_seconds))
        for area in self._planted:
            (folder / area).touch()
        settings = {
            "postgres.url": held.enter_context(self.postgres.database()),
            "kafka.partitions": _PARTITIONS,
            "log.format": "text",
            "worker.session_timeout": "3s",
            "worker.tick_grace": "1s",
            "mirror.lease": "3s",
            "notify.coalesce_window": f"{self.longest_timer}s",
            "notify.badge_sync_min_interval": f"{self.longest_timer}s",
            "notify.shared_accounts": self._shared,
            "live.ack_timeout": "2s",
            "gateway.jwt_secret": SECRET,
            "serve.port": (port := free_port()),
            "email.delay": "2s",
            "email.max_items": 100,
            "push.retry_base": "500ms",
            "push.retry_cap": "2s",
            "push.max_concurrent_requests": self.request_limit,
            # These two would make what is owed depend on timing.
            "push.max_consecutive_failures": 1_000_000,
            "rate_limit.max": 1_000_000,
        } | {f"{provider}.timeout": "3s" for provider in (*PROVIDERS, "email")}
        with connect(settings_from(settings).postgres) as connection:
            migrate(connection)
        stack = self.stack = held.enter_context(
            Stack(self.kafka, None, settings, workers=0, mail=True)
        )
        stack.database_url = settings["postgres.url"]
        stack.call(self.hasten_compaction())
        self.mirrored = Mirrored(stack.settings.kafka, stack.topics.events)
        self._asides = [
            kind(name, self._seed, 8, None, time.time)
            for kind, name in ((Desk, DESKS), (Post, POST), (Board, BOARD))
        ]
        self._desks = Desks(port, self._asides[0].phones(), self._seed)
        self._town = Town(
            "town", self._seed, _TOWN_SIZE, stack.sandbox.subscription, shared=self._shared
        )
        self.fleet = Fleet(
            stack, folder, {"kafka.brokers": self.kafka.listeners.get("LINKED", self.kafka.brokers)}
        )
        for role in ("worker", "worker", "mirror", "mirror", "serve"):
            self.fleet.start(role)

    def _strike(self):
        self.fleet.wait_until_served()
        if self._shared:
            home = Home(HOME, self._seed, _TOWN_SIZE // 2, self.stack.sandbox.subscription)
            names = [name for number in range(_APPENDERS) for name in _workspaces_of(number)]
            self._commit(None, list(home.phones(names))).close()
            self.stack.settle()
        self.began = time.time()
        attending = asyncio.run_coroutine_threadsafe(self._desks.run(), self.stack._loop)
        with ThreadPoolExecutor(_APPENDERS + len(self._tracks) + 1) as threads:
            work = [threads.submit(self._append, number) for number in range(_APPENDERS)]
            work += [threads.submit(self._follow, track) for track in self._tracks]
            work.append(threads.submit(self._append_asides, work[:]))
            try:
                for finished in as_completed(work):
                    finished.result()
            except BaseException:
                self.fleet.given_up.set()
                raise
        if not attending.cancel():
            attending.result()

    def _follow(self, track):
        faults, random = self._tracks[track], Random(f"{self._seed}/{track}")
        for number, fault in enumerate(faults):
            due = self._events * (number + random.uniform(0.1, 0.6)) / len(faults)
            while len(self.appended) < due and not self.fleet.given_up.wait(0.05):
                pass
            if self.fleet.given_up.is_set():
                return
            if track in self.fleet.running:
                self.fleet.replace_crashed(track)
            self._note(fault.__name__.replace("_", " "))
            start = wall_clock()
            fault(self, random)
            if track in ("worker", "broker", "link"):
                self.fleet.wait_until_served()
            self.faults.append(Fault(fault.__name__, start, wall_clock(), self._in_flight(track)))
            self._mended[track] += 1

    def _note(self, what):
        requests = len(self.stack.sandbox.received)
        self._say(f"{len(self.appended):>7,} events, {requests:>6,} requests: {what}")

    def _in_flight(self, track):
        """A provider's fault needs no allowance: each request that it spoils has an outcome."""
        per_worker = len(PROVIDERS) * self.request_limit + MAX_UNRECORDED
        workers = {"worker": 1} | dict.fromkeys(("broker", "link", "log"), _MOST_WORKERS)
        return workers.get(track, 0) * per_worker

    def _append(self, number):
        alike = self._seed, self._people, self.stack.sandbox.subscription, time.time, self._shared
        events = interleaved([Workspace(name, *alike) for name in _workspaces_of(number)])
        seconds = _FAULT_SECONDS * max(map(len, self._tracks.values()))
        size = ceil(self._events / seconds * _APPEND_SECONDS / _APPENDERS)
        connection, due = None, time.monotonic()
        while not self.fleet.given_up.wait(max(0, due - time.monotonic())):
            shares = [(self._mended[name] + 1) / len(each) for name, each in self._tracks.items()]
            if len(self.appended) >= self._events and min(shares) > 1:
                break
            # Slow down for a track that lags, so that the last fault too meets a full load.
            # And nearly stop for one that lags far: on a small machine a rebuild never catches up.
            ahead = len(self.appended) / self._events - min(shares)
            is_far = ahead > 0.02 or self._backlog() > _LONGEST_BACKLOG
            batch = list(islice(events, ceil(size / (40 if is_far else 4 if ahead > 0 else 1))))
            due = max(due + _APPEND_SECONDS, time.monotonic() - 1)
            connection = self._commit(connection, batch)
        if connection is not None:
            connection.close()

    def _backlog(self):
        """Roughly, by the numbers of each workspace's newest event and of its newest outcome's."""
        recent = self.stack._watcher.outcomes[-200:]
        for name, event_id in ((each.workspace, each.event_id) for each in recent):
            if name in self._answered and re.fullmatch(r"e\d+", event_id or ""):
                self._answered[name] = max(self._answered[name], int(event_id[1:]))
        newest = dict(self.appended[-2000:])
        return sum(int(newest.get(name, "e0")[1:]) - at for name, at in self._answered.items())

    def _append_asides(self, others):
        """A few a second for the live connections, mail and approvals, while the others go on."""
        events, connection = interleaved(self._asides), None
        while not all(each.done() for each in others) and not self.fleet.given_up.wait(0.5):
            connection = self._commit(connection, list(islice(events, 9)))
        if connection is not None:
            connection.close()

    def _commit(self, connection, batch):
        """As an application would: after a lost connection, append the same IDs again."""
        texts = [msgspec.json.encode(event).decode() for event in batch]
        while not self.fleet.given_up.is_set():
            try:
                connection = connection or psycopg.connect(self.stack.database_url, autocommit=True)
                connection.execute(_APPEND, [texts])
                self.appended += [(event["workspace"], event["id"]) for event in batch]
                return connection
            except psycopg.OperationalError:
                if connection is not None:
                    connection.close()
                connection = None
                time.sleep(_APPEND_SECONDS)
        return connection

    def _work_off_backlog(self):
        """A slow machine may need longer than the patience, but it must keep ending deliveries."""
        while True:
            sent = len(self.stack.outcomes(outcome="sent"))
            try:
                return self.stack.settle(PATIENCE_SECONDS)
            except TimeoutError:
                if len(self.stack.outcomes(outcome="sent")) == sent:
                    raise

    def _settle(self):
        """Until no timer is left that could send anything. Then every process must drain."""
        self._note("settling")
        for role in self.fleet.running:
            self.fleet.replace_crashed(role)
        received = self.stack.sandbox.received

        self._work_off_backlog()

        def is_over():
            seen = len(received)
            time.sleep(self.longest_timer)
            self._work_off_backlog()
            pending = sum(p.pending for each in self.stack.reports() for p in each.partitions)
            return len(received) == seen and not pending

        self.fleet.wait_until(is_over, "no delivery is pending")
        for role, processes in self.fleet.running.items():
            self.fleet.replace_crashed(role)
            for process in processes[:]:
                self.fleet.stop(role, process)
