"""The router's tables: who is who in a workspace, who may read what, and its threads."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tocsin.runtime.state.schedule import NOTHING_DUE, Schedule
from tocsin.runtime.state.tables import Table
from tocsin.runtime.state.views import Cell, Groups, Pairs, Rows, SeldomRead
from tocsin.schemas.identity import digest_of
from tocsin.schemas.partitioning import EVERY_WORKSPACE
from tocsin.schemas.push import Content
from tocsin.schemas.time import NEVER
from tocsin.schemas.vocabulary import ChannelKind, Level, RunState
from tocsin.tables.journal import Pair, relist
from tocsin.tables.owned import Owned
from tocsin.tables.questions import QuestionTables
from tocsin.tables.scopes import WORKSPACE_SCOPE
from tocsin.tables.spans import Spans, without_epochs
from tocsin.tables.state import StageState

SEEN_EVENTS = 100_000
RECENT_MESSAGES = 100
RECENT_RUNS = 100
KNOWN_MESSAGES = 100_000
FORMER_CHANNELS = 16
_SEEN_BUCKET = 64
_MESSAGE_BUCKET = 16

# The tables of links. Each maps a scope or group, and one of its holders, to the time at which the
# link ends.
LinkTable = Literal["user_grants", "group_grants", "members"]


class Counters(Struct, frozen=True, array_like=True, gc=False):
    clock: int = 0
    events: int = 0
    # Tokens registered up to this instant are being dropped as stale.
    stale_up_to: int = 0
    # How many entries have ever been added to the table `messages`.
    messages: int = 0
    # The last epoch at which somebody may have gained access by reference.
    gained: int = 0
    # A bit for each inbox partition where somebody has had a group, or a grant wider than a
    # channel.
    linked: int = 0
    # How many events formats 1 and 2 had applied. It is None until access has been restated: see
    # `router/restating.py`.
    restated_after: int | None = None


class User(Struct, frozen=True, array_like=True, gc=False):
    kind: str = "human"
    active: bool = True
    owner: bool = False

    @property
    def reachable(self) -> bool:
        return self.active and self.kind == "human"


class Channel(Struct, frozen=True, array_like=True, gc=False):
    kind: ChannelKind = "channel"
    space_id: str | None = None
    default_level: Level | None = None
    # The last epoch at which somebody gained direct access, or the channel's scopes changed.
    epoch: int = 0
    # A bit for each inbox partition that has been told of the channel.
    reach: int = 0
    # For a DM of two, the exclusive or of their author hashes. For a larger DM, `GROUP_DM`.
    pair: int = 0


class Thread(Struct, frozen=True, array_like=True, gc=False):
    channel_id: str
    highest: int = 0
    floor: int = 0
    spans: Spans = ()
    # The newest messages, in log order. A message that does not count as unread has a seq of zero
    # here.
    recent_ids: tuple[str, ...] = ()
    recent_seqs: tuple[int, ...] = ()
    # The countable message with the highest seq.
    newest_id: str | None = None
    # A bit for each inbox partition that has been sent the thread's history.
    reach: int = 0
    # The author hashes of the newest messages, negative for a silent message. It may be shorter
    # than `recent_ids`, and is aligned with its end.
    recent_authors: tuple[int, ...] = ()
    former_channel_ids: tuple[str, ...] = ()


class Known(Struct, frozen=True, array_like=True, gc=False):
    """Where a message is. `container` is its thread.

    With `deleted`, the row records a deletion that arrived before its message, and `container` is
    the channel.
    """

    message_id: str
    container: str
    deleted: bool = False


class RunMessage(Struct, frozen=True, array_like=True, gc=False):
    message_id: str
    seq: int
    epoch: int
    content: Content | None


class Run(Struct, frozen=True, array_like=True, gc=False):
    run_id: str
    state: RunState
    changed_at: int = 0
    starter_id: str | None = None
    message: RunMessage | None = None
    # While the run waits for input: the digest of its question, or zero if it gave none.
    question: int = 0
    # The digest of the question's actions, and the question's ID.
    actions: int = 0
    question_id: str | None = None


class TokenOwner(Struct, frozen=True, array_like=True, gc=False):
    user_id: str
    device_id: str
    # This is `NEVER` for an address, which does not go stale.
    registered_at: int


def _held(index: str) -> Callable[[Any, str], list[Pair]]:
    """Make the `keys_of` function for a table of links, whose keys end with the person's ID."""
    return lambda own, user_id: [(name, user_id) for name in getattr(own, index).of(user_id)]


def _verified_channel(row: Channel) -> object:
    return replace(row, epoch=0, reach=0)


def _verified_thread(row: Thread) -> object:
    return replace(row, spans=(), reach=0), without_epochs(row.spans)


