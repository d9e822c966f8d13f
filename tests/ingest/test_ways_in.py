"""Each way in, on a real broker or `tocsin dev` and with clients that are not Tocsin's."""

import asyncio
import gzip
import json
import os
import secrets
import signal
import socket
from datetime import datetime
from itertools import count
from urllib.parse import urlsplit
from zlib import crc32

import aiohttp
import confluent_kafka
import jsonschema
import pytest
from cloudevents.core.bindings import http, kafka
from cloudevents.core.v1.event import CloudEvent

from tests.engines import DevStack, stack_on
from tests.gateway.rig import Node
from tests.ingest.support import KEY, KEYS, address_of, call, outbox_values, todo, wait_for_push
from tocsin.schemas.envelope import MAX_EVENT_BYTES, split_batch
from tocsin.schemas.partitioning import workspace_partition
from tocsin.server.ingest.api import MAX_BODY_BYTES
from tocsin.server.ingest.batch import MAX_BATCH_EVENTS
from tocsin.server.openapi import openapi_document

ACME_KEY, SLOW_KEY = "a-key-for-acme-and-globex", "a-key-with-a-very-low-rate"
SETTINGS = KEYS | {
    "serve.api_keys.acme.key": ACME_KEY,
    "serve.api_keys.acme.workspaces": "acme,globex",
    "serve.api_keys.slow.key": SLOW_KEY,
    "serve.api_keys.slow.workspaces": "*",
    "serve.api_keys.slow.events_per_second": 1,
}


@pytest.fixture(scope="module")
def running(request, engine):
    with stack_on(request, engine, {"serve.port": 0}) as stack:
        yield stack


@pytest.fixture
def stack(running):
    running.workspace = f"w-{secrets.token_hex(4)}"
    return running


@pytest.fixture(scope="module")
def server(running):
    return Node(running, SETTINGS)


@pytest.fixture(scope="module")
def url(running, server):
    base = server.url
    running.wait_until(lambda: call(f"{base}/readyz").status == 200)
    return f"{base}/v1/events"


def cloud_event(event):
    attributes = {name: value for name, value in event.items() if name != "data"}
    attributes |= {"source": "/chat app/é", "time": datetime.fromisoformat(event["time"])}
    return CloudEvent(attributes | {"datacontenttype": "application/json"}, event["data"])


def produce(stack, value, headers=None, **config):
    config = config or {"partitioner": "murmur2_random"}
    producer = confluent_kafka.Producer({"bootstrap.servers": brokers(stack), **config})
    producer.list_topics(stack.topics.events, 60)  # or it may wait a second before it asks
    producer.produce(stack.topics.events, value, stack.workspace, headers=headers)
    assert producer.flush(60) == 0


def brokers(stack):
    return ",".join(stack.settings.kafka.brokers)


