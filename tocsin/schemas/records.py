"""From a record of `events` or `presence` to the JSON of each event in it."""

from collections.abc import Sequence

from tocsin.schemas.envelope import Event, parse_event, split_batch
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.partitioning import workspace_partition

Headers = Sequence[tuple[str, bytes | None]]


def events_in(key: bytes | None, value: bytes | None, headers: Headers) -> list[bytes]:
    """Never raises: what cannot be understood is returned whole, for the parser to refuse."""
    return split_batch(value or b"")


def parse_placed(raw: bytes, partition: int, partitions: int) -> Event:
    """Read an event, and refuse it on another workspace's partition, where it has no order."""
    event = parse_event(raw)
    if (own := workspace_partition(event.workspace, partitions)) != partition:
        raise InvalidEvent(
            "workspace",
            f"{event.workspace!r} belongs on partition {own}, not {partition}: key each record by "
            "its workspace, and with librdkafka set partitioner=murmur2_random",
        )
    return event
