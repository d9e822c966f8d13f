"""A question with a local time can be answered exactly from when it reaches the person."""

from datetime import datetime, timedelta

import pytest

from tests.formats.test_restating import engine_of
from tests.rules.test_requests import ask
from tocsin.testing import Kit

SHARED = {"notify.shared_accounts": True}


def counts(kit, user_id="bob"):
    answer = {"user_id": user_id, "collapse_key": "k", "action_id": "yes"}
    kit.send("notification.answered", source="new", **answer)
    return any(each.type == "notification.answered" for each in kit.changes)


def assert_opens_when_it_arrives(kit):
    ask(kit, "ann", local_time="20:00", source="new")
    [planned] = kit.outcomes(outcome="deferred", collapse_key="k")
    assert not counts(kit)
    kit.advance(datetime.fromisoformat(planned.until) - kit.now - timedelta(seconds=1))
    assert not counts(kit)
    kit.advance("1s")
    assert counts(kit)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Lima"])
@pytest.mark.parametrize(
    ("settings", "set_in"),
    [({}, ["acme"]), (SHARED, []), (SHARED, ["acme"]), (SHARED, ["b"]), (SHARED, ["acme", "b"])],
)
def test_an_answer_waits_for_the_zone_that_any_workspace_has_set(settings, set_in, zone):
    kit = Kit(settings)
    for kit.workspace in set_in:
        newest = kit.workspace == set_in[-1]
        kit.send("user.upserted", user_id="bob", time_zone=zone if newest else "Europe/Warsaw")
        kit.advance("1s")
    kit.workspace = "acme"
    assert_opens_when_it_arrives(kit)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Lima"])
@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_an_answer_waits_for_a_zone_that_an_earlier_release_stored(version, zone):
    kit = Kit()
    kit._engine, tenant = engine_of(version)
    kit._engine._emit, kit._engine.routes_reports = kit._take, True
    kit.send("user.upserted", user_id="bob", time_zone=zone, source="new")
    # Those releases kept a zone only in the inbox partition.
    kit._engine.router.state.workspace(tenant.id).zones["bob"] = None
    assert_opens_when_it_arrives(kit)


@pytest.mark.parametrize("order", [1, -1])
def test_a_later_reminder_does_not_delay_the_answer_to_what_has_arrived(order):
    kit = Kit(SHARED)
    kit.send("user.upserted", user_id="bob", time_zone="Asia/Tokyo", workspace="b")
    for local_time in ["19:00", "23:00"][::order]:
        ask(kit, "ann", user_ids=["bob", "cy"], local_time=local_time)
    kit.advance("1h")
    assert [counts(kit, name) for name in ("cy", "bob")] == [False, True]
