"""The rows that a workspace's people have in common, in each inbox partition."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from tocsin.schemas.facts import Audience, Category, Ending, Notice, Schedule
from tocsin.schemas.push import Content
from tocsin.schemas.vocabulary import Level, RouteLevels
from tocsin.tables.spans import Spans

# How many ended terms are kept for one link, and for one channel's scopes.
MAX_TERMS = 32

# A term is a period in which a link existed, as its first and last epoch. They are listed oldest
# first.
Terms = tuple[tuple[int, int], ...]


class Counters(Struct, frozen=True, array_like=True, gc=False):
    # The newest event's append time.
    clock: int = 0
    # The last serial number. Deliveries, registrations, slices and entries are numbered in the
    # order of their creation.
    serial: int = 0


class Rollout(Struct, frozen=True, array_like=True, gc=False):
    percent: float
    user_ids: Mapping[str, bool]


class Defaults(Struct, frozen=True, array_like=True, gc=False):
    """A workspace's defaults for its people. Where a field is None, the settings apply."""

    default_level: Level | None = None
    routes: RouteLevels = {}
    categories: Mapping[str, Category] = {}
    mail_schedule: Schedule | None = None
    # When the default level last became `all`, which puts threads in badges.
    loud_since: int = 0

    def as_logged(self) -> object:
        return self.default_level, self.routes, self.categories, self.mail_schedule


class Channel(Struct, frozen=True, array_like=True, gc=False):
    dm: bool
    space_id: str | None
    default_level: Level | None
    # For a DM of two, the exclusive or of their author hashes. For a larger DM, `GROUP_DM`.
    pair: int = 0
    # The scopes whose grants open the channel, each with its first epoch. Former scopes have their
    # first and last epoch.
    scopes: Mapping[str, int] = {}
    former_scopes: tuple[tuple[str, int, int], ...] = ()
    # From this epoch on, only the channel's `direct` memberships give access.
    restated: int = 0
    # When a change of the channel last gave some of its readers the level `all`.
    loud_since: int = 0

    def as_logged(self) -> object:
        return self.dm, self.space_id, self.default_level, self.pair, sorted(self.scopes)


class Link(Struct, frozen=True, array_like=True, gc=False):
    """A grant or a group membership. `since` is an epoch, and `until` is its expiry time."""

    since: int
    until: int


class Thread(Struct, frozen=True, array_like=True, gc=False):
    channel_id: str
    floor: int = 0
    spans: Spans = ()
    newest_id: str | None = None
    # How many windows in this partition have collected a message. The newest message's preview is
    # kept only while there is one.
    collecting: int = 0
    newest_content: Content | None = None
    newest_author: int = 0
    newest_author_id: str | None = None
    # The time of a feed entry that has no row: that of the newest backfilled message, or else of
    # the first message. A later message must not move an entry that it does not raise.
    listed_at: int = 0
    # The `as_of` of the last change that shows in a feed.
    changed: int = 0

    def without_preview(self) -> "Thread":
        return replace(self, newest_content=None, newest_author=0, newest_author_id=None)


class FanOut(Struct, frozen=True, array_like=True, gc=False):
    """The job that one event asks to be done for each of several people."""

    notice: Notice
    alerts: bool = True
    raises_badge: bool = False
    mentions: bool = False
    # If set, each person's request is decided at this minute of their local day.
    local_time: int | None = None
    # If set, the job is to end the requests of the notice's collapse key.
    ending: Ending | None = None
    # If set, the job is to reschedule waiting mail, because the workspace has a new mail schedule.
    moves_mail: bool = False


class Slice(Struct, frozen=True, array_like=True, gc=False):
    """People whom a large fan-out has yet to reach."""

    job: FanOut
    user_ids: tuple[str, ...]
    # An audience has no `user_ids`. Its people are walked in the order of their IDs, resuming after
    # `after`.
    audience: Audience | None = None
    after: str | None = None


class Erasure(Struct, frozen=True, array_like=True, gc=False):
    at: int
    # When every access token that was issued before the erasure has expired.
    until: int
    # The workspace's serial number at the erasure. Deliveries up to this number are older.
    serial: int
