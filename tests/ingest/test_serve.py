"""Starting `tocsin serve`, and what it does while Kafka is away."""

import asyncio
import logging

import pytest
from aiohttp.test_utils import TestClient, TestServer

from tests.ingest.support import KEY, KEYS, todo
from tocsin.connectors.kafka.control import set_up_topics
from tocsin.schemas.errors import SettingsError
from tocsin.server.app import build_app
from tocsin.server.ingest import api
from tocsin.server.kafka import backend
from tocsin.settings import settings_from
from tocsin.testing import services
from tocsin.testing.services.base import free_port


def client_for(settings):
    return TestClient(
        TestServer(build_app(backend.KafkaBackend(settings))),
        headers={"Authorization": f"Bearer {KEY}"},
    )


def without_a_broker():
    return settings_from(KEYS | {"kafka.brokers": f"127.0.0.1:{free_port()}"})


async def eventually(request, status):
    async with asyncio.timeout(90):
        while (await request()).status != status:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


def test_it_does_not_start_without_authentication():
    with pytest.raises(SettingsError, match=r"serve\.api_keys"):
        build_app(backend.KafkaBackend(settings_from()))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"serve.api_keys.all.key": "too-short"}, "at least 24"),
        ({"serve.api_keys.all.workspaces": ""}, "workspaces"),
        ({"serve.api_keys.b.key": f"{KEY}\n", "serve.api_keys.b.workspaces": "x"}, "the same key"),
    ],
)
def test_a_bad_key_is_refused_without_being_quoted(values, words):
    with pytest.raises(SettingsError, match=words) as refusal:
        settings_from(KEYS | values)
    assert KEY not in str(refusal.value) and "too-short" not in str(refusal.value)


async def test_an_unreachable_broker_means_503_and_one_log_line(caplog, monkeypatch):
    monkeypatch.setattr(backend, "RETRY_SECONDS", 0.001)
    caplog.set_level(logging.INFO, "tocsin")
    async with client_for(without_a_broker()) as client:
        for _ in range(20):
            answer = await client.post("/v1/events", json=todo("acme"))
            assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
            assert "127.0.0.1" not in await answer.text()
        assert (await client.get("/healthz")).status == 200
        assert (await client.get("/readyz")).status == 503
    (line,) = [record.getMessage() for record in caplog.records if record.name.startswith("tocsin")]
    assert "cannot reach Kafka at 127.0.0.1" in line


async def test_bodies_that_stall_are_bounded_in_time_and_in_bytes(monkeypatch):
    async def stalling():
        yield b" " * 90
        await asyncio.Event().wait()

    monkeypatch.setattr(api, "MAX_HELD_BYTES", 100)
    async with client_for(without_a_broker()) as client:
        with monkeypatch.context() as briefly:
            briefly.setattr(api, "READ_SECONDS", 0.2)
            assert (await client.post("/v1/events", data=stalling())).status == 408
        assert (await client.post("/v1/events", data=b"[]".ljust(101))).status == 503
        assert (await client.post("/v1/events", data=b"[]".ljust(100))).status == 202


@pytest.fixture
def own_broker(kafka_service):
    with services.kafka(native=True) as broker:
        yield broker
        broker.kill()


async def test_it_comes_back_by_itself_once_the_topics_and_the_broker_do(
    own_broker, caplog, monkeypatch
):
    monkeypatch.setattr(backend, "DEADLINE_SECONDS", 3)
    settings = settings_from(KEYS | {"kafka.brokers": own_broker.brokers, "kafka.partitions": 1})
    async with client_for(settings) as client:

        def post():
            return client.post("/v1/events", json=todo("acme"))

        async with asyncio.timeout(90):
            while "run tocsin topics create" not in caplog.text:
                assert (await post()).status == 503
        await set_up_topics(settings.kafka)
        await eventually(post, 202)
        await eventually(lambda: client.get("/readyz"), 200)

        own_broker.kill()
        answers = await asyncio.gather(*(post() for _ in range(10)))
        assert {answer.status for answer in answers} == {503}
        await eventually(lambda: client.get("/readyz"), 503)

        await asyncio.to_thread(own_broker.start)
        await eventually(post, 202)
        await eventually(lambda: client.get("/readyz"), 200)
    assert "while answering a request" not in caplog.text
