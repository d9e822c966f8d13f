"""What a scrub leaves of an event, and that the rules make the same state of a scrubbed log."""

import json
import random
import re

import pytest

from tests.rules.random_log import USERS, random_log
from tests.rules.support import SETTINGS, encoded
from tests.rules.test_accounts import log_of_three, play
from tocsin.connectors.postgres.erasures import Erasure
from tocsin.connectors.postgres.scanning import RowLocation
from tocsin.recovery.playback.player import Player
from tocsin.recovery.postgres.recognition import Recognition
from tocsin.recovery.postgres.scrub import Scrub
from tocsin.recovery.postgres.selection import SAVED_TYPES, digest_of
from tocsin.recovery.state_facts import recipient_facts, row_facts
from tocsin.schemas import identity
from tocsin.schemas.envelope import MAX_EVENT_BYTES, parse_event
from tocsin.schemas.event_data import MANY_PEOPLE, ONE_PERSON
from tocsin.schemas.events import CATALOGUE
from tocsin.schemas.stand_ins import STAND_IN, stand_in
from tocsin.schemas.time import HOUR


def location(number):
    return RowLocation(number, False, number)


def erasures_in(bodies):
    found = {}
    for number, body in enumerate(bodies):
        if b'"user.erased"' in body:
            event = parse_event(body)
            new = Erasure(digest_of(event), location(number), event.workspace, event.data.user_id)
            found.setdefault(new.digest, new)
    return list(found.values())


def run_pass(bodies, erasures, shared=False, stop=None):
    """Changes `bodies`, up to `stop`. Returns the erasures whose person's ID is still needed."""
    scrub = Scrub(erasures, shared_accounts=shared)
    for number, body in enumerate(bodies):
        scrub.survey(location(number), body)
    bodies[:stop] = [scrub.cleaned(location(n), body) for n, body in enumerate(bodies[:stop])]
    return [each._replace(done=True) for each in erasures if each.digest not in scrub.whole]


def scrubbed(log, dice, shared):
    """In two passes, of which the second is interrupted once."""
    bodies = [encoded(event) for event in log]
    erasures = erasures_in(bodies)
    half = dice.randint(0, len(erasures))
    left = run_pass(bodies, erasures[:half], shared) + erasures[half:]
    run_pass(bodies, left, shared, stop=dice.randrange(len(bodies)))
    return bodies, {each.user_id for each in run_pass(bodies, left, shared)}


def facts_of(player):
    engine = player.engine
    engine.advance(engine.now + HOUR)
    engine.router.state.save()
    facts = [*row_facts(engine.router.state), *recipient_facts(engine.recipients[0], ())]
    return {fact.key: fact.value for fact in facts}


@pytest.fixture
def same_marks(monkeypatch):
    """The hash that an author leaves with their messages is the one thing that may differ."""
    plain, names = identity._hash, {stand_in(each): each for each in USERS}
    unhashed = lambda text: STAND_IN.sub(lambda found: names[found[0]], text)  # noqa: E731
    monkeypatch.setattr(identity, "_hash", lambda text, size: plain(unhashed(text), size))
    identity.author_hash.cache_clear()
    yield
    identity.author_hash.cache_clear()


