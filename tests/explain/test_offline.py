import json
import random
import re
import subprocess
import sys
from typing import get_args

import msgspec
import pytest

from tests.explain.cases import CASES, SECRET, SETTINGS, Script
from tocsin.explain.explainer import Explainer
from tocsin.explain.offline import explain_entries
from tocsin.explain.question import Question
from tocsin.explain.words import instant_of
from tocsin.recovery.playback.files import Entry
from tocsin.recovery.playback.player import Player
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import DAY, HOUR, MINUTE, SECOND
from tocsin.schemas.vocabulary import SkipReason
from tocsin.settings import settings_from
from tocsin.testing.processes import environment_for

NINE = instant_of("2026-03-02T09:00:00Z")


@pytest.fixture
def s():
    return Script("acme", NINE)


def explain(events, *about, user_id="bob", workspace=None, settings=None):
    entries = [Entry(line, json.dumps(each).encode()) for line, each in enumerate(events, 1)]
    return explain_entries(entries, Question(user_id, *about, workspace), settings_from(settings))


def command(events, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "tocsin", "explain", "--file", "-", *arguments],
        input="\n".join(map(json.dumps, events)),
        env=environment_for({}),
        capture_output=True,
        text=True,
    )


# A file's waiting pushes run out, so nothing in it is still held.
@pytest.mark.parametrize("name", sorted(CASES.keys() - {"still_held"}))
@pytest.mark.parametrize("has_evidence", [True, False])
def test_the_cause_is_named(name, has_evidence, s, monkeypatch):
    def as_recorded(self, outcome, *, recorded):
        assert s.token not in str(outcome) and SECRET not in str(outcome)
        outcome.evidence = outcome.evidence if has_evidence else ()
        take(self, outcome, recorded=recorded)

    take = Explainer.take_outcome
    monkeypatch.setattr(Explainer, "take_outcome", as_recorded)
    expect = CASES[name](s)
    answer = explain(s.events, *expect.about, user_id=expect.user_id, settings=SETTINGS)
    expect.check(answer)
    everything = msgspec.json.encode(answer).decode()
    assert s.token not in everything and SECRET not in everything


def test_every_skip_reason_has_a_case():
    reasons = {tell(Script("acme", NINE)).reason for tell in CASES.values()}
    # A simulation has every provider. The test on the broker covers the one that is left.
    assert set(get_args(SkipReason)) - reasons == {"no_provider"}


def test_waits_and_attempts_are_told_for_each_device(s):
    s.add_phone("bob", "fcm", device_id="bob-tablet")
    desk = s.bob("presence.updated", device_id="laptop", platform="macos")
    s.send("sandbox.answer", provider="apns", result="retry", retry_after=30)
    s.send("sandbox.answer", provider="fcm", result="disable")
    s.mention()
    s.now += 70 * SECOND
    s.send("sandbox.answer", provider="apns", result="accepted")

    (story,) = explain(s.events, "message", "m").stories
    told = {d.device_id: (d.attempts, [step.outcome for step in d.steps]) for d in story.deliveries}
    assert told == {
        None: (1, ["sent"]),
        "bob-phone": (2, ["deferred", "retrying", "sent"]),
        "bob-tablet": (1, ["deferred", "failed"]),
    }
    assert story.cause.text.endswith("to live connections at 09:00, and to bob-phone at 09:01:30.")
    wait = next(d for d in story.deliveries if d.device_id).steps[0]
    assert wait.text == (
        f"Waits until 09:01. Phones wait 1m while laptop is in use, by event {desk} at 09:00."
    )


def test_a_disabled_token_is_explained_until_it_is_registered_again(s):
    s.send("sandbox.answer", provider="apns", result="disable", reason="topic_mismatch")
    s.mention("first")
    s.now += DAY
    s.mention()
    s.send("sandbox.answer", provider="apns", result="accepted")
    s.add_phone("bob")
    s.mention("third")
    assert explain(s.events, "message", "m").summary == (
        "Not notified: no_registration. The APNs token of bob-phone was disabled at 09:00 on "
        "2026-03-02: topic_mismatch, the token belongs to another app. "
        "It went to their feed all the same."
    )
    assert explain(s.events, "message", "third").outcome == "sent"


