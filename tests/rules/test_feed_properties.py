"""What must hold of every feed, after every event of any log. A failure names its seed."""

from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from tests.rules.oracle import Oracle
from tests.rules.random_log import ABOUT_FEEDS, CHANNELS, USERS, random_log
from tests.rules.support import SEEDS, encoded, small_slices
from tocsin.processors.router.access import can_read, readers_of
from tocsin.recovery.playback.player import Player
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.feed import FeedFilter
from tocsin.schemas.public import FeedChanged, ThreadCounted
from tocsin.schemas.queries import FeedQuery, ViewQuery
from tocsin.settings import settings_from

pytestmark = pytest.mark.usefixtures(small_slices.__name__)
LIMITS = [{}, {"feed.max_entries": 3}, {"feed.max_age": "5m"}, {"feed.max_entries": 0}]


class AccessOracle(Oracle):
    """It knows who reads what, and which messages are deleted."""

    def todo_created(self, **_):
        pass

    def notification_requested(self, channel_id=None, thread_id=None, **_):
        pass


class Feeds:
    """A random log is played, and `check` is called after each event."""

    def __init__(self, seed, emit=lambda _: None):
        limits = LIMITS[seed % len(LIMITS)]
        self.settings = settings_from({"rate_limit.max": 5, "notify.presence_ttl": "9d", **limits})
        self.player = Player(self.settings, emit, partitions=1 + seed % 3)
        self.engine = self.player.engine
        self.log = random_log(seed, weights=ABOUT_FEEDS)

    def play(self):
        for event in self.log:
            self.engine.advance(parse_event(encoded(event)).time)
            with suppress(InvalidEvent):
                self.player.play(encoded(event))
            yield event

    def page(self, user_id, limit=10_000, **wanted):
        return self.engine.ask(FeedQuery("default", user_id, FeedFilter(limit=limit, **wanted)))


@pytest.mark.parametrize("seed", SEEDS)
def test_list_bell_and_badge_agree_and_no_entry_is_a_ghost(seed):
    feeds, oracle, listed = Feeds(seed), AccessOracle(), 0
    for number, event in enumerate(feeds.play()):
        oracle.apply(event, USERS)
        now, user_id = feeds.engine.now / 1e6, USERS[number % len(USERS)]
        page, archive = feeds.page(user_id), feeds.page(user_id, archived=True)
        assert page.badge == sum(entry.in_badge for entry in page.entries), event
        assert page.badge == feeds.engine.ask(ViewQuery("default", user_id)).badge
        assert page.unseen <= page.unread == sum(not entry.read for entry in page.entries)
        assert feeds.page(user_id, unread=True).entries == [e for e in page.entries if not e.read]
        assert all(entry.read and not entry.in_badge for entry in archive.entries)
        entries = page.entries + archive.entries
        assert sum(not entry.in_badge for entry in entries) <= feeds.settings.feed.max_entries
        for entry in entries:
            listed += 1
            assert entry.channel_id is None or oracle.can_read(user_id, entry.channel_id, now)
            assert feeds.settings.feed.max_entries or entry.preview is None
            if entry.message_id is not None:
                assert oracle.threads[entry.thread_id]["messages"][entry.message_id]["countable"]
        paged, cursor = [], None
        while (part := feeds.page(user_id, 2, below=cursor)).entries:
            paged += part.entries
            if (cursor := part.cursor) is None:
                break
        assert paged == page.entries
        assert [entry.order for entry in paged] == sorted((e.order for e in paged), reverse=True)
    assert listed


