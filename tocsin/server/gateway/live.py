"""The WebSocket `/v1/live`: one conversation with one client."""

import asyncio
import logging
from collections import deque
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from tocsin.connectors.kafka.events import Row
from tocsin.schemas import frames
from tocsin.schemas.envelope import validate
from tocsin.schemas.errors import InvalidEvent, frames_of
from tocsin.schemas.events import NotificationAcknowledged, PresenceUpdated, ReadStateUpdated
from tocsin.schemas.frames import ClientFrame, CloseCode
from tocsin.schemas.queries import CountsQuery
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.server.backend import DEADLINE_SECONDS, RETRY_SECONDS, Unavailable
from tocsin.server.gateway.access import event_row, refusal
from tocsin.server.gateway.hub import Member
from tocsin.server.gateway.link import Ended, Link
from tocsin.server.gateway.node import Node
from tocsin.server.gateway.presence import Presence
from tocsin.server.gateway.tokens import Grant, Identity, InvalidToken
from tocsin.server.problems import Problem

logger = logging.getLogger(__name__)

LIVE_PATH = "/v1/live"
MAX_WAITING_FRAMES = 256

_decode = msgspec.json.Decoder(ClientFrame).decode
_Slow = Row | frames.Renew | frames.Ping


async def serve_live(node: Node, request: web.Request) -> web.StreamResponse:
    if request.query_string:
        raise Problem(400, f"{LIVE_PATH} takes no query: send the token in the first frame")
    link = Link(node.settings)
    if not link.response.can_prepare(request):
        raise Problem(426, f"{LIVE_PATH} is a WebSocket", headers={"Upgrade": "websocket"})
    if node.stopping or not node.follower.is_current:
        raise Unavailable("this node cannot deliver notifications right now")
    if len(node.hub.links) >= node.settings.max_connections:
        raise Problem(503, "this node has gateway.max_connections", retry_after=RETRY_SECONDS)
    # No `await` lies between the follower check and this line, so any later gap ends this link.
    node.hub.links.add(link)
    try:
        await link.open(request)
        await _Conversation(node, link).run()
    finally:
        node.hub.links.discard(link)
    return link.response


