"""The interface that the registry needs from a provider, and helpers that providers share."""

import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Generic, NamedTuple, Protocol, TypeVar

import msgspec

from tocsin.schemas.events import RegistrationDisabled
from tocsin.schemas.own_events import own_event
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.time import format_instant

ACCEPTED = Answer("accepted")
UNTRUSTED_CERTIFICATE = "the server's certificate is not trusted"
MAX_RETRY_AFTER_SECONDS = 24 * 3600

T = TypeVar("T")

_WORD = re.compile(r"[A-Za-z_]{1,48}")


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    retry_after: str | None = None


class DeadToken(NamedTuple):
    """A token that turned out to be bad after a push to it was accepted at `since`."""

    workspace: str
    user_id: str
    provider: str
    token: str
    since: int

    def event(self, source: str, reason: str) -> tuple[str, bytes]:
        """The workspace, and the event that disables its registration."""
        data = {"user_id": self.user_id, "provider": self.provider, "token": self.token}
        data |= {"reason": reason, "since": format_instant(self.since)}
        return own_event(source, self.workspace, RegistrationDisabled, data)

    def __repr__(self) -> str:
        return f"DeadToken({self.provider!r})"


class NoReply(Exception):
    """The request may or may not have arrived. The text is safe to store and log."""


class NotSent(Exception):
    """The attempt ended without a request, so its answer says nothing about the app's health."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Provider(Protocol):
    timeout_seconds: float

    def serves(self, target: Target) -> bool: ...

    def environment(self, target: Target) -> str | None:
        """Which of the provider's services the target uses. Each service can fail on its own."""

    def credentials(self, target: Target) -> object:
        """An object whose identity changes when the target's keys are replaced."""

    async def send(self, target: Target, push: Push, deadline: float) -> Answer:
        """Make one attempt. At `deadline` (monotonic), raise TimeoutError and send nothing more."""

    async def close(self) -> None: ...


class Apps(Generic[T]):
    """The base of a provider with several apps. Any app ID that is not named gets the default."""

    _default: T | None
    _apps: dict[str | None, T]

    def serves(self, target: Target) -> bool:
        return self._default is not None or target.app_id in self._apps

    def environment(self, target: Target) -> str | None:
        return None

    def credentials(self, target: Target) -> object:
        return self._app(target)

    def _app(self, target: Target) -> T:
        app = self._apps.get(target.app_id, self._default)
        assert app is not None
        return app


def body_of(reply: Reply, shape: type[T]) -> T:
    """Decode a reply's JSON.

    If it does not fit, as with a proxy's error page, all fields are empty.
    """
    try:
        return msgspec.json.decode(reply.body, type=shape)
    except (ValueError, RecursionError):
        return shape()


def detail_of(status: int, reason: object = None) -> str:
    """The status, and the reason if it is a single word. Free text may quote the token."""
    if isinstance(reason, str) and _WORD.fullmatch(reason):
        return f"{status} {reason}"
    return str(status)


def retry_after_of(reply: Reply, default: float | None = None) -> float | None:
    """Retry-After in seconds, whether it came as a number or a date."""
    text = (reply.retry_after or "").strip()
    if text.isascii() and text.isdigit():
        return min(float(text), MAX_RETRY_AFTER_SECONDS)
    try:
        if date := parsedate_tz(text):
            return min(max(mktime_tz(date) - time.time(), 0), MAX_RETRY_AFTER_SECONDS)
    except (ValueError, OverflowError):
        pass
    return default


def answer_by_status(reply: Reply, detail: str) -> Answer:
    """The answer for a reply that the provider does not document. It never disables a token."""
    status = reply.status
    if status == 429:
        return Answer("throttled", retry_after=retry_after_of(reply), detail=detail)
    if status >= 500 or status == 408:
        return Answer("retry", retry_after=retry_after_of(reply), detail=detail)
    if status in (401, 403, 407):
        return Answer("config_error", detail=detail)
    return Answer("program_error", detail=detail)
