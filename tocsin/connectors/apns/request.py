"""A push as APNs wants it: headers and body."""

import re
import time
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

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
) -> tuple[dict[str, str], bytes]:
    seconds = seconds_to_live(push, ttl)
    headers = {
        "apns-topic": topic,
        # A badge needs the type `alert`, even with nothing to show.
        "apns-push-type": "alert",
        "apns-priority": "5" if push.quiet or KINDS[push.kind].silent else "10",
        "apns-expiration": str(int(time.time()) + seconds) if seconds else "0",
        "apns-id": push.nid,
    }
    group = None
    if push.slot is not None:
        group = headers["apns-collapse-id"] = _collapse_id(push.workspace, push.slot)

    def encode(payload: Payload) -> bytes:
        aps = _aps(payload, group, time_sensitive)
        if payload.title or payload.subtitle or payload.body:
            # They are in the alert already, and room is short.
            payload = replace(payload, title=None, subtitle=None, body=None)
        return _encode({"aps": aps, "tocsin": payload})

    return headers, fit_payload(target, push, encode, MAX_PAYLOAD_BYTES)


@lru_cache(maxsize=1024)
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
    if KINDS[payload.kind].silent:
        return {"badge": payload.badge}
    alert: dict[str, str | None]
    alert = {"body": payload.body} if payload.body else {"loc-key": payload.loc_key}
    if payload.title:
        alert["title"] = payload.title
    if payload.subtitle:
        alert["subtitle"] = payload.subtitle
    aps: dict[str, Any] = {"alert": alert, "badge": payload.badge, "mutable-content": 1}
    if group is not None:
        aps["thread-id"] = group
    if payload.quiet:
        aps["interruption-level"] = "passive"
    else:
        aps["sound"] = "default"
        if time_sensitive and KINDS[payload.kind].interrupts:
            aps["interruption-level"] = "time-sensitive"
    return aps
