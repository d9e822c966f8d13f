"""A device behind a sandbox provider, with a screen to look at."""

import secrets
import threading
from typing import Any, Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from tocsin.connectors.providers.base64url import from_base64url, to_base64url
from tocsin.connectors.providers.sealing import suite
from tocsin.schemas.time import wall_clock
from tocsin.schemas.vocabulary import APPLE_PLATFORMS, PayloadMode, Platform
from tocsin.testing.sandbox.queues import Stored, apple_headers, store
from tocsin.testing.sandbox.records import Received, Subscription
from tocsin.testing.sandbox.screens import AppleScreen, AppScreen, Notification


class Phone:
    """Made by `Sandbox.phone`. It gets what its provider accepts. Any thread may use it."""

    def __init__(
        self,
        platform: Platform,
        provider: str,
        payload_mode: PayloadMode,
        subscription: Subscription | None,
    ) -> None:
        self.token = subscription.endpoint if subscription else secrets.token_hex(32)
        self._key = X25519PrivateKey.generate()
        keys = {"p256dh": subscription.p256dh, "auth": subscription.auth} if subscription else {}
        if payload_mode == "sealed":
            keys["seal"] = to_base64url(self._key.public_key().public_bytes_raw())
        # The data of a `registration.upserted`, without the person and the device.
        self.registration: dict[str, Any] = {
            "platform": platform,
            "provider": provider,
            "token": self.token,
            "payload_mode": payload_mode,
            **({"keys": keys} if keys else {}),
        }
        self._is_apple = platform in APPLE_PLATFORMS and provider != "webpush"
        self._screen = AppleScreen() if self._is_apple else AppScreen()
        self._link: Literal["online", "offline", "delayed"] = "online"
        self._stored: list[Stored] = []
        self._delayed: list[Received] = []
        self._lock = threading.Lock()

    @property
    def notifications(self) -> list[Notification]:
        """The notifications on the screen, oldest first."""
        with self._lock:
            return list(self._screen.shown.values())

    @property
    def badge(self) -> int:
        with self._lock:
            return self._screen.badge

    def press(self, action_id: str) -> dict[str, str]:
        """Press a button of the newest notification that has it, which dismisses that one.

        Returns the body for `POST /v1/me/answers`. With a `user_id`, it is the event's data.
        """
        with self._lock:
            for tag, shown in reversed(self._screen.shown.items()):
                push = shown.payload
                if any(action["id"] == action_id for action in push.get("actions", ())):
                    del self._screen.shown[tag]
                    key = push.get("collapse_key")
                    subject = (
                        {"run_id": push["target_id"]} if key is None else {"collapse_key": key}
                    )
                    return subject | {"question_id": push["question_id"], "action_id": action_id}
        raise LookupError(f"no notification on the phone has the action {action_id}")

    def disconnect(self) -> None:
        """Go offline. The provider stores as many pushes as the real one would."""
        self._link = "offline"

    def delay(self) -> None:
        """Stay online, but hold every push in transit until `connect`."""
        self._link = "delayed"

    def connect(self, *, reverse: bool = False) -> None:
        """Receive the waiting pushes.

        `reverse` gives the worst order, as no provider promises one.
        """
        with self._lock:
            kept = [each.record for each in self._stored if each.until > wall_clock()]
            waiting = sorted([*self._delayed, *kept], key=lambda record: record.time)
            self._link, self._stored, self._delayed = "online", [], []
            for record in reversed(waiting) if reverse else waiting:
                self._receive(record)

    def _accepted(self, record: Received) -> None:
        with self._lock:
            if self._link == "offline":
                self._stored = store(self._stored, record, by_apple=self._is_apple)
            elif self._link == "delayed":
                self._delayed.append(record)
            else:
                self._receive(record)

    def _receive(self, record: Received) -> None:
        push = record.payload
        if "sealed" in push:
            opened = suite().decrypt(
                from_base64url(push["sealed"]), self._key, info=push["nid"].encode()
            )
            push |= msgspec.json.decode(opened)
        if isinstance(self._screen, AppScreen):
            self._screen.take(push)
            return
        sent = msgspec.json.decode(record.body)
        if record.provider == "fcm":
            sent = sent["message"].get("apns", {}).get("payload", {})
        self._screen.take(sent.get("aps", {}), apple_headers(record).get("apns-collapse-id"), push)
