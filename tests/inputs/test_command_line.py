import json
import subprocess
import sys
from pathlib import Path

import pytest

from tocsin.testing.processes import COMMAND, environment_for

STORY = Path(__file__).parents[2] / "examples" / "story.jsonl"


def tocsin(*arguments, stdin=""):
    command, environment = [*COMMAND, *map(str, arguments)], environment_for({})
    return subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)


def test_simulate_prints_one_outcome_a_line_without_absent_fields():
    done = tocsin("simulate", STORY, "--format", "jsonl", "--set", "notify.coalesce_window=4s")
    first, second, *_ = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr) == (0, "")
    assert first == {
        "time": "2026-03-02T09:00:01Z",
        "workspace": "acme",
        "user_id": "bob",
        "outcome": "sent",
        "kind": "message",
        "nid": first["nid"],
        "event_id": "e8",
        "thread_id": "general",
        "message_id": "m1",
        "route": "apns",
        "device_id": "bob-phone",
        "quiet": False,
        "count": 1,
        "badge": 1,
        "category": "message",
    }
    assert (second["outcome"], second["user_id"]) == ("collected", "bob")


def test_the_table_ends_with_totals_and_invalid_lines_set_the_status():
    hostile = STORY.read_text().replace("dee", "\\u001b[2J[red]")
    done = tocsin("simulate", "-", stdin='{"id": 1}\n' + hostile)
    assert (done.returncode, done.stderr) == (1, "line 1: type: is required\n")
    totals = [line.split() for line in done.stdout.partition("Totals")[2].splitlines()]
    assert ["mention", "3", "2", "0", "2"] in totals and ["no_access", "1"] in totals
    assert "\x1b" not in done.stdout and "\\x1b[2J[red]" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["worker", "--set", "push.maxage=1h"], 2, "did you mean push.max_age?"),
        (["simulate", STORY, "--config", "missing.toml"], 2, "missing.toml: No such file"),
        (["simulate", "missing.jsonl"], 1, "cannot read missing.jsonl"),
        (["topics", "create", "--set", "kafka.brokers=127.0.0.1:1"], 1, "cannot reach Kafka"),
    ],
)
def test_a_fault_is_one_line(arguments, status, message):
    done = tocsin(*arguments)
    assert done.returncode == status and message in done.stderr and done.stderr.count("\n") == 1


def test_importing_tocsin_loads_no_faust():
    code = "import sys, tocsin; tocsin.append; print({'faust', 'aiokafka'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("type_", "data", "warning"),
    [
        ("user.upsert", {}, "the type user.upsert is unknown: the nearest is user.upserted"),
        ("user.upserted", {"timeZone": "UTC"}, "timeZone of user.upserted is unknown"),
        ("todo.created", {"todo_id": "t", "preview": {"titel": "x"}}, "nearest is preview.title"),
        ("settings.updated", {"paused_until": "soon"}, "its value is unusable"),
    ],
)
def test_simulate_names_what_it_ignored_and_still_succeeds(type_, data, warning):
    event = {"type": type_, "time": "2026-03-02T09:00:00Z", "data": {"user_id": "bob", **data}}
    done = tocsin("simulate", "-", stdin="\n".join(json.dumps(event | {"id": n}) for n in "ab"))
    [line] = done.stderr.splitlines()
    assert done.returncode == 0 and "in 2 of the events" in line and warning in line


def test_simulate_says_that_a_request_is_planned():
    data = {"user_ids": ["bob"], "category": "news", "not_before": "2026-03-02T10:00:00Z"}
    event = {"id": "e", "type": "notification.requested", "time": "2026-03-02T09:00:00Z"}
    shown = tocsin("simulate", "-", stdin=json.dumps(event | {"data": data})).stdout
    assert "planned until 10:00:00" in shown and "None" not in shown
