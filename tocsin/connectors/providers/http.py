"""Requests to one origin through pyreqwest, the Rust HTTP client."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from math import ceil

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import DetailedPyreqwestError, PyreqwestError
from pyreqwest.proxy import ProxyBuilder
from pyreqwest.request import RequestBuilder
from pyreqwest.response import Response

from tocsin.connectors.providers.keys import read_authorities
from tocsin.connectors.providers.port import UNTRUSTED_CERTIFICATE, NoReply, Reply
from tocsin.schemas.time import SECOND
from tocsin.settings import Settings
from tocsin.settings.providers import Transport

# One client is one connection. RFC 9113 recommends that servers allow at least this many streams.
STREAMS_PER_CONNECTION = 100
MAX_REPLY_BYTES = 16 * 1024
# The longest that other requests wait for the one that opens their connection.
_OPENING_SECONDS = 2
_OK = Reply(200)


class _Connection:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.in_flight = 0
        self.warm = False
        self.opening: asyncio.Event | None = None


class HttpClient:
    """A client that follows no redirects, and uses no proxy except the configured one."""

    def __init__(
        self,
        transport: Transport,
        authorities: bytes | None,
        concurrency: int,
        *,
        pinned: tuple[str, str] | None = None,
        https_only: bool = True,
    ) -> None:
        """`pinned` is a host and the address to use for it, in place of DNS."""
        self._transport = transport
        self._authorities = authorities
        self._most_connections = ceil(concurrency / STREAMS_PER_CONNECTION)
        self._pinned, self._https_only = pinned, https_only
        self._connections: list[_Connection] = []

    async def post(
        self,
        url: str,
        headers: dict[str, str],
        body: bytes,
        deadline: float,
        *,
        trusted: bool = True,
        needs_body: bool = False,
    ) -> Reply:
        """Send a POST. If the server is not `trusted`, only the start of its reply is read.

        The body of a 200 is left out, unless `needs_body` is set.
        """
        connection = self._connection_with_room()
        connection.in_flight += 1
        opening = None
        try:
            if not connection.warm:
                opening = await _wait_or_open(connection, deadline)
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            # Use pyreqwest's own timeout. Cancelling in Python would not stop the request, which
            # would keep its stream and might even be sent later.
            request = connection.client.post(url).timeout(timedelta(0, left))
            request = request.headers(headers).body_bytes(body)
            if not trusted:
                reply = await _send_bounded(request)
            else:
                response = await request.build().send()
                is_plain = response.status == 200 and not needs_body
                reply = _OK if is_plain else await _reply_of(response)
            connection.warm = True
            return reply
        except TimeoutError:
            raise TimeoutError from None
        except PyreqwestError as error:
            connection.warm = False
            raise NoReply(_safe_text(error)) from None
        finally:
            connection.in_flight -= 1
            if opening is not None:
                connection.opening = None
                opening.set()
            if not connection.in_flight and connection not in self._connections:
                await connection.client.close()

    async def close(self) -> None:
        """Close the idle connections. A busy one closes when its last request ends."""
        retired, self._connections = self._connections, []
        for connection in retired:
            if not connection.in_flight:
                await connection.client.close()

    def _connection_with_room(self) -> _Connection:
        for connection in self._connections:
            if connection.in_flight < STREAMS_PER_CONNECTION:
                return connection
        if len(self._connections) < self._most_connections:
            self._connections.append(_Connection(self._new_client()))
        return min(self._connections, key=lambda connection: connection.in_flight)

    def _new_client(self) -> Client:
        builder = ClientBuilder().no_proxy().https_only(self._https_only).follow_redirects(False)
        builder = builder.gzip(False).brotli(False).zstd(False).deflate(False)
        builder = builder.user_agent("tocsin").pool_idle_timeout(None)
        builder = builder.http2(True)
        # Pings detect a connection that died silently, on which every request would be lost.
        patience = timedelta(seconds=self._transport.timeout / SECOND)
        builder = builder.http2_keep_alive_interval(patience).http2_keep_alive_timeout(patience)
        builder = builder.connect_timeout(patience).tcp_keepalive(timedelta(seconds=60))
        if self._transport.proxy:
            builder = builder.proxy(ProxyBuilder.all(self._transport.proxy.get_secret_value()))
        if self._authorities:
            builder = builder.add_root_certificate_pem(self._authorities)
        if self._pinned:
            builder = builder.resolve(*self._pinned, 0)
        return builder.build()


def client_for(section: str, url: str, settings: Settings) -> HttpClient:
    """A client for a URL from the settings. Those allow plain HTTP on loopback."""
    transport: Transport = getattr(settings, section)
    authorities = read_authorities(section, transport.ca_file)
    concurrency = settings.push.max_concurrent_requests
    return HttpClient(transport, authorities, concurrency, https_only=url.startswith("https:"))


async def _wait_or_open(connection: _Connection, deadline: float) -> asyncio.Event | None:
    """Let one request open the connection while the others wait.

    Otherwise a burst would open a connection for each request, or overrun a new one. The first
    request gets an event, which it must set when it ends.
    """
    if connection.opening is None:
        connection.opening = asyncio.Event()
        return connection.opening
    with suppress(TimeoutError):
        async with asyncio.timeout(min(_OPENING_SECONDS, deadline - time.monotonic())):
            await connection.opening.wait()
    return None


async def _reply_of(response: Response) -> Reply:
    body = bytes(await response.bytes())
    return Reply(response.status, body, response.get_header("retry-after"))


async def _send_bounded(request: RequestBuilder) -> Reply:
    async with request.streamed_read_buffer_limit(MAX_REPLY_BYTES).build_streamed() as response:
        if (status := response.status) < 300:
            return Reply(status)
        body = await response.body_reader.read(MAX_REPLY_BYTES)
        return Reply(status, bytes(body or b""), response.get_header("retry-after"))


def _safe_text(error: PyreqwestError) -> str:
    """Describe the error without pyreqwest's message, which quotes the URL and so the token."""
    causes = error.details["causes"] if isinstance(error, DetailedPyreqwestError) else None
    if any("invalid peer certificate" in cause["message"] for cause in causes or ()):
        return UNTRUSTED_CERTIFICATE
    return f"the connection failed ({type(error).__name__})"
