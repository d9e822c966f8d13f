"""A person's feed, as they and their application see it. Absent members are left out."""

from msgspec import Struct

from tocsin.schemas.kinds import Kind
from tocsin.schemas.push import Button
from tocsin.schemas.vocabulary import Level, PreferenceScope, Source, Verdict

DEFAULT_PAGE, LARGEST_PAGE = 25, 100
KEY_PREFIXES = ("thread:", "run:", "todo:", "key:", "nid:")


class LivePreview(Struct, frozen=True, omit_defaults=True):
    title: str | None = None
    subtitle: str | None = None
    body: str | None = None
    url: str | None = None
    image: str | None = None


class AnswerView(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The answer that has won. `user_id` is absent once that person is erased."""

    action_id: str
    time: str
    user_id: str | None = None


class Because(Struct, frozen=True, omit_defaults=True):
    """The preference or default that lets an entry's notifications through, and who set it.

    Muting this `scope` and `scope_id` stops them, unless `source` is `lock`.
    """

    scope: PreferenceScope
    scope_id: str
    source: Source
    level: Level | None = None


class EntryView(Struct, omit_defaults=True, kw_only=True):
    """An entry of the feed. The IDs and the preview are those of its newest notification."""

    key: str
    time: str
    # Entries sort by this text, and the greatest is the newest.
    order: str
    kind: Kind
    category: str
    read: bool
    in_badge: bool
    # The kind's generic text, for an entry without a preview.
    text: str
    because: Because
    archived: bool = False
    nid: str | None = None
    event_id: str | None = None
    channel_id: str | None = None
    thread_id: str | None = None
    message_id: str | None = None
    target_id: str | None = None
    collapse_key: str | None = None
    author_id: str | None = None
    preview: LivePreview | None = None
    routing: dict[str, str | int | float | bool] | None = None
    # For a thread: its unread count now.
    count: int | None = None
    actor_ids: tuple[str, ...] | None = None
    actor_count: int | None = None
    actions: tuple[Button, ...] | None = None
    question_id: str | None = None
    answer: AnswerView | None = None


class Counts(Struct, frozen=True):
    unread: int
    unseen: int
    badge: int


class FeedCounts(Struct, omit_defaults=True, kw_only=True):
    """The feed's counts.

    `unseen` counts the unread entries that were raised since the feed was last marked seen.
    """

    unread: int
    unseen: int
    badge: int
    as_of: int
    # With shared accounts: the sum of the badges, and the counts in each workspace.
    total_badge: int | None = None
    workspaces: dict[str, Counts] | None = None


class FeedPage(Struct, omit_defaults=True, kw_only=True):
    """Entries, newest first, with the counts of the whole feed at the same moment."""

    entries: list[EntryView]
    unread: int
    unseen: int
    badge: int
    as_of: int
    total_badge: int | None = None
    # Set if more entries follow.
    cursor: str | None = None
    # Set if `entries` are only those that have changed since the `as_of` that was asked for.
    removed: list[str] | None = None


class FeedFilter(Struct, frozen=True, kw_only=True):
    limit: int = DEFAULT_PAGE
    # The `order` below which the page begins.
    below: str | None = None
    unread: bool | None = None
    archived: bool = False
    category: str | None = None
    since: int | None = None


class Settled(Struct, frozen=True, omit_defaults=True):
    """Whether a mark or an answer has been applied, and what became of an answer."""

    is_applied: bool
    verdict: Verdict | None = None
    answer: AnswerView | None = None
