"""An event keeps the meaning that it had when it was routed, through an upgrade and after it."""

import asyncio

from tests.streams.helpers import in_seconds, running, until
from tocsin.connectors.kafka.clients import connected, new_admin, new_producer
from tocsin.connectors.kafka.control import open_control, write_report
from tocsin.operations.event_log import open_event_log
from tocsin.operations.merging import RESTORED_HEADER
from tocsin.schemas.control import WorkerReport
from tocsin.schemas.time import MINUTE, wall_clock
from tocsin.testing import Stack


def remind(stack, name):
    """The first reading knows no `not_before`, and sends it at once."""
    later = in_seconds(3600).isoformat()
    stack.send("notification.requested", category=name, user_ids=["bob"], not_before=later)


async def readings(kafka):
    async with open_event_log(kafka) as log:
        return [entry.reading async for entry in log.entries(0) if b"not_before" in entry.raw]


async def test_a_router_switches_once_the_first_release_has_gone_and_every_reader_follows(
    kafka_service,
):
    with Stack(kafka_service, None, {"kafka.partitions": 1}, workers=0) as stack:
        kafka, topics = stack.settings.kafka, stack.topics
        old = WorkerReport("old", wall_clock() + 5 * MINUTE, 1, "", ())
        stack.add_phone("bob")
        remind(stack, "before")
        async with connected(new_producer(kafka), kafka) as producer:
            await write_report(producer, topics, "old", old)
            async with running(stack) as worker:
                assert len(stack.sandbox.received) == 1
                states = [stage.partitions[0].state for stage in worker.session.stages]
                assert [state.progress.format for state in states] == [1, 1]
                await write_report(producer, topics, "old", None)
                await until(stack, lambda: states[0].progress.switch)
                remind(stack, "after")
                await asyncio.to_thread(stack.settle)
            assert len(stack.sandbox.received) == 1 and stack.outcomes(outcome="deferred")
            assert await readings(kafka) == [1, 2]

            switch = states[0].progress.switch
            for at in (switch.at - 1, switch.at):
                restored = [(RESTORED_HEADER, b"%d" % at)]
                await producer.send_and_wait(topics.events, b'"not_before"', headers=restored)
            assert await readings(kafka) == [1, 2, 1, 2]

        async with connected(new_admin(kafka), kafka) as admin:
            await admin.delete_topics([topics.control])
        rebuilt = await asyncio.to_thread(stack.run, "rebuild", "--cut-over-at", "stopped")
        assert rebuilt.returncode == 0 and "no record is left" not in rebuilt.stderr
        async with open_control(kafka) as control:
            assert control.switches == {0: switch}
        assert (await asyncio.to_thread(stack.run, "state", "verify")).returncode == 0
