"""Which generations exist, and dropping one."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from aiokafka.errors import for_code
from msgspec import Struct

from tocsin.connectors.kafka.control import Control, NotSetUp, has_been_written, open_control
from tocsin.connectors.kafka.generation_writer import GenerationWriter, open_generation_writer
from tocsin.connectors.kafka.topics import Topics, generation_topics, partition_counts, topic_counts
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.schemas.control import NO_GENERATION, REPORT_LIFETIME, Generations
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import SECOND, format_instant, wall_clock
from tocsin.settings.kafka import KafkaSettings

_DELETE_SECONDS = 60


class GenerationView(Struct, frozen=True):
    number: int
    state: Literal["active", "building", "unused"]
    partitions: int | None
    created_at: str | None
    # Whether all of its topics exist.
    whole: bool
    ends_at: str | None


def numbers_in(prefix: str, names: Iterable[str]) -> set[int]:
    """The generations that these topics or groups belong to."""
    pattern = re.compile(
        rf"{re.escape(prefix)}\.g(\d+)\.(inbox|deliveries|(router|recipient)(-changelog)?)"
    )
    return {int(found[1]) for name in names if (found := pattern.fullmatch(name))}


def is_whole(
    kafka: KafkaSettings, generations: Generations, number: int, counts: dict[str, int]
) -> bool:
    partitions = next((each.partitions for each in generations.known if each.number == number), 0)
    sources = generations.with_active(number).event_partitions
    specs = generation_topics(kafka, number, sources, partitions)
    return all(counts.get(spec.name) == spec.partitions for spec in specs)


async def unused_number(
    kafka: KafkaSettings, writer: GenerationWriter, event_partitions: int, partitions: int
) -> int:
    """A number for a new generation that no worker, consumer group or topic uses.

    If an operator has created the next generation's topics in advance, it is their number.
    """
    async with connected(new_admin(kafka), kafka) as admin:
        counts = await partition_counts(admin, kafka.prefix)
        taken = numbers_in(kafka.prefix, (group[0] for group in await admin.list_consumer_groups()))
    taken.update(each.number for each in writer.generations.known)
    taken.update(report.generation for report in writer.control.reports.values())
    newest = max(numbers_in(kafka.prefix, counts), default=0)
    if newest > max(1, *taken):
        specs = generation_topics(kafka, newest, event_partitions, partitions)
        fit = all(counts.get(spec.name) == spec.partitions for spec in specs)
        if fit and not any([await has_been_written(kafka, s.name, s.partitions) for s in specs]):
            return newest
    return max(1, newest, *taken) + 1


async def list_generations(kafka: KafkaSettings) -> list[GenerationView]:
    counts, generations = await topic_counts(kafka), Generations(NO_GENERATION, 0, ())
    with suppress(NotSetUp):
        async with open_control(kafka) as control:
            generations = control.generations
    created = {each.number: format_instant(each.created_at) for each in generations.known}
    active, building, ends_at = generations.active, generations.building, generations.ends_at
    numbers = numbers_in(kafka.prefix, counts) | {active, building or active}
    return [
        GenerationView(
            number,
            "active" if number == active else "building" if number == building else "unused",
            counts.get(Topics(kafka.prefix, number).inbox),
            created.get(number),
            all(name in counts for name in _topics_of(kafka, number)),
            format_instant(ends_at) if ends_at and number == active else None,
        )
        for number in sorted(numbers - {NO_GENERATION})
    ]


async def drop_generation(kafka: KafkaSettings, number: int) -> None:
    """Delete the topics of a generation that nothing uses."""
    async with open_control(kafka) as control:
        generations = control.generations
        if number == generations.active != NO_GENERATION:
            raise TocsinError(f"generation {number} is the active one")
        if number == generations.building:
            raise TocsinError(f"generation {number} is being built: run tocsin rebuild --abort")
        oldest = wall_clock() - REPORT_LIFETIME
        if any(r.generation == number and r.time > oldest for r in control.reports.values()):
            raise TocsinError(f"a worker has not left generation {number} yet: try again shortly")
    if not await delete_generation(kafka, number):
        raise TocsinError(f"generation {number} has no topics")


async def delete_generation(kafka: KafkaSettings, number: int) -> bool:
    """Delete the generation's topics, and return whether it had any."""
    async with connected(new_admin(kafka), kafka) as admin:

        async def remaining() -> list[str]:
            counts = await partition_counts(admin, kafka.prefix)
            return [name for name in _topics_of(kafka, number) if name in counts]

        if not (names := await remaining()):
            return False
        for name, code in (await admin.delete_topics(names)).topic_error_codes:
            if code:
                raise TocsinError(f"cannot delete topic {name}: {for_code(code).__name__}")
        async with asyncio.timeout(_DELETE_SECONDS):
            while await remaining():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    return True


async def abort_rebuild(kafka: KafkaSettings) -> int | None:
    """Drop the unfinished generation and return its number. The active generation keeps serving."""
    async with open_generation_writer(kafka) as writer:
        generations = writer.control.generations
        if generations.building is not None or generations.ends_at is not None:
            await writer.update(building=None, ends_at=None)
        await _await_left(writer.control)
    if generations.building is not None:
        await delete_generation(kafka, generations.building)
    return generations.building


async def _await_left(control: Control) -> None:
    """Wait until no worker is loading the unfinished generation.

    A worker that asks for a deleted topic could make the broker create it again.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(REPORT_LIFETIME / SECOND):
            while any(worker.warming for worker in control.workers()):
                await asyncio.sleep(0.2)
                await control.refresh()


def _topics_of(kafka: KafkaSettings, number: int) -> list[str]:
    return [spec.name for spec in generation_topics(kafka, number, 1, 1)]
