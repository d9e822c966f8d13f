"""People at live connections, who acknowledge what they see, look away, leave and come back."""

import asyncio
import json
import time
from contextlib import suppress
from random import Random
from typing import NamedTuple

import aiohttp

from tests.chaos.workload import DESKS
from tests.gateway.rig import sign


class Frame(NamedTuple):
    connection: tuple
    user_id: str
    about: str


class Desks:
    def __init__(self, port, phones, seed):
        """`phones` has each person's device, which is also the one that connects."""
        self.frames = []
        self._url, self._phones, self._seed = f"http://127.0.0.1:{port}/v1/live", phones, seed

    async def run(self):
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(self._attend(session, user_id) for user_id in self._phones))

    async def _attend(self, session, user_id):
        random = Random(f"{self._seed}/{user_id}")
        while True:
            with suppress(aiohttp.ClientError, OSError):
                async with asyncio.timeout(random.uniform(3, 30)):
                    async with session.ws_connect(self._url) as socket:
                        await self._listen(socket, user_id, random)
            await asyncio.sleep(random.uniform(0.5, 3))

    async def _listen(self, socket, user_id, random):
        token, connection = sign(DESKS, user_id, self._phones[user_id]), (user_id, time.time())
        hello = {"type": "authenticate", "token": token, "platform": "ios", "acks": True}
        await socket.send_json(hello)
        async for message in socket:
            frame = json.loads(message.data) if message.type is aiohttp.WSMsgType.TEXT else {}
            if frame.get("type") == "authenticated":
                await socket.send_json({"type": "ready"})
            # The app misses some, and those must come by push.
            elif frame.get("type") == "notification.created" and random.random() < 0.8:
                self.frames.append(Frame(connection, user_id, frame["target_id"]))
                await socket.send_json({"type": "ack", "nid": frame["nid"]})
