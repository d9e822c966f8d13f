from contextlib import AsyncExitStack

import pytest

from tocsin.connectors.providers import Providers, health
from tocsin.settings import settings_from
from tocsin.testing.sandbox import Sandbox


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


@pytest.fixture(params=["apns", "fcm", "webpush"])
def provider(request):
    return request.param


@pytest.fixture
def quick_probes(monkeypatch):
    monkeypatch.setattr(health, "FIRST_PROBE_SECONDS", 0.02)
    monkeypatch.setattr(health, "SLOWEST_PROBE_SECONDS", 0.05)
    monkeypatch.setattr(health, "EVIDENCE_SECONDS", 0.02)
