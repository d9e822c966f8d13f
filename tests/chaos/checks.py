"""The checker: pure functions from the evidence of a run to what was lost or wrong."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tests.chaos.ledger import OWED_KINDS, Ledger
from tests.chaos.workload import BOARD, DESKS
from tocsin.schemas.time import SECOND

_ENDINGS = ("sent", "skipped", "failed")
# How long before a fault, or after it, a request may have arrived and still count as in flight.
FLIGHT = 10 * SECOND


class Request(NamedTuple):
    """What the sandbox received. Without a status, it was never answered."""

    time: int
    token: str
    nid: str
    kind: str
    thread_id: str | None
    # The message, to-do or target. A sync has none.
    about: str | None
    status: int | None
    workspace: str | None = None
    # The thread or collapse key whose notification a sync replaces.
    replaces: str | None = None


class Fault(NamedTuple):
    name: str
    start: int
    end: int
    # How many requests it can have caught unanswered or unrecorded.
    in_flight: int


@dataclass
class Evidence:
    # The workspace and ID of each event whose append was committed.
    appended: list
    # The events by their positions in Postgres, and as the events topic has them.
    log: list
    mirrored: list
    outcomes: list
    dead_letters: list
    requests: list
    # From the changelogs, and from an offline run of the log.
    state: dict
    offline_state: dict
    # By stage and partition: for each worker's copy that is up to date, the keys at which it
    # differs from the changelog.
    copies: dict = field(default_factory=dict)
    # What the live connections saw and acknowledged.
    frames: list = field(default_factory=list)
    # The workspace, key, person and action of each answer that was published.
    answers: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    logs: dict = field(default_factory=dict)


@dataclass
class Verdict:
    # Pairs of a check's complaint and the case.
    lost: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    repeats: int = 0
    repeats_with_new_nid: int = 0
    # The most repeats that one fault is charged with.
    worst_fault: int = 0


def judge(evidence):
    ledger, verdict = Ledger(evidence.log), Verdict()
    for check in (
        check_log,
        check_owed,
        check_live,
        check_answers,
        check_endings,
        check_revocations,
        check_retries,
        check_state,
        check_copies,
        check_repeats,
        check_process_logs,
    ):
        check(evidence, ledger, verdict)
    return verdict


def _compare(expected, found, where, verdict):
    expected, found = Counter(expected), Counter(found)
    verdict.lost += [(f"missing from {where}", case) for case in expected - found]
    verdict.wrong += [(f"once too often in {where}", case) for case in found - expected]
    return expected == found


def _names(events):
    return [(event["workspace"], event["id"]) for event in events]


def check_log(evidence, ledger, verdict):
    """The router drops a second copy of an event, so the mirror's repeats show only here."""
    logged, mirrored = _names(evidence.log), _names(evidence.mirrored)
    _compare(evidence.appended, logged, "the Postgres log", verdict)
    _compare(ledger.invalid, _names(evidence.dead_letters), "the dead letters", verdict)
    if _compare(logged, mirrored, "the events topic", verdict):
        newest = {}
        for name in mirrored:
            if ledger.positions[name] < newest.get(name[0], 0):
                verdict.wrong.append(("out of order in the events topic", name))
            newest[name[0]] = ledger.positions[name]


def check_owed(evidence, ledger, verdict):
    """What the log owes ends once on each device: sent, or skipped for a reason in the log."""
    found = []
    for outcome in evidence.outcomes:
        key = outcome.workspace, outcome.event_id, outcome.user_id
        owed = ledger.backlog.get(key)
        # A push whose mention is gone may go on for the plain message that it had superseded.
        kind = owed.kind if owed and outcome.kind == "message" else outcome.kind
        if kind not in OWED_KINDS or outcome.outcome not in _ENDINGS or key[0] in (DESKS, BOARD):
            continue
        found.append((*key, kind, outcome.device_id))
        if owed is None or outcome.outcome == "sent":
            continue
        if outcome.device_id is None:
            has_cause = outcome.reason == owed.reason
        else:
            has_cause = ledger.excuses(key[0], key[2], outcome.device_id, owed, outcome.reason)
        if not has_cause:
            verdict.lost.append(("ended for a reason that the log does not give", outcome))
    expected = (
        (*key, owed.kind, device_id)
        for key, owed in ledger.backlog.items()
        if key[0] != DESKS
        for device_id in owed.devices or [None]
    )
    _compare(expected, found, "the outcomes", verdict)


