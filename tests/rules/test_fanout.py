"""A broadcast is worked off in slices, between other people's items."""

import json
from itertools import count

import pytest

from tocsin.processors.recipient import Recipient, RecipientState, fanout, timers
from tocsin.processors.router import Router
from tocsin.runtime.state.store import decode_key
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.inbox import Resume, Tick
from tocsin.settings import settings_from
from tocsin.tables.directory import RouterState

PEOPLE = [f"u{number:04}" for number in range(1000)]


class Busy:
    """Both stages, with slices left waiting until the test resumes them."""

    def __init__(self):
        self.router = Router(RouterState(None, settings_from()), 1)
        self.recipient = Recipient(RecipientState(None, settings_from()))
        self.ids = count()

    def send(self, name, **data):
        document = {
            "id": next(self.ids),
            "type": name,
            "time": "2026-03-02T09:00:00Z",
            "data": data,
        }
        event = parse_event(json.dumps(document).encode())
        for _, item in self.router.route(event, event.time):
            self.recipient.apply(item)
        return self.recipient.take_outputs()

    def post(self, **fields):
        fields = {"message_id": next(self.ids), "channel_id": "all", "author_id": "ann", **fields}
        return self.send("message.created", **fields)

    def resume_all(self):
        while self.recipient.needs_resume:
            self.recipient.apply(Resume())
        return self.recipient.take_outputs()


@pytest.fixture
def busy():
    busy = Busy()
    busy.send("channel.upserted", channel_id="all", default_level="all")
    busy.send("access.granted", scope="workspace", user_ids=PEOPLE)
    for person in PEOPLE:
        phone = {"device_id": "phone", "platform": "ios", "provider": "apns", "token": person}
        busy.send("registration.upserted", user_id=person, **phone)
    return busy


def test_an_urgent_item_passes_the_broadcast_and_keeps_its_own_persons_order(busy):
    assert busy.post(mention_all=True).commands == []
    commands = busy.send("todo.created", user_id="u0900", todo_id="t").commands
    by_age = sorted(commands, key=lambda command: command.delivery)
    assert [(c.user_id, c.bulk) for c in by_age] == [("u0900", True), ("u0900", False)]
    assert sorted(c.user_id for c in busy.resume_all().commands) == [
        p for p in PEOPLE if p != "u0900"
    ]


def test_a_revocation_during_a_broadcast_stops_that_persons_push(busy):
    busy.post(mention_all=True)
    outputs = busy.send("access.revoked", scope="workspace", user_ids=["u0900"])
    assert [(o.kind, o.reason) for o in outputs.outcomes] == [("mention", "no_access")]
    assert "u0900" not in {command.user_id for command in busy.resume_all().commands}


def test_slices_do_not_pile_up_and_a_settled_reader_costs_no_row(busy):
    tenant = busy.recipient.state.workspace("default")
    for _ in range(20):
        busy.post()
        assert max(map(len, tenant.backlog.values()), default=0) <= fanout.MAX_BACKLOG
    busy.recipient.state.save()
    assert [outcome.user_ids for outcome in busy.post().outcomes] == [PEOPLE]
    changed = [decode_key(key)[::2] for key, _ in busy.recipient.state.save()]
    assert sorted(changed) == [("cursors", "ann"), ("progress",), ("threads", "all")]


def test_holds_that_end_together_are_bulk_work_which_no_tick_hurries(busy):
    night = [{"start": "08:00", "end": "10:00", "mode": "hold"}]
    for person in PEOPLE:
        busy.send("quiet_hours.updated", user_id=person, rules=night)
        assert not busy.send("todo.created", user_id=person, todo_id="t").commands
    morning = busy.recipient.next_due()
    for later in range(3):
        busy.recipient.apply(Tick(morning + later))
    first = busy.recipient.take_outputs().commands
    assert len(first) == timers.TIMERS_A_STEP and busy.recipient.next_due() is None
    commands = first + busy.resume_all().commands
    assert sorted(command.user_id for command in commands) == PEOPLE
    assert sum(not command.bulk for command in commands) == fanout.BULK_FROM
