"""Trimming the log beside a running worker, and everything that then starts from the base."""

import pytest
from aiokafka import TopicPartition

from tests.recovery.support import (
    PUBLIC,
    delete_topics,
    person,
    post,
    run_json,
    traffic,
    workspace_on,
)
from tests.recovery.test_rebuild import (
    PostgresStack,
    assert_no_repeats,
    assert_verifies,
    everybody,
    populate,
    timeless,
)
from tocsin.connectors.kafka.base import BaseWriter
from tocsin.connectors.kafka.clients import connected
from tocsin.connectors.kafka.reading import new_reader, read_until
from tocsin.operations import trim as trimming
from tocsin.operations.progress import Progress
from tocsin.operations.rebuild.steps import Plan, rebuild
from tocsin.operations.replay import replay_topic
from tocsin.playback.replay import Scope
from tocsin.schemas.errors import TocsinError
from tocsin.testing import Stack

pytestmark = pytest.mark.timeout(600)


class Killed(Exception):
    pass


def trim(stack, *, dry_run=False):
    return trimming.trim(stack.settings, 0, Progress(), dry_run=dry_run)


def kept_bytes(stack, *topics):
    kafka = stack.settings.kafka

    async def read():
        places, found = [TopicPartition(topic, n) for topic in topics for n in range(2)], b""
        async with connected(new_reader(kafka), kafka) as reader:
            reader.assign(places)
            for place, end in (await reader.end_offsets(places)).items():
                async for records in read_until(reader, place, end):
                    found += b"".join(record.value for record in records)
        return found

    return stack.call(read())


def test_trims_that_die_or_race_lose_nothing_and_the_last_keeps_nothing_of_the_erased(
    kafka_service, monkeypatch
):
    with Stack(kafka_service, None, {"notify.coalesce_window": "1h"}) as stack:
        workspaces = [workspace_on(0), workspace_on(1)]
        for stack.workspace in workspaces:
            tokens = populate(stack)
        stack.add_phone("gone-person", token="e7" * 32)
        stack.add_channel("dm", "gone-person", "bob", kind="dm")
        written = {"author_id": "gone-person", "preview": {"body": "words to forget"}}
        stack.send("message.created", message_id="by", channel_id="dm", **written)
        stack.settle()
        assert stack.call(trim(stack, dry_run=True)).deleted_offsets > 0
        assert b"words to forget" in kept_bytes(stack, stack.topics.events)

        async def die(*_):
            raise Killed

        publish = BaseWriter.publish

        async def overtaken(writer, base):
            monkeypatch.undo()
            await trim(stack)
            await publish(writer, base)

        def step(number):
            post(stack, f"m{number}", mentions=["dan"], workspace=workspaces[number % 2])

        with traffic(step, pause=0.1) as numbers:
            for *place, fault, ending in [
                (BaseWriter, "publish", die, pytest.raises(Killed)),
                (trimming, "delete_before", die, pytest.raises(Killed)),
                (BaseWriter, "publish", overtaken, pytest.raises(TocsinError, match="taken over")),
            ]:
                monkeypatch.setattr(*place, fault)
                with ending:
                    stack.call(trim(stack))
                monkeypatch.undo()
                assert_verifies(stack)
        stack.send("user.erased", user_id="gone-person")
        stack.settle()
        before = everybody(stack)

        begins = run_json(stack, "events", "trim", "--older-than", "0s")["history_begins"]
        kept = kept_bytes(stack, stack.topics.events, stack.topics.base)
        assert tokens["dan"].encode() in kept
        assert not [each for each in (b"gone-person", b"e7e7", b"to forget") if each in kept]

        post(stack, "after", mentions=["eve"])
        events, [tally], _ = stack.call(replay_topic([stack.settings], Scope()))
        assert (events, tally.pushes["mention"]) == (1, 1)
        stack.settle()
        assert person(stack, "eve").badge == before[-1].badge + 1
        before = everybody(stack)
        rebuilt = stack.call(rebuild(stack.settings, Plan(partitions=3), Progress()))
        assert (rebuilt.events, rebuilt.history_begins) == (1, begins)
        assert everybody(stack) == before
        post(stack, "last", mentions=["eve"])
        stack.wait_for_outcome(outcome="sent", user_id="eve", message_id="last")
        ended = stack.outcomes(user_id="dan", thread_id="general")
        assert sorted(each.message_id for each in ended) == sorted(f"m{n}" for n in numbers)
        assert_no_repeats(stack)
        assert_verifies(stack)


def test_the_base_covers_what_postgres_has_pruned_and_a_trim_keeps_what_no_worker_has_read(
    kafka_service, postgres_service, monkeypatch
):
    monkeypatch.setattr("tocsin.schemas.base._LONGEST_BATCH", 0)
    monkeypatch.setattr(trimming, "_ROUTER_PATIENCE", 0)
    with PostgresStack(kafka_service, postgres_service) as stack:
        populate(stack)
        stack.settle()
        assert stack.workers[0].stop() == 0
        pruned = stack.run("log", "prune", "--older-than", "0s")
        assert pruned.returncode == 0, pruned.stderr
        post(stack, "unread", mentions=["dan"])
        stack.wait_until(lambda: b"unread" in kept_bytes(stack, stack.topics.events))

        assert stack.call(trim(stack)).folded_events == 14
        stack.start_worker()
        stack.wait_for_outcome(outcome="sent", user_id="dan", message_id="unread")
        stack.settle()
        before = everybody(stack)

        assert stack.mirror.stop() == 0
        delete_topics(stack, keep=("base", *PUBLIC[1:]))
        assert stack.call(rebuild(stack.settings, Plan(from_postgres=True), Progress())).events == 1
        assert list(map(timeless, everybody(stack))) == list(map(timeless, before))
        assert_verifies(stack)
