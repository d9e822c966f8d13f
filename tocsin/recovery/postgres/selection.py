"""Which events are saved in Postgres, and how duplicates are recognised."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha256

from msgspec import msgpack

from tocsin.schemas.envelope import Event, parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import CATALOGUE, UserErased
from tocsin.schemas.upcasting import FIRST_PARSER, LATEST_PARSER

# Events that grant are saved along with those that revoke. Otherwise a refill would keep a
# revocation and lose the grant that ended it.
SAVED_TYPES = frozenset(
    name
    for name, each in CATALOGUE.items()
    if each.lasting or each.takes_away or each.irreplaceable
)

_ESCAPED_LETTER = re.compile(rb"\\u00[2-7]")


def looking_for(types: Iterable[str]) -> Callable[[bytes], bool]:
    """A quick test of whether some JSON may hold an event of one of the types."""
    names = re.compile(b"|".join(re.escape(name.encode()) for name in sorted(types)))
    return lambda raw: bool(names.search(raw.lower()) or _ESCAPED_LETTER.search(raw))


may_be_saved, may_be_erasure = looking_for(SAVED_TYPES), looking_for([UserErased.type])


def digest_of(event: Event) -> bytes:
    """A hash that identifies the event.

    It includes the time, because the engine eventually forgets an ID and accepts it again.
    """
    named = event.workspace, event.source, event.id, event.time
    return sha256(msgpack.encode(named)).digest()[:16]


def parse_with_any(raw: bytes) -> Event | None:
    """Parse the event with the newest parser that accepts it. None if it is invalid or unknown.

    Postgres does not record which release first parsed a row.
    """
    for parser_version in range(LATEST_PARSER, FIRST_PARSER - 1, -1):
        with suppress(InvalidEvent):
            event = parse_event(raw, parser_version)
            return event if event.data else None
    return None