def test_what_ends_by_itself_names_the_event_that_set_the_end(s):
    scope = {"scope": "channel", "scope_id": "general", "user_ids": ["bob"]}
    grant = s.send("access.granted", expires_at=s.time(1), **scope)
    s.now += 91 * DAY
    s.mention()
    s.bob("todo.created", todo_id="t1")
    expired, stale = explain(s.events, "message", "m"), explain(s.events, "todo", "t1")
    assert "expired at 10:00 on 2026-03-02" in expired.summary and expired.cause.event.id == grant
    assert "went stale after 90d" in stale.summary and stale.cause.event.id == "e3"


def test_a_burst_is_named_as_the_cause_of_quiet(s):
    first = s.mention("first")
    s.now += SECOND
    s.mention()
    step = explain(s.events, "message", "m").stories[0].deliveries[0].steps[0]
    assert "notify.quiet_bursts" in step.text and step.cause.event.id == first


def test_a_push_that_took_a_superseded_message_answers_for_both(s):
    s.send("sandbox.answer", provider="apns", result="retry", retry_after=30)
    s.mention()
    s.mention("newer")
    s.send("message.deleted", message_id="newer", channel_id="general")
    s.send("sandbox.answer", provider="apns", result="accepted")
    assert explain(s.events, "message", "m").outcome == "sent"
    assert "so it showed m instead" in explain(s.events, "message", "newer").summary


def test_a_nid_leads_to_its_own_notification(s):
    s.prefer("channel", "general", level="all")
    for name in ("opens", "first", "second"):
        s.post(name)
    flush = explain(s.events, "message", "second").stories[0]
    assert "for 3 unread messages" in flush.deliveries[0].steps[0].text
    (found,) = explain(s.events, "nid", flush.nid.upper()).stories
    assert (found.message_id, found.deliveries) == ("first", flush.deliveries)
    assert explain(s.events, "nid", flush.nid, user_id="ann").reason == "unknown_id"


def test_a_timeline_has_notifications_and_the_changes_behind_them(s):
    s.mention("too-early")
    s.now += HOUR
    s.mention("heard")
    s.post("plain")
    s.prefer("space", "hq", level="mute")
    s.now += MINUTE
    s.mention("muted")
    for since in ("30m", "2026-03-02T10:30:00+01:00"):
        answer = explain(s.events, "since", since)
        told = [(story.message_id, story.outcome, story.reason) for story in answer.stories]
        assert told == [
            ("heard", "sent", None),
            (None, "none", "change"),
            ("muted", "skipped", "preference"),
        ]
        assert answer.summary.startswith("bob was notified of 1 of 3 events since")


def test_the_workspace_is_the_only_one_that_fits(s):
    twin, stranger = Script("twin", NINE), Script("stranger", NINE)
    stranger.events.clear()
    stranger.add_channel("general", "cy")
    for each in (s, twin, stranger):
        each.post()
    assert explain(stranger.events + s.events, "message", "m").workspace == "acme"
    assert explain(s.events + twin.events, "message", "m", workspace="twin").workspace == "twin"
    with pytest.raises(TocsinError, match="acme and twin: choose one with --workspace"):
        explain(s.events + twin.events, "message", "m")


def test_a_misspelt_person_is_pointed_out(s):
    s.mention()
    for about in (("message", "m"), ("since", "1h")):
        answer = explain(s.events, *about, user_id="Bob")
        assert (answer.reason, answer.stories) == ("unknown_person", [])


def test_a_retry_names_what_went_wrong(s):
    s.send("sandbox.answer", provider="apns", result="retry")
    s.mention()
    [delivery] = explain(s.events, "message", "m").stories[0].deliveries
    assert delivery.steps[0].text.startswith("APNs did not accept it")


@pytest.mark.parametrize("about", [("nid", "m1"), ("since", "lately"), ("message", "")])
def test_a_bad_question_names_its_field(about):
    with pytest.raises(TocsinError, match=f"^{about[0]}: must be"):
        Question("bob", *about)


