"""The rows of a person's feed, and of the windows that collect their requests."""

from msgspec import Struct

from tocsin.schemas.facts import Notice, Question, Reply
from tocsin.schemas.kinds import Kind
from tocsin.schemas.push import Content
from tocsin.schemas.time import NEVER

MAX_ACTORS = 1000
# The removals that a feed remembers, for a client that asks what has changed.
MAX_REMOVED = 32
# The actors of whom a window keeps the newest request, in case later ones take theirs back.
MAX_COLLECTED = 10


class Preview(Struct, frozen=True, array_like=True, gc=False):
    """All of an entry that goes when its author is erased."""

    content: Content | None
    author: int = 0
    author_id: str | None = None
    # For one that entries share: the `as_of` of its last change.
    changed: int = 0


class Subject(Struct, frozen=True, array_like=True, gc=False):
    """What an entry has unless it is a thread's, which takes all this from the thread itself."""

    category: str
    channel_id: str | None = None
    thread_id: str | None = None
    target_id: str | None = None
    read: bool = False
    # It counts in the badge while it is unread.
    badge: bool = False
    until: int = NEVER
    # Newest first, and how many others there have been beyond the limit.
    actor_ids: tuple[str, ...] = ()
    more_actors: int = 0
    question: Question | None = None
    question_until: int = NEVER
    reply: Reply | None = None
    # As in `Origin`.
    is_recent: bool = True


class Entry(Struct, frozen=True, array_like=True, gc=False):
    # When it was raised. The workspace's serial number orders the entries of one instant.
    time: int
    serial: int
    # The `as_of` of its last change.
    changed: int
    kind: Kind
    nid: str | None = None
    event_id: str | None = None
    message_id: str | None = None
    seq: int = 0
    # A text names a row of `previews`, which the entries of a large fan-out share.
    preview: Preview | str | None = None
    subject: Subject | None = None
    # It lasts only while it is in the badge: nothing has raised it, or it is past the limits.
    badge_only: bool = False
    archived: bool = False
    # Whatever `Feed.seen` says.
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
        """Without what depends on a timer, on the release that read the event, or on secrets."""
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
    """A text of fixed length, which sorts as the two numbers do."""
    return f"{time:015x}{serial:011x}"


LAST_SERIAL = 16**11 - 1
ORDER_LENGTH = len(order_of(0, 0))


class Feed(Struct, frozen=True, array_like=True, gc=False):
    # The entries that the limits apply to, which are all but the `badge_only` ones. Each has an
    # order above `floor`, and none was raised before `oldest`.
    size: int = 0
    floor: str = ""
    oldest: int = 0
    # The order up to which the entries are seen.
    seen: str = ""
    # The last keys that have gone, each with an `as_of`. They tell all removals after `horizon`.
    removed: tuple[tuple[str, int], ...] = ()
    horizon: int = 0


class KeyWindow(Struct, frozen=True, array_like=True, gc=False):
    """A person's window for the requests of one collapse key."""

    end: int
    # Oldest first.
    collected: tuple[Notice, ...] = ()
    # The entry has been read since the newest came.
    read: bool = False
