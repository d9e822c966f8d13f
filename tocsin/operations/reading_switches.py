"""Where each partition of the log begins to be read the latest way, for whoever reads it again."""

from collections.abc import Mapping
from contextlib import suppress

from aiokafka import TopicPartition

from tocsin.connectors.kafka.clients import connected
from tocsin.connectors.kafka.control import NotSetUp, open_control
from tocsin.connectors.kafka.reading import new_reader, read_until
from tocsin.connectors.kafka.topics import Topics
from tocsin.schemas.control import ReadingSwitch
from tocsin.schemas.inbox import Versioned
from tocsin.settings.kafka import KafkaSettings
from tocsin.tables.state import PROGRESS_KEY, Progress

# Every commit ends with a progress row, but an aborted one may lie in between.
_TAIL_OFFSETS = 64
_decode_progress = Versioned[Progress]("a row of table progress", Progress).decode


async def find_switches(
    kafka: KafkaSettings, counts: Mapping[str, int]
) -> dict[int, ReadingSwitch] | None:
    """From the control topic, or if that is lost from the routers' state. None if both are."""
    with suppress(NotSetUp):
        async with open_control(kafka) as control:
            if control.is_set_up:
                return control.switches
    rows: dict[int, Progress] = {}
    for topic in sorted(_router_changelogs(kafka, counts), key=lambda name: (len(name), name)):
        for partition in range(counts[topic]):
            progress = await _last_progress(kafka, TopicPartition(topic, partition))
            if progress is not None and (progress.switch or partition not in rows):
                rows[partition] = progress
    return {number: row.switch for number, row in rows.items() if row.switch} if rows else None


def _router_changelogs(kafka: KafkaSettings, counts: Mapping[str, int]) -> list[str]:
    numbers = (name.removeprefix(f"{kafka.prefix}.g").partition(".")[0] for name in counts)
    names = {Topics(kafka.prefix, int(n)).changelog("router") for n in numbers if n.isdecimal()}
    return list(names & counts.keys())


async def _last_progress(kafka: KafkaSettings, place: TopicPartition) -> Progress | None:
    async with connected(new_reader(kafka), kafka) as reader:
        reader.assign([place])
        end, found = (await reader.end_offsets([place]))[place], None
        for start in (max(0, end - _TAIL_OFFSETS), 0):
            reader.seek(place, start)
            async for records in read_until(reader, place, end):
                found = next((r.value for r in reversed(records) if r.key == PROGRESS_KEY), found)
            if found is not None:
                return _decode_progress(found)
    return None