def written(stack, name):
    """The workspace's events on a topic, as they are stored."""
    if isinstance(stack, DevStack):
        return stack.logged(name)
    topic = getattr(stack.topics, name)
    config = {"group.id": "unused", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
    config |= {"bootstrap.servers": brokers(stack), "enable.auto.commit": False}
    consumer = confluent_kafka.Consumer(config)
    consumer.list_topics(topic, 60)
    number = workspace_partition(stack.workspace, 2)
    consumer.assign([confluent_kafka.TopicPartition(topic, number, 0)])
    events = []
    while not (record := consumer.poll(60)).error():
        if record.key() == stack.workspace.encode():
            events += split_batch(record.value())
    assert record.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
    consumer.close()
    return events


def wait_for_dead_letter(stack):
    name = stack.workspace.encode()
    return stack.wait_until(lambda: [d for d in stack.dead_letters if name in d.raw()])[0]


def assert_documented(answer, status):
    assert answer.status == status, answer.body
    document = openapi_document()
    content = document["paths"]["/v1/events"]["post"]["responses"][str(status)]["content"]
    schema = content[answer.headers.get_content_type()]["schema"]
    jsonschema.validate(answer.body, schema | {"components": document["components"]})


@pytest.mark.parametrize("mode", [kafka.to_structured_event, kafka.to_binary_event])
@pytest.mark.kafka_only
def test_a_cloudevent_on_kafka_reaches_the_phone(stack, mode):
    token = stack.add_phone("bob")
    message = mode(cloud_event(todo(stack.workspace)))
    produce(stack, message.value, message.headers)
    assert wait_for_push(stack, token).kind == "todo"


@pytest.mark.kafka_only
def test_a_batch_on_kafka_reaches_the_phone_though_one_event_is_bad(stack):
    token = stack.add_phone("bob")
    batch = [todo(stack.workspace, "bad", data={}), todo(stack.workspace)]
    produce(stack, json.dumps(batch), {"content-type": "application/cloudevents-batch+json"})
    wait_for_push(stack, token)
    letter = wait_for_dead_letter(stack)
    assert (letter.index, letter.field) == (0, "data.todo_id")


@pytest.mark.kafka_only
def test_each_shape_of_debeziums_outbox_reaches_the_phone(stack):
    token = stack.add_phone("bob")
    for form in outbox_values({}):
        produce(stack, outbox_values(todo(stack.workspace, form))[form], {"id": form})
    event = todo(stack.workspace)
    columns = {name: event[name] for name in ("id", "type", "time")}
    produce(stack, outbox_values(event["data"])["escaped with schema"], columns)
    for name in [*outbox_values({}), "t1"]:
        assert wait_for_push(stack, token, name).kind == "todo"


@pytest.mark.kafka_only
def test_librdkafkas_default_partitioner_gets_a_dead_letter_that_names_the_cure(stack):
    names = (f"{stack.workspace}-{number}" for number in count())
    stack.workspace = next(n for n in names if crc32(n.encode()) % 2 != workspace_partition(n, 2))
    token = stack.add_phone("bob")
    produce(stack, json.dumps(todo(stack.workspace)), acks="all")
    letter = wait_for_dead_letter(stack)
    assert "partitioner=murmur2_random" in letter.cause
    produce(stack, letter.raw())
    wait_for_push(stack, token)


@pytest.mark.parametrize("mode", [http.to_structured_event, http.to_binary_event])
def test_a_cloudevent_over_http_reaches_the_phone(stack, url, mode):
    token = stack.add_phone("bob")
    message = mode(cloud_event(todo(stack.workspace)))
    assert_documented(call(url, message.body, message.headers), 202)
    wait_for_push(stack, token)
    assert json.loads(written(stack, "events")[-1])["source"] == "/chat app/é"


def test_a_batch_that_is_sent_twice_notifies_once(stack, url):
    token = stack.add_phone("bob")
    request = stack.event("notification.requested", user_ids=["bob"], category="billing")
    for batch in ([request], [request, todo(stack.workspace)]):
        assert call(url, batch).body == {"accepted": len(batch)}
    wait_for_push(stack, token)
    stack.settle()
    assert len(stack.outcomes(workspace=stack.workspace, kind="custom")) == 1


def test_accepted_events_are_in_kafka_byte_for_byte_and_presence_on_its_own_topic(stack, url):
    device = {"user_id": "bob", "device_id": "laptop"}
    events = [
        todo(stack.workspace, "first"),
        stack.event("presence.updated", platform="web", **device),
        stack.event("notification.acknowledged", nid="n", **device),
        todo(stack.workspace, "last"),
    ]
    raws = [json.dumps(event, indent=1).encode() for event in events]
    body = gzip.compress(b"\n[%b]\n" % b" , ".join(raws))
    assert call(url, body, {"Content-Encoding": "gzip"}).status == 202
    assert written(stack, "events") == [raws[0], raws[3]]
    assert written(stack, "presence") == raws[1:3]


async def test_many_requests_at_once_are_each_written_once(stack, url):
    events = [stack.event("user.upserted", user_id=number) for number in range(300)]
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as session:
        answers = await asyncio.gather(*(session.post(url, json=event) for event in events))
    assert {answer.status for answer in answers} == {202}
    stored = [json.loads(raw)["id"] for raw in written(stack, "events")]
    assert sorted(stored) == sorted(event["id"] for event in events)


@pytest.mark.parametrize(
    ("members", "status", "field"),
    [
        ({"id": None}, 400, "id"),
        ({"time": "2026-03-02 09:00:00"}, 400, "time"),
        ({"data": {"todo_id": "t", "user_id": []}}, 400, "data.user_id"),
        ({"pad": json.loads("[" * 16 + "]" * 16)}, 400, "event"),
        ({"pad": "x" * MAX_EVENT_BYTES}, 413, "event"),
        ({"workspace": "initech"}, 403, "workspace"),
        ({"workspace": "*"}, 403, "workspace"),
        ({"workspace": None}, 403, "workspace"),
    ],
)
def test_one_refused_event_is_named_and_nothing_is_written(stack, url, members, status, field):
    stack.workspace = "acme"
    answer = call(url, [todo("acme"), todo("acme") | members, todo("globex")], key=ACME_KEY)
    assert_documented(answer, status)
    assert [(fault["index"], fault["field"]) for fault in answer.body["errors"]] == [(1, field)]
    assert written(stack, "events") == []


def test_a_scoped_key_writes_to_its_own_workspace(url):
    assert call(url, todo("globex"), key=ACME_KEY).status == 202


def test_an_unknown_type_is_accepted_and_pointed_out(stack, url):
    answer = call(url, todo(stack.workspace, type="todo.create"))
    assert_documented(answer, 202)
    assert "did you mean todo.created?" in answer.body["ignored"][0]["cause"]


GZIP = {"Content-Encoding": "gzip"}
BAD_BODIES = {
    "empty": (b"", {}, 400, "not valid JSON"),
    "cut short": (b'[{"id": "e1"}, {', {}, 400, "the body is not valid JSON"),
    "not an object": (b"7", {}, 400, "must be a JSON object"),
    "not text": (b'[{"id": "\xff"}]', {}, 400, "UTF-8"),
    "not gzip": (b"[1, 2, 3, 4, 5]", GZIP, 400, "Content-Encoding"),
    "bottomless": (b"[" * 100_000, {}, 400, "levels deep"),
    "too many": (b"[%b{}]" % (b"{}," * MAX_BATCH_EVENTS), {}, 413, "the limit is 10,000"),
    "too large": (b" " * (MAX_BODY_BYTES + 1), {}, 413, "send a smaller one"),
    "too large unpacked": (gzip.compress(b" " * (MAX_BODY_BYTES + 1)), GZIP, 413, "smaller"),
    "bad header": (b"{}", {"ce-id": "%ff"}, 400, "not valid UTF-8"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_gets_a_problem_that_says_why(url, name):
    body, headers, status, words = BAD_BODIES[name]
    answer = call(url, body, headers)
    assert_documented(answer, status)
    assert words in answer.body["detail"]


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {KEY}x", f"Basic {KEY}", "Bearer é"])
def test_without_a_key_nothing_is_accepted_or_logged(stack, url, server, caplog, header):
    answer = call(f"{url}?key={KEY}", todo(stack.workspace), {"Authorization": header}, key=None)
    assert_documented(answer, 401)
    assert answer.headers["WWW-Authenticate"] == "Bearer"
    assert KEY not in (server.process.log if server.process else caplog.text)


def test_a_key_over_its_rate_is_told_when_to_return_and_slows_no_other(stack, url):
    batch = [stack.event("user.upserted", user_id=number) for number in range(300)]
    assert call(url, batch, key=SLOW_KEY).status == 202
    answer = call(url, batch[0], key=SLOW_KEY)
    assert_documented(answer, 429)
    assert 1 <= int(answer.headers["Retry-After"]) <= 296
    assert call(url, batch[0]).status == 202


def test_other_errors_are_problems_too_and_the_document_is_served(url):
    wrong_method, wrong_path = call(url), call(f"{url}/nothing")
    assert (wrong_method.body["status"], wrong_method.headers["Allow"]) == (405, "POST")
    assert wrong_path.body["status"] == 404
    assert "/v1/events" in call(url.replace("events", "openapi.json"), key=None).body["paths"]


@pytest.mark.kafka_only
def test_sigterm_lets_a_request_that_has_begun_finish(stack):
    process = stack.start("serve", settings=KEYS)
    address = urlsplit(address_of(stack, process))
    body = json.dumps(todo(stack.workspace)).encode()
    head = (
        f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
        f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection((address.hostname, address.port), 60) as connection:
        connection.sendall(head.encode())
        assert b"100 Continue" in connection.recv(4096)
        os.kill(process.pid, signal.SIGTERM)
        stack.wait_until(lambda: "draining" in process.log)
        connection.sendall(body)
        assert b"202 Accepted" in connection.recv(4096)
    stack.wait_until(lambda: process.status is not None)
    assert process.status == 0
    assert "Traceback" not in process.log
    assert written(stack, "events") == [body]
