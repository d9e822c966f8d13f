"""Which JWTs are believed, with a key set that is served on loopback."""

import asyncio
import hmac
import json
import time

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode

from tests.gateway.rig import SECRET, claims, sign
from tocsin.schemas.errors import SettingsError
from tocsin.server.backend import Unavailable
from tocsin.server.gateway import jwks
from tocsin.server.gateway.tokens import InvalidToken, Tokens
from tocsin.server.kafka.backend import KafkaBackend
from tocsin.settings import settings_from

KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


def tokens(**values):
    return Tokens(settings_from({f"gateway.{name}": v for name, v in values.items()}).gateway)


def public(algorithm, **members):
    key = KEYS[algorithm].public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, True) | {"kid": algorithm} | members


def signed(algorithm, kid=None):
    headers = {"kid": kid or algorithm}
    return sign("acme", "bob", key=KEYS[algorithm], algorithm=algorithm, headers=headers)


def assembled(header, payload, key=None):
    """What PyJWT would refuse to write."""
    message = b".".join(base64url_encode(json.dumps(part).encode()) for part in (header, payload))
    return (
        message + b"." + base64url_encode(hmac.digest(key or SECRET.encode(), message, "sha256"))
    ).decode()


class Issuer:
    def __init__(self):
        self.keys = [public(algorithm) for algorithm in KEYS]
        self.fault = None
        self.fetches = 0

    async def answer(self, _):
        self.fetches += 1
        return web.Response(**self.fault) if self.fault else web.json_response({"keys": self.keys})


@pytest.fixture
async def issuer():
    issuer, app = Issuer(), web.Application()
    app.router.add_get("/keys", issuer.answer)
    async with TestServer(app, host="127.0.0.1") as server:
        issuer.url = str(server.make_url("/keys"))
        yield issuer


async def test_a_token_names_workspace_person_and_device():
    grant = await tokens(jwt_secret=SECRET).verify(sign("acme", 42, "desk", iat=time.time() + 10))
    assert grant.identity == ("acme", "42", "desk")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"exp": None}, "exp is required"),
        ({"exp": 1}, "has expired"),
        ({"exp": 4e9}, "more than 1h ahead"),
        ({"exp": "4000000000"}, "exp must be a number"),
        ({"exp": float("nan")}, "exp"),
        ({"exp": 10**400}, "exp"),
        ({"nbf": 4e9}, "not valid yet"),
        ({"nbf": float("inf")}, "malformed"),
        ({"aud": None}, "aud is required"),
        ({"aud": "another-service"}, "aud is not"),
        ({"iss": None}, "iss is not"),
        ({"iss": "chat"}, "iss is not"),
        ({"workspace": None}, "workspace is required"),
        ({"sub": ""}, "sub must not be empty"),
        ({"sub": "\ud800"}, "sub"),
        ({"device_id": ["a"]}, "device_id must be a string"),
        ({"padding": "x" * 8000}, "longer than"),
    ],
)
async def test_a_token_with_a_wrong_claim_is_refused_with_the_cause(change, cause):
    token = assembled({"alg": "HS256"}, claims("acme", "bob", iss="chat-app") | change)
    with pytest.raises(InvalidToken, match=cause):
        await tokens(jwt_secret=SECRET, issuer="chat-app").verify(token)


@pytest.mark.parametrize(
    "header", [{}, [], {"alg": "none"}, {"alg": "HS512"}, {"alg": ["HS256"]}, {"alg": "RS256"}]
)
async def test_only_the_pinned_algorithm_is_accepted(header):
    with pytest.raises(InvalidToken):
        await tokens(jwt_secret=SECRET).verify(assembled(header, claims("acme", "bob")))


async def test_the_previous_secret_works_while_it_is_configured():
    token, new = sign("acme", "bob"), SECRET.upper()
    assert await tokens(jwt_secret=new, previous_jwt_secret=SECRET).verify(token)
    with pytest.raises(InvalidToken, match="signature"):
        await tokens(jwt_secret=new).verify(token)


