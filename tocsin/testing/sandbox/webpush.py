"""The rules of a Web Push service, and the browsers behind it."""

import hmac
import re
import secrets
import time
from functools import lru_cache
from typing import Any

import jwt
import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec

from tocsin.connectors.providers.base64url import to_base64url
from tocsin.connectors.providers.webpush.encryption import CURVE, public_bytes, record_keys
from tocsin.schemas.vocabulary import ResultClass
from tocsin.testing.sandbox.credentials import Credentials
from tocsin.testing.sandbox.records import Received, Refused, Subscription, Verdict

_PATH = re.compile(r"/push/[0-9a-f]{32}")
_VAPID = re.compile(r"vapid t=([\w.-]+), ?k=([\w-]+)", re.ASCII)
_TOPIC = re.compile(r"[\w-]{1,32}", re.ASCII)
_decode_payload = msgspec.json.Decoder(dict[str, Any]).decode


class WebPushService:
    name = "webpush"
    stream_limits = (100, 100)

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._verified: dict[tuple[str, str], tuple[object, float]] = {}
        # The endpoints of Firefox for Android, which have a lower size limit.
        self.bridged: set[str] = set()
        self.verdicts: dict[ResultClass, Verdict] = {
            "accepted": Verdict(201),
            "disable": Verdict(410),
            "retry": Verdict(503),
            "throttled": Verdict(429),
            "config_error": Verdict(403),
            "program_error": Verdict(400),
        }

    def subscription(self, origin: str) -> Subscription:
        path = f"/push/{secrets.token_hex(16)}"
        _, public, auth = _browser(self._credentials.secret, path)
        return Subscription(origin + path, to_base64url(public), to_base64url(auth))

    def check(self, record: Received, session: dict[str, Any]) -> None:
        headers = record.headers
        origin = f"https://{headers.get(':authority')}"
        record.token = origin + headers[":path"]
        if not _PATH.fullmatch(headers[":path"]):
            raise Refused(404, "NoSuchSubscription")
        if len(record.body) > (2744 if record.token in self.bridged else 4096):
            raise Refused(413, "PayloadTooLarge")
        if headers.get("content-encoding") != "aes128gcm":
            raise Refused(400, "BadContentEncoding")
        try:
            record.body = self._decrypt(headers[":path"], record.body)
            record.read_payload(_decode_payload)
        except (ValueError, InvalidTag):
            raise Refused(400, "CannotDecrypt") from None
        self._authenticate(headers.get("authorization", ""), origin)
        if not headers.get("ttl", "").isdigit():
            raise Refused(400, "BadTtl")
        if headers.get("urgency", "normal") not in ("very-low", "low", "normal", "high"):
            raise Refused(400, "BadUrgency")
        if "topic" in headers and not _TOPIC.fullmatch(headers["topic"]):
            raise Refused(400, "BadWebPushTopic")

    def render(self, record: Received, verdict: Verdict) -> tuple[dict[str, str], bytes]:
        if verdict.status < 400:
            # A redirect gets a location too, so that a test would notice a client following it.
            return {"location": f"/message/{record.time}"}, b""
        return {}, msgspec.json.encode({"reason": verdict.reason}) if verdict.reason else b""

    def _decrypt(self, path: str, body: bytes) -> bytes:
        key, public, auth = _browser(self._credentials.secret, path)
        salt, record_size, sender, record = body[:16], body[16:20], body[21:86], body[86:]
        if body[20:21] != b"\x41" or len(record) > int.from_bytes(record_size):
            raise ValueError("not one record with a 65-byte key")
        sender_key = ec.EllipticCurvePublicKey.from_encoded_point(CURVE, sender)
        cipher, nonce = record_keys(key.exchange(ec.ECDH(), sender_key), auth, public, sender, salt)
        padded = cipher.decrypt(nonce, record, None).rstrip(b"\0")
        if not padded.endswith(b"\2"):
            raise ValueError("no delimiter")
        return padded[:-1]

    def _authenticate(self, header: str, origin: str) -> None:
        key, expiry = self._verified.get((header, origin)) or self._verify(header, origin)
        if key is not self._credentials.vapid_key or not 0 < expiry - time.time() <= 24 * 3600:
            raise Refused(403, "BadJwtToken")

    def _verify(self, header: str, origin: str) -> tuple[object, float]:
        key = self._credentials.vapid_key
        found = _VAPID.fullmatch(header)
        if found is None:
            raise Refused(401, "BadAuthorizationHeader")
        if found[2] != to_base64url(public_bytes(key)):
            raise Refused(403, "VapidPkHashMismatch")
        try:
            claims = jwt.decode(
                found[1], key, ["ES256"], audience=origin, options={"require": ["exp", "sub"]}
            )
        except jwt.InvalidTokenError:
            raise Refused(403, "BadJwtToken") from None
        if not claims["sub"].startswith(("mailto:", "https:")):
            raise Refused(403, "BadJwtToken")
        verified = self._verified[header, origin] = key, claims["exp"]
        return verified


@lru_cache(maxsize=10_000)
def _browser(secret: bytes, path: str) -> tuple[ec.EllipticCurvePrivateKey, bytes, bytes]:
    """The private key, public key and auth secret behind an endpoint."""
    seed = hmac.digest(secret, path.encode(), "sha512")
    key = ec.derive_private_key(int.from_bytes(seed[:31]) + 1, CURVE)
    return key, public_bytes(key.public_key()), seed[-16:]
