"""The rows that belong to one person, in their inbox partition."""

from functools import lru_cache
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from tocsin.schemas.facts import Connection, Notice, Origin, QuietSpan
from tocsin.schemas.push import Target
from tocsin.schemas.vocabulary import DeviceState, Level, SkipReason
from tocsin.tables.compact import NO_ROWS, Names, shared
from tocsin.tables.store import Holder, Table

MAX_MENTIONS = 100
# Past this many, no position is kept for a thread in which the person can have no messages yet.
MAX_CURSORS = 100_000
MAX_CLEARED = 1000
MAX_DELIVERIES = 10_000
MAX_CONNECTIONS = 50
MAX_INACTIVE_DEVICES = 1000

# The stored state of a row that is no delivery yet, but the wait for a live acknowledgement, after
# which the device's registrations get the push.
AWAITING_ACK: Final = "standby"


class Profile(Struct, frozen=True, array_like=True, gc=False):
    """None follows the settings."""

    reachable: bool = True
    time_zone: str = "UTC"
    default_level: Level | None = None
    admin_enabled: bool | None = None
    input_breaks_quiet: bool | None = None
    quiet: tuple[QuietSpan, ...] = ()


DEFAULT_PROFILE = Profile()


class Membership(Struct, frozen=True, array_like=True, gc=False):
    """Access to a channel: since which of its epochs, and until when."""

    since: int
    until: int


# Most people's are alike.
membership_of = lru_cache(maxsize=4096)(Membership)


class Preference(Struct, frozen=True, array_like=True, gc=False):
    level: Level | None
    muted_until: int | None = None


class Cursor(Struct, array_like=True, gc=False):
    """A person's place in a thread, and their window there."""

    position: int = 0
    window_end: int = 0
    # Kept after reading, because a thread can be marked unread again.
    mentions: tuple[int, ...] = ()
    collected_seq: int = 0
    collected_by: Origin | None = None


@lru_cache(maxsize=4096)
def lone_mention(seq: int) -> tuple[int]:
    """One tuple for all whom a message mentions."""
    return (seq,)


class Registration(Struct, array_like=True, gc=False):
    # Deliveries name this, so they pass to a token that replaces this one.
    number: int
    device_id: str
    target: Target
    fingerprint: str
    registered_at: int
    disabled: str | None = None
    failures: int = 0
    provider_mark: int = 0

    def __post_init__(self) -> None:
        force_setattr(self.target, "provider", shared(self.target.provider))


class Sync(Struct, array_like=True, gc=False):
    """The next badge sync waits while `origin` is set; else `due` is when the last fell due."""

    due: int
    origin: Origin | None = None
    # None once there are too many to list.
    threads: list[str] | None = []
    todos: list[str] | None = []


class Allowance(Struct, array_like=True, gc=False):
    window_end: int
    used: int = 0


class Delivery(Struct, array_like=True, gc=False):
    """A notification on its way by one route. The row goes when the delivery ends."""

    nid: str
    notice: Notice
    route: str
    device_id: str | None
    registration: int
    # `issued`: a sink has the command.
    state: Literal["waiting", "held", "issued", "standby"]
    due: int
    age_from: int
    quiet: bool = False
    ends_when_read: bool = False
    bulk: bool = False
    attempts: int = 0
    retries: int = 0
    # Happened while it waited, and told by its next check.
    obsolete: Literal["deleted", "resolved"] | None = None
    # Would have ended it, had a sink not been holding it.
    dropped: SkipReason | None = None
    overtaken: bool = False
    cleared: tuple[str, ...] | None = None
    cleared_todos: tuple[str, ...] | None = None
    # For a live delivery: the connections that promised to acknowledge it.
    ack_devices: tuple[str, ...] = ()


class Devices(Struct, array_like=True, gc=False):
    """The devices that are not active, and the connections, each oldest first."""

    states: dict[str, DeviceState] = {}
    connections: dict[str, Connection] = {}


class Person(Holder):
    TABLES = {  # noqa: RUF012
        "profile": Table(Profile),
        "registrations": Table(tuple[Registration, ...]),
        "devices": Table(Devices),
        "sync": Table(Sync),
        "allowance": Table(Allowance),
        "memberships": Table(Membership, 1),
        "groups": Table(int, 1),
        "preferences": Table(Preference, 1),
        "cursors": Table(Cursor, 1),
        "todos": Table(bool, 1),
        "deliveries": Table(Delivery, 1),
    }
    __slots__ = (*TABLES, "id", "counting", "review_at")

    def __init__(self, user_id: str) -> None:
        self.id = user_id
        self.profile = DEFAULT_PROFILE
        # Least recently registered first.
        self.registrations: tuple[Registration, ...] = ()
        self.devices: Devices | None = None
        self.sync: Sync | None = None
        self.allowance: Allowance | None = None
        self.memberships: dict[str, Membership] = {}
        self.groups: dict[str, int] = NO_ROWS
        # By "scope:ID".
        self.preferences: dict[str, Preference] = NO_ROWS
        self.cursors: dict[str, Cursor] = {}
        self.todos: dict[str, bool] = NO_ROWS
        self.deliveries: dict[int, Delivery] = NO_ROWS

        # Derived: the threads in the badge, worked out when first needed, and the next expiry.
        self.counting: Names | None = None
        self.review_at: int | None = None
