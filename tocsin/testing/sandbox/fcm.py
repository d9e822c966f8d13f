"""The rules of FCM, and of the OAuth endpoint that hands out its access tokens."""

import re
import secrets
import time
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import parse_qsl

import jwt
import msgspec
from aiohttp import web

from tocsin.schemas.vocabulary import ResultClass
from tocsin.testing.sandbox.apns import check_headers
from tocsin.testing.sandbox.credentials import CLIENT_EMAIL, Credentials
from tocsin.testing.sandbox.records import Received, Refused, Verdict

_PATH = re.compile(r"/v1/projects/([^/]+)/messages:send")
_TOKEN = re.compile(r"[\w:.-]{1,4096}", re.ASCII)
_TTL = re.compile(r"(\d{1,7})(\.\d{1,9})?s")
_RESERVED = re.compile(r"from$|message_type$|google|gcm")
_TAKEN_BACK = ("cleared_messages", "cleared_keys", "cleared_runs")
_LISTS = ("cleared", "cleared_todos", "cleared_entries", *_TAKEN_BACK, "unread", "open_todos")
_NOT_TEXT = (
    "v",
    "badge",
    "total_badge",
    "count",
    "quiet",
    "routing",
    "as_of",
    "actor_count",
    "actions",
    *_LISTS,
)
_FCM_CODES = frozenset(
    {"UNREGISTERED", "SENDER_ID_MISMATCH", "INVALID_ARGUMENT", "THIRD_PARTY_AUTH_ERROR"}
    | {"QUOTA_EXCEEDED", "INTERNAL", "UNAVAILABLE", "UNSPECIFIED_ERROR"}
)
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class _Android(msgspec.Struct, forbid_unknown_fields=True):
    priority: Literal["normal", "high", "NORMAL", "HIGH"] = "normal"
    ttl: str = "2419200s"
    collapse_key: str | None = None


class _Apns(msgspec.Struct, forbid_unknown_fields=True):
    headers: dict[str, str] = {}
    payload: dict[str, Any] = {}


class _Message(msgspec.Struct, forbid_unknown_fields=True):
    token: str
    data: dict[str, str] = {}
    android: _Android = msgspec.field(default_factory=_Android)
    apns: _Apns | None = None


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    message: _Message


_decode_request = msgspec.json.Decoder(_Request).decode


class OAuth:
    """Google's token endpoint, over HTTP/1.1."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self.requests = 0
        self.lifetime_seconds = 3600
        # A status and an OAuth error code, to fail every request with.
        self.failure: tuple[int, str] | None = None
        self.expiries: dict[str, float] = {}

    async def serve(self, request: web.BaseRequest) -> web.Response:
        status, fields = self._grant(dict(parse_qsl(await request.text())))
        return web.json_response(fields, status=status)

    def _grant(self, form: dict[str, str]) -> tuple[int, dict[str, object]]:
        self.requests += 1
        if self.failure is not None:
            return self.failure[0], {"error": self.failure[1]}
        if form.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
            return 400, {"error": "unsupported_grant_type"}
        try:
            claims = jwt.decode(
                form.get("assertion", ""),
                self._credentials.fcm_key,
                algorithms=["RS256"],
                audience="https://oauth2.googleapis.com/token",
                issuer=CLIENT_EMAIL,
                options={"require": ["iat", "exp", "scope"]},
                leeway=60,
            )
        except jwt.InvalidTokenError:
            return 400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
        if "https://www.googleapis.com/auth/firebase.messaging" not in claims["scope"].split():
            return 400, {"error": "invalid_scope"}
        token = secrets.token_urlsafe(48)
        self.expiries[f"Bearer {token}"] = time.time() + self.lifetime_seconds
        return 200, {"access_token": token, "expires_in": self.lifetime_seconds}


class FcmService:
    name = "fcm"
    stream_limits = (100, 100)

    def __init__(self, oauth: OAuth, owners: Mapping[str, tuple[str, str]]) -> None:
        self._oauth = oauth
        self._owners = owners
        self.verdicts: dict[ResultClass, Verdict] = {
            "accepted": Verdict(200),
            "disable": Verdict(404, "UNREGISTERED"),
            "retry": Verdict(503, "UNAVAILABLE"),
            "throttled": Verdict(429, "QUOTA_EXCEEDED"),
            "config_error": Verdict(403, "PERMISSION_DENIED"),
            "program_error": Verdict(400, "INVALID_ARGUMENT"),
        }

    def check(self, record: Received, session: dict[str, Any]) -> None:
        path = _PATH.fullmatch(record.headers[":path"])
        if path is None:
            raise Refused(404, "NOT_FOUND")
        try:
            message = _decode_request(record.body).message
            record.token = message.token
            record.read_payload(_payload)
        except ValueError:
            raise _invalid("message") from None
        if self._oauth.expiries.get(record.headers.get("authorization", ""), 0) < time.time():
            raise Refused(401, "UNAUTHENTICATED")
        size = sum(len(key.encode()) + len(value.encode()) for key, value in message.data.items())
        if size > 4096 or any(map(_RESERVED.match, message.data)):
            raise _invalid("message.data")
        if message.apns is not None:
            try:
                check_headers({"apns-push-type": "alert"} | message.apns.headers)
            except Refused:
                raise _invalid("message.apns.headers") from None
            if len(msgspec.json.encode(message.data | message.apns.payload)) > 4096:
                raise _invalid("message.apns.payload")
        ttl = _TTL.fullmatch(message.android.ttl)
        if ttl is None or int(ttl[1]) > 2_419_200:
            raise _invalid("message.android.ttl")
        if not _TOKEN.fullmatch(message.token):
            raise _invalid("message.token")
        if (owner := self._owners.get(message.token)) and owner[0] != path[1]:
            raise Refused(403, "SENDER_ID_MISMATCH")

    def render(self, record: Received, verdict: Verdict) -> tuple[dict[str, str], bytes]:
        headers = {"content-type": "application/json; charset=UTF-8"}
        if verdict.status == 200:
            return headers, b'{"name":"projects/-/messages/0:%d"}' % record.time
        details: list[dict[str, object]] = []
        if verdict.reason in _FCM_CODES:
            kind = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
            details.append({"@type": kind, "errorCode": verdict.reason})
        return headers, _error(verdict.status, details)


def _error(status: int, details: list[dict[str, object]]) -> bytes:
    error = {"code": status, "message": "Refused.", "status": _STATUS_NAMES.get(status, "UNKNOWN")}
    return msgspec.json.encode({"error": error | ({"details": details} if details else {})})


def _invalid(field: str) -> Refused:
    violation: dict[str, object] = {
        "@type": "type.googleapis.com/google.rpc.BadRequest",
        "fieldViolations": [{"field": field}],
    }
    return Refused(400, "INVALID_ARGUMENT", _error(400, [violation]))


def _payload(body: bytes) -> dict[str, Any]:
    """The payload as an app sees it, after the client library's stripping and its own decoding."""
    message = _decode_request(body).message
    # Android's library hides `collapse_key` from the app. On iOS, React Native's and Flutter's also
    # hide `message_id`.
    stripped = ("collapse_key",) if message.apns is None else ("collapse_key", "message_id")
    data = {
        key.removeprefix("tocsin_"): value
        for key, value in message.data.items()
        if key not in stripped
    }
    return data | {key: msgspec.json.decode(data[key]) for key in _NOT_TEXT if key in data}
