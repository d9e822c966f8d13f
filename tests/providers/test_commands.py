import json
import re
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tocsin.cli.app import app
from tocsin.schemas.errors import TocsinError


def tocsin(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def pointed_at(sandbox):
    return [f"--set={key}={value}" for key, value in sandbox.settings.items()]


def test_push_sends_a_full_payload(sandbox):
    ran = tocsin("push", "FCM", "-", "--body", "Hi", *pointed_at(sandbox), input="token-1\n")
    assert (ran.exit_code, ran.stdout.splitlines()[0]) == (0, "accepted")
    assert [(r.token, r.payload["body"]) for r in sandbox.received] == [("token-1", "Hi")]


def test_push_explains_a_refusal(sandbox):
    sandbox.bind("ab" * 32, "com.example.chat", "sandbox")
    ran = tocsin("push", "apns", "ab" * 32, *pointed_at(sandbox))
    assert ran.exit_code == 1
    assert "disable: 400 BadDeviceToken" in ran.stdout
    assert "--environment sandbox" in ran.stdout
    again = tocsin("push", "apns", "ab" * 32, "--environment", "sandbox", *pointed_at(sandbox))
    assert again.exit_code == 0


@pytest.mark.parametrize(
    ("provider", "complaint"),
    [
        ("sms", "one of apns, email, expo, fcm"),
        ("apns", "set apns.topic"),
        ("webpush", "JSON.stringify"),
    ],
)
def test_push_says_what_is_missing(provider, complaint, tmp_path):
    (tmp_path / "empty.toml").touch()
    with pytest.raises(TocsinError, match=complaint):
        tocsin("push", provider, "token", "--config", tmp_path / "empty.toml")


def test_vapid_makes_a_private_file_and_never_replaces_it(tmp_path):
    file = tmp_path / "vapid.pem"
    public_key = tocsin("vapid", file).stdout
    assert re.fullmatch(r"B[\w-]{86}\n", public_key)
    assert file.stat().st_mode & 0o777 == 0o600
    assert tocsin("vapid", file).stdout == public_key


def test_the_sandbox_prints_what_its_suggested_commands_send(tmp_path):
    command = [sys.executable, "-m", "tocsin", "sandbox", "--directory", str(tmp_path)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert "running" in process.stderr.readline()
            for provider, status in [("apns", 200), ("email", 250), ("webpush", 201)]:
                words = process.stderr.readline().split(maxsplit=5)
                assert tocsin(*words[1:5], words[5].strip("'\n")).exit_code == 0
                line = json.loads(process.stdout.readline())
                assert (line["provider"], line["status"]) == (provider, status)
                assert line.get("subject") or line["payload"]["kind"] == "custom"
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
