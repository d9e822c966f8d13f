"""The rows that belong to one person, in their inbox partition."""

from collections.abc import Mapping
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from tocsin.schemas.facts import Connection, Notice, Origin, QuietSpan, Schedule
from tocsin.schemas.kinds import Kind
from tocsin.schemas.push import Target
from tocsin.schemas.vocabulary import DeviceState, Level, RouteLevels, SkipReason
from tocsin.tables.common import Link
from tocsin.tables.entries import Entry

MAX_MENTIONS = 100
# Past this many, no position is kept for a thread in which the person can have no messages yet.
MAX_CURSORS = 100_000
MAX_CLEARED = 1000
MAX_DELIVERIES = 10_000
MAX_PLANNED = 10_000
# The superseded messages that a delivery stands for, and what can be taken back.
MAX_STOOD_FOR = 100
MAX_SHOWN_KEYS = 100
# The categories whose rate limits are counted at one time.
MAX_TALLIES = 100
MAX_CONNECTIONS = 50
MAX_CONNECTIONS_OF_A_DEVICE = 32
MAX_INACTIVE_DEVICES = 1000
MAX_ADDRESSES = 10
MAX_STAMPS = 1000
# With shared accounts, each workspace's profile has a copy of these.
SHARED_PROFILE = ("time_zone", "quiet", "paused_until", "locale")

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
    paused_until: int = 0
    ignores_mention_all: bool = False
    routes: RouteLevels = {}
    locale: str = ""
    # The epoch at which they became reachable again.
    since: int = 0
    mail_schedule: Schedule | None = None

    def as_logged(self) -> object:
        """Without the epoch, whose number depends on the release that gave it."""
        row = replace(self, since=0)
        return None if row == Profile() else row


class Membership(Struct, frozen=True, array_like=True, gc=False):
    """Direct access to a channel. `since` is the epoch of the last gain of access, by any path."""

    since: int
    until: int
    # Formats 1 and 2 had a row for every reader. Such a row stands until its channel is restated,
    # and then only tells since when they had been reading.
    direct: bool = False


def as_link(member: Link | int) -> Link:
    """Of a place in a group, formats 1 and 2 stored only the end."""
    return Link(0, member) if isinstance(member, int) else member


class Preference(Struct, frozen=True, array_like=True, gc=False):
    level: Level | None
    muted_until: int | None = None
    routes: RouteLevels | None = None
    breaks_through: bool | None = None


class Sound(Struct, frozen=True, array_like=True, gc=False):
    """A notification that made a sound. Live connections have registration zero."""

    registration: int
    kind: Kind
    at: int
    seq: int


class Shown(Struct, frozen=True, array_like=True, gc=False):
    """A push on a device's screen. `number` is its delivery's, and so tells which came later."""

    slot: str
    registration: int
    number: int
    # Its message, collapse key or run, as a sync lists it.
    name: str = ""


class Handle(Struct, frozen=True, array_like=True, gc=False):
    """A provider's own name for what an address shows in a slot, and that notification's `seq`."""

    fingerprint: str
    slot: str
    name: str
    seq: int


class Cursor(Struct, frozen=True, array_like=True, gc=False):
    """A person's place in a thread, and their window there."""

    position: int = 0
    # Zero until the thread first notifies them.
    window_end: int = 0
    # Kept after reading, because a thread can be marked unread again.
    mentions: tuple[int, ...] = ()
    collected_seq: int = 0
    collected_by: Origin | None = None
    # The message of the last push that a provider accepted, and the sounds of the last window.
    shown_seq: int = 0
    sounds: tuple[Sound, ...] = ()
    # In a thread that has moved: since which of its epochs they could read it.
    since: int | None = None
    # The registrations that still show that message, and the number of its last delivery.
    shown_on: tuple[int, ...] = ()
    shown_number: int = 0
    # Whether a `Shown` has ever named this thread, so that a newer push must look for it.
    taken_back: bool = False
    entry: Entry | None = None

    @property
    def is_involved(self) -> bool:
        """Whether it holds more than a read position."""
        return bool(self.window_end or self.mentions or self.entry) or self.since is not None

    def as_logged(self) -> object:
        """The part that depends on no timer and no provider."""
        is_set = self.position or self.mentions
        return {"read_up_to": self.position, "mentions": self.mentions} if is_set else None


class Registration(Struct, frozen=True, array_like=True, gc=False):
    # Deliveries name this, so they pass to a token that replaces this one.
    number: int
    device_id: str
    target: Target
    fingerprint: str
    registered_at: int
    disabled: str | None = None
    failures: int = 0
    provider_mark: int = 0
    # Though it is disabled as `unsubscribed`, it gets `security` and the locked categories.
    gets_essentials: bool = False


