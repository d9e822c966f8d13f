"""The sandbox's certificate authority and provider keys. Existing files are reused."""

import hashlib
import json
import os
import ssl
from collections.abc import Callable
from pathlib import Path

import trustme
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from tocsin.connectors.providers.keys import p256_key
from tocsin.connectors.providers.webpush.encryption import public_bytes
from tocsin.connectors.providers.webpush.vapid import new_private_key

TOPIC = "com.example.chat"
TEAM_ID = "SANDBOX001"
SANDBOX_KEY_ID = "SANDBOXKEY"
PROJECT_ID = "tocsin-sandbox"
CLIENT_EMAIL = f"sender@{PROJECT_ID}.example"


class Credentials:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.ca_file = directory / "ca.pem"
        self.server_file = directory / "server.pem"
        self.apns_key_file = directory / "apns.p8"
        self.apns_key_id_file = directory / "apns-key-id"
        # While this is set, each of APNs's environments refuses the other's key.
        self.apns_sandbox_key: ec.EllipticCurvePublicKey | None = None
        self.fcm_key_file = directory / "fcm.pem"
        self.fcm_file = directory / "fcm.json"
        self.vapid_file = directory / "vapid.pem"
        if not (self.ca_file.exists() and self.server_file.exists()):
            authority = trustme.CA(organization_name="Tocsin sandbox", path_length=0)
            server = authority.issue_cert("localhost", "127.0.0.1")
            # The authority's key is not kept.
            _write(self.ca_file, authority.cert_pem.bytes())
            key = _pkcs8(p256_key(server.private_key_pem.bytes()))  # Java reads no other form
            _write(self.server_file, server.cert_chain_pems[0].bytes() + key)
        # Subscriptions are derived from this secret, so they survive a restart.
        self.secret = hashlib.sha256(self.server_file.read_bytes()).digest()

    def tls_context(self, protocol: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.server_file)
        context.set_alpn_protocols([protocol])
        return context

    def apns_settings(self, production_url: str, sandbox_url: str) -> dict[str, str]:
        return {
            "apns.topic": TOPIC,
            "apns.team_id": TEAM_ID,
            "apns.key_file": str(self.apns_key_file),
            "apns.key_id_file": str(self.apns_key_id_file),
            "apns.production_url": production_url,
            "apns.sandbox_url": sandbox_url,
            "apns.ca_file": str(self.ca_file),
        }

    def issue_apns_sandbox_key(self) -> dict[str, str]:
        path = self.apns_key_file.with_name("apns-sandbox.p8")
        _write(path, pem := new_private_key())
        self.apns_sandbox_key = p256_key(pem).public_key()
        return {"apns.sandbox_key_file": str(path), "apns.sandbox_key_id": SANDBOX_KEY_ID}

    def issue_keys(self, token_uri: str, *, replace: bool) -> None:
        def key_in(path: Path, make: Callable[[], bytes]) -> bytes:
            if replace or not path.exists():
                _write(path, make())
            return path.read_bytes()

        self.apns_key = p256_key(key_in(self.apns_key_file, new_private_key)).public_key()
        self.apns_key_id = hashlib.sha256(public_bytes(self.apns_key)).hexdigest()[:10].upper()
        _write(self.apns_key_id_file, f"{self.apns_key_id}\n".encode())
        self.vapid_key = p256_key(key_in(self.vapid_file, new_private_key)).public_key()
        pem = key_in(self.fcm_key_file, lambda: _pkcs8(rsa.generate_private_key(65537, 2048)))
        key = load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
        assert isinstance(key, rsa.RSAPrivateKey)
        self.fcm_key = key.public_key()
        account = {
            "type": "service_account",
            "project_id": PROJECT_ID,
            "private_key": pem.decode(),
            "client_email": CLIENT_EMAIL,
            "token_uri": token_uri,
        }
        _write(self.fcm_file, json.dumps(account, indent=2).encode())


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
    draft.replace(path)


def _pkcs8(key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
