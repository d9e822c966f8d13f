"""aiokafka's connections to a cluster, reworked so that one silent broker holds nothing up.

A dead host does not close its connections. aiokafka then waits for its whole request timeout, asks
that same broker where the leaders have gone, and opens no other connection meanwhile. Here:

- Connections are opened independently of each other.
- A question is a request that any broker can answer. It also goes to the next broker if the first
  is slow. Questions have their own connections, since a broker serves a connection serially.
- A process asks every second which brokers are members of the cluster. Once the cluster has dropped
  a broker, its requests fail, and are retried at the new leaders.
- A broker that is cut off from its cluster goes on answering as if it still led its partitions. So
  its metadata is believed only if a second broker still counts it as a member.
- A connection whose SASL session is about to end is replaced, since aiokafka cannot sign in again.
"""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    MetadataEmptyBrokerList,
    NodeNotReadyError,
    NoError,
    RequestTimedOutError,
    for_code,
)
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.group import JoinGroupRequest, SyncGroupRequest
from aiokafka.protocol.metadata import MetadataRequest

from tocsin.runtime import open_files
from tocsin.runtime.kafka.sasl import Connection
from tocsin.runtime.waiting import until_beat

# Logging as aiokafka lets Tocsin's processes silence both together. They report a fault once
# themselves.
logger = logging.getLogger("aiokafka")

Address = tuple[str, int]

# How long a question waits for one broker before it goes to the next as well.
HEDGE_SECONDS = 0.25
# The time limit for opening a connection, and for a broker's answer to a question.
QUESTION_SECONDS = 10
# The time limit for any other request, except joining a group, which waits for the other members.
_REQUEST_SECONDS = 40
_OVERDUE_SECONDS = 1.0
_WATCH_SECONDS = 0.5
_MEMBERS_SECONDS = 0.9
_SECOND_OPINION_SECONDS = 1.0
_QUESTIONS = "questions"
_FAULTS = (KafkaError, OSError)

_T = TypeVar("_T")
# The key of a connection: a broker's ID and aiokafka's connection group, or an address and
# `_QUESTIONS`.
_Route = tuple[Any, Any]


class NoBrokerAnswers(NodeNotReadyError):  # type: ignore[misc]
    def __init__(self, causes: dict[Address, BaseException] | None = None) -> None:
        super().__init__("no broker answers")
        self.causes = causes or {}


class BrokerDropped(NodeNotReadyError):  # type: ignore[misc]
    """The broker to which a request went is no longer in the cluster's metadata."""

    invalid_metadata = True


@dataclass
class _Members:
    """The last answer about a cluster's brokers, which all clients in the process share."""

    asked_at: float = float("-inf")
    brokers: set[tuple[Any, ...]] | None = None


# The key is a cluster's bootstrap addresses.
_members: defaultdict[frozenset[Any], _Members] = defaultdict(_Members)


