"""The host application: a chat for Ann and Bob that keeps its messages in memory.

It does the two things that Tocsin asks of a host: it signs tokens, and it reports what happens.
It has no login, so it listens on loopback only.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import aiohttp
import jwt
from aiohttp import web

PEOPLE = ("ann", "bob")
# Threads, with their titles.
THREADS = {"general": "# general", "design": "# design", "ann-bob": "Direct"}
TOKEN_SECONDS = 300
MAX_TEXT = 2000
# Neither "@bobby" nor "x@bob.com".
MENTION = re.compile(r"(?<![\w@])@(\w+)(?![\w@]|[.-]\w)")
STATIC = Path(__file__).parent / "static"


@dataclass
class Tocsin:
    url: str
    api_key: str
    jwt_secret: str
    vapid_public_key: str | None = None


class Chat:
    def __init__(self, tocsin: Tocsin) -> None:
        self.tocsin = tocsin
        # Messages do not outlive the process, so each run needs unread counts of its own.
        self.workspace = f"chat-{uuid4().hex[:8]}"
        self.messages: dict[str, dict] = {}
        # The ID of each message as it was written, edited or deleted.
        self.changes: list[str] = []
        self.writing = asyncio.Condition()

    async def report(self, *events: tuple[str, dict]) -> None:
        """With a database, use tocsin.append in the transaction that stores the message."""
        head = {"time": datetime.now(UTC).isoformat(), "workspace": self.workspace}
        body = [head | {"id": uuid4().hex, "type": kind, "data": data} for kind, data in events]
        headers = {"Authorization": f"Bearer {self.tocsin.api_key}"}
        url = f"{self.tocsin.url}/v1/events"
        try:
            async with aiohttp.request("POST", url, json=body, headers=headers) as response:
                response.raise_for_status()
        except aiohttp.ClientError as error:
            raise web.HTTPServiceUnavailable(text="Tocsin is not available.") from error

    async def set_up(self, _: web.Application) -> None:
        await self.report(
            ("channel.upserted", {"channel_id": "general", "default_level": "all"}),
            ("channel.upserted", {"channel_id": "design", "default_level": "mentions"}),
            ("channel.upserted", {"channel_id": "ann-bob", "kind": "dm", "participants": PEOPLE}),
            ("access.granted", {"scope": "workspace", "user_ids": PEOPLE}),
        )

    async def session(self, request: web.Request) -> web.Response:
        """A real host takes the person and the device from its own login session."""
        person = request.match_info["person"]
        claims = {
            "aud": "tocsin",
            "workspace": self.workspace,
            "sub": person,
            # The browser's tabs share it, as they share a push subscription.
            "device_id": f"{person}-browser",
            "exp": int(time.time()) + TOKEN_SECONDS,
        }
        return web.json_response(
            {
                "token": jwt.encode(claims, self.tocsin.jwt_secret, "HS256"),
                "tocsin": self.tocsin.url,
                "workspace": self.workspace,
                "device_id": claims["device_id"],
                "vapid_public_key": self.tocsin.vapid_public_key,
                "threads": THREADS,
            }
        )

    async def post(self, request: web.Request) -> web.Response:
        """The page chooses the ID, so that sending again after a lost answer adds nothing."""
        author, message_id = request.match_info["person"], request.match_info["id"]
        thread, text = str((await request.post()).get("thread")), await text_of(request)
        if thread not in THREADS:
            raise web.HTTPBadRequest(text="There is no such thread.")
        async with self.writing:
            if message_id not in self.messages:
                seq = sum(each["thread"] == thread for each in self.messages.values()) + 1
                message = {"id": message_id, "thread": thread, "seq": seq, "author": author}
                await self.store(
                    "message.created", message | {"text": text}, seq=seq, author_id=author
                )
        return web.Response(status=204)

    async def edit(self, request: web.Request) -> web.Response:
        text = await text_of(request)
        async with self.writing:
            await self.store("message.updated", self.own(request) | {"text": text, "edited": True})
        return web.Response(status=204)

    async def delete(self, request: web.Request) -> web.Response:
        async with self.writing:
            message = self.own(request)
            await self.store("message.deleted", message | {"text": None}, seq=message["seq"])
        return web.Response(status=204)

    def own(self, request: web.Request) -> dict:
        message = self.messages.get(request.match_info["id"])
        if not (message and message["text"] and message["author"] == request.match_info["person"]):
            raise web.HTTPNotFound(text="You have no such message.")
        return message

    async def store(self, kind: str, message: dict, **data: object) -> None:
        data |= {"message_id": message["id"], "channel_id": message["thread"]}
        if text := message["text"]:
            title = f"{message['author'].title()} · {THREADS[message['thread']]}"
            data |= {"mentions": mentions_in(text), "preview": {"title": title, "body": text}}
        await self.report((kind, data))
        self.messages[message["id"]] = message
        self.changes.append(message["id"])
        self.writing.notify_all()

    async def stream(self, request: web.Request) -> web.WebSocketResponse:
        """The messages are the host's to carry: Tocsin carries only the notifications.

        An event stream would do, but each tab's takes one of a browser's six HTTP/1 connections.
        """
        if request.headers.get("Origin") != str(request.url.origin()):
            raise web.HTTPForbidden(text="Only the chat's own pages may read it.")
        socket = web.WebSocketResponse(heartbeat=30)
        await socket.prepare(request)
        sending = asyncio.create_task(self.send_changes(socket))
        try:
            await socket.receive()  # the page says nothing, so this waits for its end
        finally:
            sending.cancel()
        return socket

    async def send_changes(self, socket: web.WebSocketResponse) -> None:
        sent = 0
        with suppress(ConnectionError):
            while True:
                changed, sent = dict.fromkeys(self.changes[sent:]), len(self.changes)
                await socket.send_json([self.messages[name] for name in changed])
                async with self.writing:
                    await self.writing.wait_for(lambda sent=sent: len(self.changes) > sent)


async def text_of(request: web.Request) -> str:
    text = str((await request.post()).get("text", "")).strip()
    if not 0 < len(text) <= MAX_TEXT:
        raise web.HTTPBadRequest(text=f"A message has 1 to {MAX_TEXT} characters.")
    return text


def mentions_in(text: str) -> list[str]:
    return [person for person in PEOPLE if person in MENTION.findall(text.lower())]


def page(name: str):
    async def serve(_: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / name)

    return serve


def build_app(chat: Chat) -> web.Application:
    own = f"/{{person:{'|'.join(PEOPLE)}}}/"
    message = own + r"messages/{id:[\w-]{1,64}}"
    app = web.Application(middlewares=[web.normalize_path_middleware()])
    app.on_startup.append(chat.set_up)
    app.add_routes(
        [
            web.get("/", page("index.html")),
            web.get(own, page("chat.html")),
            # Under each person's path, so that each has a push subscription of their own.
            web.get(own + "service-worker.js", page("service-worker.js")),
            web.get(own + "session", chat.session),
            web.put(message, chat.post),
            web.patch(message, chat.edit),
            web.delete(message, chat.delete),
            web.get("/messages", chat.stream),
            web.static("/static", STATIC),
        ]
    )
    return app
