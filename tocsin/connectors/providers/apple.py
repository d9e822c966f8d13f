"""What an Apple device is told to do with a push, whether it goes through APNs or FCM."""

import re
from typing import Any

from tocsin.connectors.providers.payload import Payload, seconds_to_live, slot_digest
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Push
from tocsin.schemas.time import SECOND, wall_clock

MAX_PAYLOAD_BYTES = 4096
MAX_COLLAPSE_ID_BYTES = 64

# A collapse ID is hashed unless it is visible ASCII with no slash in the workspace. Anything else
# is unsafe in a header, or ambiguous.
_PLAIN = re.compile(r"[!-.0-~]+/[!-~]+")


def handling_of(push: Push, ttl: int) -> tuple[int, int, str | None]:
    """APNs's priority, expiration and collapse ID.

    The push type is always `alert`, even for a sync.
    """
    seconds, slot, is_silent = seconds_to_live(push, ttl), push.slot, KINDS[push.kind].silent
    if is_silent:
        slot = push.replaces[0] if push.replaces else slot
        # APNs stores only one push for an offline phone. While something is unread, a sync is not
        # stored, so that it cannot displace the alert.
        if _icon_badge(push) and not push.replaces_newest:
            seconds = 0
    return (
        5 if push.quiet or is_silent else 10,
        seconds and wall_clock() // SECOND + seconds,
        None if slot is None else _collapse_id(push.workspace, slot),
    )


def aps_of(push: Push, payload: Payload, group: str | None, time_sensitive: bool) -> dict[str, Any]:
    traits = KINDS[push.kind]
    if traits.silent and not push.replaces:
        return {"badge": _icon_badge(push)}
    # Send the text itself for a sync or a translation. The app may have no string for a sync, and a
    # `loc-key` would override a catalogue's text.
    body = payload.body or (payload.text if push.text or traits.silent else None)
    alert = {"body": body} if body else {"loc-key": payload.loc_key}
    if payload.title:
        alert["title"] = payload.title
    if payload.subtitle:
        alert["subtitle"] = payload.subtitle
    aps: dict[str, Any] = {"alert": alert, "badge": _icon_badge(push), "mutable-content": 1}
    if group is not None:
        aps["thread-id"] = group
    if not traits.silent:
        is_named = push.kind == "custom" or push.category != push.kind
        aps["category"] = (is_named and push.category) or payload.loc_key
    if push.quiet or traits.silent:
        aps["interruption-level"] = "passive"
    else:
        aps["sound"] = push.sound or "default"
        if push.urgency == "high" or (time_sensitive and traits.interrupts):
            aps["interruption-level"] = "time-sensitive"
    return aps


def _icon_badge(push: Push) -> int:
    return push.badge if push.total_badge is None else push.total_badge


def _collapse_id(workspace: str, slot: str) -> str:
    plain = f"{workspace}/{slot}"
    if len(plain) <= MAX_COLLAPSE_ID_BYTES and "/" not in workspace and _PLAIN.fullmatch(plain):
        return plain
    return slot_digest(workspace, slot)
