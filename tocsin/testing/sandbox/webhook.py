"""A receiver of webhooks that verifies them as Standard Webhooks says."""

import hmac
import time
from base64 import b64encode
from typing import Any

import msgspec

from tocsin.schemas.vocabulary import ResultClass
from tocsin.testing.sandbox.credentials import Credentials
from tocsin.testing.sandbox.records import Received, Refused, Verdict

_TOLERANCE_SECONDS = 300


class _Event(msgspec.Struct, forbid_unknown_fields=True):
    type: str
    timestamp: str
    data: dict[str, Any]


_decode = msgspec.json.Decoder(_Event).decode


class WebhookService:
    """`Sandbox.webhook`."""

    name = "webhook"
    stream_limits = (100, 100)

    def __init__(self, credentials: Credentials) -> None:
        self.settings: dict[str, str] = {}
        self._key = hmac.digest(credentials.secret, b"webhook", "sha256")
        self.verdicts: dict[ResultClass, Verdict] = {
            "accepted": Verdict(204),
            "disable": Verdict(410),
            "retry": Verdict(503),
            "throttled": Verdict(429),
            "config_error": Verdict(401),
            "program_error": Verdict(400),
        }

    def settings_for(self, origin: str) -> dict[str, str]:
        return {"url": f"{origin}/hooks", "secrets": f"whsec_{b64encode(self._key).decode()}"}

    def check(self, record: Received, session: dict[str, Any]) -> None:
        headers = record.headers
        name, seconds = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
        if not name or "." in name or not seconds.isdecimal():
            raise Refused(400, "BadHeaders")
        if abs(time.time() - int(seconds)) > _TOLERANCE_SECONDS:
            raise Refused(401, "BadTimestamp")
        digest = hmac.digest(self._key, f"{name}.{seconds}.".encode() + record.body, "sha256")
        if f"v1,{b64encode(digest).decode()}" not in headers.get("webhook-signature", "").split():
            raise Refused(401, "BadSignature")
        if headers.get("content-type") != "application/json":
            raise Refused(415, "BadContentType")
        try:
            record.read_payload(lambda body: _decode(body).data)
        except ValueError:
            raise Refused(400, "BadBody") from None
        record.token = str(record.payload.get("to", ""))

    def render(self, record: Received, verdict: Verdict) -> tuple[dict[str, str], bytes]:
        return {}, (verdict.reason or "").encode()
