"""The tables of the feeds, and `holdings`, the index of the rows that requests and to-dos leave."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from tocsin.runtime.state.tables import Table
from tocsin.runtime.state.views import Cell, Groups, Pairs, Rows
from tocsin.schemas.facts import CarriedKeyWindow, Notice
from tocsin.schemas.identity import author_hash
from tocsin.tables.entries import Entry, Feed, KeyWindow, Preview
from tocsin.tables.owned import Carry, Owned
from tocsin.tables.timers import Pair, Phase, TimedTables, timer_at

if TYPE_CHECKING:
    from tocsin.tables.tenant import TenantState

# The first key in `holdings` is one of these letters, followed by a channel, a collapse key, an
# author hash or a person. Under a person are those of their rows that belong to a channel.
IN_CHANNEL, OF_KEY, BY_AUTHOR, OF_PERSON = "ckap"

Holder = Literal["entry", "question", "preview", "window", "planned", "delivery", "sync"]


class Holding(NamedTuple):
    """A row that has to change when a key is cancelled, access is lost or an author is erased."""

    table: Holder
    user_id: str
    # The row's second ID. A shared preview has only this ID, and an empty `user_id`.
    name: str | int
    channel_id: str | None = None


# What a row is listed under: a channel, a collapse key, and author hashes.
_Concerns = tuple[str | None, str | None, frozenset[int]]
_NOBODY: frozenset[int] = frozenset()
_NOTHING: _Concerns = None, None, _NOBODY


class FeedTables(TimedTables):
    # Entries by person and key. A thread's entry is stored in the person's cursor instead, which a
    # push writes anyway.
    entries = Owned(
        Pairs[Entry],
        "person",
        verified=Entry.as_logged,
        weight=700,
        weigh=lambda row: 60 * len(row.subject.actor_ids),
    )
    feeds = Owned(
        Rows[str, Feed],
        "person",
        verified=None,
        default=Feed(),
        weight=250,
        weigh=lambda row: 150 * len(row.removed),
    )
    # Shared previews. Each is kept for as long as an entry refers to it.
    previews = Owned(Rows[str, Preview], "workspace", verified=None, weight=700)
    # The `as_of` of the last change that affected many feeds without writing their rows. A client
    # with an older view must read its feed again.
    feed_horizon = Owned(Cell[int], "workspace", verified=None, default=0)
    # By person and collapse key.
    key_windows = Owned(
        Pairs[KeyWindow],
        "person",
        verified=None,
        carried=Carry(
            lambda row: row.collected[-1].origin if row.collected else None, CarriedKeyWindow
        ),
        weight=100,
        weigh=lambda row: 700 * len(row.collected),
    )

    # Each entry's key, by person and order.
    feed_order = Table(Groups[str, str], index=True)
    # Unread entries other than threads, by person and key. The value is the entry's order, or an
    # empty string if it is marked as seen.
    unread_entries = Table(Groups[str, str], index=True)
    counted_requests = Table(Groups[str, bool], index=True)
    preview_uses = Table(Rows[str, int], index=True, default=0)
    holdings = Table(Groups[str, Holding], index=True)

    state: "TenantState"

    def _count_request(self, user_id: str, change: int) -> None:
        raise NotImplementedError

    @entries.indexed_by
    def _entry(self, key: Pair, old: Entry | None, new: Entry | None) -> None:
        self._list_entry(key, old, new)
        self._relist("question", *key, _of_question(old), _of_question(new))
        before, after = _unread_order(old), _unread_order(new)
        if before != after:
            self.unread_entries[key] = after
        counted, counts = (row is not None and row.is_counted_request for row in (old, new))
        if counted != counts:
            self.counted_requests[key] = counts or None
            self._count_request(key[0], counts - counted)
        self._move_timer(Phase.ENTRY, key, _end(old), counted, _end(new), counts)

    def _list_entry(self, key: Pair, old: Entry | None, new: Entry | None) -> None:
        """Update the indexes that cover all entries, including those of threads."""
        if old is None or new is None or old.serial != new.serial:
            if old is not None:
                self.feed_order[key[0], old.order] = None
            if new is not None:
                self.feed_order[key[0], new.order] = key[1]
        before, after = old and old.preview, new and new.preview
        if before != after:
            if type(before) is str:
                self.preview_uses[before] -= 1
            if type(after) is str:
                self.preview_uses[after] += 1
        if before != after or (old and old.subject) or (new and new.subject):
            self._relist("entry", *key, self._of_entry(key[1], old), self._of_entry(key[1], new))

    def _of_entry(self, key: str, entry: Entry | None) -> _Concerns:
        if entry is None:
            return _NOTHING
        preview, subject = entry.preview, entry.subject
        authors = _author_of(preview) if type(preview) is Preview else _NOBODY
        if subject is None:
            return None, None, authors
        named = (*subject.actor_ids, subject.reply and subject.reply.user_id)
        authors = authors.union(author_hash(self.id, name) for name in named if name)
        return subject.channel_id, key[4:] if key.startswith("key:") else None, authors

    @previews.indexed_by
    def _preview(self, name: str, *rows: Preview | None) -> None:
        self._relist("preview", "", name, *((None, None, _author_of(row)) for row in rows))

    @feeds.indexed_by
    def _feed(self, user_id: str, old: Feed | None, new: Feed | None) -> None:
        self._expire(Phase.FEED, (user_id, ""), self._trimmed_at(old), self._trimmed_at(new))

    def _trimmed_at(self, feed: Feed | None) -> int | None:
        if feed is None or not feed.size:
            return None
        limits = self.state.settings.feed
        return feed.oldest + (limits.max_age if feed.size <= limits.max_entries else 0)

    @key_windows.indexed_by
    def _key_window(self, key: Pair, old: KeyWindow | None, new: KeyWindow | None) -> None:
        def concerns(row: KeyWindow | None) -> _Concerns:
            if row is None:
                return _NOTHING
            channel_id = row.collected[-1].channel_id if row.collected else None
            return channel_id, key[1], _NOBODY.union(*map(_author_of, row.collected))

        self._relist("window", *key, concerns(old), concerns(new))
        before, after = (
            (row.end, bool(row.collected)) if row else (None, False) for row in (old, new)
        )
        self._move_timer(Phase.KEY_WINDOW, key, *before, *after)

    def _move_timer(
        self, phase: Phase, key: Pair, old: int | None, sent: bool, new: int | None, sends: bool
    ) -> None:
        """Move a row's timer. It goes in `timers` if it may send a push, or else in `expiries`."""
        if (old, sent) != (new, sends):
            (self.timers if sent else self.expiries).move(timer_at(old, phase, key), None)
            (self.timers if sends else self.expiries).move(None, timer_at(new, phase, key))

    def _list_planned(self, key: tuple[str, int], *rows: Notice | None) -> None:
        """Index a planned request. It outlasts a loss of access, so its channel is left out."""
        named = ((None, row.collapse_key, _author_of(row)) if row else _NOTHING for row in rows)
        self._relist("planned", *key, *named)

    def _list_delivery(self, key: tuple[str, int], *rows: Notice | None) -> None:
        named = ((row.channel_id, row.collapse_key, _NOBODY) if row else _NOTHING for row in rows)
        self._relist("delivery", *key, *named)

    def _list_shown(self, user_id: str, old: tuple[str, ...], new: tuple[str, ...]) -> None:
        for name in set(old).symmetric_difference(new):
            self.holdings[OF_KEY + name, f"s{user_id}"] = (
                Holding("sync", user_id, name) if name in new else None
            )

    def _relist(self, table: Holder, user_id: str, name: str | int, *both: _Concerns) -> None:
        old, new = both
        if old == new:
            return
        own = f"{table[:2]}{len(user_id)}:{user_id}{name}"
        before, after = _names(user_id, old), _names(user_id, new)
        for gone in before - after:
            self.holdings[gone, own] = None
        for listed in after - before:
            self.holdings[listed, own] = Holding(table, user_id, name)
        if new[0] is not None and new[0] != old[0]:
            self.holdings[OF_PERSON + user_id, own] = Holding(table, user_id, name, new[0])


def _names(user_id: str, concerns: _Concerns) -> set[str]:
    channel_id, key, authors = concerns
    found = {f"{BY_AUTHOR}{author}" for author in authors} if authors else set()
    if channel_id is not None:
        found.update((IN_CHANNEL + channel_id, OF_PERSON + user_id))
    if key is not None:
        found.add(OF_KEY + key)
    return found


def _of_question(entry: Entry | None) -> _Concerns:
    asked_in = entry and entry.subject and entry.subject.asked_in
    return (asked_in[0], None, _NOBODY) if entry and asked_in and entry.awaits_answer else _NOTHING


def _author_of(row: Preview | Notice | None) -> frozenset[int]:
    is_named = row is not None and row.author and (row.content or row.author_id)
    return frozenset((row.author,)) if row is not None and is_named else _NOBODY


def _unread_order(entry: Entry | None) -> str | None:
    if entry is None or entry.subject is None or entry.subject.read:
        return None
    return "" if entry.seen else entry.order


def _end(entry: Entry | None) -> int | None:
    if entry is None or (subject := entry.subject) is None:
        return None
    return min(subject.until, subject.question_until) if entry.awaits_answer else subject.until
