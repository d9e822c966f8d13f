"""Where the rows lie, how few are cached and how they got there must change nothing."""

import random
from collections import defaultdict
from contextlib import suppress
from itertools import count

import msgspec
import pytest

from tests.rules.random_log import ABOUT_ACCESS, ABOUT_FEEDS, CHANNELS, USERS, random_log
from tests.rules.support import SEEDS, SETTINGS, encoded, inbox_of, small_slices
from tocsin.processors.recipient import Recipient, RecipientState, delivery, timers
from tocsin.processors.recipient.access import can_read
from tocsin.processors.recipient.view import view_person
from tocsin.processors.router import Router
from tocsin.runtime.state import schedule
from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state.rocks import RocksStore
from tocsin.runtime.state.store import MemoryStore
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.inbox import Result, Resume
from tocsin.settings import settings_from
from tocsin.tables.directory import RouterState
from tocsin.testing import Kit

pytestmark = pytest.mark.usefixtures(small_slices.__name__)
A_FEW_ROWS = 3000


@pytest.fixture(autouse=True)
def short_heads(monkeypatch):
    monkeypatch.setattr(schedule, "SHORTEST_HEAD", 1)
    monkeypatch.setattr(schedule, "LONGEST_HEAD", 2)


@pytest.fixture
def on_disk(tmp_path):
    stores, numbers = [], count()

    def new_store():
        stores.append(RocksStore(tmp_path / str(next(numbers))))
        return stores[-1]

    yield new_store
    for store in stores:
        store.close()


class Replicas:
    """An owner whose writes lag behind its commits, a standby, and the ways to lose the owner."""

    def __init__(self, state_type, dice, new_store=MemoryStore, cache_size=10**9):
        self.dice, self.changelog, self.unwritten, self.unread = dice, {}, [], []
        self.open = lambda store: state_type(store, SETTINGS, Cache(cache_size))
        self.owner, self.standby = self.open(new_store()), self.open(new_store())
        list(self.standby.indexing())

    def commit(self):
        self.unwritten.append(self.owner.seal())
        for key, value in self.unwritten[-1].rows:
            self.changelog[key] = value
            self.unread.append((key, value))
        while self.unwritten and self.dice.random() < 0.5:
            self.owner.flush(self.unwritten.pop(0))
        if self.dice.random() < 0.3:
            self.tail()

    def tail(self):
        """In pieces that end anywhere, and in any order, as after a compaction."""
        rows, self.unread = list(dict(self.unread).items()), []
        self.dice.shuffle(rows)
        while rows:
            some = self.dice.choice([1, 5, 1000])
            self.standby.restore(rows[:some])
            del rows[:some]

    def replace_owner(self):
        self.tail()
        while self.unwritten:
            self.owner.flush(self.unwritten.pop(0))
        way = self.dice.choice(["restart", "fail over", "fail over", "load"])
        if way == "fail over":
            self.owner, self.standby = self.standby, self.open(self.owner.store)
        elif way == "restart":
            self.owner = self.open(self.owner.store)
        else:
            self.owner = self.open(MemoryStore())
            self.owner.restore(self.changelog.items())
        return self.owner

    def rows(self):
        self.commit()
        live = {key: value for key, value in self.changelog.items() if value is not None}
        self.replace_owner()
        assert dict(self.owner.store.range(b"[", b'["~')) == live
        return live


@pytest.mark.parametrize("seed", SEEDS)
def test_the_router_is_the_same_on_any_store_and_after_any_failover(seed, on_disk):
    def run(chance, *where):
        replicas, items = Replicas(RouterState, random.Random(seed), *where), []
        router = Router(replicas.owner, 3)
        for event in map(
            parse_event, map(encoded, random_log(seed, weights=ABOUT_FEEDS if seed % 2 else None))
        ):
            with suppress(InvalidEvent):
                items += router.route(event, event.time)
            if replicas.dice.random() < chance:
                replicas.commit()
                if replicas.dice.random() < chance:
                    router = Router(replicas.replace_owner(), 3)
        return msgspec.json.encode(items), replicas.rows()

    assert run(0.3, on_disk, A_FEW_ROWS) == run(0.3) == run(0)


def with_lagging_sinks_and_slices(items, dice):
    """Results and slices come late, as on a busy worker, so other items get in between."""
    late, mixed = [], []
    for item in items:
        (late if isinstance(item, Result | Resume) else mixed).append(item)
        while late and dice.random() < 0.3:
            mixed.append(late.pop(0))
    return mixed + late


