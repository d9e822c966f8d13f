"""aiokafka's admin client, made to wait while a cluster recovers from the loss of a broker."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    GroupCoordinatorNotAvailableError,
    GroupLoadInProgressError,
    NodeNotReadyError,
    NotCoordinatorForGroupError,
    for_code,
)
from aiokafka.protocol.admin import ApiVersionRequest, DescribeConfigsRequest
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest

from tocsin.runtime.kafka.network import HEDGE_SECONDS, Network, NoBrokerAnswers

_FAILOVER_SECONDS = 30
# Transient errors: a broker is down, or a group's coordinator is being created, is loading or has
# moved.
_PASSING = (
    NodeNotReadyError,
    GroupCoordinatorNotAvailableError,
    GroupLoadInProgressError,
    NotCoordinatorForGroupError,
)

_T = TypeVar("_T")


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """An admin client that retries after a transient fault. aiokafka's never retries."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        Network.take_over(self._client)

    async def list_consumer_groups(self, *arguments: Any, **options: Any) -> Any:
        return await _persist(partial(super().list_consumer_groups, *arguments, **options))

    async def list_consumer_group_offsets(self, *arguments: Any, **options: Any) -> Any:
        return await _persist(partial(super().list_consumer_group_offsets, *arguments, **options))

    async def api_versions(self) -> dict[int, tuple[int, int]]:
        """Return the oldest and newest version that a broker supports of each request."""
        answer = await self._send_request(ApiVersionRequest())
        return {key: (oldest, newest) for key, oldest, newest, *_ in answer.api_versions}

    async def _send_request(self, request: object, node_id: int | None = None) -> Any:
        if node_id is not None:
            answer = await self._client.send(node_id, request)
            # aiokafka ignores this error, and would report that the group has no offsets.
            if isinstance(request, OffsetFetchRequest) and answer.error_code:
                raise for_code(answer.error_code)()
            return answer
        if isinstance(request, MetadataRequest | FindCoordinatorRequest | DescribeConfigsRequest):
            return await self._client.ask_any(request)
        return await _persist(partial(super()._send_request, request))

    async def _send_to_controller(self, request: object) -> Any:
        return await _persist(partial(super()._send_to_controller, request))

    async def _send_request_to_node(self, node_id: int, request: object) -> Any:
        return await self._client.send(node_id, request)


async def _persist(work: Callable[[], Awaitable[_T]]) -> _T:
    """Retry for as long as a cluster may need to drop a broker or to choose a group coordinator."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + _FAILOVER_SECONDS
    while True:
        try:
            return await work()
        except _PASSING as error:
            if isinstance(error, NoBrokerAnswers) or clock() > deadline:
                raise
        await asyncio.sleep(HEDGE_SECONDS)
