"""A real installation for tests: Kafka, Postgres, workers, a mirror and sandbox phones."""

import asyncio
import secrets
import subprocess
import tempfile
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.control import open_control, set_up_topics
from tocsin.connectors.kafka.events import open_event_writer
from tocsin.connectors.kafka.topics import Topics, partition_counts, topic_counts
from tocsin.connectors.postgres.connection import connect
from tocsin.connectors.postgres.log import log_status
from tocsin.connectors.postgres.schema import migrate
from tocsin.recovery.activity import all_idle, owned_partitions
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer
from tocsin.schemas.control import WorkerReport
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.public import Change, DeadLetter, LiveRecord, Outcome
from tocsin.schemas.time import wall_clock
from tocsin.settings import settings_from
from tocsin.testing.processes import COMMAND, Process, environment_for, wait_until
from tocsin.testing.sandbox import Sandbox
from tocsin.testing.scenario import Scenario
from tocsin.testing.services import Kafka, Postgres
from tocsin.testing.threads import background_loop
from tocsin.testing.watcher import Watcher

_T = TypeVar("_T")


class Stack(Scenario):
    """A context manager with its own topics, and with `postgres` its own database and mirror.

    `settings` has dotted keys. `send` writes straight to Kafka, while an application under test
    appends to `database_url`. With `mail`, mail goes to `sandbox.mail`. `providers` names any of
    `expo`, `webhook` and `slack`, which then go to the sandbox too.
    """

    def __init__(
        self,
        kafka: Kafka,
        postgres: Postgres | None = None,
        settings: Mapping[str, object] | None = None,
        *,
        workers: int = 1,
        mail: bool = False,
        providers: Iterable[str] = (),
    ) -> None:
        super().__init__()
        self.sandbox = Sandbox()
        self.workers: list[Process] = []
        self.mirror: Process | None = None
        self.database_url: str | None = None
        self.values: dict[str, object] = {
            "kafka.brokers": kafka.brokers,
            "kafka.partitions": 2,
            "worker.session_timeout": "6s",
            "worker.internal_key": secrets.token_hex(16),
            **(settings or {}),
            # The caller cannot choose the prefix, because its topics are deleted at the end.
            "kafka.prefix": f"test-{secrets.token_hex(4)}",
        }
        self._postgres = postgres
        self._first_workers = workers
        self._late_services = [*providers, *(["mail"] if mail else [])]
        self._processes: list[Process] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tocsin-")))
            self.values = {**stack.enter_context(self.sandbox).settings, **self.values}
            for name in self._late_services:
                self.values = {**getattr(self.sandbox, name).settings, **self.values}
            if self._postgres is not None:
                self.database_url = stack.enter_context(self._postgres.database())
                self.values["postgres.url"] = self.database_url
            self.settings = settings_from(self.values)
            self._loop, _ = stack.enter_context(background_loop("stack"))
            clients = AsyncExitStack()
            stack.callback(lambda: self.call(clients.aclose()))
            self.call(self._connect(clients))
            stack.callback(self._kill_processes)
            if self._postgres is not None:
                with connect(self.settings.postgres) as connection:
                    migrate(connection)
                self.mirror = self.start("mirror")
            for _ in range(self._first_workers):
                self.start_worker()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def topics(self) -> Topics:
        return Topics(self.settings.kafka.prefix, self._control.generations.active)

    @property
    def dead_letters(self) -> list[DeadLetter]:
        return self._watcher.dead_letters

    @property
    def changes(self) -> list[Change]:
        return self._watcher.changes

    @property
    def live_records(self) -> list[LiveRecord]:
        return self._watcher.live

    def environment(self, settings: Mapping[str, object] | None = None) -> dict[str, str]:
        """The environment that points a process at this stack."""
        return environment_for({**self.values, **(settings or {})})

    def start(
        self,
        *arguments: str,
        settings: Mapping[str, object] | None = None,
        command: Iterable[str] = COMMAND,
    ) -> Process:
        """Start a `tocsin` command. It is killed when the stack closes.

        A worker takes over the `worker.state_dir` of one that has ended, or gets a new one.
        """
        values, state_dir = {**self.values, **(settings or {})}, None
        if arguments[:1] == ("worker",) and "worker.state_dir" not in values:
            held = {process.state_dir for process in self._processes if process.status is None}
            folders = (self._folder / f"state-{number}" for number in count())
            state_dir = values["worker.state_dir"] = next(f for f in folders if f not in held)
        log_file = self._folder / f"{len(self._processes)}.log"
        self._processes.append(
            Process([*command, *arguments], environment_for(values), log_file, state_dir)
        )
        return self._processes[-1]

    def start_worker(
        self, *arguments: str, settings: Mapping[str, object] | None = None
    ) -> Process:
        self.workers.append(self.start("worker", *arguments, settings=settings))
        return self.workers[-1]

    def run(
        self, *arguments: str, settings: Mapping[str, object] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a `tocsin` command to its end."""
        command, environment = [*COMMAND, *arguments], self.environment(settings)
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )

    def publish(self, events: Iterable[Mapping[str, Any]]) -> None:
        """Send many whole events at once, such as those that `event` makes."""
        rows = [(str(event["workspace"]), msgspec.json.encode(event)) for event in events]
        self.call(self._writer.append(rows))

    def wait_until(self, condition: Callable[[], _T | None], timeout: float = 60) -> _T:
        """The condition's first true value. A timeout shows the end of each process's log."""
        return wait_until(condition, timeout, self.logs)

    def wait_for_outcome(self, timeout: float = 60, **fields: object) -> Outcome:
        return self.wait_until(lambda: self.outcomes(**fields), timeout)[0]

    def settle(self, timeout: float = 120) -> None:
        """Wait until all that was sent is applied, and all that is due has its outcome."""
        quiet_since, known_ends = 0, dict[TopicPartition, int]()
        obstacle = ""

        def find_obstacle() -> str:
            nonlocal quiet_since, known_ends
            workers = self.reports()  # first, since a rebuild may have changed the topics
            ends = self.call(self._ends())
            if growing := [tp for tp, end in ends.items() if known_ends.get(tp) != end]:
                quiet_since, known_ends = wall_clock(), ends
                return f"Records are still written to {growing}."
            if not self._is_mirrored():
                quiet_since = wall_clock()
                return "The mirror has not copied the whole log."
            if not all_idle(self._control.generations, workers, quiet_since):
                busy = [each for each in owned_partitions(workers).values() if not each.idle]
                return f"Not every partition has been reported idle. These are busy: {busy}."
            if not self.call(asyncio.wait_for(self._watcher.has_reached(ends), 10)):
                return "The public topics have not been read to their end."
            return ""

        def is_settled() -> bool:
            nonlocal obstacle
            try:
                obstacle = find_obstacle()
            except (KafkaError, TimeoutError) as error:
                obstacle = f"Kafka did not answer: {error!r}."
            return not obstacle

        wait_until(is_settled, timeout, lambda: obstacle + self.logs())

    def reports(self) -> list[WorkerReport]:
        """Each worker's latest report."""
        self.call(asyncio.wait_for(self._control.refresh(), 10))
        return self._control.workers()

    def logs(self) -> str:
        return "".join(f"\n--- process {p.pid}\n{p.log[-3000:]}" for p in self._processes)

    def call(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run a coroutine on the stack's own event loop."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _clock(self) -> int:
        return wall_clock()

    def _append(self, workspace: str, raw: bytes) -> None:
        self.call(self._writer.append([(workspace, raw)]))

    def _outcomes(self) -> Iterable[Outcome]:
        return self._watcher.outcomes[:]

    def _kill_processes(self) -> None:
        for process in self._processes:
            process.kill()

    def _is_mirrored(self) -> bool:
        if self.database_url is None:
            return True
        with connect(self.settings.postgres) as connection:
            return not log_status(connection).unmirrored

    async def _connect(self, clients: AsyncExitStack) -> None:
        kafka, enter = self.settings.kafka, clients.enter_async_context
        clients.push_async_callback(self._delete_topics)
        await set_up_topics(kafka, shared_accounts=self.settings.notify.shared_accounts)
        counts = await topic_counts(kafka)
        self._control = await enter(open_control(kafka))
        self._writer = await enter(open_event_writer(kafka))
        self._offsets = await enter(
            connected(new_consumer(kafka, isolation_level="read_uncommitted"), kafka)
        )
        consumer = await enter(connected(new_consumer(kafka), kafka))
        self._watcher = Watcher(consumer, Topics(kafka.prefix), counts)
        clients.callback(asyncio.create_task(self._watcher.run()).cancel)

    async def _ends(self) -> dict[TopicPartition, int]:
        await asyncio.sleep(0.1)
        generations, topics = self._control.generations, self.topics
        inputs = {topics.inbox: generations.partitions, topics.events: generations.event_partitions}
        tps = [TopicPartition(t, number) for t, size in inputs.items() for number in range(size)]
        async with asyncio.timeout(10):
            return dict(await self._offsets.end_offsets(tps + self._watcher.tps))

    async def _delete_topics(self) -> None:
        kafka = self.settings.kafka
        with suppress(TocsinError, KafkaError):
            async with connected(new_admin(kafka), kafka) as admin:
                await admin.delete_topics(list(await partition_counts(admin, kafka.prefix)))