def weights_of(seed):
    return ABOUT_ACCESS if seed % 3 == 0 else ABOUT_FEEDS if seed % 3 == 2 else None


# The later seeds fail over amid a fan-out, beside a lapsed connection, and as a DM changes kind.
@pytest.mark.parametrize("lagging", [False, True])
@pytest.mark.parametrize("seed", [*SEEDS, 31, 46, 64, 69])
def test_a_recipient_is_the_same_on_any_store_and_after_any_failover(
    seed, lagging, on_disk, monkeypatch
):
    if lagging:
        monkeypatch.setattr(timers, "TIMERS_A_STEP", 2)
    items = inbox_of(random_log(seed, weights=weights_of(seed)))
    if lagging:
        items = with_lagging_sinks_and_slices(items, random.Random(seed))

    def run(chance, *where):
        replicas = Replicas(RecipientState, random.Random(seed), *where)
        recipient, outputs = Recipient(replicas.owner), defaultdict(list)
        for number, item in enumerate(items):
            recipient.apply(item)
            for name, made in msgspec.to_builtins(recipient.take_outputs()).items():
                outputs[name] += made
            if number % 40 == 0 and not recipient.needs_resume:
                outputs["people"] += [view_person(recipient, "default", u, 0) for u in USERS]
            if replicas.dice.random() < chance:
                replicas.commit()
                if replicas.dice.random() < chance:
                    recipient = Recipient(replicas.replace_owner())
                    tenant = recipient.state.workspace("default")
                    listed = [(u, name) for name in CHANNELS for u in tenant.subscribers[name]]
                    assert all(can_read(tenant, *pair) for pair in listed)
        return outputs, replicas.rows()

    expected = run(0)
    for found in run(0.2), run(0.2, on_disk, A_FEW_ROWS):
        for name, made in found[0].items():
            assert made == expected[0][name]
        assert found[1].items() ^ expected[1].items() == set()
        assert found == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fan_out_that_is_issued_at_once_is_the_same_as_one_that_waits_for_its_timers(
    seed, monkeypatch
):
    items = inbox_of(random_log(seed))

    def run():
        recipient = Recipient(RecipientState(None, SETTINGS))
        for item in items:
            recipient.apply(item)
        recipient.state.save()
        return recipient.take_outputs(), list(recipient.state.rows())

    at_once = run()
    monkeypatch.setattr(delivery, "is_fresh_next", lambda _: False)
    assert run() == at_once


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_a_changed_setting_builds_the_indexes_again(seed):
    def badges(state):
        recipient = Recipient(state)
        return [view_person(recipient, "default", user_id, 0).unread for user_id in USERS]

    recipient = Recipient(RecipientState(None, SETTINGS))
    for item in inbox_of(random_log(seed)):
        recipient.apply(item)
    changed, rows = settings_from({"notify.default_level": "all"}), recipient.state.save()
    fresh = RecipientState(None, changed)
    fresh.restore(rows)
    assert badges(RecipientState(recipient.state.store, changed)) == badges(fresh)


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_a_standby_keeps_no_trace_of_an_erased_person(seed):
    log = random_log(seed, weights=ABOUT_FEEDS)
    erasure = {"id": "last", "type": "user.erased", "time": max(e["time"] for e in log)}
    replicas = Replicas(RecipientState, random.Random(seed))
    recipient = Recipient(replicas.owner)
    for item in inbox_of([*log, {**erasure, "data": {"user_id": "u3"}}]):
        recipient.apply(item)
        replicas.commit()
    replicas.tail()
    stored = list(replicas.standby.store.range(b"", b"\xff"))
    assert stored and not [row for row in stored if b"u3" in b"".join(row)]


def test_a_message_whose_slice_waits_is_in_the_badge_before_and_after_a_failover():
    kit = Kit({"notify.default_level": "all"})
    kit.add_channel("general", *USERS)
    assert [kit.person(user_id).badge for user_id in USERS] == [0] * len(USERS)
    said = {"message_id": "m", "channel_id": "general", "author_id": "bot"}
    event = {"id": "e", "type": "message.created", "time": kit.now.isoformat(), "data": said}
    (owner,) = kit._engine.recipients
    for _, item in kit._engine.router.route(parse_event(encoded(event)), kit._engine.now):
        owner.apply(item)
    heir = RecipientState(None, owner.settings)
    heir.restore(owner.state.save())
    assert owner.needs_resume
    for recipient in owner, Recipient(heir):
        assert {view_person(recipient, "default", u, 0).badge for u in USERS} == {1}
