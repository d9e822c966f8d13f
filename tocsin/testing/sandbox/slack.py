"""The rules of Slack's Web API, for a bot's direct messages."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from tocsin.schemas.time import SECOND, wall_clock
from tocsin.schemas.vocabulary import ResultClass
from tocsin.testing.sandbox.credentials import Credentials
from tocsin.testing.sandbox.records import Received, Refused, Verdict

_MEMBER = re.compile(r"[UW][A-Z0-9]+")
# Slack allows a message a second in a conversation, and tolerates short bursts.
_BURST = 2


class _Text(Struct, forbid_unknown_fields=True):
    type: Literal["plain_text", "mrkdwn"]
    text: Annotated[str, Meta(min_length=1, max_length=3000)]
    emoji: bool | None = None
    verbatim: bool | None = None


class _Section(Struct, tag="section", forbid_unknown_fields=True):
    text: _Text


class _Context(Struct, tag="context", forbid_unknown_fields=True):
    elements: Annotated[list[_Text], Meta(min_length=1, max_length=10)]


class _Delete(Struct, forbid_unknown_fields=True, kw_only=True):
    channel: str
    ts: str


class _Content(Struct, forbid_unknown_fields=True, kw_only=True):
    channel: str
    text: Annotated[str, Meta(min_length=1, max_length=4000)]
    blocks: Annotated[list[_Section | _Context], Meta(max_length=50)] = []
    parse: Literal["none", "full"] = "none"
    link_names: bool = False


class _Update(_Content, kw_only=True):
    ts: str


class _Post(_Content, kw_only=True):
    mrkdwn: bool = True
    unfurl_links: bool = True
    unfurl_media: bool = True


_METHODS = {"chat.postMessage": _Post, "chat.update": _Update, "chat.delete": _Delete}
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class SlackService:
    """`Sandbox.slack`. A record's `payload` is the request, and its `token` the member."""

    name = "slack"
    stream_limits = (100, 100)

    def __init__(self, credentials: Credentials) -> None:
        self.settings: dict[str, str] = {}
        self._token = f"xoxb-{credentials.secret.hex()[:32]}"
        self._messages: dict[str, dict[str, dict[str, Any]]] = {}
        self._posted_at: dict[str, list[int]] = {}
        self.verdicts: dict[ResultClass, Verdict] = {
            "accepted": Verdict(200),
            "disable": Verdict(200, "user_disabled"),
            "retry": Verdict(200, "internal_error"),
            "throttled": Verdict(429, "ratelimited"),
            "config_error": Verdict(200, "invalid_auth"),
            "program_error": Verdict(200, "invalid_blocks"),
        }

    def messages(self, member: str) -> list[dict[str, Any]]:
        """What the member sees now, oldest first, each with its `text` and `blocks`."""
        return list(self._messages.get(member, {}).values())

    def settings_for(self, origin: str) -> dict[str, str]:
        return {"url": f"{origin}/api", "token": self._token}

    def check(self, record: Received, session: dict[str, Any]) -> None:
        if record.headers.get("authorization") != f"Bearer {self._token}":
            raise Refused(200, "invalid_auth")
        if (method := _method_of(record)) == "auth.test":
            return
        if method not in _METHODS:
            raise Refused(200, "unknown_method")
        if record.headers.get("content-type") != "application/json; charset=utf-8":
            raise Refused(200, "invalid_post_type")
        try:
            msgspec.json.decode(record.body, type=_METHODS[method])
        except ValueError:
            raise Refused(200, "invalid_arguments") from None
        record.read_payload(_decode)
        channel, is_new = record.payload["channel"], method == "chat.postMessage"
        # Only a new message may name the member. The others name the conversation.
        record.token = channel if is_new else channel[1:]
        if not _MEMBER.fullmatch(record.token) or not (is_new or channel.startswith("D")):
            raise Refused(200, "channel_not_found")
        if is_new:
            self._count(record)
        elif record.payload["ts"] not in self._messages.get(record.token, ()):
            raise Refused(200, "message_not_found")

    def render(self, record: Received, verdict: Verdict) -> tuple[dict[str, str], bytes]:
        headers = {"content-type": "application/json; charset=utf-8"}
        if verdict.reason or verdict.status != 200:
            headers |= {"retry-after": "1"} if verdict.status == 429 else {}
            return headers, msgspec.json.encode({"ok": False, "error": verdict.reason or ""})
        if not (fields := record.payload):
            return headers, b'{"ok":true}'
        own = self._messages.setdefault(record.token, {})
        ts = fields.get("ts") or "{}.{:06}".format(*divmod(wall_clock(), SECOND))
        if _method_of(record) == "chat.delete":
            own.pop(ts, None)
        else:
            own[ts] = {"text": fields["text"], "blocks": fields.get("blocks", [])}
        return headers, msgspec.json.encode({"ok": True, "channel": f"D{record.token}", "ts": ts})

    def _count(self, record: Received) -> None:
        recent = [at for at in self._posted_at.get(record.token, ()) if at > record.time - SECOND]
        if len(recent) >= _BURST:
            raise Refused(429, "ratelimited")
        self._posted_at[record.token] = [*recent, record.time]


def _method_of(record: Received) -> str:
    return record.headers[":path"].removeprefix("/api/")
