"""When a question can be answered: from when it reaches a person, and until they lose access."""

from datetime import datetime, timedelta

import pytest

from tests.formats.test_restating import engine_of
from tests.rules.test_requests import ask, request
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


@pytest.mark.parametrize("later", [[{}], [{}, {"channel_id": None}], [{}, {"channel_id": "third"}]])
@pytest.mark.parametrize("loss", ["revoked", "deleted", "moved", "moved and revoked"])
def test_a_question_goes_with_its_own_channel_whichever_later_requests_name(later, loss):
    kit = Kit()
    for channel_id in ("asking", "other", "third", "fourth"):
        kit.add_channel(channel_id, "ann", "bob")
    kit.add_channel("closed", "ann")
    ask(kit, "ann", channel_id="asking", thread_id="t")
    for fields in later:
        request(kit, **{"collapse_key": "k", "channel_id": "other"} | fields)
    home = "asking"
    if loss == "moved and revoked":
        kit.send("thread.moved", thread_id="t", channel_id=(home := "fourth"))
        kit.send("channel.deleted", channel_id="asking")
    assert kit.feed("bob").badge == 1

    if loss == "moved":
        kit.send("thread.moved", thread_id="t", channel_id="closed")
    elif loss == "deleted":
        kit.send("channel.deleted", channel_id=home)
    else:
        kit.send("access.revoked", scope="channel", scope_id=home, user_ids=["bob"])

    [entry] = kit.feed("bob").entries
    assert (kit.feed("bob").badge, entry.question_id) == (0, None)
    assert not counts(kit)
