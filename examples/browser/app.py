"""The host application: a chat for Ann and Bob that keeps its messages in memory.

It does the two things that Tocsin asks of a host: it signs tokens, and it reports what happens.
It has no login, so it listens on loopback only.
"""

import asyncio
import json
import time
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
        self.messages: list[dict] = []
        self.writing = asyncio.Condition()

    async def report(self, *events: tuple[str, dict]) -> None:
        """With a database, use tocsin.append in the transaction that stores the message."""
        head = {"time": datetime.now(UTC).isoformat(), "workspace": self.workspace}
        body = [head | {"id": uuid4().hex, "type": kind, "data": data} for kind, data in events]
        headers = {"Authorization": f"Bearer {self.tocsin.api_key}"}
        url = f"{self.tocsin.url}/v1/events"
        async with aiohttp.request("POST", url, json=body, headers=headers) as response:
            response.raise_for_status()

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
            "device_id": f"{person}-browser",
            "exp": int(time.time()) + TOKEN_SECONDS,
        }
        return web.json_response(
            {
                "token": jwt.encode(claims, self.tocsin.jwt_secret, "HS256"),
                "tocsin": self.tocsin.url,
                "vapid_public_key": self.tocsin.vapid_public_key,
                "threads": THREADS,
            }
        )

    async def post(self, request: web.Request) -> web.Response:
        author, form = request.match_info["person"], await request.post()
        thread, text = str(form.get("thread")), str(form.get("text", "")).strip()
        if thread not in THREADS or not 0 < len(text) <= MAX_TEXT:
            raise web.HTTPBadRequest(text=f"give a known thread and 1 to {MAX_TEXT} characters")
        async with self.writing:
            seq = sum(message["thread"] == thread for message in self.messages) + 1
            created = {
                "message_id": uuid4().hex,
                "channel_id": thread,
                "author_id": author,
                "seq": seq,
                "mentions": [person for person in PEOPLE if f"@{person}" in text.lower()],
                "preview": {"title": f"{author.title()} · {THREADS[thread]}", "body": text},
            }
            await self.report(("message.created", created))
            self.messages.append({"thread": thread, "seq": seq, "author": author, "text": text})
            self.writing.notify_all()
        return web.Response(status=204)

    async def stream(self, request: web.Request) -> web.StreamResponse:
        """The messages are the host's to carry: Tocsin carries only the notifications."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        sent = 0
        while True:
            news, sent = self.messages[sent:], len(self.messages)
            await response.write(f"data: {json.dumps(news)}\n\n".encode())
            async with self.writing:
                await self.writing.wait_for(lambda sent=sent: len(self.messages) > sent)


def page(name: str):
    async def serve(_: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / name)

    return serve


def build_app(chat: Chat) -> web.Application:
    own = f"/{{person:{'|'.join(PEOPLE)}}}/"
    app = web.Application()
    app.on_startup.append(chat.set_up)
    app.add_routes(
        [
            web.get("/", page("index.html")),
            web.get(own, page("chat.html")),
            # Under each person's path, so that each has a push subscription of their own.
            web.get(own + "service-worker.js", page("service-worker.js")),
            web.get(own + "session", chat.session),
            web.post(own + "messages", chat.post),
            web.get("/messages", chat.stream),
            web.static("/static", STATIC),
        ]
    )
    return app
