"""What passes between the sandbox's servers, its services and a test."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tocsin.schemas.vocabulary import ResultClass


class Subscription(NamedTuple):
    """A Web Push subscription, as a browser would register it."""

    endpoint: str
    p256dh: str
    auth: str


@dataclass(slots=True)
class Received:
    """One request. Some fields may be empty if it broke the provider's rules."""

    provider: str
    # Epoch microseconds at arrival.
    time: int
    headers: dict[str, str] = field(repr=False)
    # As it was sent, or for Web Push as it was decrypted.
    body: bytes = field(repr=False)
    # Serial number of the connection that carried it.
    connection: int
    token: str = field(default="", repr=False)
    environment: str | None = None
    nid: str | None = None
    kind: str | None = None
    badge: int | None = None
    # None while it has no answer.
    status: int | None = None
    reason: str | None = None
    _decode: Callable[[bytes], dict[str, Any]] | None = field(default=None, repr=False)

    @property
    def payload(self) -> dict[str, Any]:
        """Tocsin's own fields, in the same shape and types for every provider."""
        # Decoded on demand: a long run keeps hundreds of thousands of records.
        return self._decode(self.body) if self._decode else {}

    def read_payload(self, decode: Callable[[bytes], dict[str, Any]]) -> None:
        payload = decode(self.body)
        self._decode = decode
        self.nid, self.kind = payload.get("nid"), payload.get("kind")
        self.badge = payload.get("badge")


class Verdict(NamedTuple):
    status: int
    reason: str | None = None
    retry_after: str | None = None
    invalid_since: int | None = None
    # If set, this replaces the body that the provider would send.
    body: bytes | None = None


class Refused(Exception):
    """The request breaks one of the provider's rules."""

    def __init__(self, status: int, reason: str, body: bytes | None = None) -> None:
        self.verdict = Verdict(status, reason, body=body)


class Service(Protocol):
    """The rules of one provider."""

    name: str
    # The stream limit before and after a first request with good credentials.
    stream_limits: tuple[int, int]
    verdicts: dict[ResultClass, Verdict]

    def check(self, record: Received, session: dict[str, Any]) -> None:
        """Fill the record in, or raise Refused. `session` lasts as long as the connection."""

    def render(self, record: Received, verdict: Verdict) -> tuple[dict[str, str], bytes]:
        """The headers and body of the reply."""


class LateService(Service, Protocol):
    """A service that starts at first use, and has `settings` of its own."""

    settings: dict[str, str]

    def settings_for(self, origin: str) -> dict[str, str]:
        """The settings that point Tocsin at this service."""
