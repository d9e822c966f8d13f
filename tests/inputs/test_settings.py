import re
from pathlib import Path

import pytest

from tocsin.schemas.errors import SettingsError
from tocsin.schemas.time import MINUTE, SECOND
from tocsin.settings import load_settings
from tocsin.settings.loading import known_keys


def test_the_file_then_the_environment_then_set(tmp_path):
    file = tmp_path / "tocsin.toml"
    file.write_text('[push]\nmax_age = "1m"\nttl = "1m"\nretry_cap = "1m"\n')
    environ = {
        "TOCSIN_PUSH__TTL": "2m",
        "TOCSIN_PUSH__RETRY_CAP": "2m",
        "TOCSIN_SERVE_PORT": "tcp:",
    }
    push = load_settings(file, ["push.retry_cap=1m30s"], environ).push
    assert (push.max_age, push.ttl, push.retry_cap) == (MINUTE, 2 * MINUTE, 90 * SECOND)


@pytest.mark.parametrize("written", ['["dm", "todo"]', "dm,todo", "['dm', 'todo']", "[DM, todo]"])
def test_lists(written):
    assert load_settings(None, [f"rate_limit.kinds={written}"], {}).rate_limit.kinds == (
        "dm",
        "todo",
    )


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("notify.coalesce_windw=1s", "did you mean notify.coalesce_window?"),
        ("apns.client=native", "apns.client: no longer exists, and had no effect: delete it"),
        ("notfy.mobile_delay=1s", "did you mean notify.mobile_delay?"),
        ("push.max_age=60", "push.max_age: must be a duration with a unit"),
        ("push.max_age=-1s", "push.max_age: must be a duration"),
        ("push.retry_base=0s", "push.retry_base: must be longer than zero"),
        ("mirror.lease=2h", "mirror.lease: must be from 1s to 1h"),
        ("worker.report_interval=1ms", "worker.report_interval: must be from 50ms to 1s"),
        ("notify.default_level=loud", "notify.default_level: must be one of all, mentions, mute"),
        ("kafka.partitions=0", "kafka.partitions"),
        ("kafka.brokers=kafka://host", "kafka.brokers"),
        ("kafka.sasl_mechanism=PLAIN", "needs sasl_username and sasl_password"),
        ("push.max_age", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        load_settings(None, [assignment], {})


def test_an_unknown_variable_is_an_error_that_does_not_show_its_value():
    with pytest.raises(SettingsError, match=r"did you mean kafka\.sasl_password") as caught:
        load_settings(None, [], {"TOCSIN_KAFKA__SASL_PASWORD": "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_every_setting_is_in_the_docs():
    docs = (Path(__file__).parents[2] / "docs/settings.md").read_text().replace(".NAME.", ".")
    # The entries of a table of apps have the same keys as their provider.
    missing = [key for key in known_keys() if ".apps." not in key and f"`{key}" not in docs]
    assert missing == []


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("utf-32", 1), ("cp1252", 2)])
def test_a_file_that_is_not_utf8_is_told_so(tmp_path, encoding, line):
    path = tmp_path / "tocsin.toml"
    path.write_text("[kafka]\n# café\n", encoding)
    with pytest.raises(SettingsError, match=rf"tocsin.toml: is not UTF-8 \(line {line}\)"):
        load_settings(path, [], {})
