"""An erasure completes by itself, with no command run."""

import asyncio
import gzip
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from aiokafka.admin.config_resource import ConfigResourceType
from msgspec.structs import replace

from tests.recovery.support import delete_topics, post, records_of, run_json, workspace_on
from tests.recovery.test_rebuild import assert_verifies
from tocsin.connectors.kafka.base import BaseWriter
from tocsin.connectors.kafka.control import write_generations
from tocsin.connectors.kafka.erasure import Timetable, may_hold
from tocsin.connectors.kafka.topics import partition_counts, topic_counts
from tocsin.operations.doctor import examine
from tocsin.processors.router import Router
from tocsin.recovery import trim as trimming
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.generations import abort_rebuild
from tocsin.recovery.rebuild.steps import Plan, rebuild
from tocsin.recovery.state import serving_generations
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.configs import read_configs
from tocsin.runtime.state.rocks import RocksStore
from tocsin.schemas.control import Generation, Generations
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.time import DAY, SECOND, parse_timestamp, to_instant, wall_clock
from tocsin.schemas.upcasting import LATEST_PARSER, MEANINGS
from tocsin.settings import settings_from
from tocsin.tables.directory import RouterState
from tocsin.testing import Kit, Stack

pytestmark = pytest.mark.timeout(600)

TRACES = (b"gone-person", b"e7" * 32, b"words to forget")
SOON = {"erasure.deadline": "8s"}


def live_and_write(stack):
    stack.add_phone("gone-person", token="e7" * 32)
    stack.add_channel("dm", "gone-person", "bob", kind="dm")
    written = {"author_id": "gone-person", "preview": {"body": "words to forget"}}
    stack.send("message.created", message_id="by", channel_id="dm", **written)
    stack.send("todo.created", user_id="gone-person", todo_id=[])


def lasting(stack):
    """What no retention within a month, and no compaction, would remove from the topics."""
    kafka, found = stack.settings.kafka, []

    async def configs():
        async with connected(new_admin(kafka), kafka) as admin:
            names = await partition_counts(admin, kafka.prefix)
            return await read_configs(admin, ConfigResourceType.TOPIC, names)

    for topic, config in stack.call(configs()).items():
        name = topic.removeprefix(f"{kafka.prefix}.")
        if config["cleanup.policy"] == "compact":
            newest = {(r.partition, r.key): r.value for r in records_of(stack, name)}
            found += [key + value for (_, key), value in newest.items() if value]
        elif config["retention.ms"] == "-1" or name == "dead-letters":
            found += [record.value for record in records_of(stack, name)]
    return b" ".join(found)


def on_disk(folder):
    with suppress(FileNotFoundError):
        return b" ".join(each.read_bytes() for each in folder.rglob("*") if each.is_file())
    return b"".join(TRACES)


def traces_in(stored):
    return [each for each in TRACES if each in stored]


def pending(stack):
    return [p.erasure for worker in stack.reports() for p in worker.partitions if p.erasure]


def has_base(stack):
    return stack.topics.base in stack.call(topic_counts(stack.settings.kafka))


def erasure_findings(stack, settings=()):
    findings = stack.call(examine(settings_from(stack.values | dict(settings))))
    return [each for each in findings if each.check == "erasure"]


def erasing_child_of(process):
    """A worker has other children for a moment, which its libraries start as they are imported."""
    with suppress(FileNotFoundError, ProcessLookupError):
        listed = Path(f"/proc/{process.pid}/task").glob("*/children")
        for pid in [pid for each in listed for pid in each.read_text().split()]:
            if "tocsin.recovery.erasing" in Path(f"/proc/{pid}/cmdline").read_text():
                return int(pid)
    return None


