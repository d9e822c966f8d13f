"""The barrier that holds a command until the state has applied all that was committed before it.

After a command's commit, the sink asks for the inbox's high watermark, and waits until the state
has reached it. The last stable offset would not do: a revocation may have committed behind another
router's open transaction.
"""

import asyncio

from aiokafka import TopicPartition

from tocsin.runtime.context import Runtime
from tocsin.runtime.waiting import keep_going, wait_for


class Watermarks:
    """Looks up high watermarks, for all waiting partitions in one request."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._unasked: dict[TopicPartition, asyncio.Future[int]] = {}
        self._asked: dict[TopicPartition, asyncio.Future[int]] = {}
        self._any = asyncio.Event()

    def after_now(self, tp: TopicPartition) -> asyncio.Future[int]:
        """Return a future for the high watermark, from a request that is sent after this call."""
        if tp not in self._unasked or self._unasked[tp].cancelled():
            self._unasked[tp] = asyncio.get_running_loop().create_future()
            self._any.set()
        return self._unasked[tp]

    async def run(self) -> None:
        await keep_going(self._ask)

    async def _ask(self) -> None:
        while not self._asked:
            await wait_for(self._any, None)
            self._asked, self._unasked = self._unasked, {}
        for tp, end in (await self._runtime.end_offsets(list(self._asked))).items():
            if not self._asked[tp].cancelled():
                self._asked[tp].set_result(end)
        self._asked = {}
