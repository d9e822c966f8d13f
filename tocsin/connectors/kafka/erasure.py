"""When an erasure is carried out in Kafka, and what would keep it from meeting its deadline."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError, for_code

from tocsin.connectors.kafka.topics import Topics, partition_counts
from tocsin.runtime.kafka.configs import Config, read_configs
from tocsin.schemas.control import Generations, WorkerReport
from tocsin.schemas.errors import Trouble
from tocsin.schemas.time import DAY, MILLISECOND, SECOND, format_duration, format_instant
from tocsin.settings import Settings
from tocsin.settings.erasure import ErasureSettings

CAUSE = "erasure"
_FOR_EVER = 36500 * DAY


class Timetable(NamedTuple):
    """When the log is trimmed for an erasure, and how far.

    With the defaults, the trim runs 18 days after the erasure, and cuts the log 1 day after it.
    """

    deadline: int
    # How far past an erasure a trim cuts. Deleted records leave a broker's disk only with their
    # whole segment, which may hold up to `segment.ms` of later records.
    margin: int

    @classmethod
    def of(cls, erasure: ErasureSettings, config: Config | None) -> "Timetable":
        """The timetable for a topic. `config` is None if its configuration cannot be read."""
        return cls(erasure.deadline, min(_period(config, "segment.ms") or DAY, erasure.step))

    def cut(self, erased_at: int) -> int:
        return erased_at - erased_at % MILLISECOND + self.margin + 2 * MILLISECOND

    def ripe_before(self, now: int) -> int:
        """Erasures before this instant may be trimmed now, leaving half a deadline of history."""
        return now - self.deadline // 2 - self.margin

    def due(self, erased_at: int) -> int:
        """When the trim for an erasure starts.

        It waits a little, so that later erasures share it.
        """
        return erased_at + self.deadline // 2 + self.margin + self.deadline // 15


class Inspection(NamedTuple):
    timetable: Timetable
    # `refusals` are the operations that the brokers would refuse. `overstays` are the topics that
    # would keep a person for too long.
    refusals: list[Trouble]
    overstays: list[Trouble]


async def inspect(admin: AIOKafkaAdminClient, settings: Settings, topics: Topics) -> Inspection:
    """Check whether Kafka's permissions and retention let erasures finish. It changes nothing."""
    names = await partition_counts(admin, topics.prefix)
    configs = await read_configs(admin, ConfigResourceType.TOPIC, names)
    return Inspection(
        Timetable.of(settings.erasure, configs.get(topics.events)),
        await _refusals(admin, topics, names),
        list(_overstays(settings.erasure, topics, configs)),
    )


def oldest_pending(workers: Iterable[WorkerReport], carried_out_before: int) -> int | None:
    """The time of the oldest erasure that is not carried out, as the routers report it."""
    times = (each.erasure for worker in workers for each in worker.partitions if each.erasure)
    return min((at for at in times if at >= carried_out_before), default=None)


def lateness(erased_at: int, deadline: int, now: int) -> Trouble | None:
    if now < erased_at + deadline * 9 // 10:
        return None
    end = erased_at + deadline
    when = f"{'has missed' if now > end else 'is near'} its deadline of {_second(end)}"
    remedy = "the log of the worker that owns router partition 0 says what it waits for"
    return Trouble(CAUSE, f"the erasure of {_second(erased_at)} {when}", remedy, False)


def expiring_topics(topics: Topics) -> list[str]:
    """The topics that name people and are cleaned only by retention or compaction."""
    own = [topics.changelog("router"), topics.changelog("recipient"), topics.inbox]
    return [*own, topics.deliveries, topics.presence, topics.outcomes, topics.changes, topics.live]


def lifetime_keys(config: Config) -> tuple[str, str]:
    if config.get("cleanup.policy") == "compact":
        return "max.compaction.lag.ms", "delete.retention.ms"
    return "retention.ms", "segment.ms"


def lifetime(config: Config) -> int | None:
    """How long an old or replaced record stays on a broker's disk. None if nothing bounds it."""
    first, second = (_period(config, key) for key in lifetime_keys(config))
    return None if first is None or second is None else first + second


def may_hold(generations: Generations, number: int, erased_at: int, config: Config | None) -> bool:
    """Whether a former generation may have rows of a person who was erased at that instant.

    It has none if it was built from a later base, or if it kept serving until its changelogs were
    compacted. `config` is the configuration of those changelogs.
    """
    own = next((each for each in generations.known if each.number == number), None)
    if own is None:
        return True
    if own.base > erased_at:
        return False
    served_until = min((g.created_at for g in generations.known if g.number > number), default=0)
    compaction = lifetime(config) if config else None
    # Allow for two compactions: one removes the rows, and a later one their tombstones.
    return compaction is None or served_until < max(erased_at, own.created_at) + 2 * compaction


def _period(config: Config | None, key: str) -> int | None:
    period = int((config or {}).get(key) or -1) * MILLISECOND
    return period if 0 <= period < _FOR_EVER else None


def _overstays(
    erasure: ErasureSettings, topics: Topics, configs: Mapping[str, Config]
) -> Iterator[Trouble]:
    found: dict[str, list[str]] = {}
    for name in filter(configs.__contains__, (topics.events, topics.dead_letters)):
        if (_period(configs[name], "segment.ms") or _FOR_EVER) > erasure.step:
            needed = f"a segment.ms of at most {erasure.step // MILLISECOND}"
            found.setdefault(needed, []).append(name)
    for name in filter(configs.__contains__, expiring_topics(topics)):
        if (lifetime(configs[name]) or _FOR_EVER) > erasure.deadline:
            keys, limit = " and ".join(lifetime_keys(configs[name])), erasure.deadline
            found.setdefault(f"{keys} of at most {limit // MILLISECOND} in sum", []).append(name)
    for needed, names in found.items():
        yield Trouble(
            CAUSE,
            f"{', '.join(names)} may keep an erased person for longer than the deadline of "
            f"{format_duration(erasure.deadline)}",
            f"set {needed} there with kafka-configs.sh, or raise erasure.deadline",
            False,
        )


async def _refusals(
    admin: AIOKafkaAdminClient, topics: Topics, existing: Mapping[str, int]
) -> list[Trouble]:
    found: dict[tuple[str, str], list[str]] = {}
    for name in filter(existing.__contains__, (topics.events, topics.base, topics.dead_letters)):
        try:
            # No record lies before offset 0, so this only asks whether deleting is allowed.
            await admin.delete_records({TopicPartition(name, 0): RecordsToDelete(0)})
        except KafkaError as error:
            if not error.retriable:
                deed = f"delete records ({type(error).__name__}) of"
                found.setdefault((deed, "Delete"), []).append(name)
    if topics.base not in existing:
        answer = await admin.create_topics([NewTopic(topics.base, 1, 1)], validate_only=True)
        if for_code(answer.topic_errors[0][1]) is TopicAuthorizationFailedError:
            found["create", "Create"] = [topics.base]
    return [
        Trouble(
            CAUSE,
            f"no erasure can be completed, because Kafka refuses to {deed} {', '.join(names)}",
            f"allow the workers {operation} on the topics, as the ACLs in docs/runbook.md do",
            False,
        )
        for (deed, operation), names in found.items()
    ]


def _second(instant: int) -> str:
    return format_instant(instant - instant % SECOND)
