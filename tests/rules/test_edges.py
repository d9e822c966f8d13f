"""Corners of the contract that its cases leave out, written with the public kit."""

from datetime import timedelta
from uuid import UUID

import pytest

from tests.streams.helpers import post
from tocsin import events
from tocsin.processors.recipient import conversation
from tocsin.schemas.errors import InvalidEvent
from tocsin.tables import directory, spans
from tocsin.testing import Kit


def chat(settings=None, **options):
    kit = Kit(settings, **options)
    kit.add_channel("general", "ann", "bob")
    kit.add_phone("bob")
    return kit


def hear_all(kit):
    kit.send("settings.updated", user_id="bob", default_level="all")


def kinds(kit, device="bob-phone"):
    return [push.kind for push in kit.received(device)]


def run(kit, run_id, state, **fields):
    kit.send(
        "run.state_changed",
        run_id=run_id,
        channel_id="general",
        agent_id="bot",
        state=state,
        **fields,
    )


def at_desk(kit, **fields):
    kit.send("presence.updated", user_id="bob", device_id="desk", platform="macos", **fields)


def hold(kit, start, end, **fields):
    rule = {"start": start, "end": end, "mode": "hold", **fields}
    kit.send("quiet_hours.updated", user_id="bob", rules=[rule])


def test_the_fixture_and_typed_events(tocsin_kit):
    tocsin_kit.add_phone("bob", payload_mode="full")
    tocsin_kit.send(events.TodoCreated(todo_id=1, user_id="bob", preview={"body": "Sign it"}))
    (push,) = tocsin_kit.received("bob-phone")
    assert (push.content.body, push.badge, tocsin_kit.person("bob").todos) == ("Sign it", 1, ["1"])


def test_a_nid_is_a_uuid7_of_the_event_and_the_person():
    def nids(workspace):
        kit = Kit()
        kit.workspace = workspace
        kit.send("access.expiring", user_ids=["ann", "bob"], target_id="x")
        return [UUID(outcome.nid) for outcome in kit.outcomes()]

    assert nids("one") == nids("one") and len({*nids("one"), *nids("two")}) == 4
    assert all(nid.version == 7 and str(nid).startswith("019cadc6-") for nid in nids("one"))


def test_an_event_is_a_duplicate_among_exactly_the_last_so_many(monkeypatch):
    monkeypatch.setattr(directory, "SEEN_EVENTS", 100)
    kit = Kit()

    def is_applied(event_id, source="app"):
        before = len(kit.outcomes())
        kit.send("access.expiring", id=event_id, source=source, user_ids=["bob"], target_id="x")
        return len(kit.outcomes()) > before

    assert all(is_applied(number) for number in range(300))
    assert not is_applied(200)
    assert is_applied(199) and is_applied(299, "another")


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("message.created", {"channel_id": "open", "thread_id": "plans"}),
        ("message.created", {"channel_id": "open", "thread_id": "secret"}),
        ("message.deleted", {"channel_id": "open", "thread_id": "plans"}),
        ("thread.updated", {"channel_id": "open", "thread_id": "plans"}),
        ("run.state_changed", {"channel_id": "open", "thread_id": "plans"}),
        ("channel.upserted", {"channel_id": "plans"}),
    ],
)
def test_no_thread_moves_to_another_channels_readers(name, fields):
    kit = Kit()
    kit.add_channel("secret", "ann", kind="private")
    kit.add_channel("open", "ann", "bob", default_level="all")
    post(kit, "m1", "secret", thread_id="plans")
    rest = {"message_id": "m2", "author_id": "ann", "unread_floor_seq": 1}
    with pytest.raises(InvalidEvent, match="channel"):
        kit.send(name, **fields, **rest, run_id="r", agent_id="bot", state="failed")
    assert kit.outcomes() == []


def test_a_refused_event_can_be_sent_again_once_it_is_mended():
    kit = chat()
    message = {"id": "same", "mentions": ["bob"]}
    with pytest.raises(InvalidEvent):
        post(kit, "m1", "later", **message)
    kit.add_channel("later", "bob")
    post(kit, "m1", "later", **message)
    assert kinds(kit) == ["mention"]


