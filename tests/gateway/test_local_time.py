"""With shared accounts, the router learns through the log when a question reaches a person."""

from datetime import UTC, datetime

from tests.engines import stack_on
from tests.rules.test_requests import ask


def test_a_question_cannot_be_answered_before_the_person_s_own_time(request, engine):
    with stack_on(request, engine, {"notify.shared_accounts": "true"}) as stack:
        stack.send("user.upserted", user_id="bob", time_zone="Etc/GMT-3", workspace="other")
        stack.settle()
        # This time has just come in UTC, and is 21 hours ahead for Bob.
        start = datetime.now(UTC)
        ask(stack, "ann", local_time=f"{start:%H:%M}")
        ask(stack, "ann", user_ids=["dee"])
        stack.settle()
        for name in "bob", "dee":
            stack.send("notification.answered", user_id=name, collapse_key="k", action_id="yes")
        stack.settle()
        assert [each.data["user_id"] for each in stack.changes] == ["dee"]
