"""Repairing the topics and the record of generations before a rebuild, whatever has been lost."""

from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import for_code
from msgspec.structs import replace

from tocsin.connectors.kafka.base import open_base_writer
from tocsin.connectors.kafka.control import add_switches
from tocsin.connectors.kafka.generation_writer import GenerationWriter
from tocsin.connectors.kafka.landmarks import open_landmark_writer
from tocsin.connectors.kafka.topics import (
    Topics,
    base_topic,
    create_missing,
    generation_topics,
    shared_topics,
    topic_counts,
)
from tocsin.recovery.event_log import EVENTS, EventLog
from tocsin.recovery.parser_switches import last_progress
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.generations import (
    delete_generation,
    is_whole,
    numbers_in,
    unused_number,
)
from tocsin.recovery.rebuild.growth import growth_in_log, match_partitions
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.configs import read_configs
from tocsin.runtime.kafka.transactions import Writes
from tocsin.schemas.control import (
    FROM_THE_START,
    NO_GENERATION,
    Generation,
    Generations,
    Growth,
    Outage,
)
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import NEVER, wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

_TIMES, _IN_SYNC = "message.timestamp.type", "min.insync.replicas"


async def create_shared_topics(kafka: KafkaSettings, counts: dict[str, int]) -> None:
    names = Topics(kafka.prefix)
    await match_partitions(kafka, counts)
    known = (counts[name] for name in (names.events, names.base, names.presence) if name in counts)
    partitions = next(known, kafka.partitions)
    async with connected(new_admin(kafka), kafka) as admin:
        await create_missing(admin, kafka, shared_topics(kafka, partitions))


async def is_empty(log: EventLog) -> bool:
    return not any([(await log.ends(number))[EVENTS] for number in range(log.partitions)])


async def replace_lost_record(
    kafka: KafkaSettings, writer: GenerationWriter, log: EventLog
) -> None:
    """Write a new record of generations with none active, since nobody knows which one was."""
    names = Topics(kafka.prefix)
    # A broker that creates topics on demand may have recreated these two with its own defaults.
    specs = shared_topics(kafka, log.partitions)
    await _configure(
        kafka, {s.name: s.config for s in specs if s.name in (names.control, names.mirror)}
    )
    nothing = Generation(NO_GENERATION, kafka.partitions, wall_clock())
    log.growth = growth = await growth_in_log(kafka, (await log.ends(0))[EVENTS])
    writer.generations = Generations(NO_GENERATION, log.partitions, (nothing,), growth=growth)
    await writer.commit(add_switches(Writes(), names, log.switches))


async def restore_append_times(kafka: KafkaSettings, counts: dict[str, int]) -> None:
    """Set copied topics back to `LogAppendTime`.

    MirrorMaker's topics use `CreateTime`, but new events need the broker's timestamp.
    """
    specs = [s for s in (*shared_topics(kafka, 1), base_topic(kafka, 1)) if s.name in counts]
    async with connected(new_admin(kafka), kafka) as admin:
        found = await read_configs(admin, ConfigResourceType.TOPIC, (s.name for s in specs))
    wrong = {
        spec.name: spec.chosen_config(kafka) | {_IN_SYNC: config[_IN_SYNC]}
        for spec in specs
        if _TIMES in spec.config
        and (config := found.get(spec.name))
        and config.get(_TIMES) == "CreateTime"
    }
    if wrong:
        await _configure(kafka, wrong)


async def _configure(kafka: KafkaSettings, configs: dict[str, dict[str, str]]) -> None:
    resources = [ConfigResource(ConfigResourceType.TOPIC, *each) for each in configs.items()]
    async with connected(new_admin(kafka), kafka) as admin:
        for response in await admin.alter_configs(resources):
            for code, message, _, name in response.resources:
                if code:
                    cause = message or for_code(code).__name__
                    raise TocsinError(f"cannot configure topic {name}: {cause}")


async def leave_landmarks(kafka: KafkaSettings, log: EventLog) -> None:
    """Append landmarks that say whether the log has a base, and where parser versions began.

    A refilled log has no landmarks, so a copy of it would lack those facts.
    """
    if log.base or any(switch != FROM_THE_START for switch in log.switches.values()):
        async with open_landmark_writer(kafka) as landmarks:
            for number in range(log.partitions):
                await landmarks.describe(number, log.switches.get(number), has_base=bool(log.base))


