"""Appending results and ticks to the inbox. A repeat is harmless, so no transaction is needed."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.transactions import Writes, unkeyed
from tocsin.runtime.waiting import keep_going, wait_for
from tocsin.schemas.inbox import InboxItem, Result, pack
from tocsin.streams.context import Context

# Items are gathered for this long, because each write causes a fetch, a step and a commit in every
# partition that it touches.
_GATHER_SECONDS = 0.2


class InboxWriter:
    def __init__(self, context: Context) -> None:
        self.unwritten = 0
        self.on_written: Callable[[], None] = lambda: None
        self._context = context
        self._items: defaultdict[int, list[InboxItem]] = defaultdict(list)
        self._in_hand: Writes | None = None
        self._in_hand_count = 0
        self._any = asyncio.Event()
        self._hurry = asyncio.Event()
        self._written = asyncio.Event()

    def append(self, partition: int, item: InboxItem, *, urgent: bool) -> None:
        self._items[partition].append(item)
        self.unwritten += 1
        self._any.set()
        if urgent:
            self._hurry.set()

    def append_result(self, partition: int, result: Result) -> None:
        # A live result is urgent, because the notification is published only when its result is
        # applied.
        self.append(partition, result, urgent=result.command.route == "live")

    def hurry(self) -> None:
        self._hurry.set()

    async def flush(self) -> None:
        while self.unwritten:
            self.hurry()
            await wait_for(self._written, _GATHER_SECONDS)

    async def run(self) -> None:
        await keep_going(self._write)

    async def _write(self) -> None:
        if self._in_hand is None:
            await self._any.wait()
            await wait_for(self._hurry, _GATHER_SECONDS)
            self._any.clear()
            self._in_hand, self._in_hand_count = Writes(), self.unwritten
            for partition, items in self._items.items():
                self._in_hand.add(self._context.topics.inbox, partition, unkeyed(pack(items)))
            self._items.clear()
        await transactions.send(self._context.producer, self._in_hand)
        self._in_hand = None
        self.unwritten -= self._in_hand_count
        self._written.set()
        self.on_written()
