"""One HTTP/2 connection to APNs (RFC 9113), for small requests with small replies.

jh2 compresses the headers. The frames are read and written here: the objects and state machines
of a general HTTP/2 library cost more than all the rest of a push.
"""

import asyncio
import struct
from collections.abc import Callable
from typing import Any, cast

from jh2.connection import Decoder, Encoder

from tocsin.connectors.providers.port import NoReply, Reply

MAX_REPLY_BYTES = 16 * 1024
PING_SECONDS = 5.0

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PUSH_PROMISE = 0, 1, 3, 4, 5
_PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 6, 7, 8, 9
_END_STREAM = _ACK = 1
_END_HEADERS, _PADDED, _PRIORITY = 4, 8, 32
_HEADER_TABLE_SIZE, _ENABLE_PUSH, _MAX_CONCURRENT_STREAMS, _INITIAL_WINDOW_SIZE = 1, 2, 3, 4
_CANCEL = 8
# The protocol's defaults. Every peer accepts frames of this size, and this client never allows
# larger ones.
_FRAME_BYTES, _WINDOW_BYTES = 16_384, 65_535
_MAX_HEADER_BYTES = 64 * 1024
_INT31 = 2**31 - 1
# A frame's header: the length and type in one word, then the flags and the stream ID.
_HEAD = struct.Struct(">IBI")
_WORD, _SETTING = struct.Struct(">I"), struct.Struct(">HI")
_OK = Reply(200)

# A header's name and value, and whether HPACK must never index it.
Field = tuple[bytes, bytes, bool]


class ProtocolError(Exception):
    """The server broke the protocol, so nothing more on this connection can be believed."""


class Exchange:
    """A request on its way, and what has come back so far."""

    __slots__ = (
        *("body", "connection", "deadline", "fields", "reply", "stream_id", "window"),
        *("received", "retry_after", "status"),
    )

    def __init__(
        self, fields: list[Field], body: bytes, deadline: float, reply: asyncio.Future[Reply]
    ) -> None:
        self.fields = fields
        # The part of the body that has not been sent yet.
        self.body = body
        self.deadline = deadline
        self.reply = reply
        self.connection: Connection | None = None
        self.stream_id = self.window = 0
        self.status = self.retry_after = self.received = b""

    def fail(self, error: Exception) -> None:
        if not self.reply.done():
            self.reply.set_exception(error)

    def finish(self) -> None:
        if self.reply.done():
            pass
        elif self.status == b"200":
            self.reply.set_result(_OK)
        elif len(self.status) == 3 and self.status.isdigit():
            retry_after = self.retry_after.decode("latin-1")
            self.reply.set_result(Reply(int(self.status), self.received, retry_after))
        else:
            self.fail(NoReply("the reply had no status"))


