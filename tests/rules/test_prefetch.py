"""Reading ahead saves reads of single rows, and changes nothing else."""

import random
from contextlib import suppress

import msgspec
import pytest

from tests.rules.random_log import random_log
from tests.rules.support import SEEDS, SETTINGS, encoded, inbox_of, small_slices
from tests.rules.test_stores import A_FEW_ROWS, Replicas
from tocsin.processors.recipient import Recipient, RecipientState, prefetch
from tocsin.processors.router import Router
from tocsin.runtime.state.store import MemoryStore
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.tables import directory
from tocsin.tables.directory import RouterState
from tocsin.testing import Kit


def in_batches(items, dice):
    while items:
        size = dice.choice([1, 8, 30])
        yield items[:size]
        items = items[size:]


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_the_router_is_the_same_if_it_reads_ahead(seed):
    def run(reads_ahead, cache_size):
        dice, items = random.Random(seed), []
        replicas = Replicas(RouterState, dice, MemoryStore, cache_size)
        router = Router(replicas.owner, 3)
        for batch in in_batches([parse_event(encoded(each)) for each in random_log(seed)], dice):
            if reads_ahead:
                router.read_ahead(batch)
            for event in batch:
                with suppress(InvalidEvent):
                    items += router.route(event, event.time)
            replicas.commit()
        return msgspec.json.encode(items), replicas.rows()

    assert run(True, 20 * A_FEW_ROWS) == run(False, 10**9)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_a_duplicate_is_one_among_the_last_events_however_near_the_edge(seed, monkeypatch):
    monkeypatch.setattr(directory, "SEEN_EVENTS", 100)
    dice, applied = random.Random(seed), []
    router, standby = (Router(RouterState(None, SETTINGS), 1) for _ in range(2))
    event = {"type": "user.upserted", "time": "2026-03-02T09:00:00Z", "data": {"user_id": "ann"}}
    for ids in in_batches([str(dice.randrange(200)) for _ in range(1500)], dice):
        batch = [parse_event(encoded(event | {"id": each})) for each in ids]
        router.read_ahead(batch)
        for each in batch:
            is_new = each.id not in applied[-100:]
            assert bool(router.route(each, each.time)) == is_new
            applied += [each.id] * is_new
        standby.state.restore(router.state.save())
        if dice.random() < 0.2:
            router, standby = standby, router


@pytest.mark.usefixtures(small_slices.__name__)
@pytest.mark.parametrize("seed", SEEDS[:6])
def test_a_recipient_is_the_same_if_it_reads_ahead(seed, monkeypatch):
    items = inbox_of(random_log(seed))

    def run(few, cache_size):
        monkeypatch.setattr(prefetch, "_FEW", few)
        dice = random.Random(seed)
        replicas = Replicas(RecipientState, dice, MemoryStore, cache_size)
        recipient = Recipient(replicas.owner)
        for batch in in_batches(items, dice):
            recipient.read_ahead(batch)
            for item in batch:
                recipient.apply(item)
            replicas.commit()
        return recipient.take_outputs(), replicas.rows()

    assert run(2, 20 * A_FEW_ROWS) == run(10**9, 10**9)


def test_dms_and_a_broadcast_to_people_who_are_not_cached_read_no_row_of_theirs_by_itself():
    kit, people = Kit(), [f"u{number}" for number in range(100)]
    kit.add_channel("all", *people)
    for user_id in people:
        kit.add_phone(user_id)
        kit.add_channel(f"dm{user_id}", user_id, "bot", kind="dm")
        kit.send("todo.created", user_id=user_id, todo_id="t")
    said = {"author_id": "bot", "origin": "app"}
    kit.send("message.created", message_id="first", channel_id="all", mention_all=True, **said)
    rows = kit._engine.recipients[0].state.save()

    class Watched(MemoryStore):
        def get(self, key):
            singly.append(key)
            return super().get(key)

        def get_many(self, keys):
            return list(map(super().get, keys))

    for channel_ids in [f"dm{user_id}" for user_id in people], ["all"]:
        singly, store = [], Watched()
        store.write(rows)
        list(RecipientState(store, SETTINGS).indexing())
        recipient, items = Recipient(RecipientState(store, kit._engine.router.state.settings)), []
        for name in channel_ids:
            data = said | {"message_id": name, "channel_id": name, "mention_all": name == "all"}
            event = {"id": name, "type": "message.created", "time": kit.now.isoformat()}
            parsed = parse_event(encoded(event | {"data": data}))
            items += [item for _, item in kit._engine.router.route(parsed, kit._engine.now)]
        singly.clear()
        recipient.read_ahead(items)
        for item in items:
            recipient.apply(item)
        assert len(recipient.out.commands) == len(people)
        assert len(singly) < 20
