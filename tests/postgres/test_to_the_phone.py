"""From an application's transaction to a sandbox phone, through every real part."""

import os
import re
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

import tocsin
from tocsin.events import AccessGranted, ChannelUpserted, MessageCreated, RegistrationUpserted
from tocsin.testing import Stack

CHAT = Path(__file__).parents[2] / "examples/chat"


@pytest.fixture(scope="module")
def stack(kafka_service, postgres_service):
    with Stack(kafka_service, postgres_service) as stack:
        yield stack


def phone_in(conn, workspace):
    token = secrets.token_hex(32)
    facts = [
        ChannelUpserted(channel_id="general"),
        AccessGranted(scope="workspace", user_ids=["ann", "bob"]),
        RegistrationUpserted(
            user_id="bob", device_id="phone", platform="ios", provider="apns", token=token
        ),
    ]
    tocsin.append_many(conn, facts, workspace=workspace)
    conn.commit()
    return token


def in_python(conn, workspace, message_id):
    message = MessageCreated(
        message_id=message_id, channel_id="general", author_id="ann", mentions=["bob"]
    )
    tocsin.append(conn, message, workspace=workspace)


def in_sql(conn, workspace, message_id):
    conn.execute(
        """select tocsin.append(jsonb_build_object(
            'type', 'message.created', 'workspace', %s::text, 'time', now(),
            'data', jsonb_build_object('message_id', %s::text, 'channel_id', 'general',
                                       'author_id', 'ann', 'mentions', array['bob'])))""",
        [workspace, message_id],
    )


@pytest.mark.parametrize("mention", [in_python, in_sql])
def test_a_committed_message_reaches_the_phone_and_a_rolled_back_one_does_not(stack, mention):
    with psycopg.connect(stack.database_url) as conn:
        token = phone_in(conn, mention.__name__)
        mention(conn, mention.__name__, "rolled back")
        conn.rollback()
        mention(conn, mention.__name__, "committed")

    def alerts():
        return [p for p in stack.sandbox.received if p.token == token and p.kind != "sync"]

    stack.wait_until(alerts)
    stack.settle()
    assert [(p.kind, p.payload["message_id"]) for p in alerts()] == [("mention", "committed")]
    assert stack.dead_letters == []


def test_the_chat_guide_leads_to_a_push(kafka_service, database_url, tmp_path):
    """The guide's commands, as written. The stack stands in for its first step's servers."""
    blocks = re.findall(r"```sh\n(.*?)```", (CHAT / "README.md").read_text(), re.DOTALL)
    _servers, exports, *steps = blocks
    with Stack(kafka_service, workers=0) as stack, (tmp_path / "log").open("w+") as log:
        variables = stack.environment() | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TOCSIN_TEST_KAFKA": kafka_service.brokers,
            "TOCSIN_TEST_POSTGRES": database_url,
        }
        # The environment already holds the settings of this test's own sandbox.
        exports = re.sub(r"export TOCSIN_CONFIG=.*\n", "", exports)
        shell = subprocess.Popen(
            ["bash", "-ec", "".join([exports, *steps, "wait"])],
            cwd=CHAT,
            env=variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            stack.wait_until(lambda: stack.sandbox.received or shell.poll() is not None, 180)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
        assert len(stack.sandbox.received) == 1, (tmp_path / "log").read_text()
        [push] = stack.sandbox.received
    assert (push.token, push.kind, push.badge) == ("b0" * 32, "mention", 1)
    assert b"Lunch, @bob?" in push.body
