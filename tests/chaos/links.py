"""The network between Tocsin and the brokers, as loopback proxies: `links.py PORT:PORT...`.

It is a process of its own, so that a busy checker slows no link. Each line of its input gives a
link's number and its new state: `whole`, `cut`, `stalled` or `slow`. It ends with that input.
"""

import asyncio
import sys
from contextlib import suppress

LOOPBACK = "127.0.0.1"
# For each read, in either direction.
_SLOW_SECONDS, _SLOW_BYTES, _BYTES = 0.1, 16 * 1024, 256 * 1024


class Link:
    def __init__(self, target):
        self._target, self._state, self._ends = target, "whole", set()

    def set(self, state):
        self._state = state
        for writer in self._ends if state == "cut" else ():
            writer.transport.abort()

    async def serve(self, from_client, to_client):
        ends = {to_client}
        with suppress(OSError):
            if self._state != "cut":
                from_broker, to_broker = await asyncio.open_connection(LOOPBACK, self._target)
                ends.add(to_broker)
                self._ends |= ends
                await asyncio.gather(
                    self._relay(from_client, to_broker), self._relay(from_broker, to_client)
                )
        self._ends -= ends
        for writer in ends:
            writer.close()

    async def _relay(self, reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(_SLOW_BYTES if self._state == "slow" else _BYTES):
                if self._state == "slow":
                    await asyncio.sleep(_SLOW_SECONDS)
                while self._state == "stalled":  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                writer.write(chunk)
                await writer.drain()
        writer.close()


async def main():
    links = []
    for pair in sys.argv[1:]:
        port, target = map(int, pair.split(":"))
        links.append(Link(target))
        await asyncio.start_server(links[-1].serve, LOOPBACK, port)
    while line := await asyncio.to_thread(sys.stdin.readline):
        number, state = line.split()
        links[int(number)].set(state)


if __name__ == "__main__":
    asyncio.run(main())