async def move_switches_to_start(
    kafka: KafkaSettings, writer: GenerationWriter, log: EventLog
) -> None:
    """Move the parser switches to offset zero, before the events topic is refilled.

    A restored record gets its parser version from its time rather than from its offset.
    """
    switches = {number: switch.not_after(0, NEVER) for number, switch in log.switches.items()}
    if (earliest := log.earliest_switch) and writer.generations.event_partitions != log.partitions:
        switches = dict.fromkeys(range(log.partitions), earliest.not_after(0, NEVER))
    log.switches = switches
    await writer.commit(add_switches(Writes(), Topics(kafka.prefix), log.switches))


async def move_base_to_start(kafka: KafkaSettings, log: EventLog) -> None:
    """Make the base end at offset zero, before the events topic is refilled with later events."""
    if log.base is not None:
        async with open_base_writer(kafka) as writer:
            base = writer.base or log.base
            parts = tuple(
                replace(each, offsets=each.offsets | {EVENTS: 0}, anchor=None)
                for each in base.parts
            )
            log.base = replace(base, parts=parts)
            await writer.publish(log.base)


async def retire(writer: GenerationWriter, log: EventLog, **changes: object) -> None:
    """Have every worker leave the active generation, for good."""
    generations = writer.generations
    nothing = replace(
        generations.serving, number=NO_GENERATION, created_at=wall_clock(), event_partitions=0
    )
    others = (each for each in generations.known if each.number != NO_GENERATION)
    if log.base and log.growth:  # the base's rows are still placed by an older partition count
        log.growth = changes["growth"] = Growth(log.growth.smallest, wall_clock())
    log.served = log.partitions
    await writer.update(
        active=NO_GENERATION,
        event_partitions=log.partitions,
        known=(nothing, *others),
        ends_at=None,
        building=None,
        **changes,
    )


async def _is_built_past(
    kafka: KafkaSettings, generation: Generation, log: EventLog, instant: int | None
) -> bool:
    if instant is None:
        return False
    topic = Topics(kafka.prefix, generation.number).changelog("router")
    for number in range(log.partitions):
        progress = await last_progress(kafka, TopicPartition(topic, number))
        if progress is not None and progress.clock >= instant:
            return True
    return False


async def generation_to_build(
    settings: Settings,
    writer: GenerationWriter,
    log: EventLog,
    partitions: int | None,
    outage: Outage | None,
    progress: Progress,
) -> Generation:
    """The unfinished generation if it can be resumed, or else a new one."""
    kafka = settings.kafka
    generations, counts = writer.generations, await topic_counts(kafka)
    begun = generations.unfinished
    shares = settings.notify.sharing_after((begun or generations.serving).shared_accounts)
    if (
        begun
        and begun.base == log.history_begins
        and generations.with_active(begun.number).event_partitions == log.partitions
        and begun.outage == outage
        and is_whole(kafka, generations, begun.number, counts)
        and not await _is_built_past(kafka, begun, log, generations.ends_at)
    ):
        if partitions not in (None, begun.partitions):
            raise TocsinError(
                f"generation {begun.number} was begun with {begun.partitions} partitions: "
                "leave --partitions out to resume it, or run tocsin rebuild --abort"
            )
        if shares != begun.shared_accounts:
            raise TocsinError(
                f"generation {begun.number} was begun with another notify.shared_accounts: "
                "set that to resume it, or run tocsin rebuild --abort"
            )
        progress.note(f"resuming generation {begun.number}")
        return begun

    partitions = partitions or (begun or generations).partitions
    new = Generation(
        await unused_number(kafka, writer, log.partitions, partitions),
        partitions,
        wall_clock(),
        shares,
        log.history_begins,
        log.partitions,
        outage,
    )
    if begun is not None:
        await delete_generation(kafka, begun.number)
    # Create the topics before recording the generation. Then a missing topic always means a lost
    # one.
    async with connected(new_admin(kafka), kafka) as admin:
        specs = generation_topics(kafka, new.number, log.partitions, new.partitions)
        await create_missing(admin, kafka, specs)
    remaining = numbers_in(kafka.prefix, counts) | {generations.active}
    known = (*(each for each in generations.known if each.number in remaining), new)
    await writer.update(known=known, building=new.number)
    progress.note(f"building generation {new.number} with {new.partitions} partitions")
    return new
