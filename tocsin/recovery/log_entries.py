"""Unpacking a record of the log into its events, each with the parser version that applies."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from aiokafka import ConsumerRecord

from tocsin.recovery.merging import PARSER_HEADER, RESTORED_HEADER
from tocsin.schemas.base import POSITIONS_HEADER
from tocsin.schemas.control import ParserSwitch
from tocsin.schemas.errors import NewerFormat
from tocsin.schemas.public import check_format
from tocsin.schemas.records import each_event_in
from tocsin.schemas.refused import possible_events
from tocsin.schemas.upcasting import FIRST_PARSER, LATEST_PARSER

_STATED_PARSERS = {b"%d" % each: each for each in range(FIRST_PARSER, LATEST_PARSER + 1)}


class Entry(NamedTuple):
    """One event. `position` is its index in a record that holds an array."""

    at: int
    raw: bytes
    ephemeral: bool
    offset: int
    position: int
    # Why the router refuses the whole record, if it does.
    refusal: str | None = None
    parser_version: int = LATEST_PARSER
    partition: int = 0
    # The `POSITIONS_HEADER` of the event's record. It is empty for a restored record, whose row in
    # Postgres is found by its commit time instead.
    positions: bytes | None = None


def unpack(
    record: ConsumerRecord,
    at: int,
    switches: Mapping[int, ParserSwitch],
    keep: Callable[[bytes], object] | None = None,
    *,
    ephemeral: bool,
) -> list[Entry]:
    """The events of a record that entered the log at `at`. With `ephemeral` it is from `presence`.

    The filter `keep` is called with the record's bytes, and then with those of each event.
    """
    if keep is not None and not keep(record.value or b""):
        return []
    refusal, positions, offset, partition = None, None, record.offset, record.partition
    if record.headers:
        headers = dict(record.headers)
        positions = b"" if RESTORED_HEADER in headers else headers.get(POSITIONS_HEADER)
        try:
            check_format(record.topic, record.headers)
        except NewerFormat as newer:
            refusal = str(newer)
    version = _parser_version(record, at, switches.get(partition), ephemeral=ephemeral)
    events = possible_events(each_event_in(record.key, record.value, record.headers, version))
    return [
        Entry(at, raw, ephemeral, offset, position, refusal, version, partition, positions)
        for position, raw in events
        if keep is None or keep(raw)
    ]


def _parser_version(
    record: ConsumerRecord, at: int, switch: ParserSwitch | None, *, ephemeral: bool
) -> int:
    stated = next((value for name, value in record.headers if name == PARSER_HEADER), None)
    if stated in _STATED_PARSERS:
        return _STATED_PARSERS[stated]
    if switch is None:
        return FIRST_PARSER
    by_time = ephemeral or any(name == RESTORED_HEADER for name, _ in record.headers)
    return switch.parser_of(None if by_time else record.offset, at)