class _Conversation:
    __slots__ = ("_errand", "_link", "_member", "_node", "_waiting")

    def __init__(self, node: Node, link: Link) -> None:
        self._node = node
        self._link = link
        self._member: Member | None = None
        self._waiting: deque[_Slow] | None = None
        self._errand: asyncio.Task[None] | None = None

    async def run(self) -> None:
        link = self._link
        try:
            async with link.within(self._node.settings.authentication_timeout / SECOND):
                member = await self._authenticate(await link.receive())
                acknowledge = partial(self._node.writer.acknowledge, member.presence.identity)
                while True:
                    await self._handle(member, await link.receive(acknowledge))
        except TimeoutError:
            link.leave_scope()
            if self._member is None:
                link.end(CloseCode.TIMED_OUT, "no token came in time")
            link.end(CloseCode.UNAUTHENTICATED, "the token has expired")
        except Exception as error:
            link.leave_scope()
            self._end_for(error)
        finally:
            link.leave_scope()
            if self._member is not None:
                self._node.hub.leave(self._member)
        await link.close()
        if self._errand is not None:
            # A read that was sent just before closing still counts.
            await asyncio.shield(self._errand)

    def _end_for(self, error: Exception) -> None:
        if isinstance(error, InvalidToken):
            self._link.end(CloseCode.UNAUTHENTICATED, str(error))
        elif isinstance(error, Unavailable):
            self._link.end(CloseCode.UNAVAILABLE, str(error))
        elif not isinstance(error, Ended):
            logger.error("a fault on a live connection: %s", frames_of(error))
            self._link.end(CloseCode.INTERNAL_ERROR, "a fault in Tocsin")

    def _refuse(self, code: CloseCode, reason: str) -> Ended:
        self._link.end(code, reason)
        return Ended()

    async def _authenticate(self, text: str) -> Member:
        try:
            frame = _read_frame(text)
        except InvalidEvent as fault:
            raise self._refuse(CloseCode.PROTOCOL, fault.cause) from None
        if not isinstance(frame, frames.Authenticate):
            raise self._refuse(CloseCode.PROTOCOL, "the first frame must be authenticate")
        self._link.allow(DEADLINE_SECONDS)
        grant = await self._node.tokens.verify(frame.token)
        self._link.allow(grant.seconds_left)
        presence = Presence(grant.identity, frame.platform, bool(frame.acks), wall_clock())
        member = self._member = Member(self._link, presence)
        self._node.hub.join(member)
        await self._look_up(grant)
        counts = await self._node.backend.ask(CountsQuery(*grant.identity.person))
        if self._link.ending:
            raise Ended
        member.badges = counts.badge, counts.total_badge
        self._node.hub.admit(member)
        await self._link.send(frames.Authenticated(_whole_seconds(grant), *member.badges))
        return member

    async def _look_up(self, grant: Grant) -> None:
        identity = grant.identity
        if self._node.look_ups.take(identity.person):
            raise Unavailable("the person has made too many requests")
        if reason := await refusal(self._node.backend, grant):
            self._link.end(CloseCode.ACCESS_ENDED, reason)
        if self._link.ending:
            raise Ended

    async def _handle(self, member: Member, text: str) -> None:
        try:
            frame = _read_frame(text)
        except InvalidEvent as fault:
            self._link.count_frame()
            await self._link.send(frames.Error("invalid_frame", fault.cause))
            return
        if isinstance(frame, frames.Ack) and member.acks_owed:
            member.acks_owed -= 1
        else:
            self._link.count_frame()
        try:
            self._apply(member.presence, frame)
        except InvalidEvent as fault:
            detail = f"{fault.field.replace('focus', 'thread_ids')}: {fault.cause}"
            await self._link.send(frames.Error("invalid_frame", detail, _type_of(frame)))

    def _apply(self, presence: Presence, frame: ClientFrame) -> None:
        identity = presence.identity
        before = presence.connected, presence.idle, presence.focus
        match frame:
            case frames.Ready():
                presence.connected = True
            case frames.Idle():
                presence.idle = frame.idle
            case frames.Focus():
                data = _about(identity, platform=presence.platform, focus=frame.thread_ids)
                presence.focus = validate(PresenceUpdated, data, "").focus
            case frames.Ack():
                validate(NotificationAcknowledged, _about(identity, nid=frame.nid), "")
                if presence.acks:
                    self._node.writer.acknowledge(identity, frame.nid)
            case frames.Read():
                read = validate(
                    ReadStateUpdated, _about(identity, **msgspec.structs.asdict(frame)), ""
                )
                data = read.model_dump(exclude_defaults=True)
                self._later(identity, event_row(identity, ReadStateUpdated, data))
            case frames.Renew() | frames.Ping():
                self._later(identity, frame)
            case frames.Authenticate():
                raise InvalidEvent("type", "authenticate comes once: send renew")
        if presence.connected and before != (True, presence.idle, presence.focus):
            self._node.writer.report(presence)

    def _later(self, identity: Identity, work: _Slow) -> None:
        """Queue work that waits for Kafka or a worker, so that presence and acks need not wait."""
        if self._waiting is None:
            self._waiting = deque()
            self._errand = asyncio.create_task(self._work_off(identity, self._waiting))
        if len(self._waiting) >= MAX_WAITING_FRAMES:
            raise self._refuse(CloseCode.UNAVAILABLE, "too many frames are waiting")
        self._waiting.append(work)

    async def _work_off(self, identity: Identity, waiting: deque[_Slow]) -> None:
        while waiting:
            work = waiting.popleft()
            try:
                if isinstance(work, frames.Ping):
                    await self._link.send(frames.Pong())
                elif isinstance(work, frames.Renew):
                    await self._renew(identity, work.token)
                else:
                    await self._write_reads(work, waiting)
            except Exception as error:
                self._end_for(error)
        self._waiting = self._errand = None

    async def _write_reads(self, first: Row, waiting: deque[_Slow]) -> None:
        rows = [first]
        while waiting and isinstance(following := waiting[0], tuple):
            rows.append(following)
            waiting.popleft()
        try:
            await self._node.backend.append(rows)
        except Unavailable as fault:
            for _ in rows:
                await self._link.send(frames.Error("unavailable", str(fault), "read"))

    async def _renew(self, identity: Identity, token: str) -> None:
        if self._link.ending:
            return
        try:
            grant = await self._node.tokens.verify(token)
            if grant.identity != identity:
                raise InvalidToken("the token names another workspace, person or device")
            await self._look_up(grant)
        except Unavailable as fault:
            await self._link.send(frames.Error("unavailable", str(fault), "renew"))
            return
        self._link.allow(grant.seconds_left)
        await self._link.send(frames.Renewed(_whole_seconds(grant)))


def _read_frame(text: str) -> ClientFrame:
    try:
        frame: ClientFrame = _decode(text)
    except msgspec.DecodeError as error:
        raise InvalidEvent("frame", str(error)[:200]) from None
    except RecursionError:
        raise InvalidEvent("frame", "it is nested too deeply") from None
    return frame


def _about(identity: Identity, **fields: Any) -> dict[str, Any]:
    return {"user_id": identity.user_id, "device_id": identity.device_id, **fields}


def _type_of(frame: ClientFrame) -> str:
    return str(frame.__struct_config__.tag)


def _whole_seconds(grant: Grant) -> int:
    return max(0, int(grant.seconds_left))
