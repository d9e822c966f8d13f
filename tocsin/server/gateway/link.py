"""One client's socket: its limits, and how it ends."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

import msgspec
from aiohttp import WSMsgType, web

from tocsin.schemas.frames import CloseCode, ServerFrame
from tocsin.schemas.time import SECOND
from tocsin.server.limits import TokenBucket
from tocsin.settings.gateway import GatewaySettings

BURST_SECONDS = 5
# The most notifications whose ping may be unanswered. Further ones get no ping, and so are also
# pushed.
MAX_UNCONFIRMED = 4096
_CLOSE_SECONDS = 2.0
_MAX_REASON_BYTES = 123
# Left alone, Linux would hold up to 4 MiB more for each client that has stopped reading.
_KERNEL_BUFFER_BYTES = 128 * 1024
_NEVER_WAIT = 2**62

encode_frame = msgspec.json.Encoder().encode


class Ended(Exception):
    """The link is over. Its `ending` says why."""


class Link:
    """One client's WebSocket. Sending never waits, so a slow client holds up no other."""

    __slots__ = (
        "_deadline",
        "_frames",
        "_most_buffered",
        "_transport",
        "_unconfirmed",
        "ending",
        "response",
    )

    def __init__(self, settings: GatewaySettings) -> None:
        self.response = web.WebSocketResponse(
            timeout=_CLOSE_SECONDS,
            heartbeat=settings.heartbeat / SECOND,
            # Closes and pings are handled by us, so that presence ends before the closing handshake
            # and pings count as frames.
            autoclose=False,
            autoping=False,
            # zlib's state would use many times more memory than the rest of a connection.
            compress=False,
            # aiohttp refuses a message of exactly this size.
            max_msg_size=settings.max_frame_bytes + 1,
            writer_limit=_NEVER_WAIT,
        )
        self.ending: tuple[int, str] | None = None
        rate = settings.max_frames_per_second
        self._frames = TokenBucket(rate, rate * BURST_SECONDS)
        self._most_buffered = settings.max_buffered_bytes
        self._deadline: asyncio.Timeout | None = None
        self._unconfirmed: list[str] = []

    async def open(self, request: web.Request) -> None:
        await self.response.prepare(request)
        if request.transport is None:
            raise ConnectionResetError
        self._transport = request.transport
        with suppress(OSError):
            raw = self._transport.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _KERNEL_BUFFER_BYTES)

    def within(self, seconds: float) -> asyncio.Timeout:
        """The timeout under which to serve the client. `allow` resets it, and `end` fires it."""
        self._deadline = asyncio.timeout(seconds)
        return self._deadline

    def allow(self, seconds: float) -> None:
        if self.ending is None and self._deadline and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    def end(self, code: int, reason: str) -> None:
        """Nothing more is sent or handled from here on. The first reason stands."""
        self.allow(0)
        self.ending = self.ending or (code, reason)

    def leave_scope(self) -> None:
        self._deadline = None

    def count_frame(self) -> None:
        if self._frames.take():
            self.end(CloseCode.TOO_MANY, "too many frames")
        if self.ending:
            raise Ended

    async def ask_to_confirm(self, nid: str) -> None:
        """Send a ping. Its pong proves that the client has received every frame before it."""
        if len(self._unconfirmed) < MAX_UNCONFIRMED:
            self._unconfirmed.append(nid)
            await self.send_encoded(nid.encode(), WSMsgType.PING)

    async def receive(self, on_confirmed: Callable[[str], None] = lambda _: None) -> str:
        """The next text message. The caller must count it against the rate limit."""
        while self.ending is None:
            message = await self.response.receive()
            if message.type is WSMsgType.TEXT and self.ending is None:
                text: str = message.data
                return text
            if message.type is WSMsgType.PONG and (nids := self._confirmed_by(message.data)):
                for nid in nids:
                    on_confirmed(nid)
            elif message.type in (WSMsgType.PING, WSMsgType.PONG):
                self.count_frame()
                if message.type is WSMsgType.PING:
                    await self.send_encoded(message.data, WSMsgType.PONG)
            elif message.type is WSMsgType.BINARY:
                self.end(CloseCode.PROTOCOL, "frames must be text messages")
            else:
                self.end(CloseCode.NORMAL, "")
        raise Ended

    def _confirmed_by(self, pong: bytes) -> list[str]:
        """The `nid`s that a pong confirms. A client may answer only the newest of several pings."""
        try:
            count = self._unconfirmed.index(pong.decode()) + 1
        except ValueError:
            return []
        confirmed, self._unconfirmed[:count] = self._unconfirmed[:count], []
        return confirmed

    async def send(self, frame: ServerFrame) -> None:
        await self.send_encoded(encode_frame(frame))

    async def send_encoded(self, data: bytes, kind: WSMsgType = WSMsgType.TEXT) -> None:
        if self.ending is not None:
            return
        if self._transport.is_closing():
            self.end(CloseCode.NORMAL, "")
        elif self._transport.get_write_buffer_size() > self._most_buffered:
            # A close frame would only queue behind the rest.
            self._transport.abort()
            self.end(CloseCode.TOO_MANY, "the client reads too slowly")
        else:
            with suppress(ConnectionError):
                await self.response.send_frame(data, kind)

    async def close(self) -> None:
        code, reason = self.ending or (CloseCode.NORMAL, "")
        text = reason.encode("ascii", "replace")[:_MAX_REASON_BYTES]
        try:
            await self.response.close(code=code, message=text, drain=False)
        finally:
            # A closed transport would wait for ever for a client to take the last bytes.
            if self._transport.get_write_buffer_size():
                self._transport.abort()
