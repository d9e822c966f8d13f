"""The items of the two internal topics, `inbox` and `deliveries`, and how they are packed."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from tocsin.schemas.facts import Fact, Origin
from tocsin.schemas.leases import Leases
from tocsin.schemas.push import Answer
from tocsin.schemas.versions import FORMAT, Versioned
from tocsin.schemas.vocabulary import SkipReason

PACK_BYTES = 256 * 1024
# Records are kept small: each is applied in one transaction, and an item may reach hundreds of
# people.
PACK_ITEMS = 128

_encode = msgspec.json.Encoder().encode


class _Item(Struct, array_like=True, gc=False, tag=True):
    pass


class Routed(_Item):
    """One fact of an event. No timer fires between an event's first fact and its last."""

    workspace: str
    at: int
    origin: Origin
    fact: Fact
    backfill: bool = False
    first: bool = True
    last: bool = True


class Tick(_Item):
    """Time has reached `at`, for every workspace of the partition."""

    at: int
    leases: Leases | None = None


class Resume(_Item):
    """Do the next slice of the fan-outs that are under way."""


class Command(Struct, frozen=True, array_like=True, gc=False):
    """Tells a sink to make an attempt. It only names a delivery, whose row has the details."""

    workspace: str
    user_id: str
    delivery: int
    attempt: int
    route: str
    bulk: bool


class Refusal(Struct, frozen=True, array_like=True, gc=False):
    """Why an attempt is not made. With `held_until` the delivery waits, and otherwise it ends."""

    reason: SkipReason | None
    detail: str | None = None
    held_until: int | None = None
    # The name of the fact that decided, followed by its arguments. It is published with the
    # outcome, so it holds only IDs and levels, and never a preview, token or key.
    evidence: tuple[str, ...] = ()


class Attempt(Struct, frozen=True, array_like=True, gc=False):
    """A request that was made to a provider, with the answer."""

    started: int
    answer: Answer
    quiet: bool
    badge: int
    fingerprint: str
    # This grows whenever the target's service accepts a request, which tells a bad token from an
    # outage.
    provider_accepted_at: int = 0
    shadow: bool = False
    # The message that the push showed. The delivery may point at another when the result arrives.
    message_id: str | None = None
    total_badge: int | None = None
    # The deliveries that were to go in the same attempt, but that the check refused.
    left_out: tuple[int, ...] = ()
    # For a sync: the slot whose notification it replaced.
    replaced: tuple[str, ...] = ()


class Result(_Item):
    """What became of a command: a refusal or an attempt."""

    command: Command
    at: int
    refusal: Refusal | None = None
    attempt: Attempt | None = None


InboxItem = Routed | Tick | Resume | Result


def json_arrays(items: Sequence[object], most: int = 1024) -> Iterator[bytes]:
    """The items as JSON arrays, in order. Only a lone item can exceed `PACK_BYTES`."""
    for start in range(0, len(items), most):
        part = items[start : start + most]
        array = _encode(part)
        if len(array) <= PACK_BYTES or len(part) == 1:
            yield array
        else:
            yield from json_arrays(part[: len(part) // 2])
            yield from json_arrays(part[len(part) // 2 :])


def pack(items: Sequence[InboxItem] | Sequence[Command]) -> list[bytes]:
    return [b"[%d,%b]" % (FORMAT, array) for array in json_arrays(items, PACK_ITEMS)]


unpack_inbox = Versioned[list[InboxItem]]("an inbox record", list[InboxItem]).decode
unpack_commands = Versioned[list[Command]]("a deliveries record", list[Command]).decode
