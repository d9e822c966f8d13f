"""What the router tells a recipient partition.

These are stored in the inbox as arrays: add fields at the end only, with a default.
"""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from tocsin.schemas import vocabulary as words
from tocsin.schemas.kinds import Kind
from tocsin.schemas.push import Button, Content, Target
from tocsin.schemas.vocabulary import (
    DeviceState,
    Level,
    Platform,
    ReceiptState,
    RouteLevels,
    Urgency,
)


class Origin(Struct, frozen=True, array_like=True, gc=False):
    """The event behind a fact. `digest` is a hash of its workspace, source and ID."""

    event_id: str
    digest: int
    time: int
    traceparent: str | None = None
    # False if the event was first read by a release that had no feed.
    is_recent: bool = False

    @property
    def hex_digest(self) -> str:
        return f"{self.digest:016x}"


class Question(Struct, frozen=True, array_like=True, gc=False):
    """What a request or a run asks, and the actions that answer it."""

    id: str
    actions: tuple[Button, ...]


class Reply(Struct, frozen=True, array_like=True, gc=False):
    """The answer that has won. It loses its `user_id` when that person is erased."""

    question_id: str
    user_id: str | None
    action_id: str
    time: int

    def without(self, user_id: str) -> "Reply":
        return replace(self, user_id=None) if self.user_id == user_id else self


class Request(Struct, frozen=True, array_like=True, gc=False):
    """The part of a notice that only requests and questions have."""

    # The thread that the request is about, unless it is a main thread. This is not the push's slot.
    thread_id: str | None = None
    badge: bool | None = None
    question: Question | None = None
    # How many different actors the feed entry had when the request was decided.
    actor_count: int = 0


class Notice(Struct, frozen=True, array_like=True, gc=False):
    """What a notification is about. One notice serves all the people who get it."""

    kind: Kind
    origin: Origin
    channel_id: str | None = None
    thread_id: str | None = None
    message_id: str | None = None
    seq: int = 0
    content: Content | None = None
    target_id: str | None = None
    count: int = 1
    category: str | None = None
    collapse_key: str | None = None
    urgency: Urgency | None = None
    expires_at: int | None = None
    # The author hash of the author or actor, or zero if there is none.
    author: int = 0
    # For a window's flush: the first message that it collected.
    first_seq: int = 0
    not_before: int = 0
    routes: RouteLevels | None = None
    # Kept only as long as the preview is.
    author_id: str | None = None
    # An edit added the mention, so it notifies even somebody who has read the message.
    by_edit: bool = False
    # For a window's flush: when it was decided.
    flushed_at: int = 0
    request: Request | None = None

    @property
    def question(self) -> Question | None:
        return self.request.question if self.request else None

    @property
    def actor_count(self) -> int:
        return self.request.actor_count if self.request else 0

    @property
    def about(self) -> str:
        """The ID of the thread whose level applies, if the notice has a channel."""
        return self.thread_id or (self.request and self.request.thread_id) or self.channel_id or ""


class Audience(Struct, frozen=True, array_like=True, gc=False):
    """The people whom a request reaches without listing them, as they stood at `epoch`."""

    epoch: int
    group_ids: tuple[str, ...]
    name: words.Audience | None
    except_ids: dict[str, bool]


class Ending(Struct, frozen=True, array_like=True, gc=False):
    """Why the requests of a collapse key end: an answer, or else a cancellation."""

    # An author hash. Unless it is zero, only that actor's requests end.
    actor: int = 0
    reply: Reply | None = None
    # The question that other actors still ask these people, and the latest time at which it ends.
    question_id: str | None = None
    question_until: int = 0


class Category(Struct, frozen=True, array_like=True, gc=False):
    """What a workspace decides about a category. Where a field is None, the settings apply."""

    routes: RouteLevels = {}
    locked: bool | None = None


class Schedule(Struct, frozen=True, array_like=True, gc=False):
    """The minute of the day at which the digest goes. Bit 0 of `days` is Monday.

    Without any day there is no digest.
    """

    minute: int = 0
    days: int = 0


class QuietSpan(Struct, frozen=True, array_like=True, gc=False):
    """A quiet-hours rule, in minutes of the day. Bit 0 of `days` is Monday."""

    start: int
    end: int
    days: int
    hold: bool
    time_zone: str | None = None
    enabled: bool = True


class Connection(Struct, frozen=True, array_like=True, gc=False):
    platform: Platform
    until: int
    idle: bool
    focus: tuple[str, ...]
    acks: bool
    connected_at: int | None = None
    # The gateway node whose lease keeps this connection alive.
    node: str | None = None
    # Only in a stored row: the device's earlier connections that are still open, newest first.
    older: tuple["Connection", ...] = ()


GROUP_DM = -1


