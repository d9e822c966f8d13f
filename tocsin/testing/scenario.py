"""What the kit and the stack share: writing events briefly, and picking outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import count
from typing import Any

import msgspec

from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.events import EventData
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import format_instant

_ENVELOPE = ("id", "time", "workspace", "source", "backfill", "traceparent")


class Scenario(ABC):
    def __init__(self) -> None:
        self.workspace = DEFAULT_WORKSPACE
        self._numbers = count(1)

    def send(self, event: str | EventData | Mapping[str, Any], /, **fields: Any) -> str:
        """Send a type with its `data` as keywords, a typed event, or a whole event as a dict.

        `id`, `time`, `workspace`, `source`, `backfill` and `traceparent` go to the envelope.
        Returns the event's ID.
        """
        document = self.event(event, **fields)
        self._append(str(document["workspace"]), msgspec.json.encode(document))
        return str(document["id"])

    def event(self, event: str | EventData | Mapping[str, Any], /, **fields: Any) -> dict[str, Any]:
        """The event that `send` would send."""
        number, time = next(self._numbers), format_instant(self._clock())
        document: dict[str, Any] = {"id": f"e{number}", "time": time, "workspace": self.workspace}
        if isinstance(event, str):
            document["type"] = event
        elif isinstance(event, EventData):
            document |= {"type": event.type, "data": event.model_dump(mode="json")}
        else:
            document |= event
        document |= {name: fields.pop(name) for name in _ENVELOPE if name in fields}
        if fields or isinstance(event, str):
            document["data"] = {**document.get("data", {}), **fields}
        return document

    def add_channel(self, channel_id: str, *readers: str, **fields: Any) -> None:
        """Declare a channel that these people can read. With `kind="dm"` they take part in it."""
        if fields.get("kind") == "dm":
            self.send("channel.upserted", channel_id=channel_id, participants=readers, **fields)
        else:
            self.send("channel.upserted", channel_id=channel_id, **fields)
            self.send("access.granted", scope="channel", scope_id=channel_id, user_ids=readers)

    def add_phone(self, user_id: str, provider: str = "apns", **fields: Any) -> str:
        """Register a phone, by default as device `USER-phone`, and return its token."""
        device_id = fields.get("device_id", f"{user_id}-phone")
        registration = {
            "user_id": user_id,
            "device_id": device_id,
            "platform": "ios" if provider == "apns" else "android",
            "provider": provider,
            "token": sha256(f"{self.workspace}/{user_id}/{device_id}".encode()).hexdigest(),
        } | fields
        self.send("registration.upserted", **registration)
        return str(registration["token"])

    def add_address(self, user_id: str, **fields: Any) -> str:
        """Register a mail address, by default `USER@example.com` as device `USER-mail`."""
        usual = {"device_id": f"{user_id}-mail", "token": f"{user_id}@example.com"}
        return self.add_phone(user_id, "email", platform="email", **usual | fields)

    def outcomes(self, **fields: object) -> list[Outcome]:
        """The outcomes so far that have these values."""
        return [outcome for outcome in self._outcomes() if has_values(outcome, fields)]

    @abstractmethod
    def _clock(self) -> int: ...

    @abstractmethod
    def _append(self, workspace: str, raw: bytes) -> None: ...

    @abstractmethod
    def _outcomes(self) -> Iterable[Outcome]: ...


def has_values(record: object, fields: Mapping[str, object]) -> bool:
    return all(getattr(record, name) == value for name, value in fields.items())
