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
# Once a person has this many cursors, a read position in a thread that is unknown here is ignored.
MAX_CURSORS = 100_000
MAX_CLEARED = 1000
MAX_DELIVERIES = 10_000
MAX_PLANNED = 10_000
# The most superseded messages that a delivery remembers, and the most shown pushes that can be
# taken back.
MAX_STOOD_FOR = 100
MAX_SHOWN_KEYS = 100
# The most rate-limit windows that a person has at one time.
MAX_TALLIES = 100
MAX_CONNECTIONS = 50
MAX_CONNECTIONS_OF_A_DEVICE = 32
MAX_INACTIVE_DEVICES = 1000
MAX_ADDRESSES = 10
MAX_WRITE_TIMES = 1000
# With shared accounts, each workspace's profile has a copy of these.
SHARED_PROFILE = ("time_zone", "quiet", "paused_until", "locale")

# The stored state of a row that waits for a device to acknowledge a live delivery. If no
# acknowledgement comes, the device's registrations get a push.
AWAITING_ACK: Final = "standby"


class Profile(Struct, frozen=True, array_like=True, gc=False):
    """A person's own settings. Where a field is None, the default applies."""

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
    # The epoch at which the person last became reachable again.
    since: int = 0
    mail_schedule: Schedule | None = None

    def as_logged(self) -> object:
        """Return the part to verify. It omits the epoch, which releases number differently."""
        row = replace(self, since=0)
        return None if row == Profile() else row


class Membership(Struct, frozen=True, array_like=True, gc=False):
    """Direct access to a channel. `since` is the epoch of the last gain of access, by any path."""

    since: int
    until: int
    # Formats 1 and 2 stored a row for every reader, without this flag. Such a row gives access
    # until its channel is restated. After that it only tells since when the person had been
    # reading.
    direct: bool = False


def as_link(member: Link | int) -> Link:
    """Convert a stored group membership. Formats 1 and 2 stored only its end time."""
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
    """A push on a device's screen. `number` is its delivery's serial, which orders pushes."""

    slot: str
    registration: int
    number: int
    # The message ID, collapse key or run ID by which a sync refers to the push.
    name: str = ""


class Handle(Struct, frozen=True, array_like=True, gc=False):
    """A provider's ID for the message that an address shows in a slot, with the message's `seq`."""

    fingerprint: str
    slot: str
    name: str
    seq: int


class Cursor(Struct, frozen=True, array_like=True, gc=False):
    """A person's read position in a thread, with their window, mentions and feed entry there."""

    position: int = 0
    # This is zero until the thread first notifies the person.
    window_end: int = 0
    # The `seq` of each mention. They are kept after reading, because a thread can be marked unread
    # again.
    mentions: tuple[int, ...] = ()
    collected_seq: int = 0
    collected_by: Origin | None = None
    # The message of the last push that a provider accepted, and the sounds of the last window.
    shown_seq: int = 0
    sounds: tuple[Sound, ...] = ()
    # Set if the thread has moved: the epoch, in the thread's own numbering, since which the person
    # could read it.
    since: int | None = None
    # The registrations that still show the message `shown_seq`, and the number of its last
    # delivery.
    shown_on: tuple[int, ...] = ()
    shown_number: int = 0
    # Whether a `Shown` has ever named this thread. If so, a newer push must look for it and remove
    # it.
    taken_back: bool = False
    entry: Entry | None = None

    @property
    def is_involved(self) -> bool:
        """Whether the cursor holds more than a read position."""
        return bool(self.window_end or self.mentions or self.entry) or self.since is not None

    def as_logged(self) -> object:
        """Return the part to verify, which depends on no timer and no provider."""
        is_set = self.position or self.mentions
        return {"read_up_to": self.position, "mentions": self.mentions} if is_set else None


class Registration(Struct, frozen=True, array_like=True, gc=False):
    # Deliveries refer to this number. A replacing token inherits it, and so the deliveries too.
    number: int
    device_id: str
    target: Target
    fingerprint: str
    registered_at: int
    disabled: str | None = None
    failures: int = 0
    provider_accepted_at: int = 0
    # If set, the address still gets `security` and the locked categories, although it is disabled
    # as `unsubscribed`.
    gets_essentials: bool = False

    @property
    def destination(self) -> tuple[str, str, str | None]:
        """The device, provider and app. A person has one registration for each of these."""
        return self.device_id, self.target.provider, self.target.app_id


