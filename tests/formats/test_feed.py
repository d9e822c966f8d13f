"""The feed of a workspace that is older than the feed: after the upgrade, and after a rebuild."""

import pytest

from tests.formats.record import SETTINGS
from tests.formats.test_restating import earlier_versions, engine_of
from tests.rules.random_log import USERS
from tests.rules.support import encoded
from tocsin.recovery.playback.engine import Engine
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.feed import FeedFilter
from tocsin.schemas.queries import FeedQuery
from tocsin.schemas.time import DAY, HOUR, format_instant
from tocsin.schemas.upcasting import FIRST_PARSER, LATEST_PARSER, SECOND_PARSER


def send(engine, event_type, parser_version=LATEST_PARSER, **data):
    document = {"id": f"{event_type} {data}"[:256], "type": event_type, "data": data}
    event = parse_event(encoded(document | {"time": format_instant(engine.now)}), parser_version)
    engine.apply(event, event.time)


def feed(engine, user_id):
    return engine.ask(FeedQuery("default", user_id, FeedFilter(limit=1000)))


def new_engine():
    engine = Engine(SETTINGS, lambda _: None)
    engine.now = 20_000 * DAY
    return engine


@earlier_versions
def test_after_the_upgrade_a_feed_lists_the_badge_and_can_be_read(version):
    engine, _ = engine_of(version)
    pages = {user_id: feed(engine, user_id) for user_id in USERS}
    assert any(page.badge for page in pages.values())
    for user_id, page in pages.items():
        assert (page.unread, page.unseen, len(page.entries)) == (page.badge, 0, page.badge)
        assert all(each.in_badge and each.preview is None for each in page.entries)
        send(engine, "feed.updated", user_id=user_id, state="read")
        todos = [each.key for each in page.entries if each.kind == "todo"]
        after = feed(engine, user_id)
        assert after.unread == 0
        assert sorted(each.key for each in after.entries if each.in_badge) == sorted(todos)


@earlier_versions
def test_after_the_upgrade_everyone_includes_those_who_were_known(version):
    engine, tenant = engine_of(version)
    send(engine, "notification.requested", audience="everyone", category="c", collapse_key="all")
    known = [u for u in USERS if tenant.registrations[u] and tenant.profiles[u].reachable]
    assert known
    assert all(feed(engine, user_id).entries[0].key == "key:all" for user_id in known)


@pytest.mark.parametrize("parser_version", [FIRST_PARSER, SECOND_PARSER])
def test_a_rebuild_lists_what_is_older_as_seen_and_unless_it_is_in_the_badge_as_read(
    parser_version,
):
    engine, run = new_engine(), {"run_id": "r", "agent_id": "bot", "triggered_by": "bob"}
    for event_type, data in (
        ("channel.upserted", {"channel_id": "dm", "kind": "dm", "participants": ["ann", "bob"]}),
        ("message.created", {"message_id": "m", "channel_id": "dm", "author_id": "ann"}),
        ("run.state_changed", {"channel_id": "dm", "state": "failed", **run}),
        ("todo.created", {"todo_id": "t", "user_id": "bob"}),
        ("notification.requested", {"user_ids": ["bob"], "category": "c"}),
        ("device.pending", {"user_id": "bob", "device_id": "d"}),
    ):
        send(engine, event_type, parser_version, **data)
    page = feed(engine, "bob")
    assert (len(page.entries), page.unread, page.unseen, page.badge) == (5, 2, 0, 2)
    assert all(each.read != each.in_badge for each in page.entries)


def test_a_reminder_that_was_planned_before_the_upgrade_is_news_if_it_comes_after_it():
    engine = new_engine()
    for key, delay in ("before", HOUR), ("after", DAY):
        fields = {"collapse_key": key, "not_before": format_instant(engine.now + delay)}
        fields |= {"user_ids": ["bob"], "category": "c"}
        send(engine, "notification.requested", SECOND_PARSER, **fields)
    engine.advance(engine.now + 2 * HOUR)
    send(engine, "user.upserted", user_id="ann")
    engine.run_out()
    page = feed(engine, "bob")
    assert [(e.key, e.read) for e in page.entries] == [("key:after", False), ("key:before", True)]
    assert page.unseen == 1
