"""A push as an FCM data message, with an `apns` block for Apple's devices."""

import msgspec

from tocsin.connectors.providers.apple import MAX_PAYLOAD_BYTES, aps_of, handling_of
from tocsin.connectors.providers.payload import Payload, fit_payload, seconds_to_live, slot_digest
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Push, Target
from tocsin.schemas.vocabulary import APPLE_PLATFORMS

# FCM counts keys and values. Counting their JSON instead errs on the safe side.
MAX_DATA_BYTES = 4096
MAX_TTL_SECONDS = 28 * 24 * 3600
# FCM passes the data to APNs beside `aps`, and adds members whose size it does not document.
_ROOM_FOR_FCM = 256
# Firebase's client libraries take these out of the data, so each is sent under a second name too.
_SECOND_NAMES = {"collapse_key": "tocsin_collapse_key", "message_id": "tocsin_message_id"}

_encode = msgspec.json.Encoder().encode


def build_message(target: Target, push: Push, ttl: int, *, time_sensitive: bool = False) -> bytes:
    message: dict[str, object] = {"token": target.token}
    if target.platform in APPLE_PLATFORMS:
        message["data"], message["apns"] = _for_apple(target, push, ttl, time_sensitive)
    else:
        data = fit_payload(target, push, lambda each: _encode(_as_strings(each)), MAX_DATA_BYTES)
        message["data"] = msgspec.Raw(data)
    android = message["android"] = {
        "priority": "normal" if push.quiet or KINDS[push.kind].silent else "high",
        "ttl": f"{min(seconds_to_live(push, ttl), MAX_TTL_SECONDS)}s",
    }
    if key := _collapse_key(push):
        android["collapse_key"] = key
    return _encode({"message": message})


def _collapse_key(push: Push) -> str | None:
    """FCM's collapse key for the push, if it should have one.

    Threads get none. FCM keeps only four keys for a device, so a key for each thread would lose
    pushes.
    """
    if push.collapse_key is not None:
        return slot_digest(push.workspace, f"collapse:{push.collapse_key}")
    # Syncs share a key, because FCM discards everything stored for an offline phone once 100
    # messages without a key are waiting. A sync that withdraws notifications gets no key: no later
    # sync repeats the withdrawal, so it must not be replaced.
    takes_back = push.cleared_messages or push.cleared_keys or push.cleared_runs
    if KINDS[push.kind].silent and not takes_back:
        return slot_digest(push.workspace, "sync")
    return None


def _for_apple(target: Target, push: Push, ttl: int, time_sensitive: bool) -> tuple[object, object]:
    priority, expiration, group = handling_of(push, ttl)
    headers = {
        "apns-push-type": "alert",
        "apns-priority": str(priority),
        "apns-expiration": str(expiration),
    }
    if group is not None:
        headers["apns-collapse-id"] = group

    def as_apns_gets_it(payload: Payload) -> bytes:
        return _encode({"aps": aps_of(push, payload, group, time_sensitive)} | _as_strings(payload))

    fitted = fit_payload(target, push, as_apns_gets_it, MAX_PAYLOAD_BYTES - _ROOM_FOR_FCM)
    data = msgspec.json.decode(fitted)
    return data, {"headers": headers, "payload": {"aps": data.pop("aps")}}


def _as_strings(payload: Payload) -> dict[str, str]:
    fields = msgspec.to_builtins(payload)
    fields |= {second: fields[name] for name, second in _SECOND_NAMES.items() if name in fields}
    return {k: v if isinstance(v, str) else _encode(v).decode() for k, v in fields.items()}
