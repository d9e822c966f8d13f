"""Asking whether transactional producers have been fenced, without a transaction of theirs."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.errors import IncompatibleBrokerVersion, KafkaError, ProducerFenced, for_code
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

_TEXT = CompactString("utf-8")
_RETRY_SECONDS = 0.1
_TRANSACTIONAL_ID_NOT_FOUND = 105


class _Described(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 65, 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "states",
            CompactArray(
                ("error_code", Int16),
                ("transactional_id", _TEXT),
                ("state", _TEXT),
                ("timeout_ms", Int32),
                ("start_time_ms", Int64),
                ("producer_id", Int64),
                ("producer_epoch", Int16),
                (
                    "topics",
                    CompactArray(
                        ("topic", _TEXT),
                        ("partitions", CompactArray(Int32)),
                        ("tags", TaggedFields),
                    ),
                ),
                ("tags", TaggedFields),
            ),
        ),
        ("tags", TaggedFields),
    )


class _DescribeV0(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 65, 0, True, _Described
    SCHEMA = Schema(("transactional_ids", CompactArray(_TEXT)), ("tags", TaggedFields))


class _DescribeTransactions(Request[_DescribeV0]):  # type: ignore[misc]
    """Kafka has had it since 3.0, and aiokafka lacks it."""

    API_KEY = 65

    def __init__(self, transactional_ids: list[str]) -> None:
        self._transactional_ids = transactional_ids

    def build(self, request_struct_class: type[_DescribeV0]) -> _DescribeV0:
        return request_struct_class(self._transactional_ids, {})


async def can_confirm(producer: AIOKafkaProducer) -> bool:
    """Whether `confirm` works with this cluster."""
    try:
        await confirm(producer, [producer])
    except IncompatibleBrokerVersion:
        return False
    return True


async def confirm(asker: AIOKafkaProducer, producers: Sequence[AIOKafkaProducer]) -> None:
    """Raise `ProducerFenced` if any producer's ID has been initialised again since its start."""
    unconfirmed = {each._txn_manager.transactional_id: each for each in producers}
    while True:
        by_node: defaultdict[int, list[str]] = defaultdict(list)
        for name, producer in unconfirmed.items():
            node = await producer._sender._find_coordinator(CoordinationType.TRANSACTION, name)
            by_node[node].append(name)
        answers = await asyncio.gather(*(_describe(asker, *each) for each in by_node.items()))
        for code, name, _, _, _, producer_id, epoch, *_ in (s for each in answers for s in each):
            if code and code != _TRANSACTIONAL_ID_NOT_FOUND:
                if not for_code(code).retriable:
                    raise for_code(code)()
                continue
            held = unconfirmed.pop(name)._txn_manager
            if code or (producer_id, epoch) != (held.producer_id, held.producer_epoch):
                raise ProducerFenced
        if not unconfirmed:
            return
        for producer in unconfirmed.values():
            producer._sender._coordinator_dead(CoordinationType.TRANSACTION)
        await asyncio.sleep(_RETRY_SECONDS)


async def _describe(asker: AIOKafkaProducer, node: int, names: list[str]) -> Any:
    """Nothing, if the coordinator is away."""
    try:
        request = _DescribeTransactions(names)
        return (await asker.client.send(node, request, group=ConnectionGroup.COORDINATION)).states
    except KafkaError as error:
        if not error.retriable:
            raise
        return ()
