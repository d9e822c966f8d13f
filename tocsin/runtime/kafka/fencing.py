"""Committing offsets in a transaction with group membership (KIP-447), which aiokafka lacks."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.errors import (
    IllegalGenerationError,
    KafkaError,
    RebalanceInProgressError,
    UnknownMemberIdError,
    for_code,
)
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

from tocsin.schemas.errors import TocsinError

_TEXT, _TAGS = CompactString("utf-8"), ("tags", TaggedFields)
_RETRY_SECONDS = 0.05
_EVICTIONS = IllegalGenerationError, UnknownMemberIdError, RebalanceInProgressError


class Membership(NamedTuple):
    group: str
    # The number of the group's latest rebalance. Kafka's protocol calls it the generation ID.
    group_epoch: int
    member_id: str

    def follows(self, former: "Membership") -> bool:
        """Whether no rebalance was missed since `former`, so that no other owner came between."""
        return self in (former, former._replace(group_epoch=former.group_epoch + 1))


class Evicted(TocsinError):
    def __init__(self) -> None:
        super().__init__("the consumer group has moved on without this worker")


def _by_topic(*partition_fields: tuple[str, Any]) -> tuple[str, Any]:
    partitions = CompactArray(("partition", Int32), *partition_fields, _TAGS)
    return "topics", CompactArray(("topic", _TEXT), ("partitions", partitions), _TAGS)


class _AnswerV3(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 28, 3
    SCHEMA = Schema(("throttle_time_ms", Int32), _by_topic(("error_code", Int16)), _TAGS)


class _RequestV3(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 28, 3, True, _AnswerV3
    SCHEMA = Schema(
        ("transactional_id", _TEXT),
        ("group_id", _TEXT),
        ("producer_id", Int64),
        ("producer_epoch", Int16),
        ("generation_id", Int32),
        ("member_id", _TEXT),
        ("group_instance_id", _TEXT),
        _by_topic(("offset", Int64), ("leader_epoch", Int32), ("metadata", _TEXT)),
        _TAGS,
    )


class _TxnOffsetCommit(Request[_RequestV3]):  # type: ignore[misc]
    API_KEY = 28

    def __init__(self, *fields: object) -> None:
        self._fields = fields

    def build(self, request_struct_class: type[_RequestV3]) -> _RequestV3:
        return request_struct_class(*self._fields)


async def commit_offsets(
    sender: Any, membership: Membership, offsets: Mapping[TopicPartition, int]
) -> None:
    """Send offsets in the open transaction, to which the group must have been added.

    It raises `Evicted` if the membership is out of date.
    """
    group, group_epoch, member_id = membership
    if group_epoch < 0 or not member_id:
        raise Evicted  # with these values the brokers would skip the membership check
    topics = defaultdict(list)
    for (topic, partition), offset in offsets.items():
        topics[topic].append((partition, offset, -1, "", dict[int, bytes]()))
    held = sender._txn_manager
    request = _TxnOffsetCommit(
        *(held.transactional_id, group, held.producer_id, held.producer_epoch),
        *(group_epoch, member_id, None, [(*each, {}) for each in topics.items()], {}),
    )
    while True:
        node = await sender._find_coordinator(CoordinationType.GROUP, group)
        try:
            answer = await sender.client.send(node, request, group=ConnectionGroup.COORDINATION)
            for code in (code for _, partitions, _ in answer.topics for _, code, _ in partitions):
                if code:
                    raise for_code(code)()
            return
        except NotImplementedError:
            raise TocsinError("Tocsin needs brokers of Kafka 2.5 or later") from None
        except _EVICTIONS:
            raise Evicted from None
        except KafkaError as error:
            if not error.retriable:
                raise
        sender._coordinator_dead(CoordinationType.GROUP)
        await asyncio.sleep(_RETRY_SECONDS)
