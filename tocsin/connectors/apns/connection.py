"""One HTTP/2 connection to APNs: aioapns's protocol on jh2, with its faults cured.

As shipped, aioapns 4.0 never acknowledges received data, assumes 1,000 streams before the server
has spoken, matches replies by `apns-id`, hangs on a reset stream or a reply without a body, dies of
one cancelled request, and drops the answers that follow a GOAWAY. Everything that overrides the
internals of aioapns or jh2 is in this module.
"""

import asyncio
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jh2.events as events
from aioapns.connection import APNsTLSClientProtocol
from jh2.config import H2Configuration
from jh2.connection import AllowedStreamIDs, ConnectionInputs, H2Connection
from jh2.errors import ErrorCodes
from jh2.exceptions import H2Error
from jh2.stream import StreamClosedBy, StreamInputs

from tocsin.connectors.providers.port import NoReply, Reply

MAX_REPLY_BYTES = 16 * 1024
PING_SECONDS = 5.0
_LAST_STREAM_ID = 2**31 - 1
_RESETS = (StreamClosedBy.SEND_RST_STREAM, StreamClosedBy.RECV_RST_STREAM)
_OK = Reply(200)
_DATA, _HEADERS, _CONTINUATION = 0, 1, 9
_END_STREAM, _END_HEADERS = 1, 4
# The length and type share the first word; then the flags and the stream.
_frame_head = struct.Struct(">IBI").pack

# A header's name and value, and whether HPACK must never index it.
Field = tuple[bytes, bytes, bool]


class Http2(H2Connection):  # type: ignore[misc]
    """jh2's connection, for an owner who keeps to the stream limit and calls `forget`."""

    def __init__(self, *, client_side: bool) -> None:
        config = H2Configuration(
            client_side=client_side,
            validate_outbound_headers=False,
            normalize_outbound_headers=False,
            validate_inbound_headers=False,
            normalize_inbound_headers=False,
        )
        super().__init__(config)

    def _open_streams(self, remainder: int) -> int:
        # jh2 walks every open stream for each new one.
        return 0

    def open_request(self, stream_id: int, fields: list[Field], body: bytes) -> bytes:
        """Send the headers, and the body if it fits. Returns what is left of the body.

        jh2 keeps the states and windows, but frames are written here: its objects are slow.
        """
        self.state_machine.process_input(ConnectionInputs.SEND_HEADERS)
        stream = self._begin_new_stream(stream_id, AllowedStreamIDs.ODD)
        stream.state_machine.process_input(StreamInputs.SEND_HEADERS)
        block, kind, most = self.encoder.encode(fields), _HEADERS, self.max_outbound_frame_size
        while len(block) > most:
            self._data_to_send += _frame_head(most << 8 | kind, 0, stream_id) + block[:most]
            block, kind = block[most:], _CONTINUATION
        self._data_to_send += _frame_head(len(block) << 8 | kind, _END_HEADERS, stream_id) + block

        size = len(body)
        if size > min(most, self.outbound_flow_control_window, stream.outbound_flow_control_window):
            return body
        stream.state_machine.process_input(StreamInputs.SEND_END_STREAM)
        self.outbound_flow_control_window -= size
        stream.outbound_flow_control_window -= size
        self._data_to_send += _frame_head(size << 8 | _DATA, _END_STREAM, stream_id) + body
        return b""

    def forget(self, stream_id: int) -> None:
        # Frames may still arrive for a stream that was reset, so those are remembered.
        stream = self.streams.pop(stream_id, None)
        if stream is not None and stream.closed_by in _RESETS:
            self._closed_streams[stream_id] = stream.closed_by

    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[Any]]:
        # jh2 closes here, though the server may still answer the streams that it has taken.
        event = events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]


class Exchange:
    """A request on its way, and what has come back so far."""

    __slots__ = ("body", "connection", "headers", "received", "reply", "response", "stream_id")

    def __init__(self, headers: list[Field], body: bytes) -> None:
        self.headers = headers
        self.body = body
        self.reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.connection: Connection | None = None
        self.stream_id = 0
        self.response: dict[bytes, bytes] = {}
        self.received = b""

    def fail(self, cause: str) -> None:
        if not self.reply.done():
            self.reply.set_exception(NoReply(cause))

    def expire(self) -> None:
        if not self.reply.done():
            self.reply.set_exception(TimeoutError())

    def finish(self) -> None:
        status = self.response.get(b":status", b"")
        if not (len(status) == 3 and status.isdigit()):
            self.fail("the reply had no status")
        elif self.reply.done():
            pass
        elif status == b"200":
            self.reply.set_result(_OK)
        else:
            retry_after = self.response.get(b"retry-after", b"").decode("latin-1")
            self.reply.set_result(Reply(int(status), self.received, retry_after))


