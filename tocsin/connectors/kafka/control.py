"""The control topic: reading and following it, writing to it, and setting a prefix up."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tocsin.connectors.kafka.topics import (
    Topics,
    create_missing,
    generation_topics,
    partition_counts,
    shared_topics,
    topic_counts,
)
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer, new_producer
from tocsin.runtime.kafka.reader import read_until
from tocsin.runtime.kafka.transactions import Writes, send
from tocsin.schemas.control import (
    FROM_THE_START,
    NO_GENERATION,
    REBUILD_SILENCE,
    REPORT_LIFETIME,
    CarriedOut,
    Generation,
    Generations,
    ParserSwitch,
    RebuildReport,
    WorkerReport,
)
from tocsin.schemas.errors import NewerFormat, TocsinError, Trouble
from tocsin.schemas.time import MILLISECOND, wall_clock
from tocsin.schemas.unknown import UnknownName
from tocsin.schemas.versions import Versioned, versioned
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

_GENERATIONS = b"generations"
_WORKER = b"worker:"
_GATEWAY = b"gateway:"
_SWITCH = b"reading:"
_REBUILD = b"rebuild"
_decode_rebuild = Versioned[RebuildReport]("a rebuild's report", RebuildReport).decode
_TRIM = b"trim"
_decode_trim = Versioned[int]("a trim's heartbeat", int).decode
_ERASURES = b"erasures"
_decode_erasures = Versioned[CarriedOut]("the record of erasures", CarriedOut).decode
_DAMAGE = b"damage:"
_decode_damage = Versioned[str]("the cause of a damage", str).decode
_UNKNOWN = b"unknown:"
_decode_unknown = Versioned[tuple[UnknownName, int]](
    "an unknown name", tuple[UnknownName, int]
).decode
_decode_switch = Versioned[ParserSwitch]("a parser switch", ParserSwitch).decode
_decode_heartbeat = Versioned[int]("a gateway node's heartbeat", int).decode
_decode_generations = Versioned[Generations]("the record of generations", Generations).decode
_decode_report = Versioned[WorkerReport]("a worker's report", WorkerReport).decode


class NotSetUp(TocsinError):
    def __init__(self, missing: str) -> None:
        super().__init__(f"the topic {missing} is missing or empty: run tocsin topics create")


class NoGeneration(TocsinError):
    def __init__(self) -> None:
        super().__init__("no generation of state can serve: run tocsin rebuild, or let it finish")


class Damaged(TocsinError):
    """A generation has lost state, and must not serve."""

    def __init__(self, cause: str) -> None:
        self.trouble = Trouble("state", cause, "run tocsin rebuild, which sends what was missed")
        super().__init__(f"{cause}: {self.trouble.remedy}")


class Control:
    """The control topic as of the last `refresh`."""

    def __init__(self, reader: AIOKafkaConsumer, topic: str) -> None:
        self.refreshed_at = 0
        self.reports: dict[str, WorkerReport] = {}
        # The workers whose reports are in a newer format: when each was written, and the error to
        # raise.
        self._newer: dict[str, tuple[int, NewerFormat]] = {}
        # The latest heartbeat of each gateway node.
        self.gateways: dict[str, int] = {}
        # The parser switches of each partition of the log.
        self.switches: dict[int, ParserSwitch] = {}
        # For each record key: an event type or field that the routers did not know, and when it was
        # last appended.
        self._unknown: dict[bytes, tuple[UnknownName, int]] = {}
        self.rebuild = RebuildReport()
        # The time of the latest heartbeat from a trim.
        self.trimmed_at = 0
        self._carried_out = CarriedOut()
        # For each damaged generation: what a worker found to be lost.
        self.damage: dict[int, str] = {}
        self._generations: Generations | None = None
        self._reader = reader
        self._tp = TopicPartition(topic, 0)
        self._end = 0
        self._refreshing = asyncio.Lock()
        reader.assign([self._tp])

    @property
    def is_cut_off(self) -> bool:
        """Whether no broker answers at all. A failover does not count."""
        return bool(self._reader.is_cut_off)

    @property
    def is_set_up(self) -> bool:
        return self._generations is not None

    @property
    def generations(self) -> Generations:
        if self._generations is None:
            raise NotSetUp(self._tp.topic)
        return self._generations

    @property
    def is_cut_over_abandoned(self) -> bool:
        is_silent = self.rebuild.time < self.refreshed_at - REBUILD_SILENCE
        return is_silent and self.generations.ends_at is not None

    def workers(self) -> list[WorkerReport]:
        """The workers of the active generation that have reported lately, newest report first."""
        oldest, active = wall_clock() - REPORT_LIFETIME, self.generations.active
        for written_at, newer in self._newer.values():
            if written_at > oldest:
                raise newer.with_traceback(None)
        alive = (r for r in self.reports.values() if r.time > oldest and r.generation == active)
        return sorted(alive, key=lambda report: -report.time)

    def carried_out_before(self, generation: Generation) -> int:
        """The instant before which every erasure has been carried out in this generation.

        If the erasures were carried out in another generation, they count only up to this one's
        base. It may have been restored from an older backup, whose log has the person again.
        """
        done = self._carried_out
        is_own = done.generation == generation.number
        return done.before if is_own else min(done.before, generation.base)

    def unknown_names(self) -> dict[UnknownName, int]:
        return dict(sorted(self._unknown.values()))

    async def refresh(self) -> None:
        async with self._refreshing:
            asked_at = wall_clock()
            end = (await self._reader.end_offsets([self._tp]))[self._tp]
            # Read from the start if the topic has been deleted and created again. That shows in a
            # lower end offset, or in reports from a generation that this reader never saw
            # announced.
            self._reader.resume(self._tp)
            if end < self._end or await self._read_to(end):
                self._reader.seek(self._tp, 0)
                await self._read_to(end)
            # Otherwise the consumer would keep fetching, ten times a second.
            self._reader.pause(self._tp)
            self._end = end
            self.refreshed_at = asked_at

    async def _read_to(self, end: int) -> bool:
        """Read up to `end`.

        Return whether a worker now reports a generation after the active one.
        """
        before = {(report.worker, report.generation) for report in self.reports.values()}
        async for records in read_until(self._reader, self._tp, end):
            for record in {record.key: record for record in records}.values():
                self._take(record.key or b"", record.value, record.timestamp * MILLISECOND)
        active = self._generations.active if self._generations else NO_GENERATION
        now = {(report.worker, report.generation) for report in self.reports.values()}
        return any(generation > active for _, generation in now - before)

    def _take(self, key: bytes, value: bytes | None, written_at: int) -> None:
        if key == _GENERATIONS and value is not None:
            self._generations = _decode_generations(value)
        elif key.startswith(_WORKER):
            worker = key.removeprefix(_WORKER).decode()
            self.reports.pop(worker, None)
            self._newer.pop(worker, None)
            try:
                if value is not None:
                    self.reports[worker] = _decode_report(value)
            except NewerFormat as newer:
                # Raise only when somebody asks for the reports. A worker does not need them, and
                # must keep running during a rolling upgrade.
                self._newer[worker] = written_at, newer
        elif key == _REBUILD and value is not None:
            self.rebuild = _decode_rebuild(value)
        elif key == _TRIM and value is not None:
            self.trimmed_at = min(_decode_trim(value), wall_clock())
        elif key == _ERASURES and value is not None:
            self._carried_out = _decode_erasures(value)
        elif key.startswith(_SWITCH) and value is not None:
            self.switches[int(key.removeprefix(_SWITCH))] = _decode_switch(value)
        elif key.startswith(_DAMAGE) and value is not None:
            self.damage[int(key.removeprefix(_DAMAGE))] = _decode_damage(value)
        elif key.startswith(_UNKNOWN):
            self._unknown.pop(key, None)
            if value is not None:
                self._unknown[key] = _decode_unknown(value)
        elif key.startswith(_GATEWAY):
            node = key.removeprefix(_GATEWAY).decode()
            if value is None:
                self.gateways.pop(node, None)
            else:
                # A clock that is ahead must not keep a dead node alive.
                self.gateways[node] = min(_decode_heartbeat(value), wall_clock())


async def partitions_of(kafka: KafkaSettings, topic: str) -> int:
    """The topic's partition count. Raises `BrokerUnreachable` or `NotSetUp`."""
    if (count := (await topic_counts(kafka)).get(topic)) is None:
        raise NotSetUp(topic)
    return count


