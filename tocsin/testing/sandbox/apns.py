"""The rules of APNs."""

import re
import time
import uuid
from collections.abc import Mapping
from typing import Any

import jwt
import msgspec

from tocsin.schemas.time import MILLISECOND, wall_clock
from tocsin.schemas.vocabulary import ResultClass
from tocsin.testing.sandbox.credentials import SANDBOX_KEY_ID, TEAM_ID, Credentials
from tocsin.testing.sandbox.records import Received, Refused, Verdict

_PREFIX = "/3/device/"
_TOKEN = re.compile(r"(?:[0-9a-fA-F]{2}){1,256}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PUSH_TYPES = frozenset({"alert", "background", "voip", "liveactivity", "location", "mdm"})


class ApnsService:
    name = "apns"
    stream_limits = (1, 1000)

    def __init__(
        self, credentials: Credentials, environment: str, owners: Mapping[str, tuple[str, str]]
    ) -> None:
        self._credentials = credentials
        self._environment = environment
        self._owners = owners
        self._verified: dict[str, tuple[str, int]] = {}
        self.verdicts: dict[ResultClass, Verdict] = {
            "accepted": Verdict(200),
            "disable": Verdict(410, "Unregistered"),
            "retry": Verdict(503, "ServiceUnavailable"),
            "throttled": Verdict(429, "TooManyRequests"),
            "config_error": Verdict(403, "InvalidProviderToken"),
            "program_error": Verdict(400, "BadCollapseId"),
        }

    def check(self, record: Received, session: dict[str, Any]) -> None:
        headers = record.headers
        record.environment = self._environment
        if not headers[":path"].startswith(_PREFIX):
            raise Refused(404, "BadPath")
        record.token = headers[":path"].removeprefix(_PREFIX)
        if not record.body:
            raise Refused(400, "PayloadEmpty")
        try:
            record.read_payload(_payload)
        except (ValueError, TypeError, AttributeError):
            raise Refused(400, "PayloadEmpty") from None
        self._authenticate(headers.get("authorization", ""), session)
        if not headers.get("apns-topic"):
            raise Refused(400, "MissingTopic")
        check_headers(headers)
        if len(record.body) > 4096:
            raise Refused(413, "PayloadTooLarge")
        if not record.token:
            raise Refused(400, "MissingDeviceToken")
        here = (headers["apns-topic"], self._environment)
        topic, environment = self._owners.get(record.token, here)
        if environment != self._environment or not _TOKEN.fullmatch(record.token):
            raise Refused(400, "BadDeviceToken")
        if topic != headers["apns-topic"]:
            raise Refused(400, "DeviceTokenNotForTopic")

    def render(self, record: Received, verdict: Verdict) -> tuple[dict[str, str], bytes]:
        headers = {"apns-id": record.headers.get("apns-id") or str(uuid.uuid4())}
        if verdict.reason is None:
            return headers, b""
        body: dict[str, object] = {"reason": verdict.reason}
        if verdict.status == 410:
            body["timestamp"] = (verdict.invalid_since or wall_clock()) // MILLISECOND
        return headers, msgspec.json.encode(body)

    def _authenticate(self, header: str, session: dict[str, Any]) -> None:
        if not header.startswith("bearer "):
            raise Refused(403, "MissingProviderToken")
        key_id, issued = self._verified.get(header) or self._verify(header)
        keys = self._credentials
        if key_id not in (keys.apns_key_id, keys.apns_sandbox_key and SANDBOX_KEY_ID):
            raise Refused(403, "InvalidProviderToken")
        if keys.apns_sandbox_key and (key_id == SANDBOX_KEY_ID) != (self._environment == "sandbox"):
            raise Refused(403, "BadEnvironmentKeyIdInToken")
        if time.time() - issued > 3600:
            raise Refused(403, "ExpiredProviderToken")
        last_header, last_key_id, last_issued = session.get("credentials", (header, key_id, issued))
        if key_id != last_key_id:
            raise Refused(403, "UnrelatedKeyIdInToken")
        if header != last_header and abs(issued - last_issued) < 20 * 60:
            raise Refused(429, "TooManyProviderTokenUpdates")
        session["credentials"] = header, key_id, issued

    def _verify(self, header: str) -> tuple[str, int]:
        keys, text = self._credentials, header.removeprefix("bearer ")
        try:
            is_second = jwt.get_unverified_header(text).get("kid") == SANDBOX_KEY_ID
            token = jwt.decode_complete(
                text,
                (is_second and keys.apns_sandbox_key) or keys.apns_key,
                algorithms=["ES256"],
                issuer=TEAM_ID,
                options={"require": ["iss", "iat"]},
                leeway=60,
            )
        except jwt.InvalidTokenError:
            raise Refused(403, "InvalidProviderToken") from None
        found = self._verified[header] = token["header"].get("kid", ""), token["payload"]["iat"]
        return found


def check_headers(headers: dict[str, str]) -> None:
    if headers.get("apns-push-type") not in _PUSH_TYPES:
        raise Refused(400, "InvalidPushType")
    if "apns-id" in headers and not _UUID.fullmatch(headers["apns-id"]):
        raise Refused(400, "BadMessageId")
    if headers.get("apns-priority", "10") not in ("1", "5", "10"):
        raise Refused(400, "BadPriority")
    if not headers.get("apns-expiration", "0").isdigit():
        raise Refused(400, "BadExpirationDate")
    if len(headers.get("apns-collapse-id", "")) > 64:
        raise Refused(400, "BadCollapseId")


def _payload(body: bytes) -> dict[str, Any]:
    message = msgspec.json.decode(body)
    alert = message.get("aps", {}).get("alert", {})
    shown = {field: alert[field] for field in ("title", "subtitle", "body") if field in alert}
    fields = message.get("tocsin", {})
    if shown.get("body") == fields.get("text"):
        shown.pop("body", None)
    return {**fields, **shown}
