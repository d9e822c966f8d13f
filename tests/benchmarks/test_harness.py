import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks import workloads
from benchmarks.chat import read_recording
from benchmarks.ours import Send
from benchmarks.rig import ROOT
from benchmarks.sizes import Sizes
from benchmarks.throughput import Agreement
from benchmarks.workloads import Step
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import wall_clock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")

KEYS = {
    "fanout_vs_plain_faust",
    "dm_vs_plain_faust",
    "fanout_vs_kafka_streams",
    "dm_vs_kafka_streams",
    "fanout_vs_kafka_streams_at_least_once",
    "apns_vs_stock_aioapns",
    "restore_vs_plain_faust",
    "p99_vs_bare_relay",
    "p50_ms_at_20",
    "idle_cores",
    "dm_cost_vs_plain_sender",
    "broadcast_cost_vs_plain_sender",
    "crowd_load_vs_plain_sender",
    "crowd_busy_vs_idle",
    "holds_busy_vs_idle",
    "restart_s_many",
    "kill_longest_wait_s",
    "rebuild_night_longest_wait_s",
    "explain_s_long",
    "planned_cost_at_10x",
    "router_events_per_second",
    "chat_events_per_cpu_second",
    "million_people_peak_mb",
    "cold_push_cpu_us",
    "disk_bytes_a_person",
    "disk_bytes_a_membership",
    "disk_bytes_a_thread",
    "giant_first_people_s",
    "append_vs_insert",
    "http_busy_feed_vs_healthz",
    "simulate_large_vs_json",
}
SEND = Send("bob", "message", "general", "m1", 2, 1)


@pytest.mark.alone
@pytest.mark.timeout(900)
def test_the_smoke_run_measures_every_key_with_sides_that_agree(
    kafka_service, postgres_service, tmp_path
):
    services = {
        "TOCSIN_TEST_KAFKA": kafka_service.brokers,
        "TOCSIN_TEST_POSTGRES": postgres_service.url,
    }
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--output", tmp_path / "out.json"]
    run = subprocess.run(
        command, cwd=ROOT, env=os.environ | services, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    keys = json.loads(run.stdout.splitlines()[-1])
    assert {key for key in KEYS if keys.get(key, 0) > 0} == KEYS
    assert json.loads((tmp_path / "out.json").read_text())["keys"] == keys


@pytest.mark.parametrize(
    "sends",
    [[], [SEND, SEND], [SEND._replace(user_id="ann")], [SEND._replace(badge=2)]],
    ids=["lost", "repeated", "to another", "wrong badge"],
)
def test_a_side_that_sends_something_else_ends_the_run(sends):
    agreement, step = Agreement(), Step("window_end", [], exact=True)
    agreement.check("ours", step, [SEND])
    agreement.check("same", step, [SEND])
    with pytest.raises(TocsinError, match="other and ours disagree"):
        agreement.check("other", step, sends)


def test_a_short_fanout_round_stands_for_the_same_mix_as_a_whole_one():
    sizes = Sizes(readers=20)
    workload = workloads.fanout(sizes, 1)

    def mix(played):
        counts = Counter()
        for step in played.steps:
            counts[step.name] += step.weight * (step.name == "window_end")
            for event in step.events[:-1]:
                data = json.loads(event.raw)["data"]
                counts[frozenset(data)] += step.weight
        return {kind: count / played.events for kind, count in counts.items()}

    short, whole = mix(workload.short[1]), mix(workload.measured[0])
    # A short round closes the windows of one channel, and a whole one those of all.
    whole["window_end"] *= sizes.channels
    assert short == pytest.approx(whole)


def test_a_recording_from_the_future_is_moved_into_the_past(tmp_path):
    file = tmp_path / "events.jsonl"
    event = {"type": "user.upserted", "data": {"user_id": "ann"}}
    times = ["2200-01-01T00:00:10Z", "2200-01-01T00:00:00Z", "2200-01-01T00:00:11Z"]
    file.write_text("\n".join(json.dumps(event | {"id": time, "time": time}) for time in times))
    first, second, third = (at for _, at, _ in read_recording(file))
    assert first == second == third - 1_000_000 < wall_clock()


def test_a_bad_recording_is_refused_with_its_line(tmp_path):
    file = tmp_path / "events.jsonl"
    file.write_text('{"id": "e1"}\n')
    with pytest.raises(TocsinError, match="line 1"):
        read_recording(file)
