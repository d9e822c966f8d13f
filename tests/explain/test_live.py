"""Explain against a real broker, worker and sandbox providers."""

import asyncio
import json

import msgspec
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from tests.explain.cases import CASES, SECRET, SETTINGS, Script
from tocsin.connectors.kafka.clients import connected, new_admin, new_producer
from tocsin.connectors.kafka.events import open_event_writer
from tocsin.explain.live import explain_live
from tocsin.explain.question import Question
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.refused import MAX_LETTERS
from tocsin.schemas.time import wall_clock
from tocsin.testing import Stack

# These wait for the end of a window, which settling does not.
FLUSHED = ("collected_then_sent", "collected_then_read")


@pytest.fixture(scope="module")
def stack(kafka_service):
    with Stack(kafka_service, None, SETTINGS, workers=0) as stack:
        stack.values = {k: v for k, v in stack.values.items() if not k.startswith("fcm.")}
        stack.start_worker()
        # A worker that starts late finds a window's first push superseded by its last.
        stack.settle()
        yield stack


@pytest.fixture
def s(request):
    return Script(request.node.name, wall_clock())


@pytest.fixture(scope="module")
def told(stack):
    """Each story is one packed record, so that its events share an append time."""
    stories = {}
    for name, tell in CASES.items():
        script = Script(name, wall_clock())
        stories[name] = script, tell(script)
        append(stack, script)
    for name in FLUSHED:
        stack.wait_until(
            lambda name=name: [o for o in stack.outcomes(workspace=name, kind="message") if o.nid][
                1:
            ]
        )
    stack.settle()
    return stories


def append(stack, script, ephemeral=False):
    # The standard encoder escapes what is not ASCII.
    rows = [(script.workspace, json.dumps(event).encode()) for event in script.events]
    script.events = []

    async def write():
        async with open_event_writer(stack.settings.kafka) as writer:
            await writer.append(rows, ephemeral=ephemeral)

    stack.call(write())


async def ask(stack, script, *about, user_id="bob"):
    answer = await explain_live(stack.settings, Question(user_id, *about, script.workspace))
    everything = msgspec.json.encode(answer).decode()
    assert script.token not in everything and SECRET not in everything
    return answer


def explain(stack, script, *about):
    return asyncio.run(ask(stack, script, *about))


