"""What each push service keeps for a device that is offline, as its vendor documents it."""

from typing import NamedTuple

import msgspec

from tocsin.schemas.time import SECOND
from tocsin.testing.sandbox.records import Received

FCM_MESSAGES = 100
FCM_COLLAPSE_KEYS = 4


class Stored(NamedTuple):
    record: Received
    until: int
    # A later push with the same key replaces this one.
    key: str | None


def store(queue: list[Stored], record: Received, *, by_apple: bool) -> list[Stored]:
    """The queue after one more push."""
    new = _by_apple(record) if by_apple else _by_others(record)
    if new.until <= record.time:
        return queue
    queue = [old for old in queue if old.key is None or old.key != new.key]
    if record.provider == "fcm" and not by_apple:
        keyed = [old for old in queue if old.key is not None]
        if new.key is None and len(queue) - len(keyed) >= FCM_MESSAGES:
            queue = []
        elif new.key is not None and len(keyed) >= FCM_COLLAPSE_KEYS:
            queue.remove(keyed[0])
    return [*queue, new]


def apple_headers(record: Received) -> dict[str, str]:
    if record.provider == "apns":
        return record.headers
    return dict(msgspec.json.decode(record.body)["message"].get("apns", {}).get("headers", {}))


def _by_apple(record: Received) -> Stored:
    expiration = apple_headers(record).get("apns-expiration")
    until = record.time + 30 * 86400 * SECOND if expiration is None else int(expiration) * SECOND
    return Stored(record, until, "the app's one place")


def _by_others(record: Received) -> Stored:
    if record.provider == "webpush":
        seconds, key = record.headers["ttl"], record.headers.get("topic")
    else:
        android = msgspec.json.decode(record.body)["message"].get("android", {})
        seconds, key = android.get("ttl", "2419200s").rstrip("s"), android.get("collapse_key")
    return Stored(record, record.time + int(float(seconds) * SECOND), key)
