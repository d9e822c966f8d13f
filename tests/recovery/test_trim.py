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
from tocsin.explain.live import explain_live
from tocsin.explain.question import Question
from tocsin.operations.erasure_status import erasure_status
from tocsin.recovery import trim as trimming
from tocsin.recovery.playback.replay import Scope
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.steps import Plan, rebuild
from tocsin.recovery.replay import replay_topic
from tocsin.runtime.kafka.clients import connected
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.schemas.errors import TocsinError
from tocsin.settings import settings_from
from tocsin.testing import Stack

pytestmark = pytest.mark.timeout(600)

MUTE = {"user_id": "dan", "scope": "channel", "scope_id": "quiet", "level": "mute"}


class Killed(Exception):
    pass


def trim(stack, *, dry_run=False):
    return trimming.trim(stack.settings, 0, Progress(), dry_run=dry_run)


def erasure(stack):
    asked = stack.workspace, "gone-person", None, Progress()
    return stack.call(erasure_status(stack.settings, *asked))


def kept_bytes(stack, *topics):
    kafka = stack.settings.kafka

    async def read():
        tps, found = [TopicPartition(topic, n) for topic in topics for n in range(2)], b""
        async with connected(new_reader(kafka), kafka) as reader:
            reader.assign(tps)
            for tp, end in (await reader.end_offsets(tps)).items():
                async for records in read_until(reader, tp, end):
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
            for *tp, fault, ending in [
                (BaseWriter, "publish", die, pytest.raises(Killed)),
                (trimming, "delete_before", die, pytest.raises(Killed)),
                (BaseWriter, "publish", overtaken, pytest.raises(TocsinError, match="taken over")),
            ]:
                monkeypatch.setattr(*tp, fault)
                with ending:
                    stack.call(trim(stack))
                monkeypatch.undo()
                assert_verifies(stack)
        assert erasure(stack).state == "not_erased"
        stack.send("todo.created", user_id="gone-person", todo_id=[])
        stack.send("notification_pref.updated", **MUTE)
        stack.send("user.erased", user_id="gone-person")
        stack.settle()
        before, status = everybody(stack), erasure(stack)
        assert (status.state, status.complete) == ("erased", False)
        assert not any(each.gone for each in status.copies)
        assert all(each.gone_by and not each.action for each in status.copies)

        begins = run_json(stack, "events", "trim", "--older-than", "0s")["history_begins"]
        kept = kept_bytes(stack, stack.topics.events, stack.topics.base)
        assert tokens["dan"].encode() in kept
        assert not [each for each in (b"gone-person", b"e7e7", b"to forget") if each in kept]
        assert [c.place for c in erasure(stack).copies if c.gone][:2] == [
            stack.topics.events,
            stack.topics.base,
        ]

        post(stack, "after", mentions=["eve"])
        events, [tally], _ = stack.call(replay_topic([stack.settings], Scope()))
        assert (events, tally.pushes["mention"]) == (1, 1)
        stack.settle()
        assert person(stack, "eve").badge == before[-1].badge + 1
        before = everybody(stack)
        rebuilt = stack.call(rebuild(stack.settings, Plan(partitions=3), Progress()))
        assert (rebuilt.events, rebuilt.history_begins) == (1, begins)
        assert everybody(stack) == before
        post(stack, "last", mentions=["eve", "dan"], channel_id="quiet")
        stack.wait_for_outcome(outcome="sent", user_id="eve", message_id="last")
        stack.settle()
        for key in (stack.values["worker.internal_key"], None):
            settings = settings_from(stack.values | {"worker.internal_key": key})
            muted, lost, gone = (
                stack.call(explain_live(settings, Question(*asked, stack.workspace)))
                for asked in [
                    ("dan", "message", "last"),
                    ("cat", "message", "last"),
                    ("gone-person", "since", "1h"),
                ]
            )
            assert any("whole log" in note for note in muted.notes) == (key is None)
            assert muted.cause.event.type == "notification_pref.updated", muted
            assert lost.cause.event.type == "access.revoked", lost
            assert (gone.reason, gone.stories) == ("unknown_person", [])
            assert any("History begins" in note for note in gone.notes)
        told = stack.run(
            "erasure",
            "status",
            "--user=gone-person",
            f"--workspace={stack.workspace}",
            "--erased-at=29d",
        )
        left = [
            line.split("  ")[0] for line in told.stdout.splitlines() if not line.endswith(" gone")
        ]
        assert left[3:] == [stack.topics.dead_letters, "generation 1", "copies may remain"], told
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
