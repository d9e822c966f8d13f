"""The rows of a person's feed, and of the windows that collect their requests."""

from msgspec import Struct

from tocsin.schemas.facts import Notice, Question, Reply
from tocsin.schemas.kinds import Kind
from tocsin.schemas.push import Content
from tocsin.schemas.time import NEVER

MAX_ACTORS = 1000
# How many removals a feed remembers, for a client that asks what has changed.
MAX_REMOVED = 32
# A window keeps the newest request of this many actors, in case the later ones are cancelled.
MAX_COLLECTED = 10


class Preview(Struct, frozen=True, array_like=True, gc=False):
    """The part of an entry that is removed when its author is erased."""

    content: Content | None
    author: int = 0
    author_id: str | None = None
    # If entries share this preview: the `as_of` of its last change.
    changed: int = 0


class Subject(Struct, frozen=True, array_like=True, gc=False):
    """The details of an entry that is not a thread's.

    A thread's entry gets them from the thread.
    """

    category: str
    channel_id: str | None = None
    thread_id: str | None = None
    target_id: str | None = None
    read: bool = False
    # Whether the entry counts in the badge while it is unread.
    badge: bool = False
    until: int = NEVER
    # The actors, newest first, and how many more there were beyond `MAX_ACTORS`.
    actor_ids: tuple[str, ...] = ()
    more_actors: int = 0
    question: Question | None = None
    question_until: int = NEVER
    reply: Reply | None = None
    # False if the event was first read by a release that had no feed.
    is_recent: bool = True
    # Set when the entry leaves the badge but stays unread, as when its question expires.
    left_badge: bool = False
    # The question's channel and thread, if a later request has given the entry others.
    asked_in: tuple[str, str | None] | None = None


class Entry(Struct, frozen=True, array_like=True, gc=False):
    # When the entry was last put at the top. `serial` orders the entries of one instant.
    time: int
    serial: int
    # The `as_of` of its last change.
    changed: int
    kind: Kind
    nid: str | None = None
    event_id: str | None = None
    message_id: str | None = None
    seq: int = 0
    # A string here is the key of a row in `previews`, which the entries of a large fan-out share.
    preview: Preview | str | None = None
    subject: Subject | None = None
    # If set, the entry exists only while it counts in the badge. Either no notification raised it,
    # or it is beyond the feed's limits.
    badge_only: bool = False
    archived: bool = False
    # If set, the entry is seen regardless of `Feed.seen`.
    seen: bool = False

    @property
    def order(self) -> str:
        return order_of(self.time, self.serial)

    @property
    def awaits_answer(self) -> bool:
        subject = self.subject
        return subject is not None and subject.question is not None and subject.reply is None

    @property
    def is_counted_request(self) -> bool:
        if self.subject is None or self.kind != "custom":
            return False
        return self.awaits_answer or (self.subject.badge and not self.subject.read)

    def as_logged(self) -> object:
        """Return the part to verify, which omits secrets and what a timer or a release decides."""
        subject = self.subject
        if subject is None or self.badge_only or not subject.is_recent:
            return None
        return {
            "event_id": self.event_id,
            "channel_id": subject.channel_id,
            "read": subject.read,
            "archived": self.archived,
            "actors": len(subject.actor_ids),
            "answer": subject.reply and subject.reply.action_id,
        }


def order_of(time: int, serial: int) -> str:
    """Return a fixed-length string that sorts like the pair of numbers."""
    return f"{time:015x}{serial:011x}"


LAST_SERIAL = 16**11 - 1
ORDER_LENGTH = len(order_of(0, 0))


class Feed(Struct, frozen=True, array_like=True, gc=False):
    # `size` counts the entries that the limits apply to, which are all but the `badge_only` ones.
    # Each of them has an order above `floor`, and none was raised before `oldest`.
    size: int = 0
    floor: str = ""
    oldest: int = 0
    # The order up to which the entries are seen.
    seen: str = ""
    # The most recently removed keys, each with its `as_of`. The list is complete for the time after
    # `horizon`.
    removed: tuple[tuple[str, int], ...] = ()
    horizon: int = 0


class KeyWindow(Struct, frozen=True, array_like=True, gc=False):
    """A person's window for the requests of one collapse key."""

    end: int
    # The collected requests, oldest first.
    collected: tuple[Notice, ...] = ()
    # Whether the entry has been read since the newest request was collected.
    read: bool = False
