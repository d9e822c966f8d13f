import asyncio
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.providers.support import a_push
from tocsin.connectors.providers import Plugin, Providers, installed_providers
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Answer, Target
from tocsin.settings import settings_from
from tocsin.testing import Kit

EXAMPLE = Path(__file__).parents[2] / "examples" / "provider_plugin"


class Scripted(Plugin):
    timeout_seconds = 0.1

    def __init__(self, settings):
        self.send = settings["send"]


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The example's own entry points, and ours, where importlib finds an installed package's."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    points = project["entry-points"]["tocsin.providers"]
    points |= dict.fromkeys(["scripted", "webhook"], f"{__name__}:Scripted")
    info = tmp_path / "plugins-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    lines = [f"{name} = {target}" for name, target in points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[tocsin.providers]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)


async def test_the_example_delivers():
    posted = []

    async def receive(request):
        posted.append(await request.json())
        return web.Response(status=429 if posted[-1]["topic"] == "busy" else 200)

    assert "ntfy" in installed_providers()
    async with RawTestServer(receive, host="127.0.0.1") as server:
        settings = settings_from({"plugins.ntfy.url": str(server.make_url("/"))})
        async with Providers(settings) as providers:
            first = await providers.send(Target("ntfy", "pager-7", "android"), a_push())
            second = await providers.send(Target("ntfy", "busy", "android"), a_push())
    assert (first.result, second.result) == ("accepted", "throttled")
    assert posted[0] == {"topic": "pager-7", "message": "New direct message"}


async def test_a_plugin_without_settings_is_no_provider():
    async with Providers(settings_from()) as providers:
        assert not providers.serves(Target("ntfy", "pager-7", "android"))


async def test_a_plugin_keeps_a_name_that_a_built_in_provider_took_later():
    async def send(target, push):
        return Answer("accepted", detail=target.platform)

    Kit().add_phone("bob", "webhook", platform="android")
    own = {"plugins.webhook.send": send}
    async with Providers(settings_from(own)) as providers:
        answer = await providers.send(Target("webhook", "pager-7", "android"), a_push())
    assert answer == Answer("accepted", detail="android")
    built_in = {"webhook.url": "https://relay.example", "webhook.secrets": "whsec_" + "A" * 32}
    with pytest.raises(SettingsError, match="keep one of them"):
        await Providers(settings_from(own | built_in)).__aenter__()


@pytest.mark.parametrize(
    ("key", "complaint"),
    [("plugins.ntfy.uri", "plugins.ntfy: url is missing"), ("plugins.nope.a", "installed")],
)
async def test_bad_plugin_settings_are_named(key, complaint):
    with pytest.raises(SettingsError, match=complaint):
        await Providers(settings_from({key: "x"})).__aenter__()


async def raises(target, push):
    raise RuntimeError(target.token)


async def cancels(target, push):
    raise asyncio.CancelledError


async def ignores_cancellation(target, push):
    with suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
    await asyncio.Event().wait()


async def returns_nothing(target, push):
    pass


async def invents_a_result(target, push):
    return Answer("fine")


@pytest.mark.parametrize(
    ("send", "result"),
    [
        (raises, "retry"),
        (cancels, "retry"),
        (ignores_cancellation, "retry"),
        (returns_nothing, "program_error"),
        (invents_a_result, "program_error"),
    ],
)
async def test_a_plugins_fault_becomes_an_answer(send, result, caplog):
    async with Providers(settings_from({"plugins.scripted.send": send})) as providers:
        answer = await providers.send(Target("scripted", "SECRET", "ios"), a_push())
    assert answer.result == result
    assert "SECRET" not in f"{answer} {caplog.text}"
