"""The APNs client: a few lasting connections, and a queue for when they are full."""

import asyncio
import socket
import ssl
import time
from base64 import b64encode
from collections import deque
from itertools import chain
from math import ceil, inf
from urllib.parse import unquote, urlsplit

from tocsin.connectors.providers.apns.connection import Connection, Exchange, Field
from tocsin.connectors.providers.port import UNTRUSTED_CERTIFICATE, NoReply, Reply
from tocsin.schemas.time import SECOND
from tocsin.settings.providers import Transport

_STREAMS_PER_CONNECTION = 100
_KEEPALIVE_SECONDS = 60


class Pool:
    """Sends each request at most once.

    A request is queued only while no connection has a free stream and room in its flow-control
    window.
    """

    def __init__(
        self, origin: str, transport: Transport, authorities: bytes | None, concurrency: int
    ) -> None:
        parts = urlsplit(origin)
        self._host, self._port = parts.hostname or "", parts.port or 443
        self._head = [
            (b":method", b"POST", False),
            (b":scheme", b"https", False),
            (b":authority", parts.netloc.encode(), False),
        ]
        self._transport = transport
        self._authorities = authorities
        self._tls: ssl.SSLContext | None = None
        self._most_connections = ceil(concurrency / _STREAMS_PER_CONNECTION)
        self._connections: list[Connection] = []
        self._waiting: deque[Exchange] = deque()
        self._connecting: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        # There is one timer, for the earliest deadline. A timer for each request would add a tenth
        # to its cost.
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf
        self._retiring: set[Connection] = set()

    async def post(self, fields: list[Field], body: bytes, deadline: float) -> Reply:
        """Send a request whose `fields` start with `:path`.

        Raises TimeoutError at `deadline`, or NoReply.
        """
        exchange = Exchange(self._head + fields, body, deadline, self._loop.create_future())
        if deadline < self._timer_due:
            self._set_timer(deadline)
        self._waiting.append(exchange)
        self._dispatch()
        try:
            return await exchange.reply
        except (TimeoutError, asyncio.CancelledError):
            if exchange.connection is not None:
                exchange.connection.abandon(exchange)
            raise

    def reconnect(self) -> None:
        """Use new connections for later requests. Those in flight finish on the old ones."""
        retired, self._connections = self._connections, []
        for connection in retired:
            connection.retire()

    async def close(self) -> None:
        self._fail_waiting("the client was closed")
        if self._connecting is not None:
            self._connecting.cancel()
            await asyncio.wait([self._connecting])
        self.reconnect()

    def _set_timer(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer_due = due
        self._timer = self._loop.call_later(due - time.monotonic(), self._expire)

    def _expire(self) -> None:
        self._timer, self._timer_due, now = None, inf, time.monotonic()
        connections = (*self._connections, *self._retiring)
        exchanges = list(chain(self._waiting, *(each.exchanges.values() for each in connections)))
        for exchange in exchanges:
            if exchange.deadline <= now:
                exchange.fail(TimeoutError())
        if later := [exchange.deadline for exchange in exchanges if exchange.deadline > now]:
            self._set_timer(min(later))

    def _dispatch(self) -> None:
        waiting, now = self._waiting, time.monotonic()
        while waiting:
            if waiting[0].deadline <= now:
                waiting[0].fail(TimeoutError())
            if waiting[0].reply.done():
                waiting.popleft()
                continue
            for connection in self._connections:
                if connection.has_room():
                    connection.start(waiting.popleft())
                    break
            else:
                self._grow()
                return

    def _grow(self) -> None:
        # Add a connection only once the others have answered. APNs allows a new connection one
        # stream until it has seen a valid token, and many after that.
        if (
            self._connecting is None
            and len(self._connections) < self._most_connections
            and all(connection.has_answered for connection in self._connections)
        ):
            self._connecting = asyncio.create_task(self._connect())

    def _changed(self, connection: Connection) -> None:
        if connection.retired and connection.exchanges:
            self._retiring.add(connection)
        else:
            self._retiring.discard(connection)
        if connection.retired and connection in self._connections:
            self._connections.remove(connection)
            if not connection.has_answered and not self._connections:
                # Otherwise a server that hangs up at once would be dialled in a tight loop.
                self._fail_waiting("the connection was lost")
        self._dispatch()

    async def _connect(self) -> None:
        try:
            async with asyncio.timeout(self._transport.timeout / SECOND):
                self._connections.append(await self._open())
        except (OSError, EOFError, asyncio.LimitOverrunError, NoReply) as error:
            if not self._connections:
                self._fail_waiting(_safe_text(error))
            else:
                await asyncio.sleep(1)
        finally:
            self._connecting = None
        self._dispatch()

    async def _open(self) -> Connection:
        loop = asyncio.get_running_loop()
        if self._tls is None:
            self._tls = await asyncio.to_thread(_tls_context, self._authorities)
        connection = Connection(self._changed)
        try:
            if self._transport.proxy is None:
                transport, _ = await loop.create_connection(
                    lambda: connection, self._host, self._port, ssl=self._tls
                )
            else:
                tunnel = await self._tunnel(self._transport.proxy.get_secret_value())
                transport, _ = await loop.create_connection(
                    lambda: connection, sock=tunnel, ssl=self._tls, server_hostname=self._host
                )
            _keep_alive(transport.get_extra_info("socket"))
            await connection.greeted.wait()
            if connection.retired:
                raise NoReply("the connection was lost")
        except BaseException:
            connection.close()
            raise
        return connection

    async def _tunnel(self, proxy_url: str) -> socket.socket:
        proxy = urlsplit(proxy_url)
        host = f"[{self._host}]" if ":" in self._host else self._host
        head = f"CONNECT {host}:{self._port} HTTP/1.1\r\nHost: {host}:{self._port}\r\n"
        if proxy.username:
            login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
            head += f"Proxy-Authorization: Basic {b64encode(login.encode()).decode()}\r\n"
        reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port or 80)
        try:
            writer.write(f"{head}\r\n".encode())
            if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
                raise NoReply("the proxy refused the connection")
            plain = writer.get_extra_info("socket")
            return socket.fromfd(plain.fileno(), plain.family, plain.type)
        finally:
            writer.transport.abort()

    def _fail_waiting(self, cause: str) -> None:
        while self._waiting:
            self._waiting.popleft().fail(NoReply(cause))


def _tls_context(authorities: bytes | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["h2"])
    if authorities:
        context.load_verify_locations(cadata=authorities.decode("ascii", "ignore"))
    return context


def _keep_alive(connected: socket.socket) -> None:
    """Turn on TCP keep-alive, so that NAT devices do not forget an idle connection."""
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)


def _safe_text(error: Exception) -> str:
    if isinstance(error, NoReply):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return UNTRUSTED_CERTIFICATE
    return f"the connection failed ({type(error).__name__})"
