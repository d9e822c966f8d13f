"""The digest's rules, and what unsubscribing stops. The clock starts on a Monday at 09:00."""

import pytest

from tests.mail.test_rules import ADDRESS, disabled, mention, office
from tests.rules.test_declarations import read
from tocsin.processors.recipient import fanout
from tocsin.recovery.playback.engine import ACCEPTED
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.inbox import Result
from tocsin.schemas.push import Answer
from tocsin.schemas.time import HOUR
from tocsin.schemas.upcasting import SECOND_PARSER

EVENING = {"at": "18:00"}
YES = [{"id": "yes", "label": "Yes"}]


def schedule(kit, given=EVENING):
    kit.send("settings.updated", user_id="bob", mail_schedule=given)
    return kit


def request(kit, category="billing", **fields):
    fields = {"user_ids": ["bob"], "routes": {"email": "all"}} | fields
    return kit.send("notification.requested", category=category, **fields)


def sent(kit):
    """Each mail's day and time, with its items' categories."""
    kit.run_out()
    times = {each.nid: each.time[8:16] for each in kit.outcomes(outcome="sent", route="email")}
    return [
        (times[push.nid], [item.push.category for item in push.mail.items])
        for push in kit.received("bob-mail")
    ]


def test_what_is_urgent_ignores_the_schedule_and_the_rest_is_one_mail():
    kit = schedule(office({"categories.receipt.digest": False}))
    request(kit)
    request(kit, "alarm", urgency="high")
    request(kit, "approval", collapse_key="k", actions=YES)
    request(kit, "receipt")
    kit.send("device.pending", user_id="bob", device_id="new")
    mention(kit, "m1")
    assert sent(kit) == [
        *(("02T09:00", [name]) for name in ("alarm", "approval", "receipt", "security")),
        ("02T18:00", ["billing", "mention"]),
    ]


@pytest.mark.parametrize(
    ("event", "data", "time"),
    [
        ("settings.updated", {"mail_schedule": {"at": "12:00"}}, "02T12:00"),
        ("settings.updated", {"mail_schedule": {"at": "10:00"}}, "03T10:00"),
        ("settings.updated", {"mail_schedule": {"at": "9:00", "days": ["Sunday"]}}, "08T09:00"),
        ("settings.updated", {"mail_schedule": "none"}, "02T10:00"),
        ("settings.updated", {"mail_schedule": "inherit"}, "02T18:00"),
        ("user.upserted", {"time_zone": "America/New_York"}, "02T23:00"),
        ("workspace.updated", {"mail_schedule": {"at": "11:30"}}, "02T11:30"),
        ("workspace.updated", {"mail_schedule": "none"}, "02T10:00"),
    ],
)
def test_a_new_schedule_or_zone_moves_the_mail_that_waits(event, data, time):
    kit = office()
    kit.send("workspace.updated", mail_schedule=EVENING)
    request(kit)
    mention(kit, "m1")
    kit.advance("59m")
    kit.send(event, **data, **({} if event == "workspace.updated" else {"user_id": "bob"}))
    assert sent(kit) == [(time, ["billing", "mention"])]


def test_a_first_schedule_takes_mail_that_waits_and_the_person_s_beats_the_workspace_s():
    kit = office()
    mention(kit, "m1")
    schedule(kit).send("workspace.updated", mail_schedule={"at": "10:00"})
    assert kit.person("bob").mail_schedule.source == "person"
    assert sent(kit) == [("02T18:00", ["mention"])]


def test_a_workspace_s_new_schedule_reaches_more_people_than_one_slice(monkeypatch):
    monkeypatch.setattr(fanout, "SLICE_SIZE", 2)
    monkeypatch.setattr(fanout, "PUT_ASIDE_FROM", 4)
    kit, people = office(), [f"u{number}" for number in range(9)]
    kit.send("workspace.updated", mail_schedule=EVENING)
    for user_id in people:
        kit.add_address(user_id)
    request(kit, user_ids=people)
    kit.send("workspace.updated", mail_schedule={"at": "10:00"})
    kit.run_out()
    assert [each.time[11:16] for each in kit.outcomes(outcome="sent")] == ["10:00"] * 9


def test_a_request_that_is_planned_for_the_digest_s_time_is_in_it():
    kit = schedule(office())
    request(kit, local_time="18:00")
    assert sent(kit) == [("02T18:00", ["billing"])]


def test_it_has_the_newest_of_a_key_and_nothing_that_was_read_or_cancelled():
    kit = schedule(office({"notify.coalesce_window": "0s"}))
    for actor in "ann", "cy", "dee":
        request(kit, "reaction", collapse_key="post", actor_id=actor)
    request(kit, "read", collapse_key="read")
    request(kit, "cancelled", collapse_key="cancelled")
    mention(kit, "m1")
    mention(kit, "m2")
    kit.send("feed.updated", user_id="bob", state="read", keys=["key:read"])
    kit.send("notification.cancelled", collapse_key="cancelled")
    assert sent(kit) == [("02T18:00", ["reaction", "mention", "mention"])]
    assert kit.received("bob-mail")[0].mail.items[0].push.actor_count == 3
    assert len(kit.outcomes(route="email", reason="superseded")) == 2


