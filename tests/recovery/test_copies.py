"""A copy of a topic has other offsets and other append times than the original."""

from functools import partial

import pytest
from confluent_kafka import admin

from tests.recovery.mirror_maker import mirror_maker
from tests.recovery.support import (
    PUBLIC,
    copy_into,
    delete_topics,
    person,
    post,
    produce,
    records_of,
    workspace_on,
)
from tests.recovery.test_rebuild import PEOPLE, assert_verifies, everybody, populate, timeless
from tests.streams.test_parser_switch import FIRST_RELEASE_ROWS, parser_versions, remind
from tocsin.connectors.kafka.topics import topic_counts
from tocsin.explain.live import explain_live
from tocsin.explain.question import Question
from tocsin.operations.erasure_status import erasure_status
from tocsin.recovery.playback.replay import Scope
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.steps import Plan, rebuild
from tocsin.recovery.replay import replay_topic
from tocsin.recovery.state_verify import verify_state
from tocsin.recovery.trim import trim
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import wall_clock
from tocsin.settings import settings_from
from tocsin.testing import Stack

pytestmark = pytest.mark.timeout(600)


def trimmed(stack):
    return stack.call(trim(stack.settings, 0, Progress(), dry_run=False))


def rebuild_now(stack, settings=None):
    plan = Plan(cut_over_at=wall_clock())
    return stack.call(rebuild(settings or stack.settings, plan, Progress()))


def take_away(stack):
    stack.send("access.revoked", scope="channel", scope_id="general", user_ids=["bob"])
    stack.send("user.erased", user_id="eve")
    for number in range(5):
        post(stack, f"m{number}", mentions=["bob", "dan"])
    stack.settle()


@pytest.mark.alone
def test_the_real_mirror_maker_gives_the_same_state(kafka_service, second_kafka):
    """It copies one prefix that was trimmed before, and one that is trimmed only afterwards."""
    with Stack(kafka_service) as first, Stack(kafka_service) as second:
        stacks = first, second
        for stack in stacks:
            populate(stack)
            stack.settle()
        trimmed(first)
        for stack in stacks:
            take_away(stack)
        prefixes = [stack.settings.kafka.prefix for stack in stacks]
        copies = [settings_from(s.values | {"kafka.brokers": second_kafka.brokers}) for s in stacks]

        def is_copied(stack, copy):
            names = ("events", "base") if stack is first else ("events",)
            return all(
                len(records_of(stack, name, copy.kafka)) >= len(records_of(stack, name))
                for name in names
            )

        with mirror_maker(kafka_service, second_kafka, prefixes):
            first.wait_until(lambda: all(map(is_copied, stacks, copies)), 180)
        for stack, copy in zip(stacks, copies, strict=True):
            rebuild_now(stack, copy)
            for name in PEOPLE:
                assert person(stack, name, settings=copy) == person(stack, name)
            # New events get the broker's time again, which MirrorMaker's topics do not give.
            assert records_of(stack, "events", copy.kafka)[-1].timestamp_type == 1


def test_a_copy_is_adopted_with_its_repeats_and_what_the_original_has_deleted(kafka_service):
    with Stack(kafka_service) as stack, Stack(kafka_service, workers=0) as copy:
        stack.workspace = copy.workspace = workspace_on(0)
        populate(stack)
        stack.settle()
        seen = {"events": records_of(stack, "events"), "base": []}
        for change in take_away, lambda _: stack.send("todo.resolved", todo_id="t1", user_id="cat"):
            trimmed(stack)
            change(stack)
            stack.settle()
            for name, records in seen.items():
                records += [each for each in records_of(stack, name) if each not in records]
        for name, records in seen.items():
            copy_into(copy, name, [each for record in records for each in (record, record)])

        settings, workspace = copy.settings, stack.workspace
        for read in [
            lambda: verify_state(settings),
            lambda: replay_topic([settings], Scope()),
            lambda: explain_live(settings, Question("bob", "message", "m1", workspace)),
            lambda: trim(settings, 0, Progress(), dry_run=False),
            lambda: erasure_status(settings, workspace, "bob", None, Progress()),
        ]:
            with pytest.raises(TocsinError, match="the base does not belong"):
                copy.call(read())
        rebuild_now(copy)
        assert [*map(timeless, everybody(copy))] == [*map(timeless, everybody(stack))]
        assert_verifies(copy)
        assert not any(b"eve" in each.value.split(b'"') for each in records_of(copy, "events"))


