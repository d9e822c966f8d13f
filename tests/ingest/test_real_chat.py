"""Edits, moves, reminders and a person's choices give the same results by every way in."""

from datetime import UTC, datetime

import jsonschema
import psycopg
import pytest
from psycopg.types.json import Jsonb

import tocsin
from tests.ingest.support import KEYS, address_of, call
from tocsin import events
from tocsin.connectors.postgres import schema
from tocsin.schemas.inventory import load_inventory
from tocsin.server.openapi import openapi_document
from tocsin.testing import Kit, Stack

LATER = datetime.fromtimestamp(datetime.now(UTC).timestamp() + 86400, UTC)
REPLY = {"message_id": "m1", "thread_id": "launch"}
STORY = [
    events.ChannelUpserted(channel_id="old"),
    events.ChannelUpserted(channel_id="new"),
    events.AccessGranted(scope="workspace", user_ids=["bob", "cy", "dee", "eve"]),
    events.NotificationPrefUpdated(user_id="cy", scope="author", scope_id="ann", level="mute"),
    events.SettingsUpdated(user_id="dee", paused_until=LATER, ignore_mention_all=True),
    events.SettingsUpdated(user_id="eve", routes={"mobile": "mute"}),
    events.MessageCreated(**REPLY, channel_id="old", author_id="ann", routing={"tab": 2}),
    events.ThreadMoved(thread_id="launch", channel_id="new"),
    events.MessageUpdated(**REPLY, channel_id="new", mentions=["bob", "cy", "dee", "eve"]),
    events.NotificationRequested(
        user_ids=["bob"], category="x", collapse_key="k", not_before=LATER, routes={"mobile": "all"}
    ),
    events.NotificationCancelled(user_ids=["bob"], collapse_key="k"),
]


@pytest.fixture(scope="module")
def stack(kafka_service, postgres_service, tmp_path_factory):
    inventory = tmp_path_factory.mktemp("inventory") / "producers.toml"
    types = sorted({event.type for event in STORY})
    inventory.write_text(f'[producers.chat]\nowner = "store"\nevents = {types}\n')
    with Stack(kafka_service, postgres_service, {"serve.port": 0}) as stack:
        with psycopg.connect(stack.database_url) as connection:
            schema.store_inventory(connection, load_inventory(inventory).producers.items())
        yield stack


def by_python(stack):
    with psycopg.connect(stack.database_url) as connection:
        tocsin.append_many(connection, STORY, workspace=stack.workspace, producer="chat")


def by_sql(stack):
    with psycopg.connect(stack.database_url) as connection:
        for event in STORY:
            connection.execute("select tocsin.append(%s, 'chat')", [Jsonb(stack.event(event))])


def by_http(stack):
    base = address_of(stack, stack.start("serve", settings=KEYS))
    stack.wait_until(lambda: call(f"{base}/readyz").status == 200)
    documents = [stack.event(event) for event in STORY]
    described = {"$ref": "#/components/schemas/Event"}
    validator = jsonschema.Draft202012Validator(
        described | {"components": openapi_document()["components"]}
    )
    for document in documents:
        validator.validate(document)
    answer = call(f"{base}/v1/events", documents)
    assert answer.status == 202, answer.body


def add_phones(scenario):
    return [scenario.add_phone(name, payload_mode="full") for name in ("bob", "cy", "dee", "eve")]


def results(scenario):
    outcomes = scenario.outcomes(workspace=scenario.workspace)
    return {(each.user_id, each.kind, each.outcome) for each in outcomes if each.kind != "sync"}


EXPECTED = {
    ("bob", "mention", "sent"),
    # A muted author does not mention cy at all.
    *((name, "mention", "skipped") for name in ("dee", "eve")),
    ("bob", "custom", "deferred"),
    ("bob", "custom", "skipped"),
}


def test_the_kit():
    kit = Kit(start=datetime.now(UTC))
    add_phones(kit)
    for event in STORY:
        kit.send(event)
    assert results(kit) == EXPECTED
    assert kit.person("dee").ignore_mention_all and not kit.person("bob").planned


@pytest.mark.parametrize("send", [by_python, by_sql, by_http])
def test_a_running_installation(stack, send):
    stack.workspace = send.__name__
    token, *_ = add_phones(stack)
    stack.settle()
    send(stack)
    stack.wait_until(lambda: results(stack) >= EXPECTED)
    assert results(stack) == EXPECTED and not stack.dead_letters
    assert stack.sandbox.wait_for(lambda push: push.token == token).payload["message_id"] == "m1"