class Network(AIOKafkaClient):  # type: ignore[misc]
    @classmethod
    def take_over(cls, stock: AIOKafkaClient) -> None:
        """Turn an existing client into a `Network`.

        It is changed in place, because a producer or consumer creates its own client and shares it
        with its internal objects at once.
        """
        stock.__class__ = cls
        stock._prepare()

    def _prepare(self) -> None:
        self._opening: dict[_Route, asyncio.Task[AIOKafkaConnection]] = {}
        # The start time of each pending wait for a connection or an answer.
        self._waits: dict[object, float] = {}
        self._watching: asyncio.Task[None] | None = None
        self._retiring: set[asyncio.Task[None]] = set()
        self._slow: set[Address] = set()
        self._last_answered: Address | None = None
        self._is_closed = False
        # Whether no broker at all answered the last question.
        self.is_cut_off = False

    async def bootstrap(self) -> None:
        self.cluster.update_metadata(await self.ask_any(MetadataRequest([])))
        if self._watching is None:
            self._sync_task = asyncio.create_task(self._md_synchronizer())
            self._watching = asyncio.create_task(self._watch())

    async def close(self) -> None:
        self._is_closed = True
        if self._watching is not None:
            self._watching.cancel()
        for task in self._retiring:
            task.cancel()
        # Abort the connections. A clean close would wait for ever on a silent broker, and nothing
        # is left to send.
        for route in [*self._opening, *self._conns]:
            self._abort(route)
        await super().close()

    async def ask_any(self, request: object) -> Any:
        """Return the first answer that any broker gives. The request must be safe to repeat."""
        try:
            self._last_answered, answer = await self._first_answer(self._addresses(), request)
        except NoBrokerAnswers:
            self.is_cut_off = True
            raise
        self.is_cut_off = False
        return answer

    async def _first_answer(self, untried: list[Address], request: object) -> tuple[Address, Any]:
        asked: dict[asyncio.Task[Any], Address] = {}
        causes: dict[Address, BaseException] = {}
        try:
            while untried or asked:
                if untried:
                    address = untried.pop(0)
                    asked[asyncio.create_task(self._ask(address, request))] = address
                done, _ = await asyncio.wait(
                    asked, timeout=HEDGE_SECONDS if untried else None, return_when="FIRST_COMPLETED"
                )
                for task in done:
                    address = asked.pop(task)
                    if not isinstance(error := task.exception(), _FAULTS):
                        self._slow = (self._slow | {*asked.values(), *causes}) - {address}
                        return address, task.result()
                    causes[address] = error
            raise NoBrokerAnswers(causes)
        finally:
            for task in asked:
                task.cancel()
                task.add_done_callback(ignore_outcome)

    async def send(
        self, node_id: int, request: object, *, group: int = ConnectionGroup.DEFAULT
    ) -> Any:
        try:
            if (connection := await self._get_conn(node_id, group=group)) is None:
                raise NodeNotReadyError(f"no connection to broker {node_id}")
            is_join = isinstance(request, JoinGroupRequest | SyncGroupRequest)
            seconds = self._seconds(float("inf") if is_join else _REQUEST_SECONDS)
            return await self._watched(_exchange(connection, request, seconds))
        except (KafkaConnectionError, NodeNotReadyError) as error:
            if self.cluster.broker_metadata(node_id) is None:
                raise BrokerDropped(f"broker {node_id} has left the cluster") from error
            raise

    async def coordinator_lookup(self, coordinator_type: int, coordinator_key: str) -> int:
        answer = await self.ask_any(FindCoordinatorRequest(coordinator_key, coordinator_type))
        if (error := for_code(answer.error_code)) is not NoError:
            raise error()
        return int(answer.coordinator_id)

    def get_random_node(self) -> int | None:
        nodes: dict[Address, int] = {(b.host, b.port): b.nodeId for b in self.cluster.brokers()}
        preferred = (self._last_answered, *self._addresses())
        return next((nodes[address] for address in preferred if address in nodes), None)

    async def _metadata_update(self, cluster_metadata: Any, topics: set[str] | None) -> bool:
        try:
            metadata = await self._confirmed_metadata(list(topics) if topics else None)
        except NoBrokerAnswers:
            return False
        former = self.cluster.brokers()
        cluster_metadata.update_metadata(metadata)
        for broker in former - self.cluster.brokers():
            for route in [*self._opening, *self._conns]:
                if route[0] == broker.nodeId:
                    self._abort(route)
        return True

    async def _confirmed_metadata(self, topics: list[str] | None) -> Any:
        """Return a broker's metadata, or a second broker's if that one has dropped the first."""
        metadata = await self.ask_any(MetadataRequest(topics))
        first = self._last_answered
        others = self._in_order(_addresses_in(metadata) - {first})
        with suppress(NoBrokerAnswers, TimeoutError):
            async with asyncio.timeout(_SECOND_OPINION_SECONDS):
                second, opinion = await self._first_answer(others, MetadataRequest([]))
            if first not in _addresses_in(opinion):
                self._last_answered, metadata = await self._first_answer(
                    [second], MetadataRequest(topics)
                )
        return metadata

    async def _get_conn(
        self, node_id: int, *, group: int = ConnectionGroup.DEFAULT, no_hint: bool = False
    ) -> AIOKafkaConnection | None:
        route = (node_id, group)
        if (connection := self._conns.get(route)) is not None and connection.connected():
            return connection
        if (broker := self.cluster.broker_metadata(node_id)) is not None:
            with suppress(*_FAULTS):
                return await self._watched(self._open(route, (broker.host, broker.port)))
        self.force_metadata_update()
        return None

    def _addresses(self) -> list[Address]:
        """List the addresses to ask. The bootstrap addresses help if all brokers have moved."""
        known = {(broker.host, broker.port) for broker in self.cluster.brokers()}
        return self._in_order(known, *((host, port) for host, port, _ in self.hosts))

    def _in_order(self, brokers: set[Address], *fallbacks: Address) -> list[Address]:
        """Order the brokers at random, then the fallbacks, but put all that were slow last."""
        addresses = dict.fromkeys([*random.sample(list(brokers), len(brokers)), *fallbacks])
        return sorted(addresses, key=self._slow.__contains__)

    async def _ask(self, address: Address, request: object) -> Any:
        route = (address, _QUESTIONS)
        if (connection := self._conns.get(route)) is None or not connection.connected():
            connection = await self._open(route, address)
        answer = await _exchange(connection, request, self._seconds(QUESTION_SECONDS))
        if isinstance(request, MetadataRequest) and not answer.brokers:
            raise MetadataEmptyBrokerList
        return answer

    async def _open(self, route: _Route, address: Address) -> AIOKafkaConnection:
        if self._is_closed:
            raise KafkaConnectionError("the client is closed")
        if (opening := self._opening.get(route)) is None or opening.done():
            opening = self._opening[route] = asyncio.create_task(self._connect(route, address))
            opening.add_done_callback(ignore_outcome)
        await asyncio.wait([opening])
        if opening.cancelled():
            raise KafkaConnectionError("the connection was given up")
        if error := opening.exception():
            logger.error("Unable connect to %s:%s: %r", *address, error)
            open_files.shortage(error)  # record it, since callers see only a silent broker
        return opening.result()

    async def _connect(self, route: _Route, address: Address) -> AIOKafkaConnection:
        connection = Connection(
            *address,
            client_id=self._client_id,
            request_timeout_ms=self._seconds(QUESTION_SECONDS) * 1000,
            ssl_context=self._ssl_context,
            security_protocol=self._security_protocol,
            on_close=None if route[1] == _QUESTIONS else self._on_connection_closed,
            max_idle_ms=self._connections_max_idle_ms,
            sasl_mechanism=self._sasl_mechanism,
            sasl_plain_username=self._sasl_plain_username,
            sasl_plain_password=self._sasl_plain_password,
            sasl_oauth_token_provider=self._sasl_oauth_token_provider,
        )
        await connection.connect()
        self._conns[route] = connection
        if connection.session_seconds:
            retiring = asyncio.create_task(self._retire(route, connection))
            self._retiring.add(retiring)
            retiring.add_done_callback(self._retiring.discard)
        return connection

    async def _retire(self, route: _Route, connection: Connection) -> None:
        """Take a connection out of use before its SASL session ends, and close it once idle."""
        try:
            lifetime = connection.session_seconds * random.uniform(0.5, 0.7)
            await asyncio.wait([connection._closed_fut], timeout=lifetime)
            if self._conns.get(route) is connection:
                del self._conns[route]
            while True:
                await asyncio.sleep(_WATCH_SECONDS)
                if connection.is_idle:
                    return
        finally:
            _hang_up(connection, CloseReason.IDLE_DROP)

    def _abort(self, route: _Route) -> None:
        if (opening := self._opening.pop(route, None)) is not None:
            opening.cancel()
        if (connection := self._conns.pop(route, None)) is not None:
            _hang_up(connection, CloseReason.SHUTDOWN)

    async def _watched(self, answer: Awaitable[_T]) -> _T:
        self._waits[answer] = time.monotonic()
        try:
            return await answer
        finally:
            del self._waits[answer]

    async def _watch(self) -> None:
        """Refresh the metadata whenever a broker has joined the cluster, left it or moved."""
        members = _members[frozenset(self.hosts)]
        seen = members.brokers
        while True:
            await until_beat(_WATCH_SECONDS)
            now = time.monotonic()
            is_overdue = any(since < now - _OVERDUE_SECONDS for since in self._waits.values())
            if is_overdue or self.is_cut_off or members.asked_at < now - _MEMBERS_SECONDS:
                members.asked_at = now
                with suppress(KafkaError):
                    # A metadata request without topics costs the cluster almost nothing.
                    members.brokers = set(map(tuple, (await self._confirmed_metadata([])).brokers))
            if members.brokers is not seen and (seen := members.brokers) != self.cluster.brokers():
                await self.force_metadata_update()

    def _seconds(self, longest: float) -> float:
        return min(float(self._request_timeout_ms) / 1000, longest)


def _addresses_in(metadata: Any) -> set[Address]:
    return {(host, port) for _, host, port, *_ in metadata.brokers}


async def _exchange(connection: AIOKafkaConnection, request: object, seconds: float) -> Any:
    connection._request_timeout = seconds
    try:
        return await connection.send(request, getattr(request, "required_acks", None) != 0)
    except TimeoutError as error:
        _hang_up(connection, CloseReason.CONNECTION_TIMEOUT)
        raise RequestTimedOutError from error


def _hang_up(connection: AIOKafkaConnection, reason: CloseReason) -> None:
    if connection._writer is not None:
        connection._writer.transport.abort()
    connection.close(reason)


def ignore_outcome(task: asyncio.Task[Any]) -> None:
    if not task.cancelled():
        task.exception()