def test_an_old_message_is_deleted_by_its_seq():
    kit = chat()
    post(kit, "first", mentions=["bob"])
    for number in range(100):
        post(kit, number)
    with pytest.raises(InvalidEvent, match=r"data\.seq"):
        kit.send("message.deleted", message_id="first", channel_id="general")
    kit.send("message.deleted", message_id="first", channel_id="general", seq=1)
    assert kit.person("bob").badge == 0


def test_a_flush_points_past_a_deleted_message_and_drops_its_preview():
    kit = chat()
    kit.add_phone("bob", payload_mode="full")
    hear_all(kit)
    for name in ("m1", "m2", "m3"):
        post(kit, name, preview={"body": name})
    kit.send("message.deleted", message_id="m3", channel_id="general")
    kit.run_out()
    flush = kit.received("bob-phone")[-1]
    assert (flush.message_id, flush.count, flush.content) == ("m2", 2, None)


def test_a_long_sparse_thread_has_a_bounded_row_and_exact_small_counts():
    runs = ()
    for seq in range(10, 50_000, 10):
        runs = spans.added(runs, seq, 0)
    assert len(runs) == 3 * spans.MAX_RUNS and spans.count_above(runs, 40_000) == 999


def test_two_messages_with_one_seq_both_count():
    kit = chat()
    hear_all(kit)
    for name, seq in (("a", 1), ("b", 2), ("c", 3), ("d", 2)):
        post(kit, name, seq=seq)
    assert kit.person("bob").unread[0].count == 4


def test_reads_of_made_up_threads_are_bounded_and_crowd_out_no_real_one(monkeypatch):
    monkeypatch.setattr(conversation, "MAX_CURSORS", 2)
    kit = chat()
    post(kit, "m1", mentions=["bob"])
    for thread_id in ("early", "made-up", "surplus", "general"):
        kit.send("read_state.updated", user_id="bob", thread_id=thread_id, last_read_seq=1)
    for thread_id in ("early", "surplus"):
        post(kit, thread_id, thread_id=thread_id, mentions=["bob"])
    assert [thread.thread_id for thread in kit.person("bob").unread] == ["surplus"]


def test_losing_a_space_clears_all_its_channels_in_one_sync():
    kit = chat()
    kit.send("access.granted", scope="space", scope_id="hq", user_ids=["bob"])
    for name in "abc":
        kit.add_channel(name, space_id="hq")
        post(kit, name, name, mentions=["bob"])
    kit.send("access.revoked", scope="space", scope_id="hq", user_ids=["bob"])
    kit.run_out()
    assert [push.cleared for push in kit.received("bob-phone")[3:]] == [("a", "b", "c")]


def test_an_expiry_lowers_the_badge_without_a_sync():
    kit = chat()
    ends = kit.now + timedelta(seconds=30)
    kit.send(
        "access.granted", scope="channel", scope_id="general", user_ids=["bob"], expires_at=ends
    )
    post(kit, "m1", mentions=["bob"])
    kit.advance("30s")
    kit.send("access.granted", scope="channel", scope_id="general", user_ids=["bob"])
    assert kinds(kit) == ["mention"] and kit.person("bob").badge == 0


def test_a_reused_channel_id_starts_unread():
    kit = chat()
    post(kit, "m1")
    kit.send("read_state.updated", user_id="bob", thread_id="general")
    kit.send("channel.deleted", channel_id="general")
    kit.add_channel("general", "bob")
    post(kit, "m1", mentions=["bob"])
    assert kinds(kit) == ["mention"]


def test_a_mute_that_has_ended_does_not_keep_its_owner_from_following():
    kit = chat()
    ends = kit.now + timedelta(hours=1)
    kit.send(
        "notification_pref.updated", user_id="bob", scope="thread", scope_id="t", muted_until=ends
    )
    kit.advance("1h")
    post(kit, "m1", author_id="bob", thread_id="t")
    assert [change.data["level"] for change in kit.changes] == ["all"]


def test_a_late_event_of_an_ended_run_does_not_displace_the_next_run():
    kit = chat()
    hear_all(kit)
    run(kit, "r1", "completed", triggered_by="bob")
    run(kit, "r2", "running", triggered_by="ann")
    run(kit, "r1", "failed")
    kit.advance("2m")
    post(kit, "m1", author_id="bot", origin="agent")
    assert kinds(kit) == ["run_done"]


