"""A base and the log after it stand for the whole log, wherever the cut falls."""

import asyncio
import random
from contextlib import suppress

import msgspec
import pytest

from tests.rules.random_log import ABOUT_ACCESS, ABOUT_FEEDS, random_log
from tests.rules.support import SEEDS, SETTINGS, encoded, small_slices
from tests.rules.test_accounts import log_of_three
from tocsin.connectors.kafka.base import pack_rows, unpack_rows
from tocsin.processors.recipient import RecipientState
from tocsin.recovery.playback.engine import Engine
from tocsin.recovery.playback.spreading import Spreader
from tocsin.recovery.state_verify import Side, Verdict, compare
from tocsin.runtime.state.store import MemoryStore
from tocsin.schemas.control import Generation
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.tables.directory import RouterState

pytestmark = pytest.mark.usefixtures(small_slices.__name__)


def events_of(log):
    """Each with its append time, which never goes back."""
    events, now = [], 0
    for event in log:
        with suppress(InvalidEvent):
            parsed = parse_event(encoded(event))
            events.append((parsed, now := max(now, parsed.time)))
    return events


def play(engine, events):
    for event, at in events:
        with suppress(InvalidEvent):
            engine.apply(event, at)


def stored(rows):
    return [row for record in pack_rows(list(rows)) for row in unpack_rows(record)]


def from_base(folded, settings, partitions, emit):
    """A new engine, which has only the rows of `folded`."""
    for state in folded.states:
        state.save()
    router = RouterState(None, settings)
    recipients = [RecipientState(None, settings) for _ in range(partitions)]
    target = Generation(0, partitions, 0, settings.notify.shared_accounts)
    spreader = Spreader(folded.recipients[0].state, target, MemoryStore())
    list(spreader.survey())
    router.restore(stored(spreader.router_rows(folded.router.state)))
    for partition, row in spreader.recipient_rows():
        recipients[partition].restore(stored([row]))
    engine = Engine(settings, emit, router_state=router, recipient_states=recipients)
    engine.now = folded.now
    return engine


def differences(live, replayed, restated=()):
    """The rows that `state verify` names, for a log that has been trimmed."""
    verdict, sides = Verdict(0, history_begins="once"), []
    for engine in live, replayed:
        for state in engine.states:
            state.save()
        sides.append(Side({0: engine.router.state}, [engine.recipients]))
    asyncio.run(compare(verdict, *sides, restated))
    return [each.row for each in verdict.differences]


@pytest.mark.parametrize("shares", [False, True], ids=["separate", "shared"])
@pytest.mark.parametrize("seed", SEEDS[:20])
def test_two_trims_change_neither_the_state_nor_what_is_sent_later(seed, shares):
    dice, settings = random.Random(seed), SETTINGS.sharing(shares)
    log = random_log(seed, weights=ABOUT_ACCESS if seed % 4 == 1 else ABOUT_FEEDS)
    events = events_of(log_of_three(seed) if shares or seed % 4 == 0 else log)
    first, second = sorted(dice.sample(range(len(events) - 30), 2))
    partitions, cut = dice.choice([1, 2, 5]), events[second][1] - 1
    sent = {"whole": [], "trimmed": []}

    def keeping(name):
        return lambda outputs: sent[name].extend(
            msgspec.json.encode(each) for o in outputs.outcomes for each in o.per_person()
        )

    whole = Engine(settings, keeping("whole"), partitions=partitions)
    play(whole, events[:second])
    whole.advance(cut)
    sent["whole"].clear()

    folded = Engine(settings, lambda _: None)
    play(folded, events[:first])
    folded = from_base(folded, settings, 1, lambda _: None)
    play(folded, events[first:second])
    folded.advance(cut)
    trimmed = from_base(folded, settings, partitions, keeping("trimmed"))

    for engine in whole, trimmed:
        play(engine, events[second:])
        engine.run_out()
    assert sorted(sent["trimmed"]) == sorted(sent["whole"]) != []
    assert differences(whole, trimmed) == []
