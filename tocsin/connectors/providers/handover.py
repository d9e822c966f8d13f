"""Passing requests to pyreqwest's thread, and their answers back, a batch at a time.

One by one, the two threads fight over the GIL: four switches for each request, which cost as much
as the request itself.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from time import monotonic
from typing import Any

from pyreqwest.response import Response

# Answers wait a step, and then for as long as each step shows that the thread is still busy.
_STEP_SECONDS = 0.001
_BUSY_ANSWERS = 3
_MOST_STEPS = 20

_Request = Coroutine[Any, Any, Response]


class Handover:
    """It drives pyreqwest's coroutines, and stands in for the event loop that they wake."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.create_future = self._loop.create_future
        self._starting: list[tuple[_Request, asyncio.Future[Response], float]] = []
        self._in_flight = 0
        self._wakes: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()
        self._collecting = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    def send(self, request: _Request, deadline: float) -> asyncio.Future[Response]:
        """Start it with the others of this turn of the loop, unless the deadline has come."""
        if not self._starting:
            self._loop.call_soon(self._start_all)
        response: asyncio.Future[Response] = self.create_future()
        self._starting.append((request, response, deadline))
        return response

    def call_soon_threadsafe(self, wake: Callable[..., object], *arguments: object) -> None:
        """Called on pyreqwest's thread. Only the first answer of a batch wakes the loop."""
        self._wakes.append((wake, arguments))
        if not self._collecting:
            self._collecting = True
            self._loop.call_soon_threadsafe(self._collect, -_BUSY_ANSWERS, _MOST_STEPS)

    def _start_all(self) -> None:
        starting, self._starting = self._starting, []
        for request, response, deadline in starting:
            if monotonic() >= deadline and not response.done():
                response.set_exception(TimeoutError())
            self._in_flight += 1
            self._step(request, response)

    def _step(self, request: _Request, response: asyncio.Future[Response], _: object = 0) -> None:
        if not response.done():
            # The coroutine notes the running loop whenever it has to wait.
            asyncio._set_running_loop(self)  # type: ignore[arg-type]
            try:
                # None means that the answer came while it was getting ready to wait.
                while (woken := request.send(None)) is None:
                    pass
                woken.add_done_callback(partial(self._step, request, response))
                return
            except StopIteration as finished:
                response.set_result(finished.value)
            except Exception as error:
                response.set_exception(error)
            finally:
                asyncio._set_running_loop(self._loop)
        self._in_flight -= 1
        request.close()

    def _collect(self, seen: int, steps: int) -> None:
        if steps and seen + _BUSY_ANSWERS <= len(self._wakes) < self._in_flight:
            self._loop.call_later(_STEP_SECONDS, self._collect, len(self._wakes), steps - 1)
            return
        # Cleared first, so that an answer that comes now is taken here or starts the next batch.
        self._collecting = False
        while self._wakes:
            wake, arguments = self._wakes.popleft()
            wake(*arguments)
