"""What a cut-over waits for, and what it must not wait for."""

import asyncio
import time
from contextlib import AsyncExitStack
from itertools import pairwise

import pytest
from msgspec.structs import replace

from tests.recovery.support import post
from tests.recovery.test_rebuild import assert_verifies
from tests.recovery.test_rebuild_faults import Crash, build, crash_at_commit
from tocsin.connectors.kafka.control import open_control, write_report
from tocsin.recovery.event_log import open_event_log
from tocsin.recovery.playback.engine import Engine
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild import cutover, leftovers
from tocsin.recovery.rebuild.steps import Plan, rebuild
from tocsin.recovery.scratch import open_scratch
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.runtime.kafka.reader import changelog_rows, read_changelog
from tocsin.schemas.control import PartitionReport, WorkerReport
from tocsin.schemas.time import HOUR, wall_clock
from tocsin.tables.tenant import Tenant
from tocsin.testing import Stack

pytestmark = pytest.mark.timeout(600)


def with_phones(stack, count):
    names = [f"u{number}" for number in range(count)]
    phone = {"device_id": "phone", "platform": "ios", "provider": "apns"}
    stack.publish(
        stack.event("registration.upserted", user_id=name, token=f"{number:064x}", **phone)
        for number, name in enumerate(names)
    )
    return names


def test_a_resumed_rebuild_keeps_the_workers_warm_and_reads_no_held_push_in_the_pause(
    kafka_service, monkeypatch
):
    with Stack(kafka_service) as stack:
        names, always = with_phones(stack, 50), {"start": "00:00", "end": "00:00", "mode": "hold"}
        days = [time.strftime("%a", time.gmtime(time.time() + n * 86400)).lower() for n in (0, 1)]
        rules = [always | {"days": days}]
        stack.publish(stack.event("quiet_hours.updated", user_id=n, rules=rules) for n in names)
        stack.send("notification.requested", user_ids=names, category="news")
        stack.settle()
        assert len(stack.outcomes(outcome="deferred")) == len(names)
        with monkeypatch.context() as patch, pytest.raises(Crash):
            crash_at_commit(patch, lambda _, changes: "ends_at" in changes)
            build(stack)

        read, read_before_the_pause = [], []
        decode, await_log_time = Tenant.deliveries.decode, cutover.await_log_time

        def counting(value):
            read.append(value)
            return decode(value)

        async def pausing(*arguments):
            await await_log_time(*arguments)
            read_before_the_pause[:] = read

        monkeypatch.setattr(Tenant.deliveries, "decode", counting)
        monkeypatch.setattr(cutover, "await_log_time", pausing)
        assert build(stack).generation == 2
        assert stack.workers[0].log.count("loading generation 2 ahead") == 1
        assert len(read) == len(read_before_the_pause) >= len(names)


def test_a_cut_over_is_put_off_for_a_worker_that_is_no_longer_warm(kafka_service):
    running = tuple(
        PartitionReport(stage, number, "running", idle=True)
        for stage in ("router", "recipient")
        for number in range(2)
    )
    with Stack(kafka_service, workers=0) as stack:
        kafka, topics = stack.settings.kafka, stack.topics

        async def restart_at_the_announcement():
            """Returns the record of generations, once the announcement is gone from it."""
            async with (
                connected(new_producer(kafka), kafka) as producer,
                open_control(kafka) as control,
            ):
                is_warm, work = True, None
                while is_warm or control.generations.ends_at:
                    ends_at = control.generations.ends_at
                    is_warm &= ends_at is None
                    own = {"ends_at": ends_at, "warming": 2, "is_warm": is_warm}
                    report = WorkerReport("w", wall_clock(), 1, "", running, **own)
                    await write_report(producer, topics, "w", report)
                    work = work or asyncio.create_task(rebuild(stack.settings, Plan(), Progress()))
                    assert not (await asyncio.wait([work], timeout=0.1))[0] or work.result()
                    await control.refresh()
                work.cancel()
                await asyncio.wait([work])
                return control.generations

        after = stack.call(restart_at_the_announcement())
        assert (after.active, after.building) == (1, 2)


def test_one_large_event_does_not_hold_up_the_loop_that_sends_the_heartbeat(
    kafka_service, monkeypatch
):
    attempts, attempt = [], Engine._attempt
    monkeypatch.setattr(Engine, "_attempt", lambda *each: attempts.append(attempt(*each)))
    # The rows are saved in the midst of the event, too.
    monkeypatch.setattr("tocsin.recovery.replay_task.MAX_CHANGED", 500)
    monkeypatch.setattr("tocsin.recovery.pacing._TURN_SECONDS", -1)
    with Stack(kafka_service, workers=0) as stack:
        names = with_phones(stack, 1000)
        stack.add_channel("general", "ann", *names[1:])
        post(stack, "m1", mention_all=True)

        async def attempts_at_each_turn():
            plan, seen = Plan(cut_over_at=wall_clock()), [0]
            work = asyncio.create_task(rebuild(stack.settings, plan, Progress()))
            while len(attempts) < len(names) - 1 and not work.done():
                await asyncio.sleep(0)
                seen += [len(attempts)] * (len(attempts) > seen[-1])
            await work
            return seen

        seen = stack.call(attempts_at_each_turn())
        assert seen[-1] == len(names) - 1
        assert max(later - earlier for earlier, later in pairwise(seen)) == 1
        assert_verifies(stack)


def test_a_delivery_whose_tombstone_is_gone_is_not_carried_over(kafka_service, monkeypatch):
    async def compacted_rows(kafka, topic, partition, end, start):
        """As the changelog reads once the cleaner has removed the deleted rows and tombstones."""
        live = await read_changelog(kafka, topic, partition, end)
        async for rows in changelog_rows(kafka, topic, partition, end, start):
            yield [row for row in rows if row in live.items()]

    def carried():
        handed = left._comparison.hand_over(wall_clock(), has_served=False, is_whole=False)
        return [fact for _, facts in handed for fact in facts]

    with Stack(kafka_service) as stack, open_scratch(stack.settings) as scratch:
        stack.add_phone("bob")
        stack.sandbox.hang("apns")
        stack.send("todo.created", todo_id="t1", user_id="bob")
        stack.wait_until(lambda: stack.sandbox.received)
        clients, kafka = AsyncExitStack(), stack.settings.kafka
        log = stack.call(clients.enter_async_context(open_event_log(kafka)))
        old = stack._control.generations
        left = leftovers.Leftovers(kafka, scratch, old, replace(old.serving, number=2), log)
        stack.call(left.follow(has_workers=False))
        assert len(carried()) == 1

        stack.sandbox.restore()
        stack.settle()
        monkeypatch.setattr(leftovers, "changelog_rows", compacted_rows)
        monkeypatch.setattr(leftovers, "wall_clock", lambda: wall_clock() + 2 * HOUR)
        stack.call(left.follow(has_workers=False))
        stack.call(clients.aclose())
        assert carried() == []
