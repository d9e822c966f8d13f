"""Settings, keys, tokens and their renewal; and that none of them reaches a log."""

import json
import subprocess
import sys
import time

import pytest
from pyreqwest.logging import flush_logs

from tests.providers.support import a_push, a_target, results, send_all, until, until_accepted
from tocsin.connectors.providers import Providers, keys
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Content
from tocsin.settings import settings_from
from tocsin.testing.sandbox import Sandbox
from tocsin.testing.sandbox.credentials import PROJECT_ID

KEY_SETTINGS = {"apns": "apns.key_file", "fcm": "fcm.credentials_file"}
KEY_SETTINGS["webpush"] = "webpush.key_file"


def authorizations(sandbox):
    return {record.headers["authorization"] for record in sandbox.received}


@pytest.fixture
def eager_reload(monkeypatch):
    monkeypatch.setattr(keys, "CHECK_SECONDS", 0)


@pytest.mark.parametrize("key", [*KEY_SETTINGS.values(), "apns.key_id_file", "fcm.ca_file"])
@pytest.mark.parametrize("content", [None, b"", b"SECRET \xff", b'{"private_key": "SECRET"}'])
async def test_a_bad_file_names_its_setting_at_entry(connect, tmp_path, key, content):
    if content is not None:
        (tmp_path / "key").write_bytes(content)
    with pytest.raises(SettingsError, match=key) as raised:
        await connect(key.partition(".")[0], {key: str(tmp_path / "key")})
    assert "SECRET" not in str(raised.value)


async def test_a_key_pasted_in_place_of_its_path_is_not_shown(sandbox, connect):
    pem = sandbox._credentials.apns_key_file.read_text()
    with pytest.raises(SettingsError) as raised:
        await connect("apns", {"apns.key_file": pem})
    assert pem.splitlines()[1] not in str(raised.value)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"apns.key_file": "k"}, "topic is missing"),
        ({"apns.topic": "a"}, "team_id is missing"),
        ({"apns.topic": "a", "apns.team_id": "T", "apns.key_file": "k"}, "key_id"),
        ({"apns.apps.chat.team_id": "T"}, "apps.chat.key_file is missing"),
        ({"apns.production_url": "http://localhost"}, "must be https"),
        ({"fcm.apps.chat.project_id": "p"}, "apps.chat.credentials_file is missing"),
        ({"fcm.apps.a.app_id": "b", "fcm.apps.b.project_id": "p"}, "same app_id"),
        ({"webpush.key_file": "k"}, "subject is missing"),
        ({"webpush.subject": "ann@example.com"}, "mailto:"),
    ],
)
def test_incomplete_settings_say_what_is_missing(values, complaint):
    with pytest.raises(SettingsError, match=complaint):
        settings_from(values)


async def test_entry_uses_no_network_and_no_credentials_is_no_provider(sandbox, connect):
    everything, only_fcm = await connect(""), await connect("fcm")
    targets = [a_target(sandbox, provider) for provider in KEY_SETTINGS]
    assert [everything.serves(target) for target in targets] == [True, True, True]
    assert [only_fcm.serves(target) for target in targets] == [False, True, False]
    assert sandbox._oauth.requests == 0
    assert not any(stage.opened for stage in sandbox._stages.values())


async def test_the_app_id_chooses_among_several_apps(sandbox, connect):
    apps = {
        "apns.topic": None,
        "apns.apps": {"com.example.chat": {}, "mail": {"topic": "com.example.mail"}},
        "fcm.apps.mail.app_id": "Mail",
        "fcm.apps.mail.project_id": "mail-project",
    }
    providers = await connect("", apps)
    assert not providers.serves(a_target(sandbox, "apns", app_id="other"))
    for provider, app_id in [("apns", "com.example.chat"), ("apns", "mail")]:
        await providers.send(a_target(sandbox, provider, app_id=app_id), a_push())
    topics = [record.headers["apns-topic"] for record in sandbox.received]
    assert topics == ["com.example.chat", "com.example.mail"]
    assert len(authorizations(sandbox)) == 1
    for app_id, project in [("Mail", "mail-project"), ("other", PROJECT_ID), (None, PROJECT_ID)]:
        await providers.send(a_target(sandbox, "fcm", app_id=app_id), a_push())
        assert f"/projects/{project}/" in sandbox.received[-1].headers[":path"]


async def test_the_sandbox_refuses_keys_that_are_not_its_own(sandbox, connect, tmp_path):
    with Sandbox(tmp_path) as other:
        foreign = {key: other.settings[key] for key in KEY_SETTINGS.values()}
    account = other._credentials.fcm_file
    ours = {"token_uri": f"{sandbox._urls['oauth']}/token"}
    account.write_text(json.dumps(json.loads(account.read_bytes()) | ours))
    providers = await connect("", foreign)
    answers = await send_all(providers, [a_target(sandbox, name) for name in KEY_SETTINGS])
    assert results(answers) == {"config_error"}
    details = ["403 InvalidProviderToken", "OAuth invalid_grant", "403 VapidPkHashMismatch"]
    assert [answer.detail for answer in answers] == details


async def test_keys_rotate_without_a_restart(sandbox, connect, provider, eager_reload):
    providers, target = await connect(provider), a_target(sandbox, provider)
    await providers.send(target, a_push())
    sandbox.rotate_keys()
    assert (await providers.send(target, a_push())).result == "accepted"
    assert len(authorizations(sandbox)) == 2


