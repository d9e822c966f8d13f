"""Nodes, tokens and clients for the gateway's tests."""

import asyncio
import json
import re
import secrets
import time
from contextlib import suppress
from functools import cached_property

import aiohttp
import jwt

from tests.engines import DevStack

SECRET = "the-host-application's-secret-of-32-bytes"
CONSOLE_KEY = "the-key-of-the-console"
ORIGIN = "https://app.example.com"
SETTINGS = {
    "serve.port": 0,
    "console.key": CONSOLE_KEY,
    "gateway.jwt_secret": SECRET,
    "gateway.allowed_origins": ORIGIN,
    # A read or an ack must get from the client to the log within these two, even on a busy machine.
    "notify.mobile_delay": "8s",
    "live.ack_timeout": "8s",
    "notify.presence_ttl": "6s",
    "notify.coalesce_window": "0",
    "rate_limit.max": 10_000,
}


def claims(workspace, user, device=None, lifetime=600, **others):
    given = {
        "aud": "tocsin",
        "workspace": workspace,
        "sub": user,
        "device_id": device or f"{user}-desk",
        "exp": time.time() + lifetime,
    } | others
    return {name: value for name, value in given.items() if value is not None}


def sign(*arguments, key=SECRET, algorithm="HS256", headers=None, **others):
    return jwt.encode(claims(*arguments, **others), key, algorithm, headers)


class Node:
    """A `tocsin serve` process, or one more server of `tocsin dev`."""

    def __init__(self, stack, settings=None):
        self.stack = stack
        if isinstance(stack, DevStack):
            self.process, self.url = None, stack.serve(settings)
        else:
            self.process = stack.start("serve", settings=settings)

    @cached_property
    def url(self):
        found = self.stack.wait_until(lambda: re.search(r"http://[\d.]+:\d+", self.process.log))
        return found[0]

    def wait_until_serving(self, times=1):
        if self.process:
            self.stack.wait_until(lambda: self.process.log.count("following ") >= times)
        return self


class Client:
    """A WebSocket that is read in the background, on the stack's event loop."""

    def __init__(self, stack, session, url, reading=True, **options):
        self.frames = []
        self.closed_with = None
        self._stack = stack

        async def connect():
            self.socket = await session.ws_connect(f"{url}/v1/live", **options)
            self._reader = asyncio.create_task(self._read()) if reading else None

        stack.call(connect())

    def send(self, kind, **fields):
        self.send_text(json.dumps({"type": kind, **fields}))

    def send_text(self, text):
        with suppress(ConnectionError):
            self._stack.call(self.socket.send_str(text))

    def received(self, kind="notification.created"):
        return [frame for frame in self.frames if frame["type"] == kind]

    def expect(self, kind="notification.created", number=1):
        self._stack.wait_until(lambda: len(self.received(kind)) >= number or self.closed_with)
        assert len(self.received(kind)) >= number, self.closed_with
        return self.received(kind)[number - 1]

    def catch_up(self):
        number = len(self.received("pong")) + 1
        self.send("ping")
        self.expect("pong", number)

    def ending(self):
        return self._stack.wait_until(lambda: self.closed_with)

    def close(self):
        self._stack.call(self.socket.close())

    async def _read(self):
        while (message := await self.socket.receive()).type is aiohttp.WSMsgType.TEXT:
            self.frames.append(json.loads(message.data))
        is_close = message.type is aiohttp.WSMsgType.CLOSE
        self.closed_with = (message.data, message.extra) if is_close else (1006, "")


class Office:
    """The stack's current workspace, seen from the outside."""

    def __init__(self, stack, session, url):
        self.stack = stack
        self.workspace = stack.workspace
        self.clients = []
        self._session = session
        self._url = url
        self._messages = 0

    def token(self, user="bob", device=None, **others):
        return sign(self.workspace, user, device, **others)

    def open(self, url=None, **options):
        self.clients.append(Client(self.stack, self._session, url or self._url, **options))
        return self.clients[-1]

    def present(self, token, url=None, **fields):
        client = self.open(url)
        client.send("authenticate", token=token, platform="macos", **fields)
        return client

    def connect(self, user="bob", device=None, url=None, **fields):
        client = self.present(self.token(user, device), url, **fields)
        client.expect("authenticated")
        return client

    def sit_down(self, user="bob", device=None, url=None, **fields):
        """Connect, and wait until the engine counts the device as present."""
        client = self.connect(user, device, url, **fields)
        client.send("ready")
        self.wait_for_device(user, device, connected=True)
        return client

    def device(self, user="bob", device=None):
        """What the engine holds, as the console shows it."""
        status, _, view = self.fetch(
            "GET",
            f"{self._url}/console/api/person",
            params={"workspace": self.workspace, "user": user},
            headers={"Authorization": f"Bearer {CONSOLE_KEY}"},
        )
        if status != 200:
            return {}
        wanted = device or f"{user}-desk"
        found = [each for each in view["devices"] if each["device_id"] == wanted]
        return {"connected": False, "idle": False, "focus": []} | (found or [{}])[0]

    def wait_for_device(self, user="bob", device=None, **fields):
        self.stack.wait_until(lambda: fields.items() <= self.device(user, device).items())

    def wait_until_applied(self, user="bob"):
        """All that is in the log so far has reached this person: it is applied in order."""
        marker = secrets.token_hex(4)
        self.stack.send("device.revoked", user_id=user, device_id=marker)
        self.wait_for_device(user, marker, state="revoked")

    def mention(self, user="bob", **fields):
        self._messages += 1
        message_id = f"m{self._messages}"
        self.stack.send(
            "message.created",
            message_id=message_id,
            channel_id="general",
            author_id="carl",
            mentions=[user],
            **fields,
        )
        return message_id

    def outcome(self, **fields):
        return self.stack.wait_for_outcome(workspace=self.workspace, **fields)

    def alerts(self, push_token):
        pushes = self.stack.sandbox.received
        return [push for push in pushes if push.token == push_token and push.kind != "sync"]

    def call(self, method, path, body=None, token=None, headers=None, **options):
        """A request to the device API: its status, headers and body."""
        headers = {"Authorization": f"Bearer {token or self.token()}"} | (headers or {})
        return self.fetch(method, self._url + path, json=body, headers=headers, **options)

    def fetch(self, method, url, **options):
        async def request():
            async with self._session.request(method, url, **options) as response:
                return response.status, response.headers, await response.json(content_type=None)

        return self.stack.call(request())
