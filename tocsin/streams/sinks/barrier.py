"""Fresh checks: no command is acted on before the state has seen all that was committed before it.

After a command's commit, the inbox's end is asked for, and the command waits for that offset.
"""

import asyncio
from collections.abc import Callable

from tocsin.schemas.inbox import Command
from tocsin.streams.context import Context, keep_going, wait_for
from tocsin.streams.recipient_partition import RecipientPartition


class ReadBarrier:
    def __init__(
        self, context: Context, passed: Callable[[RecipientPartition, list[Command]], None]
    ) -> None:
        self._context = context
        self._passed = passed
        self._unasked: list[tuple[RecipientPartition, list[Command]]] = []
        self._any = asyncio.Event()

    def add(self, partition: RecipientPartition, commands: list[Command]) -> None:
        self._unasked.append((partition, commands))
        self._any.set()

    def release(self, partition: RecipientPartition) -> None:
        """Pass on the commands whose offset the partition has reached."""
        waiting = partition.waiting
        while waiting and waiting[0][0] <= partition.applied[partition.inbox]:
            self._passed(partition, waiting.popleft()[1])

    async def run(self) -> None:
        await keep_going(self._ask)

    async def _ask(self) -> None:
        while not self._unasked:
            await wait_for(self._any, None)
        asked = self._unasked[:]
        # A transaction that is still open has revoked nothing yet.
        ends = await self._context.committed_ends(list({each.inbox for each, _ in asked}))
        del self._unasked[: len(asked)]
        for partition, commands in asked:
            partition.waiting.append(
                (max(ends[partition.inbox], partition.inherited_end), commands)
            )
            self.release(partition)
