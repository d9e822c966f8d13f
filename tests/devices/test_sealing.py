"""Sealed previews, opened by RFC 9180's own steps."""

import hmac
import json
import re
from pathlib import Path

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from tests.providers.support import a_push
from tocsin.connectors.providers import fit_payload
from tocsin.connectors.providers.base64url import from_base64url
from tocsin.schemas.push import Content, Target

PAGE = (Path(__file__).parents[2] / "docs/payloads.md").read_text()
VECTOR = dict(re.findall(r"(.+?)  +(.+)", re.search(r"```text\n(.*?)```", PAGE, re.S)[1]))


def opened(sealed, nid):
    def extract(suite, salt, label, material):
        return hmac.digest(salt, b"HPKE-v1" + suite + label + material, "sha256")

    def expand(suite, key, label, info, size):
        labelled = size.to_bytes(2) + b"HPKE-v1" + suite + label + info
        return hmac.digest(key, labelled + b"\1", "sha256")[:size]

    kem, suite, raw = b"KEM\0\x20", b"HPKE\0\x20\0\1\0\3", from_base64url(sealed)
    own = X25519PrivateKey.from_private_bytes(from_base64url(VECTOR["private key"]))
    agreed = extract(
        kem, b"", b"eae_prk", own.exchange(X25519PublicKey.from_public_bytes(raw[:32]))
    )
    shared = expand(
        kem, agreed, b"shared_secret", raw[:32] + from_base64url(VECTOR["keys.seal"]), 32
    )
    context = b"\0" + extract(suite, b"", b"psk_id_hash", b"")
    context += extract(suite, b"", b"info_hash", nid.encode())
    secret = extract(suite, shared, b"secret", b"")
    cipher = ChaCha20Poly1305(expand(suite, secret, b"key", context, 32))
    return cipher.decrypt(expand(suite, secret, b"base_nonce", context, 12), raw[32:], b"").decode()


def encoded(push, mode, key=VECTOR["keys.seal"]):
    target = Target("apns", "t", "ios", payload_mode=mode, seal=key)
    return fit_payload(target, push, msgspec.json.encode, 2000)


def test_the_manual_s_vector():
    assert opened(VECTOR["sealed"], VECTOR["nid"]) == VECTOR["plaintext"]


def test_sealed_is_id_only_with_the_rest_of_full_inside():
    push = a_push(content=Content("t", "s", "b", "u", {"r": 1}), channel_id="c", author_id="a")
    sealed, bare, full = (json.loads(encoded(push, mode)) for mode in ("sealed", "id_only", "full"))
    assert "=" not in (box := sealed.pop("sealed"))
    assert (sealed, bare | json.loads(opened(box, push.nid))) == (bare, full)


@pytest.mark.parametrize("character", ["a", "🇵🇱", "\1"])
def test_text_is_cut_to_fit_before_it_is_sealed(character):
    push = a_push(content=Content(body=character * 3000))
    sent = encoded(push, "sealed")
    assert 1985 < len(sent) <= 2000
    body = json.loads(opened(json.loads(sent)["sealed"], push.nid))["body"]
    assert body.replace(character, "") == "…"


def test_an_unusable_key_costs_the_text_and_not_the_push():
    push = a_push(content=Content(body="secret"))
    assert encoded(push, "sealed", "A" * 43) == encoded(push, "id_only")
