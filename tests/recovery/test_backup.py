"""Backing an installation up, and restoring it elsewhere."""

import json
import shutil
import stat

import pytest

from tests.recovery.support import (
    delete_topics,
    person,
    post,
    produce,
    run_json,
    traffic,
    workspace_on,
)
from tests.recovery.test_copies import trimmed
from tests.recovery.test_rebuild import PEOPLE, PostgresStack, assert_verifies, everybody, populate
from tests.streams.helpers import in_seconds
from tests.streams.test_parser_switch import FIRST_RELEASE_ROWS, parser_versions, remind
from tocsin.connectors.kafka.topics import topic_counts
from tocsin.recovery.backup import folder, restoring
from tocsin.recovery.backup.restoring import check_backup, restore
from tocsin.recovery.backup.saving import back_up
from tocsin.recovery.event_log import open_event_log
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild import refill
from tocsin.recovery.rebuild.steps import Plan, rebuild
from tocsin.schemas.errors import NewerFormat, TocsinError
from tocsin.settings import settings_from
from tocsin.testing import Stack

pytestmark = pytest.mark.timeout(600)

WORKSPACES = "acme", "umbrella", "initech"


class Killed(Exception):
    pass


def die(*_):
    raise Killed


def saved(stack, path):
    return stack.call(back_up(stack.settings, path, Progress()))


def events_of(stack):
    """By workspace, each with its time in the log."""

    async def read():
        found = {}
        async with open_event_log(stack.settings.kafka) as log:
            for number in range(log.partitions):
                async for entry in log.entries(number):
                    workspace = json.loads(entry.raw)["workspace"]
                    found.setdefault(workspace, []).append((entry.at, entry.raw))
        return found

    return stack.call(read())


def test_a_trimmed_installation_moves_to_another_cluster_under_traffic(
    kafka_service, second_kafka, tmp_path
):
    quick = {"notify.coalesce_window": "0s", "notify.badge_sync_min_interval": "0s"}
    three = quick | {"kafka.partitions": 3}
    with (
        Stack(kafka_service, None, quick) as old,
        Stack(second_kafka, None, three, workers=0) as new,
    ):
        for old.workspace in WORKSPACES:
            tokens = populate(old)
        old.sandbox.answer("apns", "disable", token=tokens["ann"])
        old.send("todo.created", todo_id="to-a-dead-token", user_id="ann")
        old.wait_for_outcome(outcome="failed")
        old.settle()
        assert run_json(old, "backup", str(tmp_path))["history_begins"] is None
        old.send("user.erased", user_id="eve")
        old.settle()
        trimmed(old)

        def step(number):
            post(old, f"m{number}", mentions=["dan"], workspace=WORKSPACES[number % 3])

        with traffic(step) as numbers:
            old.wait_until(lambda: len(numbers) > 5)
            first = run_json(old, "backup", str(tmp_path))
            old.send("access.revoked", scope="channel", scope_id="general", user_ids=["bob"])
        later = {"category": "later", "user_ids": ["cat"], "not_before": in_seconds(3600)}
        old.send("notification.requested", **later)
        old.settle()
        second = run_json(old, "backup", str(tmp_path))
        assert first["base_rows"] and 0 < second["new_events"] == second["events"] - first["events"]
        assert len(list(tmp_path.iterdir())) == 3
        assert {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()} == {0o600}

        result = run_json(new, "restore", str(tmp_path))
        assert result["rebuilt"]["partitions"] == 3
        assert events_of(new) == events_of(old)
        for old.workspace in WORKSPACES:
            new.workspace = old.workspace
            assert everybody(new) == everybody(old)
        assert person(new, "ann").devices[0].registrations[0].disabled
        assert len(person(new, "cat").planned) == 1

        new.start_worker()
        post(new, "afterwards", id="afterwards", mentions=list(PEOPLE))
        new.settle()
        assert {each.token for each in new.sandbox.received} == {tokens["cat"], tokens["dan"]}
        assert len(new.sandbox.received) == 2
        assert_verifies(new)
        asked = "--workspace", new.workspace, "--user", "bob", "--message", "afterwards"
        assert "no_access" in new.run("explain", *asked, "--format", "json").stdout
        assert "is in use" in new.run("restore", str(tmp_path)).stderr
        assert "another log" in new.run("backup", str(tmp_path)).stderr


