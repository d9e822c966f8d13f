"""Reading the dead letters, and appending their events again."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Iterator
from contextlib import aclosing, suppress
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from tocsin.connectors.dev import DevClient
from tocsin.connectors.kafka.control import partitions_of
from tocsin.connectors.kafka.topics import Topics
from tocsin.runtime.kafka.clients import connected, new_consumer, new_producer
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.schemas.envelope import DEFAULT_WORKSPACE, decode_event, parse_event, split_batch
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.identity import event_digest
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.public import DeadLetter, check_format
from tocsin.schemas.refused import possible_events
from tocsin.schemas.time import HOUR, MILLISECOND
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings

# On a retried event, this header names the dead letter. So the log itself records every retry.
RETRY_HEADER = "tocsin-retry-of"
_LONGEST_NAME = 256
_IN_FLIGHT = 1000

_decode = msgspec.json.Decoder(DeadLetter).decode


class Summary(Struct, frozen=True):
    """A dead letter without its event's data, which may hold tokens, keys and previews."""

    id: int
    time: str
    workspace: str | None
    type: str | None
    event_id: str | None
    field: str
    cause: str
    bytes: int
    topic: str
    partition: int
    offset: int
    count: int


class Letter(NamedTuple):
    """A dead letter with all its parts joined. Its ID is the offset of its first part."""

    id: int
    written_at: int
    head: DeadLetter
    raw: bytes

    @property
    def origin(self) -> bytes:
        head = self.head
        return f"{head.topic} {head.partition} {head.offset} {head.index} {head.time}".encode()

    def events(self) -> list[bytes]:
        return split_batch(self.raw) if self.head.count > 1 else [self.raw]

    def summary(self) -> Summary:
        names: dict[str, object] = {}
        with suppress(InvalidEvent):
            names = decode_event(self.raw)
            names["workspace"] = names.get("workspace") or DEFAULT_WORKSPACE
        workspace, kind, event_id = (_name(names.get(key)) for key in ("workspace", "type", "id"))
        head = self.head
        return Summary(
            self.id,
            head.time,
            workspace,
            kind,
            event_id,
            head.field,
            head.cause,
            len(self.raw),
            head.topic,
            head.partition,
            head.offset,
            head.count,
        )


class Retried(Struct):
    appended: int = 0
    already: int = 0
    invalid: int = 0


async def read_letters(
    kafka: KafkaSettings, first: int = 0, *, strict: bool = True
) -> AsyncGenerator[Letter, None]:
    """Yield the dead letters from the ID `first` on.

    A long letter is stored in parts, and other routers' letters may lie between them.
    """
    tp = TopicPartition(Topics(kafka.prefix).dead_letters, 0)
    await partitions_of(kafka, tp.topic)
    unfinished: dict[bytes, Letter] = {}
    async with connected(new_reader(kafka), kafka) as reader:
        reader.assign([tp])
        start = (await reader.beginning_offsets([tp]))[tp]
        end = (await reader.end_offsets([tp]))[tp]
        reader.seek(tp, min(max(start, first), end))
        async for records in read_until(reader, tp, end):
            for record in records:
                check_format(tp.topic, record.headers)
                try:
                    part = _decode(record.value or b"")
                    letter = Letter(record.offset, record.timestamp * MILLISECOND, part, part.raw())
                except (msgspec.DecodeError, ValueError):
                    if not strict:
                        continue
                    raise TocsinError(
                        f"offset {record.offset} of {tp.topic} is not a dead letter"
                    ) from None
                if part.part > 1:
                    if (begun := unfinished.pop(letter.origin, None)) is None:
                        continue  # its start lies before `first`, or was deleted
                    letter = begun._replace(raw=begun.raw + letter.raw)
                if part.part < part.parts:
                    unfinished[letter.origin] = letter
                else:
                    yield letter


async def letter_summaries(settings: Settings) -> AsyncGenerator[Summary, None]:
    """Summaries of the dead letters, oldest first. `tocsin dev` lists only its newest letters."""
    if settings.dev.url:
        listing = msgspec.json.decode(await DevClient(settings).console("dead-letters"))
        for summary in reversed(msgspec.convert(listing["newest"], list[Summary])):
            yield summary
    else:
        async for letter in read_letters(settings.kafka):
            yield letter.summary()


async def letters_naming(
    kafka: KafkaSettings, user_id: str, workspaces: Collection[str] | None
) -> AsyncGenerator[Letter, None]:
    """The dead letters that contain the person's ID anywhere, since their events may not parse."""
    spellings = user_id.encode(), json.dumps(user_id)[1:-1].encode()
    async for letter in read_letters(kafka, strict=False):
        if any(each in letter.raw for each in spellings):
            workspace = letter.summary().workspace
            if workspace is None or workspaces is None or workspace in workspaces:
                yield letter


