"""The key and the headers. No broker listens at the address that these servers have."""

import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tests.console.support import KEY
from tocsin.schemas.errors import SettingsError
from tocsin.server import console
from tocsin.server.console.guard import MAX_FAILURES
from tocsin.server.kafka import status
from tocsin.server.kafka.backend import KafkaBackend
from tocsin.server.problems import problems
from tocsin.settings import settings_from


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
async def client(request):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if getattr(request, "param", None) == "hangs":
            deaf.listen()
        brokers = f"127.0.0.1:{deaf.getsockname()[1]}"
        backend = KafkaBackend(settings_from({"console.key": f"{KEY}\n", "kafka.brokers": brokers}))
        app = web.Application(middlewares=[problems])
        console.attach(app, backend)
        async with TestClient(TestServer(app, host="127.0.0.1")) as client:
            yield client
        await backend.close()


async def test_no_data_without_the_key(client):
    paths = {resource.canonical for resource in client.app.router.resources()}
    guarded = [path for path in paths if "/api/" in path]
    assert len(guarded) == 8
    for path in guarded:
        assert (await client.get(path, params={"key": KEY})).status == 401
        assert (await client.get(path, headers=bearer(KEY[:-1]))).status == 401


async def test_only_wrong_keys_count_and_then_no_key_is_compared(client):
    async def status(key):
        return (await client.get("/console/api/session", headers=bearer(key))).status

    assert {await status(KEY) for _ in range(3 * MAX_FAILURES)} == {200}
    # Tries come back with time, so a slow machine needs a few more.
    statuses = [await status("wr\u00f6ng") for _ in range(2 * MAX_FAILURES)]
    assert statuses[:MAX_FAILURES] == [401] * MAX_FAILURES and 429 in statuses
    while await status("wrong") != 429:
        pass
    assert 429 in [await status(KEY), await status("wrong"), await status(KEY)]


@pytest.mark.parametrize("path", ["/console/", "/console/console.js", "/console/api/status"])
async def test_every_answer_has_the_policy(client, path):
    headers = (await client.get(path)).headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("path", ["status", "charts", "dead-letters", "explain?user=bob"])
async def test_an_outage_is_a_503_that_names_no_address(client, path):
    response = await client.get(f"/console/api/{path}", headers=bearer(KEY))
    assert (response.status, (await response.json())["detail"]) == (
        503,
        "Kafka cannot be used right now",
    )


@pytest.mark.parametrize("client", ["hangs"], indirect=True)
async def test_a_broker_that_hangs_is_reported_and_not_waited_for(client, monkeypatch):
    monkeypatch.setattr(status, "PATIENCE_SECONDS", 0.1)
    response = await client.get("/console/api/status", headers=bearer(KEY))
    assert response.status == 503 and "Kafka has not answered" in await response.text()


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("charts?span=1y", "span"),
        ("person", "user"),
        ("explain?user=b&since=soon", "since"),
        *((f"explain?user=b&{name}=x", name) for name in ("until", "page", "only", "zone")),
    ],
)
async def test_a_bad_query_names_its_field(client, path, field):
    response = await client.get(f"/console/api/{path}", headers=bearer(KEY))
    assert response.status == 400 and (await response.json())["detail"].startswith(f"{field}: ")


def test_there_is_no_console_without_a_good_key():
    assert not console.is_configured(settings_from({}))
    with pytest.raises(SettingsError, match=r"console\.key.*at least 16") as refusal:
        settings_from({"console.key": "hunter2"})
    assert "hunter2" not in str(refusal.value)
