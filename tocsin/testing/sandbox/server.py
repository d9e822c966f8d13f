"""The HTTP/2 side of the sandbox, which is the same for every provider."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast

import jh2.events as events
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.errors import ErrorCodes
from jh2.exceptions import H2Error
from jh2.hyperframe.frame import GoAwayFrame
from jh2.settings import SettingCodes, Settings
from jh2.stream import StreamClosedBy

from tocsin.schemas.time import wall_clock
from tocsin.testing.sandbox.records import Received, Refused, Service, Verdict

_MAX_BODY_BYTES = 512 * 1024
# This status means that the stream is reset, with no reply.
RESET = 0
_RESETS = (StreamClosedBy.SEND_RST_STREAM, StreamClosedBy.RECV_RST_STREAM)


class _Http2(H2Connection):  # type: ignore[misc]
    """jh2's connection, for an owner who enforces the stream limit and calls `forget`."""

    def __init__(self) -> None:
        config = H2Configuration(
            client_side=False,
            validate_outbound_headers=False,
            normalize_outbound_headers=False,
            validate_inbound_headers=False,
            normalize_inbound_headers=False,
        )
        super().__init__(config)

    def _open_streams(self, remainder: int) -> int:
        # jh2 would count the open streams by walking them all, for each new stream.
        return 0

    def forget(self, stream_id: int) -> None:
        # Frames may still arrive for a stream that was reset, so those are remembered.
        stream = self.streams.pop(stream_id, None)
        if stream is not None and stream.closed_by in _RESETS:
            self._closed_streams[stream_id] = stream.closed_by


@dataclass
class Stage:
    """What the connections of one provider share. Only the sandbox's thread changes it."""

    latency: float
    arrived: Callable[[Received], None]
    accepted: Callable[[Received], None]
    # Standing answers by token; under None, for every other token.
    script: dict[str | None, Verdict] = field(default_factory=dict)
    hanging: bool = False
    connections: set["ServerConnection"] = field(default_factory=set)
    opened: int = 0
    refused_streams: int = 0


@dataclass(slots=True)
class _Stream:
    fields: list[tuple[bytes, bytes]]
    body: bytes = b""
    unsent: bytes = b""