@asynccontextmanager
async def open_control(kafka: KafkaSettings) -> AsyncIterator[Control]:
    """Raises `BrokerUnreachable` or `NotSetUp`."""
    topic = Topics(kafka.prefix).control
    await partitions_of(kafka, topic)
    # Keep fetches short, because they block the connection on which `refresh` asks for the end
    # offset.
    async with connected(new_consumer(kafka, fetch_max_wait_ms=100), kafka) as reader:
        control = Control(reader, topic)
        await control.refresh()
        yield control


async def write_generations(
    kafka: KafkaSettings,
    generations: Generations,
    switches: Mapping[int, ParserSwitch] | None = None,
) -> None:
    topics = Topics(kafka.prefix)
    writes = add_generations(add_switches(Writes(), topics, switches or {}), topics, generations)
    async with connected(new_producer(kafka), kafka) as producer:
        await send(producer, writes)


def add_generations(writes: Writes, topics: Topics, generations: Generations) -> Writes:
    writes.add(topics.control, 0, [(_GENERATIONS, versioned(generations))])
    return writes


def add_switches(writes: Writes, topics: Topics, switches: Mapping[int, ParserSwitch]) -> Writes:
    records = [(b"%b%d" % (_SWITCH, n), versioned(switch)) for n, switch in switches.items()]
    writes.add(topics.control, 0, records)
    return writes