async def test_known_keys_cost_no_fetch_and_unusable_ones_spoil_no_other(issuer):
    issuer.keys += [{"kty": "oct", "k": "AAAA"}, {"kty": "RSA", "n": 5}, {"kty": []}, {}]
    checker = tokens(jwks_url=issuer.url)
    grants = await asyncio.gather(*(checker.verify(signed(name)) for name in [*KEYS] * 5))
    assert {grant.identity.user_id for grant in grants} == {"bob"}
    assert issuer.fetches == 1


@pytest.mark.parametrize("secret", [None, SECRET])
async def test_a_public_key_never_serves_as_a_secret(issuer, secret):
    pem = KEYS["RS256"].public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    token = assembled({"alg": "HS256", "kid": "RS256"}, claims("acme", "bob"), pem)
    checker = tokens(jwks_url=issuer.url, **({"jwt_secret": secret} if secret else {}))
    with pytest.raises(InvalidToken):
        await checker.verify(token)


@pytest.mark.parametrize("members", [{"use": "enc"}, {"alg": "PS256"}, {"kid": "other"}])
async def test_a_key_is_used_only_for_what_it_is_published_for(issuer, members):
    issuer.keys = [public("RS256", **members), public("ES256", kid="RS256")]
    with pytest.raises(InvalidToken, match="no known key"):
        await tokens(jwks_url=issuer.url).verify(signed("RS256"))


async def test_unknown_keys_cause_few_fetches_and_a_new_key_is_found(issuer, monkeypatch):
    monkeypatch.setattr(jwks, "MIN_SECONDS_BETWEEN_FETCHES", 3600)
    checker = tokens(jwks_url=issuer.url)
    refreshing = asyncio.create_task(checker.key_set.keep_fresh())
    await asyncio.sleep(0)
    await checker.verify(signed("ES256"))

    issuer.keys.append(public("ES256", kid="new"))
    assert await checker.verify(signed("ES256", "new"))
    for number in range(20):
        with pytest.raises(InvalidToken):
            await checker.verify(signed("ES256", f"unknown-{number}"))
    assert issuer.fetches == 2
    refreshing.cancel()


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 500},
        {"status": 302, "headers": {"Location": "/keys"}},
        {"text": "<html>"},
        {"text": '{"keys": []' + " " * 2**20 + "}"},
    ],
    ids=["error", "redirect", "not JSON", "too large"],
)
async def test_keys_outlast_an_outage_of_the_issuer_but_not_their_withdrawal(issuer, fault):
    async def after_fetches():
        wanted = issuer.fetches + 2
        async with asyncio.timeout(30):
            while issuer.fetches < wanted:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    checker, token = tokens(jwks_url=issuer.url, jwks_refresh="10ms"), signed("ES256")
    issuer.fault = fault
    with pytest.raises(Unavailable):
        await checker.verify(token)

    refreshing = asyncio.create_task(checker.key_set.keep_fresh())
    for issuer.fault in (None, fault):
        await after_fetches()
        assert await checker.verify(token)

    issuer.fault, issuer.keys = None, []
    await after_fetches()
    with pytest.raises(InvalidToken):
        await checker.verify(token)
    refreshing.cancel()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("jwt_secret", "short"),
        ("previous_jwt_secret", SECRET),
        ("jwks_url", "http://keys.example.com/jwks"),
        ("jwks_algorithms", "HS256"),
        ("jwks_algorithms", "none"),
        ("allowed_origins", "https://app.example.com/chat"),
        ("allowed_origins", "https://*.example.com"),
        ("max_live_lag", "1s"),
    ],
)
def test_an_unsafe_setting_is_refused(name, value):
    with pytest.raises(SettingsError, match=name):
        tokens(**{name: value})


def test_the_gateway_does_not_start_without_a_way_to_ask_the_workers():
    with pytest.raises(SettingsError, match=r"worker\.internal_key"):
        KafkaBackend(settings_from({"gateway.jwt_secret": SECRET}))
