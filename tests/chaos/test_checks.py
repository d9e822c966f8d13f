"""Each check, on evidence that has been doctored in one way."""

from itertools import islice

import pytest
from msgspec.structs import replace

from tests.chaos.checks import FLIGHT, Evidence, Fault, Request, judge
from tests.chaos.desks import Frame
from tests.chaos.faults import TRACKS, plan
from tests.chaos.ledger import Ledger
from tests.chaos.workload import BOARD, Board, Workspace
from tocsin.schemas.public import Outcome
from tocsin.testing import Kit


def outcome(event_id, kind, name="sent", **fields):
    thread_id = "general" if kind == "mention" else None
    own = {"event_id": event_id, "thread_id": thread_id, "device_id": "phone"}
    return Outcome("", "acme", "bob", name, kind, f"nid-{event_id}", **own | fields)


def request(event_id, kind, time=0, status=200):
    thread_id = "general" if kind == "mention" else None
    return Request(time, "token", f"nid-{event_id}", kind, thread_id, event_id, status)


@pytest.fixture
def evidence():
    """Bob is mentioned, loses access, is mentioned in vain, gets a to-do, and loses his phone."""
    access = {"scope": "channel", "scope_id": "general", "user_ids": ["bob"]}
    mention = {"channel_id": "general", "author_id": "ann", "mentions": ["bob"]}
    phone = {"user_id": "bob", "device_id": "phone"}
    story = {
        "phone": ("registration.upserted", phone | {"token": "token"}),
        "channel": ("channel.upserted", {"channel_id": "general", "kind": "private"}),
        "grant": ("access.granted", access),
        "before": ("message.created", mention | {"message_id": "before"}),
        "revoke": ("access.revoked", access),
        "after": ("message.created", mention | {"message_id": "after"}),
        "todo": ("todo.created", {"user_id": "bob", "todo_id": "todo"}),
        "invalid": ("message.created", mention | {"message_id": "m", "channel_id": "unknown"}),
        "stolen": ("device.revoked", phone),
        "late": ("todo.created", {"user_id": "bob", "todo_id": "late"}),
    }
    log = [
        {"workspace": "acme", "id": event_id, "type": event_type, "data": data}
        for event_id, (event_type, data) in story.items()
    ]
    return Evidence(
        appended=[("acme", event_id) for event_id in story],
        log=log,
        mirrored=log[:],
        outcomes=[
            outcome("before", "mention"),
            outcome("todo", "todo"),
            outcome("late", "todo", "skipped", device_id=None, reason="no_registration"),
        ],
        dead_letters=[{"workspace": "acme", "id": "invalid"}],
        requests=[request("before", "mention"), request("todo", "todo")],
        state={("acme", "badge of bob"): 2},
        offline_state={("acme", "badge of bob"): 2},
        logs={"worker": "12:00 worker WARNING router partition 1 will be loaded again"},
    )


def complaints(evidence):
    verdict = judge(evidence)
    return {f"lost: {c}" for c, _ in verdict.lost} | {f"wrong: {c}" for c, _ in verdict.wrong}


def skip(evidence, reason):
    evidence.outcomes[0] = replace(evidence.outcomes[0], outcome="skipped", reason=reason)


DOCTORED = {
    "wrong: no folder has the last commit": lambda e: e.copies.update(one=[]),
    "wrong: a folder differs from the changelog": lambda e: e.copies.update(one=[[], ["row"]]),
    "lost: missing from the Postgres log": lambda e: e.appended.append(("acme", "gone")),
    "lost: missing from the events topic": lambda e: e.mirrored.pop(),
    "wrong: once too often in the events topic": lambda e: e.mirrored.append(e.log[0]),
    "wrong: out of order in the events topic": lambda e: e.mirrored.reverse(),
    "lost: missing from the dead letters": lambda e: e.dead_letters.clear(),
    "wrong: once too often in the dead letters": lambda e: e.dead_letters.extend(e.dead_letters),
    "lost: missing from the outcomes": lambda e: e.outcomes.pop(),
    "wrong: once too often in the outcomes": lambda e: e.outcomes.append(
        outcome("after", "mention", "skipped")
    ),
    "lost: ended for a reason that the log does not give": lambda e: skip(e, "read"),
    "wrong: an outcome after the delivery's end": lambda e: e.outcomes.append(
        outcome("todo", "todo", "retrying")
    ),
    "lost: recorded as sent, but no provider accepted it": lambda e: e.requests.pop(),
    "lost: begun and never ended": lambda e: e.outcomes.append(outcome("x", "sync", "retrying")),
    "wrong: tried again after a revocation": lambda e: e.outcomes.__setitem__(
        slice(2), [e.outcomes[1], outcome("before", "mention", "retrying"), e.outcomes[0]]
    ),
    "wrong: the state differs from the offline run's": lambda e: e.state.clear(),
    "wrong: repeated, though no fault had it in flight": lambda e: e.requests.append(e.requests[0]),
    "wrong: shown again on one connection": lambda e: e.frames.extend([Frame(1, "bob", "x")] * 2),
    "wrong: once too often in the published answers": lambda e: e.answers.append(("acme", "q")),
    "wrong: an error in a log": lambda e: e.logs.update(mirror="Traceback (most recent call"),
}