@pytest.mark.parametrize(("failures", "end"), [(0, "sent"), (2, "sent"), (99, "skipped")])
def test_it_is_bulk_work_and_does_not_age_while_it_queues(failures, end):
    kit, commands = schedule(office()), []
    request(kit)
    mention(kit, "m1")
    engine, take = kit._engine, kit._take
    engine.is_owed = lambda *_: True
    engine._emit = lambda outputs: (commands.extend(outputs.commands), take(outputs))
    [recipient], answers = engine.recipients, [Answer("retry")] * failures + [ACCEPTED]
    for answer in answers:
        kit.advance("9h")
        if not commands:
            break
        command = commands.pop()
        assert (command.bulk, commands) == (True, [])
        cleared = recipient.clearance(command, engine.now)
        assert engine.now - cleared.delivery.due > HOUR / 100
        attempt = cleared.attempt(engine.now, answer, 0)
        engine.take_result(recipient, Result(command, engine.now, attempt=attempt))
    assert {each.kind: each.outcome for each in kit.outcomes(route="email")} == dict.fromkeys(
        ["custom", "mention"], end
    )


@pytest.mark.parametrize("given", ["daily", {}, {"at": "25:00"}, {"at": "08:00", "days": []}, 8])
def test_an_unusable_schedule_is_dropped_or_refused_and_an_old_event_has_none(given):
    assert (
        read("settings.updated", {"user_id": "bob", "mail_schedule": given}).mail_schedule is None
    )
    with pytest.raises(InvalidEvent, match=r"data\.mail_schedule"):
        read("workspace.updated", {"mail_schedule": given})
    old = read("settings.updated", {"user_id": "bob", "mail_schedule": EVENING}, SECOND_PARSER)
    assert old.mail_schedule is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("given", ["none", "inherit", EVENING, EVENING | {"days": ["fri"]}])
def test_a_schedule_is_written_as_it_was_read(given):
    data = {"user_id": "bob", "mail_schedule": given}
    assert read("settings.updated", data).model_dump(mode="json", exclude_none=True) == data


def one_of_each(kit):
    before = len(kit.received("bob-mail"))
    request(kit)
    request(kit, "legal")
    kit.send("device.pending", user_id="bob", device_id=f"new-{before}")
    run = {"channel_id": "general", "agent_id": "bot", "triggered_by": "bob"}
    kit.send("run.state_changed", run_id=f"r{before}", state="waiting_input", **run)
    kit.run_out()
    return {push.category: push.mail.category for push in kit.received("bob-mail")[before:]}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("category", "stopped"),
    [
        ("billing", ["billing"]),
        ("input_needed", ["input_needed"]),
        (None, ["billing", "input_needed"]),
    ],
)
def test_unsubscribing_stops_its_category_or_all_that_is_not_required(shared, category, stopped):
    kit = office({"categories.legal.locked": True, "notify.shared_accounts": shared})
    links = {"billing": "billing", "input_needed": "input_needed", "legal": None, "security": None}
    assert one_of_each(kit) == links
    kit.send("registration.unsubscribed", category=category, **ADDRESS)
    kit.advance("1s")
    kit.add_address("bob")
    assert one_of_each(kit).keys() == links.keys() - stopped


def test_unsubscribing_keeps_the_other_routes_and_needs_the_address():
    kit, billing = office(), {"user_id": "bob", "scope": "category", "scope_id": "billing"}
    kit.send("notification_pref.updated", routes={"mobile": "mute"}, **billing)
    kit.send("registration.unsubscribed", category="news", **ADDRESS | {"token": "old@example.com"})
    for _ in range(2):
        kit.send("registration.unsubscribed", category="billing", **ADDRESS)
    routes = {"mobile": "mute", "email": "mute"}
    assert [each.routes for each in kit.person("bob").preferences] == [routes]
    assert [each.data for each in kit.changes] == [billing | {"routes": routes}]


@pytest.mark.parametrize("verdict", ["bounced", "unsubscribed", "refused"])
def test_an_unsubscribed_address_that_is_dead_or_complains_gets_nothing(verdict):
    kit = office()
    kit.send("registration.unsubscribed", **ADDRESS)
    if verdict == "refused":
        kit.answer("email", "disable")
        one_of_each(kit)
        kit.answer("email", "accepted")
    else:
        kit.send("registration.disabled", reason=verdict, since=kit.now, **ADDRESS)
    kit.send("registration.unsubscribed", **ADDRESS)
    assert (one_of_each(kit), disabled(kit)) == ({}, ["unsubscribed"])