def as_shown(entries):
    """A client is told a thread's count only while it is in the badge, and asks for the reason."""
    for entry in entries:
        entry.because, entry.text = None, ""
        entry.count = entry.count if entry.in_badge else None
        # What is listed without ever having had a row is dated by its thread's newest message.
        if entry.nid is None:
            entry.time = entry.order = ""
    return {entry.key: entry for entry in entries}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_client_that_applies_the_frames_has_the_feed(seed):
    lists, counts, stale = defaultdict(dict), {}, set()

    def apply(outputs):
        for record in outputs.live:
            if isinstance(record, ThreadCounted):
                for user_id, count in record.counts.items():
                    if entry := lists[user_id].get(record.key):
                        entry.count = count
            elif isinstance(record, FeedChanged):
                counts[record.user_id] = record.unread, record.unseen, record.badge
                lists[record.user_id] |= as_shown(record.entries)
                for key in record.removed:
                    lists[record.user_id].pop(key, None)
                if record.refresh:
                    stale.add(record.user_id)

    feeds = Feeds(seed, apply)
    feeds.log = [e for e in feeds.log if e["type"] not in ("presence.updated", "user.erased")]
    desk = {"type": "presence.updated", "time": feeds.log[0]["time"]}
    for user_id in USERS:
        data = {"user_id": user_id, "device_id": "desk", "platform": "web", "idle": True}
        feeds.player.play(encoded({**desk, "id": user_id, "data": data}))
    for event in feeds.play():
        for user_id in USERS:
            page = feeds.page(user_id)
            if user_id in stale:
                lists[user_id] = as_shown(feeds.page(user_id).entries)
            assert lists[user_id] == as_shown(page.entries), event
            assert counts[user_id] == (page.unread, page.unseen, page.badge), event
        stale.clear()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_client_that_asks_for_the_changes_has_the_feed(seed):
    feeds, lists, as_of, deltas = Feeds(seed), defaultdict(dict), Counter(), 0
    feeds.log = [e for e in feeds.log if not e["backfill"] and e["type"] != "user.erased"]
    for number, event in enumerate(feeds.play()):
        user_id = USERS[number % len(USERS)]
        changes = feeds.page(user_id, since=as_of[user_id])
        kept = {} if changes.removed is None else lists[user_id]
        lists[user_id] = {k: e for k, e in kept.items() if k not in changes.removed}
        lists[user_id] |= as_shown(changes.entries)
        as_of[user_id], deltas = changes.as_of, deltas + (changes.removed is not None)
        assert lists[user_id] == as_shown(feeds.page(user_id).entries), event
        again = feeds.page(user_id, since=changes.as_of)
        assert (again.entries, again.removed) == ([], [])
    assert deltas > len(feeds.log) / 2


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rows_keep_their_accounts(seed):
    feeds = Feeds(seed)
    list(feeds.play())
    for recipient in feeds.engine.recipients:
        state = recipient.state
        state.save()
        held = [(key[2], row) for key, row in state.rows("entries")]
        held += [(key[2], row.entry) for key, row in state.rows("cursors") if row.entry]
        sizes = {key[2]: row.size for key, row in state.rows("feeds") if row.size}
        assert sizes == Counter(user_id for user_id, entry in held if not entry.badge_only)
        shared = {entry.preview for _, entry in held if isinstance(entry.preview, str)}
        assert shared == {key[2] for key, _ in state.rows("previews")}


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_the_router_judges_access_as_the_contract_does(seed):
    feeds, oracle = Feeds(seed), AccessOracle()
    for event in feeds.play():
        oracle.apply(event, USERS)
        routing = feeds.engine.router.last
        for name in (name for name in CHANNELS if name in routing.directory.channels):
            expected = {u for u in USERS if oracle.can_read(u, name, routing.now / 1e6)}
            assert set(readers_of(routing, name)) == expected
            assert {u for u in USERS if can_read(routing, u, name)} == expected


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_no_feed_keeps_the_words_or_the_id_of_an_erased_person(seed):
    feeds = Feeds(seed)
    for number, event in enumerate(feeds.play()):
        if number % 30 == 29:
            gone = {"id": f"x{number}", "type": "user.erased", "data": {"user_id": "u3"}}
            feeds.player.play(encoded(event | gone))
            for state in feeds.engine.states:
                state.save()
                assert not [
                    row for row in state.store.range(b"", b"\xff") if b"u3" in b"".join(row)
                ]