def heartbeat_writes(topics: Topics, heartbeats: Mapping[str, int | None]) -> Writes:
    """Records that set each gateway node's heartbeat. None deletes it."""
    writes = Writes()
    for node, time in heartbeats.items():
        value = None if time is None else versioned(time)
        writes.add(topics.control, 0, [(_GATEWAY + node.encode(), value)])
    return writes


def unknown_name_writes(topics: Topics, names: Mapping[UnknownName, int | None]) -> Writes:
    """Records that say when each name was last appended. None deletes the name."""
    writes = Writes()
    for name, at in names.items():
        value = None if at is None else versioned((name, at))
        writes.add(topics.control, 0, [(_UNKNOWN + f"{name.type} {name.field}".encode(), value)])
    return writes


async def write_report(
    producer: AIOKafkaProducer, topics: Topics, worker: str, report: WorkerReport | None
) -> None:
    """Publish the worker's report. None withdraws it."""
    value = None if report is None else versioned(report)
    await producer.send_and_wait(topics.control, value, _WORKER + worker.encode(), 0)


async def write_damage(producer: AIOKafkaProducer, topics: Topics, damage: Damaged) -> None:
    key = b"%b%d" % (_DAMAGE, topics.generation)
    await producer.send_and_wait(topics.control, versioned(damage.trouble.message), key, 0)


async def write_rebuild_report(
    producer: AIOKafkaProducer, topics: Topics, report: RebuildReport
) -> None:
    await producer.send_and_wait(topics.control, versioned(report), _REBUILD, 0)


async def write_trim_heartbeat(producer: AIOKafkaProducer, topics: Topics) -> None:
    await producer.send_and_wait(topics.control, versioned(wall_clock()), _TRIM, 0)


async def write_carried_out(kafka: KafkaSettings, done: CarriedOut) -> None:
    async with connected(new_producer(kafka), kafka) as producer:
        await producer.send_and_wait(Topics(kafka.prefix).control, versioned(done), _ERASURES, 0)


async def set_up_topics(kafka: KafkaSettings, *, shared_accounts: bool = False) -> list[str]:
    """Create what is missing, and return the names. It is safe to run again."""
    names = Topics(kafka.prefix)
    async with connected(new_admin(kafka), kafka) as admin:
        existing = await partition_counts(admin, kafka.prefix)
        event_partitions = existing.get(names.events, kafka.partitions)
        created = await create_missing(admin, kafka, shared_topics(kafka, event_partitions))
        async with open_control(kafka) as control:
            generations = control._generations
        if generations is not None:
            await check_topics(kafka, generations)
            return created
        # Outcomes show that this prefix has been used. A new first generation would apply the whole
        # log again, and notify people twice.
        if await has_been_written(kafka, names.outcomes, existing.get(names.outcomes, 0)):
            raise NoGeneration
        partitions = existing.get(names.inbox, kafka.partitions)
        first = Generation(1, partitions, wall_clock(), shared_accounts)
        specs = generation_topics(kafka, 1, event_partitions, first.partitions)
        created += await create_missing(admin, kafka, specs)
    switches = dict.fromkeys(range(event_partitions), FROM_THE_START)
    await write_generations(kafka, Generations(1, event_partitions, (first,)), switches)
    return created


async def has_been_written(kafka: KafkaSettings, topic: str, partitions: int) -> bool:
    if not partitions:
        return False
    async with connected(new_consumer(kafka), kafka) as asker:
        ends = await asker.end_offsets([TopicPartition(topic, n) for n in range(partitions)])
    return any(ends.values())


async def check_topics(kafka: KafkaSettings, generations: Generations) -> dict[str, int]:
    """Refuse topics that do not fit the active generation. Returns every partition count."""
    if generations.active == NO_GENERATION:
        raise NoGeneration
    counts = await topic_counts(kafka)
    check_counts(kafka, generations, counts)
    return counts


def check_counts(kafka: KafkaSettings, generations: Generations, counts: Mapping[str, int]) -> None:
    """Refuse missing topics and wrong partition counts.

    Extra partitions in the log are allowed, because the workspaces that have not moved can still be
    served.
    """
    names, events = Topics(kafka.prefix), generations.event_partitions
    for spec in shared_topics(kafka, events):
        if spec.name not in counts:
            raise NotSetUp(spec.name)
    for name in (names.events, names.presence):
        if counts[name] < events:
            raise TocsinError(
                f"the topic {name} has {counts[name]} partitions, but was set up with {events}: "
                "if it was lost, see docs/recovery.md"
            )
    for spec in generation_topics(kafka, generations.active, events, generations.partitions):
        if counts.get(spec.name) != spec.partitions:
            found = f"has {counts[spec.name]} partitions" if spec.name in counts else "is missing"
            raise Damaged(
                f"the topic {spec.name} {found}, and generation {generations.active} needs it "
                f"with {spec.partitions}"
            )


async def shares_accounts(settings: Settings) -> bool:
    """Whether the serving generation shares accounts. Before there is one, the setting decides."""
    with suppress(NotSetUp):
        async with open_control(settings.kafka) as control:
            return control.generations.serving.shared_accounts
    return settings.notify.shared_accounts