def test_true_evidence_passes(evidence):
    assert complaints(evidence) == set()


@pytest.mark.parametrize("complaint", DOCTORED)
def test_doctored_evidence_gets_its_complaint_and_no_other(evidence, complaint):
    DOCTORED[complaint](evidence)
    assert complaints(evidence) == {complaint}


def test_a_skip_passes_if_a_later_event_gives_its_reason(evidence):
    skip(evidence, "no_access")
    assert complaints(evidence) == set()


@pytest.mark.parametrize("sent", [request("after", "mention"), request("late", "todo")])
def test_a_push_after_a_revocation_of_access_or_of_the_device_is_wrong(evidence, sent):
    evidence.requests.append(sent)
    assert "wrong: sent after a revocation" in complaints(evidence)


def test_a_repeat_with_a_new_nid_is_wrong_whatever_the_faults(evidence):
    evidence.faults.append(Fault("kill", 0, 1, 100))
    evidence.requests.append(evidence.requests[0]._replace(nid="another", time=1))
    assert "wrong: repeated with a new nid" in complaints(evidence)
    assert judge(evidence).repeats_with_new_nid == 1


@pytest.mark.parametrize(
    ("recorded", "complaint"),
    [(1, "lost: begun and never ended"), (2, "wrong: repeated with a new nid")],
)
def test_so_is_that_of_a_sync(evidence, recorded, complaint):
    for nid in ("one", "another"):
        evidence.requests.append(Request(0, "token", nid, "sync", None, None, 200))
    sync = outcome("revoke", "sync")
    evidence.outcomes += [replace(sync, nid=nid) for nid in ("one", "another")[:recorded]]
    assert complaints(evidence) == {complaint}


@pytest.mark.parametrize(
    ("start", "in_flight", "passes"),
    [(FLIGHT, 2, True), (FLIGHT, 1, False), (FLIGHT + 1, 2, False)],
)
def test_a_fault_excuses_only_recent_requests_and_only_so_many(evidence, start, in_flight, passes):
    evidence.faults.append(Fault("kill", start, start + 1, in_flight))
    evidence.requests += [each._replace(time=start + 1) for each in evidence.requests]
    verdict = judge(evidence)
    assert (verdict.repeats, not verdict.wrong) == (2, passes)


@pytest.mark.parametrize(("status", "repeats"), [(503, 0), (None, 1)])
def test_a_recorded_retry_needs_no_fault(evidence, status, repeats):
    evidence.requests.insert(0, request("todo", "todo", -1, status))
    evidence.outcomes.insert(1, outcome("todo", "todo", "retrying"))
    assert (complaints(evidence), judge(evidence).repeats) == (set(), repeats)


def test_the_ledger_and_the_rules_agree_on_who_answered_first():
    kit = Kit()
    log = list(islice(Board(BOARD, 1, 8, None, kit.now.timestamp).events(), 200))
    for event in log:
        kit.send(event)
    published = [(each.data["user_id"], each.data["action_id"]) for each in kit.changes]
    assert published == list(Ledger(log).winners.values()) != []


def test_a_seed_fixes_the_events_and_the_faults():
    def events(seed):
        return list(islice(Workspace("acme", seed, 16, lambda: "abc").events(), 2000))

    assert events(1) == events(1) != events(2)
    assert plan(1, 50) == plan(1, 50) != plan(2, 50)


def test_the_full_plan_has_every_kind_of_fault():
    planned = [fault for track in plan(1, 60).values() for fault in track]
    assert len(planned) >= 60
    assert set(planned) == {kind for _, kinds in TRACKS.values() for kind in kinds}


@pytest.mark.parametrize(
    ("status", "reason", "counted", "is_wrong"),
    [
        (503, "superseded", 0, False),
        (None, "superseded", 1, False),
        (200, "superseded", 1, True),
        (None, "read", 1, True),
    ],
)
def test_a_push_may_take_the_message_only_of_one_that_gave_way_to_it(
    evidence, status, reason, counted, is_wrong
):
    evidence.outcomes.append(outcome("older", "mention", "skipped", reason=reason))
    evidence.requests.append(request("before", "mention", status=status)._replace(nid="nid-older"))
    verdict = judge(evidence)
    assert verdict.repeats_with_new_nid == counted
    assert ("repeated with a new nid" in dict(verdict.wrong)) == is_wrong
