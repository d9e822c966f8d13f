"""Explain against a real broker, worker and sandbox providers."""

import asyncio
import json

import msgspec
import psycopg
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

import tocsin
from tests.explain.cases import CASES, SECRET, SETTINGS, Script
from tests.explain.test_timeline import check_morning, morning
from tocsin.connectors.kafka.events import open_event_writer
from tocsin.explain.live import explain_live
from tocsin.explain.question import Question
from tocsin.explain.words import clock, instant_of
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.refused import MAX_LETTERS
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.settings import settings_from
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
    stack.wait_for_outcome(workspace="collected_with_later_requests", actor_count=3)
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


async def ask(stack, script, *about, user_id="bob", way="quick"):
    settings = stack.settings
    if way == "slow":
        settings = settings_from({**stack.values, "worker.internal_key": None})
    answer = await explain_live(settings, Question(user_id, *about, script.workspace))
    assert any("whole log" in note for note in answer.notes) == (way != "quick"), answer.notes
    everything = msgspec.json.encode(answer).decode()
    assert script.token not in everything and SECRET not in everything
    return answer


def explain(stack, script, *about, **options):
    return asyncio.run(ask(stack, script, *about, **options))


@pytest.fixture(scope="module", params=["quick", "slow"])
def answers(stack, told, request):
    """Asked side by side, since each mostly waits for the broker."""
    room = asyncio.Semaphore(12)

    async def one(script, expect):
        async with room:
            return await ask(
                stack, script, *expect.about, user_id=expect.user_id, way=request.param
            )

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


def test_a_message_that_comes_while_a_flush_is_in_flight_is_told_by_its_own_flush(stack, s):
    s.bob("settings.updated", default_level="all")
    s.post("opens")
    stack.sandbox.hang("apns")
    times = []
    # A window lasts a second, so the last message comes after a flush that has no answer yet.
    while not times or times[-1] <= times[0] + stack.settings.notify.coalesce_window:
        last = f"m{len(times)}"
        s.post(last)
        append(stack, s)
        stack.wait_until(lambda last=last: stack.outcomes(workspace=s.workspace, message_id=last))
        times.append(instant_of(stack.outcomes(workspace=s.workspace, message_id=last)[0].time))
    stack.sandbox.restore()
    sent = stack.wait_for_outcome(workspace=s.workspace, message_id=last, outcome="sent")
    (story,) = explain(stack, s, "message", last).stories
    assert (story.outcome, [each.nid for each in story.deliveries]) == ("sent", [sent.nid])


@pytest.mark.parametrize("way", ["quick", "slow"])
def test_a_deactivation_counts_though_the_replay_leaves_out_all_before_it(stack, s, way):
    s.events = []
    s.send("user.upserted", user_id="ann")
    s.bob("user.upserted", active=False)
    s.bob("todo.created", todo_id="t")
    append(stack, s)
    stack.wait_for_outcome(workspace=s.workspace)
    assert "bob is deactivated" in explain(stack, s, "todo", "t", way=way).summary


def test_the_sync_for_an_expired_request_is_told_by_its_nid_and_in_a_timeline(stack, s):
    fields = {"user_ids": ["bob"], "category": "news", "badge": True}
    request = s.send("notification.requested", expires_at=s.time(3 / 3600), **fields)
    append(stack, s)
    sync = stack.wait_for_outcome(workspace=s.workspace, kind="sync", outcome="sent")
    told = [
        explain(stack, s, *about, way=way).stories[-1]
        for about in (("nid", sync.nid), ("since", "1h"))
        for way in ("quick", "slow")
    ]
    assert (told[0].verdict, told[0].nid, told[0].event.id) == ("Badge updated.", sync.nid, request)
    assert told == [told[0]] * 4

    s.bob("user.erased")
    append(stack, s)
    stack.settle()
    for way in ("quick", "slow"):
        assert not explain(stack, s, "nid", sync.nid, way=way).stories


def test_a_rate_limit_lifts_when_the_worker_says_though_the_replay_missed_its_start(stack, s):
    for _ in range(2):
        s.send("notification.requested", audience="everyone", category="news")
    append(stack, s)
    first = stack.wait_for_outcome(workspace=s.workspace, user_id="ann")
    stack.wait_until(lambda: wall_clock() > instant_of(first.time) + SECOND)
    over = s.send("notification.requested", user_ids=["bob"], category="news")
    append(stack, s)
    skip = stack.wait_for_outcome(workspace=s.workspace, reason="rate_limited")
    end = instant_of(first.time) + stack.settings.rate_limit.window
    summary = explain(stack, s, "event", over).summary
    assert f"It lifts at {clock(end, instant_of(skip.time))}." in summary


@pytest.mark.parametrize("kind", ["private", "dm"])
def test_a_revocation_names_a_channel_that_was_open_at_the_time(stack, s, kind):
    s.send("channel.upserted", channel_id="lobby")
    s.send("access.granted", scope="workspace", user_ids=["bob"])
    append(stack, s)
    gone = s.send("access.revoked", scope="workspace", user_ids=["bob"])
    append(stack, s)
    s.send("channel.upserted", channel_id="lobby", kind=kind, participants=["ann", "cy"])
    append(stack, s)
    s.mention()
    append(stack, s)
    stack.wait_for_outcome(workspace=s.workspace)
    assert explain(stack, s, "event", gone).summary.endswith("bob lost access to lobby.")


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
        "APNs says that the token is no longer valid (410 Unregistered). "
        "It went to their feed all the same."
    )
    later = explain(stack, s, "message", "m")
    assert later.summary.endswith(
        "token_invalid, the token is no longer valid (410 Unregistered). "
        "It went to their feed all the same."
    )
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
        answer = explain(stack, s, "message", "m", way="without a worker")
        assert answer.outcome == "pending" and "No worker runs router partition" in answer.notes[1]

        stack.start_worker()
        stack.wait_for_outcome(outcome="sent", count=2)
        stack.settle()

        async def delete_outcomes():
            kafka = stack.settings.kafka
            async with connected(new_admin(kafka), kafka) as admin:
                tps = (TopicPartition(stack.topics.outcomes, number) for number in range(2))
                await admin.delete_records(dict.fromkeys(tps, RecordsToDelete(-1)))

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


