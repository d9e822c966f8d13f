"""Finding each partition's parser switches, so that a replay parses events as the router did.

A parser version is one release's way of parsing events. A switch is the offset at which one began.
"""

from collections.abc import Mapping

from aiokafka import TopicPartition

from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka.reader import newest_value
from tocsin.runtime.state.tables import PROGRESS_KEY
from tocsin.schemas.control import ParserSwitch
from tocsin.schemas.versions import Versioned
from tocsin.settings.kafka import KafkaSettings
from tocsin.tables.state import Progress

_decode_progress = Versioned[Progress]("a row of table progress", Progress).decode


async def stored_switches(
    kafka: KafkaSettings, counts: Mapping[str, int]
) -> dict[int, ParserSwitch] | None:
    """Read the switches from the routers' changelogs, for when the control topic is lost.

    Returns None if the changelogs are lost too.
    """
    rows: dict[int, Progress] = {}
    for topic in sorted(_router_changelogs(kafka, counts), key=lambda name: (len(name), name)):
        for partition in range(counts[topic]):
            progress = await last_progress(kafka, TopicPartition(topic, partition))
            if progress is not None and (progress.switch or partition not in rows):
                rows[partition] = progress
    return {number: row.switch for number, row in rows.items() if row.switch} if rows else None


def _router_changelogs(kafka: KafkaSettings, counts: Mapping[str, int]) -> list[str]:
    numbers = (name.removeprefix(f"{kafka.prefix}.g").partition(".")[0] for name in counts)
    names = {Topics(kafka.prefix, int(n)).changelog("router") for n in numbers if n.isdecimal()}
    return list(names & counts.keys())


async def last_progress(kafka: KafkaSettings, tp: TopicPartition) -> Progress | None:
    """The newest progress row in a changelog's partition. Every commit ends with that row."""
    found = await newest_value(kafka, tp, PROGRESS_KEY)
    return None if found is None else _decode_progress(found)
