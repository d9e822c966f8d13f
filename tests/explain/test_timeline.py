"""A timeline's period, zone, filters and pages, and the messages that left no outcome."""

import json

import pytest

from tests.explain.cases import Script
from tests.explain.test_agreement import SETTINGS, EveryEvent
from tests.explain.test_offline import NINE, command, explain
from tests.rules.random_log import USERS, random_log
from tocsin.explain import explainer, timeline
from tocsin.explain.offline import explain_entries
from tocsin.explain.question import Question
from tocsin.explain.words import instant_of
from tocsin.recovery.playback.files import Entry
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import HOUR, MINUTE, SECOND


@pytest.fixture
def s():
    return Script("acme", NINE)


def entries(events):
    return [Entry(line, json.dumps(each).encode()) for line, each in enumerate(events, 1)]


def told(script, since="2026-03-01", **options):
    question = Question("bob", "since", since, **options)
    return explain_entries(entries(script.events), question, SETTINGS)


def morning(s):
    """It has a mention, five plain messages that are skipped, and a mention that is invalid."""
    s.add_channel("random", "ann", "bob")
    s.add_channel("secret", "ann")
    s.prefer("channel", "random", level="mute")
    s.post("own", author_id="bob")
    s.mention("heard")
    for number in range(3):
        s.post(f"r{number}", channel_id="random", thread_id="aside" if number else None)
    for name in ("g1", "g2", "g2"):
        s.post(name)
    s.post("quiet", silent=True)
    s.post("unseen", channel_id="secret")
    s.mention("lost", channel_id="nowhere")
    s.post("not-his", channel_id="nowhere")


def check_morning(answer):
    assert [(each.channel_id, each.count) for each in answer.skipped] == [
        ("random", 3),
        ("general", 2),
    ]
    assert answer.skipped[0].cause.text.startswith("The channel random is muted, by event")
    assert "notified of 1 of 7 events" in answer.summary
    [lost] = [story for story in answer.stories if story.reason == "dead_letter"]
    assert "channel 'nowhere' is unknown" in lost.cause.text


def test_skipped_messages_are_summed_up_and_an_invalid_mention_is_shown(s):
    morning(s)
    check_morning(told(s))


@pytest.mark.parametrize("seed", range(4))
def test_the_sums_have_each_message_that_explain_says_a_level_has_skipped(seed, monkeypatch):
    monkeypatch.setattr(explainer, "MAX_STORIES", 1000)
    log = entries(random_log(seed))
    for user in USERS:
        whole = explain_entries(log, Question(user, "since", "2000-01-01"), SETTINGS)
        shown = {story.event.id for story in whole.stories}
        each = explain_entries(log, EveryEvent(user, "event", "any"), SETTINGS).stories
        left = [s for s in each if s.event.type == "message.created" and s.event.id not in shown]
        # A run's message and a deleted one have two reasons, and the sums go by the level.
        sure, perhaps = (
            sum(story.reason in reasons for story in left)
            for reasons in (["preference"], ["preference", "held_by_run", "deleted", "disabled"])
        )
        assert sure <= sum(group.count for group in whole.skipped) <= perhaps


@pytest.mark.parametrize(
    ("options", "messages"),
    [
        ({"only": "sent"}, ["heard"]),
        ({"category": "mention"}, ["heard"]),
        ({"channel": "random"}, ["r0", "r1", "r2"]),
        ({"channel": "general", "only": "unsent"}, ["g1", "g2"]),
        ({"channel": "secret"}, []),
    ],
)
def test_filters(s, options, messages):
    morning(s)
    stories = told(s, **options).stories
    assert [story.message_id for story in stories if story.verdict] == messages