class Sync(Struct, frozen=True, array_like=True, gc=False):
    """A person's next sync, and the pushes on their devices that a sync could take back.

    A sync is waiting while `origin` is set. Otherwise `due` is when the last one fell due.
    """

    due: int
    origin: Origin | None = None
    # What the sync will clear. Each list becomes None once it is too long.
    threads: tuple[str, ...] | None = ()
    todos: tuple[str, ...] | None = ()
    messages: tuple[str, ...] | None = ()
    keys: tuple[str, ...] | None = ()
    # The collapse keys of the requests that a provider has accepted, oldest first.
    shown_keys: tuple[str, ...] = ()
    # `shown_requests` says which devices show the `shown_keys` and `shown_runs`. `replaces` lists
    # the pushes that this sync takes back.
    shown_requests: tuple[Shown, ...] = ()
    replaces: tuple[Shown, ...] = ()
    runs: tuple[str, ...] | None = ()
    # The runs whose question a provider has accepted, oldest first.
    shown_runs: tuple[str, ...] = ()
    # The providers' IDs of the messages that addresses show, oldest first.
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
    """One category's window of the rate limit. Urgency `high` is counted separately."""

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
    # The open windows, with the most recently used one last.
    tallies: tuple[Tally, ...] = ()


class Superseded(Struct, frozen=True, array_like=True, gc=False):
    """What a delivery keeps of a superseded notification, so that it can fall back to it."""

    kind: Kind
    message_id: str | None
    seq: int
    first_seq: int
    author: int


class Delivery(Struct, frozen=True, array_like=True, gc=False):
    """A notification on its way by one route. The row is deleted when the delivery ends."""

    nid: str
    notice: Notice
    route: str
    device_id: str | None
    registration: int
    # A `held` delivery waits for quiet hours to end, and an `issued` one has its command at a sink.
    # For `standby`, see `AWAITING_ACK`.
    state: Literal["waiting", "held", "issued", "standby"]
    due: int
    age_from: int
    quiet: bool = False
    ends_when_read: bool = False
    bulk: bool = False
    attempts: int = 0
    retries: int = 0
    # What happened to the subject while the delivery waited. The next check reports it as the
    # reason to skip.
    obsolete: Literal["deleted", "resolved", "withdrawn"] | None = None
    # Why the delivery was dropped while it was issued. It ends when the sink's result arrives.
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
    # The pushes that this sync has yet to replace. An iPhone or a browser cannot remove a push,
    # only replace it.
    replaces: tuple[Shown, ...] = ()
    # Whether the registration's platform is one of `ADDRESS_ROUTES`.
    to_address: bool = False
    # While several deliveries are issued together, as in one mail: the number of their leader,
    # which has the command.
    bundle: int = 0
    cleared_runs: tuple[str, ...] | None = ()
    cleared_entries: tuple[str, ...] | None = ()
    # Whether its feed entry has been marked read or archived since the decision.
    marked_read: bool = False
    # Set if the flush of a collapse key's window has superseded a push with sound. Such a flush is
    # otherwise quiet.
    sounds: bool = False
    # Whether it waits for the person's `mail_schedule`, or goes in one mail with a delivery that
    # did.
    digest: bool = False

    @property
    def takes_back(self) -> bool:
        return (self.cleared_messages, self.cleared_keys, self.cleared_runs) != ((), (), ())


class Devices(Struct, frozen=True, array_like=True, gc=False):
    """The devices that are not active, and the connections, each oldest first."""

    states: Mapping[str, DeviceState] = {}
    connections: Mapping[str, Connection] = {}
    # The badge and the total badge that the connections were last sent.
    badges: tuple[int, int | None] | None = None


class Tenure(Struct, frozen=True, array_like=True, gc=False):
    """A person's time in a workspace, from its first naming them to their erasure there."""

    joined: int
    left: int


class Account(Struct, frozen=True, array_like=True, gc=False):
    # When each shared fact was last set or ended, by its name.
    write_times: Mapping[str, int] = {}
    # An ended tenure is kept until a timer has checked whether it was the person's last.
    ended_tenures: tuple[Tenure, ...] = ()


class Claim(Struct, frozen=True, array_like=True, gc=False):
    """The newest registration of a token in any workspace. `user_id` is None after an erasure."""

    user_id: str | None
    at: int
    workspace: str
    lasts: bool = False
