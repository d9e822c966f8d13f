"""Sealing a preview for one device: HPKE (RFC 9180) in base mode."""

from functools import cache
from typing import TYPE_CHECKING

from tocsin.connectors.providers.base64url import from_base64url, to_base64url

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.hpke import Suite

# The sender's public key and the tag.
_OVERHEAD_BYTES = 32 + 16


@cache
def suite() -> "Suite":
    from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite

    return Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.CHACHA20_POLY1305)


def seal(plaintext: bytes, public_key: str, nid: str) -> str | None:
    """Encrypt for a device's key. None if the key is unusable, such as one of all zeros."""
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

    try:
        key = X25519PublicKey.from_public_bytes(from_base64url(public_key))
        return to_base64url(suite().encrypt(plaintext, key, info=nid.encode()))
    except ValueError:
        return None


def sealed_length(plaintext: bytes) -> int:
    return -((len(plaintext) + _OVERHEAD_BYTES) * 4 // -3)
