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


@pytest.mark.parametrize("parser", [1, 2])
def test_a_stored_request_keeps_the_meaning_that_its_release_gave_it(parser):
    ignored = {"audience": "everyone", "channel_id": "secret", "actions": 7, "actor_id": "bob"}
    data = read(
        "notification.requested", {"user_ids": ["bob"], "category": "c", **ignored}, parser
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


def ask(kit, actor_id, **fields):
    request(kit, **{"collapse_key": "k", "actions": YES_OR_NO, "actor_id": actor_id} | fields)


SOON, LATER = "2026-03-02T09:30:00Z", "2026-03-03T09:00:00Z"


@pytest.mark.parametrize("is_read", [False, True])
@pytest.mark.parametrize(
    ("others", "cancelled", "is_open"),
    [
        ([], "ann", False),
        ([], "cy", True),
        ([{}], "ann", True),
        ([{"user_ids": ["eve"]}], "ann", False),
        ([{"not_before": LATER}], "ann", False),
        ([{"expires_at": SOON}], "ann", False),
        ([{"channel_id": "secret"}], "ann", False),
    ],
)
def test_after_an_actor_cancels_an_entry_asks_only_what_can_be_answered(
    kit, others, cancelled, is_open, is_read
):
    kit.add_channel("secret", "dee")
    ask(kit, "ann")
    for fields in others:
        ask(kit, "dee", **fields)
    if is_read:
        kit.send("feed.updated", user_id="bob", state="read")
    request(kit, collapse_key="k", actor_id="cy")
    kit.send("notification.cancelled", collapse_key="k", actor_id=cancelled)
    kit.advance("1h")
    page = kit.feed("bob")
    [entry] = page.entries
    assert (bool(entry.actions), page.badge) == (is_open, is_open)
    assert kit.received("bob-phone")[-1].badge == is_open
    kit.send("notification.answered", user_id="bob", collapse_key="k", action_id="yes")
    assert len(kit.changes) == is_open


@pytest.mark.parametrize(
    ("new", "end", "fields"),
    [
        ({"expires_at": SOON}, "user.upserted", {"user_id": "eve"}),
        ({}, "notification.cancelled", {}),
        ({}, "notification.cancelled", {"actor_id": "dee"}),
        ({}, "notification.answered", {"user_id": "eve", "action_id": "yes"}),
    ],
)
def test_a_replaced_question_leaves_the_badge_when_the_new_one_ends(kit, new, end, fields):
    ask(kit, "ann")
    ask(kit, "dee", user_ids=["eve"], actions=YES_OR_NO[:1], **new)
    assert kit.feed("bob").badge == 1
    kit.send(end, collapse_key="k", **fields)
    kit.advance("1h")
    assert not any(each.actions for each in kit.feed("bob").entries)
    assert kit.received("bob-phone")[-1].badge == 0


@pytest.mark.parametrize("counted", [{"badge": True}, {"actions": YES_OR_NO}])
@pytest.mark.parametrize("expiring", ["request", "grant", "membership", "grant of the group"])
def test_any_expiry_that_takes_a_request_out_of_the_badge_starts_a_sync(kit, counted, expiring):
    def end(name):
        return {"expires_at": SOON} if name == expiring else {}

    kit.add_channel("secret", "ann")
    scope = {"scope": "channel", "scope_id": "secret"}
    if expiring == "grant":
        kit.send("access.granted", user_ids=["bob"], **scope, **end("grant"))
    else:
        kit.send("group.members_added", group_id="g", user_ids=["bob"], **end("membership"))
        kit.send("access.granted", group_ids=["g"], **scope, **end("grant of the group"))
    request(kit, collapse_key="k", channel_id="secret", **counted, **end("request"))
    kit.advance("1h")
    [sync] = kit.outcomes(kind="sync")
    assert (sync.time, sync.badge, sync.cleared_entries) == (SOON, 0, ("key:k",))


@pytest.mark.parametrize("state", ["waiting_input", "completed", "failed"])
def test_an_erased_agent_s_preview_leaves_the_feed_and_what_waits(kit, state):
    kit.add_phone("bob", payload_mode="full")
    kit.send("presence.updated", user_id="bob", device_id="desk", platform="web")
    run = {"run_id": "r", "channel_id": "general", "agent_id": "bot", "triggered_by": "bob"}
    kit.send("run.state_changed", state=state, preview={"body": "My words"}, **run)
    assert "My words" in repr(kit.feed("bob"))
    kit.send("user.erased", user_id="bot")
    kit.run_out()
    [entry], [push] = kit.feed("bob").entries, kit.received("bob-phone")
    assert (entry.preview, push.content) == (None, None)


@pytest.mark.parametrize(
    ("event", "fields"),
    [
        ("workspace.updated", {"default_level": "all"}),
        ("channel.upserted", {"channel_id": "general", "default_level": "all"}),
        ("channel.upserted", {"channel_id": "general", "space_id": "loud"}),
        ("settings.updated", {"user_id": "bob", "default_level": "all"}),
    ],
)
def test_a_thread_that_a_level_puts_in_the_badge_is_listed_at_that_time(kit, event, fields):
    kit.send(
        "notification_pref.updated", user_id="bob", scope="space", scope_id="loud", level="all"
    )
    kit.send("message.created", message_id="m", channel_id="general", author_id="ann")
    kit.advance("30m")
    kit.send(event, **fields)
    kit.advance("30m")
    assert [(each.key, each.time) for each in kit.feed("bob").entries] == [("thread:general", SOON)]


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize(
    ("link", "fields"),
    [
        ("notification.answered", {"collapse_key": "k", "action_id": "yes"}),
        ("registration.unsubscribed", {"provider": "email", "token": "bob@example.com"}),
    ],
)
def test_no_link_in_an_old_mail_brings_an_erased_person_back(link, fields, shares):
    kit = Kit({"notify.shared_accounts": shares})
    kit.add_address("bob")
    ask(kit, "ann")
    kit.send("user.erased", user_id="bob")
    kit.send(link, user_id="bob", **fields)
    request(kit, user_ids=None, audience="everyone")
    assert [len(kit.feed(name).entries) for name in ("ann", "bob")] == [1, 0]


def test_an_answer_in_an_unknown_workspace_is_judged_like_any_other():
    kit = Kit()
    kit.send("notification.answered", user_id="bob", collapse_key="k", action_id="yes")
    assert not kit.changes


@pytest.mark.parametrize("position", [0, 2, 3])
def test_marking_a_thread_s_entry_unread_is_mark_unread(kit, position):
    kit.add_channel("dm", "ann", "bob", kind="dm")
    for number in range(3):
        kit.send("message.created", message_id=number, channel_id="dm", author_id="ann")
    kit.send("read_state.updated", user_id="bob", thread_id="dm", last_read_seq=position)
    kit.send("feed.updated", user_id="bob", state="unread", keys=["thread:dm"])
    assert [(each.count, each.read) for each in kit.feed("bob").entries] == [(1, False)]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("read_state.updated", {"user_id": "bob", "thread_id": "general", "last_read_seq": 1}),
        ("message.deleted", {"channel_id": "general", "message_id": 1}),
        (
            "thread.updated",
            {"channel_id": "general", "thread_id": "general", "unread_floor_seq": 1},
        ),
    ],
)
def test_a_client_that_was_away_learns_the_count_of_an_entry_that_nothing_raised(kit, name, fields):
    for number in range(3):
        kit.send("message.created", message_id=number, channel_id="general", author_id="ann")
    kit.send("workspace.updated", default_level="all")
    before = kit.feed("bob")
    kit.send(name, **fields)
    after = kit.feed("bob", since=before.as_of)
    assert [each.count for each in (*before.entries, *after.entries)] == [3, 2]