@pytest.mark.parametrize("shares", [False, True], ids=["apart", "shared accounts"])
def test_nothing_lasting_is_left_of_an_erased_person(kafka_service, shares):
    with Stack(kafka_service, None, SOON | {"notify.shared_accounts": shares}) as stack:
        workspaces = [workspace_on(0), workspace_on(1)]
        for stack.workspace in workspaces:
            token = stack.add_phone("bob")
            live_and_write(stack)
        stack.settle()
        stack.call(rebuild(stack.settings, Plan(partitions=3), Progress()))
        stack.settle()
        [worker] = stack.workers
        # Without an erasure, a log that is older than the deadline stays whole.
        first = records_of(stack, "events")[0].timestamp * 1000
        stack.wait_until(lambda: wall_clock() > first + 8 * SECOND)
        assert not has_base(stack) and "trimming" not in worker.log
        assert traces_in(lasting(stack)) == list(TRACES)

        erased_at = wall_clock()
        for stack.workspace in workspaces:
            stack.send("user.erased", user_id="gone-person")
        stack.wait_until(lambda: pending(stack))
        stack.wait_until(lambda: has_base(stack))
        assert wall_clock() > erased_at + 4 * SECOND
        stack.wait_until(lambda: "carried out" in worker.log and not pending(stack), 120)
        kept = lasting(stack)
        assert token.encode() in kept and not traces_in(kept)
        assert ".g1." not in "".join(stack.call(topic_counts(stack.settings.kafka)))
        stack.wait_until(lambda: not traces_in(on_disk(worker.state_dir)))

        stack.add_channel("after", "ann", "bob", kind="dm")
        post(stack, "after", channel_id="after")
        stack.wait_for_outcome(outcome="sent", user_id="bob", message_id="after")
        assert_verifies(stack)
        assert worker.stop() == 0 and worker.log.count("trimming") == 1
        folders = sorted(worker.state_dir.glob("*/"))
        assert {each.name[:3] for each in folders} == {"g2-"}
        for folder in folders:  # whose files are compressed
            store = RocksStore(folder)
            assert not traces_in(b" ".join(key + row for key, row in store.range(b"", b"\xff")))
            store.close()


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it finds the child in /proc")
def test_a_pending_erasure_outlives_a_trim_the_control_topic_and_its_worker(kafka_service):
    with Stack(kafka_service) as stack:
        stack.add_phone("bob")
        live_and_write(stack)
        stack.send("user.erased", user_id="gone-person")
        [erased_at] = stack.wait_until(lambda: pending(stack))
        [finding] = erasure_findings(stack)
        assert finding.level == "ok" and "the next trim is due" in finding.message
        status = run_json(
            stack, "erasure", "status", "--user", "gone-person", "--workspace", stack.workspace
        )
        assert to_instant(parse_timestamp(status["copies"][0]["gone_by"])) == erased_at + 30 * DAY
        missed, *overstays = erasure_findings(stack, {"erasure.deadline": "1ms"})
        assert missed.level == "fault" and "has missed its deadline" in missed.message
        assert all(stack.settings.kafka.prefix in each.message for each in overstays)

        stack.call(trimming.trim(stack.settings, 0, Progress(), dry_run=False))
        assert stack.workers[0].stop() == 0
        delete_topics(stack, keep=("events", "base", "dead-letters", "g1.router-changelog"))
        stack.call(rebuild(stack.settings, Plan(), Progress()))

        first = stack.start_worker(settings=SOON)
        child = stack.wait_until(lambda: erasing_child_of(first))
        usual = os.getpriority(os.PRIO_PROCESS, first.pid)
        stack.wait_until(lambda: os.getpriority(os.PRIO_PROCESS, child) > usual)
        os.kill(first.pid, signal.SIGKILL)
        stat = Path(f"/proc/{child}/stat")

        def has_ended():
            with suppress(FileNotFoundError, ProcessLookupError):
                return stat.read_text().rpartition(")")[2].split()[0] == "Z"
            return True

        stack.wait_until(has_ended)
        assert "carried out" not in first.log
        second = stack.start_worker(settings=SOON)
        stack.wait_until(lambda: "carried out" in second.log, 120)
        assert not traces_in(lasting(stack))