class Connection(asyncio.Protocol):
    """`on_change` is called whenever there may be more room, and when the connection ends."""

    def __init__(self, on_change: Callable[["Connection"], None]) -> None:
        self.exchanges: dict[int, Exchange] = {}
        self.has_answered = False
        self.retired = False
        # Set when the server's SETTINGS have arrived, or the connection is lost.
        self.greeted = asyncio.Event()
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._encoder: Any = Encoder()
        self._decoder: Any = Decoder()
        self._decoder.max_header_list_size = _MAX_HEADER_BYTES
        self._stream_limit = 0
        self._next_stream_id = 1
        self._window = self._stream_window = _WINDOW_BYTES
        self._short_of_window: dict[int, Exchange] = {}
        self._unacknowledged_bytes = 0
        self._unread = b""
        # The stream, the flags and the bytes of a header block that is to be continued.
        self._open_block: tuple[int, int, bytes] | None = None
        self._unwritten: list[bytes] = []
        self._ping_timer: asyncio.TimerHandle | None = None

    def has_room(self) -> bool:
        return len(self.exchanges) < self._stream_limit and self._window > 0 and not self.retired

    def start(self, exchange: Exchange) -> None:
        stream_id = exchange.stream_id = self._next_stream_id
        exchange.connection, exchange.window = self, self._stream_window
        self.exchanges[stream_id] = exchange
        self._next_stream_id += 2
        self.retired = self._next_stream_id > _INT31
        block, kind = self._encoder.encode(exchange.fields, False), _HEADERS
        while len(block) > _FRAME_BYTES:
            self._send(kind, 0, stream_id, block[:_FRAME_BYTES])
            block, kind = block[_FRAME_BYTES:], _CONTINUATION
        self._send(kind, _END_HEADERS, stream_id, block)
        self._send_body(exchange)

    def abandon(self, exchange: Exchange) -> None:
        """If the request is still open, reset its stream, and ping to see if the peer is alive."""
        if exchange.stream_id not in self.exchanges:
            return
        self._reset(exchange.stream_id)
        if self._ping_timer is None:
            self._send(_PING, 0, 0, bytes(8))
            self._ping_timer = self._loop.call_later(PING_SECONDS, self.close)
        self._settle()

    def retire(self) -> None:
        """Take no more requests, and close after the last answer."""
        self.retired = True
        self._settle()

    def close(self) -> None:
        self.retired = True
        if self._transport is not None:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(_PREFACE)
        self._send(_SETTINGS, 0, 0, _SETTING.pack(_ENABLE_PUSH, 0))

    def connection_lost(self, exc: Exception | None) -> None:
        self.retired = True
        self._transport = None
        self._stop_ping_timer()
        self.greeted.set()
        self._short_of_window.clear()
        while self.exchanges:
            self.exchanges.popitem()[1].fail(NoReply("the connection was lost"))
        self._on_change(self)

    def data_received(self, data: bytes) -> None:
        self._stop_ping_timer()
        data, start = self._unread + data, 0
        try:
            while (payload := start + _HEAD.size) <= len(data):
                word, flags, stream_id = _HEAD.unpack_from(data, start)
                if (length := word >> 8) > _FRAME_BYTES:
                    raise ProtocolError
                if payload + length > len(data):
                    break
                start = payload + length
                self._take(word & 0xFF, flags, stream_id & _INT31, data[payload:start])
        except (ProtocolError, struct.error):
            self.close()
            return
        self._unread = data[start:]
        self._settle()

    def _take(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        if self._open_block is not None:
            opened_id, opened_flags, block = self._open_block
            if (kind, stream_id) != (_CONTINUATION, opened_id) or len(block) > _MAX_HEADER_BYTES:
                raise ProtocolError
            self._open_block = None
            self._take_headers(stream_id, opened_flags | flags & _END_HEADERS, block + payload)
        elif kind == _HEADERS:
            if flags & (_PADDED | _PRIORITY):
                payload = _unpadded(flags, payload)[5 if flags & _PRIORITY else 0 :]
            self._take_headers(stream_id, flags, payload)
        elif kind == _DATA:
            self._take_data(stream_id, flags, payload)
        elif kind == _WINDOW_UPDATE:
            self._widen(stream_id, _WORD.unpack(payload)[0] & _INT31)
        elif kind == _RST_STREAM:
            if exchange := self._release(stream_id):
                exchange.fail(NoReply("the server reset the stream"))
        elif kind == _SETTINGS and not flags & _ACK:
            self._take_settings(payload)
        elif kind == _PING and not flags & _ACK:
            self._send(_PING, _ACK, 0, payload)
        elif kind == _GOAWAY:
            # Fail only the streams after the last one that the server accepted. The others may
            # still be answered.
            self.retired, last = True, _WORD.unpack_from(payload)[0] & _INT31
            for untaken in [each for each in self.exchanges if each > last]:
                self.exchanges[untaken].fail(NoReply("the server is closing the connection"))
                self._release(untaken)
        elif kind in (_PUSH_PROMISE, _CONTINUATION):
            raise ProtocolError

    def _take_headers(self, stream_id: int, flags: int, block: bytes) -> None:
        if not flags & _END_HEADERS:
            self._open_block = (stream_id, flags, block)
            return
        # Decode even if the stream is gone, because every block changes the decoder's table.
        try:
            fields = self._decoder.decode(block, True)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # some blocks make the compiled decoder panic
            raise ProtocolError from None
        if exchange := self.exchanges.get(stream_id):
            for field in fields:
                if field[0] == b":status":
                    exchange.status = field[1]
                elif field[0] == b"retry-after":
                    exchange.retry_after = field[1]
            if flags & _END_STREAM:
                self._finish(exchange, is_open=bool(exchange.body))

    def _take_data(self, stream_id: int, flags: int, payload: bytes) -> None:
        self._unacknowledged_bytes += len(payload)
        if self._unacknowledged_bytes >= _FRAME_BYTES:
            self._send(_WINDOW_UPDATE, 0, 0, _WORD.pack(self._unacknowledged_bytes))
            self._unacknowledged_bytes = 0
        if exchange := self.exchanges.get(stream_id):
            exchange.received = (exchange.received + _unpadded(flags, payload))[:MAX_REPLY_BYTES]
            if flags & _END_STREAM:
                self._finish(exchange, is_open=bool(exchange.body))
            elif len(exchange.received) == MAX_REPLY_BYTES:
                # Stop at the limit. It is below a stream's window, so that never needs renewing.
                self._finish(exchange, is_open=True)

    def _take_settings(self, payload: bytes) -> None:
        if not self.greeted.is_set():
            self._stream_limit = _INT31
        for name, value in _SETTING.iter_unpack(payload):
            if name == _MAX_CONCURRENT_STREAMS:
                self._stream_limit = value
            elif name == _HEADER_TABLE_SIZE and value < self._encoder.header_table_size:
                self._encoder.header_table_size = value
            elif name == _INITIAL_WINDOW_SIZE:
                for exchange in self._short_of_window.values():
                    exchange.window += value - self._stream_window
                self._stream_window = value
        self._send(_SETTINGS, _ACK, 0, b"")
        self.greeted.set()
        self._widen(0, 0)

    def _widen(self, stream_id: int, increment: int) -> None:
        if not stream_id:
            self._window += increment
            for waiting in list(self._short_of_window.values()):
                self._send_body(waiting)
        elif exchange := self._short_of_window.get(stream_id):
            exchange.window += increment
            self._send_body(exchange)

    def _send_body(self, exchange: Exchange) -> None:
        while True:
            body, room = exchange.body, max(0, min(self._window, exchange.window, _FRAME_BYTES))
            if body and not room:
                self._short_of_window[exchange.stream_id] = exchange
                return
            part, exchange.body = body[:room], body[room:]
            self._window -= len(part)
            exchange.window -= len(part)
            self._send(_DATA, 0 if exchange.body else _END_STREAM, exchange.stream_id, part)
            if not exchange.body:
                self._short_of_window.pop(exchange.stream_id, None)
                return

    def _finish(self, exchange: Exchange, *, is_open: bool) -> None:
        self.has_answered = True
        exchange.finish()
        if is_open:
            self._reset(exchange.stream_id)
        else:
            del self.exchanges[exchange.stream_id]

    def _reset(self, stream_id: int) -> None:
        self._send(_RST_STREAM, 0, stream_id, _WORD.pack(_CANCEL))
        self._release(stream_id)

    def _release(self, stream_id: int) -> Exchange | None:
        self._short_of_window.pop(stream_id, None)
        return self.exchanges.pop(stream_id, None)

    def _settle(self) -> None:
        if self.retired and not self.exchanges:
            self.close()
        self._on_change(self)

    def _send(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        # Collect the frames of one turn of the event loop, to send them in one TLS record and one
        # system call.
        if not self._unwritten:
            self._loop.call_soon(self._write)
        self._unwritten += _HEAD.pack(len(payload) << 8 | kind, flags, stream_id), payload

    def _write(self) -> None:
        frames, self._unwritten = self._unwritten, []
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(b"".join(frames))

    def _stop_ping_timer(self) -> None:
        if self._ping_timer is not None:
            self._ping_timer.cancel()
            self._ping_timer = None


def _unpadded(flags: int, payload: bytes) -> bytes:
    if not flags & _PADDED:
        return payload
    if not payload or payload[0] >= len(payload):
        raise ProtocolError
    return payload[1 : len(payload) - payload[0]]
