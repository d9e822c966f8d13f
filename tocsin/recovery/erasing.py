"""Carrying erasures out in Kafka. A worker runs this module as a process of its own.

The process may be killed at any point, because each step can be repeated and the erasures stay
pending until the last step:

1. Find the newest erasure that is old enough, in the routers' state.
2. Trim the log past it.
3. Delete the dead letters from before it. Any of them may name the person.
4. Drop the former generations that may have the person's rows.
5. Record that the erasures up to it are carried out.
"""

import asyncio
import logging
import os
import pickle
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResourceType

from tocsin.connectors.kafka.base import delete_before, read_manifest
from tocsin.connectors.kafka.control import write_carried_out
from tocsin.connectors.kafka.erasure import Timetable, may_hold
from tocsin.connectors.kafka.topics import Topics, partition_counts, topic_counts
from tocsin.connectors.telemetry.logs import set_up_logs
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.generations import drop_generation, numbers_in
from tocsin.recovery.state import serving_generations
from tocsin.recovery.trim import trim_before
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.runtime.kafka.configs import read_configs
from tocsin.runtime.kafka.reader import await_settled, changelog_rows, new_reader, read_until
from tocsin.runtime.state.store import bounds, decode_key
from tocsin.runtime.waiting import KAFKA_FAULTS, describe
from tocsin.schemas.control import CarriedOut
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.public import DeadLetter
from tocsin.schemas.time import (
    MILLISECOND,
    correct_clock,
    format_instant,
    parse_timestamp,
    to_instant,
    wall_clock,
)
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings
from tocsin.tables.directory import Directory

# Not `__name__`, which is `__main__` here.
logger = logging.getLogger("tocsin.recovery.erasing")

_decode_letter = msgspec.json.Decoder(DeadLetter).decode


async def carry_out(settings: Settings) -> None:
    kafka, generations = settings.kafka, await serving_generations(settings.kafka)
    topics = Topics(kafka.prefix, generations.active)
    async with connected(new_admin(kafka), kafka) as admin:
        counts = await partition_counts(admin, kafka.prefix)
        configs = await read_configs(admin, ConfigResourceType.TOPIC, counts)
    timetable = Timetable.of(settings.erasure, configs.get(topics.events))
    changelog, ripe_before = topics.changelog("router"), timetable.ripe_before(wall_clock())
    if not (erased_at := await _newest_erasure(kafka, changelog, counts[changelog], ripe_before)):
        return

    cut = timetable.cut(erased_at)
    await trim_before(settings, cut, Progress())
    base = await read_manifest(kafka, await topic_counts(kafka))
    if base is None or base.before < cut:
        raise TocsinError(f"the routers have not applied the log up to {format_instant(cut)}")
    logger.info("the log is trimmed, and history begins at %s", format_instant(base.before))

    letters = Timetable.of(settings.erasure, configs.get(topics.dead_letters))
    await _delete_letters(kafka, erased_at, cut, letters)
    for number in sorted(numbers_in(kafka.prefix, counts)):
        config = configs.get(Topics(kafka.prefix, number).changelog("recipient"))
        if number < generations.active and may_hold(generations, number, erased_at, config):
            await drop_generation(kafka, number)
            logger.info("the former generation %d is dropped", number)
    await write_carried_out(kafka, CarriedOut(erased_at + 1, generations.active))
    logger.info("the erasures up to %s are carried out", format_instant(erased_at))


async def _newest_erasure(kafka: KafkaSettings, topic: str, partitions: int, before: int) -> int:
    """The time of the newest erasure before `before` in the routers' state, or zero."""
    start, newest = bounds(Directory.erasures.name)[0], 0
    for number in range(partitions):
        found: dict[bytes, bytes | None] = {}
        async for rows in changelog_rows(kafka, topic, number):
            found.update(row for row in rows if row[0].startswith(start))
        times = (int(decode_key(key)[2]) for key, value in found.items() if value is not None)
        newest = max(newest, max((at for at in times if at < before), default=0))
    return newest


async def _delete_letters(kafka: KafkaSettings, erased_at: int, cut: int, own: Timetable) -> None:
    """Delete the dead letters that may name the erased person, and all from before `cut`.

    Once the log is trimmed to `cut`, it no longer shows which of those letters were retried.
    """
    tp, end = TopicPartition(Topics(kafka.prefix).dead_letters, 0), 0
    async with connected(new_reader(kafka), kafka) as reader:
        reader.assign([tp])
        async for records in read_until(reader, tp, (await reader.end_offsets([tp]))[tp]):
            for record in records:
                written_at = record.timestamp * MILLISECOND
                # A router that lags writes a letter long after its event.
                if min(written_at, _time_of(record.value) or written_at) <= erased_at:
                    cut = max(cut, own.cut(written_at))
                if written_at < cut:
                    end = record.offset + 1
        if not end:
            return
        # Kafka never deletes the active segment, and only a write starts a new one.
        async with connected(new_producer(kafka, f"{kafka.prefix}.erasure"), kafka) as producer:
            await producer.write_marker(tp)
        await await_settled(kafka, tp)
        next_one = (await reader.offsets_for_times({tp: cut // MILLISECOND}))[tp]
    await delete_before(kafka, tp.topic, {0: max(end, next_one.offset if next_one else 0)})


def _time_of(letter: bytes | None) -> int | None:
    """When the letter's event was appended, or None if the record is not a dead letter."""
    with suppress(msgspec.DecodeError, ValueError):
        return to_instant(parse_timestamp(_decode_letter(letter or b"").time))
    return None


def _end_with_the_worker(folder: Path) -> None:
    """Remove the folder and exit when the worker ends.

    The worker holds the other end of standard input, so that closes even if the worker is killed.
    """
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main() -> None:
    """Read the settings from standard input, and print any failure on standard output."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends that to the worker too
    settings, correction = pickle.load(sys.stdin.buffer)
    threading.Thread(
        target=_end_with_the_worker, args=[settings.worker.state_dir], daemon=True
    ).start()
    set_up_logs(settings.log, "erasure")
    correct_clock(correction)
    try:
        asyncio.run(carry_out(settings))
    except (TocsinError, *KAFKA_FAULTS) as error:
        print(describe(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