@pytest.mark.parametrize("way", ["quick", "slow"])
def test_an_erased_author_is_not_named_to_others(stack, s, way):
    s.mention()
    append(stack, s)
    stack.wait_for_outcome(workspace=s.workspace, outcome="sent")
    s.send("user.erased", user_id="ann")
    append(stack, s)
    stack.settle()
    for about in (("message", "m"), ("since", "1h")):
        text = msgspec.json.encode(explain(stack, s, *about, way=way)).decode()
        assert "(erased) mentioned bob" in text and " ann" not in text and '"ann' not in text


@pytest.mark.parametrize("way", ["quick", "slow"])
def test_an_unknown_workspace_or_message_is_called_so(stack, told, s, way):
    assert explain(stack, s, "since", "1h", way=way).reason == "unknown_workspace"
    script, _ = told["mentioned"]
    assert explain(stack, script, "message", "other", way=way).reason == "unknown_id"


def test_state_show_does_not_make_up_a_person(stack, told):
    done = stack.run("state", "show", "--workspace=mentioned", "--user=bob ")
    assert done.stdout.startswith('Nothing is held for "bob " in "mentioned"'), done.stderr


def test_a_question_from_before_what_is_kept_says_so(stack, told):
    short = {"kafka.retention": "1ms"}
    done = stack.run(
        "explain", "--workspace=mentioned", "--user=bob", "--message=m", settings=short
    )
    assert done.stdout.startswith("Notified: mention") and "reach back at most 1ms" in done.stderr
    question = Question("bob", "message", "other", "mentioned")
    answer = asyncio.run(explain_live(settings_from({**stack.values, **short}), question))
    assert answer.reason == "unknown_id" and "Only what is kept was searched" in answer.notes[0]


def test_look_ups_survive_a_failover_and_a_rebuild_and_see_what_waits_in_postgres(
    kafka_service, postgres_service
):
    with Stack(kafka_service, postgres_service, SETTINGS) as stack:
        script = Script(stack.workspace, 0)
        stack.add_channel("general", "ann", "bob")
        stack.add_phone("bob")
        message = {"channel_id": "general", "author_id": "ann", "mentions": ["bob"]}
        stack.send("message.created", message_id="before", **message)
        stack.wait_for_outcome(outcome="sent")
        stack.workers[0].kill()
        stack.workers.clear()
        stack.start_worker(settings={"worker.state_dir": None})
        stack.send("message.created", message_id="after", **message)
        stack.wait_for_outcome(outcome="sent", message_id="after")
        for command in (("status",), ("rebuild", "--partitions=3")):
            assert stack.run(*command).returncode == 0
            stack.settle()
            stories = explain(stack, script, "since", "1h").stories
            assert [s.message_id for s in stories if s.outcome == "sent"] == ["before", "after"]

        stack.mirror.stop()
        with psycopg.connect(stack.database_url) as connection:
            event = stack.event("message.created", message_id="waits", **message)
            tocsin.append(connection, event)
        answer = explain(stack, script, "message", "waits")
        assert answer.outcome == "pending" and "waits in Postgres" in answer.summary


def test_with_shared_accounts_the_other_workspace_is_named(kafka_service):
    with Stack(kafka_service, None, SETTINGS | {"notify.shared_accounts": True}) as stack:
        home, other = Script("home", wall_clock()), Script("other", wall_clock())
        other.events = []
        paused = other.bob("settings.updated", paused_until=other.time(1))
        for script, tell in (home, None), (other, None), (home, home.mention):
            tell and tell("while-paused")
            append(stack, script)
            stack.settle()
        other.bob("settings.updated", paused_until=other.time(-1))
        other.add_phone("cy", token=home.token)
        append(stack, other)
        stack.settle()
        home.mention()
        append(stack, home)
        stack.wait_for_outcome(message_id="m")
        for way in ("quick", "slow"):
            event = explain(stack, home, "message", "while-paused", way=way).cause.event
            assert (event.id, event.workspace) == (paused, "other")
            assert "now belongs to cy" in explain(stack, home, "message", "m", way=way).summary


@pytest.mark.parametrize("way", ["quick", "slow"])
def test_a_timeline_finds_what_left_no_outcome_in_records_of_its_own(stack, s, way):
    morning(s)
    for event in s.events[:]:
        s.events = [event]
        append(stack, s)
    stack.settle()
    check_morning(explain(stack, s, "since", "1h", way=way))


def test_a_person_s_workspaces_are_named_when_none_was_given(stack, s):
    s.add_channel("general", "wanderer")
    append(stack, s)
    other = Script("only-a-request", wall_clock())
    other.send("notification.requested", user_ids=["wanderer"], category="billing")
    append(stack, other)
    stack.settle()
    answer = asyncio.run(explain_live(stack.settings, Question("wanderer", "since", "1h")))
    assert answer.notes == [f"Try --workspace: wanderer is in only-a-request and {s.workspace}."]
