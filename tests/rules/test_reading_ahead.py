"""Reading ahead saves reads of single rows, and changes nothing else."""

import random
from contextlib import suppress

import msgspec
import pytest

from tests.rules.random_log import random_log
from tests.rules.support import SEEDS, SETTINGS, encoded
from tests.rules.test_stores import A_FEW_ROWS, Replicas
from tocsin.processors.router import Router
from tocsin.runtime.state.store import MemoryStore
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.tables import directory
from tocsin.tables.directory import RouterState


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
