"""Identifying the sender to a push service (RFC 8292)."""

import time

import jwt
from cachetools import TTLCache, cached
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tocsin.connectors.providers.base64url import from_base64url, to_base64url
from tocsin.connectors.providers.keys import p256_key
from tocsin.connectors.providers.webpush.encryption import CURVE, public_bytes

# The RFC allows a token to last 24 hours, and Apple wants at most one renewal an hour.
TOKEN_SECONDS = 12 * 3600
RENEWAL_SECONDS = 6 * 3600
MAX_CACHED_TOKENS = 1024


def new_private_key() -> bytes:
    key = ec.generate_private_key(CURVE)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


class Vapid:
    def __init__(self, subject: str, key_file: bytes) -> None:
        self._subject = subject
        self._key = _private_key(key_file)
        self.public_key = to_base64url(public_bytes(self._key.public_key()))
        headers = TTLCache[object, str, float](MAX_CACHED_TOKENS, RENEWAL_SECONDS, time.time)
        self.authorization = cached(headers)(self._sign)

    def _sign(self, origin: str) -> str:
        claims = {"aud": origin, "exp": int(time.time()) + TOKEN_SECONDS, "sub": self._subject}
        return f"vapid t={jwt.encode(claims, self._key, 'ES256')}, k={self.public_key}"


def _private_key(content: bytes) -> ec.EllipticCurvePrivateKey:
    """Read a key in PEM, or as the 32 bytes in base64url that web-push libraries generate."""
    try:
        raw = from_base64url(content.decode().strip())
    except ValueError:
        raw = b""
    if len(raw) == 32:
        return ec.derive_private_key(int.from_bytes(raw), CURVE)
    return p256_key(content)
