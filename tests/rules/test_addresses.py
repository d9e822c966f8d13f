"""The routes `webhook`, `slack` and `sms`, and the provider `expo`."""

import json

import pytest

from tocsin.recovery.playback import answers
from tocsin.recovery.playback.engine import Engine
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.push import Answer
from tocsin.schemas.upcasting import SECOND_PARSER
from tocsin.settings import settings_from
from tocsin.tables.people import MAX_ADDRESSES
from tocsin.testing import Kit

PROVIDERS = {"webhook": "webhook", "slack": "slack", "sms": "webhook"}


def office(*routes):
    kit = Kit()
    kit.add_channel("general", "ann", "bob")
    for route in routes:
        kit.add_phone("bob", PROVIDERS[route], platform=route, device_id=route)
    return kit


def mention(kit, message_id="m1"):
    fields = {"channel_id": "general", "author_id": "ann", "mentions": ["bob"]}
    kit.send("message.created", message_id=message_id, **fields)


def kinds(kit, device_id):
    return [each.kind for each in kit.outcomes(outcome="sent", device_id=device_id)]


@pytest.mark.parametrize("route", PROVIDERS)
def test_it_waits_for_the_desk_never_goes_stale_and_gets_no_badge(route):
    kit = office(route)
    kit.advance("100d")
    kit.send("presence.updated", user_id="bob", device_id="desk", platform="web")
    mention(kit)
    kit.advance("59s")
    assert kinds(kit, route) == []
    kit.advance("1s")
    kit.send("read_state.updated", user_id="bob", thread_id="general")
    kit.advance("5m")
    assert kinds(kit, route) == ["mention"]


def test_a_request_goes_by_sms_only_if_asked_and_an_sms_cannot_be_taken_back():
    kit = office(*PROVIDERS)
    kit.send("notification.requested", user_ids=["bob"], category="news")
    asked = {"collapse_key": "k", "routes": {"sms": "all"}}
    kit.send("notification.requested", user_ids=["bob"], category="news", **asked)
    kit.send("notification.cancelled", user_ids=["bob"], collapse_key="k")
    assert kinds(kit, "sms") == ["custom"]
    assert kinds(kit, "slack") == kinds(kit, "webhook") == ["custom", "custom", "sync"]
    assert kit.received("slack")[-1].replaces == ("collapse:k",)


def test_the_addresses_of_one_route_do_not_push_out_another_s():
    kit = office("slack")
    for number in range(MAX_ADDRESSES + 1):
        kit.add_phone("bob", "webhook", platform="sms", device_id=f"sms-{number}")
    mention(kit)
    assert (kinds(kit, "slack"), kinds(kit, "sms-0")) == (["mention"], [])


@pytest.mark.parametrize(
    ("platform", "provider", "field"),
    [
        ("android", "webhook", "platform"),
        ("ios", "slack", "platform"),
        ("sms", "slack", "platform"),
        ("web", "expo", "platform"),
        ("sms", "apns", "provider"),
        ("slack", "email", "provider"),
        ("sms", "twilio", "provider"),
    ],
)
def test_a_provider_must_suit_the_platform(platform, provider, field):
    with pytest.raises(InvalidEvent, match=f"data.{field}"):
        Kit().add_phone("bob", provider, platform=platform)


@pytest.mark.parametrize(("platform", "provider"), [("ios", "expo"), *PROVIDERS.items()])
def test_what_the_second_release_refused_stays_refused(platform, provider):
    data = {"user_id": "bob", "device_id": "d", "token": "t"}
    event = Kit().event("registration.upserted", platform=platform, provider=provider, **data)
    raw, engine = json.dumps(event).encode(), Engine(settings_from({}), lambda _: None)
    engine.apply(parse_event(raw), 1)
    with pytest.raises(InvalidEvent):
        Engine(settings_from({}), lambda _: None).apply(parse_event(raw, SECOND_PARSER), 1)


def test_a_handle_comes_back_until_the_thread_is_read(monkeypatch):
    monkeypatch.setattr(answers, "ACCEPTED", Answer("accepted", handle="D1 1.0"))
    kit = office("slack")
    mention(kit, "m1")
    mention(kit, "m2")
    kit.send("read_state.updated", user_id="bob", thread_id="general")
    mention(kit, "m3")
    kit.send("message.deleted", message_id="m3", channel_id="general")
    kit.advance("1m")
    assert [push.handle for push in kit.received("slack")] == [None, "D1 1.0", None, "D1 1.0"]
