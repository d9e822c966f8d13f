"""Small pieces of sentences. Times are in UTC, unless `telling_in` names another zone."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from zoneinfo import ZoneInfo

from tocsin.explain.model import Cause, EventRef
from tocsin.schemas import events
from tocsin.schemas.envelope import Event
from tocsin.schemas.time import (
    DAY,
    MILLISECOND,
    NEVER,
    SECOND,
    format_duration,
    format_instant,
    parse_timestamp,
    to_datetime,
    to_instant,
)

_MOST_LISTED = 5
_zone = ContextVar("zone", default="UTC")
_SPACED = str.maketrans("._", "  ")
_PROVIDERS = {
    "apns": "APNs",
    "fcm": "FCM",
    "webpush": "Web Push",
    "email": "SMTP",
    "expo": "Expo",
    "slack": "Slack",
}


class Foreign(Event):
    """Another workspace's event, which set a fact of the person's shared account."""


def instant_of(time: str) -> int:
    return to_instant(parse_timestamp(time))


@contextmanager
def telling_in(zone: str) -> Iterator[None]:
    token = _zone.set(zone)
    try:
        yield
    finally:
        _zone.reset(token)


def told_zone() -> str:
    return _zone.get()


def day_and_time(instant: int) -> str:
    """An instant written like `2026-03-02 09:00:00`."""
    moment = to_datetime(max(0, min(instant, NEVER - DAY)))
    return moment.astimezone(ZoneInfo(told_zone())).isoformat(" ")[:19]


def clock(when: int | datetime, now: int) -> str:
    """A time of day, with its date unless that is the date of `now`."""
    text = day_and_time(when if isinstance(when, int) else to_instant(when))
    time = text[11:19].removesuffix(":00")
    return time if text[:10] == day_and_time(now)[:10] else f"{time} on {text[:10]}"


def span(duration: int) -> str:
    unit = SECOND if duration >= 10 * SECOND else MILLISECOND
    return format_duration(max(0, duration) // unit * unit)


def reference(event: Event) -> EventRef:
    workspace = event.workspace if isinstance(event, Foreign) else None
    return EventRef(event.id, event.type, format_instant(event.time), workspace)


def thread_of(event: Event | None) -> str | None:
    data = event.data if event else None
    return getattr(data, "thread_id", None) or getattr(data, "channel_id", None)


def title_of(event: Event) -> str:
    match data := event.data:
        case events.MessageCreated():
            return f"Message {data.message_id} from {data.author_id} in {thread_of(event)}"
        case events.MessageUpdated():
            return f"Edit of message {data.message_id} in {thread_of(event)}"
        case events.RunStateChanged():
            return f"Run {data.run_id} of {data.agent_id} in {thread_of(event)}: {data.state}"
        case events.TodoCreated():
            return f"To-do {data.todo_id}"
        case events.NotificationRequested():
            what = "Question" if data.actions else "Notification"
            key = f", key {data.collapse_key}" if data.collapse_key else ""
            return f"{what} of category {data.category}{key}"
        case events.NotificationAnswered():
            return f"Answer of {data.user_id} to {data.collapse_key or data.run_id}"
        case events.NotificationCancelled():
            return f"Cancellation of {data.collapse_key}"
        case events.FeedUpdated():
            return f"Marked {data.state}: {listed(data.keys or ['all entries'])}"
        case events.ReadStateUpdated():
            verb = "Marked unread" if data.mark_unread else "Read"
            return f"{verb}: {data.thread_id}, by {data.user_id}"
        case events.MessageDeleted():
            return f"Deletion of message {data.message_id} in {thread_of(event)}"
        case events.TodoResolved():
            return f"To-do {data.todo_id} resolved"
        case None:
            return f"Event of the unknown type {event.type}"
    return event.type.replace("_pref", " preference").translate(_SPACED).capitalize()


def by(fact: str, event: Event | None, now: int, *, comma: bool = True) -> Cause:
    """The fact as a sentence that names the event which set it, if that is known."""
    if event is None:
        return Cause(f"{fact}.")
    where = f" of workspace {event.workspace}" if isinstance(event, Foreign) else ""
    source = f"by event {event.id}{where} at {clock(event.time, now)}"
    return Cause(f"{fact}{',' * comma} {source}.", reference(event))


def joined(*causes: Cause) -> Cause:
    event = next((cause.event for cause in causes if cause.event), None)
    return Cause(" ".join(cause.text for cause in causes), event)


def listed(names: Iterable[str]) -> str:
    shown = list(names)
    if len(shown) > _MOST_LISTED:
        shown[_MOST_LISTED:] = [f"{len(shown) - _MOST_LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def quoted(name: str) -> str:
    """Quote an ID that may be mistyped, so that a stray space shows."""
    return f'"{name}"' + (" (with white space at its edge)" if name != name.strip() else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def provider_name(route: str | None) -> str:
    return _PROVIDERS.get(route or "", route or "the provider")