async def test_a_key_file_of_another_project_is_a_new_deploy(
    sandbox, connect, eager_reload, quick_probes
):
    providers, target = await connect("fcm"), a_target(sandbox, "fcm")
    sandbox.bind(target.token, PROJECT_ID)
    await until_accepted(providers, target)
    file = sandbox._credentials.fcm_file
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"project_id": "other"}))
    assert (await providers.send(target, a_push())).result == "throttled"
    assert sandbox.received[-1].reason == "SENDER_ID_MISMATCH"


async def test_a_half_written_key_leaves_the_old_in_use(
    sandbox, connect, tmp_path, caplog, eager_reload
):
    file = tmp_path / "key.p8"
    file.write_bytes(sandbox._credentials.apns_key_file.read_bytes())
    providers = await connect("apns", {"apns.key_file": str(file)})
    file.write_text("-----BEGIN")
    assert results(await send_all(providers, [a_target(sandbox, "apns")] * 3)) == {"accepted"}
    assert len(caplog.records) == 1


async def test_the_apns_jwt_is_shared_and_renewed_between_20_and_60_minutes(
    sandbox, connect, monkeypatch
):
    providers = await connect("apns")
    both = [a_target(sandbox, "apns", environment=name) for name in ("sandbox", "production")]
    start = time.time() - 55 * 60
    for minutes, tokens in [(0, 1), (20, 1), (55, 2)]:
        monkeypatch.setattr(time, "time", lambda minutes=minutes: start + minutes * 60)
        assert results(await send_all(providers, both)) == {"accepted"}
        assert len(authorizations(sandbox)) == tokens


async def test_an_expired_jwt_is_replaced_once(sandbox, connect):
    providers, target = await connect("apns"), a_target(sandbox, "apns")
    sandbox.answer("apns", status=403, reason="ExpiredProviderToken")
    for _ in range(3):
        assert results(await send_all(providers, [target] * 10)) == {"retry"}
    sandbox.restore()
    assert (await providers.send(target, a_push())).result == "accepted"
    assert len(authorizations(sandbox)) == 2


async def test_a_burst_shares_one_oauth_refresh(sandbox, connect):
    providers, targets = await connect("fcm"), [a_target(sandbox, "fcm")] * 50
    assert results(await send_all(providers, targets)) == {"accepted"}
    sandbox._oauth.expiries.clear()
    assert results(await send_all(providers, targets)) <= {"retry", "accepted"}
    assert results(await send_all(providers, targets)) == {"accepted"}
    assert sandbox._oauth.requests == 2


async def test_a_401_that_a_new_token_does_not_cure_is_a_config_error(sandbox, connect):
    providers, target = await connect("fcm"), a_target(sandbox, "fcm")
    sandbox.answer("fcm", status=401)
    answers = [await providers.send(target, a_push()) for _ in range(2)]
    assert [answer.result for answer in answers] == ["retry", "config_error"]


async def test_an_access_token_is_renewed_early_and_outlasts_a_failed_renewal(
    sandbox, connect, monkeypatch
):
    providers, target = await connect("fcm"), a_target(sandbox, "fcm")
    await until_accepted(providers, target)
    sandbox._oauth.failure = (400, "invalid_grant")
    later = time.time() + 3400
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await providers.send(target, a_push())).result == "accepted"
    await until(lambda: sandbox._oauth.requests == 2)
    assert (await providers.send(target, a_push())).result == "accepted"


async def test_an_oauth_outage_is_a_retry(sandbox, connect):
    sandbox._oauth.failure = (503, "temporarily_unavailable")
    answer = await (await connect("fcm")).send(a_target(sandbox, "fcm"), a_push())
    assert (answer.result, answer.detail) == ("retry", "OAuth 503")
    assert sandbox._oauth.requests == 1


async def test_no_secret_reaches_a_log_or_an_answer(sandbox, provider, caplog, quick_probes):
    caplog.set_level(1)
    target = a_target(sandbox, provider, payload_mode="full")
    push = a_push(content=Content(title="Top secret", body="Launch at dawn"))
    shown = [target, push]
    for result in ("disable", "accepted", "retry", "program_error", "config_error", None):
        async with Providers(settings_from(sandbox.settings)) as providers:
            if result is None:
                sandbox.on_push = lambda _: sandbox.drop_connections(provider)
            else:
                sandbox.answer(provider, result)
            shown += [await providers.send(target, push), providers.states()]
    flush_logs()
    assert "configuration error" in caplog.text
    text = f"{caplog.text} {shown} {[vars(record) for record in caplog.records]}"
    secrets = [target.token[-32:], target.p256dh, target.auth, "Top secret", "Launch at dawn"]
    secrets += [word[-24:] for h in authorizations(sandbox) for word in h.split()[1:]]
    for file in (sandbox._credentials.apns_key_file, sandbox._credentials.fcm_key_file):
        secrets.append(file.read_text().splitlines()[2])
    assert [secret for secret in secrets if secret and secret in text] == []


def test_listing_the_providers_loads_no_http_library():
    script = (
        "import sys; from tocsin.connectors.providers import installed_providers;"
        "assert installed_providers() >= {'apns', 'fcm', 'webpush'};"
        "heavy = {'aioapns', 'google.auth', 'pyreqwest', 'aiohttp', 'jh2'} & set(sys.modules);"
        "assert not heavy, heavy"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
