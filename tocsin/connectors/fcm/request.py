"""A push as an FCM data message."""

import msgspec

from tocsin.connectors.providers.payload import Payload, fit_payload, seconds_to_live, slot_digest
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Push, Target

# FCM counts keys and values. Counting their JSON instead errs on the safe side.
MAX_DATA_BYTES = 4096
MAX_TTL_SECONDS = 28 * 24 * 3600

_encode = msgspec.json.Encoder().encode


def build_message(target: Target, push: Push, ttl: int) -> bytes:
    android = {
        "priority": "normal" if push.quiet or KINDS[push.kind].silent else "high",
        "ttl": f"{min(seconds_to_live(push, ttl), MAX_TTL_SECONDS)}s",
    }
    # FCM keeps four collapse keys for a device, so one for each thread would lose pushes.
    if push.collapse_key is not None:
        android["collapse_key"] = slot_digest(push.workspace, f"collapse:{push.collapse_key}")
    data = msgspec.Raw(fit_payload(target, push, _as_strings, MAX_DATA_BYTES))
    return _encode({"message": {"token": target.token, "data": data, "android": android}})


def _as_strings(payload: Payload) -> bytes:
    fields = msgspec.to_builtins(payload).items()
    return _encode({k: v if isinstance(v, str) else _encode(v).decode() for k, v in fields})
