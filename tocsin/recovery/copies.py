"""Adopting a copy of `events` and `base`, such as MirrorMaker's, so that a rebuild can use it.

A copy keeps each record's content and partition. But it has different offsets, may repeat records,
and still has what a trim has deleted from the original. So stored offsets are found again by their
anchors, which hold a hash of the record there. That is done for the end of the base, and for the
parser switches. On an original log, the offsets stay the same.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from aiokafka import ConsumerRecord, TopicPartition
from msgspec.structs import replace

from tocsin.connectors.kafka.base import (
    MANIFEST,
    decode_manifest,
    delete_before,
    open_base_writer,
    read_key,
)
from tocsin.connectors.kafka.landmarks import can_be_anchor
from tocsin.connectors.kafka.topics import Topics, topic_counts
from tocsin.recovery.event_log import EVENTS, EventLog
from tocsin.recovery.progress import Progress
from tocsin.runtime.kafka.reader import each_record
from tocsin.schemas.base import Base, BasePart
from tocsin.schemas.control import FROM_THE_START, ParserSwitch
from tocsin.schemas.errors import NewerFormat, TocsinError
from tocsin.schemas.landmarks import LANDMARK_HEADER, Anchor, Landmark
from tocsin.schemas.time import format_instant
from tocsin.schemas.versions import Versioned
from tocsin.settings.kafka import KafkaSettings

_decode_landmark = Versioned[Landmark]("a landmark in the log", Landmark).decode


class IncompleteCopy(TocsinError):
    def __init__(self, missing: str) -> None:
        super().__init__(
            f"this copy of the log cannot be trusted: {missing}. Copy both topics whole, from "
            "their earliest offsets, or use tocsin restore or tocsin rebuild --from postgres"
        )


@dataclass
class _Rows:
    """Where one base's records lie in one partition, and how many of them come before any gap."""

    start: int
    end: int = 0
    records: int = 0


@dataclass
class _Partition:
    landmarks: list[Landmark] = field(default_factory=list)
    # Maps each anchor of the original log to the same record in this copy.
    found: dict[Anchor, Anchor] = field(default_factory=dict)
    # The key is the ID of a base.
    rows: dict[str, _Rows] = field(default_factory=dict)


async def adopt(kafka: KafkaSettings, log: EventLog, progress: Progress) -> dict[int, ParserSwitch]:
    """Correct the offsets in the base's manifest for this copy of the log.

    Returns each partition's parser switch, as the landmarks in the log record it.
    """
    names, partitions = Topics(kafka.prefix), [_Partition() for _ in range(log.partitions)]
    bases = await _survey_base(kafka, partitions) if log.base else []
    for number, partition in enumerate(partitions):
        async for record in each_record(kafka, TopicPartition(names.events, number)):
            partition.landmarks += _landmarks_in(record)
        anchors = {base.parts[number].anchor for base in bases if number < len(base.parts)}
        anchors |= {anchor for each in partition.landmarks for _, anchor in each.releases}
        partition.found = await _find(kafka, number, set(filter(None, anchors)))
        progress.advance("surveying the log", number + 1, log.partitions)
    if bases:
        await _adopt_base(kafka, log, bases, partitions, progress)
    elif not log.base and any(each.is_trimmed for p in partitions for each in p.landmarks):
        await log.require_whole()
        raise IncompleteCopy(f"{names.events} has been trimmed, and {names.base} holds no base")
    if any(old.timestamp != new.timestamp for p in partitions for old, new in p.found.items()):
        progress.note(
            "this copy has append times of its own, so what has expired is judged by those"
        )
    return {n: switch for n, each in enumerate(partitions) if (switch := _switch_of(each))}


async def _adopt_base(
    kafka: KafkaSettings,
    log: EventLog,
    bases: list[Base],
    partitions: list[_Partition],
    progress: Progress,
) -> None:
    """Publish the newest base that was copied completely. `bases` has the oldest first."""
    names, newest = Topics(kafka.prefix), bases[-1]
    if not newest.id:
        # Release 0.2.0 made this base. It has no anchors, so its offsets cannot be translated.
        return
    try:
        base = _moved(newest, partitions, names)
    except IncompleteCopy as fault:
        if (older := _older(bases, partitions, names)) is None:
            raise
        base = older
        progress.note(f"{fault}. Going on with the base from {format_instant(base.before)}")
    if base != newest:
        async with open_base_writer(kafka) as writer:
            await writer.publish(base)
        log.base = base
        # Delete what the original log has trimmed, because it may name people who have been erased.
        parts = dict(enumerate(base.parts))
        await delete_before(kafka, names.base, {n: p.start for n, p in parts.items()})
        await delete_before(kafka, names.events, {n: p.offsets[EVENTS] for n, p in parts.items()})


