"""The sandbox is strict: it refuses what the real provider would."""

import json
import threading

import pytest

from tests.providers.support import a_push, a_target, deadline
from tocsin.connectors.providers.http import HttpClient
from tocsin.settings import settings_from

APNS_BODY = b'{"aps":{}}'


def fcm_body(**fields):
    return json.dumps({"message": {"token": "t", **fields}}).encode()


@pytest.mark.parametrize(
    ("provider", "changes", "body", "refusal"),
    [
        ("apns", {"authorization": ""}, APNS_BODY, (403, "MissingProviderToken")),
        ("apns", {"authorization": "bearer a.b.c"}, APNS_BODY, (403, "InvalidProviderToken")),
        ("apns", {"apns-topic": ""}, APNS_BODY, (400, "MissingTopic")),
        ("apns", {"apns-id": "7"}, APNS_BODY, (400, "BadMessageId")),
        ("apns", {"apns-collapse-id": "x" * 65}, APNS_BODY, (400, "BadCollapseId")),
        ("apns", {}, b'{"x":"%b"}' % (b"x" * 4089), (413, "PayloadTooLarge")),
        ("fcm", {"authorization": "Bearer x"}, fcm_body(), (401, "UNAUTHENTICATED")),
        ("fcm", {}, fcm_body(data={"badge": 1}), (400, "INVALID_ARGUMENT")),
        ("fcm", {}, fcm_body(data={"from": "ann"}), (400, "INVALID_ARGUMENT")),
        ("fcm", {}, fcm_body(data={"x": "x" * 4096}), (400, "INVALID_ARGUMENT")),
        ("webpush", {}, b"not encrypted", (400, "CannotDecrypt")),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
async def test_a_good_request_with_one_fault_is_refused(
    sandbox, connect, provider, changes, body, refusal
):
    await (await connect(provider)).send(a_target(sandbox, provider), a_push())
    good = sandbox.received[0].headers
    headers = {k: v for k, v in good.items() if k[0] != ":" and k != "content-length"}
    transport = getattr(settings_from(sandbox.settings), provider)
    client = HttpClient(transport, transport.ca_file.read_bytes(), 1)
    reply = await client.post(
        f"https://{good[':authority']}{good[':path']}", headers | changes, body, deadline()
    )
    await client.close()
    assert (reply.status, sandbox.received[1].reason) == refusal


async def test_wait_for_sees_a_push_from_another_thread(sandbox, connect):
    push, found = a_push(), []
    waiter = threading.Thread(
        target=lambda: found.append(sandbox.wait_for(lambda record: record.nid == push.nid))
    )
    waiter.start()
    await (await connect("fcm")).send(a_target(sandbox, "fcm"), push)
    waiter.join()
    assert [(record.kind, record.badge, record.status) for record in found] == [("dm", 3, 200)]
    with pytest.raises(TimeoutError):
        sandbox.wait_for(lambda record: record.provider == "apns", 0.01)
