"""The host application: a chat for Ann and Bob that keeps its messages in memory.

It does the two things that Tocsin asks of a host: it signs tokens, and it reports what happens.
It has no login, so it listens on loopback only.
"""

import argparse
import asyncio
import re
import time
import tomllib
from collections.abc import AsyncIterator
from contextlib import suppress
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
LINK = re.compile(r"https?://[!-~]+")
# Neither "@bobby" nor "x@bob.com", but "@bob你好": Chinese puts no space after a name.
LATIN = r"[0-9_a-zß-ɏ]"
MENTION = re.compile(rf"(?<!{LATIN}|[@/])@({LATIN}+)(?!{LATIN}|@|[.-]{LATIN})")
STATIC = Path(__file__).parent / "static"


class Chat:
    def __init__(self, url: str, api_key: str, jwt_secret: str) -> None:
        self.url, self.api_key, self.jwt_secret = url, api_key, jwt_secret
        # Messages do not outlive the process, so each run needs unread counts of its own.
        self.workspace = f"chat-{uuid4().hex[:8]}"
        self.messages: dict[str, dict] = {}
        # The ID of each message as it was written, edited or deleted.
        self.changes: list[str] = []
        self.writing = asyncio.Condition()
        self.outbox: asyncio.Queue[dict] = asyncio.Queue()
        self.report("channel.upserted", channel_id="general", default_level="all")
        self.report("channel.upserted", channel_id="design", default_level="mentions")
        self.report("channel.upserted", channel_id="ann-bob", kind="dm", participants=PEOPLE)
        self.report("access.granted", scope="workspace", user_ids=PEOPLE)

    def report(self, event_type: str, **data: object) -> None:
        """With a database, use tocsin.append in the transaction that stores the message."""
        event = {"id": uuid4().hex, "type": event_type, "time": datetime.now(UTC).isoformat()}
        self.outbox.put_nowait(event | {"workspace": self.workspace, "data": data})

    async def empty_outbox(self) -> None:
        """An event is sent until Tocsin has it. Its ID makes a repeat harmless."""
        headers = {"Authorization": f"Bearer {self.api_key}"}
        async with aiohttp.ClientSession(self.url, headers=headers, raise_for_status=True) as api:
            while event := await self.outbox.get():
                while True:
                    try:
                        async with api.post("/v1/events", json=event):
                            break
                    except (aiohttp.ClientError, TimeoutError) as error:
                        print(f"Tocsin has not taken an event yet: {error}")
                        await asyncio.sleep(1)

    async def token(self, request: web.Request) -> web.Response:
        """A real host takes the person from its own login session."""
        claims = {
            "aud": "tocsin",
            "workspace": self.workspace,
            "sub": request.match_info["person"],
            "device_id": request.query.get("device_id"),
            "exp": int(time.time()) + TOKEN_SECONDS,
        }
        return web.Response(text=jwt.encode(claims, self.jwt_secret, "HS256"))

    def page(self, name: str, content_type: str = "text/html"):
        async def serve(_: web.Request) -> web.Response:
            text = (STATIC / name).read_text(encoding="utf-8").replace("TOCSIN_URL", self.url)
            return web.Response(text=text, content_type=content_type)

        return serve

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
                self.store("message.created", message | {"text": text}, seq=seq, author_id=author)
        return web.Response(status=204)

    async def edit(self, request: web.Request) -> web.Response:
        text = await text_of(request)
        async with self.writing:
            self.store("message.updated", self.own(request) | {"text": text, "edited": True})
        return web.Response(status=204)

    async def delete(self, request: web.Request) -> web.Response:
        async with self.writing:
            message = self.own(request)
            self.store("message.deleted", message | {"text": None}, seq=message["seq"])
        return web.Response(status=204)

    def own(self, request: web.Request) -> dict:
        message = self.messages.get(request.match_info["id"])
        if not (message and message["text"] and message["author"] == request.match_info["person"]):
            raise web.HTTPNotFound(text="You have no such message.")
        return message

    def store(self, event_type: str, message: dict, **data: object) -> None:
        """Nothing is awaited, so a message is stored and reported together, or not at all."""
        if text := message["text"]:
            title = f"{message['author'].title()} · {THREADS[message['thread']]}"
            preview = {"title": title, "body": text, "url": f"?thread={message['thread']}"}
            message["mentions"] = mentions_in(text)
            data |= {"mentions": message["mentions"], "preview": preview}
        self.messages[message["id"]] = message
        self.changes.append(message["id"])
        self.report(event_type, message_id=message["id"], channel_id=message["thread"], **data)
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
    return [person for person in PEOPLE if person in MENTION.findall(LINK.sub("", text.lower()))]


def build_app(chat: Chat) -> web.Application:
    async def reporting(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(chat.empty_outbox())
        yield
        task.cancel()

    own = f"/{{person:{'|'.join(PEOPLE)}}}/"
    message = own + r"messages/{id:[\w-]{1,64}}"
    app = web.Application(middlewares=[web.normalize_path_middleware()])
    app.cleanup_ctx.append(reporting)
    app.add_routes(
        [
            web.get("/", chat.page("index.html")),
            web.get(own, chat.page("chat.html")),
            # Under each person's path, so that each has a push subscription of their own.
            web.get(own + "service-worker.js", chat.page("service-worker.js", "text/javascript")),
            web.get(own + "token", chat.token),
            web.put(message, chat.post),
            web.patch(message, chat.edit),
            web.delete(message, chat.delete),
            web.get("/messages", chat.stream),
            web.static("/static", STATIC),
        ]
    )
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A chat for Ann and Bob, on a running tocsin dev.")
    parser.add_argument("--config", type=Path, default=Path(".tocsin/tocsin.toml"))
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    if not options.config.exists():
        parser.error(f"there is no {options.config}: start tocsin dev first")
    dev = tomllib.loads(options.config.read_text())
    keys = dev["serve"]["api_keys"]["dev"]["key"], dev["gateway"]["jwt_secret"]
    app = build_app(Chat(dev["dev"]["url"], *keys))
    web.run_app(app, host="127.0.0.1", port=options.port, shutdown_timeout=0.1)