class ServerConnection(asyncio.Protocol):
    def __init__(self, service: Service, stage: Stage) -> None:
        self._service = service
        self._stage = stage
        self._http: Any = _Http2()
        self._stream_limit = service.stream_limits[0]
        self._streams: dict[int, _Stream] = {}
        self._hung: dict[int, tuple[Received, Verdict | None]] = {}
        self._session: dict[str, Any] = {}
        self._going_away = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if transport.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            self.drop()
            return
        self._stage.opened += 1
        self._serial = self._stage.opened
        self._stage.connections.add(self)
        limits = {SettingCodes.MAX_CONCURRENT_STREAMS: self._stream_limit}
        self._http.local_settings = cast(Any, Settings)(client=False, initial_values=limits)
        self._http.initiate_connection()
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stage.connections.discard(self)
        self._streams.clear()

    def drop(self) -> None:
        self._transport.abort()

    def go_away(self) -> None:
        """Send GOAWAY: answer the requests already taken, ignore new ones, and then close."""
        if not self._going_away:
            self._going_away = True
            last = self._http.highest_inbound_stream_id
            frame = cast(Any, GoAwayFrame)(0, last, 0, b'{"reason":"Shutdown"}')
            self._transport.write(self._http.data_to_send() + frame.serialize())
            self._flush()

    def resume(self) -> None:
        hung, self._hung = self._hung, {}
        self._reply([(key, r, self._decide(r, refusal)) for key, (r, refusal) in hung.items()])

    def data_received(self, data: bytes) -> None:
        replies: list[tuple[int, Received, Verdict]] = []
        try:
            for event in self._http.receive_data(data):
                self._handle(event, replies)
        except H2Error:
            self._flush()
            self._transport.close()
            return
        if replies and self._stage.latency:
            asyncio.get_running_loop().call_later(self._stage.latency, self._reply, replies)
            self._flush()
        else:
            self._reply(replies)

    def _handle(self, event: Any, replies: list[tuple[int, Received, Verdict]]) -> None:
        kind = type(event)
        if kind is events.RequestReceived:
            if self._going_away:
                pass
            elif len(self._streams) >= self._stream_limit:
                self._stage.refused_streams += 1
                self._reset(event.stream_id, ErrorCodes.REFUSED_STREAM)
            else:
                self._streams[event.stream_id] = _Stream(event.headers)
        elif kind is events.DataReceived:
            self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            if stream := self._streams.get(event.stream_id):
                stream.body = (stream.body + event.data)[:_MAX_BODY_BYTES]
        elif kind is events.StreamEnded:
            if stream := self._streams.get(event.stream_id):
                record, refusal = self._read(stream)
                if self._stage.hanging:
                    self._hung[event.stream_id] = record, refusal
                else:
                    replies.append((event.stream_id, record, self._decide(record, refusal)))
                self._stage.arrived(record)
        elif kind is events.StreamReset:
            self._release(event.stream_id)
        elif kind is events.WindowUpdated:
            for stream_id in [key for key, stream in self._streams.items() if stream.unsent]:
                with suppress(H2Error):
                    self._send_body(stream_id)

    def _read(self, stream: _Stream) -> tuple[Received, Verdict | None]:
        headers = {_text(name): _text(value) for name, value in stream.fields}
        record = Received(self._service.name, wall_clock(), headers, stream.body, self._serial)
        try:
            if len(headers) != len(stream.fields):
                raise Refused(400, "DuplicateHeaders")
            if headers.get(":method") != "POST" or ":path" not in headers:
                raise Refused(405, "MethodNotAllowed")
            self._service.check(record, self._session)
        except Refused as refusal:
            return record, refusal.verdict
        return record, None

    def _decide(self, record: Received, refusal: Verdict | None) -> Verdict:
        script = self._stage.script
        standing = script.get(record.token) or script.get(None)
        verdict = refusal or standing or self._service.verdicts["accepted"]
        record.status, record.reason = verdict.status or None, verdict.reason
        if 200 <= verdict.status < 300:
            self._stage.accepted(record)
        return verdict

    def _reply(self, replies: list[tuple[int, Received, Verdict]]) -> None:
        limit = self._service.stream_limits[1]
        if replies and self._stream_limit != limit and self._session:
            self._stream_limit = limit
            with suppress(H2Error):
                self._http.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: limit})
        for stream_id, record, verdict in replies:
            if stream_id in self._streams:
                try:
                    self._send(stream_id, record, verdict)
                except H2Error:
                    self._release(stream_id)
        self._flush()

    def _send(self, stream_id: int, record: Received, verdict: Verdict) -> None:
        if verdict.status == RESET:
            self._reset(stream_id, ErrorCodes.INTERNAL_ERROR)
            return
        headers, body = self._service.render(record, verdict)
        body = body if verdict.body is None else verdict.body
        if verdict.retry_after is not None:
            headers["retry-after"] = verdict.retry_after
        fields = [(b":status", b"%d" % verdict.status)]
        fields += [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        self._http.send_headers(stream_id, fields, end_stream=not body)
        self._streams[stream_id].unsent = body
        self._send_body(stream_id)

    def _send_body(self, stream_id: int) -> None:
        stream = self._streams[stream_id]
        while stream.unsent:
            window = self._http.local_flow_control_window(stream_id)
            if (room := min(window, self._http.max_outbound_frame_size)) <= 0:
                return
            part, stream.unsent = stream.unsent[:room], stream.unsent[room:]
            self._http.send_data(stream_id, part, end_stream=not stream.unsent)
        self._release(stream_id)

    def _reset(self, stream_id: int, code: int) -> None:
        with suppress(H2Error):
            self._http.reset_stream(stream_id, code)
        self._release(stream_id)

    def _release(self, stream_id: int) -> None:
        self._streams.pop(stream_id, None)
        self._hung.pop(stream_id, None)
        self._http.forget(stream_id)

    def _flush(self) -> None:
        if (data := self._http.data_to_send()) and not self._transport.is_closing():
            self._transport.write(data)
        if self._going_away and not self._streams:
            self._transport.close()


@lru_cache(maxsize=1024)
def _text(raw: bytes) -> str:
    """Decode a header. The cache lets records share the many names and values that repeat."""
    return raw.decode("latin-1")
