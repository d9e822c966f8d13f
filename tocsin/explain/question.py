"""What is asked, and a quick look at an event to see whether it is meant."""

import re
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

import msgspec
from msgspec import Struct

from tocsin.explain.words import instant_of
from tocsin.schemas import events
from tocsin.schemas.envelope import DEFAULT_WORKSPACE, Event, decode_event
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.facts import Origin
from tocsin.schemas.fields import MAX_ID_BYTES
from tocsin.schemas.identity import event_digest, notification_id
from tocsin.schemas.time import DAY, MILLISECOND, format_instant, parse_duration

Subject = Literal["message", "todo", "event", "nid", "since"]
SUBJECT_NAMES = {"message": "message", "todo": "to-do", "event": "event", "nid": "notification"}
_PURPOSES = ("", "window", "summary", "sync")
_PRINTED = re.compile(
    r"((?P<day>[\d-]{10})\s)?(?P<time>\d\d:\d\d)(?P<seconds>:\d\d)?(\sUTC)?( on (?P<on>[\d-]{10}))?"
)


class _Data(Struct, gc=False):
    user_id: Any = None
    user_ids: Any = None
    group_ids: Any = None
    author_id: Any = None
    agent_id: Any = None
    mentions: Any = None
    message_id: Any = None
    todo_id: Any = None
    channel_id: Any = None
    thread_id: Any = None
    provider: Any = None
    token: Any = None
    actor_id: Any = None
    audience: Any = None
    actions: Any = None
    collapse_key: Any = None


class Peek(Struct, gc=False):
    """Some members of an event that may be invalid, at a small part of the cost of parsing it."""

    id: Any = None
    type: Any = None
    time: Any = None
    workspace: Any = None
    data: _Data | None = None

    @property
    def type_name(self) -> str:
        return self.type.lower() if isinstance(self.type, str) else ""

    @property
    def workspace_name(self) -> str:
        return DEFAULT_WORKSPACE if self.workspace is None else str(self.workspace)


_decode_peek = msgspec.json.Decoder(Peek).decode


def peek(raw: bytes) -> Peek | None:
    try:
        return _decode_peek(raw)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        pass
    try:
        document = decode_event(raw)
    except InvalidEvent:
        return None
    if not isinstance(document.get("data"), dict):
        document["data"] = None
    return msgspec.convert(document, Peek)


def is_id(value: object, name: str) -> bool:
    """An integer ID means its decimal string."""
    return value == name or (type(value) is int and str(value) == name)


def has_id(values: object, name: str) -> bool:
    if not isinstance(values, list):
        return False
    return name in values or (name[-1].isdigit() and any(is_id(each, name) for each in values))


def time_of_nid(nid: str) -> int:
    """A `nid` starts with the time of its event."""
    return int(nid[:8] + nid[9:13], 16) * MILLISECOND


@dataclass(frozen=True)
class Question:
    user_id: str
    subject: Subject
    # The subject's ID. For `since`, a time or a duration.
    value: str
    workspace: str | None = None

    def __post_init__(self) -> None:
        given = {"user": self.user_id, self.subject: self.value, "workspace": self.workspace}
        for name, text in given.items():
            if text is not None and not _is_valid_id(text):
                raise TocsinError(f"{name}: must be 1 to {MAX_ID_BYTES} bytes of UTF-8")
        if self.subject == "since":
            self.start(0)
        elif self.subject == "nid":
            try:
                object.__setattr__(self, "value", str(UUID(self.value)))
            except ValueError:
                raise TocsinError("nid: must be a UUID, as in an outcome or a push") from None

    def start(self, now: int) -> int:
        """Where the timeline begins."""
        try:
            return max(0, now - parse_duration(self.value))
        except ValueError:
            pass
        try:
            return _instant(self.value.strip(), now)
        except ValueError:
            cause = "must be a duration such as 2h, a date, or a time such as 2026-03-02T09:00:00Z"
            raise TocsinError(f"since: {cause}") from None

    def means(self, event: Event) -> bool:
        data, value = event.data, self.value
        match self.subject:
            case "message":
                return isinstance(data, events.MessageCreated) and data.message_id == value
            case "todo":
                return isinstance(data, events.TodoCreated) and data.todo_id == value
            case "event":
                return event.id == value
            case "nid" if event.time // MILLISECOND * MILLISECOND == time_of_nid(value):
                return value in nids_of(event, self.user_id)
        return False

    def may_mean(self, seen: Peek) -> bool:
        """The same for an event that is not parsed. For a `nid` it is only a first guess."""
        data, value = seen.data, self.value
        match self.subject:
            case "message" if data and is_id(data.message_id, value):
                return seen.type_name in (events.MessageCreated.type, events.MessageUpdated.type)
            case "todo" if data and is_id(data.todo_id, value):
                return seen.type_name == events.TodoCreated.type
            case "event":
                return is_id(seen.id, value)
            case "nid" if isinstance(seen.time, str):
                second = time_of_nid(value) // 1_000_000 % 60
                return seen.time[17:19] == f"{second:02}"
        return False


def nids_of(event: Event, user_id: str) -> set[str]:
    """Every `nid` that the event can give this person."""
    origin = Origin(event.id, event_digest(event.workspace, event.source, event.id), event.time)
    return {notification_id(origin, user_id, purpose) for purpose in _PURPOSES}


def _instant(text: str, now: int) -> int:
    """RFC 3339, or any form in which explain and the console print a time."""
    if (printed := _PRINTED.fullmatch(text)) is None:
        return instant_of(text + "T00:00:00Z" if len(text) == 10 else text)
    day, time = printed["day"] or printed["on"], printed["time"] + (printed["seconds"] or ":00")
    instant = instant_of(f"{day or format_instant(now)[:10]}T{time}Z")
    return instant if day or instant <= now else max(0, instant - DAY)


def _is_valid_id(text: str) -> bool:
    try:
        return 0 < len(text.encode()) <= MAX_ID_BYTES
    except UnicodeEncodeError:
        return False
