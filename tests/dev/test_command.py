"""`tocsin dev` as a process of its own, and the commands that talk to it."""

import json
import re
import sqlite3
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.ingest.support import call, todo
from tocsin.connectors.postgres.log import append_raw
from tocsin.connectors.postgres.schema import migrate
from tocsin.dev.database import Database
from tocsin.dev.folder import write_settings
from tocsin.schemas.errors import NewerFormat, SettingsError
from tocsin.testing.processes import COMMAND, Process, environment_for, wait_until
from tocsin.testing.sandbox import Sandbox

IPHONE = {"user_id": "bob", "device_id": "phone", "platform": "ios", "provider": "apns"}
REGISTRATION = todo(
    "default", "r", type="registration.upserted", data=IPHONE | {"token": "ab" * 32}
)


class Dev:
    def __init__(self, folder):
        self.folder, self.process = folder / "dev", None

    def start(self, settings=None):
        command = [*COMMAND, "dev", "--directory", str(self.folder), "--port", "0"]
        process = Process(command, environment_for(settings or {}), self.folder.with_suffix(".log"))
        self.process = process
        wait_until(lambda: "tocsin explain" in process.log, explain=lambda: process.log)
        self.values = tomllib.loads((self.folder / "tocsin.toml").read_text())
        self.url = self.values["dev"]["url"]
        return self

    def send(self, *events):
        key = self.values["serve"]["api_keys"]["dev"]["key"]
        assert call(f"{self.url}/v1/events", events, key=key).status == 202

    def console(self, path):
        return call(f"{self.url}/console/api/{path}", key=self.values["console"]["key"]).body

    def wait_until_sent(self, number):
        wait_until(lambda: self.console("charts")["outcomes"].get("sent", 0) >= number)

    def run(self, *arguments, **options):
        command = [*COMMAND, *arguments, "--config", str(self.folder / "tocsin.toml")]
        environment = environment_for({})
        return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


@pytest.fixture
def dev(tmp_path):
    dev = Dev(tmp_path)
    yield dev
    if dev.process:
        dev.process.kill()


def test_the_printed_request_notifies_and_the_commands_talk_to_the_process(dev):
    curl = re.search("^curl .*", dev.start().process.log, re.M)[0]
    sent = subprocess.run(["sh", "-c", f"{curl} --noproxy '*'"], capture_output=True, text=True)
    assert json.loads(sent.stdout) == {"accepted": 1}
    dev.wait_until_sent(1)
    assert "notified of 1 of 1" in dev.run("explain", "--user", "ada", "--since", "1h").stdout

    events = "\n".join(map(json.dumps, [REGISTRATION, todo("default")]))
    assert "2 events to tocsin dev" in dev.run("publish", "-", input=events).stdout
    token = dev.run("token", "--user", "bob").stdout.strip()
    assert call(f"{dev.url}/v1/me/badge", key=token).body["todos"] == ["t1"]
    dev.wait_until_sent(2)
    assert dev.run("explain", "--user", "bob", "--todo", "t1").stdout.startswith("Notified")
    assert dev.console("charts")["outcomes"]["sent"] == 2
    assert '"t1"' in dev.run("state", "show", "--user", "bob", "--format", "json").stdout
    for command in ("rebuild", "doctor", "replay"):
        assert "needs Kafka" in dev.run(command).stderr

    dev.send(todo("nowhere", "gone", type="device.revoked", data=IPHONE))
    wait_until(lambda: "dead letter: device.revoked gone: workspace: is missing" in dev.process.log)
    [letter] = json.loads(dev.run("dead-letters", "list", "--format", "json").stdout)
    assert (letter["event_id"], letter["field"]) == ("gone", "workspace")
    assert dev.console("explain?user=bob&event=gone&workspace=nowhere")["reason"] == "dead_letter"

    assert "another tocsin dev is using" in dev.run("dev", "--directory", str(dev.folder)).stderr
    assert dev.process.stop() == 0
    assert "is it running?" in dev.run("explain", "--user", "bob", "--since", "1h").stderr


def test_a_kill_loses_no_event_and_repeats_only_the_push_that_had_no_answer(dev):
    with Sandbox() as apple:
        credentials = {k: v for k, v in apple.settings.items() if k.startswith("apns.")}
        dev.start(credentials).send(REGISTRATION, todo("default", "answered"))
        dev.wait_until_sent(1)
        apple.hang("apns")
        dev.send(todo("default", "hung"))
        hung = apple.wait_for(lambda push: push.payload["target_id"] == "hung", 60)
        secrets = dev.values["gateway"]
        dev.process.kill()
        apple.restore()

        dev.start(credentials).send(todo("default", "answered"), todo("default", "later"))
        apple.wait_for(lambda push: push.payload["target_id"] == "later", 60)

        targets = [push.payload["target_id"] for push in apple.received]
        assert targets == ["answered", "hung", "hung", "later"]
        assert apple.received[2].nid == hung.nid
        assert (dev.console("person?user=bob")["badge"], dev.values["gateway"]) == (3, secrets)


def test_it_follows_the_postgres_log_from_where_it_stopped(dev, database_url):
    def append(name):
        append_raw(database, [("default", json.dumps(todo("default", name)).encode())])

    with psycopg.connect(database_url, autocommit=True) as database:
        migrate(database)
        append("t1")
        dev.start({"postgres.url": database_url})
        append("t2")
        wait_until(lambda: dev.console("person?user=bob")["badge"] == 2)
        dev.process.kill()
        append("t3")
        dev.start({"postgres.url": database_url})
        wait_until(lambda: dev.console("person?user=bob")["badge"] == 3)
    dev.process.stop()
    with closing(Database(dev.folder / "log.sqlite")) as log:
        assert sum(b"todo.created" in record.body for record in log.read("events")) == 3


def test_the_settings_file_keeps_what_its_owner_wrote(tmp_path):
    file = tmp_path / "tocsin.toml"
    file.write_text('# Mine.\n[gateway]\naudience = "app"\n[dev]\nurl = "http://127.0.0.1:1"')
    first = tomllib.loads(write_settings(tmp_path, "http://127.0.0.1:2").read_text())
    second = tomllib.loads(write_settings(tmp_path, "http://127.0.0.1:3").read_text())
    assert second == first | {"dev": {"url": "http://127.0.0.1:3"}}
    assert first["gateway"].keys() == {"audience", "jwt_secret"}
    assert file.read_text().startswith("# Mine.") and file.stat().st_mode & 0o077 == 0

    file.write_text('gateway.audience = "app"')
    with pytest.raises(SettingsError, match="heading"):
        write_settings(tmp_path, "http://127.0.0.1:2")


def test_the_log_of_a_later_release_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as sql:
        sql.execute("pragma user_version = 99")
    with pytest.raises(NewerFormat, match="version 99"):
        Database(tmp_path / "log.sqlite")


def test_the_readme_s_request_notifies_somebody(dev):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    script = re.search(r"^KEY=.*?(?=\n```)", readme, re.M | re.S)[0]
    script = script.replace("http://127.0.0.1:8080", dev.start().url).replace(".tocsin/", "")
    subprocess.run(["sh", "-c", f"{script} --noproxy '*'"], cwd=dev.folder, check=True)
    wait_until(lambda: dev.console("explain?user=ada&event=hello-1").get("outcome") == "sent")