def check_live(evidence, ledger, verdict):
    """Whoever may be connected sees each notice there or on their phone, and there only once."""
    seen = {(frame.user_id, frame.about) for frame in evidence.frames}
    for request in evidence.requests:
        workspace, user_id, _ = ledger.holder_of(request)
        if workspace == DESKS and request.status == 200:
            seen.add((user_id, request.about))
    for (workspace, _, user_id), owed in ledger.backlog.items():
        if workspace == DESKS and (user_id, owed.subject) not in seen:
            verdict.lost.append(("reached neither a connection nor a phone", (user_id, owed)))
    for frame, count in Counter(evidence.frames).items():
        verdict.wrong += [("shown again on one connection", frame)] * (count - 1)


def check_answers(evidence, ledger, verdict):
    """The first valid answer to each question is published once, and no other is."""
    expected = ((*key, *answer) for key, answer in ledger.winners.items())
    _compare(expected, evidence.answers, "the published answers", verdict)


def _delivery_of(outcome):
    return outcome.workspace, outcome.user_id, outcome.device_id, outcome.nid


def _requests_by_delivery(evidence, ledger):
    grouped = defaultdict(list)
    for request in evidence.requests:
        grouped[(*ledger.holder_of(request), request.nid)].append(request)
    return grouped


def check_endings(evidence, ledger, verdict):
    """Of every kind, windows and syncs too: outcomes and requests tell the same story."""
    requests, ended, begun = _requests_by_delivery(evidence, ledger), set(), set()
    for outcome in evidence.outcomes:
        # A planned request has no delivery yet. `check_owed` sees to its end.
        if outcome.nid is None or (outcome.outcome, outcome.route) == ("deferred", None):
            continue
        if outcome.route == "live":
            continue
        delivery = _delivery_of(outcome)
        if delivery in ended:
            verdict.wrong.append(("an outcome after the delivery's end", outcome))
        (ended if outcome.outcome in _ENDINGS else begun).add(delivery)
        if outcome.outcome == "sent" and all(r.status != 200 for r in requests.get(delivery, ())):
            verdict.lost.append(("recorded as sent, but no provider accepted it", outcome))
    verdict.lost += [("begun and never ended", each) for each in (begun | set(requests)) - ended]


def check_revocations(evidence, ledger, verdict):
    """No request tells of an event that the log puts outside the person's or device's access."""
    for request in evidence.requests:
        if request.token not in ledger.holders:
            verdict.wrong.append(("sent to a token that nobody registered", request))
        elif request.about is not None:
            workspace, user_id, _ = ledger.holder_of(request)
            position = ledger.written_at.get((workspace, request.about), 0)
            # A window's push points at a message that may be older than the device.
            places = [request.thread_id] if request.thread_id else []
            revoked_at = ledger.spells[ledger.holders[request.token]][-1][1]
            if position > revoked_at or not all(
                ledger.spell_at(workspace, user_id, place, position) for place in places
            ):
                verdict.wrong.append(("sent after a revocation", request))


def check_retries(evidence, ledger, verdict):
    """Nor is an older push tried again, once a person's outcomes have passed the revocation."""
    reached, barred = defaultdict(int), set()
    for outcome in evidence.outcomes:
        person = outcome.workspace, outcome.user_id
        position = ledger.positions.get((outcome.workspace, outcome.event_id), 0)
        reached[person] = max(reached[person], position)
        if outcome.outcome == "retrying":
            places = outcome.thread_id, outcome.device_id
            spells = filter(None, (ledger.spell_at(*person, place, position) for place in places))
            if any(until <= reached[person] for _, until in spells):
                barred.add(_delivery_of(outcome))
        elif outcome.outcome == "sent" and _delivery_of(outcome) in barred:
            verdict.wrong.append(("tried again after a revocation", outcome))


