"""The recipient stage's tables: one workspace's share of an inbox partition."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from cachetools import FIFOCache

from tocsin.runtime.state.tables import Table
from tocsin.runtime.state.views import Cell, Groups, Numbered, Pairs, Rows
from tocsin.schemas.facts import AnswerJudged, CarriedSync, CarriedWindow, Notice
from tocsin.schemas.identity import author_hash, digest_of
from tocsin.schemas.partitioning import EVERY_WORKSPACE
from tocsin.schemas.time import NEVER, format_instant
from tocsin.tables.common import (
    Channel,
    Counters,
    Defaults,
    Erasure,
    Link,
    Rollout,
    Slice,
    Terms,
    Thread,
)
from tocsin.tables.feeds import FeedTables
from tocsin.tables.owned import Carry, Owned
from tocsin.tables.people import (
    Account,
    Allowance,
    Claim,
    Cursor,
    Delivery,
    Devices,
    Membership,
    Preference,
    Profile,
    Registration,
    Sync,
    as_link,
)
from tocsin.tables.scopes import OWNERS_SCOPE, channel_in
from tocsin.tables.spans import without_epochs
from tocsin.tables.state import StageState
from tocsin.tables.timers import Pair, Phase, Timer

_SETTLED_EVENTS = 10_000


def _end_of(member: Link | int) -> str | None:
    end = as_link(member).until
    return format_instant(end) if end < NEVER else None


class Tenant(FeedTables):
    counters = Owned(Cell[Counters], "workspace", verified=None, default=Counters())
    rollout = Owned(Cell[Rollout | None], "workspace")
    defaults = Owned(Cell[Defaults], "workspace", verified=Defaults.as_logged, default=Defaults())
    # The newest epoch of any link or scope here. A link that ends gets this as its last epoch.
    epoch = Owned(Cell[int], "workspace", verified=None, default=0)
    channels = Owned(
        Rows[str, Channel],
        "channel",
        verified=Channel.as_logged,
        alike=True,
        weight=120,
        weigh=lambda row: 120 * (len(row.scopes) + len(row.former_scopes)),
    )
    # Grants to groups, by scope and group. They are stored in each partition where somebody has had
    # a group or a grant.
    group_grants = Owned(Groups[str, Link], "channel", verified=lambda row: row.until, weight=90)
    former_grants = Owned(Groups[str, Terms], "channel", verified=None, weight=200)
    threads = Owned(
        Rows[str, Thread],
        "channel",
        verified=lambda row: (row.channel_id, row.floor, without_epochs(row.spans), row.newest_id),
        weight=200,
        weigh=lambda row: 16 * len(row.spans),
    )
    slices = Owned(
        Rows[int, Slice],
        "workspace",
        verified=None,
        weight=500,
        weigh=lambda row: 70 * len(row.user_ids),
    )
    # Recent erasures, by the erased person's author hash. They are stored in every partition.
    erasures = Owned(Rows[str, Erasure], "workspace", verified=None, weight=120)

    # Everybody whom the workspace has named, with the epoch at which it first did.
    people = Owned(Rows[str, int], "person", verified=None, seldom_read=True)
    # The numbers of the sweeps that were decided early for this person. Each of them skips the
    # person when it reaches them.
    ahead = Owned(Rows[str, tuple[int, ...]], "person", verified=None, default=(), seldom_read=True)
    profiles = Owned(
        Rows[str, Profile],
        "person",
        verified=Profile.as_logged,
        stored_as="profile",
        default=Profile(),
        alike=True,
        weight=250,
    )
    # A person's registrations, least recently registered first.
    registrations = Owned(
        Rows[str, tuple[Registration, ...]],
        "person",
        verified=lambda row: [(r.device_id, r.target.provider, digest_of(r.target)) for r in row],
        default=(),
        weigh=lambda row: 560 * len(row),
    )
    devices = Owned(
        Rows[str, Devices],
        "person",
        verified=lambda row: row.states or None,
        default=Devices(),
        weight=800,
    )
    syncs = Owned(
        Rows[str, Sync],
        "person",
        verified=None,
        carried=Carry(lambda row: row.origin, CarriedSync),
        stored_as="sync",
        weight=200,
    )
    allowances = Owned(
        Rows[str, Allowance], "person", verified=None, stored_as="allowance", weight=80
    )
    # The tables below are keyed by person, and then by channel, "scope:ID", thread, group, to-do or
    # number.
    memberships = Owned(
        Pairs[Membership], "person", verified=lambda row: row.until, alike=True, weight=30
    )
    preferences = Owned(Pairs[Preference], "person", weight=50)
    cursors = Owned(
        Pairs[Cursor],
        "person",
        verified=Cursor.as_logged,
        carried=Carry(lambda row: row.collected_by, CarriedWindow),
        default=Cursor(),
        weight=200,
        weigh=lambda row: 500 if row.entry else 0,
    )
    groups = Owned(
        Groups[str, Link | int],
        "person",
        verified=lambda row: as_link(row).until,
        shown=_end_of,
        alike=True,
    )
    # A person's grants of scopes that are wider than a channel.
    grants = Owned(Groups[str, Link], "person", verified=lambda row: row.until, alike=True)
    # The terms of a person's ended links. The second key is a scope, "group:ID", or "reader:ID" for
    # direct access to a channel.
    former_links = Owned(Groups[str, Terms], "person", verified=None, weight=200)
    todos = Owned(Groups[str, bool], "person")
    # An issued delivery outlasts an erasure until its result arrives. Deliveries have no `carried`,
    # because a cut-over compares them as a whole.
    deliveries = Owned(
        Groups[int, Delivery], "person", outlasts_erasure=True, verified=None, weight=900
    )
    planned = Owned(Numbered[Notice], "person", verified=None, weight=700)

    # These are used with shared accounts, in `EVERY_WORKSPACE`. That then also holds the
    # registrations, the devices' states and the shared part of the profiles. `workspaces` has the
    # time at which the person joined each workspace.
    accounts = Owned(Rows[str, Account], "person", default=Account(), seldom_read=True, weight=900)
    workspaces = Owned(Groups[str, int], "person")
    # Each token's owner, by the token's fingerprint.
    claims = Owned(Rows[str, Claim], "token", seldom_read=True, weight=250)

    # Each entry of the following indexes is derived from one row. The first two list a channel's
    # memberships, each with its `direct` flag, and its threads.
    readers = Table(Groups[str, bool], index=True)
    threads_of = Table(Groups[str, bool], index=True)
    # Each group's members, and the scopes that are granted to it.
    group_members = Table(Groups[str, bool], index=True)
    scopes_of_group = Table(Groups[str, bool], index=True)
    # For each scope wider than a channel: the people who hold it, the channels that it opens, and
    # those of them whose default level is `all`.
    holders = Table(Groups[str, bool], index=True)
    open_channels = Table(Groups[str, bool], index=True)
    loud_channels = Table(Groups[str, bool], index=True)
    # Each space's channels of any kind, and the people who have a preference for each "channel:ID"
    # or "space:ID".
    channels_in_space = Table(Groups[str, bool], index=True)
    level_preferences = Table(Groups[str, bool], index=True)
    # For each thread: who has a preference for it, and who has a cursor in it, with the cursor's
    # `is_involved`.
    thread_preferences = Table(Groups[str, bool], index=True)
    cursor_holders = Table(Groups[str, bool], index=True)
    # Each person's number of cursors, counted on first use, and of planned requests.
    cursor_counts = Table(Rows[str, int], index=True, seldom_read=True)
    planned_counts = Table(Rows[str, int], index=True, default=0)
    # The numbers of the planned requests, by person and collapse key.
    planned_by_key = Table(Groups[int, bool], index=True)
    # The people who have a preference for each author hash, and the keys of each person's author
    # preferences.
    author_preferences = Table(Groups[str, bool], index=True)
    authors_of = Table(Groups[int, str], index=True)
    # For each author hash: the threads and the unissued deliveries that hold a preview by that
    # author.
    previewed_threads = Table(Groups[str, bool], index=True)
    previewed_deliveries = Table(Groups[int, str], index=True)
    # These list, under the workspace's ID, the people who ignore `mention_all`, whose default level
    # is `all`, and who are not reachable.
    ignoring_all = Table(Groups[str, bool], index=True)
    hearing_all = Table(Groups[str, bool], index=True)
    unreachable = Table(Groups[str, bool], index=True)
    # A counter that grows whenever somebody may have gained access by reference.
    gains = Table(Cell[int], index=True, default=0)
    # The people who have connections, listed under the workspace's ID. Some connections may have
    # lapsed.
    connected = Table(Groups[str, bool], index=True)
    # How many people have a preference for each category.
    category_choices = Table(Rows[str, int], index=True, default=0)

    # The following indexes depend on several rows. The rules compute them on first use, and then
    # keep them up to date. A channel's subscribers are its readers at level `all`. `subscribers`
    # always has those whose badge counts the channel for that reason, and is complete while
    # `subscribed` equals `gains`. `subscriptions` is its inverse.
    subscribed = Table(Rows[str, int], index=True)
    subscribers = Table(Groups[str, bool], index=True)
    subscriptions = Table(Groups[str, bool], index=True)
    # The number of threads in each person's badge, and those threads. `counting` is valid only for
    # people who are in `badges`.
    badges = Table(Rows[str, int], index=True)
    counting = Table(Pairs[bool], index=True)
    # The sum of a person's badges in all workspaces. It is removed whenever one of them has to be
    # counted again.
    totals = Table(Rows[str, int], index=True)
    # The workspaces in which a person has connections, which are sent that sum.
    connected_in = Table(Groups[str, bool], index=True)

    def __init__(self, name: str, state: "TenantState") -> None:
        super().__init__(name, state)
        self.shares = state.settings.notify.shared_accounts
        # The workspace that stores these people's registrations and device states. With shared
        # accounts it is `EVERY_WORKSPACE`.
        self.account: Tenant = self
        if self.shares and name != EVERY_WORKSPACE:
            self.account = state.workspace(EVERY_WORKSPACE)
            self.registrations = self.account.registrations
        # For each thread, the people whose window would collect another plain message without any
        # change of state. This is only a cache, and may be cleared. It uses dicts because, unlike
        # sets, they stay nearly sorted.
        self.collecting: dict[str, dict[str, None]] = {}
        # The numbers of all slices, of those that are sweeps, and of those that name each person.
        self.unfinished: set[int] = set()
        self.sweeps: set[int] = set()
        self.backlog: dict[str, tuple[int, ...]] = {}
        for number, waiting in self.slices.all().items():
            self._slice(number, None, waiting)

    @property
    def clock(self) -> int:
        return max(self.counters.row.clock, self.state.progress.clock)

    def next_serial(self) -> int:
        counters = self.counters.row
        self.counters.set(Counters(counters.clock, counters.serial + 1))
        return counters.serial + 1

    def count_cursors(self, user_id: str) -> int:
        if user_id not in self.cursor_counts:
            self.cursor_counts[user_id] = sum(1 for _ in self.cursors.walk(user_id)) or None
        return self.cursor_counts.get(user_id) or 0

    def planned_numbers(self, user_id: str, collapse_key: str | None) -> list[int]:
        if collapse_key is None:
            return list(self.planned.of(user_id))
        return list(self.planned_by_key.of(_joined(user_id, collapse_key)))

    def _erases(self, table: Owned[Any]) -> bool:
        """With shared accounts, registrations are kept until the last workspace is left."""
        return super()._erases(table) and not (self.shares and table is Tenant.registrations)

    def workspaces_of(self, user_id: str) -> Mapping[str, int]:
        """When the person joined each workspace. It is empty without shared accounts."""
        return self.account.workspaces[user_id]

    @channels.indexed_by
    def _channel(self, channel_id: str, old: Channel | None, new: Channel | None) -> None:
        for row, listed in (old, None), (new, True):
            if row is None:
                continue
            if row.space_id is not None:
                self.channels_in_space[row.space_id, channel_id] = listed
            for scope in row.scopes:
                if scope != OWNERS_SCOPE and channel_in(scope) is None:
                    self.open_channels[scope, channel_id] = listed
                    if row.default_level == "all":
                        self.loud_channels[scope, channel_id] = listed
        if old is not None:
            self.subscribed[channel_id] = None

    @subscribers.indexed_by
    def _subscriber(self, key: Pair, _: bool | None, new: bool | None) -> None:
        self.subscriptions[key[1], key[0]] = new

    @profiles.indexed_by
    def _profile(self, user_id: str, old: Profile | None, new: Profile | None) -> None:
        old, new, key = old or Profile(), new or Profile(), (self.id, user_id)
        if old.ignores_mention_all != new.ignores_mention_all:
            self.ignoring_all[key] = new.ignores_mention_all or None
        if old.default_level != new.default_level:
            self.hearing_all[key] = new.default_level == "all" or None
        if old.reachable != new.reachable:
            self.unreachable[key] = not new.reachable or None
            self.gains.set(self.gains.row + new.reachable)
            if self.shares:
                self.account.totals[user_id] = None

    @devices.indexed_by
    def _devices(self, user_id: str, *rows: Devices | None) -> None:
        was_connected, is_connected = (bool(row and row.connections) for row in rows)
        if was_connected != is_connected:
            self.connected[self.id, user_id] = is_connected or None
            if self.shares:
                self.account.connected_in[user_id, self.id] = is_connected or None

    @badges.indexed_by
    def _badge(self, user_id: str, old: int | None, new: int | None) -> None:
        if self.shares:
            self._add_to_total(user_id, (new or 0) - (old or 0))

    @todos.indexed_by
    def _todo(self, key: Pair, old: bool | None, new: bool | None) -> None:
        self._count_request(key[0], bool(new) - bool(old))

    def _count_request(self, user_id: str, change: int) -> None:
        if self.shares and self.profiles[user_id].reachable:
            self._add_to_total(user_id, change)

    def _add_to_total(self, user_id: str, change: int) -> None:
        if change and (total := self.account.totals.get(user_id)) is not None:
            self.account.totals[user_id] = total + change

    @workspaces.indexed_by
    def _workspace(self, key: Pair, *_: int | None) -> None:
        self.totals[key[0]] = None

    @accounts.indexed_by
    def _account(self, user_id: str, *rows: Account | None) -> None:
        ends = ([tenure.left for tenure in row.ended_tenures] if row else () for row in rows)
        self.timers.move(*((min(e), Phase.TENURE, 0, user_id, "") if e else None for e in ends))

    @claims.indexed_by
    def _claim(self, fingerprint: str, *rows: Claim | None) -> None:
        lifetime = self.state.settings.push.stale_after
        self._expire(
            Phase.CLAIM,
            ("", fingerprint),
            *(r.at + lifetime if r and not r.lasts else None for r in rows),
        )

    @erasures.indexed_by
    def _erasure(self, author: str, *rows: Erasure | None) -> None:
        self._expire(Phase.ERASURE, ("", author), *(row.until if row else None for row in rows))

    @planned.indexed_by
    def _planned(self, key: tuple[str, int], *rows: Notice | None) -> None:
        self._list_planned(key, *rows)
        old, new = rows
        self.planned_counts[key[0]] += (old is None) - (new is None)
        if (row := new or old) and row.collapse_key is not None:
            self.planned_by_key[_joined(key[0], row.collapse_key), key[1]] = bool(new) or None
        self.timers.move(
            *((row.not_before, Phase.PLANNED, key[1], key[0], "") if row else None for row in rows)
        )

    @threads.indexed_by
    def _thread(self, thread_id: str, old: Thread | None, new: Thread | None) -> None:
        if old is None or new is None or old.channel_id != new.channel_id:
            if old is not None:
                self.threads_of[old.channel_id, thread_id] = None
            if new is not None:
                self.threads_of[new.channel_id, thread_id] = True
        before, after = old.newest_author if old else 0, new.newest_author if new else 0
        if before != after:
            if before:
                self.previewed_threads[str(before), thread_id] = None
            if after:
                self.previewed_threads[str(after), thread_id] = True

    @slices.indexed_by
    def _slice(self, number: int, old: Slice | None, new: Slice | None) -> None:
        backlog, own = self.backlog, (number,)
        before, after = (set(each.user_ids if each else ()) for each in (old, new))
        (self.unfinished.add if new else self.unfinished.discard)(number)
        (self.sweeps.add if new and new.audience else self.sweeps.discard)(number)
        for user_id in after - before:
            held = backlog.get(user_id)
            backlog[user_id] = own if held is None else tuple(sorted({*held, number}))
        for user_id in before - after:
            if (held := backlog.pop(user_id)) != own:
                backlog[user_id] = tuple(other for other in held if other != number)

    @registrations.indexed_by
    def _registrations(self, user_id: str, *rows: tuple[Registration, ...] | None) -> None:
        lifetime = self.state.settings.push.stale_after
        oldest = (next((r for r in row or () if not r.target.is_address), None) for row in rows)
        ends = (each.registered_at + lifetime if each else None for each in oldest)
        self._expire(Phase.REGISTRATION, (user_id, ""), *ends)

    @syncs.indexed_by
    def _sync(self, user_id: str, *rows: Sync | None) -> None:
        before, after = (row.shown_keys if row else () for row in rows)
        if before != after:
            self._list_shown(user_id, before, after)
        self.timers.move(
            *((row.due, Phase.SYNC, 0, user_id, "") if row and row.origin else None for row in rows)
        )

    @memberships.indexed_by
    def _membership(self, key: Pair, old: Membership | None, new: Membership | None) -> None:
        if old is None or new is None or old.direct != new.direct:
            self.readers[key[1], key[0]] = None if new is None else new.direct
            self._doubt_total(key[0])
        if old is not None or (new is not None and new.until < NEVER):
            self._expire(Phase.MEMBERSHIP, key, *(row.until if row else None for row in (old, new)))

    @preferences.indexed_by
    def _preference(self, key: Pair, old: Preference | None, new: Preference | None) -> None:
        scope, _, scope_id = key[1].partition(":")
        if scope == "thread":
            self.thread_preferences[scope_id, key[0]] = None if new is None else True
        elif scope in ("channel", "space"):
            self.level_preferences[key[1], key[0]] = None if new is None else True
        elif scope == "category":
            self.category_choices[scope_id] += (old is None) - (new is None)
        elif scope == "author":
            author = author_hash(self.id, scope_id)
            self.author_preferences[str(author), key[0]] = None if new is None else True
            self.authors_of[key[0], author] = None if new is None else key[1]
        self._expire(
            Phase.PREFERENCE, key, *(row.muted_until if row else None for row in (old, new))
        )

    @cursors.indexed_by
    def _cursor(self, key: Pair, old: Cursor | None, new: Cursor | None) -> None:
        user_id, thread_id = key
        if (old is None or new is None) and (count := self.cursor_counts.get(user_id)):
            self.cursor_counts[user_id] = count + (1 if old is None else -1) or None
        if not (old and new and (old.window_end or old.entry) and (new.window_end or new.entry)):
            is_involved = None if new is None else new.is_involved
            if is_involved is not (None if old is None else old.is_involved):
                self.cursor_holders[thread_id, user_id] = is_involved
        before, after = old.entry if old else None, new.entry if new else None
        if before is not after:
            self._list_entry((user_id, f"thread:{thread_id}"), before, after)
        if (old and old.collected_by) or (new and new.collected_by):
            self.timers.move(_window(key, old), _window(key, new))

    @groups.indexed_by
    def _group(self, key: Pair, *rows: Link | int | None) -> None:
        self._link(Phase.GROUP, self.group_members, key, *(as_link(r) if r else None for r in rows))
        self._doubt_total(key[0])

    @grants.indexed_by
    def _grant(self, key: Pair, old: Link | None, new: Link | None) -> None:
        self._link(Phase.GRANT, self.holders, key, old, new)
        self._doubt_total(key[0])

    @group_grants.indexed_by
    def _group_grant(self, key: Pair, old: Link | None, new: Link | None) -> None:
        self._link(Phase.GROUP_GRANT, self.scopes_of_group, key, old, new)

    def _link(self, phase: Phase, index: Groups[str, bool], key: Pair, *rows: Link | None) -> None:
        old, new = rows
        index[key[1], key[0]] = None if new is None else True
        if old is None:
            self.gains.set(self.gains.row + 1)
        if old is not None or (new is not None and new.until < NEVER):
            self._expire(phase, key, *(row.until if row else None for row in rows))

    def _doubt_total(self, user_id: str) -> None:
        """Drop the person's total badge after a change of access, if their badge here is uncounted.

        Somebody without any access here can have a total that was summed without counting it.
        """
        if self.shares and user_id not in self.badges:
            self.account.totals[user_id] = None

    @deliveries.indexed_by
    def _delivery(self, key: tuple[str, int], old: Delivery | None, new: Delivery | None) -> None:
        self.state.pending_deliveries += (old is None) - (new is None)
        if (row := new or old) and row.notice.thread_id is None:
            self._list_delivery(key, old.notice if old else None, new.notice if new else None)
        was = old is not None and old.state == "issued"
        is_now = new is not None and new.state == "issued"
        self.state.issued_deliveries += is_now - was
        if (was or old is None) and (is_now or new is None):
            return
        for row, listed in (old, None), (new, key[0]):
            notice = row.notice if row and row.state != "issued" else None
            if notice and notice.author and (notice.content or notice.author_id):
                self.previewed_deliveries[str(notice.author), key[1]] = listed
        # The negative number makes the newest of the deliveries that are due together fire first.
        rest = Phase.DELIVERY, -key[1], key[0], ""
        self.timers.move(
            None if old is None or old.state == "issued" else (old.due, *rest),
            None if new is None or new.state == "issued" else (new.due, *rest),
        )


def _joined(user_id: str, collapse_key: str) -> str:
    return f"{len(user_id)}:{user_id}{collapse_key}"


def _window(key: Pair, cursor: Cursor | None) -> Timer | None:
    if cursor is None or cursor.collected_by is None:
        return None
    return cursor.window_end, Phase.WINDOW, 0, *key


class TenantState(StageState[Tenant]):
    WORKSPACE = Tenant
    # The number of all deliveries, and of those that are issued to a sink. A new owner counts them
    # again.
    pending_deliveries = issued_deliveries = 0

    @cached_property
    def reached(self) -> list[Tenant]:
        """The other workspaces whose timers the current step may have changed."""
        return []

    @cached_property
    def settled_events(self) -> FIFOCache[int, AnswerJudged | None]:
        """The latest marks and answers by event digest, for the servers that wait for them."""
        return FIFOCache(_SETTLED_EVENTS)

    def index_basis(self) -> tuple[Any, ...]:
        notify, push = self.settings.notify, self.settings.push
        limits = self.settings.feed.max_age, self.settings.feed.max_entries
        return *super().index_basis(), notify.default_level, push.stale_after, *limits