@pytest.mark.parametrize(
    ("keep_events", "keep_base", "cause"),
    [
        (slice(None), slice(0), r"has been trimmed, and .* holds no base"),
        (slice(None), slice(1, None), r"partition 0 of .*base has 0 of the \d+ records"),
        (slice(1, None), slice(None), r"partition 0 of .*events lacks the first event after"),
    ],
)
def test_a_copy_that_lacks_something_says_what(kafka_service, keep_events, keep_base, cause):
    with Stack(kafka_service) as stack, Stack(kafka_service, workers=0) as copy:
        stack.workspace = workspace_on(0)
        populate(stack)
        stack.settle()
        trimmed(stack)
        take_away(stack)
        events = [
            each for each in records_of(stack, "events") if each.value != b"[]" or each.headers
        ]
        others = [each for each in events if each.partition]
        own = [each for each in events if not each.partition]
        copy_into(copy, "events", own[keep_events] + others)
        copy_into(copy, "base", records_of(stack, "base")[keep_base])
        with pytest.raises(TocsinError, match=cause):
            rebuild_now(copy)


def test_a_copy_with_half_of_a_new_base_goes_on_from_the_one_before(kafka_service):
    with Stack(kafka_service) as stack, Stack(kafka_service, workers=0) as copy:
        stack.workspace = copy.workspace = workspace_on(1)
        populate(stack)
        stack.settle()
        trimmed(stack)
        take_away(stack)
        for name in "events", "base":
            copy_into(copy, name, records_of(stack, name))
        trimmed(stack)
        copy_into(copy, "base", [each for each in records_of(stack, "base") if not each.partition])
        rebuild_now(copy)
        assert [*map(timeless, everybody(copy))] == [*map(timeless, everybody(stack))]


def test_old_events_keep_their_meaning_in_a_copy(kafka_service):
    with Stack(kafka_service, workers=0) as stack, Stack(kafka_service, workers=0) as copy:
        stack.workspace = workspace_on(0)
        remind(stack, "before")
        for key, row in FIRST_RELEASE_ROWS.items():
            produce(stack, stack.topics.changelog("router"), 0, row, key)
        remind(stack, "after")
        stack.start_worker()
        stack.settle()
        produce(copy, copy.topics.events, 0, b"[]")  # so that the offsets differ
        copy_into(copy, "events", records_of(stack, "events"))
        rebuild_now(copy)
        assert copy.call(parser_versions(copy.settings.kafka)) == [1, 3]


def test_a_rebuild_from_a_copy_sends_nothing_again(kafka_service):
    with Stack(kafka_service) as stack, Stack(kafka_service, workers=0) as copy:
        populate(stack)
        stack.settle()
        assert stack.workers[0].stop() == 0
        copy.workspace, events = stack.workspace, records_of(stack, "events")
        # In both, every event now looks later than the last outcome.
        copy_into(copy, "outcomes", records_of(stack, "outcomes"))
        delete_topics(stack, keep=PUBLIC[1:])
        for each in stack, copy:
            copy_into(each, "events", events)
            sent = len(each.sandbox.received)
            each.call(rebuild(each.settings, Plan(), Progress()))
            assert person(each, "cat").todos == ["t1"]
            each.start_worker()
            each.send("todo.created", id="new", todo_id="new", user_id="ann")
            each.wait_for_outcome(outcome="sent", target_id="new")
            each.settle()
            assert len(each.sandbox.received) == sent + 1


def test_a_trimmed_log_that_grew_while_no_worker_ran_is_no_copy(kafka_service):
    with Stack(kafka_service) as stack:
        populate(stack)
        stack.settle()
        trimmed(stack)
        assert stack.workers[0].stop() == 0
        client = admin.AdminClient({"bootstrap.servers": kafka_service.brokers})
        grown = client.create_partitions([admin.NewPartitions(stack.topics.events, 3)])
        grown[stack.topics.events].result(60)
        counts = partial(topic_counts, stack.settings.kafka)
        stack.wait_until(lambda: stack.call(counts())[stack.topics.events] == 3)
        rebuild_now(stack)
        assert person(stack, "cat").todos == ["t1"]
