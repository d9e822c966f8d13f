"""What must hold for any log. A failure names its seed."""

import json
import random
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise

import msgspec
import pytest

from tests.rules.oracle import Oracle, instant
from tests.rules.random_log import USERS, random_log
from tocsin.playback.player import Player
from tocsin.processors.recipient import Recipient, decision, fanout
from tocsin.processors.recipient.view import view_person
from tocsin.processors.router import Router
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.inbox import Result, Resume, Routed, Tick, pack, unpack_inbox
from tocsin.settings import settings_from
from tocsin.tables.directory import RouterState
from tocsin.tables.tenant import RecipientState

SETTINGS = settings_from({"rate_limit.max": 3, "push.max_age": "10m", "push.stale_after": "30m"})
SEEDS = range(30)
ENDINGS = ("sent", "skipped", "failed")


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(fanout, "SLICE_SIZE", 2)
    monkeypatch.setattr(fanout, "PUT_ASIDE_FROM", 3)
    monkeypatch.setattr(fanout, "BULK_FROM", 2)
    monkeypatch.setattr(decision, "BULK_FROM", 2)


def encoded(event):
    return json.dumps(event).encode()


def outcomes_of(log, partitions=1, prepare=lambda player: None):
    outcomes = []

    def keep(outputs):
        outcomes.extend(each for outcome in outputs.outcomes for each in outcome.per_person())

    player = Player(SETTINGS, keep, partitions=partitions)
    prepare(player)
    for event in log:
        with suppress(InvalidEvent):
            player.play(encoded(event))
    player.engine.run_out()
    return outcomes, player.engine


def inbox_of(log):
    """Every item that one partition applied, ticks and results included, as it is stored."""
    stored = []

    def record(player):
        (recipient,) = player.engine.recipients
        step = recipient.step
        recipient.step = lambda item: stored.extend(pack([item])) or step(item)

    outcomes_of(log, prepare=record)
    return [item for record in stored for item in unpack_inbox(record)]


def save(state, changelog):
    for key, value in state.take_changes():
        if value is None:
            changelog.pop(key, None)
        else:
            changelog[key] = value


def loaded(state, changelog, shuffler):
    rows = list(changelog.items())
    shuffler.shuffle(rows)
    state.load(rows)
    state.reindex()
    return state


@pytest.mark.parametrize("seed", SEEDS)
def test_pushes_need_access_and_the_token_and_carry_the_true_badge(seed):
    oracle, tried = Oracle(), []

    def check(outputs):
        for sent in (outcome for outcome in outputs.outcomes if outcome.outcome == "sent"):
            at = instant(sent.time)
            assert oracle.users[sent.user_id].get("active", True)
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
        if (
            "channel_id" not in event["data"]
            or event["type"].startswith("channel.")
            or event["data"]["channel_id"] in oracle.channels
        ):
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
def test_at_most_one_message_per_window(seed):
    # Losing access closes a window early, so nobody loses it here.
    losing = ("access.revoked", "group.", "user.", "channel.deleted")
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
        random_log(seed), prepare=lambda player: setattr(player.engine, "acknowledges_live", False)
    )
    ended = Counter((o.nid, o.route) for o in outcomes if o.route and o.outcome in ENDINGS)
    assert ended == started and ended
    assert not [key for key, _ in engine.recipients[0].state.rows() if key[0] == "deliveries"]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_partition_count_changes_nothing(seed):
    log = random_log(seed)
    one, *others = (sorted(map(msgspec.json.encode, outcomes_of(log, n)[0])) for n in (1, 2, 7))
    assert others == [one, one]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_router_is_the_same_after_any_save_and_load(seed):
    def run(reload_chance):
        dice, changelog, items = random.Random(seed), {}, []
        router = Router(RouterState(), SETTINGS, 3)
        for event in map(parse_event, map(encoded, random_log(seed))):
            with suppress(InvalidEvent):
                items.append(msgspec.json.encode(router.route(event, event.time)))
            if dice.random() < reload_chance:
                save(router.state, changelog)
                router = Router(loaded(RouterState(), changelog, dice), SETTINGS, 3)
        save(router.state, changelog)
        return items, changelog

    assert run(0.3) == run(0)


def with_lagging_sinks_and_slices(items, dice):
    """Results and slices come late, as on a busy worker, so other items get in between."""
    late, mixed = [], []
    for item in items:
        (late if isinstance(item, Result | Resume) else mixed).append(item)
        while late and dice.random() < 0.3:
            mixed.append(late.pop(0))
    return mixed + late


@pytest.mark.parametrize("lagging", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_recipient_is_the_same_for_any_batches_and_after_any_save_and_load(seed, lagging):
    items = inbox_of(random_log(seed))
    if lagging:
        items = with_lagging_sinks_and_slices(items, random.Random(seed))
    stored = pack(items)

    def run(commit_chance, reload_chance):
        dice, changelog, outputs = random.Random(seed), {}, defaultdict(list)
        recipient = Recipient(RecipientState(), SETTINGS)
        for item in (item for record in stored for item in unpack_inbox(record)):
            recipient.apply(item)
            for name, made in msgspec.to_builtins(recipient.take_outputs()).items():
                outputs[name] += made
            if dice.random() < commit_chance:
                save(recipient.state, changelog)
                if dice.random() < reload_chance:
                    recipient = Recipient(loaded(RecipientState(), changelog, dice), SETTINGS)
        save(recipient.state, changelog)
        in_memory = dict(recipient.state.rows())
        assert dict(loaded(RecipientState(), changelog, dice).rows()) == in_memory
        return outputs, changelog

    assert run(0.3, 0.3) == run(1, 0) == run(0, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fan_out_that_is_put_aside_ends_in_the_same_badges(seed):
    items = [item for item in inbox_of(random_log(seed)) if isinstance(item, Routed | Tick)]

    def views(resume_chance):
        dice, recipient = random.Random(seed), Recipient(RecipientState(), SETTINGS)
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
    log = random_log(seed)
    erasure = {"id": "last", "type": "user.erased", "time": max(e["time"] for e in log)}
    _, engine = outcomes_of([*log, {**erasure, "data": {"user_id": "u3"}}])
    for state in (engine.router.state, engine.recipients[0].state):
        assert b"u3" not in msgspec.json.encode(list(state.rows()))
    assert "u3" not in engine.recipients[0].state.workspaces["default"].people
