"""Requests, answers, the feed and digests, in combination with the other rules."""

import pytest

from tests.rules.test_requests import SOON, YES_OR_NO, ask, request
from tocsin.testing import Kit

NIGHT = [{"start": "08:00", "end": "10:00", "mode": "hold"}]
DAILY = {"at": "18:00"}


def kit_with(**settings):
    kit = Kit({name.replace("__", "."): value for name, value in settings.items()})
    kit.add_channel("general", "ann", "bob", "cy")
    kit.add_phone("bob")
    return kit


@pytest.fixture
def kit():
    return kit_with()


def prefer(kit, scope, scope_id, **fields):
    kit.send("notification_pref.updated", user_id="bob", scope=scope, scope_id=scope_id, **fields)


def mention(kit, message_id="m", **fields):
    where = {"channel_id": "general", "author_id": "ann", "mentions": ["bob"]}
    kit.send("message.created", message_id=message_id, **where, **fields)


def answer(kit, user_id="bob"):
    kit.send("notification.answered", user_id=user_id, collapse_key="k", action_id="yes")
    return [each.data["user_id"] for each in kit.changes if each.type == "notification.answered"]


def sent(kit, **wanted):
    kit.run_out()
    return [each.time[11:16] for each in kit.outcomes(outcome="sent", user_id="bob", **wanted)]


def reasons(kit):
    return [each.reason for each in kit.outcomes(outcome="skipped", user_id="bob")]


def keys(kit):
    return [each.key for each in kit.feed("bob").entries]


@pytest.mark.parametrize("is_waiting", [False, True])
def test_a_muted_actor_comes_before_a_muted_category(kit, is_waiting):
    kit.send("quiet_hours.updated", user_id="bob", rules=NIGHT)
    if is_waiting:
        request(kit, actor_id="ann")
    prefer(kit, "category", "news", level="mute")
    prefer(kit, "author", "ann", level="mute")
    if not is_waiting:
        request(kit, actor_id="ann")
    assert (sent(kit), reasons(kit)) == ([], ["preference"])


@pytest.mark.parametrize(
    ("delay", "rules", "times"),
    [("0s", [], ["09:00", "18:00"]), ("15m", [], ["09:15"] * 2), ("0s", NIGHT, ["10:00"] * 2)],
)
def test_only_a_mail_that_has_waited_takes_the_digest_with_it(delay, rules, times):
    kit = kit_with(email__delay=delay, categories__mention__digest=False)
    kit.add_address("bob")
    kit.send("settings.updated", user_id="bob", mail_schedule=DAILY)
    kit.send("quiet_hours.updated", user_id="bob", rules=rules)
    kit.send("todo.created", user_id="bob", todo_id="t")
    mention(kit)
    assert sent(kit, route="email") == times


def test_a_zone_from_another_workspace_moves_the_digest():
    kit = kit_with(notify__shared_accounts=True)
    kit.add_address("bob")
    kit.send("workspace.updated", mail_schedule=DAILY)
    mention(kit)
    kit.send("user.upserted", user_id="bob", time_zone="Europe/Warsaw", workspace="other")
    assert sent(kit, route="email") == ["17:00"]


@pytest.mark.parametrize(
    ("event", "fields", "reason"),
    [
        ("feed.updated", {"user_id": "bob", "state": "archived"}, "read"),
        ("notification.cancelled", {"collapse_key": "k", "actor_id": "ann"}, "withdrawn"),
        ("channel.deleted", {"channel_id": "general"}, "no_access"),
        ("user.upserted", {"user_id": "bob", "active": False}, "no_access"),
        ("thread.moved", {"thread_id": "t", "channel_id": "secret"}, "no_access"),
    ],
)
def test_what_ends_a_request_takes_it_out_of_the_digest_and_the_feed(kit, event, fields, reason):
    kit.add_channel("secret", "ann", kind="private")
    kit.add_address("bob")
    kit.send("settings.updated", user_id="bob", mail_schedule=DAILY)
    about = {"channel_id": "general", "thread_id": "t", "routes": {"email": "all"}}
    request(kit, collapse_key="k", actor_id="ann", badge=True, **about)
    kit.send(event, **fields)
    assert (sent(kit, route="email"), reasons(kit), keys(kit)) == ([], [reason], [])
    [sync] = kit.outcomes(kind="sync")
    assert (sync.badge, sync.cleared_entries) == (0, ("key:k",))