def test_a_new_run_closes_the_former_ones_question():
    kit = chat()
    at_desk(kit)
    run(kit, "r1", "waiting_input", triggered_by="bob")
    run(kit, "r2", "running")
    kit.run_out()
    assert [o.reason for o in kit.outcomes(route="apns", outcome="skipped")] == ["resolved"]


def test_a_runs_message_does_not_reach_somebody_who_joined_after_it():
    kit = chat()
    kit.add_phone("cy")
    kit.send("channel.upserted", channel_id="general", default_level="all")
    run(kit, "r1", "running")
    post(kit, "m1", author_id="bot", origin="agent")
    kit.send("access.granted", scope="channel", scope_id="general", user_ids=["cy"])
    run(kit, "r1", "completed")
    assert (kinds(kit), kinds(kit, "cy-phone")) == (["message"], [])


@pytest.mark.parametrize(
    ("now", "end", "released"),
    [
        ("2026-03-29T00:30:00Z", "07:00", "2026-03-29T05:00:00Z"),
        ("2026-03-29T00:30:00Z", "02:30", "2026-03-29T01:00:00Z"),  # 02:30 does not happen
        ("2026-10-24T23:00:00Z", "02:30", "2026-10-25T00:30:00Z"),  # 02:30 happens twice
        ("2026-10-24T23:00:00Z", "03:00", "2026-10-25T02:00:00Z"),
    ],
)
def test_a_hold_ends_on_the_wall_clock_when_the_clocks_change(now, end, released):
    kit = chat(start=now)
    hold(kit, "22:00", end, time_zone="Europe/Berlin")
    post(kit, "m1", mentions=["bob"])
    kit.run_out()
    assert [outcome.time for outcome in kit.outcomes(outcome="sent")] == [released]


def test_a_hold_without_end_expires_the_push():
    kit = chat()
    hold(kit, "00:00", "00:00")
    post(kit, "m1", mentions=["bob"])
    assert [outcome.reason for outcome in kit.outcomes()] == ["expired"]


@pytest.mark.parametrize("acknowledges", [True, False])
def test_only_a_silent_connection_falls_back(acknowledges):
    kit = chat(acknowledge_live=False)
    kit.send("presence.updated", user_id="bob", device_id="bob-phone", platform="ios", acks=True)
    post(kit, "m1", mentions=["bob"])
    if acknowledges:
        kit.send(
            "notification.acknowledged",
            user_id="bob",
            device_id="bob-phone",
            nid=kit.live("bob")[0].nid,
        )
    kit.advance("14s")
    assert kinds(kit) == []
    kit.advance("1s")
    assert kinds(kit) == ([] if acknowledges else ["mention"])


def test_an_older_connections_close_leaves_the_newer_one():
    kit = chat()
    at_desk(kit, connected_at=kit.now, focus=["general"])
    at_desk(kit, connected_at=kit.now - timedelta(seconds=5), connected=False)
    post(kit, "m1", mentions=["bob"])
    assert [(o.reason, o.detail) for o in kit.outcomes()] == [("active_in_thread", "desk")]


def test_a_token_registered_again_outlives_an_older_verdict():
    kit = chat()
    verdict = {"user_id": "bob", "provider": "apns", "reason": "token_invalid", "since": kit.now}
    kit.advance("1s")
    kit.send("registration.disabled", **verdict, token=kit.add_phone("bob"))
    post(kit, "m1", mentions=["bob"])
    assert kinds(kit) == ["mention"]


@pytest.mark.parametrize(("device_id", "left"), [("bob-phone", []), ("tablet", ["bob-phone"])])
def test_a_logout_that_names_a_device_removes_only_its_token(device_id, left):
    kit = Kit()
    token = kit.add_phone("bob")
    kit.send(
        "registration.removed", user_id="bob", provider="apns", token=token, device_id=device_id
    )
    assert [device.device_id for device in kit.person("bob").devices] == left


def test_a_rollout_keeps_the_people_that_it_had():
    def included(percent):
        kit = Kit({"rollout.percent": percent})
        kit.send("access.expiring", user_ids=list(range(1000)), target_id="x")
        return {outcome.user_id for outcome in kit.outcomes(reason="no_registration")}

    assert included(10) < included(50) and 450 < len(included(50)) < 550


def test_a_provider_that_is_not_installed_is_refused():
    with pytest.raises(InvalidEvent, match="apns, email, expo, fcm"):
        Kit().add_phone("bob", "pigeon")
