"""Message encryption for Web Push (RFC 8291): one `aes128gcm` record."""

import hmac
import os

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tocsin.connectors.providers.base64url import from_base64url

RECORD_SIZE = 4096
# Salt 16, record size 4, key length 1, key 65; then the delimiter 1 and the tag 16.
OVERHEAD_BYTES = 103
CURVE = ec.SECP256R1()


def public_bytes(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def record_keys(
    shared: bytes, auth: bytes, receiver: bytes, sender: bytes, salt: bytes
) -> tuple[AESGCM, bytes]:
    """The cipher and the nonce. Each HKDF output is one block, so each step is one HMAC."""
    key_info = b"WebPush: info\0" + receiver + sender
    material = hmac.digest(hmac.digest(auth, shared, "sha256"), key_info + b"\1", "sha256")
    secret = hmac.digest(salt, material, "sha256")
    key = hmac.digest(secret, b"Content-Encoding: aes128gcm\0\1", "sha256")[:16]
    return AESGCM(key), hmac.digest(secret, b"Content-Encoding: nonce\0\1", "sha256")[:12]


class Subscriber:
    """A browser's keys. Raises ValueError if nothing could be encrypted for them."""

    def __init__(self, p256dh: str, auth: str) -> None:
        self._key = ec.EllipticCurvePublicKey.from_encoded_point(CURVE, from_base64url(p256dh))
        self._auth = from_base64url(auth)
        if len(self._auth) != 16:
            raise ValueError("auth must be 16 bytes")

    def encrypt(
        self,
        plaintext: bytes,
        sender_key: ec.EllipticCurvePrivateKey | None = None,
        salt: bytes | None = None,
    ) -> bytes:
        """Encrypt one message. Pass `sender_key` and `salt` only for test vectors."""
        sender_key = sender_key or ec.generate_private_key(CURVE)
        salt = salt or os.urandom(16)
        sender = public_bytes(sender_key.public_key())
        shared = sender_key.exchange(ec.ECDH(), self._key)
        cipher, nonce = record_keys(shared, self._auth, public_bytes(self._key), sender, salt)
        header = salt + RECORD_SIZE.to_bytes(4) + bytes([len(sender)]) + sender
        return header + cipher.encrypt(nonce, plaintext + b"\2", None)