def _older(bases: list[Base], partitions: list[_Partition], names: Topics) -> Base | None:
    """The newest complete base before the last one, for when a trim was only half copied."""
    for base in reversed(bases[:-1]):
        if len(base.parts) == len(partitions) and all(part.anchor for part in base.parts):
            try:
                return _moved(base, partitions, names)
            except IncompleteCopy:
                continue
    return None


def _moved(base: Base, partitions: list[_Partition], names: Topics) -> Base:
    """The base with its offsets translated to this copy. Raises `IncompleteCopy`."""

    def moved(number: int, part: BasePart, here: _Partition) -> BasePart:
        rows = here.rows.get(base.id, _Rows(0))
        if rows.records != part.records:
            raise IncompleteCopy(
                f"partition {number} of {names.base} has {rows.records:,} of the "
                f"{part.records:,} records of the base from {format_instant(base.before)}"
            )
        if rows.records and (rows.start, rows.end) != (part.start, part.end):
            part = replace(part, start=rows.start, end=rows.end)
        if part.anchor is None:
            return part
        if (anchor := here.found.get(part.anchor)) is None:
            raise IncompleteCopy(
                f"partition {number} of {names.events} lacks the first event after the base from "
                f"{format_instant(base.before)}, so it begins too late or ends too early"
            )
        is_same = anchor.offset == part.anchor.offset
        return part if is_same else replace(part, anchor=anchor, offsets={EVENTS: anchor.offset})

    if len(base.parts) > len(partitions):
        raise IncompleteCopy(f"it has {len(partitions)} of {len(base.parts)} partitions")
    parts = [moved(number, part, partitions[number]) for number, part in enumerate(base.parts)]
    if parts != list(base.parts):
        # An empty part still has the offsets of the original log, which mean nothing in the copy.
        parts = [part if part.records else replace(part, start=0, end=0) for part in parts]
    return replace(base, parts=tuple(parts))


def _switch_of(partition: _Partition) -> ParserSwitch | None:
    """The parser switches of this partition, according to its landmarks.

    An anchor's record lies before its landmark. So if it is missing, it has been trimmed.
    """
    switches_at: defaultdict[int, tuple[int, int]] = defaultdict(lambda: (0, 0))
    for landmark in partition.landmarks:
        for release, (at, anchor) in enumerate(landmark.releases):
            found = partition.found.get(anchor) if anchor else None
            switches_at[release] = found.offset if found else switches_at[release][0], at
    switch = None
    for release in reversed(range(len(FROM_THE_START.chain())) if switches_at else ()):
        if release in switches_at:
            switch = ParserSwitch(*switches_at[release], switch)
    return switch


async def _survey_base(kafka: KafkaSettings, partitions: list[_Partition]) -> list[Base]:
    bases, topic = list[Base](), Topics(kafka.prefix).base
    # The log may have been given more partitions than the base's topic has.
    for number, partition in enumerate(partitions[: (await topic_counts(kafka))[topic]]):
        async for record in each_record(kafka, TopicPartition(topic, number)):
            if record.key == MANIFEST:
                if (base := decode_manifest(record.value)) and base not in bases[-1:]:
                    bases.append(base)
            elif (key := read_key(record.key)) is not None:
                rows = partition.rows.setdefault(key.base, _Rows(record.offset))
                if key.sequence == rows.records:
                    rows.end, rows.records = record.offset + 1, rows.records + 1
    return bases


async def _find(
    kafka: KafkaSettings, number: int, anchors: Collection[Anchor]
) -> dict[Anchor, Anchor]:
    """Find each anchor's record in this partition of the copy.

    A record that was sent twice matches twice. The earlier match is the safe choice, because the
    rules ignore events that they have seen. The later one wins only if it has the anchor's exact
    offset or time.
    """
    found: dict[Anchor, Anchor] = {}
    by_digest = defaultdict(list)
    for anchor in anchors:
        by_digest[anchor.digest].append(anchor)
    if anchors:
        async for record in each_record(kafka, TopicPartition(Topics(kafka.prefix).events, number)):
            here = Anchor.of(record)
            for anchor in by_digest.get(here.digest, ()) if can_be_anchor(record) else ():
                first = found.setdefault(anchor, here)
                if here == anchor or here.timestamp == anchor.timestamp != first.timestamp:
                    found[anchor] = here
    return found


def _landmarks_in(record: ConsumerRecord) -> list[Landmark]:
    try:
        return [_decode_landmark(v) for name, v in record.headers if name == LANDMARK_HEADER and v]
    except NewerFormat:
        raise
    except TocsinError:
        return []  # any producer can set a header