@pytest.fixture(scope="module")
def answers(stack, told):
    """Asked side by side, since each mostly waits for the broker."""
    room = asyncio.Semaphore(12)

    async def one(script, expect):
        async with room:
            return await ask(stack, script, *expect.about, user_id=expect.user_id)

    async def every():
        return await asyncio.gather(*(one(*story) for story in told.values()))

    return dict(zip(told, asyncio.run(every()), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_the_cause_is_named(name, told, answers):
    told[name][1].check(answers[name])


def test_a_timeline_and_a_nid_tell_the_same_story(stack, told):
    script, _ = told["collected_then_sent"]
    timeline = [story for story in explain(stack, script, "since", "1h").stories if story.verdict]
    assert [(story.message_id, story.outcome, story.basis) for story in timeline] == [
        (name, "sent", "recorded") for name in ("opens", "first", "m", "last")
    ]
    assert explain(stack, script, "nid", timeline[-1].nid).stories == [timeline[1]]


def test_a_missing_provider_is_named(stack, s):
    s.add_phone("ann", "fcm")
    s.post(author_id="bob", mentions=["ann"])
    append(stack, s)
    stack.wait_for_outcome(workspace=s.workspace)
    done = stack.run("explain", f"--workspace={s.workspace}", "--user=ann", "--message=m")
    assert done.stdout.startswith(
        "Not notified: no_provider. The worker has no FCM credentials for the app of ann-phone."
    ), done.stderr


def test_the_providers_answer_is_told_and_so_is_the_token_that_it_disabled(stack, s):
    stack.sandbox.answer("apns", "disable", token=s.token)
    s.mention("first")
    append(stack, s)
    stack.wait_for_outcome(workspace=s.workspace, outcome="failed")
    s.mention()
    append(stack, s)
    stack.wait_for_outcome(workspace=s.workspace, message_id="m")
    assert explain(stack, s, "message", "first").summary == (
        "Not notified: token_invalid. "
        "APNs says that the token is no longer valid (410 Unregistered)."
    )
    later = explain(stack, s, "message", "m")
    assert later.summary.endswith("token_invalid, the token is no longer valid (410 Unregistered).")
    assert later.cause.event.type == "registration.disabled"


def test_focus_that_came_by_the_presence_topic_is_traced(stack, s):
    append(stack, s)
    looking = s.bob("presence.updated", device_id="laptop", platform="macos", focus=["general"])
    append(stack, s, ephemeral=True)
    stack.settle()
    s.mention()
    append(stack, s)
    stack.wait_for_outcome(workspace=s.workspace, reason="active_in_thread")
    for about in (("message", "m"), ("since", "1h")):
        assert explain(stack, s, *about).stories[-1].cause.event.id == looking


@pytest.mark.parametrize("ahead", [0, MAX_LETTERS + 1])
def test_an_event_on_the_wrong_partition_is_found_in_the_dead_letters(stack, s, ahead):
    s.mention()

    async def write():
        async with connected(new_producer(stack.settings.kafka), stack.settings.kafka) as producer:
            wrong = 1 - workspace_partition(s.workspace, 2)
            raw = json.dumps([s.events[0]] * ahead + s.events[-1:]).encode()
            await producer.send_and_wait(stack.topics.events, raw, partition=wrong)

    stack.call(write())
    stack.wait_until(
        lambda: any(s.workspace in d.event and '"m"' in d.event for d in stack.dead_letters)
    )
    answer = explain(stack, s, "message", "m")
    assert answer.reason == "dead_letter" and "partitioner=murmur2_random" in answer.summary


def test_an_answer_is_pending_without_a_worker_and_replayed_without_outcomes(kafka_service, s):
    with Stack(kafka_service, None, SETTINGS, workers=0) as stack:
        s.prefer("channel", "general", level="all")
        s.post("opens")
        s.post()
        append(stack, s)
        assert explain(stack, s, "message", "m").outcome == "pending"

        stack.start_worker()
        stack.wait_for_outcome(outcome="sent", count=2)
        stack.settle()

        async def delete_outcomes():
            kafka = stack.settings.kafka
            async with connected(new_admin(kafka), kafka) as admin:
                places = (TopicPartition(stack.topics.outcomes, number) for number in range(2))
                await admin.delete_records(dict.fromkeys(places, RecordsToDelete(-1)))

        stack.call(delete_outcomes())
        for about in (("message", "m"), ("since", "1h")):
            answer = explain(stack, s, *about)
            story = answer.stories[-1]
            assert (story.basis, story.outcome) == ("replayed", "sent")
            assert [step.outcome for step in story.steps] == ["collected"]
            assert story.deliveries[0].steps[0].text.startswith("Due to go through APNs")
            assert answer.notes[0].startswith("No outcomes are kept from before")


def test_a_timeline_has_the_recorded_badge_syncs_and_no_others(stack, s):
    s.add_channel("ops", "ann", "bob")
    s.prefer("channel", "ops", level="all")
    s.post("unseen", channel_id="ops", silent=True)
    first = s.bob("read_state.updated", thread_id="ops")
    s.mention()
    s.bob("read_state.updated", thread_id="general")
    append(stack, s)
    stack.wait_for_outcome(workspace=s.workspace, kind="sync")
    stack.settle()
    stories = explain(stack, s, "since", "1h").stories
    reads = [story for story in stories if story.event.type == "read_state.updated"]
    assert (reads[0].event.id, reads[0].verdict) == (first, "Badge updated.")
    assert all(story.deliveries for story in reads)
