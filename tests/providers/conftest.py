from contextlib import AsyncExitStack
from typing import NamedTuple

import pytest

from tocsin.connectors.providers import Providers, health
from tocsin.settings import settings_from
from tocsin.testing.sandbox import Sandbox


class Route(NamedTuple):
    provider: str
    settings: dict


ROUTES = {
    "apns": Route("apns", {}),
    "apns-native": Route("apns", {"apns.client": "native"}),
    "fcm": Route("fcm", {}),
    "webpush": Route("webpush", {}),
}


@pytest.fixture(scope="session")
def key_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sandbox")


@pytest.fixture
def sandbox(key_folder):
    with Sandbox(key_folder) as running:
        yield running


@pytest.fixture
async def connect(sandbox):
    """Opens Providers on the sandbox, with only the named provider configured."""
    async with AsyncExitStack() as stack:

        async def connect(provider, settings=None):
            own = {
                key: value for key, value in sandbox.settings.items() if key.startswith(provider)
            }
            merged = {k: v for k, v in (own | (settings or {})).items() if v is not None}
            return await stack.enter_async_context(Providers(settings_from(merged)))

        yield connect


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


@pytest.fixture(params=["aioapns", "native"])
def apns_client(request):
    return {"apns.client": request.param}


@pytest.fixture
def quick_probes(monkeypatch):
    monkeypatch.setattr(health, "FIRST_PROBE_SECONDS", 0.02)
    monkeypatch.setattr(health, "SLOWEST_PROBE_SECONDS", 0.05)
    monkeypatch.setattr(health, "EVIDENCE_SECONDS", 0.02)
