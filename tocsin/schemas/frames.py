"""The frames of the WebSocket `/v1/live`. Each is one JSON object in a text message."""

from enum import IntEnum
from typing import Literal

from msgspec import Struct

from tocsin.schemas.public import Choices, FeedFields, NotificationFields
from tocsin.schemas.vocabulary import Platform

ErrorCode = Literal["invalid_frame", "unavailable"]


class CloseCode(IntEnum):
    """Why the server closed a connection."""

    NORMAL = 1000
    GOING_AWAY = 1001
    FRAME_TOO_LARGE = 1009
    INTERNAL_ERROR = 1011
    UNAVAILABLE = 1013
    PROTOCOL = 4400
    UNAUTHENTICATED = 4401
    ACCESS_ENDED = 4403
    TIMED_OUT = 4408
    REPLACED = 4409
    TOO_MANY = 4429


class _Frame(Struct, frozen=True, omit_defaults=True):
    pass


class Authenticate(_Frame, frozen=True, tag="authenticate"):
    """The first frame. With `acks`, a notification that is not acknowledged is pushed instead."""

    token: str
    platform: Platform
    acks: bool | None = None


class Renew(_Frame, frozen=True, tag="renew"):
    """A newer token for the same workspace, person and device."""

    token: str


class Ready(_Frame, frozen=True, tag="ready"):
    """The client has caught up. From now on the connection counts for presence."""


class Focus(_Frame, frozen=True, tag="focus"):
    """The threads on screen, at most 100. It replaces the previous list."""

    thread_ids: tuple[str | int, ...]


class Idle(_Frame, frozen=True, tag="idle"):
    """Whether the person has left the device."""

    idle: bool


class Read(_Frame, frozen=True, tag="read"):
    """The person read a thread: up to `last_read_seq`, or without it to the end."""

    thread_id: str | int
    last_read_seq: int | None = None
    mark_unread: bool | None = None


class Ack(_Frame, frozen=True, tag="ack"):
    """The client received the notification with this `nid`."""

    nid: str


class Ping(_Frame, frozen=True, tag="ping"):
    """Asks for a `pong`. It is for browsers, whose scripts cannot send a WebSocket ping."""


class Authenticated(_Frame, frozen=True, tag="authenticated"):
    """The token was accepted. Renew it within `expires_in` seconds."""

    expires_in: int
    badge: int
    total_badge: int | None = None


class Renewed(_Frame, frozen=True, tag="renewed"):
    """The newer token was accepted. Renew it within `expires_in` seconds."""

    expires_in: int


class Notification(NotificationFields, tag="notification.created"):
    """Show this to the person. With `quiet`, make no sound."""


class Badge(_Frame, frozen=True, tag="badge.updated"):
    """The badge has changed. `as_of` can be compared with the `as_of` of pushes."""

    badge: int
    as_of: int
    total_badge: int | None = None


class Feed(FeedFields, tag="feed.updated"):
    """Put `entries` into the list, drop the keys in `removed`, and take the counts.

    Ignore it if the list has a higher `as_of`. With `refresh`, also ask for what has changed since
    the list's `as_of`.
    """


class Counted(_Frame, frozen=True, tag="feed.counted"):
    """The unread count of a thread in the badge has changed. The rest of its entry has not."""

    as_of: int
    key: str
    count: int


class Preferences(_Frame, frozen=True, tag="preferences.updated"):
    """The resource under `/v1/me/` that `changed` names has changed."""

    changed: Choices


class Pong(_Frame, frozen=True, tag="pong"):
    """The answer to a `ping`, once every earlier `read` and `renew` has been handled."""


class Error(_Frame, frozen=True, tag="error"):
    """A frame had no effect, and the connection stays open. After `unavailable`, send it again."""

    code: ErrorCode
    detail: str
    # The `type` of the frame, if it could be read.
    frame: str | None = None


ClientFrame = Authenticate | Renew | Ready | Focus | Idle | Read | Ack | Ping
ServerFrame = (
    Authenticated | Renewed | Notification | Badge | Feed | Counted | Preferences | Pong | Error
)
