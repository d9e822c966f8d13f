"""Requests, categories and the feed, where neither the cases nor the random logs go."""

import json
from datetime import timedelta

import pytest

from tests.rules.test_changes import read
from tocsin import InvalidEvent
from tocsin.schemas.queries import CountsQuery
from tocsin.testing import Kit

YES_OR_NO = [{"id": "yes", "label": "Approve"}, {"id": "no", "label": "Deny"}]


def request(kit, **fields):
    return kit.send("notification.requested", **{"user_ids": ["bob"], "category": "news"} | fields)


@pytest.fixture
def kit():
    kit = Kit({"categories.news.sound": "chime.caf", "categories.news.android_channel": "news"})
    kit.add_channel("general", "ann", "bob")
    kit.add_phone("bob")
    return kit


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"user_ids": None}, "user_ids"),
        ({"audience": "followers"}, "channel_id"),
        ({"thread_id": "t"}, "channel_id"),
        ({"actions": YES_OR_NO}, "collapse_key"),
        ({"actions": YES_OR_NO * 2, "collapse_key": "k"}, "actions"),
        ({"local_time": "25:00"}, "local_time"),
        ({"audience": "somebody"}, "audience"),
    ],
)
def test_an_invalid_combination_names_its_field(kit, fields, field):
    with pytest.raises(InvalidEvent, match=field):
        request(kit, **fields)
    assert not kit.outcomes()


@pytest.mark.parametrize("reading", [1, 2])
def test_a_stored_request_keeps_the_meaning_that_its_release_gave_it(reading):
    ignored = {"audience": "everyone", "channel_id": "secret", "actions": 7, "actor_id": "bob"}
    data = read(
        "notification.requested", {"user_ids": ["bob"], "category": "c", **ignored}, reading
    ).data
    assert [getattr(data, name) for name in ignored] == [None] * 4


@pytest.mark.parametrize(
    ("start", "local_time", "sent"),
    [
        ("2026-03-28T12:00:00Z", "09:00", "2026-03-29T07:00:00Z"),
        ("2026-03-28T12:00:00Z", "02:30", "2026-03-30T00:30:00Z"),
        ("2026-10-24T12:00:00Z", "02:30", "2026-10-25T00:30:00Z"),
    ],
)
def test_a_local_time_follows_the_change_of_the_clocks(start, local_time, sent):
    kit = Kit(start=start)
    kit.add_phone("bob")
    kit.send("user.upserted", user_id="bob", time_zone="Europe/Warsaw")
    request(kit, local_time=local_time)
    kit.run_out()
    assert [each.time for each in kit.outcomes(outcome="sent")] == [sent]


@pytest.mark.parametrize("mode", ["id_only", "full"])
def test_only_a_push_with_previews_has_labels_and_an_image(kit, mode):
    kit.add_phone("cy", payload_mode=mode)
    preview = {"body": "Deploy?", "image": "https://example.com/a.png"}
    request(kit, user_ids=["cy"], collapse_key="k", actions=YES_OR_NO, preview=preview)
    [push] = kit.received("cy-phone")
    assert [each.id for each in push.actions] == ["yes", "no"]
    assert ("Approve" in repr(push), bool(push.content and push.content.image)) == (
        mode == "full",
    ) * 2
    assert (push.sound, push.android_channel) == ("chime.caf", "news")


def test_labels_and_entries_are_in_the_person_s_language(tmp_path):
    polish = {"action.yes": {"title": "Tak"}, "ask": {"body": "{who} pyta"}}
    (tmp_path / "pl.json").write_text(json.dumps(polish))
    kit = Kit({"text.catalogues": tmp_path})
    preview = {"body": "Ann asks", "template": "ask", "args": {"who": "Ann"}}
    request(kit, collapse_key="k", actions=YES_OR_NO, preview=preview)
    kit.send("user.upserted", user_id="bob", locale="pl")
    [entry] = kit.feed("bob").entries
    assert (entry.preview.body, [a.label for a in entry.actions]) == ("Ann pyta", ["Tak", "Deny"])


def test_a_shared_account_has_the_counts_of_each_workspace():
    kit = Kit({"notify.shared_accounts": True})
    for kit.workspace, count in ("acme", 2), ("globex", 1):
        kit.send("user.upserted", user_id="bob")
        for _ in range(count):
            request(kit, badge=True)
    counts = kit._engine.ask(CountsQuery("acme", "bob", of_each_workspace=True))
    assert {name: each.unread for name, each in counts.workspaces.items()} == {
        "acme": 2,
        "globex": 1,
    }
    assert (counts.badge, counts.total_badge) == (2, 3)


def test_what_is_opened_can_be_counted_by_category_from_the_outcomes(kit):
    request(kit)
    for _ in range(2):
        request(kit, category="likes", collapse_key="k")
        kit.advance(timedelta(hours=1))
    news, replaced, _ = (push.nid for push in kit.received("bob-phone"))
    device = {"user_id": "bob", "device_id": "bob-phone"}
    kit.send("notification.acknowledged", nid=news, **device)
    kit.send("notification.acknowledged", nid=news, state="opened", **device)
    kit.send("notification.acknowledged", nid=replaced, state="opened", category="likes", **device)
    assert [each.category for each in kit.outcomes(outcome="opened")] == ["news", "likes"]
    assert [each.data["category"] for each in kit.changes] == ["news", "news", "likes"]