def test_a_restore_resumes_and_goes_on_with_the_later_rows_of_postgres(
    kafka_service, postgres_service, tmp_path, monkeypatch
):
    with PostgresStack(kafka_service, postgres_service) as stack:
        populate(stack)
        stack.settle()
        saved(stack, tmp_path)
        stack.send("access.revoked", scope="channel", scope_id="quiet", user_ids=["dan"])
        stack.send("todo.created", todo_id="told-already", user_id="bob")
        stack.settle()
        with pytest.raises(TocsinError, match="is in use"):
            stack.call(restore(stack.settings, tmp_path, Progress()))
        assert stack.workers[0].stop() == stack.mirror.stop() == 0
        before, sent = everybody(stack), len(stack.sandbox.received)
        stack.send("todo.created", todo_id="never-mirrored", user_id="ann")
        delete_topics(stack, keep=())
        with pytest.raises(TocsinError):
            saved(stack, tmp_path)

        append = refill.append

        async def die_after(*arguments):
            await append(*arguments)
            die()

        monkeypatch.setattr(restoring, "EVENTS_A_COMMIT", 4)
        for kept in (), ("control",):  # the second try has lost what the first had copied
            delete_topics(stack, keep=kept)
            with monkeypatch.context() as patch, pytest.raises(Killed):
                patch.setattr(refill, "append", die_after)
                stack.call(restore(stack.settings, tmp_path, Progress()))
        with pytest.raises(TocsinError, match="partly restored: run tocsin restore"):
            stack.call(rebuild(stack.settings, Plan(), Progress()))
        assert stack.call(restore(stack.settings, tmp_path, Progress())).postgres_rows == 2
        assert [each.todos for each in everybody(stack)] == [each.todos for each in before]
        assert [each.badge for each in everybody(stack)] == [each.badge for each in before]
        ids = [json.loads(raw)["id"] for _, raw in events_of(stack)[stack.workspace]]
        assert len(ids) == len(set(ids)) == check_backup(tmp_path, Progress()).events + 2

        stack.start_worker()
        stack.start("mirror")
        stack.wait_until(lambda: len(stack.sandbox.received) > sent)
        assert_verifies(stack)
        assert [each.payload["target_id"] for each in stack.sandbox.received[sent:]] == [
            "never-mirrored"
        ]
        with pytest.raises(TocsinError, match="another log"):
            saved(stack, tmp_path)


def test_each_event_keeps_its_meaning_and_what_was_refused_stays_out(kafka_service, tmp_path):
    one = {"kafka.partitions": 1}
    with Stack(kafka_service, workers=0) as old, Stack(kafka_service, None, one, workers=0) as new:
        old.workspace = new.workspace = workspace_on(0)
        remind(old, "before")
        for key, row in FIRST_RELEASE_ROWS.items():
            produce(old, old.topics.changelog("router"), 0, row, key)
        remind(old, "after")
        for partition, name in enumerate(("pretty", "on-the-wrong-partition")):
            event = old.event(
                "todo.created", todo_id=name, user_id="bob", preview={"body": "\ud83d"}
            )
            produce(old, old.topics.events, partition, json.dumps(event, indent="\t").encode())
        produce(old, old.topics.events, 0, b"\xff not JSON")
        old.start_worker()
        old.settle()
        assert saved(old, tmp_path).events == 3
        new.call(restore(new.settings, tmp_path, Progress()))
        assert new.call(parser_versions(new.settings.kafka)) == [1, 3]
        assert person(new, "bob").todos == ["pretty"]


@pytest.fixture(scope="module")
def backed_up(kafka_service, tmp_path_factory):
    path = tmp_path_factory.mktemp("backup")
    with Stack(kafka_service) as stack:
        populate(stack)
        stack.settle()
        trimmed(stack)
        post(stack, "m1")
        saved(stack, path)
        yield stack, path


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def shorten(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize("name", ["manifest", "base", "events"])
@pytest.mark.parametrize("damage", [flip, shorten, lambda path: path.unlink()])
def test_a_damaged_folder_is_refused_before_anything_is_written(backed_up, tmp_path, name, damage):
    stack, path = backed_up[0], shutil.copytree(backed_up[1], tmp_path / "copy")
    damage(next(path.glob(f"{name}*")))
    elsewhere = settings_from(stack.values | {"kafka.prefix": f"{stack.settings.kafka.prefix}-2"})
    with pytest.raises(TocsinError, match=f"damaged or incomplete: .*{name}"):
        stack.call(restore(elsewhere, path, Progress()))
    assert stack.call(topic_counts(elsewhere.kafka)) == {}
    if name != "manifest":
        saved(stack, path)
        assert check_backup(path, Progress()).base_rows


@pytest.mark.parametrize("step", ["_checksum", "Folder.commit", "Folder.tidy"])
def test_a_backup_that_dies_leaves_a_whole_one(backed_up, tmp_path, monkeypatch, step):
    stack, path = backed_up[0], shutil.copytree(backed_up[1], tmp_path / "copy")
    (path / "notes.txt").write_text("somebody else's")
    saved(stack, path)
    post(stack, f"during-{step}")
    owner, _, name = f"{folder.__name__}.{step}".rpartition(".")
    original, calls = getattr(folder.Folder if "Folder" in step else folder, name), []

    def die_at_its_last_call(*arguments):
        calls.append(None)
        return die() if len(calls) == (1 if name == "commit" else 2) else original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(f"{owner}.{name}", die_at_its_last_call)
        saved(stack, path)
    assert check_backup(path, Progress()).events
    assert saved(stack, path).events == len(events_of(stack)[stack.workspace])
    assert len(list(path.iterdir())) == 4


def test_a_newer_backup_and_a_folder_in_use_are_refused(backed_up, tmp_path):
    stack, path = backed_up
    with folder.open_folder(path, writing=False), pytest.raises(TocsinError, match="is using"):
        saved(stack, path)
    (tmp_path / "manifest.json").write_text('{"format": 99, "shape": "unknown"}')
    for use in lambda: check_backup(tmp_path, Progress()), lambda: saved(stack, tmp_path):
        with pytest.raises(NewerFormat):
            use()
    done = stack.run("restore", str(tmp_path / "mistyped"))
    assert done.returncode == 1 and "No such file or directory" in done.stderr
