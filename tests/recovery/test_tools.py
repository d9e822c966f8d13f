"""Dead letters, the state commands and replay, on one running stack."""

import json
from itertools import count

import msgspec
import pytest

from tests.recovery.support import person, post, produce, run_json, traffic
from tocsin.operations.dead_letters import Retried, find_letters, read_letters, retry_letters
from tocsin.recovery.event_log import open_event_log
from tocsin.recovery.playback.replay import Scope
from tocsin.recovery.replay import replay_topic
from tocsin.recovery.state_verify import verify_state
from tocsin.runtime.state.store import encode_key
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.partitioning import person_partition, workspace_partition
from tocsin.schemas.refused import MAX_LETTERS
from tocsin.schemas.time import format_instant, wall_clock
from tocsin.schemas.versions import versioned
from tocsin.tables.people import Cursor
from tocsin.testing import Stack

_numbers = count()


@pytest.fixture(scope="module")
def shared(kafka_service):
    with Stack(kafka_service) as stack:
        yield stack


@pytest.fixture
def stack(shared):
    shared.workspace = f"tools-{next(_numbers)}"
    return shared


def letters(stack, wanted, keep):
    async def read():
        return [each async for each in read_letters(stack.settings.kafka) if keep(each)]

    return stack.wait_until(lambda: len(found := stack.call(read())) == wanted and found)


def own_letters(stack, wanted):
    return letters(stack, wanted, lambda each: each.summary().workspace == stack.workspace)


def test_a_letter_is_listed_without_its_data_shown_whole_and_mended(stack, tmp_path):
    event = stack.event(
        "registration.upserted", user_id="bob", device_id="d", provider="apns", token="ab" * 32
    )
    stack.publish([event])
    [letter] = own_letters(stack, 1)
    listed = stack.run("dead-letters", "list", "--workspace", stack.workspace).stdout
    assert "registration.upserted" in listed and "data.platform" in listed
    assert "abab" not in listed
    assert json.loads(stack.run("dead-letters", "show", str(letter.id)).stdout) == event

    unmended = stack.run("dead-letters", "retry", str(letter.id))
    assert unmended.returncode == 1 and "still invalid: data.platform" in unmended.stderr
    event["data"]["platform"] = "ios"
    (tmp_path / "mended.json").write_text(json.dumps(event, indent=2))
    done = stack.run("dead-letters", "retry", str(letter.id), "--file", tmp_path / "mended.json")
    assert done.stdout.startswith("1 appended"), done.stderr
    stack.wait_until(lambda: person(stack, "bob").devices)


def test_a_retry_goes_to_the_right_partition_once(stack):
    kafka, wrong = stack.settings.kafka, 1 - workspace_partition(stack.workspace, 2)
    event = stack.event("todo.created", todo_id="t1", user_id="bob")
    produce(stack, stack.topics.events, wrong, msgspec.json.encode(event))
    [letter] = own_letters(stack, 1)
    assert stack.call(retry_letters(kafka, [letter.id], print)) == Retried(appended=1)
    assert stack.call(retry_letters(kafka, [letter.id], print)) == Retried(already=1)
    everything = stack.call(retry_letters(kafka, None, print))
    assert everything.already and not everything.appended
    stack.wait_until(lambda: person(stack, "bob").todos == ["t1"])
    with pytest.raises(TocsinError, match="no dead letter 999999"):
        stack.call(find_letters(kafka, [letter.id, 999_999]))


def test_a_record_has_few_letters_and_loses_nothing(stack, tmp_path):
    def todo(number, **fields):
        return stack.event("todo.created", todo_id=f"t{number}", **fields)

    kafka, partition = stack.settings.kafka, workspace_partition(stack.workspace, 2)
    broken = [todo(number) for number in range(3)]
    record = [*[1] * 150_000, *broken, todo("valid", user_id="bob"), {}]
    offset = produce(stack, stack.topics.events, partition, msgspec.json.encode(record)).offset

    def is_own(each):
        return (each.head.partition, each.head.offset) == (partition, offset)

    *single, rest = letters(stack, MAX_LETTERS + 1, is_own)
    kept = [json.loads(each.raw) for each in single] + json.loads(rest.raw)
    assert kept == record[:-2] + record[-1:] and rest.head.count == len(kept) - MAX_LETTERS
    stack.wait_until(lambda: person(stack, "bob").todos == ["tvalid"])
    assert stack.call(retry_letters(kafka, [rest.id], print)) == Retried(invalid=rest.head.count)

    mended = [each | {"data": each["data"] | {"user_id": "bob"}} for each in broken]
    (tmp_path / "mended.json").write_text(json.dumps(mended[:2]))
    done = stack.run("dead-letters", "retry", str(rest.id), "--file", tmp_path / "mended.json")
    assert done.stdout.startswith("2 appended"), done.stderr
    again = [msgspec.json.encode(each) for each in reversed(mended)]
    assert stack.call(retry_letters(kafka, [rest.id], print, again)) == Retried(1, already=2)
    stack.wait_until(lambda: person(stack, "bob").todos == ["t0", "t1", "t2", "tvalid"])


