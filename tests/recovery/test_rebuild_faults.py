"""A rebuild that is interrupted, raced or given a bad log. Hardly a worker runs here."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

import msgspec
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from tests.recovery.support import PUBLIC, delete_topics, person, produce, workspace_on
from tocsin.connectors.kafka.control import open_control
from tocsin.connectors.kafka.generation_writer import (
    GenerationWriter,
    TakenOver,
    open_generation_writer,
)
from tocsin.connectors.kafka.topics import Topics
from tocsin.connectors.postgres.connection import connect
from tocsin.connectors.postgres.log import append_raw, log_status, prune
from tocsin.processors.router import router
from tocsin.recovery.event_log import LogStartLost
from tocsin.recovery.merging import RESTORED_HEADER
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild import builder, steps
from tocsin.recovery.rebuild.generations import abort_rebuild, list_generations
from tocsin.recovery.rebuild.steps import Plan, rebuild
from tocsin.recovery.state_verify import verify_state
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.runtime.kafka.reader import read_changelog
from tocsin.runtime.state.store import decode_key
from tocsin.schemas.control import Restore
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.events import TodoResolved
from tocsin.schemas.time import HOUR, MINUTE, SECOND, format_instant, wall_clock
from tocsin.tables import offset_index
from tocsin.testing import Stack


class Crash(Exception):
    pass


@pytest.fixture
def stack(kafka_service):
    with Stack(kafka_service, workers=0) as stack:
        yield stack


def build(stack, **plan):
    return stack.call(rebuild(stack.settings, Plan(**plan), Progress()))


def send_at(stack, at, kind, **fields):
    """Put an event into the log as if it had been appended at that instant."""
    event = stack.event(kind, time=format_instant(at), **fields)
    partition = 0 if event["workspace"] == workspace_on(0) else 1
    headers = [(RESTORED_HEADER, b"%d" % at)]
    produce(stack, stack.topics.events, partition, msgspec.json.encode(event), None, headers)


def open_window(stack, at):
    send_at(stack, at, "channel.upserted", channel_id="general", default_level="all")
    send_at(stack, at, "access.granted", scope="workspace", user_ids=["ann", "bob"])
    phone = {"device_id": "phone", "platform": "ios", "provider": "apns", "token": "ab" * 32}
    send_at(stack, at, "registration.upserted", user_id="bob", **phone)
    for name in ("m1", "m2"):
        send_at(
            stack, at, "message.created", message_id=name, channel_id="general", author_id="ann"
        )


def rows_of(stack, number, partitions):
    kafka, found = stack.settings.kafka, {}
    for stage, total in (("router", 2), ("recipient", partitions)):
        topic = Topics(kafka.prefix, number).changelog(stage)
        for partition in range(total):
            for key, value in stack.call(read_changelog(kafka, topic, partition)).items():
                if decode_key(key)[0] not in ("progress", offset_index.TABLE):
                    found[stage, partition, key] = value
    return found


def crash_at_commit(monkeypatch, fatal):
    """Fail once the broker has the records of that transaction, before it is committed."""
    numbers, real = count(1), GenerationWriter.transaction

    @asynccontextmanager
    async def transaction(self, **changes):
        async with real(self, **changes):
            yield
            if fatal(next(numbers), changes):
                raise Crash

    monkeypatch.setattr(GenerationWriter, "transaction", transaction)


def crash_at_checkpoint(monkeypatch, fatal):
    numbers, real = count(1), transactions.commit

    async def commit(producer, writes):
        if next(numbers) == fatal:
            await producer.begin_transaction()
            await transactions.send(producer, writes)
            raise Crash
        return await real(producer, writes)

    monkeypatch.setattr(transactions, "commit", commit)


def generations(stack):
    async def read():
        async with open_control(stack.settings.kafka) as control:
            return control.generations

    return stack.call(read())


def test_a_rebuild_that_crashes_at_every_step_builds_the_same_rows(stack, monkeypatch):
    now = wall_clock()
    for stack.workspace, age in ((workspace_on(0), 10 * SECOND), (workspace_on(1), HOUR)):
        open_window(stack, now - age)
    unbroken = rows_of(stack, build(stack, cut_over_at=now, partitions=3).generation, 3)

    monkeypatch.setattr(builder, "CHECKPOINT_ROWS", 0)
    for fatal in (2, 1, None):
        with monkeypatch.context() as patch, pytest.raises(Crash):
            crash_at_checkpoint(patch, fatal)
            crash_at_commit(patch, lambda _, changes: "active" in changes)
            build(stack, cut_over_at=now)
        assert (generations(stack).active, generations(stack).building) == (2, 3)
    with pytest.raises(TocsinError, match="begun with 3 partitions"):
        build(stack, partitions=4)
    resumed = build(stack)
    assert (resumed.generation, resumed.cut_over_at) == (3, format_instant(now))
    assert resumed.events < 10
    assert rows_of(stack, 3, 3) == unbroken


def test_one_partitions_time_moves_no_others_timers(stack, monkeypatch):
    """The second partition is read hours behind the first, and after a resume."""
    now = wall_clock()
    stack.workspace = workspace_on(0)
    open_window(stack, now - SECOND)
    stack.workspace = workspace_on(1)
    start = now - 3 * HOUR
    open_window(stack, start)
    ends = format_instant(start + HOUR)
    send_at(stack, start, "access.granted", scope="workspace", user_ids=["bob"], expires_at=ends)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        crash_at_commit(patch, lambda _, changes: "ends_at" in changes)
        build(stack)
    send_at(stack, start + MINUTE, "access.granted", scope="workspace", user_ids=["bob"])
    build(stack, cut_over_at=now)
    assert [(each.thread_id, each.count) for each in person(stack, "bob").unread] == [
        ("general", 2)
    ]


def test_a_planned_request_outlives_a_rebuild_and_goes_once(stack):
    now, stack.workspace = wall_clock(), workspace_on(0)
    start, bob = now - HOUR, {"user_ids": ["bob"]}
    phone = {"device_id": "phone", "platform": "ios", "provider": "apns", "token": "ab" * 32}
    send_at(stack, start, "registration.upserted", user_id="bob", **phone)
    for key, due in {"past": now - 1, "due": now, "cancelled": now, "later": now + HOUR}.items():
        request = {"category": "c", "collapse_key": key, "not_before": format_instant(due)}
        send_at(stack, start, "notification.requested", id=key, **bob, **request)
    send_at(stack, start, "notification.cancelled", collapse_key="cancelled", **bob)
    build(stack, cut_over_at=now)
    assert [each.event_id for each in person(stack, "bob").planned] == ["due", "later"]

    stack.start_worker()
    stack.wait_for_outcome(outcome="sent")
    stack.settle()
    assert [each.event_id for each in stack.outcomes(outcome="sent")] == ["due"]
    assert (
        "later" in stack.run("state", "show", "--user=bob", f"--workspace={stack.workspace}").stdout
    )


def test_the_cut_over_waits_for_an_open_transaction_and_takes_nothing_later(stack):
    kafka, stack.workspace = stack.settings.kafka, workspace_on(0)

    def todo(name):
        return msgspec.json.encode(stack.event("todo.created", todo_id=name, user_id="bob"))

    async def race():
        async with connected(new_producer(kafka, f"{kafka.prefix}.app"), kafka) as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(stack.topics.events, todo("before"), partition=0)
            await asyncio.sleep(0.002)
            instant = wall_clock()
            await asyncio.sleep(0.002)
            await producer.send_and_wait(stack.topics.events, todo("after"), partition=0)
            reading = asyncio.Event()

            class Watching(Progress):
                def note(self, message):
                    if "cut-over" in message:
                        reading.set()

            work = asyncio.create_task(
                rebuild(stack.settings, Plan(cut_over_at=instant), Watching())
            )
            await reading.wait()
            finished, _ = await asyncio.wait([work], timeout=1)
            assert not finished
            await producer.commit_transaction()
            return await work

    assert stack.call(race()).unnotified_events == 1
    assert person(stack, "bob").todos == ["before"]


def test_an_abort_fences_the_rebuild_and_lets_the_old_generation_go_on(stack, monkeypatch):
    kafka = stack.settings.kafka
    with monkeypatch.context() as patch, pytest.raises(Crash):
        crash_at_commit(patch, lambda _, changes: "active" in changes)
        build(stack, cut_over_at=wall_clock())
    assert generations(stack).ends_at is not None

    async def race():
        async with open_generation_writer(kafka) as writer:
            assert await abort_rebuild(kafka) == 2
            with pytest.raises(TakenOver):
                await writer.update(active=2)

    stack.call(race())
    after = generations(stack)
    assert (after.active, after.ends_at, after.building) == (1, None, None)
    assert [each.number for each in stack.call(list_generations(kafka))] == [1]


def test_an_event_that_breaks_the_rules_is_left_out(stack, monkeypatch):
    def fail(routing, data):
        raise ZeroDivisionError

    monkeypatch.setitem(router.HANDLERS, TodoResolved, fail)
    stack.send("todo.created", todo_id="t1", user_id="bob")
    stack.send("todo.resolved", todo_id="t1", user_id="bob")
    stack.send("todo.created", todo_id="t2", user_id="bob")
    build(stack, cut_over_at=wall_clock())
    assert person(stack, "bob").todos == ["t1", "t2"]
    assert stack.call(verify_state(stack.settings)).differences == []


def test_a_log_without_its_start_is_refused(stack):
    kafka, stack.workspace = stack.settings.kafka, workspace_on(1)
    stack.add_channel("general", "bob")

    async def delete_first():
        async with connected(new_admin(kafka), kafka) as admin:
            await admin.delete_records({TopicPartition(stack.topics.events, 1): RecordsToDelete(1)})

    stack.call(delete_first())
    for work in (rebuild(stack.settings, Plan(), Progress()), verify_state(stack.settings)):
        with pytest.raises(LogStartLost, match=r"partition 1 of .* starts at offset 1"):
            stack.call(work)
    assert generations(stack).building is None


def test_a_postgres_log_is_restored_whole_or_not_at_all(
    kafka_service, postgres_service, monkeypatch
):
    monkeypatch.setattr(steps, "CUTOVER_NOTICE", -SECOND)  # there is no worker to tell
    monkeypatch.setattr("tocsin.connectors.postgres.log.BATCH_ROWS", 1)
    with Stack(kafka_service, postgres_service, workers=0) as stack:
        stack.workspace = workspace_on(0)
        todos = [stack.event("todo.created", todo_id=f"t{n}", user_id="bob") for n in range(3)]
        with connect(stack.settings.postgres) as connection:
            append_raw(connection, [(stack.workspace, msgspec.json.encode(e)) for e in todos])
            stack.wait_until(lambda: log_status(connection).mirrored == 3)
        assert stack.mirror.stop() == 0
        events, now = stack.topics.events, wall_clock()

        def restore_one_row():
            delete_topics(stack, keep=PUBLIC[1:])
            with monkeypatch.context() as patch, pytest.raises(Crash):
                crash_at_commit(patch, lambda _, c: c.get("restore") == Restore(2, 3))
                build(stack, from_postgres=True)

        restore_one_row()
        with pytest.raises(TocsinError, match="--from postgres"):
            build(stack)
        produce(stack, events, 0, b"{}")
        with pytest.raises(TocsinError, match="something else wrote"):
            build(stack, from_postgres=True)

        restore_one_row()
        assert build(stack, from_postgres=True, cut_over_at=now).events == 3
        assert person(stack, "bob").todos == ["t0", "t1", "t2"]

        with connect(stack.settings.postgres) as connection:
            assert sum(prune(connection, 0))
        with pytest.raises(TocsinError, match="was pruned"):
            build(stack, from_postgres=True)
