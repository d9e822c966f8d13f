"""A worker in the test's own process, where its Faust apps can be looked at."""

import asyncio
from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import faust
import pytest
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.errors import KafkaConnectionError

from tests.streams.helpers import decided, open_todos, post, running
from tocsin.connectors.providers import Providers
from tocsin.processors.recipient import Recipient
from tocsin.processors.router import router
from tocsin.runtime import faust_overrides, partition
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.schemas import events, inbox
from tocsin.schemas.errors import TocsinError
from tocsin.streams.sinks import attempts
from tocsin.testing import Stack


@pytest.fixture
def stack(kafka_service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Stack(kafka_service, None, {"rate_limit.max": 10_000}, workers=0) as stack:
        yield stack
    assert list(tmp_path.iterdir()) == []  # stock Faust makes a data folder


async def test_windows_are_rows_of_faust_tables_that_come_back_from_the_changelog(stack):
    stack.add_phone("bob")
    stack.add_channel("general", "ann", "bob", default_level="all")
    post(stack, "m1")
    post(stack, "m2")
    async with running(stack) as worker:
        rows = [dict(stage.app.table.items()) for stage in worker.session.stages]
    async with running(stack) as worker:
        tables = [stage.app.tables[stage.name] for stage in worker.session.stages]
        assert all(isinstance(table, faust.Table) for table in tables)
        assert [dict(table.items()) for table in tables] == rows
        assert tables[1]["cursors", "default", "bob", "general"].collected_seq == 2
        assert ("cursors", "default", "bob", "elsewhere") not in tables[1]


async def test_a_partition_that_is_given_up_leaves_the_cache(stack):
    open_todos(stack, range(7))
    async with running(stack) as worker:
        cache = worker.session.context.cache
        assert cache.used
    assert (cache.used, cache.holders) == (0, set())


async def test_a_backlog_behind_a_changelog_is_applied_once_though_partitions_keep_pausing(
    stack, monkeypatch
):
    # Stock Faust skips records when it resumes before it seeks, and when every partition is paused.
    monkeypatch.setattr(partition, "_BUFFERED_BYTES", 1)
    monkeypatch.setattr(partition, "_RECORDS_A_STEP", 7)
    for start in (0, 200, 400):
        open_todos(stack, range(start, start + 200))
        async with running(stack):
            assert decided(stack) == list(range(start + 200))


@pytest.mark.parametrize("level", ["all", "mute"], ids=["collected", "skipped"])
async def test_a_backlog_that_fans_out_is_committed_in_transactions_of_bounded_size(
    stack, monkeypatch, level
):
    # The broker aborts one that takes 30 s, and the next try would be just as large.
    limit, messages, readers, sizes = 20, 60, [f"u{number}" for number in range(80)], []
    commit = transactions.prepare

    async def measured(producer, writes, *others):
        for (topic, _), (records, _) in writes.by_partition.items():
            if topic == stack.topics.outcomes:
                sizes.append(sum(value.count(b'"u') for _, value in records))
        return await commit(producer, writes, *others)

    monkeypatch.setattr(transactions, "prepare", measured)
    monkeypatch.setattr(partition, "_UNCOMMITTED_OUTPUTS", limit * partition._FEWEST_SHARES)
    monkeypatch.setattr(inbox, "PACK_ITEMS", 1)
    for user_id in readers:
        stack.add_phone(user_id)
    stack.add_channel("general", "ann", *readers, default_level=level)
    for number in range(messages):
        post(stack, f"m{number}", mention_all=level == "mute")
    async with running(stack):
        told = [user for o in stack.outcomes() for user in o.user_ids or [o.user_id]]
    assert Counter(told) == dict.fromkeys(readers, messages)
    assert max(sizes) <= 10 * limit + 2 * len(readers)


async def test_a_fetch_that_faust_drops_from_its_queue_is_fetched_again(stack, monkeypatch):
    fetch, dropped = faust_overrides._ConsumerThread.fetch, set()

    async def drop_the_first(thread, stage):
        fetched = await fetch(thread, stage)
        if fetched is None or stage.name in dropped:
            return fetched
        dropped.add(stage.name)
        return None

    monkeypatch.setattr(faust_overrides._ConsumerThread, "fetch", drop_the_first)
    open_todos(stack, range(20))
    async with running(stack):
        assert decided(stack) == list(range(20)) and len(dropped) == 2


@pytest.mark.parametrize("step", ["on_start", "fetch"])
async def test_a_kafka_fault_that_crashes_faust_is_retried_without_a_traceback(
    stack, monkeypatch, capfd, step
):
    # Stock Faust prints one, and stays down.
    original = getattr(faust_overrides._ConsumerThread, step)

    async def fail_once(thread, *arguments):
        monkeypatch.setattr(faust_overrides._ConsumerThread, step, original)
        raise KafkaConnectionError

    monkeypatch.setattr(faust_overrides._ConsumerThread, step, fail_once)
    open_todos(stack, range(3))
    async with running(stack):
        assert decided(stack) == [0, 1, 2]
    assert "Traceback" not in capfd.readouterr().err


async def test_records_left_over_from_a_former_assignment_are_passed_over(stack, monkeypatch):
    steer = faust_overrides._steer

    def steer_after_a_rebalance(consumer, assignment, wanted):
        steer(consumer, assignment, wanted)
        gone, former = TopicPartition(stack.topics.inbox, 99), SimpleNamespace(active=False)
        stale = FetchResult(gone, assignment=former, partition_records=None, backoff=0)
        if consumer not in left_over:
            left_over.append(consumer)
            consumer._fetcher._records[gone] = stale

    left_over = []
    monkeypatch.setattr(faust_overrides, "_steer", steer_after_a_rebalance)
    open_todos(stack, range(3))
    async with running(stack):
        assert decided(stack) == [0, 1, 2]


async def test_an_event_that_breaks_the_router_is_set_aside_and_leaves_no_trace(stack, monkeypatch):
    # Stock Faust acknowledges it, and keeps the half-changed state.
    def half_done(routing, data):
        routing.directory.members["group", "torn"] = 2**60
        raise ZeroDivisionError("with a secret")

    monkeypatch.setitem(router.HANDLERS, events.TodoResolved, half_done)
    open_todos(stack, [1])
    stack.send("todo.resolved", user_id="u1", todo_id=1)
    open_todos(stack, [2])
    async with running(stack) as worker:
        assert decided(stack) == [1, 2]
        assert not [key for key in worker.session.stages[0].app.table if "torn" in key]
    (letter,) = stack.dead_letters
    assert "ZeroDivisionError" in letter.cause and "secret" not in letter.cause


async def test_an_exception_anywhere_in_an_attempt_ends_its_delivery(stack, monkeypatch, caplog):
    steps = [(Recipient, "clearance"), (Providers, "serves"), (attempts, "send_span")]
    faults = [(*step, error) for step in steps for error in (KeyError, asyncio.CancelledError)]
    stack.add_phone("bob")
    async with running(stack):
        for number, (tp, name, error) in enumerate(faults):
            with monkeypatch.context() as patch:
                patch.setattr(tp, name, Mock(side_effect=error("with a secret")))
                stack.send("todo.created", user_id="bob", todo_id=number)
                ended = await asyncio.to_thread(stack.wait_for_outcome, target_id=str(number))
            assert (ended.outcome, ended.reason) == ("failed", "program_error")
            assert error.__name__ in ended.detail
        # A state that cannot be read is opened again, and so the push is only late.
        clearance, failures = Recipient.clearance, [TocsinError("the state is unreadable")]

        def fail_once(*arguments):
            if failures:
                raise failures.pop()
            return clearance(*arguments)

        monkeypatch.setattr(Recipient, "clearance", fail_once)
        stack.send("todo.created", user_id="bob", todo_id="late")
        await asyncio.to_thread(stack.wait_for_outcome, target_id="late", outcome="sent")
    assert "KeyError" in caplog.text and "with a secret" not in caplog.text


async def test_after_compaction_no_changelog_names_an_erased_person(stack):
    kafka = stack.settings.kafka
    changelogs = [stack.topics.changelog(stage) for stage in ("router", "recipient")]
    eager = {
        "cleanup.policy": "compact",
        "segment.ms": "100",
        "delete.retention.ms": "0",
        "min.cleanable.dirty.ratio": "0",
    }
    async with connected(new_admin(kafka), kafka) as admin:
        await admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, t, eager) for t in changelogs]
        )

    async def everything_stored():
        stored = b""
        for tp in (TopicPartition(topic, number) for topic in changelogs for number in (0, 1)):
            async with connected(new_reader(kafka), kafka) as reader:
                reader.assign([tp])
                async for records in read_until(reader, tp, (await reader.end_offsets([tp]))[tp]):
                    stored += b"".join(record.key + (record.value or b"") for record in records)
        return stored

    token = stack.add_phone("leaver").encode()
    stack.add_phone("stayer")
    stack.add_channel("general", "ann", "leaver", "stayer")
    post(stack, "m1", mention_all=True)
    async with running(stack):
        assert token in await everything_stored()
        stack.send("user.erased", user_id="leaver")
        async with asyncio.timeout(150):
            while b"leaver" in (stored := await everything_stored()):
                # Only a segment that a newer record has closed is compacted.
                stack.send("rollout.updated", percent=100)
        assert token not in stored
    # Stock Faust's recovery can hang on the gaps that compaction leaves.
    post(stack, "m2", mention_all=True)
    async with running(stack):
        assert [o.user_id for o in stack.outcomes(message_id="m2", outcome="sent")] == ["stayer"]
