"""The records that Tocsin writes to its public topics. Absent members are left out."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tocsin.schemas.errors import InvalidEvent, NewerFormat
from tocsin.schemas.feed import EntryView, LivePreview
from tocsin.schemas.kinds import Kind
from tocsin.schemas.push import Button
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import OutcomeName

PUBLIC_FORMAT = 1
FORMAT_HEADER = "tocsin-format"
SOURCE = "tocsin"
# The ID of a change has this prefix if the change reports an unsubscribe.
UNSUBSCRIBE = "unsubscribed-"
ALL_MAIL = "(all mail)"
_DEAD_LETTER_PART_BYTES = 1024 * 1024

# These are the names of the resources under /v1/me/.
Choices = Literal["preferences", "quiet-hours", "settings"]


class Outcome(Struct, omit_defaults=True, gc=False):
    """What became of a notification, or of one delivery of it.

    `time`, `workspace`, `user_id`, `outcome`, `kind`, `category` and `event_id` are always there,
    and `nid` unless it is collected. `target_id` is the run, to-do or device. A delivery has
    `route`, and unless that is `live` a `device_id`. `reason` comes when skipped or failed, `until`
    when deferred or retrying, and `badge`, `quiet` and `count` when sent. A sent request that has
    an actor also has `actor_count`. A sent sync has `cleared` and `cleared_todos` in place of
    `quiet` and `count`, and the other `cleared_` lists unless they are empty. `shadow` is set in
    shadow mode. A window's flush has `flushed_at`, and answers what was collected before that time.
    What a gate skipped or deferred has its `evidence`, whose form may change.

    `opened` is a device's receipt. It has `nid` and `device_id`, and `kind`, `category` and
    `event_id` only if they are known.
    """

    time: str
    workspace: str
    # Absent only from `collected` on the topic, where `user_ids` lists everybody at once.
    user_id: str | None = None
    outcome: OutcomeName | None = None
    kind: Kind | None = None
    nid: str | None = None
    event_id: str | None = None
    thread_id: str | None = None
    message_id: str | None = None
    target_id: str | None = None
    route: str | None = None
    device_id: str | None = None
    reason: str | None = None
    until: str | None = None
    quiet: bool | None = None
    count: int | None = None
    badge: int | None = None
    cleared: tuple[str, ...] | None = None
    cleared_todos: tuple[str, ...] | None = None
    # For people, not programs: the fact that decided, or the provider's answer.
    detail: str | None = None
    shadow: bool = False
    user_ids: list[str] | None = None
    cleared_messages: tuple[str, ...] | None = None
    cleared_keys: tuple[str, ...] | None = None
    # With shared accounts: the sum of the person's badges in all workspaces.
    total_badge: int | None = None
    cleared_runs: tuple[str, ...] | None = None
    flushed_at: str | None = None
    # For explain: the name of the fact that decided, followed by its arguments.
    evidence: tuple[str, ...] = ()
    category: str | None = None
    actor_count: int | None = None
    cleared_entries: tuple[str, ...] | None = None
    collapse_key: str | None = None

    def per_person(self) -> list["Outcome"]:
        if self.user_ids is None:
            return [self]
        return [replace(self, user_id=user_id, user_ids=None) for user_id in self.user_ids]


class Change(Struct, omit_defaults=True):
    """An event that Tocsin itself causes: a follow, a read, a winning answer and the like."""

    specversion: str
    id: str
    source: str
    type: str
    time: str
    workspace: str
    data: dict[str, Any]

    @property
    def unsubscribed_from(self) -> str | None:
        """The category whose mail the person has just stopped, or `ALL_MAIL`."""
        return self.data.get("scope_id", ALL_MAIL) if self.id.startswith(UNSUBSCRIBE) else None


class NotificationFields(Struct, kw_only=True, omit_defaults=True):
    """What a live notification says, both in its record and in its WebSocket frame."""

    nid: str
    kind: Kind
    quiet: bool
    count: int
    badge: int
    thread_id: str | None = None
    message_id: str | None = None
    target_id: str | None = None
    preview: LivePreview | None = None
    routing: dict[str, str | int | float | bool] | None = None
    total_badge: int | None = None
    as_of: int | None = None
    category: str | None = None
    # The key of the notification's entry in the feed.
    key: str | None = None
    collapse_key: str | None = None
    actor_count: int | None = None
    actions: tuple[Button, ...] | None = None
    question_id: str | None = None


class NotificationCreated(NotificationFields, tag="notification.created"):
    """Show this on every live connection of the person."""

    time: str
    workspace: str
    user_id: str


class BadgeUpdated(Struct, omit_defaults=True, tag="badge.updated"):
    """Show this badge on every live connection of the person."""

    time: str
    workspace: str
    user_id: str
    as_of: int
    badge: int
    total_badge: int | None = None


class FeedFields(Struct, kw_only=True, omit_defaults=True):
    """What a change of a feed says, both in its record and in its WebSocket frame."""

    as_of: int
    unread: int
    unseen: int
    badge: int
    total_badge: int | None = None
    entries: tuple[EntryView, ...] = ()
    removed: tuple[str, ...] = ()
    refresh: bool = False


class FeedChanged(FeedFields, tag="feed.updated"):
    """Tell every live connection of the person how their feed has changed."""

    time: str
    workspace: str
    user_id: str


class ThreadCounted(Struct, omit_defaults=True, tag="feed.counted"):
    """Tell each of these people's live connections the unread count of a thread's entry."""

    time: str
    workspace: str
    as_of: int
    key: str
    counts: dict[str, int]


class PreferencesUpdated(Struct, omit_defaults=True, tag="preferences.updated"):
    """Tell every live connection of the person that these choices of theirs have changed."""

    time: str
    workspace: str
    user_id: str
    changed: Choices


class AccessEnded(Struct, omit_defaults=True, tag="access.ended"):
    """Close the device's live connections, or without `device_id` all of the person's."""

    time: str
    workspace: str
    user_id: str
    device_id: str | None = None


LiveRecord = (
    NotificationCreated
    | AccessEnded
    | BadgeUpdated
    | PreferencesUpdated
    | FeedChanged
    | ThreadCounted
)


class DeadLetter(Struct, omit_defaults=True):
    """An event that could not be applied, kept whole. One over 1 MiB comes in several parts."""

    time: str
    field: str
    cause: str
    # Where it was read. `index` is its position in a record that holds an array.
    topic: str
    partition: int
    offset: int
    index: int
    event: str | None = None
    event_base64: str | None = None
    part: int = 1
    parts: int = 1
    # If this is above 1, the letter holds an array of a record's remaining invalid events. The
    # fault and `index` are then those of the first.
    count: int = 1

    def raw(self) -> bytes:
        return b64decode(self.event_base64 or "") if self.event is None else self.event.encode()


def dead_letters(
    raw: bytes, fault: InvalidEvent, at: int, location: tuple[str, int, int, int], count: int = 1
) -> Iterator[DeadLetter]:
    starts = range(0, len(raw) or 1, _DEAD_LETTER_PART_BYTES)
    for number, start in enumerate(starts, 1):
        letter = DeadLetter(format_instant(at), fault.field, fault.cause, *location)
        letter.part, letter.parts, letter.count = number, len(starts), count
        part = raw[start : start + _DEAD_LETTER_PART_BYTES]
        try:
            letter.event = part.decode()
        except UnicodeDecodeError:
            letter.event_base64 = b64encode(part).decode()
        yield letter


def check_format(topic: str, headers: Sequence[tuple[str, bytes | None]]) -> None:
    """Refuse a public record that a later release wrote."""
    for name, value in headers:
        if (
            name == FORMAT_HEADER
            and value
            and value[:9].isdigit()
            and int(value[:9]) > PUBLIC_FORMAT
        ):
            raise NewerFormat(f"a record of {topic}", int(value[:9]), PUBLIC_FORMAT)