def test_a_worker_waits_for_a_manual_trim_and_for_a_rebuild(kafka_service, monkeypatch):
    with Stack(kafka_service, None, {"erasure.deadline": "4s"}) as stack:
        [worker], kafka, publish = stack.workers, stack.settings.kafka, BaseWriter.publish
        stack.add_phone("gone-person")
        stack.settle()
        serving = stack.call(serving_generations(kafka))

        def erase_and_wait():
            stack.send("user.erased", user_id="gone-person")
            stack.wait_until(lambda: "has missed its deadline" in worker.log)

        async def slowly(writer, base):
            await asyncio.to_thread(erase_and_wait)
            await publish(writer, base)

        monkeypatch.setattr(BaseWriter, "publish", slowly)
        stack.call(trimming.trim(stack.settings, 0, Progress(), dry_run=False))
        stack.call(write_generations(kafka, replace(serving, building=2)))
        stack.wait_until(lambda: "a rebuild is left unfinished" in worker.log)
        assert "trimming" not in worker.log
        stack.call(abort_rebuild(kafka))
        stack.wait_until(lambda: "carried out" in worker.log)
        assert not traces_in(lasting(stack))


@pytest.mark.parametrize("parser_version", sorted(MEANINGS))
def test_only_an_erasure_after_the_upgrade_is_pending_and_its_record_names_nobody(parser_version):
    router = Router(state := RouterState(None, settings_from()), 1)
    for at, name in enumerate(("user.upserted", "user.erased"), 1):
        event = Kit().event(name, id=name, user_id="gone-person")
        router.route(parse_event(json.dumps(event).encode(), parser_version), at)
    state.save()
    assert state.oldest_erasure == (2 if parser_version == LATEST_PARSER else None)
    assert not traces_in(b"".join(key + row for key, row in state.stored_rows()))
    state.forget_erasures(3)
    assert state.oldest_erasure is None


@pytest.mark.parametrize("segment_days", [1, 7, 30])
def test_a_trim_comes_between_half_the_deadline_and_its_end(segment_days):
    config = {"segment.ms": str(segment_days * DAY // 1000)}
    timetable = Timetable.of(settings_from().erasure, config)
    due = timetable.due(0)
    assert timetable.ripe_before(due) > 0
    assert timetable.cut(0) + 15 * DAY < due < 27 * DAY
    assert (timetable.cut(0) > segment_days * DAY) == (segment_days <= 7)


@pytest.mark.parametrize(
    ("base", "replaced_on", "holds"),
    [(0, 5, True), (0, 11, True), (0, 13, False), (11, 12, False)],
    ids=["before", "not yet compacted", "long after", "from a later base"],
)
def test_which_former_generation_may_hold_somebody_erased_on_day_ten(base, replaced_on, holds):
    known = Generation(1, 1, base * DAY, base=base * DAY), Generation(2, 1, replaced_on * DAY)
    config = {
        "cleanup.policy": "compact",
        "max.compaction.lag.ms": "86400000",
        "delete.retention.ms": "3600000",
    }
    assert may_hold(Generations(2, 1, known), 1, 10 * DAY, config) == holds


def test_an_erasure_is_completed_after_a_restore_and_then_leaves_the_backup(
    kafka_service, tmp_path
):
    def saved_traces():
        return traces_in(b"".join(gzip.decompress(f.read_bytes()) for f in later.glob("*.gz")))

    first, later = tmp_path / "first", tmp_path / "later"
    with Stack(kafka_service) as old, Stack(kafka_service, None, SOON, workers=0) as new:
        old.add_phone("bob")
        live_and_write(old)
        old.send("user.erased", user_id="gone-person")
        run_json(old, "backup", str(first))
        run_json(new, "restore", str(first))
        run_json(new, "backup", str(later))
        assert saved_traces() == list(TRACES)

        worker = new.start_worker()
        new.wait_until(lambda: "carried out" in worker.log and not pending(new), 120)
        assert not traces_in(lasting(new))
        assert run_json(new, "backup", str(later))["base_rows"] and not saved_traces()
