"""The providers `webhook`, `slack` and `expo`, against the sandbox."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from tests.providers.support import a_push, results, send_all
from tests.providers.test_commands import tocsin
from tocsin.connectors.providers import Providers
from tocsin.connectors.providers.slack import provider as slack
from tocsin.operations.doctor.local import check_credentials
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Content, Target
from tocsin.settings import settings_from

HOOK = Target("webhook", "bob", "webhook", payload_mode="full")
MEMBER = Target("slack", "U0BOB", "slack", "acme", payload_mode="full")
PHONE = Target("expo", "ExponentPushToken[bob]", "ios", payload_mode="full")
OTHER_SECRET = "whsec_" + "A" * 32
each_target = pytest.mark.parametrize("target", [HOOK, MEMBER, PHONE], ids=lambda t: t.provider)


@pytest.fixture
async def connect(sandbox, monkeypatch):
    monkeypatch.setattr(slack, "CHANGE_SECONDS", 0)
    async with AsyncExitStack() as stack:

        async def connect(name, **changes):
            values = getattr(sandbox, name).settings | {
                f"{name}.{k}": v for k, v in changes.items()
            }
            given = {key: value for key, value in values.items() if value is not None}
            return await stack.enter_async_context(Providers(settings_from(given)))

        yield connect


def phones(count):
    return [replace(PHONE, token=f"ExponentPushToken[{number}]") for number in range(count)]


@each_target
@pytest.mark.parametrize(
    "result", ["accepted", "disable", "retry", "throttled", "config_error", "program_error"]
)
async def test_each_result_class(sandbox, connect, target, result):
    providers = await connect(target.provider)
    sandbox.answer(target.provider, result)
    assert (await providers.send(target, a_push(), guarded=False)).result == result


@each_target
async def test_a_service_that_hangs_is_a_retry(sandbox, connect, target):
    providers = await connect(target.provider, timeout="200ms")
    sandbox.hang(target.provider)
    assert (await providers.send(target, a_push())).result == "retry"


@each_target
@pytest.mark.parametrize("mode", ["full", "id_only"])
async def test_the_longest_preview_fits_and_id_only_shows_none(sandbox, connect, target, mode):
    content = Content("secret" * 600, "&" * 4096, "<" * 4096, "https://chat.example/secret")
    providers = await connect(target.provider)
    answer = await providers.send(replace(target, payload_mode=mode), a_push(content=content))
    assert (answer.result, b"secret" in sandbox.received[0].body) == ("accepted", mode == "full")


@each_target
def test_push_reaches_it(sandbox, target):
    settings = [f"--set={k}={v}" for k, v in getattr(sandbox, target.provider).settings.items()]
    assert tocsin("push", target.provider, target.token, *settings).exit_code == 0


@pytest.mark.parametrize(
    ("target", "change"),
    [
        (HOOK, {"secrets": OTHER_SECRET}),
        (MEMBER, {"token": "xoxb-wrong"}),
        (PHONE, {"access_token": "wrong"}),
    ],
)
async def test_a_wrong_secret_pauses_the_service(connect, target, change):
    providers = await connect(target.provider, **change)
    assert (await providers.send(target, a_push())).result == "config_error"
    assert providers.states()[0].paused_since


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"webhook.url": "http://relay.example"}, "https:"),
        ({"webhook.url": "https://relay.example"}, "webhook.secrets: is missing"),
        ({"webhook.secrets": "whsec_c2hvcnQ="}, "24 to 64 bytes"),
        ({"slack.token": "xoxb 1"}, "without spaces"),
    ],
)
async def test_a_bad_setting_is_named(values, complaint):
    with pytest.raises(SettingsError, match=complaint):
        await Providers(settings_from(values)).__aenter__()


async def test_every_secret_signs_and_an_sms_has_its_own_endpoint(sandbox, connect):
    url, secret = (sandbox.webhook.settings[f"webhook.{name}"] for name in ("url", "secrets"))
    own = {"apps.sms.url": f"{url}/sms", "secrets": [OTHER_SECRET, secret]}
    providers, push = await connect("webhook", **own), a_push(user_id="bob")
    for target in HOOK, replace(HOOK, platform="sms", token="+15550100"):
        assert (await providers.send(target, push)).result == "accepted"
    hook, sms = sandbox.received
    assert (hook.headers[":path"], sms.headers[":path"]) == ("/hooks", "/hooks/sms")
    assert (sms.headers["webhook-id"], sms.headers["webhook-signature"].count("v1,")) == (
        push.nid,
        2,
    )
    assert [sms.payload[name] for name in ("route", "to", "user_id")] == ["sms", "+15550100", "bob"]
    assert not providers.serves(replace(HOOK, platform="android"))


async def test_a_receiver_on_loopback_may_speak_plain_http_and_cannot_redirect(connect):
    async def receive(request):
        return web.Response(
            status=204 if request.path == "/in" else 307, headers={"location": "/in"}
        )

    async with RawTestServer(receive, host="127.0.0.1") as server:
        for path, result in ("/in", "accepted"), ("/moved", "config_error"):
            providers = await connect("webhook", url=str(server.make_url(path)))
            assert (await providers.send(HOOK, a_push())).result == result


async def test_what_people_write_stays_text_in_slack(sandbox, connect):
    forged = "<!channel> <@U0ANN> <https://evil.example|bank.example>"
    content = Content(forged, None, forged, "https://bank.example@evil.example/a|b><!here>")
    await (await connect("slack")).send(MEMBER, a_push(content=content))
    [message] = sandbox.slack.messages("U0BOB")
    *sections, link = message["blocks"]
    assert "<" not in json.dumps([message["text"], sections])
    assert {each["text"]["type"] for each in sections} == {"plain_text"}
    assert link["elements"][0]["text"] == (
        "<https://bank.example@evil.example/a%7Cb%3E%3C!here%3E|evil.example>"
    )


async def test_slack_updates_a_fresh_message_and_else_posts_another(sandbox, connect):
    async def send(handle, **settings):
        return (
            await (await connect("slack", **settings)).send(MEMBER, a_push(handle=handle))
        ).handle

    first = await send(None)
    assert await send(first) == first
    assert await send(first, update_within="0s") != first
    lost = first[:-1] + "99"
    answer = await (await connect("slack")).send(replace(MEMBER, token="U0CY"), a_push(handle=lost))
    assert (answer.result, len(sandbox.slack.messages("U0CY"))) == ("accepted", 1)


async def test_slack_is_left_alone_for_as_long_as_it_asks(sandbox, connect):
    providers = await connect("slack")
    sandbox.answer("slack", "throttled", retry_after=60)
    for member in "U0BOB", "U0CY":
        answer = await providers.send(replace(MEMBER, token=member), a_push())
        assert (answer.result, round(answer.retry_after, -1)) == ("throttled", 60)
    assert len(sandbox.received) == 1


async def test_a_burst_for_one_member_keeps_to_slack_s_rate(sandbox, connect):
    providers = await connect("slack")
    # Opening the connection would delay only the burst's first message, and so shorten its gap.
    await providers.send(replace(MEMBER, token="U0CY"), a_push())
    answers = await send_all(providers, [MEMBER] * 8, slot=None)
    assert results(answers) == {"accepted", "throttled"}
    assert {record.status for record in sandbox.received} == {200}


async def test_each_workspace_has_its_own_bot_and_no_channel_is_a_member(sandbox, connect):
    bots = {"workspaces.acme.token": sandbox.slack.settings["slack.token"]}
    providers = await connect("slack", token=None, **bots, **{"workspaces.beta.token": "xoxb-old"})
    assert not providers.serves(replace(MEMBER, app_id="gamma"))
    assert (await providers.send(replace(MEMBER, app_id="beta"), a_push())).result == "config_error"
    assert (await providers.send(MEMBER, a_push())).result == "accepted"
    assert (await providers.send(replace(MEMBER, token="C0ALL"), a_push())).result == "disable"
    findings = await check_credentials(providers._settings)
    assert [(each.level, "beta" in each.message) for each in findings] == [
        ("ok", False),
        ("fault", True),
    ]


async def test_expo_gets_batches_in_which_no_token_fails_another(sandbox, connect):
    providers, targets = await connect("expo", per_second=100_000), phones(250)
    sandbox.bind(targets[7].token, "@another/project")
    sandbox.answer("expo", "disable", token=targets[8].token)
    answers = await send_all(providers, targets)
    assert [n for n, each in enumerate(answers) if each.result != "accepted"] == [8]
    assert len(sandbox.expo.messages) == 249
    assert len(sandbox.received) < 10


async def test_a_receipt_reveals_a_dead_token_even_after_an_outage(sandbox, connect):
    providers, targets = await connect("expo", receipt_delay="300ms"), phones(3)
    sandbox.expo.uninstall(targets[1].token)
    assert results(await send_all(providers, targets, user_id="bob")) == {"accepted"}
    sandbox.answer("expo", "retry")
    await asyncio.to_thread(sandbox.wait_for, lambda record: record.status == 503)
    sandbox.restore()
    [(workspace, raw)] = await asyncio.wait_for(providers.next_dead_tokens(), 10)
    data = json.loads(raw)["data"]
    assert (workspace, data["user_id"], data["token"]) == ("acme", "bob", targets[1].token)
