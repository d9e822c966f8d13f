"""A push in Expo's message format."""

from typing import Any

import msgspec
from msgspec.structs import replace

from tocsin.connectors.providers.apple import aps_of
from tocsin.connectors.providers.payload import Payload, fit_payload, seconds_to_live, slot_digest
from tocsin.schemas.push import Push, Target

# Apple and Google take 4,096 bytes, and Expo adds fields of its own and quotes `data` for Android.
MAX_MESSAGE_BYTES = 3300
# Expo's names for the fields of Apple's `aps`.
_NAMES = {
    "badge": "badge",
    "sound": "sound",
    "category": "categoryId",
    "interruption-level": "interruptionLevel",
}


def build_message(target: Target, push: Push, ttl: int, *, time_sensitive: bool) -> bytes:
    fixed: dict[str, Any] = {
        "to": target.token,
        "ttl": seconds_to_live(push, ttl),
        "priority": "normal" if push.quiet else "high",
    }
    if target.platform == "ios":
        fixed["mutableContent"] = True
    elif push.android_channel is not None:
        fixed["channelId"] = push.android_channel
    if push.slot is not None:
        # Android gets a `tag`. A `collapseId` would become FCM's collapse key, and FCM keeps only
        # four of those for a phone.
        name = "collapseId" if target.platform == "ios" else "tag"
        fixed[name] = slot_digest(push.workspace, push.slot)

    def encode(payload: Payload) -> bytes:
        aps = aps_of(push, payload, None, time_sensitive)
        texts = {"title": payload.title, "subtitle": payload.subtitle}
        return msgspec.json.encode(
            fixed
            | {name: aps[key] for key, name in _NAMES.items() if key in aps}
            | {name: text for name, text in texts.items() if text}
            | ({"richContent": {"image": payload.image}} if payload.image else {})
            | {
                "body": payload.body or payload.text,
                "data": replace(payload, title=None, subtitle=None, body=None, image=None),
            }
        )

    return fit_payload(target, push, encode, MAX_MESSAGE_BYTES)