def _verified_runs(runs: tuple[Run, ...]) -> object:
    return [(r.run_id, r.state, r.starter_id, r.message and r.message.message_id) for r in runs]


class Directory(QuestionTables):
    counters = Owned(
        Cell[Counters], "workspace", verified=lambda row: {"events": row.events}, default=Counters()
    )
    # The digests of the newest events, in numbered buckets. They detect duplicates.
    seen = Owned(
        Rows[int, tuple[int, ...]],
        "workspace",
        verified=digest_of,
        default=(),
        seldom_read=True,
        weight=44 * _SEEN_BUCKET,
    )
    # Where to find replies, messages that are no longer among a channel's newest, and early
    # deletions. These are in numbered buckets too.
    messages = Owned(
        Rows[int, tuple[Known, ...]],
        "workspace",
        default=(),
        seldom_read=True,
        weight=200 * _MESSAGE_BUCKET,
    )
    users = Owned(Rows[str, User], "person", default=User(), weight=100)
    channels = Owned(
        Rows[str, Channel], "channel", verified=_verified_channel, alike=True, weight=60
    )
    threads = Owned(
        Rows[str, Thread],
        "channel",
        verified=_verified_thread,
        weight=270,
        weigh=lambda row: 130 * len(row.recent_ids) + 16 * len(row.spans),
    )
    # The recent runs, by thread and agent. The last one is the agent's current run in that thread.
    runs = Owned(
        Pairs[tuple[Run, ...]],
        "channel",
        verified=_verified_runs,
        weight=400,
        weigh=lambda row: 130 * len(row),
    )
    tokens = Owned(
        Rows[str, TokenOwner],
        "person",
        keys_of=lambda own, user_id: list(own.tokens_of.of(user_id)),
        verified=lambda row: row.user_id,
        seldom_read=True,
        weight=200,
    )
    user_grants = Owned(Pairs[int], "person", keys_of=_held("scopes_of_user"), seldom_read=True)
    group_grants = Owned(Groups[str, int], "workspace")
    members = Owned(Pairs[int], "person", keys_of=_held("groups_of"), seldom_read=True)
    # The people whose partitions know that they are in this workspace.
    joined = Owned(Rows[str, bool], "person", verified=None)
    # The times of pending erasures. A row is deleted once its erasure has been completed.
    erasures = Owned(Rows[int, bool], "workspace", verified=None, seldom_read=True)

    # Maps an event's digest to its number in the workspace.
    digests = Table(SeldomRead[int, int], index=True)
    # `threads_with` lists the threads that have a message of a given ID. `early_deletions` gives a
    # deletion's bucket, by message and channel.
    threads_with = Table(Groups[str, str], index=True)
    early_deletions = Table(Pairs[int], index=True)
    # These list, under `WORKSPACE_SCOPE`, the keys of `group_grants` and the channels of kind
    # `channel`.
    granted_groups = Table(Groups[str, Pair], index=True)
    open_channels = Table(Groups[str, bool], index=True)
    # Each channel's side threads.
    side_threads = Table(Groups[str, bool], index=True)
    # The scopes, groups and tokens that each person or group holds.
    scopes_of_user = Table(Groups[str, bool], index=True)
    scopes_of_group = Table(Groups[str, bool], index=True)
    groups_of = Table(Groups[str, bool], index=True)
    tokens_of = Table(Groups[str, bool], index=True)
    # For each person, the keys of the rows of `runs` that name them.
    runs_of = Table(Groups[str, Pair], index=True)
    expiries = Table(Schedule[tuple[int, LinkTable, str, str]], index=True)
    tokens_by_age = Table(Schedule[tuple[int, str]], index=True)
    # The whole partition's erasures, each with its workspace. Only `EVERY_WORKSPACE` uses this
    # index.
    erasures_by_age = Table(Schedule[tuple[int, str]], index=True)

    def has_seen(self, digest: int) -> bool:
        number = self.digests.get(digest)
        return number is not None and number >= self.counters.row.events - SEEN_EVENTS

    def remember(self, digest: int, at: int) -> None:
        """Count an event as applied, and drop the bucket that is too old for de-duplication."""
        counters = self.counters.row
        bucket = counters.events // _SEEN_BUCKET
        self.seen.amend(bucket, (*self.seen[bucket], digest))
        self.digests[digest] = counters.events
        number, index = divmod(counters.events - SEEN_EVENTS, _SEEN_BUCKET)
        if number >= 0 and index == _SEEN_BUCKET - 1:
            self.seen[number] = None
        if not counters.events:
            counters = replace(counters, restated_after=0)
        self.counters.set(replace(counters, clock=at, events=counters.events + 1))

    def know(self, entry: Known) -> None:
        counters = self.counters.row
        number, index = divmod(counters.messages, _MESSAGE_BUCKET)
        self.messages[number] += (entry,)
        if not index and (oldest := number - 1 - KNOWN_MESSAGES // _MESSAGE_BUCKET) >= 0:
            self.messages[oldest] = None
        self.counters.set(replace(counters, messages=counters.messages + 1))

    def links(self, table: LinkTable) -> Pairs[int] | Groups[str, int]:
        found: Pairs[int] | Groups[str, int] = getattr(self, table)
        return found

    @seen.indexed_by
    def _seen(self, bucket: int, old: tuple[int, ...] | None, new: tuple[int, ...] | None) -> None:
        first, old = bucket * _SEEN_BUCKET, old or ()
        if new is not None:
            for index in range(len(old), len(new)):
                self.digests[new[index]] = first + index
            return
        # Keep any digest that was applied again after it left the window, but before its bucket was
        # dropped.
        newest = (first + SEEN_EVENTS) // _SEEN_BUCKET
        for digest in set(old).difference(self.seen[newest], self.seen[newest + 1]):
            self.digests[digest] = None

    @messages.indexed_by
    def _messages(self, bucket: int, *rows: tuple[Known, ...] | None) -> None:
        old, new = rows
        for entry in (old or ()) if new is None else new[len(old or ()) :]:
            key = entry.message_id, entry.container
            if not entry.deleted:
                self.threads_with[key[0], f"{bucket}:{key[1]}"] = None if new is None else key[1]
            elif new is not None or self.early_deletions.get(key) == bucket:
                self.early_deletions[key] = None if new is None else bucket

    @channels.indexed_by
    def _channel(self, channel_id: str, *rows: Channel | None) -> None:
        was_open, is_open = (row is not None and row.kind == "channel" for row in rows)
        if was_open != is_open:
            self.open_channels[WORKSPACE_SCOPE, channel_id] = is_open or None

    @threads.indexed_by
    def _thread(self, thread_id: str, old: Thread | None, new: Thread | None) -> None:
        if old is None or new is None or old.channel_id != new.channel_id:
            for row, listed in (old, None), (new, True):
                if row is not None and row.channel_id != thread_id:
                    self.side_threads[row.channel_id, thread_id] = listed

    @runs.indexed_by
    def _runs(self, key: Pair, *rows: tuple[Run, ...] | None) -> None:
        named = ({key[1], *(r.starter_id or key[1] for r in row)} if row else set() for row in rows)
        relist(self.runs_of, key, *named)

    @tokens.indexed_by
    def _token(self, fingerprint: str, old: TokenOwner | None, new: TokenOwner | None) -> None:
        if old is not None:
            self.tokens_of[old.user_id, fingerprint] = None
        if new is not None:
            self.tokens_of[new.user_id, fingerprint] = True
        self.tokens_by_age.move(
            *((row.registered_at, fingerprint) if row else None for row in (old, new))
        )

    @erasures.indexed_by
    def _erasure(self, at: int, *rows: bool | None) -> None:
        everywhere = self.state.workspace(EVERY_WORKSPACE)
        everywhere.erasures_by_age.move(*((at, self.id) if row else None for row in rows))

    @user_grants.indexed_by
    def _user_grant(self, key: Pair, old: int | None, new: int | None) -> None:
        self._link("user_grants", self.scopes_of_user, key, old, new)

    @group_grants.indexed_by
    def _group_grant(self, key: Pair, old: int | None, new: int | None) -> None:
        self._link("group_grants", self.scopes_of_group, key, old, new)
        relist(self.granted_groups, key, *({WORKSPACE_SCOPE} if e else set() for e in (old, new)))

    @members.indexed_by
    def _member(self, key: Pair, old: int | None, new: int | None) -> None:
        self._link("members", self.groups_of, key, old, new)

    def _link(
        self, table: LinkTable, held: Groups[str, bool], key: Pair, *ends: int | None
    ) -> None:
        if None in ends:
            held[key[1], key[0]] = ends[0] is None or None
        old, new = (None if end is None or end >= NEVER else (end, table, *key) for end in ends)
        if old != new:
            self.expiries.move(old, new)


class RouterState(StageState[Directory]):
    WORKSPACE = Directory

    @cached_property
    def _erasures(self) -> Schedule[tuple[int, str]]:
        return self.workspace(EVERY_WORKSPACE).erasures_by_age

    def close(self) -> None:
        self.__dict__.pop("_erasures", None)
        super().close()

    @property
    def oldest_erasure(self) -> int | None:
        return None if self._erasures.first_due == NOTHING_DUE else self._erasures.first_due

    def forget_erasures(self, before: int, most: int = NOTHING_DUE) -> None:
        """Delete up to `most` of the erasures from before this time, which have been completed."""
        for _ in range(most):
            if self._erasures.first_due >= before:
                return
            at, workspace = self._erasures.first
            self.workspace(workspace).erasures[at] = None
