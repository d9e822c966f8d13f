"""The batching between the event loop and pyreqwest's thread."""

import asyncio
import threading
from time import monotonic
from types import coroutine

import pytest

from tocsin.connectors.providers.handover import Handover

NO_DEADLINE = float("inf")


class Request:
    """Waits as a coroutine of PyO3 does: on a future that another thread has the loop release."""

    def __init__(self, result, *, races=False):
        self.started = asyncio.Event()
        self.closed = False
        self._result, self._races = result, races

    @coroutine
    def send(self):
        try:
            if self._races:
                yield None
            self._loop = asyncio.get_running_loop()
            self._answered = self._loop.create_future()
            self.started.set()
            yield from self._answered
        finally:
            self.closed = True
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    def answer(self):
        self._loop.call_soon_threadsafe(self._answered.set_result, None)


async def answer_from_a_thread(*requests):
    for request in requests:
        await request.started.wait()
    thread = threading.Thread(target=lambda: [request.answer() for request in requests])
    thread.start()
    thread.join()


@pytest.mark.parametrize("races", [False, True])
async def test_each_caller_gets_its_own_answer_or_error(races):
    handover, results = Handover(), [*range(50), ValueError("refused")]
    requests = [Request(result, races=races) for result in results]
    responses = [handover.send(request.send(), NO_DEADLINE) for request in requests]
    await answer_from_a_thread(*reversed(requests))
    assert await asyncio.gather(*responses, return_exceptions=True) == results


async def test_a_request_that_hangs_holds_up_no_answer():
    handover, hanging = Handover(), Request(None)
    unanswered = handover.send(hanging.send(), NO_DEADLINE)
    for number in range(3):
        request = Request(number)
        response = handover.send(request.send(), NO_DEADLINE)
        await answer_from_a_thread(request)
        assert await response == number
    assert not unanswered.done()


async def test_nothing_starts_after_its_deadline_or_its_cancellation():
    handover, late, cancelled = Handover(), Request(1), Request(2)
    handover.send(cancelled.send(), NO_DEADLINE).cancel()
    with pytest.raises(TimeoutError):
        await handover.send(late.send(), monotonic())
    assert not late.started.is_set()
    assert not cancelled.started.is_set()


async def test_the_answer_to_a_cancelled_request_is_dropped():
    handover, cancelled, other = Handover(), Request(1), Request(2)
    unwanted, response = (handover.send(each.send(), NO_DEADLINE) for each in (cancelled, other))
    await cancelled.started.wait()
    unwanted.cancel()
    await answer_from_a_thread(cancelled, other)
    assert await response == 2
    assert cancelled.closed
