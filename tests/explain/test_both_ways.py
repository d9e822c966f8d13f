"""The quick way, the slow way and the outcomes agree on random logs, against a real worker."""

import asyncio
import json
from datetime import UTC, datetime
from difflib import unified_diff
from random import Random
from types import SimpleNamespace

import msgspec
import pytest

from tests.explain.test_agreement import FATES, fates_of
from tests.explain.test_live import append, ask
from tests.rules.random_log import ABOUT_FEEDS, USERS, random_log
from tocsin.testing import Stack

SETTINGS = {
    "notify.coalesce_window": "1s",
    "notify.mobile_delay": "1s",
    "notify.badge_sync_min_interval": "1s",
    "rate_limit.max": 2,
    "rate_limit.window": "1s",
}
SUBJECTS = {"message.created": "message", "todo.created": "todo"}
WAITING = ("deferred", "retrying")
SEEDS, QUESTIONS = (0, 3, 101, 102), 12


@pytest.fixture(scope="module")
def stack(kafka_service):
    with Stack(kafka_service, None, SETTINGS) as stack:
        stack.settle()
        yield stack


def play(stack, seed):
    """In records of all sizes, so that events share a record, a millisecond, or neither."""
    now, random = datetime.now(UTC), Random(seed)
    script = SimpleNamespace(workspace=f"w{seed}", token="no-such-token")
    log = [
        each | {"workspace": script.workspace, "time": now.isoformat()}
        for each in random_log(
            seed, 150, pauses=(0,), start=now, weights=ABOUT_FEEDS if seed > 100 else None
        )
        if each["type"] != "sandbox.answer"
    ]
    rest = list(log)
    while rest:
        size = random.choice([1, 3, 10, 30])
        script.events, rest = rest[:size], rest[size:]
        append(stack, script)
    stack.settle()
    assert not [each for each in stack.dead_letters if "fault in Tocsin" in each.cause]
    return script, log


def questions(stack, script, log, random):
    asked = [(user, "since", "1h") for user in USERS]
    for event in random.sample(log, QUESTIONS // 2):
        subject = SUBJECTS.get(event["type"], "event")
        asked.append(
            (random.choice(USERS), subject, event["data"].get(f"{subject}_id", event["id"]))
        )
    # These come last, because the number of outcomes so far changes what `random` gives next.
    told = [each for each in stack.outcomes(workspace=script.workspace) if each.nid]
    asked += [(o.user_id, "nid", o.nid) for o in random.sample(told, 2)]
    asked += [(o.user_id, "event", o.event_id) for o in random.sample(told, QUESTIONS // 2)]
    return asked


def shown(answer):
    answer.notes = []
    if answer.reason == "dead_letter":  # only the log has what the event would have been
        answer.stories = []
    # A timeline's summary has its start, which moves with the clock.
    answer.summary = answer.summary.partition(" since ")[0]
    return json.loads(msgspec.json.encode(answer))


def disagreement(about, quick, slow, outcomes):
    if about[0] == "nid":  # a summary shares its event with the notification that was skipped
        own = [o for o in outcomes if o.nid == about[1] and o.kind in ("summary", "sync")]
        outcomes = own or outcomes
    elif about[0] in SUBJECTS.values():  # a sync is no part of a message's or a to-do's story
        outcomes = [o for o in outcomes if o.kind != "sync"]
    for story in quick.stories:
        # The sync for a request that has expired is a story apart from the request's.
        own = [o for o in outcomes if o.nid == story.nid] if story.kind == "sync" else outcomes
        fates = fates_of(story.event.id, own)
        if story.outcome in FATES and (story.steps or story.deliveries):
            agrees = (story.outcome, story.reason) in fates
        elif story.outcome in WAITING:
            agrees = ("sent", None) not in fates
        elif story.outcome == "collected":  # a window that has no end yet looks like a dropped one
            agrees = fates in ([], [("skipped", "no_access")])
        else:
            agrees = not fates or story.reason in ("duplicate", "dead_letter")
        if not agrees:
            return f"The outcomes are {fates}, but the story is {story}"
    texts = (json.dumps(shown(each), indent=0).splitlines() for each in (quick, slow))
    return "\n".join(unified_diff(*texts, n=12))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_quick_way_the_slow_way_and_the_outcomes_agree(stack, seed):
    script, log = play(stack, seed)
    room, settling = asyncio.Semaphore(6), asyncio.Lock()

    def recorded(user):
        found = stack.outcomes(workspace=script.workspace)
        return [each for o in found for each in o.per_person() if each.user_id == user]

    async def check(user, *about):
        while True:
            outcomes = recorded(user)
            async with room:
                quick, slow = [
                    await ask(stack, script, *about, user_id=user, way=way)
                    for way in ("quick", "slow")
                ]
            if not (fault := disagreement(about, quick, slow, outcomes)):
                return
            # A timer may have fired in between, and the test may not have read its outcome yet.
            async with settling:
                await asyncio.to_thread(stack.settle)
            assert recorded(user) != outcomes, f"{user} {about}\n{fault}"

    async def every(asked):
        await asyncio.gather(*(check(*each) for each in asked))

    asyncio.run(every(questions(stack, script, log, Random(seed))))
