"""The mirror's cursors, which the `mirror` topic holds by the ID of each Postgres log."""

import msgspec

from tocsin.connectors.kafka.topics import Topics, topic_counts
from tocsin.connectors.postgres.log import LogDiverged
from tocsin.runtime.kafka.reader import read_changelog
from tocsin.schemas.base import Cursor
from tocsin.schemas.errors import NewerFormat
from tocsin.settings.kafka import KafkaSettings

CURSOR_FORMAT = 1


class _Versioned(msgspec.Struct):
    format: int


def decode_cursor(value: bytes) -> Cursor:
    try:
        if (found := msgspec.json.decode(value, type=_Versioned).format) > CURSOR_FORMAT:
            raise NewerFormat("the mirror's cursor in Kafka", found, CURSOR_FORMAT)
        return msgspec.json.decode(value, type=Cursor)
    except msgspec.DecodeError:
        raise LogDiverged(
            "the mirror's cursor in Kafka cannot be read: run tocsin log new-epoch"
        ) from None


async def read_cursors(kafka: KafkaSettings) -> dict[str, Cursor]:
    if (topic := Topics(kafka.prefix).mirror) not in await topic_counts(kafka):
        return {}
    found = await read_changelog(kafka, topic, 0)
    return {log_id.decode(): decode_cursor(value) for log_id, value in found.items()}