def test_long_letters_are_put_together(stack):
    values = [b"\xff" + mark * 2_500_000 for mark in (b"a", "é".encode())]
    for partition, value in enumerate(values):
        produce(stack, stack.topics.events, partition, value)
    found = letters(stack, 2, lambda each: each.head.parts > 1)
    assert sorted(each.raw for each in found) == values
    assert stack.call(find_letters(stack.settings.kafka, [found[1].id])) == [found[1]]


def test_a_person_is_shown_without_their_token(stack):
    stack.add_channel("general", "ann", "bob")
    token = stack.add_phone("bob")
    stack.send("todo.created", todo_id="\x1b[2Jt1", user_id="bob")
    post(stack, "m1", mentions=["bob"])
    stack.wait_for_outcome(outcome="sent", workspace=stack.workspace, message_id="m1")
    arguments = ("state", "show", "--user", "bob", "--workspace", stack.workspace)
    shown = stack.run(*arguments).stdout
    assert "badge 2" in shown and "bob-phone" in shown and "\x1b" not in shown
    view = run_json(stack, *arguments)
    assert view["unread"][0]["count"] == 1
    assert token not in shown + json.dumps(view)


def test_the_log_merges_presence_by_time_and_resumes_from_its_offsets(stack):
    partition, marker = workspace_partition(stack.workspace, 2), stack.workspace.encode()
    topics, sent = (stack.topics.events, stack.topics.presence), []
    for number in range(4):
        event = stack.event("presence.updated", user_id="bob", device_id="d", platform="web")
        sent.append(msgspec.json.encode(event))
        appended = produce(stack, topics[number % 2], partition, sent[-1]).timestamp * 1000
        stack.wait_until(lambda appended=appended: wall_clock() > appended + 1000)

    async def read(**bounds):
        async with open_event_log(stack.settings.kafka) as log:
            parts = [s async for s in log.read(partition, keep=lambda raw: marker in raw, **bounds)]
        return [entry for part in parts for entry in part.entries], parts[-1].offsets

    whole, _ = stack.call(read())
    assert [(e.raw, e.ephemeral) for e in whole] == [(r, n % 2 == 1) for n, r in enumerate(sent)]
    first, offsets = stack.call(read(before=whole[2].at))
    assert (first, stack.call(read(start=offsets))[0]) == (whole[:2], whole[2:])
    assert stack.call(read(end=offsets))[0] == whole[:2]


def test_replay_counts_a_range_of_the_topic_and_sends_nothing(stack):
    stack.add_channel("general", "ann", "bob", default_level="all")
    stack.add_phone("bob")
    stack.send("todo.created", todo_id="t1", user_id="bob")
    stack.wait_for_outcome(outcome="sent", workspace=stack.workspace)
    since = format_instant(wall_clock())
    stack.wait_until(lambda: format_instant(wall_clock() - 1000) > since)
    for number in range(5):
        post(stack, f"m{number}")
    stack.wait_for_outcome(outcome="sent", workspace=stack.workspace, message_id="m0")
    sent = len(stack.outcomes(outcome="sent", workspace=stack.workspace))

    scope = ("--workspace", stack.workspace, "--since", since)
    result = run_json(stack, "replay", *scope, "--set", "notify.coalesce_window=0")
    assert result["events"] == 5
    assert result["pushes"] == {"message": {"before": 2, "after": 5}}
    assert result["collected"] == {"before": 4, "after": 0}
    assert len(stack.outcomes(outcome="sent", workspace=stack.workspace)) == sent

    until_now = Scope(until=wall_clock(), workspace=stack.workspace)
    _, [tally], _ = stack.call(replay_topic([stack.settings], until_now))
    assert tally.pushes == {"todo": 1, "message": 1}


def test_verify_agrees_with_a_busy_system_and_with_a_recipient_stage_that_lags(stack):
    readers = [f"u{number}" for number in range(6)]
    stack.add_channel("general", "ann", *readers)

    def step(number):
        post(stack, f"m{number}", mentions=[readers[number % 6]])
        stack.send("read_state.updated", user_id=readers[number % 5], thread_id="general")

    with traffic(step) as numbers:
        stack.wait_until(lambda: len(numbers) > 3)
        assert stack.call(verify_state(stack.settings)).differences == []
    assert stack.workers.pop().stop() == 0
    router = stack.start("worker", "--stage", "router")
    try:
        applied = stack.call(verify_state(stack.settings)).events
        step(len(numbers))
        verdict = stack.wait_until(
            lambda: (found := stack.call(verify_state(stack.settings))).events > applied and found
        )
        assert verdict.differences == []
    finally:
        router.stop()
        stack.start_worker()


def test_verify_names_a_row_that_differs(stack):
    stack.add_channel("general", "ann", "bob")
    post(stack, "m1", mentions=["bob"])
    stack.wait_until(lambda: person(stack, "bob").badge)
    changelog = stack.topics.changelog("recipient")
    partition = person_partition(stack.workspace, "bob", 2)
    key = encode_key(("cursors", stack.workspace, "bob", "general"))
    produce(stack, changelog, partition, versioned(Cursor(position=1, mentions=(1,))), key)
    try:
        done = stack.run("state", "verify")
    finally:
        produce(stack, changelog, partition, versioned(Cursor(mentions=(1,))), key)
    assert done.returncode == 1
    for row in ("cursors bob general", "badge bob", "unread bob general"):
        assert f"{stack.workspace}: recipient {row}\n" in done.stdout
    assert "3 differ" in done.stdout
