"""The way from a committed command to its request."""

import asyncio
from collections import Counter

import pytest

from tests.streams.helpers import post, running, until
from tocsin.runtime.context import Runtime
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.streams.sinks import dispatcher, lanes
from tocsin.streams.sinks.barrier import Watermarks
from tocsin.testing import Stack

PEOPLE = [f"u{number}" for number in range(60)]


@pytest.fixture
def stack(kafka_service):
    settings = {"kafka.partitions": 1, "push.max_concurrent_requests": 4, "rate_limit.max": 100}
    with Stack(kafka_service, None, settings, workers=0) as stack:
        yield stack


def dispatcher_of(worker):
    return worker.session.sinks.stage.partitions[0].dispatcher


async def test_a_sink_acts_only_on_what_the_deliveries_topic_gives_it(stack, monkeypatch):
    stack.add_phone("bob")
    async with running(stack) as worker:
        with monkeypatch.context() as patch:
            patch.setattr(dispatcher.Dispatcher, "wanted", lambda _: {})
            patch.setattr(dispatcher.Dispatcher, "offer", lambda *_: None)
            stack.send("todo.created", user_id="bob", todo_id="t1")
            await until(stack, lambda: dispatcher_of(worker).starved_since)
            assert stack.sandbox.received == []
        await asyncio.to_thread(stack.wait_for_outcome, outcome="sent")


@pytest.mark.parametrize("restart", [False, True])
async def test_a_hanging_provider_fills_only_its_lane_and_gets_the_rest_from_the_rows(
    stack, monkeypatch, restart
):
    monkeypatch.setattr(lanes, "MAX_QUEUED", 8)
    monkeypatch.setattr(dispatcher, "_PAGE_COMMANDS", 2)
    tokens = [stack.add_phone(person) for person in PEOPLE]
    android = stack.add_phone("bob", provider="fcm")
    stack.sandbox.hang("apns")
    for todo in "t1", "t2":
        stack.publish(stack.event("todo.created", user_id=each, todo_id=todo) for each in PEOPLE)
    stack.send("todo.created", user_id="bob", todo_id="t1")
    async with running(stack, {"worker.drain_timeout": "0"}, settle=False) as worker:
        await asyncio.to_thread(stack.wait_for_outcome, user_id="bob", outcome="sent")
        assert len(dispatcher_of(worker).taken) == 8
        assert [p.sending for p in worker.partitions() if p.stage == "recipient"] == [120]
        if not restart:
            stack.sandbox.restore()
            await asyncio.to_thread(stack.settle)
    if restart:
        stack.sandbox.restore()
        async with running(stack):
            pass
    assert len(stack.outcomes(outcome="sent")) == 121
    pushes = Counter(push.token for push in stack.sandbox.received)
    assert pushes.keys() == {*tokens, android}
    # A restart repeats the requests that were under way.
    assert 121 <= pushes.total() <= 121 + 4 * restart


async def test_a_revocation_behind_another_routers_open_transaction_stops_the_push(
    stack, monkeypatch
):
    kafka, ask, go_on = stack.settings.kafka, Watermarks._ask, asyncio.Event()
    end_offsets, asked = Runtime.end_offsets, []

    async def late(watermarks):
        await go_on.wait()
        await ask(watermarks)

    async def noted(runtime, tps):
        ends = await end_offsets(runtime, tps)
        asked.append([tp.topic for tp in tps])
        return ends

    monkeypatch.setattr(Watermarks, "_ask", late)
    monkeypatch.setattr(Runtime, "end_offsets", noted)
    stack.add_phone("bob")
    stack.add_channel("general", "ann", "bob")
    other_router = new_producer(kafka, f"{kafka.prefix}.other")
    async with running(stack) as worker, connected(other_router, kafka):
        router = worker.session.stages[0].partitions[0]
        post(stack, "m1", mentions=["bob"])
        await until(stack, lambda: dispatcher_of(worker)._records)
        async with other_router.transaction():
            await other_router.send_and_wait(stack.topics.inbox, b"[3,[]]", partition=0)
            before = sum(router.inputs.done.values())
            stack.send("access.revoked", scope="channel", scope_id="general", user_ids=["bob"])
            await until(stack, lambda: sum(router.inputs.done.values()) > before)
            go_on.set()
            await until(stack, lambda: [stack.topics.inbox] in asked)
        skipped = await asyncio.to_thread(stack.wait_for_outcome, kind="mention")
    assert skipped.reason == "no_access"
    assert "mention" not in [push.kind for push in stack.sandbox.received]
