"""Running a `Session` in a task, so that the next generation can load beside the active one."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from tocsin.streams.context import Context
from tocsin.streams.session import Session, StageCrashed


class SessionTask:
    def __init__(
        self,
        opening: AbstractAsyncContextManager[Context],
        new_session: Callable[[Context], Session],
    ) -> None:
        self.session: Session | None = None
        self.leave = asyncio.Event()
        self._opened = asyncio.Event()
        self._released = asyncio.Event()
        self._ended = asyncio.Event()
        self._task = asyncio.create_task(self._run(opening, new_session))

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def opened(self) -> Session | None:
        """Wait for the session. Return None if it failed to open, and `close` raises the cause."""
        await self._opened.wait()
        return self.session

    async def ended(self) -> None:
        """Wait until the session has ended. Its clients stay open until `close`."""
        await self._ended.wait()

    async def close(self) -> None:
        """Drain and close the session. If an error ended it, raise that error."""
        self.leave.set()
        self._released.set()
        try:
            await self._task
        finally:
            if self.session is not None and self.session.has_leftovers:
                raise StageCrashed("would not stop")

    async def _run(
        self,
        opening: AbstractAsyncContextManager[Context],
        new_session: Callable[[Context], Session],
    ) -> None:
        try:
            async with opening as context:
                self.session = new_session(context)
                self._opened.set()
                try:
                    await self.session.run(self.leave)
                finally:
                    self._ended.set()
                    await self._released.wait()
        finally:
            self._opened.set()
            self._ended.set()
