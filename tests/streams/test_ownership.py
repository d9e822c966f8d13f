"""Crashes, stalls and rebalances, each as a short story."""

import asyncio
from collections import Counter

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from faust.transport.conductor import Conductor

from tests.streams.helpers import outcome, owned, post, probe, pushes, running, until
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.runtime.stage import Stage
from tocsin.schemas.partitioning import workspace_partition
from tocsin.streams.sinks import inbox_writer
from tocsin.testing import Stack
from tocsin.testing.services.base import free_port

PEOPLE = [f"u{number}" for number in range(12)]


@pytest.fixture
def start(kafka_service, request):
    def started(settings=(), workers=1):
        stack = Stack(kafka_service, None, dict(settings), workers=workers).__enter__()
        request.addfinalizer(stack.__exit__)
        return stack

    return started


def todos(stack, name):
    stack.publish(stack.event("todo.created", user_id=person, todo_id=name) for person in PEOPLE)


def test_a_worker_killed_with_a_window_open_flushes_it_after_the_restart(start):
    stack = start({"notify.coalesce_window": "6s"})
    token = stack.add_phone("bob")
    stack.add_channel("general", "ann", "bob", default_level="all")
    stack.settle()
    post(stack, "m1")
    post(stack, "m2")
    outcome(stack, outcome="sent")
    outcome(stack, outcome="collected")

    stack.workers[0].kill()
    stack.start_worker()

    outcome(stack, outcome="sent", count=2)
    stack.settle()
    assert [push.payload["count"] for push in pushes(stack, token)] == [1, 2]


def test_two_workers_share_the_partitions_and_one_takes_over_from_the_other(start):
    stack = start({"kafka.partitions": 4, "log.level": "DEBUG"})
    tokens = [stack.add_phone(person) for person in PEOPLE]
    stack.settle()
    stack.start_worker()
    for stage in ("router", "recipient"):
        stack.wait_until(lambda stage=stage: list(map(len, owned(stack, stage))) == [2, 2])
    todos(stack, "shared")
    stack.settle()
    # Stock Faust would have loaded the kept partitions again.
    assert "offsets 0 to" not in stack.workers[0].log and "again" not in stack.workers[0].log
    stack.wait_until(lambda: sum(s.ready for r in stack.reports() for s in r.standbys) == 8)
    loads = stack.workers[1].log.count("offsets 0 to")

    assert stack.workers[0].stop() == 0
    todos(stack, "alone")
    stack.settle()
    assert owned(stack, "recipient") == [{0, 1, 2, 3}]
    assert stack.workers[1].log.count("offsets 0 to") == loads == 8
    assert all([push.badge for push in pushes(stack, token)] == [1, 2] for token in tokens)


async def test_a_worker_that_sends_heartbeats_but_never_rejoins_is_left_behind(start, monkeypatch):
    stack, is_over = await asyncio.to_thread(start, workers=0), asyncio.Event()
    joining = Stage.joining

    async def hang(stage):
        await is_over.wait()
        return await joining(stage)

    async with running(stack):
        monkeypatch.setattr(Stage, "joining", hang)
        other = stack.start_worker()
        try:
            await until(stack, lambda: "recipient owns partitions [0, 1]" in other.log)
        finally:
            is_over.set()
        await asyncio.to_thread(todos, stack, "after")
        await asyncio.to_thread(stack.settle)

    assert sorted(each.user_id for each in stack.outcomes()) == sorted(PEOPLE)


async def test_work_that_is_left_waits_until_faust_knows_the_new_partitions(start, monkeypatch):
    stack, late = await asyncio.to_thread(start, workers=0), set()
    take_assignment, has_work = Conductor.on_partitions_assigned, Stage.has_work.fget

    async def take_it_late(conductor, assigned):
        late.add(conductor.app)
        await asyncio.sleep(0.5)
        late.remove(conductor.app)
        await take_assignment(conductor, assigned)

    monkeypatch.setattr(Conductor, "on_partitions_assigned", take_it_late)
    monkeypatch.setattr(Stage, "has_work", property(lambda s: s.app in late or has_work(s)))
    await asyncio.to_thread(todos, stack, "first")

    async with running(stack):
        assert sorted(each.user_id for each in stack.outcomes()) == sorted(PEOPLE)


def test_a_stalled_worker_is_fenced_and_repeats_nothing_when_it_wakes(start):
    stack = start()
    tokens = [stack.add_phone(person) for person in PEOPLE]
    stack.settle()
    stack.workers[0].pause()
    todos(stack, "while-stalled")
    stack.start_worker()
    stack.wait_until(lambda: len(stack.outcomes(outcome="sent")) == len(PEOPLE))

    stack.workers[0].resume()
    stack.wait_until(lambda: len(owned(stack, "recipient")) == 2)
    todos(stack, "after")
    stack.settle()
    assert all([push.badge for push in pushes(stack, token)] == [1, 2] for token in tokens)
    assert len(stack.outcomes()) == 2 * len(PEOPLE)


def test_a_request_that_a_crash_left_unanswered_goes_again_with_its_nid(start):
    stack = start()
    token = stack.add_phone("bob")
    stack.sandbox.hang("apns")
    stack.send("todo.created", user_id="bob", todo_id="t1")
    first = stack.sandbox.wait_for(lambda push: push.token == token, 60)
    stack.workers[0].kill()
    stack.sandbox.restore()
    stack.start_worker()

    assert outcome(stack, outcome="sent").nid == first.nid
    assert [push.nid for push in stack.sandbox.received] == [first.nid] * 2