@pytest.mark.parametrize("step", [0, SECOND])
def test_pages_reach_every_event_while_new_ones_come(s, monkeypatch, step):
    monkeypatch.setattr(timeline, "PAGE", 7)
    monkeypatch.setattr(explainer, "MAX_IN_TIMELINE", 20 if step else 100)
    for number in range(50):
        s.now += step
        s.mention(number)
    answer, seen = told(s), []
    while True:
        seen += [story.message_id for story in reversed(answer.stories) if story.verdict]
        if (older := answer.older) is None:
            break
        s.now += MINUTE
        s.mention(f"new-{s.now}")
        answer = told(s, older.since, until=older.until, page=older.page)
    assert list(dict.fromkeys(seen)) == [str(number) for number in reversed(range(50))]


def test_an_event_before_the_end_keeps_what_became_of_it_afterwards(s):
    s.hold()
    s.mention("held")
    s.now += HOUR
    s.mention("later", thread_id="other")
    stories = told(s, until="2026-03-02 9:30").stories
    assert [(each.message_id, each.outcome) for each in stories if each.verdict] == [
        ("held", "sent")
    ]


@pytest.mark.parametrize(
    ("since", "until", "zone", "meant"),
    [
        ("4:00", "11:00", "UTC", "02T04:00:00 02T11:00:00"),
        ("23:59", "1:00", "UTC", "01T23:59:00 02T01:00:00"),
        ("today", "today", "Europe/Berlin", "01T23:00:00 02T23:00:00"),
        ("This morning", "1h", "asia/kolkata", "01T18:30:00 02T11:00:00"),
        ("yesterday 9:00", "2026-03-01", "UTC", "01T09:00:00 02T00:00:00"),
        ("2026-03-01T04:00", "2026-03-01T06:00:00Z", "Europe/Berlin", "01T03:00:00 01T06:00:00"),
        ("2026-03-01 09:00:05 UTC", "16:00:00 UTC+5:30", "Asia/Tokyo", "01T09:00:05 01T10:30:00"),
        ("09:00 on 2026-03-01", "2026-03-01 09:00:00-08", "UTC", "01T09:00:00 01T17:00:00"),
    ],
)
def test_times_are_read_as_they_are_typed_or_printed(since, until, zone, meant):
    question = Question("bob", "since", since, zone=zone, until=until)
    period = question.period(instant_of("2026-03-02T12:00:00Z"))
    assert list(period) == [instant_of(f"2026-03-{each}Z") for each in meant.split()]


@pytest.mark.parametrize(
    "options", [{"until": "25:00"}, {"until": "2h"}, {"until": "9999-12-31"}, {"zone": "Mars"}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(TocsinError, match=f"^{next(iter(options))}: must be"):
        Question("bob", "since", "1h", **options)


def test_the_command_tells_every_time_in_the_chosen_zone_or_names_the_other(s):
    s.bob("settings.updated", paused_until="2020-01-01T00:00:00Z")
    s.bob("user.upserted", time_zone="Europe/London")
    s.hold()
    morning(s)
    options = ["--user", "bob", "--since", "today", "--zone", "Asia/Tokyo"]
    text = command(s.events, *options).stdout
    assert "2026-03-02 (Asia/Tokyo)" in text and "18:00:00  Message heard" in text
    assert "Waits until 20:00. bob has quiet hours from 07:00 to 11:00 Europe/London" in text
    assert "at 18:00. The other times are in Asia/Tokyo." in text
    assert "3 messages in random. The channel random is muted" in text
    assert "notifications are not paused" in text and "2020" not in text


@pytest.mark.parametrize("entries_kept", [0, 100])
def test_a_skip_says_if_the_notification_went_to_the_feed(s, entries_kept):
    s.bob("settings.updated", paused_until=s.time(1))
    s.prefer("category", "offers", level="mute")
    s.mention()
    for category in ("news", "offers"):
        s.send("notification.requested", user_ids=["bob"], category=category)
    settings = {"feed.max_entries": entries_kept}
    *_, mention, news, offer = explain(s.events, "since", "1h", settings=settings).stories
    assert "their feed" not in offer.cause.text
    assert ("went to their feed" in news.cause.text) == bool(entries_kept)
    # What is in the badge is always listed.
    assert mention.reason == "paused" and "went to their feed" in mention.cause.text