def check_state(evidence, ledger, verdict):
    for key in sorted(evidence.state.keys() | evidence.offline_state.keys()):
        live, offline = evidence.state.get(key), evidence.offline_state.get(key)
        if live != offline:
            verdict.wrong.append(("the state differs from the offline run's", (key, live, offline)))


def check_copies(evidence, ledger, verdict):
    for partition, copies in evidence.copies.items():
        if not copies:
            verdict.wrong.append(("no folder has the last commit", partition))
        for keys in filter(None, copies):
            verdict.wrong.append(("a folder differs from the changelog", (partition, keys[:5])))


def check_repeats(evidence, ledger, verdict):
    """A request is made again only after a recorded retry, or if a fault caught it in flight."""
    nids = defaultdict(set)
    superseded = {_delivery_of(o) for o in evidence.outcomes if o.reason == "superseded"}
    # A push stands for those that it superseded, and may take the message of one. If that one was
    # refused, it showed nothing. If it got no answer, this counts as a repeat, but a rightful one.
    unanswered = defaultdict(set)
    for request in evidence.requests:
        key = (request.token, request.workspace), request.kind, request.about
        gave_way = (*ledger.holder_of(request), request.nid) in superseded
        if request.about is not None and (request.status == 200 or not gave_way):
            nids[key].add(request.nid)
        elif request.about is not None and request.status is None:
            unanswered[key].add(request.nid)
    # A sync's request names nothing. One under a nid that never ends is `check_endings`' finding.
    for o in evidence.outcomes:
        if o.kind == "sync" and o.outcome == "sent":
            # A browser gets one for each notification that is taken back.
            own = (o.cleared_messages, o.cleared_keys, o.cleared_runs) * (o.route == "webpush")
            nids[(o.workspace, o.user_id, o.device_id, own), o.kind, o.event_id].add(o.nid)
    for key, used in nids.items():
        repeats = len(used | unanswered[key]) - 1
        verdict.repeats_with_new_nid += repeats
        verdict.repeats += repeats
        if len(used) > 1:
            verdict.wrong.append(("repeated with a new nid", (*key[1:], sorted(used))))

    retries = Counter(_delivery_of(o) for o in evidence.outcomes if o.outcome == "retrying")
    charged, faults = Counter(), sorted(evidence.faults, key=lambda fault: fault.end)
    unrecorded = []
    for delivery, requests in _requests_by_delivery(evidence, ledger).items():
        # A sync to an iPhone makes a request for each notification that it replaces.
        by_slot = defaultdict(list)
        for request in requests:
            by_slot[request.replaces].append(request)
        # A refused request showed nothing, so the one after it is no repeat.
        for own in by_slot.values():
            verdict.repeats += max(0, sum(r.status in (200, None) for r in own) - 1)
        pairs = [(a.time, b.time) for own in by_slot.values() for a, b in pairwise(own)]
        unrecorded += [(pairs, delivery)] * (len(pairs) - retries[delivery])
    for pairs, delivery in sorted(unrecorded, key=lambda each: each[0]):
        for fault in faults:
            if charged[fault] < fault.in_flight and any(_caught(fault, *pair) for pair in pairs):
                charged[fault] += 1
                break
        else:
            verdict.wrong.append(("repeated, though no fault had it in flight", (delivery, pairs)))
    verdict.worst_fault = max(charged.values(), default=0)


def _caught(fault, first, again):
    return fault.start - FLIGHT <= first <= fault.end + FLIGHT and again >= fault.start


def check_process_logs(evidence, ledger, verdict):
    for name, log in evidence.logs.items():
        # A server logs an outage as an error.
        signs = ("Traceback", 'File "', " CRITICAL ", *[" ERROR "] * (not name.startswith("serve")))
        for line in log.splitlines():
            if any(sign in line for sign in signs):
                passage = log[log.index(line) :][:3000]
                verdict.wrong.append(("an error in a log", f"{name}: {passage}"))
                break
