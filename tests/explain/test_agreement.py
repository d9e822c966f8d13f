"""Explain and the outcomes agree, for every person and event of a random log."""

import json
from collections import defaultdict
from contextlib import suppress

import msgspec
import pytest

from tests.explain.cases import Script
from tests.explain.test_offline import NINE, explain
from tests.rules.random_log import ABOUT_FEEDS, USERS, random_log
from tocsin.explain import explainer
from tocsin.explain.offline import explain_entries
from tocsin.explain.question import Question, time_of_nid
from tocsin.explain.words import instant_of
from tocsin.processors.recipient import gates
from tocsin.processors.recipient.view import view_person
from tocsin.recovery.playback.files import Entry
from tocsin.recovery.playback.player import Player
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.inbox import Refusal
from tocsin.settings import settings_from

SETTINGS = settings_from({"rate_limit.max": 2, "push.max_age": "5m"})
FATES = ("sent", "failed", "skipped")


class EveryEvent(Question):
    def means(self, event):
        return True


def simulate(entries):
    """Each person's outcomes by event, and the channels that they could read at each message."""
    outcomes, readable = defaultdict(list), {}

    def take(outputs):
        for each in (each for outcome in outputs.outcomes for each in outcome.per_person()):
            outcomes[each.user_id].append(each)

    player = Player(SETTINGS, take)
    for entry in entries:
        with suppress(InvalidEvent):
            event, engine = player.play(entry.raw), player.engine
            if event.type == "user.erased" and not engine.router.last.withheld:
                outcomes[event.data.user_id].clear()
            for user in USERS if event.type == "message.created" else ():
                view = view_person(engine.recipients[0], "default", user, engine.now)
                channels = {each.channel_id for each in view.channels}
                readable.setdefault((user, event.id), event.data.channel_id in channels)
    player.engine.run_out()
    return outcomes, readable


def fates_of(event_id, outcomes):
    """An event's final outcomes. A collected one shares those of its window's end."""
    own = [each for each in outcomes if each.event_id == event_id]
    own = [each for each in own if each.kind not in ("sync", "summary")] or own
    if own and own[-1].outcome == "collected" and own[-1].collapse_key:
        later = outcomes[next(n for n, each in enumerate(outcomes) if each is own[-1]) :]
        waiting = {o.event_id for o in later if o.outcome == "collected"}
        ends = (o for o in later if o.collapse_key == own[-1].collapse_key and o.nid)
        last = next((o for o in ends if o.event_id in waiting), None)
        return fates_of(last.event_id, outcomes) if last else [("skipped", "no_access")]
    if own and own[0].outcome == "collected" and not own[0].collapse_key:
        place = next(n for n, each in enumerate(outcomes) if each is own[0])
        thread = (own[0].thread_id, "message")
        before = {o.event_id for o in outcomes[: place + 1] if o.outcome == "collected"}
        decided = {o.event_id for o in outcomes[:place] if o.kind == "message" and o.nid}
        later = [o for o in outcomes[place:] if (o.thread_id, o.kind) == thread and o.nid]
        own = [each for each in later if each.event_id in before - decided]
        if not own:
            return [("skipped", "no_access")]
    return [(each.outcome, each.reason) for each in own if each.outcome in FATES]


@pytest.mark.parametrize("seed", [*range(7), 24])
def test_explain_and_the_outcomes_agree(seed, monkeypatch):
    check_agreement(random_log(seed), monkeypatch)


def check_agreement(log, monkeypatch):
    monkeypatch.setattr(explainer, "MAX_STORIES", 1000)
    entries = [Entry(line, json.dumps(each).encode()) for line, each in enumerate(log, 1)]
    outcomes, readable = simulate(entries)
    for user in USERS:
        answer = explain_entries(entries, EveryEvent(user, "event", "any"), SETTINGS)
        text = msgspec.json.encode(answer).decode()
        for vague in ("this decided", "no candidate", "could not be used", "None"):
            assert vague not in text, text[max(0, text.index(vague) - 300) :][:600]
        stories = {story.event.id: story for story in reversed(answer.stories)}
        assert stories.keys() >= {each.event_id for each in outcomes[user]}
        for event_id, story in stories.items():
            told = (story.outcome, story.reason)
            if fates := fates_of(event_id, outcomes[user]):
                best = min(FATES.index(outcome) for outcome, _ in fates)
                assert told in fates and story.outcome == FATES[best], story
            elif story.outcome == "none":
                assert not story.steps and not story.deliveries, story
            else:
                assert story.outcome == "skipped", story
                assert story.reason in ("no_access", "preference", "disabled", "deleted"), story
                if (user, event_id) in readable:
                    assert readable[user, event_id] == (story.reason != "no_access"), story


def test_a_gate_without_a_sentence_is_explained_by_its_evidence(monkeypatch):
    def blocked(moment, case):
        return Refusal("opted_out", evidence=("blocked_author", "ann"))

    monkeypatch.setattr(gates, "DECISION", (*gates.DECISION, blocked))
    script = Script("acme", NINE)
    script.mention()
    assert explain(script.events, "message", "m").summary == (
        "Not notified: opted_out. For bob, this decided: blocked author ann."
    )


@pytest.mark.parametrize("seed", range(3))
def test_an_earlier_release_s_outcomes_are_explained_alike_without_evidence(seed, monkeypatch):
    entries = [Entry(n, json.dumps(each).encode()) for n, each in enumerate(random_log(seed), 1)]

    def answers():
        return [explain_entries(entries, EveryEvent(u, "event", "any"), SETTINGS) for u in USERS]

    def as_stored_then(self, outcome, *, recorded):
        stripped.append(outcome.evidence)
        take(self, msgspec.structs.replace(outcome, evidence=()), recorded=recorded)

    expected, take, stripped = answers(), explainer.Explainer.take_outcome, []
    monkeypatch.setattr(explainer.Explainer, "take_outcome", as_stored_then)
    for one, other in zip(answers(), expected, strict=True):
        assert [s.cause.text for s in one.stories] == [s.cause.text for s in other.stories]
    assert any(stripped)


@pytest.mark.parametrize("seed", range(4))
def test_they_agree_on_audiences_windows_of_keys_and_answers(seed, monkeypatch):
    check_agreement(random_log(seed, weights=ABOUT_FEEDS), monkeypatch)


@pytest.mark.parametrize("seed", [0, 3])
def test_every_sync_is_found_by_its_nid_also_if_a_timer_started_it(seed):
    log = random_log(seed, 120, weights=ABOUT_FEEDS)
    entries = [Entry(line, json.dumps(each).encode()) for line, each in enumerate(log, 1)]
    outcomes, _ = simulate(entries)
    times = {each["id"]: instant_of(each["time"]) for each in reversed(log)}
    syncs = {(o.user_id, o.nid): o for own in outcomes.values() for o in own if o.kind == "sync"}
    timed = [key for key, o in syncs.items() if time_of_nid(o.nid) != times[o.event_id]]
    assert timed
    for user, nid in {*timed, *list(syncs)[:3]}:
        (story,) = explain_entries(entries, Question(user, "nid", nid), SETTINGS).stories
        fates = [(o.outcome, o.reason) for o in outcomes[user] if o.nid == nid]
        assert (story.nid, story.event.id) == (nid, syncs[user, nid].event_id)
        assert (story.outcome, story.reason) in fates