@pytest.mark.parametrize("seed", range(8))
def test_explain_agrees_with_simulate(seed, s):
    chance = random.Random(seed)
    pick, grant = chance.choice, {"scope": "channel", "scope_id": "general", "user_ids": ["bob"]}
    changes = [
        lambda: s.prefer(*pick([("space", "hq"), ("thread", "t")]), level=pick(["all", "mute"])),
        lambda: s.prefer("channel", "general", level="all"),
        lambda: s.prefer("channel", "general", deleted=True),
        lambda: s.send(pick(["access.granted", "access.granted", "access.revoked"]), **grant),
        lambda: s.send("access.granted", expires_at=s.time(0.01), **grant),
        lambda: s.bob("read_state.updated", thread_id=pick(["general", "t"])),
        lambda: s.bob("presence.updated", device_id="pc", platform="web", focus=[pick("tu")]),
        lambda: pick([s.hold, s.release])(),
    ]
    for number in range(30):
        s.now += pick([0, 0, 10, 45, 200]) * SECOND
        pick(changes)()
        pick([s.post, s.post, s.mention])(f"m{number}", thread_id=pick(["general", "t"]))
    outcomes = []
    player = Player(settings_from({}), lambda outputs: outcomes.extend(outputs.outcomes))
    for event in s.events:
        player.play(json.dumps(event).encode())
    player.engine.run_out()

    for event in (each for each in s.events if each["type"] == "message.created"):
        answer = explain(s.events, "message", event["data"]["message_id"])
        own = [o for o in outcomes if o.event_id == event["id"] and o.kind != "sync"]
        assert answer.outcome in ("sent", "skipped"), answer.summary
        if not own:
            assert answer.reason in ("no_access", "preference")
        elif own[0].outcome != "collected":
            assert (answer.outcome == "sent") == any(o.outcome == "sent" for o in own)
        if answer.reason is not None and "default level" not in answer.summary:
            assert answer.cause.event is not None, answer.summary


def test_the_command_prints_the_answer_first_and_keeps_the_terminal_safe(s):
    s.prefer("space", "hq", level="mute")
    s.mention(author_id="\x1b[2J[red]eve")
    text = command(s.events, "--user", "bob", "--message", "m")
    assert (text.returncode, text.stderr) == (0, "")
    first, *rest = text.stdout.splitlines()
    assert first == "Not notified: preference. The space hq is muted, by event e4 at 09:00."
    assert "\\x1b[2J[red]eve" in rest[-1] and "\x1b" not in text.stdout

    facts = json.loads(command(s.events, "--user=bob", "--message=m", "--format=json").stdout)
    assert (facts["outcome"], facts["reason"], facts["summary"]) == ("skipped", "preference", first)
    assert facts["cause"]["event"]["type"] == "notification_pref.updated"


def test_the_command_fails_on_an_unknown_id_and_on_two_subjects(s):
    assert command(s.events, "--user=bob", "--message=m").returncode == 1
    assert command(s.events, "--user=bob", "--message=m", "--todo=t").returncode == 2


PHONE = {"device_id": "phone", "platform": "ios", "provider": "apns", "token": "t"}


@pytest.mark.parametrize("workspace", ["acme", None])
@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("settings.updated", {"paused_until": "2026-03-03T00:00:00Z"}, "paused"),
        ("quiet_hours.updated", {"rules": [{"start": "08:00", "end": "10:00"}]}, "quiet hours"),
        ("device.revoked", {"device_id": "phone"}, "was revoked"),
        ("registration.upserted", {**PHONE, "user_id": "cy"}, "now belongs to cy"),
    ],
)
def test_a_shared_fact_names_the_workspace_of_its_event(name, data, words, workspace):
    def event(place, event_id, event_type, **fields):
        head = {"id": event_id, "type": event_type, "time": "2026-03-02T09:00:00Z"}
        return {**head, "workspace": place, "data": {"user_id": "bob", **fields}}

    events = [
        event("home", "e1", "registration.upserted", **PHONE),
        event("globex", "e2", name, **data),
        event("acme", "e2", "todo.created", todo_id="t"),
    ]
    sharing = {"notify.shared_accounts": True}
    answer = explain(events, "todo", "t", workspace=workspace, settings=sharing)
    assert re.search(f'{words}[^"]*by event e2 of workspace globex', repr(answer))
    timeline = explain(events, "since", "1h", workspace="acme", settings=sharing)
    assert [story.event.workspace for story in timeline.stories] == ["home", "globex", None]
