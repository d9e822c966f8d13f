"""The rows that a workspace's people have in common, in each inbox partition."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from tocsin.schemas.facts import Audience, Category, Ending, Notice, Schedule
from tocsin.schemas.push import Content
from tocsin.schemas.vocabulary import Level, RouteLevels
from tocsin.tables.spans import Spans

# The ended terms that are kept of one link, and of one channel's scopes.
MAX_TERMS = 32

# The first and last epoch of each time that a link stood, oldest first.
Terms = tuple[tuple[int, int], ...]


class Counters(Struct, frozen=True, array_like=True, gc=False):
    # The newest event's append time.
    clock: int = 0
    # Numbers deliveries, registrations and slices in the order of their making.
    serial: int = 0


class Rollout(Struct, frozen=True, array_like=True, gc=False):
    percent: float
    user_ids: Mapping[str, bool]


class Defaults(Struct, frozen=True, array_like=True, gc=False):
    """What a workspace decides for its people. None follows the settings."""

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
    # As in `ChannelDeclared`.
    pair: int = 0
    # The scopes that open it, each since an epoch, and those that did, each with its term.
    scopes: Mapping[str, int] = {}
    former_scopes: tuple[tuple[str, int, int], ...] = ()
    # The epoch from which only those of its memberships stand that are `direct`.
    restated: int = 0
    # When a change of the channel last gave some of its readers the level `all`.
    loud_since: int = 0

    def as_logged(self) -> object:
        return self.dm, self.space_id, self.default_level, self.pair, sorted(self.scopes)


class Link(Struct, frozen=True, array_like=True, gc=False):
    """A grant or a place in a group: since which epoch, and until when."""

    since: int
    until: int


class Thread(Struct, frozen=True, array_like=True, gc=False):
    channel_id: str
    floor: int = 0
    spans: Spans = ()
    newest_id: str | None = None
    # The newest message's preview is kept only while some window here has collected.
    collecting: int = 0
    newest_content: Content | None = None
    newest_author: int = 0
    newest_author_id: str | None = None
    # When the newest message came, and the `as_of` of the last change that a feed shows.
    newest_at: int = 0
    changed: int = 0

    def without_preview(self) -> "Thread":
        return replace(self, newest_content=None, newest_author=0, newest_author_id=None)


class FanOut(Struct, frozen=True, array_like=True, gc=False):
    """What one event asks to be done for each of some people."""

    notice: Notice
    alerts: bool = True
    raises_badge: bool = False
    mentions: bool = False
    # As in `Announced`.
    local_time: int | None = None
    # If set, the job is to end the requests of the notice's collapse key.
    ending: Ending | None = None
    # If set, the job is to move the mail that waits, since the workspace has a new schedule.
    moves_mail: bool = False


class Slice(Struct, frozen=True, array_like=True, gc=False):
    """People whom a large fan-out has yet to reach."""

    job: FanOut
    user_ids: tuple[str, ...]
    # An audience is not listed, but walked in the order of its IDs, from `after` on.
    audience: Audience | None = None
    after: str | None = None


class Erasure(Struct, frozen=True, array_like=True, gc=False):
    at: int
    # When every token that was issued before it has expired.
    until: int
    # Of the newest delivery at that moment.
    serial: int