class BaseFact(Struct, frozen=True, array_like=True, gc=False, tag=True):
    pass


class ChannelDeclared(BaseFact, frozen=True):
    channel_id: str
    dm: bool
    space_id: str | None
    default_level: Level | None
    # For a DM of two, the XOR of the two people's author hashes. For a larger one, `GROUP_DM`.
    pair: int = 0


class ChannelOpened(BaseFact, frozen=True):
    """The scopes whose holders can read the channel from this epoch on."""

    channel_id: str
    epoch: int
    scopes: tuple[str, ...]
    # If True, the channel's memberships that are not `direct` end here.
    restates: bool = False


class AccessChanged(BaseFact, frozen=True):
    """Sets until when each person has direct access to the channel. Zero ends the access."""

    channel_id: str
    epoch: int
    until: dict[str, int]
    # As in `Membership`.
    direct: bool = False


class GrantChanged(BaseFact, frozen=True):
    """Sets until when people or groups hold a grant on a scope. Zero ends the grant."""

    scope: str
    epoch: int
    until: int
    user_ids: tuple[str, ...] = ()
    group_ids: tuple[str, ...] = ()


class ChannelGone(BaseFact, frozen=True):
    channel_id: str


class ThreadsGone(BaseFact, frozen=True):
    thread_ids: tuple[str, ...]


class GroupChanged(BaseFact, frozen=True):
    """Sets until when the people are members of the group. Zero ends the membership."""

    group_id: str
    until: int
    user_ids: tuple[str, ...]
    epoch: int = 0


class ThreadHistory(BaseFact, frozen=True):
    """A thread's history so far, sent to a partition before its first fact about the thread."""

    channel_id: str
    thread_id: str
    floor: int
    spans: tuple[int, ...]
    newest_id: str | None


class Posted(BaseFact, frozen=True):
    """A message that can count as unread was written."""

    channel_id: str
    thread_id: str
    message_id: str
    seq: int
    epoch: int
    author_id: str
    alerts: Literal["readers", "mentioned", "nobody"]
    content: Content | None = None
    mentions: tuple[str, ...] = ()
    mention_groups: tuple[str, ...] = ()
    mention_all: bool = False


class Edited(BaseFact, frozen=True):
    """A message that can count as unread was edited. `mentions` is None if they are unchanged."""

    channel_id: str
    thread_id: str
    message_id: str
    seq: int
    epoch: int
    author: int
    alerts: bool
    content: Content | None
    mentions: tuple[str, ...] | None
    mention_groups: tuple[str, ...]
    mention_all: bool


class Retracted(BaseFact, frozen=True):
    thread_id: str
    seq: int
    newest_id: str | None
    message_id: str | None = None
    # The nearest earlier message that can count as unread.
    previous_seq: int = 0
    previous_id: str | None = None


class ThreadMoved(BaseFact, frozen=True):
    """A thread moved. Its epochs fall by `shift`, to lie before all those of the new channel."""

    thread_id: str
    channel_id: str
    shift: int


class FloorMoved(BaseFact, frozen=True):
    thread_id: str
    floor: int


class Read(BaseFact, frozen=True):
    user_id: str
    thread_id: str
    position: int
    may_lower: bool = False
    follows: bool = False


class Announced(BaseFact, frozen=True):
    """A notification for named people, and for an audience."""

    notice: Notice
    user_ids: tuple[str, ...]
    audience: Audience | None = None
    # The notification is decided at this minute of each person's day, from `not_before` on.
    local_time: int | None = None
    # The router may not know these people's time zones, so it must be told when they are asked.
    reports_times: bool = False


class Cancelled(BaseFact, frozen=True):
    """Ends the requests of a collapse key, for `user_ids` or else for everybody."""

    collapse_key: str
    user_ids: tuple[str, ...] | None
    ending: Ending = Ending()


class QuestionReplaced(BaseFact, frozen=True):
    """A new question has the same collapse key, so this one can no longer be answered."""

    collapse_key: str
    question_id: str
    # When the new question expires.
    until: int


class AnswerJudged(BaseFact, frozen=True):
    """Tells the answerer's partition the verdict. `reply` is the winner, if they may see it."""

    user_id: str
    verdict: words.Verdict
    reply: Reply | None = None
    collapse_key: str | None = None
    run_id: str | None = None


class FeedMarked(BaseFact, frozen=True):
    user_id: str
    state: words.EntryState
    keys: tuple[str, ...] | None
    until: int | None


class DefaultsChanged(BaseFact, frozen=True):
    """A workspace's defaults changed. A field that is None keeps its value."""

    default_level: Literal[Level, "inherit"] | None = None
    routes: RouteLevels | None = None
    categories: dict[str, Category] | None = None
    mail_schedule: Schedule | Literal["inherit"] | None = None