class Connection(APNsTLSClientProtocol):
    """`on_change` is called whenever there may be more room, and when the connection ends."""

    def __init__(self, on_change: Callable[["Connection"], None]) -> None:
        super().__init__(apns_topic="")
        self.conn: Any = Http2(client_side=True)
        self.exchanges: dict[int, Exchange] = {}
        self.has_answered = False
        self.retired = False
        # Whether the server's SETTINGS have come, or never will.
        self.greeted = asyncio.Event()
        self._on_change = on_change
        self._stream_limit = 0
        self._next_stream_id = 1
        self._flush_due = False
        self._ping_timer: asyncio.TimerHandle | None = None

    def has_room(self) -> bool:
        return (
            len(self.exchanges) < self._stream_limit
            and not self.retired
            and self.conn.outbound_flow_control_window > 0
        )

    def start(self, exchange: Exchange) -> None:
        stream_id = exchange.stream_id = self._next_stream_id
        exchange.connection = self
        self.exchanges[stream_id] = exchange
        self._next_stream_id += 2
        self.retired = self._next_stream_id > _LAST_STREAM_ID
        exchange.body = self.conn.open_request(stream_id, exchange.headers, exchange.body)
        if exchange.body:
            self._send_body(exchange)
        self.flush()

    def abandon(self, exchange: Exchange) -> None:
        """If the request is still open, free its stream and see whether the peer is there."""
        if exchange.stream_id not in self.exchanges:
            return
        self._reset(exchange.stream_id)
        if self._ping_timer is None:
            self.conn.ping(b"\0" * 8)
            self._ping_timer = self.loop.call_later(PING_SECONDS, self.close)
        self._settle()

    def retire(self) -> None:
        """Take no more requests, and close after the last answer."""
        self.retired = True
        self._settle()

    def flush(self) -> None:
        # One TLS record and one system call for all the requests of a turn of the loop.
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_soon(self._write)

    def refresh_inactivity_timer(self) -> None:
        """Apple asks that connections stay open; aioapns would close after 10 idle seconds."""

    def close(self) -> None:
        self.retired = True
        if self.transport is not None:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.retired = True
        self.transport = None
        self._stop_ping_timer()
        self.greeted.set()
        while self.exchanges:
            self.exchanges.popitem()[1].fail("the connection was lost")
        self._on_change(self)

    def data_received(self, data: bytes) -> None:
        self._stop_ping_timer()
        try:
            for event in self.conn.receive_data(data):
                self._handle(event)
        except H2Error:
            self.close()
        else:
            self._settle()

    def _handle(self, event: Any) -> None:
        kind = type(event)
        if kind is events.ResponseReceived:
            if exchange := self.exchanges.get(event.stream_id):
                exchange.response = dict(event.headers)
        elif kind is events.StreamEnded:
            if exchange := self.exchanges.get(event.stream_id):
                self.has_answered = True
                exchange.finish()
                if exchange.body:
                    self._reset(event.stream_id)
                else:
                    self._release(event.stream_id)
        elif kind is events.DataReceived:
            self.conn.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            if exchange := self.exchanges.get(event.stream_id):
                exchange.received = (exchange.received + event.data)[:MAX_REPLY_BYTES]
        elif kind is events.StreamReset:
            if exchange := self.exchanges.get(event.stream_id):
                exchange.fail("the server reset the stream")
                self._release(event.stream_id)
        elif kind is events.RemoteSettingsChanged:
            self._stream_limit = self.conn.remote_settings.max_concurrent_streams
            self.greeted.set()
            self._send_waiting_bodies()
        elif kind is events.WindowUpdated:
            self._send_waiting_bodies()
        elif kind is events.ConnectionTerminated:
            self.retired = True
            for stream_id in [taken for taken in self.exchanges if taken > event.last_stream_id]:
                self.exchanges[stream_id].fail("the server is closing the connection")
                self._reset(stream_id)

    def _send_body(self, exchange: Exchange) -> None:
        body = exchange.body
        room = self.conn.local_flow_control_window(exchange.stream_id)
        if room > 0:
            self.conn.send_data(exchange.stream_id, body[:room], end_stream=len(body) <= room)
            exchange.body = body[room:]

    def _send_waiting_bodies(self) -> None:
        for exchange in self.exchanges.values():
            if exchange.body:
                # A later frame of the same read may have closed the stream.
                with suppress(H2Error):
                    self._send_body(exchange)

    def _reset(self, stream_id: int) -> None:
        with suppress(H2Error):
            self.conn.reset_stream(stream_id, ErrorCodes.CANCEL)
        self._release(stream_id)

    def _release(self, stream_id: int) -> None:
        del self.exchanges[stream_id]
        self.conn.forget(stream_id)

    def _settle(self) -> None:
        if self.retired and not self.exchanges:
            self.close()
        self.flush()
        self._on_change(self)

    def _write(self) -> None:
        self._flush_due = False
        data = self.conn.data_to_send()
        if data and self.transport is not None and not self.transport.is_closing():
            self.transport.write(data)

    def _stop_ping_timer(self) -> None:
        if self._ping_timer is not None:
            self._ping_timer.cancel()
            self._ping_timer = None
