"""The endpoints of the feed, and the one that answers a question."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tocsin.schemas import events
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.feed import (
    DEFAULT_PAGE,
    KEY_PREFIXES,
    LARGEST_PAGE,
    AnswerView,
    FeedCounts,
    FeedFilter,
    FeedPage,
)
from tocsin.schemas.fields import MAX_ID_BYTES
from tocsin.schemas.leases import source_of
from tocsin.schemas.queries import CountsQuery, FeedQuery
from tocsin.server.backend import Unavailable
from tocsin.server.gateway.endpoints import Endpoint, Person, ReadEndpoint, WriteEndpoint
from tocsin.server.problems import Problem
from tocsin.server.settling import settle

_CURSOR = "[0-9a-f]{26,600}"
_LARGEST_AS_OF = 2**63 - 1
_PARAMETERS: dict[str, dict[str, Any]] = {
    "limit": {"type": "integer", "minimum": 1, "maximum": LARGEST_PAGE},
    "cursor": {"type": "string", "pattern": f"^{_CURSOR}$"},
    "unread": {"type": "boolean"},
    "archived": {"type": "boolean"},
    "category": {"type": "string", "minLength": 1, "maxLength": MAX_ID_BYTES},
    "since": {"type": "integer", "minimum": 0, "maximum": _LARGEST_AS_OF},
}
_NOT_ASKED = "there is no such question for this person"


class Answered(Struct):
    """Whether this answer won, and the winning answer."""

    counted: bool
    answer: AnswerView


async def _read_feed(person: Person, given: Mapping[str, str]) -> FeedPage:
    return await person.backend.ask(FeedQuery(person.workspace, person.user_id, _filter_of(given)))


def _filter_of(given: Mapping[str, str]) -> FeedFilter:
    cursor, category = given.get("cursor"), given.get("category")
    if cursor is not None and not re.fullmatch(_CURSOR, cursor):
        raise InvalidEvent("cursor", "must be the cursor of an earlier answer")
    if category is not None and not 0 < len(category.encode(errors="replace")) <= MAX_ID_BYTES:
        raise InvalidEvent("category", f"must have from 1 to {MAX_ID_BYTES} bytes")
    if "since" in given and (others := sorted(given.keys() - {"since", "limit"})):
        raise InvalidEvent("since", f"cannot be combined with {others[0]}")
    return FeedFilter(
        limit=_number(given, "limit") or DEFAULT_PAGE,
        below=cursor,
        unread=_flag(given, "unread"),
        archived=bool(_flag(given, "archived")),
        category=category,
        since=_number(given, "since"),
    )


def _number(given: Mapping[str, str], name: str) -> int | None:
    text, least, most = given.get(name), _PARAMETERS[name]["minimum"], _PARAMETERS[name]["maximum"]
    if text is not None and not (re.fullmatch("[0-9]{1,19}", text) and least <= int(text) <= most):
        raise InvalidEvent(name, f"must be a whole number from {least} to {most}")
    return None if text is None else int(text)


def _flag(given: Mapping[str, str], name: str) -> bool | None:
    if (text := given.get(name)) is not None and text.lower() not in ("true", "false", "1", "0"):
        raise InvalidEvent(name, "must be true or false")
    return None if text is None else text.lower() in ("true", "1")


async def _read_counts(person: Person, _: Mapping[str, str]) -> FeedCounts:
    # Only devices get every workspace's counts, since an API key may not cover them all.
    of_each = person.device_id is not None
    return await person.backend.ask(CountsQuery(person.workspace, person.user_id, of_each))


async def _mark(person: Person, data: events.FeedUpdated) -> FeedCounts | None:
    for index, key in enumerate(data.keys or ()):
        if not key.startswith(KEY_PREFIXES) or key in KEY_PREFIXES:
            cause = f"must be one of {', '.join(KEY_PREFIXES)} followed by an ID"
            raise InvalidEvent(f"keys[{index}]", cause)
    if (await settle(person.backend, source_of(None), person.workspace, data)).is_applied:
        with suppress(Unavailable):
            return await person.backend.ask(CountsQuery(person.workspace, person.user_id))
    return None


async def _answer(person: Person, data: events.NotificationAnswered) -> Answered | None:
    settled = await settle(person.backend, source_of(None), person.workspace, data)
    if settled.verdict == "not_asked":
        raise Problem(404, _NOT_ASKED)
    if settled.verdict == "no_such_action":
        raise InvalidEvent("action_id", "is not one of the question's actions")
    return Answered(settled.verdict == "counted", settled.answer) if settled.answer else None


FEED_ENDPOINTS: tuple[Endpoint, ...] = (
    ReadEndpoint("feed", "getFeed", "Read a page of the feed", FeedPage, _read_feed, _PARAMETERS),
    ReadEndpoint(
        "feed/counts", "getFeedCounts", "Read the feed's counts", FeedCounts, _read_counts
    ),
    WriteEndpoint(
        "POST",
        "feed",
        "markFeed",
        "Mark entries of the feed, or without keys all of them",
        events.FeedUpdated,
        settle=_mark,
        answer=FeedCounts,
        for_servers=True,
    ),
    WriteEndpoint(
        "POST",
        "answers",
        "answer",
        "Answer a question, which has either a collapse_key or a run_id",
        events.NotificationAnswered,
        settle=_answer,
        answer=Answered,
        required=("question_id",),
        refusals={"404": "The question is unknown or closed, or it is not this person's to answer"},
        for_servers=True,
    ),
)
