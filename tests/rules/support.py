"""Playing a random log, with limits so low that it reaches them."""

import json
from contextlib import suppress

import pytest

from tocsin.processors.recipient import decision, fanout
from tocsin.recovery.playback.player import Player
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.inbox import pack, unpack_inbox
from tocsin.settings import settings_from

SETTINGS = settings_from({"rate_limit.max": 3, "push.max_age": "10m", "push.stale_after": "30m"})
SEEDS = range(30)


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(fanout, "SLICE_SIZE", 2)
    monkeypatch.setattr(fanout, "PART_SIZE", 1)
    monkeypatch.setattr(fanout, "PUT_ASIDE_FROM", 3)
    monkeypatch.setattr(fanout, "BULK_FROM", 2)
    monkeypatch.setattr(decision, "BULK_FROM", 2)


def encoded(event):
    return json.dumps(event).encode()


def outcomes_of(log, partitions=1, prepare=lambda player: None):
    outcomes = []

    def keep(outputs):
        outcomes.extend(each for outcome in outputs.outcomes for each in outcome.per_person())

    player = Player(SETTINGS, keep, partitions=partitions)
    prepare(player)
    for event in log:
        with suppress(InvalidEvent):
            player.play(encoded(event))
    player.engine.run_out()
    return outcomes, player.engine


def inbox_of(log):
    """Every item that one partition applied, ticks and results included, as it is stored."""
    stored = []

    def record(player):
        (recipient,) = player.engine.recipients
        step = recipient.step
        recipient.step = lambda item: stored.extend(pack([item])) or step(item)

    outcomes_of(log, prepare=record)
    return [item for record in stored for item in unpack_inbox(record)]
