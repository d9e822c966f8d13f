"""A push as APNs wants it: headers and body."""

import re
import time
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from tocsin.connectors.apns.connection import Field
from tocsin.connectors.providers.payload import Payload, fit_payload, seconds_to_live, slot_digest
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Push, Target

MAX_PAYLOAD_BYTES = 4096
MAX_COLLAPSE_ID_BYTES = 64

# Visible ASCII, with no slash in the workspace: anything else is unsafe in a header, or ambiguous.
_PLAIN_WORKSPACE = re.compile(r"[!-.0-~]+")
_PLAIN_SLOT = re.compile(r"[!-~]+")
_encode = msgspec.json.Encoder().encode


def build_request(
    target: Target, push: Push, *, topic: str, ttl: int, time_sensitive: bool
) -> tuple[list[Field], bytes]:
    seconds = seconds_to_live(push, ttl)
    # Apple asks that values which never repeat stay out of the HPACK table.
    fields = [
        (b":path", b"/3/device/" + _path_segment(target.token).encode(), True),
        (b"apns-topic", topic.encode(), False),
        # A badge needs the type `alert`, even with nothing to show.
        (b"apns-push-type", b"alert", False),
        (b"apns-priority", b"5" if push.quiet or KINDS[push.kind].silent else b"10", False),
        (b"apns-expiration", b"%d" % (time.time() + seconds) if seconds else b"0", True),
        (b"apns-id", push.nid.encode(), True),
    ]
    group = None
    if push.slot is not None:
        group = _collapse_id(push.workspace, push.slot)
        fields.append((b"apns-collapse-id", group.encode(), True))

    def encode(payload: Payload) -> bytes:
        aps = _aps(payload, group, time_sensitive)
        if payload.title or payload.subtitle or payload.body:
            # They are in the alert already, and room is short.
            payload = replace(payload, title=None, subtitle=None, body=None)
        return _encode({"aps": aps, "tocsin": payload})

    return fields, fit_payload(target, push, encode, MAX_PAYLOAD_BYTES)


def _path_segment(token: str) -> str:
    if token.isascii() and token.isalnum():
        return token
    # A URL parser would take a segment of dots, even escaped ones, as a step up the path.
    return quote(token, safe="").replace(".", "%252E")


def _collapse_id(workspace: str, slot: str) -> str:
    plain = f"{workspace}/{slot}"
    if (
        len(plain) <= MAX_COLLAPSE_ID_BYTES
        and _PLAIN_WORKSPACE.fullmatch(workspace)
        and _PLAIN_SLOT.fullmatch(slot)
    ):
        return plain
    return slot_digest(workspace, slot)


def _aps(payload: Payload, group: str | None, time_sensitive: bool) -> dict[str, Any]:
    badge = payload.badge if payload.total_badge is None else payload.total_badge
    if KINDS[payload.kind].silent:
        return {"badge": badge}
    alert: dict[str, str | None]
    alert = {"body": payload.body} if payload.body else {"loc-key": payload.loc_key}
    if payload.title:
        alert["title"] = payload.title
    if payload.subtitle:
        alert["subtitle"] = payload.subtitle
    aps: dict[str, Any] = {"alert": alert, "badge": badge, "mutable-content": 1}
    if group is not None:
        aps["thread-id"] = group
    if payload.quiet:
        aps["interruption-level"] = "passive"
    else:
        aps["sound"] = "default"
        if time_sensitive and KINDS[payload.kind].interrupts:
            aps["interruption-level"] = "time-sensitive"
    return aps