async def find_letters(kafka: KafkaSettings, ids: Iterable[int]) -> list[Letter]:
    wanted, found = set(ids), {}
    async with aclosing(read_letters(kafka, min(wanted))) as letters:
        async for letter in letters:
            if letter.id in wanted:
                found[letter.id] = letter
                if len(found) == len(wanted):
                    return [found[number] for number in sorted(found)]
    raise TocsinError(f"there is no dead letter {min(wanted - found.keys())}")


async def retry_letters(
    kafka: KafkaSettings,
    ids: Collection[int] | None,
    on_invalid: Callable[[int, InvalidEvent], None],
    mended: list[bytes] | None = None,
) -> Retried:
    """Append the events of these dead letters, or of all. Those already retried are skipped."""
    topic, result = Topics(kafka.prefix).events, Retried()
    partitions = await partitions_of(kafka, topic)
    done: set[bytes] | None = None
    sent = []
    async with (
        connected(new_producer(kafka), kafka) as producer,
        aclosing(_chosen(kafka, ids)) as letters,
    ):
        async for letter in letters:
            if done is None:
                done = await _retried_since(kafka, partitions, letter.written_at - HOUR)
            if letter.origin in done:
                result.already += 1
                continue
            for workspace, raw, retry_id in _valid_events(letter, mended, result, on_invalid):
                if retry_id in done:
                    result.already += 1
                    continue
                partition = workspace_partition(workspace, partitions)
                headers = [(RETRY_HEADER, retry_id)]
                sent.append(
                    await producer.send(topic, raw, workspace.encode(), partition, None, headers)
                )
                result.appended += 1
                if len(sent) == _IN_FLIGHT:
                    await asyncio.gather(*sent)
                    sent.clear()
        await asyncio.gather(*sent)
    return result


def _valid_events(
    letter: Letter,
    mended: list[bytes] | None,
    result: Retried,
    on_invalid: Callable[[int, InvalidEvent], None],
) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield each valid event's workspace, JSON and value for `RETRY_HEADER`.

    Only the letter's first invalid event is reported.
    """
    is_array, valid, is_reported = letter.head.count > 1, 0, False
    events = letter.events() if mended is None else mended
    if not is_array and len(events) != 1:
        raise TocsinError(f"--file must hold exactly one event, as letter {letter.id} does")
    for _, raw in possible_events(events):
        try:
            event = parse_event(raw)
        except InvalidEvent as fault:
            if not is_reported:
                on_invalid(letter.id, fault)
            is_reported = True
            continue
        valid += 1
        # Identify an array's event by its digest, because a corrected array may be in another
        # order.
        digest = event_digest(event.workspace, event.source, event.id)
        yield event.workspace, raw, letter.origin + (b" %x" % digest if is_array else b"")
    result.invalid += len(events) - valid


async def _chosen(
    kafka: KafkaSettings, ids: Collection[int] | None
) -> AsyncGenerator[Letter, None]:
    if ids is None:
        async with aclosing(read_letters(kafka)) as letters:
            async for letter in letters:
                yield letter
    else:
        for letter in await find_letters(kafka, ids):
            yield letter


async def _retried_since(kafka: KafkaSettings, partitions: int, since: int) -> set[bytes]:
    """The `RETRY_HEADER` values in the log since that instant.

    The router's de-duplication is not enough. It forgets an ID eventually, and an old grant that is
    applied twice could undo a revocation.
    """
    tps = [TopicPartition(Topics(kafka.prefix).events, n) for n in range(partitions)]
    done: set[bytes] = set()
    # Read uncommitted. Retries use no transaction, and another producer's open one must not hide
    # them.
    reader = new_consumer(kafka, isolation_level="read_uncommitted", fetch_max_wait_ms=50)
    async with connected(reader, kafka):
        ends = await reader.end_offsets(tps)
        starts = await reader.offsets_for_times(dict.fromkeys(tps, since // MILLISECOND))
        for tp, start in starts.items():
            if start is not None:
                reader.assign([tp])
                reader.seek(tp, start.offset)
                async for records in read_until(reader, tp, ends[tp]):
                    for record in records:
                        done.update(value for key, value in record.headers if key == RETRY_HEADER)
    return done


def _name(value: object) -> str | None:
    return str(value)[:_LONGEST_NAME] if isinstance(value, str | int) else None
