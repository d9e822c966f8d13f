"""A worker decides one slice at a time, however long it takes, but passes a lagging partition."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.simulation.loop import Loop
from tocsin.streams.ticker import Ticker


def slices_at_once(seconds, *, is_lagging=False):
    """On virtual time: how many partitions had a `Resume` under way, as each further one began."""
    loop, counts = Loop(0), []
    partitions = {
        number: SimpleNamespace(
            number=number,
            running=True,
            resuming=False,
            is_doing_bulk=not is_lagging,
            has_work=True,
            ticked_to=1,
            state=SimpleNamespace(progress=SimpleNamespace(clock=0)),
            recipient=SimpleNamespace(needs_resume=True),
        )
        for number in range(4)
    }

    async def pace():
        def finish(partition):
            partition.resuming = partition.recipient.needs_resume = False
            ticker.notice(partition)

        def append(number, item, urgent):
            counts.append(sum(each.resuming for each in partitions.values()))
            loop.call_later(seconds, finish, partitions[number])

        ticker = Ticker(None, partitions, SimpleNamespace(append=append))
        await asyncio.wait([pacing := asyncio.create_task(ticker.pace_slices(bool))], timeout=60)
        pacing.cancel()

    loop.run(pace())
    return counts


@pytest.mark.parametrize("seconds", [0.01, 0.3, 5])
def test_a_slice_that_is_being_decided_is_awaited(seconds):
    assert slices_at_once(seconds) == [1, 1, 1, 1]


def test_a_partition_that_has_not_reached_its_slice_holds_up_no_other():
    assert slices_at_once(5, is_lagging=True) == [1, 2, 3, 4]