def test_a_pending_push_is_checked_against_what_came_while_its_worker_was_down(start):
    stack = start(workers=0)
    stack.start_worker("--stage", "router")
    recipient = stack.start_worker("--stage", "recipient")
    token = stack.add_phone("bob")
    stack.add_channel("general", "ann", "bob")
    stack.sandbox.hang("apns")
    post(stack, "m1", mentions=["bob"])
    stack.sandbox.wait_for(lambda push: push.token == token, 60)
    recipient.kill()
    stack.sandbox.restore()
    stack.send("access.revoked", scope="channel", scope_id="general", user_ids=["bob"])
    stack.send("no.such_type", user_id="bob")
    stack.start_worker("--stage", "recipient")

    assert outcome(stack, kind="mention", outcome="skipped").reason == "no_access"
    assert Counter(push.kind for push in stack.sandbox.received)["mention"] == 1


def test_sigterm_finishes_the_requests_under_way_and_repeats_none(start):
    stack = start()
    for person in PEOPLE:
        stack.add_phone(person)
    todos(stack, "warm-up")
    stack.settle()
    stack.sandbox.hang("apns")
    todos(stack, "t1")
    stack.wait_until(lambda: len(stack.sandbox.received) == 2 * len(PEOPLE))
    (report,) = stack.reports()
    stack.workers[0].terminate()
    stack.wait_until(lambda: probe(report.address, "/readyz")[0] == 503)
    stack.sandbox.restore()

    assert stack.workers[0].stop() == 0
    stack.wait_until(lambda: len(stack.outcomes(outcome="sent")) == 2 * len(PEOPLE))
    stack.start_worker()
    stack.settle()
    assert len(stack.sandbox.received) == 2 * len(PEOPLE)


def test_a_timer_waits_for_a_read_that_the_router_has_yet_to_pass_on(start):
    stack = start({"notify.coalesce_window": "4s", "worker.tick_grace": "60s"}, workers=0)
    router = stack.start_worker("--stage", "router", settings={"worker.session_timeout": "60s"})
    stack.start_worker("--stage", "recipient")
    stack.add_phone("bob")
    stack.add_channel("general", "ann", "bob", default_level="all")
    stack.settle()
    fields = {"channel_id": "general", "author_id": "ann"}
    stack.publish(stack.event("message.created", message_id=n, **fields) for n in (1, 2))
    outcome(stack, outcome="collected")

    router.pause()
    stack.send("read_state.updated", user_id="bob", thread_id="general")
    # Not idle, with nothing to send, means that a timer is due.
    stack.wait_until(
        lambda: any(
            (p.stage, p.idle, p.sending, p.lag, p.pending) == ("recipient", False, 0, 0, 0)
            for report in stack.reports()
            for p in report.partitions
        )
    )
    router.resume()
    assert outcome(stack, kind="message", outcome="skipped").reason == "read"


@pytest.mark.parametrize("answer", ["accepted", "disable"])
async def test_a_partition_is_not_idle_while_a_result_waits_to_be_appended(
    start, monkeypatch, answer
):
    # Longer than two reports, from which `settle` and a cut-over learn that all is done.
    monkeypatch.setattr(inbox_writer, "_GATHER_SECONDS", 4)
    stack = start(workers=0)
    stack.add_phone("u0")
    stack.sandbox.answer("apns", answer)
    todos(stack, "first")
    async with running(stack):
        assert len(stack.outcomes(user_id="u0", kind="todo")) == 1


def test_a_partition_that_cannot_go_on_fails_the_health_check_and_says_why(start):
    stack = start({"worker.stall_timeout": "3s"})
    stack.settle()
    (report,) = stack.reports()
    assert probe(report.address, "/healthz")[0] == probe(report.address, "/readyz")[0] == 200

    async def write_a_newer_record():
        async with connected(new_producer(stack.settings.kafka), stack.settings.kafka) as producer:
            await producer.send_and_wait(stack.topics.inbox, b"[99,[]]", partition=1)

    stack.call(write_a_newer_record())
    (stalled,) = stack.wait_until(lambda: probe(report.address, "/healthz")[1]["stalled"])
    assert probe(report.address, "/healthz")[0] == 503
    assert stalled["partition"] == 1 and "upgrade Tocsin" in stalled["fault"]


def test_events_lost_to_retention_stop_the_partition_and_are_never_skipped(start):
    stack = start(workers=0)
    stack.add_phone("bob")
    stack.send("todo.created", user_id="bob", todo_id="t1")

    async def delete_the_first_record():
        tp = TopicPartition(stack.topics.events, workspace_partition(stack.workspace, 2))
        async with connected(new_admin(stack.settings.kafka), stack.settings.kafka) as admin:
            await admin.delete_records({tp: RecordsToDelete(1)})

    stack.call(delete_the_first_record())
    worker = stack.start_worker()
    stack.wait_until(lambda: "the state needs 0 next: run tocsin rebuild" in worker.log)
    assert stack.outcomes() == []


def test_shadow_mode_records_outcomes_and_sends_nothing(start):
    stack = start({"worker.shadow": True})
    stack.add_phone("bob")
    stack.send("presence.updated", user_id="bob", device_id="web", platform="web", idle=True)
    stack.send("todo.created", user_id="bob", todo_id="t1")
    stack.settle()
    assert {o.route for o in stack.outcomes(outcome="sent", shadow=True)} == {"apns", "live"}
    assert stack.sandbox.received == stack.live_records == []


def test_a_new_worker_is_ready_only_once_it_runs_its_share(start):
    stack = start()
    stack.settle()
    address = f"http://127.0.0.1:{(port := free_port())}"
    second = stack.start("worker", settings={"worker.port": port})
    stack.wait_until(lambda: "has its health checks" in second.log)
    answer = stack.wait_until(lambda: (seen := probe(address, "/readyz"))[0] == 200 and seen)
    running = [each["stage"] for each in answer[1]["partitions"] if each["state"] == "running"]
    assert running == ["router", "recipient"]
