import pytest

from tocsin.explain.words import instant_of
from tocsin.schemas.time import HOUR, MINUTE, SECOND, format_instant, to_instant
from tocsin.server import tally as tallies
from tocsin.server.tally import Tally
from tocsin.testing import Kit


@pytest.fixture
def kit():
    kit = Kit(acknowledge_live=False)
    kit.began = to_instant(kit.now)
    kit.add_channel("general", "ann", "bob")
    kit.add_phone("bob")
    return kit


def post(kit, message_id, **fields):
    fields = {"channel_id": "general", "author_id": "ann", "mentions": ["bob"]} | fields
    kit.send("message.created", message_id=message_id, **fields)


def charts(kit, start=None, span=HOUR):
    kit.run_out()
    tally = Tally(start or kit.began - MINUTE, 15 * SECOND)
    for outcome in kit.outcomes():
        if (at := instant_of(outcome.time)) >= (start or 0):
            tally.add(at, [outcome])
    return tally.charts(to_instant(kit.now), span)


def test_latency_runs_from_the_events_time(kit):
    for number in range(100):
        post(kit, number, time=format_instant(kit.began - (number + 1) * 10_000))
    latency = charts(kit).latency
    assert latency.count == 100
    assert (latency.p50_ms, latency.p99_ms) == pytest.approx((500, 990), rel=0.05)


def test_sends_and_reasons_fall_into_their_steps(kit):
    post(kit, "m1")
    kit.advance("5m")
    post(kit, "m2", author_id="bob", mentions=["ann"])
    drawn = charts(kit, span=10 * MINUTE)
    assert (drawn.step_seconds, len(drawn.points)) == (10, 60)
    assert [p.time[11:19] for p in drawn.points if p.sent] == ["09:00:00", "09:05:00"]
    assert drawn.skipped == {"no_registration": 1}


@pytest.mark.parametrize(("answer", "failing"), [("retry", ["apns"]), ("disable", [])])
def test_a_route_is_failing_for_a_minute_after_its_provider_s_faults(kit, answer, failing):
    kit.answer("apns", answer)
    post(kit, "m")
    tally = Tally(kit.began, 15 * SECOND)
    tally.add(kit.began, kit.outcomes())
    assert [tally.charts(kit.began + t, HOUR).failing for t in (0, 2 * MINUTE)] == [failing, []]


def a_window(kit):
    kit.send("settings.updated", user_id="bob", default_level="all")
    post(kit, "opens")
    post(kit, "m", mentions=[])


def a_desktop(kit):
    kit.send("presence.updated", user_id="bob", device_id="pc", platform="web")
    post(kit, "m")


def a_missing_acknowledgement(kit):
    kit.send("presence.updated", user_id="bob", device_id="bob-phone", platform="ios", acks=True)
    post(kit, "m")


def quiet_hours(kit):
    post(kit, "at-once")
    rules = [{"start": "09:00", "end": "09:30", "mode": "hold"}]
    kit.send("quiet_hours.updated", user_id="bob", rules=rules)
    post(kit, "m")


@pytest.mark.parametrize("wait", [a_window, a_desktop, a_missing_acknowledgement, quiet_hours])
def test_an_intended_wait_is_not_latency(kit, wait):
    wait(kit)
    drawn = charts(kit)
    assert (drawn.waited, drawn.latency.count, drawn.latency.p99_ms) == (1, 1, 1)


def test_a_wait_whose_start_was_not_seen_is_not_latency(kit):
    quiet_hours(kit)
    assert charts(kit, start=kit.began + MINUTE).latency.count == 0


def test_a_wait_that_was_forgotten_is_not_latency(kit, monkeypatch):
    monkeypatch.setattr(tallies, "MAX_REMEMBERED", 2)
    quiet_hours(kit)
    for number in range(5):
        post(kit, number, thread_id=f"t{number}")
    assert charts(kit).latency.p99_ms == 1


def test_a_retry_is_latency(kit):
    kit.answer("apns", "retry", retry_after=8)
    post(kit, "m")
    kit.answer("apns", "accepted")
    assert charts(kit).latency.p50_ms == pytest.approx(8000, rel=0.05)


def test_a_route_is_failing_between_retries_that_are_far_apart(kit):
    kit.answer("apns", "retry", retry_after=300)
    post(kit, "m")
    tally = Tally(kit.began, 15 * SECOND)
    tally.add(kit.began, kit.outcomes())
    assert tally.charts(kit.began + 4 * MINUTE, HOUR).failing == ["apns"]


def test_trends_go_by_category_and_the_categories_are_limited(kit, monkeypatch):
    monkeypatch.setattr(tallies, "MAX_CATEGORIES", 2)
    for category in ("billing", "billing", "news", "third", "fourth"):
        kit.send("notification.requested", user_ids=["bob", "ann"], category=category)
        kit.advance("4m")
    nid = kit.outcomes(outcome="sent")[0].nid
    kit.send("notification.acknowledged", user_id="bob", device_id="d", nid=nid, state="opened")
    trends = charts(kit).trends
    assert list(trends) == ["billing", "news", "(others)"]
    billing = trends["billing"]
    assert (sum(billing.sent), max(billing.sent), billing.opened[-1]) == (2, 1, 1)
    assert billing.reasons == {"no_registration": 2}
