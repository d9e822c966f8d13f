"""Marking a whole feed, and what a sync says of the entries that have left the badge."""

import pytest

from tests.rules.test_requests import SOON, ask, request
from tocsin.testing import Kit


@pytest.fixture
def kit():
    kit = Kit()
    kit.add_channel("general", "ann", "bob")
    kit.add_phone("bob")
    return kit


def post(kit, message_id, thread_id, **fields):
    where = {"channel_id": "general", "thread_id": thread_id}
    kit.send("message.created", message_id=message_id, author_id="ann", **where, **fields)


def reads(kit):
    return [each.data for each in kit.changes if each.type == "read_state.updated"]


@pytest.mark.parametrize("unlisted", [0, 5])
@pytest.mark.parametrize("state", ["read", "archived"])
@pytest.mark.parametrize("keys", [None, ["thread:behind", "thread:done"]])
def test_marking_reads_each_listed_thread_even_outside_the_badge(kit, keys, state, unlisted):
    for name in "behind", "done":
        post(kit, 1, name, mentions=["bob"])
        kit.send("read_state.updated", user_id="bob", thread_id=name)
    post(kit, 2, "behind")
    for number in range(unlisted):
        kit.send("read_state.updated", user_id="bob", thread_id=f"t{number}", last_read_seq=1)
        post(kit, 1, f"t{number}", seq=2)
    assert [(each.count, each.in_badge) for each in kit.feed("bob").entries] == [
        (0, False),
        (1, False),
    ]
    kit.send("feed.updated", user_id="bob", state=state, keys=keys)
    assert [each.count for each in kit.feed("bob", archived=state == "archived").entries] == [0, 0]
    assert [(each["thread_id"], each["last_read_seq"]) for each in reads(kit)] == [("behind", 2)]


def test_reading_all_leaves_a_thread_that_was_raised_after_until(kit):
    drawn = kit.now
    kit.advance("1s")
    post(kit, 1, "t", mentions=["bob"])
    kit.send("read_state.updated", user_id="bob", thread_id="t")
    post(kit, 2, "t")
    kit.send("feed.updated", user_id="bob", state="read", until=drawn)
    assert ([each.count for each in kit.feed("bob").entries], reads(kit)) == ([1], [])


@pytest.mark.parametrize("by_backfill", [False, True])
def test_a_message_that_notifies_nobody_does_not_move_an_entry(kit, by_backfill):
    if by_backfill:
        kit.send("workspace.updated", default_level="all")
    kit.advance("30m")
    post(kit, 1, "t", backfill=by_backfill)
    kit.send("workspace.updated", default_level="all")
    kit.advance("30m")
    post(kit, 2, "t", silent=True)
    assert [(each.time, each.count) for each in kit.feed("bob").entries] == [(SOON, 2)]


@pytest.mark.parametrize("end", ["expiry", "cancellation"])
def test_a_sync_lists_a_question_that_ends_although_its_entry_stays_unread(kit, end):
    ask(kit, "ann", expires_at=SOON)
    request(kit, collapse_key="k", actor_id="cy")
    if end == "cancellation":
        kit.send("notification.cancelled", collapse_key="k", actor_id="ann")
    kit.advance("1h")
    [sync], [entry] = kit.outcomes(kind="sync"), kit.feed("bob").entries
    assert (sync.badge, sync.cleared_entries, entry.read) == (0, ("key:k",), False)


@pytest.mark.parametrize("badge", [False, True])
def test_a_sync_does_not_list_an_entry_that_a_newer_request_has_raised(kit, badge):
    request(kit)
    kit.send("feed.updated", user_id="bob", state="read")  # the next sync now has to wait
    ask(kit, "ann")
    request(kit, collapse_key="k", actor_id="cy")
    kit.send("notification.cancelled", collapse_key="k", actor_id="ann")
    request(kit, collapse_key="k", badge=badge)
    kit.run_out()
    _, sync = kit.outcomes(kind="sync")
    assert (sync.badge, sync.cleared_entries) == (badge, None)
