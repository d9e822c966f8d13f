"""Following the live records, and knowing whether this node keeps up with them."""

import asyncio
import logging
from collections.abc import Callable

from tocsin.schemas.errors import TocsinError
from tocsin.server.backend import RETRY_SECONDS, Backend, Deliver

logger = logging.getLogger(__name__)


class Follower:
    """Passes every live record to `deliver` while `is_current`, and calls `on_gap` at any gap.

    A node that has missed a record may have missed a notification or a revocation. So it closes its
    connections and starts again from the end, without catching up.
    """

    def __init__(self, backend: Backend, deliver: Deliver, on_gap: Callable[[], None]) -> None:
        self.is_current = False
        self._backend = backend
        self._deliver = deliver
        self._on_gap = on_gap
        self._fault: str | None = None

    async def run(self) -> None:
        while True:
            try:
                await self._backend.follow(self._deliver, self._set_current)
            except Exception as error:
                fault = str(error) if isinstance(error, TocsinError) else type(error).__name__
                if fault != self._fault:
                    logger.error("cannot follow live records, so no client is served: %s", fault)
                self._fault = fault
            await asyncio.sleep(RETRY_SECONDS)

    def _set_current(self, is_current: bool) -> None:
        self.is_current = is_current
        if is_current:
            self._fault = None
        else:
            self._on_gap()
