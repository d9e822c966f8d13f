"""The question, and a cheap check of whether an event concerns it."""

from dataclasses import dataclass
from typing import Any, Literal, get_args
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from tocsin.explain.period import Period, period_of
from tocsin.schemas import events
from tocsin.schemas.envelope import DEFAULT_WORKSPACE, Event, decode_event
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.facts import Origin
from tocsin.schemas.fields import MAX_ID_BYTES, zone_named
from tocsin.schemas.identity import event_digest, notification_id
from tocsin.schemas.time import MILLISECOND, NEVER

Subject = Literal["message", "todo", "event", "nid", "since"]
Only = Literal["sent", "unsent", "waiting", "changes"]
SUBJECT_NAMES = {"message": "message", "todo": "to-do", "event": "event", "nid": "notification"}
_PURPOSES = ("", "window", "summary", "sync")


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
    """A few members of a possibly invalid event, which cost far less to read than a full parse."""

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
    """Whether `value` is this ID. An integer ID means its decimal string."""
    return value == name or (type(value) is int and str(value) == name)


def has_id(values: object, name: str) -> bool:
    if not isinstance(values, list):
        return False
    return name in values or (name[-1].isdigit() and any(is_id(each, name) for each in values))


def time_of_nid(nid: str) -> int:
    """The time of a notification's event, which is the start of its `nid`."""
    return int(nid[:8] + nid[9:13], 16) * MILLISECOND


@dataclass(frozen=True)
class Question:
    user_id: str
    subject: Subject
    # The subject's ID. For `since`, a time or a duration.
    value: str
    workspace: str | None = None
    # The zone in which times are typed and shown.
    zone: str = "UTC"
    # For a timeline: its end, its filters, and its page, counted from the newest.
    until: str | None = None
    only: Only | None = None
    channel: str | None = None
    category: str | None = None
    page: int = 1

    def __post_init__(self) -> None:
        given = {"user": self.user_id, self.subject: self.value, "workspace": self.workspace}
        filters = {"until": self.until, "channel": self.channel, "category": self.category}
        for name, text in (given | filters).items():
            if text is not None and not _is_valid_id(text):
                raise TocsinError(f"{name}: must be 1 to {MAX_ID_BYTES} bytes of UTF-8")
        try:
            object.__setattr__(self, "zone", zone_named(self.zone))
        except ValueError as error:
            raise TocsinError(f"zone: {error}") from None
        if self.subject == "since":
            self._check_timeline()
        elif extra := [name for name, text in filters.items() if text] + ["only"] * bool(self.only):
            raise TocsinError(f"{extra[0]}: must be given with since, as it is for a timeline")
        elif self.subject == "nid":
            try:
                object.__setattr__(self, "value", str(UUID(self.value)))
            except ValueError:
                raise TocsinError("nid: must be a UUID, as in an outcome or a push") from None

    def _check_timeline(self) -> None:
        # "Now" is not known yet (for a file it is the last event's time), so two values are tried.
        periods = [self.period(now) for now in (NEVER // 1000, NEVER // 2)]
        if self.until is not None and all(until <= since for since, until in periods):
            raise TocsinError("until: must be later than since")
        if self.only not in (None, *get_args(Only)):
            raise TocsinError(f"only: must be one of {', '.join(get_args(Only))}")
        if self.page < 1:
            raise TocsinError("page: must be 1 or more")

    def names_person(self, seen: Peek) -> bool:
        """Whether an unparsed event would notify the person by name."""
        model, data = events.CATALOGUE.get(seen.type_name), seen.data
        named = getattr(data, model.notifies, None) if model and model.notifies else None
        return is_id(named, self.user_id) or has_id(named, self.user_id)

    def period(self, now: int) -> Period:
        """The timeline's period. Any other question covers all time."""
        if self.subject != "since":
            return Period()
        return period_of(self.value, self.until, ZoneInfo(self.zone), now)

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
        """Like `means`, for an unparsed event. For a `nid` it is only a first guess."""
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

    def is_about_invalid(self, seen: Peek) -> bool:
        """Whether this dead letter belongs in the answer."""
        if self.subject == "since":
            return self.names_person(seen)
        return self.subject != "nid" and self.may_mean(seen)


def origin_of(event: Event) -> Origin:
    return Origin(event.id, event_digest(event.workspace, event.source, event.id), event.time)


def nids_of(event: Event, user_id: str) -> set[str]:
    """Every `nid` that the event can give this person."""
    return {notification_id(origin_of(event), user_id, purpose) for purpose in _PURPOSES}


def _is_valid_id(text: str) -> bool:
    try:
        return 0 < len(text.encode()) <= MAX_ID_BYTES
    except UnicodeEncodeError:
        return False
