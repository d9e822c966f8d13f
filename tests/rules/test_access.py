"""Access by reference gives what the rules say, at a cost that follows what was said."""

from contextlib import suppress

import pytest

from tests.rules.oracle import Oracle
from tests.rules.random_log import ABOUT_ACCESS, USERS, random_log
from tests.rules.support import SEEDS, SETTINGS, encoded
from tocsin.processors.recipient import access, access_changes
from tocsin.processors.recipient.badge import badge_of
from tocsin.recovery.playback.player import Player
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.partitioning import person_partition
from tocsin.schemas.time import NEVER
from tocsin.tables import spans
from tocsin.testing import Kit


def assert_agree(engine, oracle):
    now = engine.now / 1e6
    for user_id in USERS:
        recipient = engine.recipients[person_partition("default", user_id, len(engine.recipients))]
        tenant = recipient.state.workspace("default")
        readable = sorted(name for name in oracle.channels if oracle.can_read(user_id, name, now))
        assert access.channels_of(tenant, user_id) == readable
        for name in oracle.channels:
            is_listed = name in tenant.channels and user_id in access.readers_of(tenant, name)
            assert access.can_read(tenant, user_id, name) == is_listed == (name in readable)
            assert access.can_be_told(tenant, user_id, name) == is_listed
        for thread_id, thread in oracle.threads.items():
            if thread["channel"] not in readable:
                continue
            since, own = oracle.reader_since[user_id, thread_id], tenant.threads.get(thread_id)
            counted = [each for each in thread["messages"].values() if each["countable"]]
            start = access.news_since(tenant, user_id, thread["channel"], thread_id)
            news = [m for m in counted if own and spans.epoch_of(own.spans, m["seq"]) >= start]
            assert news == [each for each in counted if each["step"] > since]
        assert badge_of(recipient.moment(tenant), user_id) == oracle.badge(user_id, now)


@pytest.mark.parametrize("seed", SEEDS)
def test_who_reads_what_and_since_when_is_as_the_rules_say(seed):
    oracle, player = Oracle(), Player(SETTINGS, lambda _: None, partitions=1 + seed % 4)
    for event in random_log(seed, weights=ABOUT_ACCESS):
        player.engine.advance(parse_event(encoded(event)).time)
        oracle.apply(event, USERS)
        with suppress(InvalidEvent):
            player.play(encoded(event))
        assert_agree(player.engine, oracle)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_forgetting_ended_terms_never_gives_access_or_an_earlier_start(seed, monkeypatch):
    exact, forgetful = (Player(SETTINGS, lambda _: None) for _ in range(2))
    for event in random_log(seed, weights=ABOUT_ACCESS):
        starts = []
        for player, limit in (exact, 1000), (forgetful, 1):
            monkeypatch.setattr(access_changes, "MAX_TERMS", limit)
            with suppress(InvalidEvent):
                player.play(encoded(event))
            tenant = player.engine.recipients[0].state.workspace("default")
            pairs = ((u, name) for u in USERS for name in access.channels_of(tenant, u))
            starts.append({pair: access.reads_since(tenant, *pair) for pair in pairs})
        assert starts[0].keys() == starts[1].keys()
        assert all(starts[0][pair] <= since < NEVER for pair, since in starts[1].items())


def test_the_badge_follows_a_start_that_was_forgotten(monkeypatch):
    monkeypatch.setattr(access_changes, "MAX_TERMS", 1)
    kit = Kit({"notify.default_level": "all"})
    kit.send("channel.upserted", channel_id="c")
    kit.send("access.granted", scope="workspace", group_ids=["day", "night"])
    kit.send("group.members_added", group_id="day", user_ids=["ann"])
    kit.send("message.created", message_id="m", channel_id="c", author_id="bob")
    badges = []
    for old, new in [("day", "night"), ("night", "day")] * 2:
        kit.send("group.members_added", group_id=new, user_ids=["ann"])
        kit.send("group.members_removed", group_id=old, user_ids=["ann"])
        badges.append(kit.person("ann").badge)
    assert badges == [1, 1, 0, 0]


CHANGES = {
    "a grant": ("access.granted", {"scope": "workspace", "group_ids": ["others"]}),
    "a revocation": ("access.revoked", {"scope": "workspace", "group_ids": ["staff"]}),
    "a new channel": ("channel.upserted", {"channel_id": "new"}),
    "a channel made private": ("channel.upserted", {"channel_id": "c0", "kind": "private"}),
    "a deletion": ("channel.deleted", {"channel_id": "c0"}),
    "a newcomer": ("group.members_added", {"group_id": "staff", "user_ids": ["new"]}),
    "a removal": ("group.members_removed", {"group_id": "staff", "user_ids": ["u0"]}),
    "a deactivation": ("user.upserted", {"user_id": "u0", "active": False}),
    "a plain message": (
        "message.created",
        {"message_id": "m", "channel_id": "c1", "author_id": "u0"},
    ),
}


@pytest.mark.parametrize(("event_type", "data"), CHANGES.values(), ids=CHANGES)
def test_a_change_writes_no_more_rows_in_a_larger_workspace(event_type, data):
    def rows_written(people, channels):
        kit, names = Kit(), [f"u{number}" for number in range(people)]
        for group_id in "staff", "others":
            kit.send("group.members_added", group_id=group_id, user_ids=names)
        kit.send("access.granted", scope="workspace", group_ids=["staff"])
        for number in range(channels):
            kit.send("channel.upserted", channel_id=f"c{number}")
        kit.send("message.created", message_id=0, channel_id="c0", author_id="u1", mentions=["u0"])
        states = kit._engine.states
        for state in states:
            state.save()
        kit.send(event_type, **data)
        return sum(state.changed for state in states)

    assert 0 < rows_written(20, 4) == rows_written(400, 40)
