"""What must hold for any log. A failure names its seed."""

import random
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise

import msgspec
import pytest

from tests.rules.oracle import Oracle, instant
from tests.rules.random_log import ABOUT_FEEDS, USERS, random_log
from tests.rules.support import SEEDS, SETTINGS, encoded, inbox_of, outcomes_of, small_slices
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.processors.recipient.view import view_person
from tocsin.recovery.playback.player import Player
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.inbox import Resume, Routed, Tick

pytestmark = pytest.mark.usefixtures(small_slices.__name__)
ENDINGS = ("sent", "skipped", "failed")


@pytest.mark.parametrize("seed", SEEDS)
def test_pushes_need_access_and_the_token_and_carry_the_true_badge(seed):
    oracle, tried = Oracle(), []

    def check(outputs):
        for sent in (outcome for outcome in outputs.outcomes if outcome.outcome == "sent"):
            at = instant(sent.time)
            assert oracle.users[sent.user_id].get("active", True) or sent.kind == "sync"
            if sent.thread_id:
                assert oracle.can_read(sent.user_id, oracle.threads[sent.thread_id]["channel"], at)
            assert sent.badge == oracle.badge(sent.user_id, at), sent
            if sent.route != "live":
                assert (sent.nid, sent.user_id) in tried

    def respond(cleared):
        owner = oracle.token_owners.get((cleared.target.provider, cleared.target.token))
        tried.append((cleared.push.nid, owner))
        return player.answers(cleared)

    player = Player(SETTINGS, check)
    player.engine._respond = respond
    (recipient,) = player.engine.recipients
    for number, event in enumerate(random_log(seed)):
        player.engine.advance(parse_event(encoded(event)).time)
        oracle.apply(event, USERS)
        with suppress(InvalidEvent):
            player.play(encoded(event))
        for user_id in USERS if number % 5 == 0 else ():
            view = view_person(recipient, "default", user_id, player.engine.now)
            assert view.badge == oracle.badge(user_id, player.engine.now / 1e6), (event, view)
            for thread in view.unread:
                assert thread.count == len(oracle.unread(user_id, thread.thread_id))
    player.engine.run_out()
    assert tried


@pytest.mark.parametrize("seed", SEEDS)
def test_each_question_is_decided_and_no_repeat_of_one(seed):
    oracle, log = Oracle(), random_log(seed)
    for event in log:
        oracle.apply(event, USERS)
    asked = {(o.event_id, o.user_id) for o in outcomes_of(log)[0] if o.kind == "input_needed"}
    backfilled = {event["id"] for event in log if event.get("backfill")}
    assert asked == {each for each in oracle.questions if each[0] not in backfilled}


@pytest.mark.parametrize("seed", SEEDS)
def test_at_most_one_message_per_window(seed):
    # Losing access closes a window early, so nobody loses it here.
    losing = ("access.revoked", "group.", "user.", "channel.deleted", "thread.moved")
    log = [event for event in random_log(seed) if not event["type"].startswith(losing)]
    for event in log:
        event["data"] |= {"expires_at": None, "participants": None, "space_id": None}
        if event["type"] == "channel.upserted":
            event["data"] |= {"kind": None, "default_level": "all"}
    log = [
        e
        for e in log
        if e["type"] not in ("sandbox.answer", "quiet_hours.updated", "presence.updated")
    ]
    buzzes = defaultdict(dict)
    for outcome in outcomes_of(log)[0]:
        if (outcome.outcome, outcome.kind) == ("sent", "message"):
            buzzes[outcome.user_id, outcome.thread_id][outcome.nid] = instant(outcome.time)
    assert buzzes
    for times in buzzes.values():
        assert all(later - earlier >= 60 for earlier, later in pairwise(times.values()))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_delivery_ends_once(seed, monkeypatch):
    from tocsin.processors.recipient import delivery

    started, start = Counter(), delivery.start

    def counting_start(turn, person, new):
        started[new.nid, new.route] += new.state != delivery.AWAITING_ACK
        start(turn, person, new)

    monkeypatch.setattr(delivery, "start", counting_start)
    outcomes, engine = outcomes_of(
        random_log(seed, weights=ABOUT_FEEDS if seed % 2 else None),
        prepare=lambda player: setattr(player.engine, "acknowledges_live", False),
    )
    ended = Counter((o.nid, o.route) for o in outcomes if o.route and o.outcome in ENDINGS)
    assert ended == started and ended
    engine.recipients[0].state.save()
    assert not list(engine.recipients[0].state.rows("deliveries"))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_partition_count_changes_nothing(seed):
    log = random_log(seed, weights=ABOUT_FEEDS if seed % 2 else None)
    one, *others = (sorted(map(msgspec.json.encode, outcomes_of(log, n)[0])) for n in (1, 2, 7))
    assert others == [one, one]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fan_out_that_is_put_aside_ends_in_the_same_badges(seed):
    log = random_log(seed, weights=ABOUT_FEEDS if seed % 2 else None)
    # Slices run minutes late here, and a request that has expired by then is rightly skipped.
    for event in log:
        if event["type"] == "notification.requested":
            event["data"]["expires_at"] = None
    items = [item for item in inbox_of(log) if isinstance(item, Routed | Tick)]

    def views(resume_chance):
        dice, recipient = random.Random(seed), Recipient(RecipientState(None, SETTINGS))
        for item in items:
            recipient.apply(item)
            while recipient.needs_resume and dice.random() < resume_chance:
                recipient.apply(Resume())
        while recipient.needs_resume:
            recipient.apply(Resume())
        people = (view_person(recipient, "default", user_id, 0) for user_id in USERS)
        return [(view.badge, view.unread, view.preferences) for view in people]

    assert views(0.05) == views(1)


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_nothing_names_an_erased_person(seed):
    log = random_log(seed, weights=ABOUT_FEEDS)
    erasure = {"id": "last", "type": "user.erased", "time": max(e["time"] for e in log)}
    _, engine = outcomes_of([*log, {**erasure, "data": {"user_id": "u3"}}])
    for state in (engine.router.state, engine.recipients[0].state):
        state.save()
        assert not [row for row in state.store.range(b"", b"\xff") if b"u3" in b"".join(row)]