class Sync(Struct, frozen=True, array_like=True, gc=False):
    """The next badge sync waits while `origin` is set; else `due` is when the last fell due."""

    due: int
    origin: Origin | None = None
    # None once there are too many to list.
    threads: tuple[str, ...] | None = ()
    todos: tuple[str, ...] | None = ()
    messages: tuple[str, ...] | None = ()
    keys: tuple[str, ...] | None = ()
    # The collapse keys of the requests that a provider has accepted, oldest first.
    shown_keys: tuple[str, ...] = ()
    # Where those and `shown_runs` are shown; and the pushes that this sync takes back.
    shown_requests: tuple[Shown, ...] = ()
    replaces: tuple[Shown, ...] = ()
    runs: tuple[str, ...] | None = ()
    # The runs whose question a provider has accepted, oldest first.
    shown_runs: tuple[str, ...] = ()
    # Oldest first.
    handles: tuple[Handle, ...] = ()
    entries: tuple[str, ...] | None = ()

    def anew(self, due: int, origin: Origin | None = None) -> "Sync":
        return Sync(
            due,
            origin,
            shown_keys=self.shown_keys,
            shown_requests=self.shown_requests,
            shown_runs=self.shown_runs,
            handles=self.handles,
        )


class Tally(Struct, frozen=True, array_like=True, gc=False):
    """A window of the rate limit. Requests of urgency `high` are counted apart."""

    category: str
    urgent: bool
    end: int
    used: int = 0


class Allowance(Struct, frozen=True, array_like=True, gc=False):
    # These four are no longer read: formats 1 and 2 counted all categories together.
    window_end: int = 0
    used: int = 0
    urgent_window_end: int = 0
    urgent_used: int = 0
    # The one that was counted last comes last.
    tallies: tuple[Tally, ...] = ()


class Superseded(Struct, frozen=True, array_like=True, gc=False):
    """What a delivery needs of an older notification, to take its place."""

    kind: Kind
    message_id: str | None
    seq: int
    first_seq: int
    author: int


class Delivery(Struct, frozen=True, array_like=True, gc=False):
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
    obsolete: Literal["deleted", "resolved", "withdrawn"] | None = None
    # Would have ended it, had a sink not been holding it.
    dropped: SkipReason | None = None
    overtaken: bool = False
    cleared: tuple[str, ...] | None = None
    cleared_todos: tuple[str, ...] | None = None
    # For a live delivery: the connections that promised to acknowledge it.
    ack_devices: tuple[str, ...] = ()
    cleared_messages: tuple[str, ...] | None = ()
    cleared_keys: tuple[str, ...] | None = ()
    # This attempt is quiet, because another has just made a sound.
    in_burst: bool = False
    stands_for: tuple[Superseded, ...] = ()
    # For a sync to an iPhone or a browser, which can remove nothing: what it has yet to replace.
    replaces: tuple[Shown, ...] = ()
    # Its registration's platform is one of `ADDRESS_ROUTES`.
    to_address: bool = False
    # While it is issued together with others: the number of the one that has the command.
    party: int = 0
    cleared_runs: tuple[str, ...] | None = ()
    cleared_entries: tuple[str, ...] | None = ()
    # Its entry in the feed has been marked read or archived since it was decided.
    marked_read: bool = False
    # For the flush of a key's window, which is otherwise quiet: it has superseded a loud one.
    sounds: bool = False
    # It waits for the person's `mail_schedule`, or goes in a mail with one that did.
    digest: bool = False

    @property
    def takes_back(self) -> bool:
        return (self.cleared_messages, self.cleared_keys, self.cleared_runs) != ((), (), ())


class Devices(Struct, frozen=True, array_like=True, gc=False):
    """The devices that are not active, and the connections, each oldest first."""

    states: Mapping[str, DeviceState] = {}
    connections: Mapping[str, Connection] = {}
    # The badge and the total of which the connections last heard.
    badges: tuple[int, int | None] | None = None


class Stay(Struct, frozen=True, array_like=True, gc=False):
    """From when a workspace first named a person, to their erasure there."""

    joined: int
    left: int


class Account(Struct, frozen=True, array_like=True, gc=False):
    # When each shared fact was last set or ended, by its name.
    stamps: Mapping[str, int] = {}
    # Each stays until a timer has looked whether it was the person's last.
    ended_stays: tuple[Stay, ...] = ()


class Claim(Struct, frozen=True, array_like=True, gc=False):
    """The newest registration of a token in any workspace. An erased owner leaves None."""

    user_id: str | None
    at: int
    workspace: str
    lasts: bool = False
