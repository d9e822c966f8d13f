"""A log that the first release read must give the state that it gave then.

The fixture is that release's own state after a log with events which it ignored or refused.
"""

import json
from contextlib import suppress
from pathlib import Path

from tocsin.processors.recipient import RecipientState
from tocsin.recovery.playback.engine import Engine
from tocsin.recovery.state_facts import recipient_facts, row_facts
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.upcasting import FIRST_PARSER, LATEST_PARSER
from tocsin.settings import settings_from
from tocsin.tables.directory import RouterState

STORED = json.loads((Path(__file__).parent / "readings" / "first.json").read_text())
SETTINGS = settings_from({})


def facts_of(engine):
    if engine.router.needs_restating("default"):
        list(engine.restating("default"))
    engine.router.state.save()
    return [*row_facts(engine.router.state), *recipient_facts(engine.recipients[0], {"default"})]


def as_stored(stored):
    states = {"router": RouterState(None, SETTINGS), "recipient": RecipientState(None, SETTINGS)}
    for stage, state in states.items():
        state.restore((key.encode(), value.encode()) for key, value in stored[f"{stage} changelog"])
    router, recipient = states.values()
    return Engine(SETTINGS, lambda _: None, router_state=router, recipient_states=[recipient])


def as_read(stored, reading):
    engine = Engine(SETTINGS, lambda _: None)
    for document in stored["log"]:
        with suppress(InvalidEvent):
            event = parse_event(json.dumps(document).encode(), reading)
            engine.apply(event, event.time)
    return engine


def test_the_first_parser_gives_the_state_of_the_first_release():
    expected = facts_of(as_stored(STORED))
    assert facts_of(as_read(STORED, FIRST_PARSER)) == expected
    assert facts_of(as_read(STORED, LATEST_PARSER)) != expected
