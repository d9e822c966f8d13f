"""Every state with work to do leads to progress, and a fault stays with its partition."""

import asyncio
from collections import Counter

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError

from tests.streams.helpers import decided, open_todos, probe, running, until
from tocsin.runtime import partition, replica
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_producer
from tocsin.runtime.kafka.reader import read_changelog
from tocsin.schemas.time import SECOND
from tocsin.streams import reports
from tocsin.streams.sinks.lanes import Lane
from tocsin.testing import Stack

PEOPLE = [f"u{number}" for number in range(40)]


@pytest.fixture
def stack(kafka_service, request):
    settings = {"rate_limit.max": 10_000, "kafka.partitions": getattr(request, "param", 1)}
    with Stack(kafka_service, None, settings, workers=0) as stack:
        yield stack


async def test_index_rows_that_a_sinks_check_adds_are_committed(stack, monkeypatch):
    for person in PEOPLE:
        stack.add_phone(person)
    stack.add_channel("general", "ann", *PEOPLE, default_level="all")
    message = {"channel_id": "general", "author_id": "ann"}
    backfill = (stack.event("message.created", message_id=n, thread_id=n, **message) for n in "abc")
    stack.publish({**event, "backfill": True} for event in backfill)
    async with running(stack) as worker:
        # Counting the forty badges takes more rows than this.
        monkeypatch.setattr(partition, "_UNCOMMITTED_OUTPUTS", 100 * partition._FEWEST_SHARES)
        recipient, lanes = worker.session.stages[1].partitions[0], []
        with monkeypatch.context() as patch:
            # The checks come when nothing else is left to commit.
            patch.setattr(Lane, "_pump", lambda lane: lanes.append(lane))
            stack.send("notification.requested", user_ids=PEOPLE, category="news")
            await until(stack, lambda: lanes and recipient._dirty_since is None)
        lanes[0]._pump()
        await until(stack, lambda: len(stack.sandbox.received) == len(PEOPLE))
        stack.send("todo.created", user_id="u0", todo_id="later")
        await asyncio.to_thread(stack.wait_for_outcome, 20, target_id="later", outcome="sent")


async def test_a_stall_shows_long_before_it_has_the_worker_restarted(stack, monkeypatch):
    assert reports.STALLED_AFTER <= 25 * SECOND
    monkeypatch.setattr(reports, "STALLED_AFTER", SECOND)
    async with running(stack) as worker:
        with monkeypatch.context() as patch:
            patch.setattr(partition.Partition, "_has_room", lambda _: False)
            patch.setattr(partition.Partition, "commit_due", lambda _: None)
            open_todos(stack, [1])
            await until(stack, lambda: "'stalled'" in str(stack.reports()))
            assert (await asyncio.to_thread(probe, worker.address, "/readyz"))[0] == 503
            assert (await asyncio.to_thread(probe, worker.address, "/healthz"))[0] == 200
            doctor = await asyncio.to_thread(stack.run, "doctor")
            assert doctor.returncode and "stalled" in doctor.stdout
        await until(stack, lambda: decided(stack) == [1])


async def test_a_row_that_gets_ahead_of_a_marker_reaches_the_disk_after_a_kill(
    stack, monkeypatch, tmp_path
):
    kafka, changelog = stack.settings.kafka, stack.topics.changelog("router")
    folder, early = {"worker.state_dir": tmp_path}, b'["channels","default","early"]'
    commit, flush = AIOKafkaProducer.commit_transaction, replica.Replica.flush
    stack.add_channel("general", "ann", "bob")

    async with connected(new_producer(kafka), kafka) as other, running(stack, folder):
        row = await until(stack, lambda: stack.call(read_changelog(kafka, changelog, 0)))

        async def overtaken(producer):
            if "router" in producer._txn_manager.transactional_id:
                monkeypatch.setattr(AIOKafkaProducer, "commit_transaction", commit)
                await other.send_and_wait(
                    changelog, row[early.replace(b"early", b"general")], early
                )
                monkeypatch.setattr(replica.Replica, "flush", last_flush)
            await commit(producer)

        def last_flush(copy, *arguments):
            flush(copy, *arguments)
            if copy.changelog.topic == changelog:
                copy.flush = lambda *_: None

        monkeypatch.setattr(AIOKafkaProducer, "commit_transaction", overtaken)
        open_todos(stack, [1])
        await asyncio.to_thread(stack.settle)
    monkeypatch.undo()
    async with running(stack, folder) as worker:
        assert worker.session.stages[0].replicas[0].state.store.get(early)


async def test_low_answers_of_a_deposed_broker_are_not_taken_for_a_loss(
    stack, monkeypatch, tmp_path, caplog
):
    end_offsets, asked = AIOKafkaConsumer.end_offsets, []

    async def too_low(consumer, tps):
        ends = await end_offsets(consumer, tps)
        asked.extend(tp for tp in tps if tp.topic.endswith("changelog"))
        return {p: min(end, 1) if p.topic.endswith("changelog") else end for p, end in ends.items()}

    open_todos(stack, [1])
    async with running(stack, {"worker.state_dir": tmp_path, "worker.report_interval": "50ms"}):
        monkeypatch.setattr(AIOKafkaConsumer, "end_offsets", too_low)
        await until(stack, lambda: len(asked) > 6 or "lost its records" in caplog.text)
        assert "lost its records" not in caplog.text
    # Nor does an owner stop its restore there, from its folder or from nothing.
    for number, settings in (2, {"worker.state_dir": tmp_path}), (3, {}):
        open_todos(stack, [number])
        async with running(stack, settings):
            assert decided(stack) == list(range(1, number + 1))
    assert "wiped" not in caplog.text


@pytest.mark.parametrize("stack", [4], indirect=True)
async def test_a_partition_whose_records_are_refused_makes_no_other_load_again(
    stack, monkeypatch, caplog
):
    prepare, shared = transactions.prepare, []

    async def refuse_one(producer, writes, *others):
        ends = await prepare(producer, writes, *others)
        if (stack.topics.changelog("recipient"), 0) in ends:
            shared.append(sum(topic.endswith("changelog") for topic, _ in ends) > 1)
            raise MessageSizeTooLargeError
        return ends

    async with running(stack):
        with monkeypatch.context() as patch:
            patch.setattr(transactions, "prepare", refuse_one)
            # Even on a slow machine, all partitions are applied before the commit begins.
            for module in "stage", "partition":
                patch.setattr(f"tocsin.runtime.{module}.TURN_SECONDS", 1)
            stack.publish(stack.event("todo.created", user_id=p, todo_id=p[1:]) for p in PEOPLE)
            await until(stack, lambda: "loaded again" in caplog.text and len(decided(stack)) > 20)
        await asyncio.to_thread(stack.settle)
    assert decided(stack) == list(range(len(PEOPLE))) and any(shared)
    loads = Counter(line.split(" will")[0] for line in caplog.messages if "loaded again" in line)
    assert list(loads) == ["recipient partition 0"]