class RunEnded(BaseFact, frozen=True):
    """The last message of a run, for the readers who are not told of the run itself."""

    notice: Notice
    epoch: int
    except_ids: tuple[str, ...]


class QuestionClosed(BaseFact, frozen=True):
    """A run no longer waits for this person's answer to its question."""

    user_id: str
    thread_id: str
    run_id: str
    # The run asks the person a new question, whose push replaces this one's.
    asks_again: bool = False
    reply: Reply | None = None


class TodoOpened(BaseFact, frozen=True):
    user_id: str
    todo_id: str
    content: Content | None
    category: str = "todo"
    channel_id: str | None = None
    actor_id: str | None = None


class TodoClosed(BaseFact, frozen=True):
    user_id: str
    todo_id: str


class ProfileChanged(BaseFact, frozen=True):
    """A person's profile changed. A field that is None keeps its value."""

    user_id: str
    reachable: bool | None = None
    time_zone: str | None = None
    default_level: Level | None = None
    admin_enabled: bool | None = None
    input_breaks_quiet: bool | None = None
    quiet: tuple[QuietSpan, ...] | None = None
    paused_until: int | None = None
    ignores_mention_all: bool | None = None
    routes: RouteLevels | None = None
    locale: str | None = None
    # As in `Profile`.
    since: int | None = None
    mail_schedule: Schedule | Literal["inherit"] | None = None


class Erased(BaseFact, frozen=True):
    user_id: str


class AuthorErased(BaseFact, frozen=True):
    """Tells every partition that a person was erased, since others may have muted them."""

    user_id: str


class PreferenceChanged(BaseFact, frozen=True):
    """Replaces a preference, or with `merges` updates it. An empty preference is deleted."""

    user_id: str
    scope: str
    scope_id: str
    level: Level | None
    muted_until: int | None
    merges: bool = False
    routes: RouteLevels | None = None
    breaks_through: bool | None = None


class DeviceChanged(BaseFact, frozen=True):
    user_id: str
    device_id: str
    state: DeviceState


class Registered(BaseFact, frozen=True):
    user_id: str
    device_id: str
    target: Target


class Unregistered(BaseFact, frozen=True):
    user_id: str
    fingerprint: str
    # If given, only this device's registration goes.
    device_id: str | None = None


class Joined(BaseFact, frozen=True):
    """The workspace names these people for the first time."""

    user_ids: tuple[str, ...]
    epoch: int = 0


class TokenClaimed(BaseFact, frozen=True):
    """With shared accounts, tells a token's partition that a person has registered the token."""

    user_id: str
    fingerprint: str
    # An address never goes stale.
    lasts: bool = False


class TokenLost(BaseFact, frozen=True):
    """From a token's partition: the person's registration is void if it was made by `up_to`."""

    user_id: str
    fingerprint: str
    up_to: int


class TokenReleased(BaseFact, frozen=True):
    """To a token's partition: the person was erased, so drop their claims made by `up_to`."""

    user_id: str
    fingerprint: str
    up_to: int


class TokenDisabled(BaseFact, frozen=True):
    user_id: str
    fingerprint: str
    reason: str
    since: int


class Unsubscribed(BaseFact, frozen=True):
    user_id: str
    fingerprint: str
    category: str | None


class PresenceChanged(BaseFact, frozen=True):
    user_id: str
    device_id: str
    connected: bool
    connection: Connection


class Acknowledged(BaseFact, frozen=True):
    user_id: str
    device_id: str
    nid: str
    # None for a socket's `ack`, which ends the wait for an acknowledgement but is not a receipt.
    receipt: ReceiptState | None = None
    category: str | None = None


class RolloutChanged(BaseFact, frozen=True):
    percent: float
    user_ids: tuple[str, ...]


class Carried(BaseFact, frozen=True):
    """From a rebuild: the row of a delivery that the former generation left unfinished."""

    user_id: str
    row: Raw


class Outdated(BaseFact, frozen=True):
    """From a rebuild: the former generation has ended or carried over the person's deliveries."""

    user_id: str
    held_too: bool


class CarriedWindow(BaseFact, frozen=True):
    """From a rebuild: the former generation's cursor, or None if its window collects nothing."""

    user_id: str
    thread_id: str
    row: str | None


class CarriedKeyWindow(BaseFact, frozen=True):
    """From a rebuild: the former generation's window of a collapse key, if it has collected."""

    user_id: str
    collapse_key: str
    row: str | None


class CarriedSync(BaseFact, frozen=True):
    """From a rebuild: the row of the former generation's next sync, if one is to come."""

    user_id: str
    row: str | None


if TYPE_CHECKING:
    Fact = BaseFact
else:
    # A decoder needs the union.
    Fact = reduce(or_, BaseFact.__subclasses__())
