"""The provider, against the sandbox's SMTP server."""

from contextlib import AsyncExitStack

import pytest

from tests.production.managed import SECRET, issuer
from tests.providers.support import a_push, until
from tests.providers.test_commands import tocsin
from tocsin.connectors.providers import Providers
from tocsin.operations.doctor.local import check_credentials
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Mail, MailItem, Target
from tocsin.settings import settings_from

BOB = Target("email", "bob@example.com", "email")
MAIL = a_push(mail=Mail("id", "bob", (MailItem(0, a_push()),)))


@pytest.fixture
async def connect(sandbox):
    async with AsyncExitStack() as stack:

        async def connect(**changes):
            values = sandbox.mail.settings | {f"email.{k}": v for k, v in changes.items()}
            given = {key: value for key, value in values.items() if value is not None}
            return await stack.enter_async_context(Providers(settings_from(given)))

        yield connect


@pytest.mark.parametrize("security", ["starttls", "tls"])
async def test_a_connection_is_kept_and_replaced_when_the_server_drops_it(
    sandbox, connect, security
):
    port = {"port": sandbox.mail.tls_port} if security == "tls" else {}
    providers = await connect(security=security, **port)
    for number in range(3):
        if number == 2:
            sandbox.mail.drop_connections()
        assert (await providers.send(BOB, MAIL)).result == "accepted"
    assert [mail.connection for mail in sandbox.mail.received] == [0, 0, 1]


@pytest.mark.parametrize(
    ("step", "reply", "result"),
    [
        ("MAIL", "421 4.3.2 Closing", "retry"),
        ("RCPT", "450 4.2.0 Greylisted", "retry"),
        ("DATA", "451 Try later", "retry"),
        ("RCPT", "550 5.1.1 <bob@example.com>: no", "disable"),
        (
            "RCPT",
            "550 5.1.1 <sender@example.com>: User unknown in relay recipient table",
            "disable",
        ),
        ("RCPT", "550 No such user bob@example.com", "disable"),
        ("RCPT", "550 5.7.1 Relaying denied", "config_error"),
        ("RCPT", "550 Sender verify failed: unknown user", "config_error"),
        ("RCPT", "550 5.1.1 <notifications@chat.example>: Sender address rejected", "config_error"),
        ("RCPT", "552 5.2.2 Mailbox full", "config_error"),
        ("MAIL", "550 5.1.1 No such user", "config_error"),
        ("DATA", "554 Message rejected", "config_error"),
        ("DATA", "454 Throttling failure: Maximum sending rate exceeded.", "throttled"),
        ("MAIL", "432 4.3.2 Concurrent connections limit exceeded", "throttled"),
        ("DATA", "550 5.4.5 Daily user sending limit exceeded", "throttled"),
        ("RCPT", "550 5.2.1 The user is receiving mail at a rate that prevents more", "throttled"),
        ("RCPT", "550 5.2.1 The account rate@example.com is disabled", "disable"),
    ],
)
async def test_a_reply_costs_the_address_only_if_it_names_the_mailbox(
    sandbox, connect, step, reply, result
):
    sandbox.mail.answer(reply, at=step)
    answer = await (await connect()).send(BOB, MAIL)
    assert (answer.result, answer.detail[:8]) == (result, f"SMTP {reply[:3]}")
    assert "@" not in answer.detail


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"password": "wrong"}, "email.password"),
        ({"ca_file": None}, "ca_file"),
        ({"username": None, "password": None, "security": "none"}, "or TLS"),
    ],
)
async def test_a_wrong_setting_pauses_mail_and_doctor_names_it(sandbox, connect, change, remedy):
    providers = await connect(**change)
    assert (await providers.send(BOB, MAIL)).result == "config_error"
    assert providers.states()[0].paused_since
    (finding,) = await check_credentials(providers._settings)
    assert (finding.check, finding.level) == ("mail", "fault")
    assert remedy in finding.remedy


@pytest.mark.parametrize("secret", ["password", "unsubscribe_keys"])
async def test_only_a_process_that_sends_needs_the_secrets(sandbox, connect, secret):
    settings_from({k: v for k, v in sandbox.mail.settings.items() if k != f"email.{secret}"})
    with pytest.raises(SettingsError, match=f"email.{secret}"):
        await connect(**{secret: None})


async def test_doctor_signs_in_and_sends_nothing(sandbox):
    (finding,) = await check_credentials(settings_from(sandbox.mail.settings))
    assert (finding.level, sandbox.mail.received) == ("ok", [])


async def test_a_server_that_hangs_is_a_retry(sandbox, connect):
    providers = await connect(timeout="300ms")
    sandbox.mail.hang()
    assert (await providers.send(BOB, MAIL)).result == "retry"
    await until(lambda: not providers._providers["email"]._idle)


def test_push_sends_a_mail(sandbox):
    settings = [f"--set={key}={value}" for key, value in sandbox.mail.settings.items()]
    ran = tocsin("push", "email", BOB.token, "--title", "Ann", "--body", "Hi", *settings)
    assert (ran.exit_code, [mail.subject for mail in sandbox.mail.received]) == (0, ["Ann: Hi"])


def test_push_blames_the_address_for_an_unknown_mailbox(sandbox):
    sandbox.mail.answer("550 5.1.1 No such user")
    settings = [f"--set={key}={value}" for key, value in sandbox.mail.settings.items()]
    said = tocsin("push", "email", BOB.token, *settings).stdout
    assert "check the address" in said
    assert "email.sender" not in said


async def test_it_signs_in_with_a_token_and_renews_one_that_is_refused(
    sandbox, connect, monkeypatch
):
    monkeypatch.setattr("tocsin.runtime.oauth.RETRY_SECONDS", 0)
    with issuer() as server:
        oauth = {"password": None, "oauth_token_url": f"{server.url}/token"}
        oauth |= {"oauth_scope": "mail", "oauth_client_id": "tocsin", "oauth_client_secret": SECRET}
        providers = await connect(**oauth)
        assert (await providers.send(BOB, MAIL, guarded=False)).detail.startswith("SMTP 535")
        sandbox.mail.oauth_tokens = server.issued
        assert (await providers.send(BOB, MAIL)).result == "accepted"
        assert len(server.issued) == 2
        wrong = await connect(**oauth | {"oauth_client_secret": "wrong"})
        assert (await wrong.send(BOB, MAIL)).result == "config_error"
        server.is_down = True
        assert (await (await connect(**oauth)).send(BOB, MAIL)).result == "retry"
