"""An event keeps the meaning that it had when it was routed, through an upgrade and after it."""

import asyncio

import pytest

from tests.streams.helpers import in_seconds, running, until
from tocsin.connectors.kafka.control import open_control, write_report
from tocsin.connectors.kafka.topics import topic_counts
from tocsin.recovery.event_log import open_event_log
from tocsin.recovery.merging import RESTORED_HEADER
from tocsin.recovery.playback.engine import Engine
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.schemas.control import WorkerReport
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.time import MINUTE, wall_clock
from tocsin.testing import Stack

FIRST_RELEASE_ROWS = {b'["progress"]': b'[1,[{"presence":0,"events":1},0]]'}


def remind(stack, name):
    """The first parser version knows no `not_before`, and sends it at once."""
    later = in_seconds(3600).isoformat()
    stack.send("notification.requested", category=name, user_ids=["bob"], not_before=later)


async def parser_versions(kafka):
    async with open_event_log(kafka) as log:
        return [
            entry.parser_version async for entry in log.entries(0) if b"not_before" in entry.raw
        ]


async def test_what_the_second_release_applied_is_not_refused_in_a_replay(kafka_service):
    with Stack(kafka_service, None, {"kafka.partitions": 1}, workers=0) as stack:
        kafka, topics = stack.settings.kafka, stack.topics
        stack.send("user.upserted", user_id="bob", active=False)
        async with connected(new_producer(kafka), kafka) as producer:
            progress = b'[2,[{"presence":0,"events":1},0,{},2,[0,0]]]'
            await producer.send_and_wait(topics.changelog("router"), progress, b'["progress"]')
        stack.send("user.upserted", user_id="bob", active=False, workspace="new")
        async with running(stack):
            await until(stack, lambda: stack.dead_letters)
        engine = Engine(stack.settings, lambda _: None)
        async with open_event_log(kafka) as log:
            old, new = [log.parse(entry, 0) async for entry in log.entries(0)]
        engine.apply(old, old.time)
        assert not engine.router.state.workspace("default").users["bob"].active
        with pytest.raises(InvalidEvent, match="missing or mistyped"):
            engine.apply(new, new.time)


async def test_a_worker_waits_for_older_ones_and_says_why(kafka_service):
    with Stack(kafka_service, None, {"kafka.partitions": 1}, workers=0) as stack:
        kafka, old = stack.settings.kafka, WorkerReport("old", wall_clock() + 5 * MINUTE, 1, "", ())
        stack.add_phone("bob")
        stack.send("todo.created", user_id="bob", todo_id="t1")
        async with connected(new_producer(kafka), kafka) as producer:
            await write_report(producer, stack.topics, "old", old)
            async with running(stack, settle=False) as worker:
                (trouble,) = await until(stack, worker.troubles)
                assert "an older release still runs on old" in trouble.message
                assert worker.session is None and not worker.is_ready()
                await write_report(producer, stack.topics, "old", None)
                await asyncio.to_thread(stack.wait_for_outcome, outcome="sent")


async def test_a_router_switches_where_the_first_release_stopped_and_every_reader_follows(
    kafka_service,
):
    with Stack(kafka_service, None, {"kafka.partitions": 1}, workers=0) as stack:
        kafka, topics = stack.settings.kafka, stack.topics
        remind(stack, "before")
        async with connected(new_producer(kafka), kafka) as producer:
            for key, row in FIRST_RELEASE_ROWS.items():
                await producer.send_and_wait(topics.changelog("router"), row, key)
            stack.add_phone("bob")
            remind(stack, "after")
            async with running(stack) as worker:
                switch = worker.session.stages[0].partitions[0].state.progress.switch
            assert not stack.sandbox.received and stack.outcomes(outcome="deferred")
            assert await parser_versions(kafka) == [1, 3]

            for at in (switch.at - 1, switch.at):
                restored = [(RESTORED_HEADER, b"%d" % at)]
                await producer.send_and_wait(topics.events, b'"not_before"', headers=restored)
            assert await parser_versions(kafka) == [1, 3, 1, 3]

        async with connected(new_admin(kafka), kafka) as admin:
            await admin.delete_topics([topics.control])
        await until(stack, lambda: topics.control not in stack.call(topic_counts(kafka)))
        rebuilt = await asyncio.to_thread(stack.run, "rebuild", "--cut-over-at", "stopped")
        assert rebuilt.returncode == 0 and "no record is left" not in rebuilt.stderr
        async with open_control(kafka) as control:
            assert control.switches == {0: switch}
        assert (await asyncio.to_thread(stack.run, "state", "verify")).returncode == 0
