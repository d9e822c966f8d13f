"""Parsing an old event in the same way as the release that first read it.

What a release applied, ignored or refused must stay so for ever. Each way to read the log is a
numbered parser version, and a `ParserSwitch` says where in a partition each one began. Only the
parser looks at the number: the rules get an event of today's shape, and its `Meaning`.
"""

from functools import reduce
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import (
    EventData,
    NotificationCancelled,
    QuietHoursUpdated,
    RegistrationUpserted,
)
from tocsin.schemas.vocabulary import ADDRESS_ROUTES, ROUTES

# The parser versions of release 0.1.0, release 0.2.0 and this release.
FIRST_PARSER, SECOND_PARSER, LATEST_PARSER = 1, 2, 3


class Meaning(Struct, frozen=True, gc=False):
    """Flags for what has changed between parser versions. The defaults are today's."""

    # The router notes a message's author and thread, and a deletion that comes before it.
    tracks_messages: bool = True
    # The rules distinguish a DM of two from a larger one.
    pairs_dms: bool = True
    # Marking unread without a position leaves the newest message unread.
    unreads_newest: bool = True
    # A preference keeps what the event leaves out.
    merges_preferences: bool = True
    # An erasure also reaches other people's rows.
    erases_everywhere: bool = True
    # An acknowledgement can be a receipt.
    gives_receipts: bool = True
    # An event that takes something away is refused as its workspace's first.
    needs_known_workspace: bool = True
    # A list of only nulls is refused, if an empty list differs from an absent one.
    refuses_null_lists: bool = True
    # An erasure causes the log to be trimmed within `erasure.deadline`.
    completes_erasures: bool = True
    # A registration may name the provider `expo` though no plug-in has that name.
    knows_expo: bool = True
    # Its notifications are unread in the feed, and a window may collect its request.
    is_recent: bool = True


_SECOND = Meaning(
    needs_known_workspace=False,
    refuses_null_lists=False,
    completes_erasures=False,
    knows_expo=False,
    is_recent=False,
)
_FIRST = replace(
    _SECOND,
    tracks_messages=False,
    pairs_dms=False,
    unreads_newest=False,
    merges_preferences=False,
    erases_everywhere=False,
    gives_receipts=False,
)
MEANINGS = {FIRST_PARSER: _FIRST, SECOND_PARSER: _SECOND, LATEST_PARSER: Meaning()}
# By field and value: the first parser version that takes it.
_ADDED_VALUES = {
    ("scope", "author"): SECOND_PARSER,
    ("payload_mode", "sealed"): SECOND_PARSER,
    **{("platform", name): route.since_parser for name, route in ADDRESS_ROUTES.items()},
}


def as_seen_then(model: type[EventData], given: Any, parser_version: int) -> Any:
    """An old event's `data` without the fields that were added later. A later value is refused."""
    later = (
        name for n, names in model.added_fields.items() if n > parser_version for name in names
    )
    given = reduce(without, later, given)
    if not isinstance(given, dict):
        return given
    for (name, value), since in _ADDED_VALUES.items():
        if (
            since > parser_version
            and name in model.model_fields
            and str(given.get(name)).lower() == value
        ):
            raise InvalidEvent(f"data.{name}", f"could not be {value} when the event was written")
    if model is NotificationCancelled and given.get("user_ids") is None:
        raise InvalidEvent("data.user_ids", "was required when the event was written")
    newer = {name for name, route in ROUTES.items() if route.since_parser > parser_version}
    if isinstance(routes := given.get("routes"), dict) and any(
        name.lower() in newer and level is not None for name, level in routes.items()
    ):
        given = without(given, "routes")  # it was unusable as a whole
    keys = given.get("keys") if model is RegistrationUpserted else None
    for name in (
        ("p256dh", "auth") if parser_version == FIRST_PARSER and isinstance(keys, dict) else ()
    ):
        if given["keys"].get(name) is None:
            raise InvalidEvent(f"data.keys.{name}", "is required")
    return given


def upcast(data: EventData, parser_version: int) -> EventData:
    """Convert an old event's valid `data`, so that it means today what it meant then."""
    if parser_version == FIRST_PARSER and isinstance(data, QuietHoursUpdated):
        return data.model_copy(update={"rules": tuple(r for r in data.rules if r.enabled)})
    return data


def without(given: Any, path: str) -> Any:
    name, _, rest = path.partition(".")
    if not isinstance(given, dict) or name not in given:
        return given
    if rest:
        return given | {name: without(given[name], rest)}
    return {other: value for other, value in given.items() if other != name}
