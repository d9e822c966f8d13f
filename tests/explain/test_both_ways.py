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
    told = [each for each in stack.outcomes(workspace=script.workspace) if each.nid]
    asked += [(o.user_id, "nid", o.nid) for o in random.sample(told, 2)]
    asked += [(o.user_id, "event", o.event_id) for o in random.sample(told, QUESTIONS // 2)]
    for event in random.sample(log, QUESTIONS // 2):
        subject = SUBJECTS.get(event["type"], "event")
        asked.append(
            (random.choice(USERS), subject, event["data"].get(f"{subject}_id", event["id"]))
        )
    return asked


def shown(answer):
    answer.notes = []
    if answer.reason == "dead_letter":  # only the log has what the event would have been
        answer.stories = []
    # A timeline's summary has its start, which moves with the clock.
    answer.summary = answer.summary.partition(" since ")[0]
    return json.loads(msgspec.json.encode(answer))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_quick_way_the_slow_way_and_the_outcomes_agree(stack, seed):
    script, log = play(stack, seed)
    room = asyncio.Semaphore(6)

    def recorded(user):
        found = stack.outcomes(workspace=script.workspace)
        return [each for o in found for each in o.per_person() if each.user_id == user]

    async def check(user, *about):
        # A timer may fire in between.
        outcomes = None
        while outcomes != (outcomes := recorded(user)):
            async with room:
                quick, slow = [
                    await ask(stack, script, *about, user_id=user, way=way)
                    for way in ("quick", "slow")
                ]
        if about[0] == "nid":  # a summary shares its event with the notification that was skipped
            outcomes = [o for o in outcomes if (o.nid, o.kind) == (about[1], "summary")] or outcomes
        for story in quick.stories:
            fates = fates_of(story.event.id, outcomes)
            if story.outcome in FATES and (story.steps or story.deliveries):
                assert (story.outcome, story.reason) in fates, (user, about, story)
            elif story.reason not in ("duplicate", "dead_letter") and story.outcome not in WAITING:
                assert not fates or story.outcome == "collected", (user, about, story)
        if shown(quick) != shown(slow):
            texts = (json.dumps(shown(each), indent=0).splitlines() for each in (quick, slow))
            pytest.fail("\n".join([f"{user} {about}", *unified_diff(*texts, n=12)]))

    async def every(asked):
        await asyncio.gather(*(check(*each) for each in asked))

    asyncio.run(every(questions(stack, script, log, Random(seed))))
