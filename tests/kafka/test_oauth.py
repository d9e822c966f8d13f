"""Where OAUTHBEARER's tokens come from."""

import asyncio
import time
from base64 import urlsafe_b64decode

import pytest

from tests.production.managed import SECRET, issuer
from tests.providers.support import until
from tocsin.runtime.kafka.oauth import tokens_for
from tocsin.runtime.oauth import NoToken
from tocsin.schemas.errors import SettingsError
from tocsin.settings import settings_from
from tocsin.testing.sandbox import Sandbox


def tokens(**given):
    values = {f"kafka.{key}": value for key, value in given.items()}
    return tokens_for.__wrapped__(
        settings_from({"kafka.sasl_mechanism": "OAUTHBEARER"} | values).kafka
    )


def plugged_in():
    return "own-token", time.time() * 1000 + 60_000


def failing():
    raise RuntimeError(SECRET)


def splicing():
    return "token\x01auth=other", time.time() * 1000 + 60_000


async def test_clients_share_a_token_which_outlasts_an_outage_of_its_issuer(caplog):
    with issuer() as server:
        client = {"sasl_username": "tocsin", "sasl_password": SECRET, "oauth_audience": "kafka"}
        source = tokens(oauth_token_url=f"{server.url}/token", **client)
        assert set(await asyncio.gather(*(source.token() for _ in range(20)))) == {*server.issued}
        (first,), server.is_down, source._renew_at = server.issued, True, 0
        assert await source.token() == first
        await until(lambda: "answered 503" in caplog.text and source._fetching is None)
        assert await source.token() == first
        source._expires_at = 0
        with pytest.raises(NoToken, match="answered 503"):
            await source.token()
        server.is_down, source._renew_at = False, 0
        assert await source.token() == server.issued[1]


async def test_an_issuer_that_is_untrusted_or_gone_is_named():
    client = {"sasl_username": "tocsin", "sasl_password": SECRET}
    with Sandbox() as sandbox:
        client["oauth_token_url"] = f"{sandbox._urls['oauth']}/token"
        with pytest.raises(NoToken, match=r"not trusted: check kafka\.oauth_ca_file"):
            await tokens(**client).token()
        with pytest.raises(NoToken, match="answered 400 unsupported_grant_type"):
            await tokens(oauth_ca_file=sandbox.settings["fcm.ca_file"], **client).token()
    with pytest.raises(NoToken, match="does not answer"):
        await tokens(**client).token()


async def test_a_plug_in_gives_the_token_and_its_faults_quote_nothing():
    assert await tokens(oauth_plugin="tests.kafka.test_oauth:plugged_in").token() == "own-token"
    for name, complaint in ("failing", "raised RuntimeError"), ("splicing", "malformed"):
        with pytest.raises(NoToken, match=complaint) as fault:
            await tokens(oauth_plugin=f"tests.kafka.test_oauth:{name}").token()
        assert SECRET not in str(fault.value)


async def test_the_signer_of_aws_signs_for_the_brokers_region(monkeypatch, tmp_path):
    # With keys at hand it signs offline, and asks no metadata address.
    for name, value in {
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": str(tmp_path / "none"),
        "SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "ACCESS_KEY_ID": "AKIDEXAMPLE",
        "SECRET_ACCESS_KEY": "example",
        "SESSION_TOKEN": "example",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    broker = "boot-a.c1.kafka-serverless.eu-west-1.amazonaws.com:9098"
    signed = urlsafe_b64decode(await tokens(oauth_plugin="aws-msk", brokers=broker).token() + "==")
    assert signed.startswith(
        b"https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect"
    )


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({}, "either oauth_token_url or oauth_plugin"),
        ({"oauth_token_url": "https://login.example"}, "needs sasl_username"),
        ({"oauth_token_url": "http://login.example"}, "https:"),
        ({"oauth_token_url": "https://login.example:x"}, "oauth_token_url"),
        ({"oauth_plugin": "absent_module:token"}, "No module named"),
        ({"oauth_plugin": "aws"}, "aws-msk or MODULE:FUNCTION"),
        ({"oauth_plugin": "aws-msk", "oauth_extensions": "logicalCluster"}, "NAME=VALUE"),
        ({"oauth_plugin": "aws-msk", "topic_config": "segment.ms"}, "KEY=VALUE"),
        (
            {"oauth_plugin": "aws-msk", "topic_config": "tocsin.live:segment.ms="},
            "one of the topics",
        ),
    ],
)
def test_a_wrong_setting_is_named(given, complaint):
    with pytest.raises(SettingsError, match=complaint):
        tokens(**given)
