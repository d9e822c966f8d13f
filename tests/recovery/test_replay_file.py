"""`tocsin replay FILE`, and the options that every form refuses."""

import json
import os

import pytest
from typer.testing import CliRunner

from tocsin.cli.app import app
from tocsin.schemas.errors import SettingsError


def tocsin(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--config", os.devnull], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def file(tmp_path):
    """Bob hears every message, and one comes every two minutes from 09:00 to 09:18."""
    phone = {"device_id": "d", "platform": "ios", "provider": "apns", "token": "ab" * 32}
    events = [
        (0, "channel.upserted", {"channel_id": "c", "default_level": "all"}),
        (0, "access.granted", {"scope": "workspace", "user_ids": ["ann", "bob", "cat"]}),
        (0, "registration.upserted", {"user_id": "bob", **phone}),
        *(
            (n, "message.created", {"message_id": n, "channel_id": "c", "author_id": "ann"})
            for n in range(0, 20, 2)
        ),
    ]
    lines = [
        json.dumps({"id": n, "type": kind, "time": f"2026-03-02T09:{minute:02}:00Z", "data": data})
        for n, (minute, kind, data) in enumerate(events)
    ]
    (tmp_path / "events.jsonl").write_text("\n".join([*lines, "{broken"]))
    return str(tmp_path / "events.jsonl")


def test_a_longer_window_is_compared_with_todays(file):
    done = tocsin("replay", file, "--set", "notify.coalesce_window=5m", "--format", "json")
    result = json.loads(done.stdout)
    assert result["events"] == 13
    assert result["pushes"] == {"message": {"before": 10, "after": 5}}
    assert result["skips"] == {"no_registration": {"before": 10, "after": 10}}
    assert result["most_notified"] == [
        {"workspace": "default", "user_id": "bob", "before": 10, "after": 5}
    ]
    assert done.stderr.count("line 14") == 1
    assert "-5 (-50%)" in tocsin("replay", file, "--set", "notify.coalesce_window=5m").stdout


def test_state_comes_from_the_start_and_counts_from_the_range(file):
    bounds = ("--since", "2026-03-02T09:04:00Z", "--until", "2026-03-02T09:10:00Z")
    result = json.loads(tocsin("replay", file, *bounds, "--format", "json").stdout)
    assert (result["events"], result["pushes"]["message"]["before"]) == (3, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "--set", "kafka.prefix=x"], "names a rule to try"),
        (["replay", "--set", "notify.coalesce=5m"], "did you mean notify.coalesce_window"),
        (["replay", "--since", "yesterday"], "--since: must be a time"),
        (["replay", "--since", "1h", "--until", "2h"], "must lie before"),
        (["rebuild", "--abort", "--partitions", "3"], "each go alone"),
        (["rebuild", "--cut-over-at", "then"], "--cut-over-at: must be a time"),
        (["dead-letters", "retry"], "or give --all"),
        (["dead-letters", "retry", "1", "2", "--file", "x"], "exactly one letter"),
    ],
)
def test_bad_options_are_refused_before_anything_is_read(arguments, message):
    with pytest.raises(SettingsError, match=message):
        tocsin(*arguments)
