"""Feeds and questions outlast a rebuild and a trim, and an erased person does not."""

import pytest

from tests.recovery.support import post
from tests.recovery.test_rebuild import assert_verifies
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.steps import Plan, rebuild
from tocsin.recovery.state import stored_person
from tocsin.recovery.trim import trim
from tocsin.testing import Stack

pytestmark = pytest.mark.timeout(300)

ACTIONS = [{"id": "yes", "label": "Approve"}, {"id": "no", "label": "Deny"}]


def feed(stack):
    page = stack.call(stored_person(stack.settings, stack.workspace, "bob")).feed
    entries = [
        (e.key, e.read, e.preview, e.actor_ids, e.question_id, e.answer and e.answer.action_id)
        for e in page.entries
    ]
    return page.unread, page.unseen, page.badge, entries


def answers(stack):
    return [c.data["collapse_key"] for c in stack.changes if c.type == "notification.answered"]


def test_a_feed_and_its_questions_outlast_a_rebuild_and_a_trim(kafka_service):
    with Stack(kafka_service, None, {}) as stack:
        stack.add_channel("general", "ann", "bob", "gone")
        stack.add_phone("bob")
        asked = {"audience": "readers", "channel_id": "general", "actions": ACTIONS}
        for key in "answered", "open":
            stack.send("notification.requested", category="c", collapse_key=key, **asked)
        stack.send("notification.answered", user_id="gone", collapse_key="answered", action_id="no")
        stack.send("feed.updated", user_id="bob", state="seen")
        for actor in "ann", "gone":
            liked = {"collapse_key": "likes", "actor_id": actor, "preview": {"body": actor}}
            stack.send("notification.requested", user_ids=["bob"], category="c", **liked)
        post(stack, "m", mentions=["bob"], preview={"body": "Hello"})
        stack.send("feed.updated", user_id="bob", state="read", keys=["thread:general"])
        stack.send("user.erased", user_id="gone")
        stack.settle()
        before = feed(stack)
        assert before[:3] == (2, 1, 1) and "gone" not in repr(before)

        stack.call(rebuild(stack.settings, Plan(partitions=3), Progress()))
        stack.settle()
        assert feed(stack) == before
        stack.call(trim(stack.settings, 0, Progress(), dry_run=False))
        stack.call(rebuild(stack.settings, Plan(partitions=2), Progress()))
        stack.settle()
        assert feed(stack) == before

        for key in "answered", "open":
            stack.send("notification.answered", user_id="ann", collapse_key=key, action_id="yes")
        stack.settle()
        assert feed(stack)[2] == 0
        assert answers(stack) == ["answered", "open"]
        assert_verifies(stack)