def test_a_burst_that_quiet_hours_hold_ends_in_one_push_with_sound(kit):
    kit.send("quiet_hours.updated", user_id="bob", rules=NIGHT)
    for actor_id in "ann", "cy", "dee":
        request(kit, collapse_key="k", actor_id=actor_id)
        kit.advance("50s")
    assert sent(kit, quiet=False, actor_count=3) == sent(kit) == ["10:00"]


def test_the_rate_limit_counts_no_flush_and_keeps_nothing_from_the_feed():
    kit = kit_with(rate_limit__max=1)
    for collapse_key in "k", "k", "other":
        request(kit, collapse_key=collapse_key)
    assert (sent(kit, kind="custom"), sent(kit, kind="summary")) == (["09:00", "09:01"], ["09:00"])
    assert keys(kit) == ["key:other", "key:k"]


@pytest.mark.parametrize(("channel_id", "counts"), [("shared", True), ("secret", False)])
def test_a_planned_question_follows_its_thread(kit, channel_id, counts):
    kit.add_channel("shared", "bob", kind="private")
    kit.add_channel("secret", "ann", kind="private")
    ask(kit, "ann", channel_id="general", thread_id="t", not_before=SOON)
    kit.send("thread.moved", thread_id="t", channel_id=channel_id)
    assert not answer(kit)
    kit.advance("30m")
    assert [each.channel_id for each in kit.feed("bob").entries] == [channel_id] * counts
    assert answer(kit) == ["bob"] * counts


def test_an_erasure_takes_the_actor_and_the_winner_out_of_an_entry(kit):
    ask(kit, "ann", user_ids=["bob", "cy"], preview={"body": "Deploy?"})
    assert answer(kit, "cy") == ["cy"]
    for user_id in "ann", "cy":
        kit.send("user.erased", user_id=user_id)
    [entry] = kit.feed("bob").entries
    assert (entry.preview, entry.actor_ids, entry.read) == (None, None, True)
    assert (entry.answer.user_id, entry.answer.action_id) == (None, "yes")


def test_a_run_s_answer_is_published_once_and_takes_its_push_back(kit):
    run = {"run_id": "r", "channel_id": "general", "agent_id": "bot", "triggered_by": "bob"}
    kit.send("run.state_changed", state="waiting_input", actions=YES_OR_NO, **run)
    for user_id in "cy", "bob", "bob":
        kit.send("notification.answered", user_id=user_id, run_id="r", action_id="no")
    kit.send("run.state_changed", state="running", **run)
    [change], [entry], [sync] = kit.changes, kit.feed("bob").entries, kit.outcomes(kind="sync")
    assert (change.data["user_id"], entry.read, entry.answer.action_id) == ("bob", True, "no")
    assert sync.cleared_runs == ("r",)


def test_a_backfill_lists_only_what_it_puts_in_the_badge(kit):
    text = {"preview": {"body": "Old"}, "backfill": True}
    mention(kit, **text)
    request(kit, badge=True, **text)
    kit.send("todo.created", user_id="bob", todo_id="t", **text)
    page = kit.feed("bob")
    assert {each.key: each.preview for each in page.entries} == {
        "thread:general": None,
        "todo:t": None,
    }
    assert (page.badge, page.unseen, sent(kit)) == (2, 0, [])


@pytest.mark.parametrize("limit", [{"feed__max_entries": 1}, {"feed__max_age": "1m"}])
def test_a_question_outlasts_the_feed_s_limits_until_it_is_answered(limit):
    kit = kit_with(**limit)
    ask(kit, "ann")
    request(kit, collapse_key="other")
    kit.send("feed.updated", user_id="bob", state="archived")
    kit.advance("2m")
    assert (keys(kit), kit.feed("bob").badge) == (["key:k"], 1)
    assert (answer(kit), keys(kit)) == (["bob"], [])


def test_a_request_that_the_feed_s_route_forbids_is_sent_and_does_not_count(kit):
    ask(kit, "ann", routes={"feed": "mute"})
    assert (sent(kit, badge=0), keys(kit), answer(kit)) == (["09:00"], [], ["bob"])
