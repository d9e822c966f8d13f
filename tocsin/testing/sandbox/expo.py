"""The rules of Expo's push service: batches, tickets and receipts."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal
from uuid import uuid4

import msgspec
from msgspec import Meta, Struct

from tocsin.schemas.vocabulary import ResultClass
from tocsin.testing.sandbox.credentials import Credentials
from tocsin.testing.sandbox.records import Received, Refused, Verdict

_API = "/--/api/v2"


class _Message(Struct, forbid_unknown_fields=True, rename="camel"):
    to: Annotated[str, Meta(pattern=r"^Expo(nent)?PushToken\[.+\]$")]
    data: dict[str, Any] = {}
    title: str = ""
    subtitle: str = ""
    body: str = ""
    ttl: Annotated[int, Meta(ge=0)] = 0
    priority: Literal["default", "normal", "high"] = "default"
    sound: str | None = None
    badge: Annotated[int, Meta(ge=0)] = 0
    interruption_level: Literal["active", "critical", "passive", "time-sensitive"] = "active"
    channel_id: str = ""
    category_id: str = ""
    mutable_content: bool = False
    collapse_id: Annotated[str, Meta(max_length=64)] = ""
    tag: str = ""
    rich_content: dict[Literal["image"], str] = {}


class _Asked(Struct, forbid_unknown_fields=True):
    ids: list[str]


class ExpoService:
    """`Sandbox.expo`. Each record is one request, with its first message's token and payload."""

    name = "expo"
    stream_limits = (100, 100)

    def __init__(
        self,
        credentials: Credentials,
        script: Mapping[str | None, Verdict],
        owners: Mapping[str, tuple[str, str]],
    ) -> None:
        self.settings: dict[str, str] = {}
        # Every message that got a good ticket, in Expo's format.
        self.messages: list[dict[str, Any]] = []
        self._token, self._script, self._owners = credentials.secret.hex()[:40], script, owners
        self._uninstalled: set[str] = set()
        self._receipts: dict[str, dict[str, Any]] = {}
        self.verdicts: dict[ResultClass, Verdict] = {
            "accepted": Verdict(200),
            "disable": Verdict(200, "DeviceNotRegistered"),
            "retry": Verdict(503, "INTERNAL_SERVER_ERROR"),
            "throttled": Verdict(429, "TOO_MANY_REQUESTS"),
            "config_error": Verdict(401, "UNAUTHORIZED"),
            "program_error": Verdict(200, "MessageTooBig"),
        }

    def uninstall(self, token: str) -> None:
        """Uninstall the app. Pushes are still accepted, but receipts say `DeviceNotRegistered`."""
        self._uninstalled.add(token)

    def settings_for(self, origin: str) -> dict[str, str]:
        return {"url": origin + _API, "access_token": self._token}

    def check(self, record: Received, session: dict[str, Any]) -> None:
        if record.headers.get("authorization") != f"Bearer {self._token}":
            raise Refused(401, "UNAUTHORIZED")
        if record.headers.get("content-type") != "application/json":
            raise Refused(400, "VALIDATION_ERROR")
        try:
            if record.headers[":path"] == f"{_API}/push/send":
                self._check_messages(record)
            elif record.headers[":path"] != f"{_API}/push/getReceipts":
                raise Refused(404, "NOT_FOUND")
            elif len(msgspec.json.decode(record.body, type=_Asked).ids) > 1000:
                raise Refused(400, "PUSH_TOO_MANY_RECEIPTS")
        except (ValueError, IndexError):
            raise Refused(400, "VALIDATION_ERROR") from None

    def render(self, record: Received, verdict: Verdict) -> tuple[dict[str, str], bytes]:
        reply: dict[str, Any] = {"errors": [{"code": verdict.reason or "", "message": "No."}]}
        if verdict.status == 200 and record.token:
            reply = {"data": [self._ticket(each) for each in msgspec.json.decode(record.body)]}
        elif verdict.status == 200:
            ids = self._receipts.keys() & msgspec.json.decode(record.body)["ids"]
            reply = {"data": {name: self._receipts[name] for name in ids}}
        return {"content-type": "application/json"}, msgspec.json.encode(reply)

    def _check_messages(self, record: Received) -> None:
        messages = msgspec.json.decode(record.body, type=list[_Message])
        record.token = messages[0].to
        record.read_payload(lambda body: msgspec.json.decode(body)[0].get("data", {}))
        if len(messages) > 100:
            raise Refused(400, "PUSH_TOO_MANY_NOTIFICATIONS")
        projects: dict[str, list[str]] = {}
        for each in messages:
            projects.setdefault(self._owners.get(each.to, ("@sandbox/app",))[0], []).append(each.to)
        if len(projects) > 1:
            error = {"code": "PUSH_TOO_MANY_EXPERIENCE_IDS", "message": "No.", "details": projects}
            raise Refused(400, str(error["code"]), msgspec.json.encode({"errors": [error]}))

    def _ticket(self, message: dict[str, Any]) -> dict[str, Any]:
        standing = self._script.get(message["to"]) or self._script.get(None)
        if len(msgspec.json.encode(message)) > 4096:
            return _failure("MessageTooBig")
        if standing and standing.reason:
            return _failure(standing.reason)
        self.messages.append(message)
        is_gone, name = message["to"] in self._uninstalled, str(uuid4())
        self._receipts[name] = _failure("DeviceNotRegistered") if is_gone else {"status": "ok"}
        return {"status": "ok", "id": name}


def _failure(error: str) -> dict[str, Any]:
    return {"status": "error", "message": "No.", "details": {"error": error}}
