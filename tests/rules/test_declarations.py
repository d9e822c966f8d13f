"""What follows from the declarations of event types, tables and routes."""

import json
from contextlib import suppress
from typing import get_args

import pytest

from tests.rules.random_log import USERS, random_log
from tocsin.processors.recipient import recipient
from tocsin.processors.recipient.view import view_person
from tocsin.processors.router.recorder import Recorder
from tocsin.recovery.playback.engine import Engine
from tocsin.schemas import events, facts, vocabulary
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.upcasting import FIRST_PARSER, LATEST_PARSER, SECOND_PARSER
from tocsin.settings import settings_from
from tocsin.tables.journal import OF_PERSON
from tocsin.testing import Kit

NIGHT = {"start": "22:00", "end": "07:00"}
BOB, HERE = {"user_id": "bob"}, {"channel_id": "c"}


def read(name, data, parser_version=LATEST_PARSER):
    document = {"id": "e", "type": name, "time": "2026-03-02T09:00:00Z", "data": data}
    return parse_event(json.dumps(document).encode(), parser_version).data


def test_every_fact_has_a_handler_and_every_route_its_traits():
    assert set(recipient._HANDLERS) == set(get_args(facts.Fact))
    assert set(vocabulary.ROUTES) == set(get_args(vocabulary.RouteClass))
    assert set(vocabulary.ADDRESS_ROUTES) == set(get_args(vocabulary.AddressRoute))


def test_a_misspelt_declaration_is_refused():
    with pytest.raises(TypeError, match="declares lasts"):

        class Snoozed(events.EventData, type="todo.snoozed", lasts="person"):
            pass

    assert "todo.snoozed" not in events.CATALOGUE


@pytest.mark.parametrize("seed", range(3))
def test_an_erasure_leaves_no_key_with_the_person_in_any_table(seed):
    engine = Engine(settings_from(), lambda _: None)
    recorder, log = Recorder(engine.router), random_log(seed)
    recorder.begin(0)
    log += [{**log[-1], "id": u, "type": "user.erased", "data": {"user_id": u}} for u in USERS]
    for offset, document in enumerate(log):
        with suppress(InvalidEvent):
            event = parse_event(json.dumps(document).encode())
            engine.apply(event, event.time)
            recorder.note(event, engine.now, offset, 0)
    names = {*USERS, *(OF_PERSON + name for name in USERS)}
    for state in engine.states:
        state.save()
        assert [key for key, _ in state.rows() if names.intersection(key)] == []


def test_a_table_that_declares_it_is_shown():
    kit = Kit()
    kit.send("group.members_added", group_id="on-call", user_ids=["bob"])
    view = view_person(kit._engine.recipients[0], "default", "bob", 0)
    assert (view.known, view.rows) == (True, {"groups": {"on-call": None}})


@pytest.mark.parametrize(
    ("name", "data", "field"),
    [
        ("quiet_hours.updated", {**BOB, "rules": [None]}, "rules[0]"),
        (
            "quiet_hours.updated",
            {**BOB, "rules": [None, NIGHT | {"days": [None]}]},
            "rules[1].days[0]",
        ),
        ("channel.upserted", {**HERE, "participants": [None, None]}, "participants[0]"),
        ("message.updated", {**HERE, "message_id": "m", "mentions": [None]}, "mentions[0]"),
        ("group.members_removed", {"group_id": "g", "user_ids": [None]}, "user_ids[0]"),
        ("notification.requested", {"category": "c", "user_ids": [None]}, "user_ids[0]"),
    ],
)
def test_a_list_of_nulls_is_refused_but_an_old_one_stays_empty(name, data, field):
    with pytest.raises(InvalidEvent) as refused:
        read(name, data)
    assert refused.value.field == f"data.{field}"
    emptied = json.loads(json.dumps(data).replace("null, ", "").replace("null", ""))
    assert read(name, data, SECOND_PARSER) == read(name, emptied)
    assert read(name, data, FIRST_PARSER) == read(name, emptied, FIRST_PARSER)


def test_a_null_that_erases_nothing_is_left_out():
    message = {**HERE, "message_id": "m", "author_id": "ann"}
    assert read("message.created", {**message, "mentions": [None]}).mentions == ()
    removal = read("group.members_removed", {"group_id": "g", "user_ids": [None, "bob"]})
    assert removal.user_ids == ("bob",)
