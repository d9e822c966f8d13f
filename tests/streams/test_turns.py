"""Bulk work gives way to a transaction that somebody waits for, and is never starved."""

import asyncio

from tests.simulation.loop import Loop
from tocsin.runtime.waiting import Turns

PIECE_SECONDS = 0.002


def share_of_bulk(begin_other_work):
    """On virtual time: how much of a second goes to bulk work."""
    loop = Loop(0)

    async def work():
        turns, pieces, end = Turns(), 0, loop.time() + 1
        begin_other_work(turns)
        while loop.time() < end:
            await turns.take(is_bulk=True)
            loop.spent += PIECE_SECONDS
            pieces += 1
        return pieces * PIECE_SECONDS

    return loop.run(work())


def test_bulk_work_has_all_the_time_that_nothing_else_wants():
    assert share_of_bulk(lambda _: None) > 0.99


def test_bulk_work_stands_still_until_an_awaited_transaction_ends():
    def one_transaction(turns):
        turns.begin_awaited("commit")
        asyncio.get_running_loop().call_later(0.03, turns.end_awaited, "commit")

    assert 0.96 < share_of_bulk(one_transaction) < 0.98


def test_bulk_work_keeps_about_half_of_the_time_however_long_others_wait():
    assert 0.4 < share_of_bulk(lambda turns: turns.begin_awaited("commit")) < 0.6
