"""Encoding the records of the public topics."""

import msgspec

from tocsin.processors.recipient import Outputs
from tocsin.processors.recipient.tokens import VERDICT
from tocsin.runtime.kafka.transactions import Writes, unkeyed
from tocsin.schemas.inbox import json_arrays
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.public import FORMAT_HEADER, PUBLIC_FORMAT, Change, DeadLetter
from tocsin.streams.context import Context

_HEADERS = [(FORMAT_HEADER, b"%d" % PUBLIC_FORMAT)]
_encode = msgspec.json.Encoder().encode


def write_dead_letters(context: Context, writes: Writes, letters: list[DeadLetter]) -> None:
    writes.add(context.topics.dead_letters, 0, unkeyed(map(_encode, letters)), _HEADERS)


def for_log(outputs: Outputs) -> list[Change]:
    """Return what is appended to `events`: the reports, and the providers' verdicts on tokens.

    A rebuild derives every other change from the log.
    """
    return [*outputs.reports, *(each for each in outputs.changes if each.id.startswith(VERDICT))]


def write_outputs(context: Context, writes: Writes, partition: int, outputs: Outputs) -> None:
    topics, counts = context.topics, context.partition_counts
    for topic, items in ((topics.outcomes, outputs.outcomes), (topics.live, outputs.live)):
        writes.add(topic, partition % counts[topic], unkeyed(json_arrays(items)), _HEADERS)
    for topic, changes in ((topics.changes, outputs.changes), (topics.events, for_log(outputs))):
        for change in changes:
            number = workspace_partition(change.workspace, counts[topic])
            writes.add(topic, number, [(change.workspace.encode(), _encode(change))], _HEADERS)