@pytest.mark.usefixtures(same_marks.__name__)
@pytest.mark.parametrize("start", ["nothing", "base", "backup"])
@pytest.mark.parametrize("shared", [False, True], ids=["apart", "shared"])
@pytest.mark.parametrize("seed", [0, 4, 5, 17])
def test_a_refill_from_a_scrubbed_log_gives_the_same_state(seed, shared, start):
    dice = random.Random(f"{seed}{shared}{start}")
    log = log_of_three(seed) if shared else random_log(seed, 300)
    for number in dice.sample(range(len(log) // 2, len(log)), 3):
        erasure = {"type": "user.erased", "data": {"user_id": dice.choice(USERS)}}
        log[number] = log[number] | erasure | {"id": f"x{number}"}
    bodies, unfinished = scrubbed(log, dice, shared)
    cut = 0 if start == "nothing" else dice.randrange(len(log) * 3 // 4)
    live, refilled = (Player(SETTINGS.sharing(shared), lambda _: None) for _ in range(2))
    for event in log:
        play(live, event)

    recognition = Recognition(set(STAND_IN.findall(b"".join(bodies[cut:]).decode())), unfinished)
    for event in log[:cut]:
        play(refilled, event)
        if start == "backup":
            recognition.see_event(encoded(event))
    for state in refilled.engine.states if start == "base" else ():
        state.save()
        for key, value in state.stored_rows():
            recognition.see_state(key + value)
    for body in bodies[cut:]:
        play(refilled, json.loads(recognition.restored(body)))
    assert facts_of(refilled) == facts_of(live)


@pytest.mark.parametrize("shared", [False, True], ids=["apart", "shared"])
@pytest.mark.parametrize("seed", range(4))
def test_nothing_of_a_person_who_is_erased_everywhere_stays_and_other_rows_keep_their_bytes(
    seed, shared
):
    log, authors = log_of_three(seed), {}
    for event in log:
        data = event["data"]
        key = event["workspace"], data.get("message_id")
        authors.setdefault(key, data.get("author_id")) if "author_id" in data else None
        if "token" in data:
            event["data"] = data | {"token": f"token-of-{data['user_id']}"}
    for event in log:
        if author := authors.get((event["workspace"], event["data"].get("message_id"))):
            event["data"] = event["data"] | {"preview": {"body": f"words of {author}"}}
    log = [event for event in log if event["type"] != "user.erased"]
    erasure = {"id": "x", "type": "user.erased", "data": {"user_id": "u1"}}
    log += [log[-1] | erasure | {"workspace": name} for name in "abc"]
    bodies, unfinished = scrubbed(log, random.Random(seed), shared)
    assert not unfinished
    for event, body in zip(log, bodies, strict=True):
        assert b"u1" not in body
        assert json.loads(body)["id"] == event["id"]
        assert b"u1" in encoded(event) or body == encoded(event)


def event(kind, members=None, **data):
    head = {"id": "e", "time": "2026-03-02T10:00:00Z", "type": kind, "data": data}
    return encoded(head | (members or {}))


def cleaned(body, user_id="zoë"):
    bodies = [body, event("user.erased", {"id": "x"}, user_id=user_id)]
    run_pass(bodies, erasures_in(bodies))
    return bodies[0]


@pytest.mark.parametrize(
    "body",
    [
        "not JSON, but zoë's".encode() + b"\xff",
        event("todo.created", user_id="zoë"),
        event("reaction.added", by="zoë"),
        event("todo.created", {"subject": "users/zoë"}, user_id="bob", todo_id="t"),
        event("todo.created", user_id="bob", todo_id="t", assigned={"by": "zoë"}),
        event("TODO.Created", user_id="zoë", todo_id="t").replace(b"zo", b"\\u007ao"),
        event("message.deleted", message_id="m", channel_id="c", author_id="zoë"),
        b"[%b, 7]" % event("todo.created", user_id="zoë", todo_id="t"),
    ],
)
def test_the_person_leaves_invalid_rows_unknown_members_and_arrays(body):
    assert not re.search(rb"zo|u00eb", cleaned(body))


@pytest.mark.parametrize(
    "body",
    [
        b"not JSON, and of 420",
        event("todo.created", {"workspace": "other"}, user_id=42),
        event("todo.created", {"workspace": "other"}, user_id=42, todo_id="t"),
        event("todo.created", user_id="bob", todo_id="42", preview={"body": "42"}, extra=1),
    ],
)
def test_what_only_looks_like_the_person_stays(body):
    assert cleaned(body, "42") == body


def test_an_event_at_the_size_limit_stays_valid_for_the_others():
    body = event("access.granted", scope="workspace", user_ids=[42, *["bob"] * 87_360])
    body = body.replace(b", ", b",")
    assert MAX_EVENT_BYTES - 40 < len(body) <= MAX_EVENT_BYTES
    assert set(parse_event(cleaned(body, "42")).data.user_ids) == {"bob"}


def test_each_type_declares_what_a_scrub_and_the_saving_need():
    for model in CATALOGUE.values():
        fields = model.model_fields
        required = {name for name, field in fields.items() if field.is_required()}
        kept = set(model.outlives_erasure)
        assert not kept or required <= kept <= fields.keys()
        about_people = {name for name in fields if re.search("user|author|agent|_by$", name)}
        assert about_people <= {*ONE_PERSON, *MANY_PEOPLE}
    assert not SAVED_TYPES & {"message.created", "read_state.updated", "presence.updated"}
